"""Which periods of a log `monitor` needs, and reading only their rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from mahalcli.arrays import Array, block_rows
from mahalcli.engines.base import Engine
from mahalcli.errors import MahalError, counted, hold_warnings
from mahalcli.gate.periods import suitable_period
from mahalcli.gate.splitting import MOST_BATCHES, Key, by_request, key_for
from mahalcli.inputs.dataset import Data, Dataset
from mahalcli.inputs.opening import open_dataset
from mahalcli.inputs.period_files import PeriodFiles, only_rows_at
from mahalcli.inputs.source import Request
from mahalcli.inputs.tables.times import placed, zone_named
from mahalcli.model.detector import Detector
from mahalcli.model.history import History
from mahalcli.operations.batch import as_features, side_request
from mahalcli.operations.fit import learning_request
from mahalcli.stats import calendar
from mahalcli.stats.usual_range import FEWEST_BATCHES

WINDOWS = {"hour": 7 * 24, "day": 28, "week": 12, "month": 12}
PROBED_ROWS = 10_000  # of a database, to find its time column and period
YEAR = 365 * calendar.DAY


@dataclass
class Log:
    name: str
    by: str
    period: str
    files: PeriodFiles
    window: int
    last: int
    unfinished: int  # the number of the period that holds the present
    model: tuple[list[int], Detector] | None = None  # the latest, with the periods that it learnt

    def name_of(self, number: int) -> str:
        return calendar.name_of(number, self.period)

    def dataset(self, numbers: list[int]) -> Dataset:
        return self.files.dataset({number: self.name_of(number) for number in numbers})

    @property
    def _filled(self) -> list[int]:
        return sorted(number for number, rows in self.files.rows.items() if rows)

    def judged(self) -> range:
        """Back to the last one with rows, which may be the last that should have had any."""
        filled, first = self._filled, self.unfinished - self.last
        if len(filled) <= FEWEST_BATCHES:
            raise MahalError(
                f"{self.name}: has rows in {counted(len(filled), f'whole {self.period}')} before "
                f"{self.name_of(self.unfinished)}, which is too little history.",
                f"It takes {FEWEST_BATCHES + 1}, and {self.window + 1} are better. Check --now and "
                "--by, or come back later.",
            )
        first = max(min(first, filled[-1]), filled[FEWEST_BATCHES])
        return range(first, min(self.unfinished, first + MOST_BATCHES))

    def window_before(self, number: int) -> list[int]:
        """The periods with rows. Where a table has stopped, the window stays where it did."""
        earlier = [n for n in self._filled if n < number]
        within = [n for n in earlier if n > earlier[-1] - self.window]
        return max(within, earlier[-FEWEST_BATCHES:], key=len)

    def is_overdue(self, number: int, history: History) -> bool:
        """Whether a period without rows should have had some."""
        window = self.window_before(number)
        return (
            history.expects(self.name_of(number)) or number - window[-1] > 2 * np.diff(window).max()
        )


def _seconds(now: str | datetime | None, zone: str | None) -> float:
    """On the wall clock: that of --timezone, or else of the time itself, or of this machine."""
    try:
        moment = datetime.now().astimezone() if now is None else datetime.fromisoformat(str(now))
    except ValueError:
        raise MahalError(
            f"--now {now} is no time.", "Write it as 2026-03-04 or 2026-03-04T09:30."
        ) from None
    if zone and moment.tzinfo:
        moment = moment.astimezone(zone_named(zone))
    return moment.replace(tzinfo=UTC).timestamp()


def _key(data: Dataset, by: str | None) -> Key:
    by = by or next(iter(data.schema.names("batch") if data.schema else ()), None)
    if not ((key := key_for(by, data)) and key.holds_times):
        raise MahalError(
            f"{data.name}: has no {'times in ' + by if by else 'rows, or no column of times'}.",
            "Name a column of times with --by, as in --by created:day.",
        )
    return key


def _sampled_times(data: Dataset, key: Key) -> Array:
    seconds = data.sampled_times
    if not len(seconds) and data.rows != 0:  # of an array, or of folders' names
        by_day = key._replace(period="day")
        chunks = data.chunks(block_rows(data.dim))
        seconds = np.concatenate([seconds, *(by_day.cells(chunk)[0][::7] for chunk in chunks)])
    return np.asarray(seconds[np.abs(seconds) < 2e11])


def read_log(
    log: Data, options: Mapping[str, Any], known: Any, folder: Path, engine: Engine
) -> Log:
    request = learning_request({"auto": True, **options}, known)
    request = side_request(request, options.get("keep", ()), None, options.get("ids_key"))
    request = by_request(request._replace(watches=True, finds_time=True), options.get("by"))
    last, now = options.get("last", 1), _seconds(options.get("now"), request.timezone)
    if min(last, (options.get("window") or FEWEST_BATCHES) - FEWEST_BATCHES + 1) < 1:
        raise MahalError(f"--last must be 1 or more, and --window {FEWEST_BATCHES} or more.")
    data = _probed(log, request, options.get("by"), now, engine)
    key = _key(data, options.get("by"))
    every = _sampled_times(data, key)
    seconds = every[every < now]
    rows = max(data.rows_estimate, len(every)) * len(seconds) // max(len(every), 1)
    # A probe of a busy table may reach back only hours.
    period = (
        key.period
        or suitable_period(seconds, rows, FEWEST_BATCHES + 1, hours=request.query is None)
        or "day"
    )
    window = options.get("window") or WINDOWS[period]
    unfinished = int(calendar.numbered(np.array([now]), period)[0])
    newest = int(calendar.numbered(seconds, period).max()) if len(seconds) else unfinished
    start = calendar.start_of(min(unfinished - last, newest) - window, period)
    stop = calendar.start_of(unfinished, period)
    if request.query is not None:
        request = request._replace(by=key.column, by_time=True, window=(start, stop))
        data = _opened(log, request, engine)
    plausible = np.quantile(every, 0.05) - 10 * YEAR if len(every) else start, now + 50 * YEAR
    files = _in_files(data, key._replace(period=period), (start, stop), plausible, folder, engine)
    return Log(data.name, f"{key.column}:{period}", period, files, window, last, unfinished)


def _opened(log: Data, request: Request, engine: Engine) -> Dataset:
    log, request = as_features(log, request, engine)
    return open_dataset(log, None, request, single_pass=False)


def _probed(log: Data, request: Request, by: str | None, now: float, engine: Engine) -> Dataset:
    """A file is opened for good. Of a database, the latest rows will do for now."""
    if request.query is None:
        return _opened(log, request, engine)
    # Times are all that is wanted of it, so nothing is embedded yet.
    probe = request._replace(
        most_rows=PROBED_ROWS, categories=(request.text,) if request.text else request.categories
    )
    with hold_warnings():
        column = _key(open_dataset(log, None, probe), by).column
        return open_dataset(
            log, None, probe._replace(by=column, by_time=True, window=(0, now - 2 * calendar.DAY))
        )


def _in_files(
    data: Dataset,
    key: Key,
    span: tuple[float, float],
    plausible: tuple[float, float],
    folder: Path,
    engine: Engine,
) -> PeriodFiles:
    def is_wanted(seconds: Array) -> Array:
        seconds = placed(seconds, plausible)
        return np.asarray((seconds >= span[0]) & (seconds < span[1]))

    files = PeriodFiles(folder, data)
    narrowed = only_rows_at(data.reading("watching"), key.column, is_wanted)
    with engine.progress("Reading", 0) as advance:
        for chunk in narrowed.chunks(block_rows(data.dim), joins=True):
            seconds = placed(key.cells(chunk)[0], plausible)
            periods = calendar.numbered(np.nan_to_num(seconds), key.period or "")
            files.add(chunk, periods, is_wanted(seconds))
            advance(len(seconds))
    return files
