"""Which periods of a log `monitor` needs, and reading only their rows."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np

from mahalcli.arrays import members_of
from mahalcli.engines.base import Engine
from mahalcli.errors import MahalError, TooFewRows, counted
from mahalcli.gate.column_settings import ColumnSettings, Orphans, column_rules
from mahalcli.gate.outlook import WINDOWS
from mahalcli.gate.periods import arrival_period, count_hours
from mahalcli.gate.splitting import MOST_BATCHES, Key
from mahalcli.inputs.dataset import Data, Dataset
from mahalcli.inputs.opening import Opened, dataset_of, path_arguments
from mahalcli.inputs.options import By, ReadOptions, Wanted
from mahalcli.inputs.periods import HOUR, PeriodRows, as_table
from mahalcli.inputs.tables.times import zone_named
from mahalcli.operations.batch import open_data, read_options
from mahalcli.operations.fit import wanted_for_fit
from mahalcli.operations.log_query import LogQuery, no_times
from mahalcli.schema import Field, Schema
from mahalcli.stats import calendar
from mahalcli.stats.calendar import DAY, Span, plausible_span
from mahalcli.stats.forecast import FEWEST_BATCHES
from mahalcli.training.totals import no_rows

# In windows: the past whose rows are read, so that a fault of three weeks has a window before it,
# and the past whose rows are only counted.
WINDOWS_READ, WINDOWS_COUNTED = 1.75, 4.5


@dataclass
class Log:
    name: str
    by: str
    period: str
    zone: str  # in which its periods begin, if it has one
    staged: PeriodRows
    rows: dict[int, int]  # of each period that has any, in order
    window: int
    last: int
    unfinished: int  # the number of the first period that is not whole yet
    lost_rows: int  # of a database, which have no time and no key to place them by
    rules: ColumnSettings
    orphans: Orphans | None  # None unless it is a database

    def name_of(self, number: int) -> str:
        return calendar.name_of(number, self.period)

    def judged(self) -> range:
        """Gives the periods to judge. They reach back at least to the last one with rows."""
        filled, first = list(self.rows), self.unfinished - self.last
        if len(filled) <= FEWEST_BATCHES:
            raise TooFewRows(
                f"{self.name}: has rows in {counted(len(filled), f'recent {self.period}')} before "
                f"{self.name_of(self.unfinished)}, which is too little history.",
                f"It takes {FEWEST_BATCHES + 1}, and {self.window + 1} are better. Check --now and "
                "--by, or come back later.",
            )
        first = max(min(first, filled[-1]), filled[FEWEST_BATCHES])
        return range(first, min(self.unfinished, first + MOST_BATCHES))

    def before(self, number: int, windows: float = 1) -> list[int]:
        """The periods with rows. Where a table has stopped, the window stays where it did."""
        earlier = [n for n in self.rows if n < number and self.staged.rows(n)]
        within = [n for n in earlier if n > earlier[-1] - windows * self.window]
        return max(within, earlier[-FEWEST_BATCHES:], key=len)


def _wall_clock(now: str | datetime | None, zone: str) -> float:
    """Gives the time in the rows' zone. Rows without one share the clock of `now`."""
    try:
        moment = datetime.now().astimezone() if now is None else datetime.fromisoformat(str(now))
    except ValueError:
        raise MahalError(
            f"--now {now} is no time.", "Write it as 2026-03-04 or 2026-03-04T09:30."
        ) from None
    if zone and moment.tzinfo:
        moment = moment.astimezone(zone_named(zone))
    return moment.replace(tzinfo=UTC).timestamp()


def _delay(given: str | None) -> float:
    if not (found := re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?([mhd])", str(given or "0m"))):
        raise MahalError(f"--delay {given} is no duration.", "Write it as 90m, 6h or 3d.")
    return float(found[1]) * {"m": 60, "h": HOUR, "d": DAY}[found[2]]


def _opened(log: Data, options: Mapping[str, Any], wanted: Wanted, engine: Engine) -> Dataset:
    data = open_data(log, None, options, wanted, engine)
    if not (data.schema and data.schema.from_archive and data.schema.names("batch")):
        return data
    wanted = wanted._replace(features_key="features", by=By(data.schema.names("batch")[0], True))
    return dataset_of([Opened(data.name, "", as_table(data))], None, ReadOptions(), wanted, True)


def _time_field(data: Dataset, by: By | None) -> Field:
    fields = (
        f for f in (data.schema or Schema(())).fields if (f.role, f.kind) == ("batch", "time")
    )
    if (field := next(fields, None)) is None:
        raise no_times(data.name, by and by.column) if data.rows != 0 else no_rows(data.name)
    return field


def read_log(log: Data, options: Mapping[str, Any], shared_rules: ColumnSettings) -> Log:
    """Reads the periods that `monitor` needs. A shared rule counts if its column is there."""
    engine = options["engine"]
    wanted = wanted_for_fit({"auto": True, **options})._replace(needs_features=False)
    wanted = wanted._replace(by=wanted.by and wanted.by._replace(holds_times=True))
    last, arguments = options.get("last", 1), path_arguments(log)
    if min(last, (options.get("window") or FEWEST_BATCHES) - FEWEST_BATCHES + 1) < 1:
        raise MahalError(f"--last must be 1 or more, and --window {FEWEST_BATCHES} or more.")
    query, lost = None, 0
    if options.get("query") is not None and arguments and len(arguments) == 1:
        query = LogQuery(arguments[0], read_options(options, wanted, None), wanted.by)
        column, zone = query.time.key, query.time.zone or query.time.own_zone
    else:
        data = _opened(log, options, wanted, engine)
        field = _time_field(data, wanted.by)
        column, zone = field.name, field.zone
    now = _wall_clock(options.get("now"), zone) - _delay(options.get("delay"))
    hours = (
        query.hours((0, now), only_latest=True) if query else count_hours(data, field.name, engine)
    )
    earlier = {hour: rows for hour, rows in hours.items() if hour * HOUR < now}
    # The latest rows of a busy database may reach back only hours.
    period = Key.of(options.get("by") or "").period or arrival_period(earlier, not query) or "day"
    window = options.get("window") or WINDOWS[period]
    unfinished, newest = calendar.numbered(np.array([now, max(earlier, default=0) * HOUR]), period)
    first = min(unfinished - last, newest if earlier else unfinished)
    numbers = range(first - math.ceil(WINDOWS_READ * window), unfinished)
    start, stop = (calendar.start_of(n, period) for n in (numbers.start, numbers.stop))
    plausible = plausible_span(start, now)
    if query:
        statement, lost = query.rows_in((start, stop), plausible)
        hours = query.hours(
            (calendar.start_of(int(first - WINDOWS_COUNTED * window), period), start)
        )
        wanted = wanted._replace(by=By(column, True))
        data = _opened(log, {**options, "query": statement}, wanted, engine)
        field = _time_field(data, wanted.by)
    elif hours:  # an old row is no absurd one
        oldest = np.quantile(list(hours), 0.05, weights=[*hours.values()], method="inverted_cdf")
        plausible = plausible_span(min(oldest * HOUR, start), now)
    with engine.progress("Reading", 0):
        staged = PeriodRows(data, field.name, period, numbers, plausible)
    older = calendar.rows_by_period(hours, period).items()
    rows = {n: count for n, count in older if first - WINDOWS_COUNTED * window <= n < numbers.start}
    rows |= {n: staged.rows(n) for n in numbers if staged.rows(n)}
    judged = calendar.start_of(first, period), stop
    known = (data.schema or Schema(())).by_name
    rules = {name: rule for name, rule in shared_rules.items() if name in known}
    rules |= options.get("columns") or {}
    orphans = _orphans(query, rules, judged, period) if query else None
    periods = staged, rows, window, last, int(unfinished)
    return Log(data.name, f"{column}:{period}", period, zone, *periods, lost, rules, orphans)


def _orphans(query: LogQuery, columns: ColumnSettings, span: Span, period: str) -> Orphans:
    found = Orphans()
    for rule in (rule for rule in column_rules(columns) if rule.references):
        for seconds, keys in query.orphans(rule.column, rule.references, span):
            numbers = calendar.numbered(np.nan_to_num(seconds), period)
            for rows in members_of(numbers):
                place = calendar.name_of(int(numbers[rows[0]]), period), rule.column
                count, example = found.get(place, (0, keys[int(rows[0])].as_py()))
                found[place] = count + len(rows), example
    return found
