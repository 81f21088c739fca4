"""Choosing the period that suits a table, and splitting later rows as the model's were."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from mahalcli.arrays import Array
from mahalcli.engines.base import Engine, Pass
from mahalcli.gate.outlook import Outlook
from mahalcli.gate.splitting import MOST_BATCHES, NO_VALUE, Extent, Split, split_by_files
from mahalcli.inputs.dataset import Dataset
from mahalcli.stats import calendar
from mahalcli.stats.forecast import FEWEST_BATCHES

RECENT_PERIODS = 60  # that show how often rows arrive
LATE_SHARE = 0.05  # of a usual batch. So few rows before the first one have merely come late
THIN_SHARE = 0.5  # of their rows. With less, rows of the learnt periods are a sample of those


def arrival_period(hours: Mapping[int, int], may_be_hours: bool = True) -> str | None:
    """The period in which rows arrive, however few: the shortest that mostly has some.

    `hours` has the rows in each hour. Hours count only where there are too few days.
    """
    for period in ("day", "week", "month"):
        latest = list(calendar.rows_by_period(hours, period))[-RECENT_PERIODS:]
        if len(latest) >= FEWEST_BATCHES and np.median(np.diff(latest)) < 2:
            return period
    is_brief = len(calendar.rows_by_period(hours, "day")) < FEWEST_BATCHES <= len(hours)
    return "hour" if is_brief and may_be_hours else None


def as_learnt(split: Split, outlook: Outlook, data: Dataset, is_asked: bool) -> Split:
    """Adds the periods that should have had rows. `is_asked` says that the user gave --by."""
    history = outlook.history
    periods = [name for name in split.names if name != NO_VALUE]
    if not (
        split.key and periods and all(calendar.period_of(n) == history.period for n in periods)
    ):
        return split
    extents, joined = dict(split.extents), {}
    sizes = np.array([extents[name].rows for name in periods])
    if not is_asked:
        is_known = np.isin(periods, history.names).mean() > 0.5
        is_thin = np.median(sizes) < THIN_SHARE * history.usual_rows
        if len(periods) >= FEWEST_BATCHES and is_known and is_thin:
            whole = split_by_files(data, False)
            return replace(whole, coverage=dict.fromkeys(whole.names))
        late = int(np.sum(sizes.cumsum()[:-1] < LATE_SHARE * min(history.usual_rows, sizes.max())))
        joined, periods = dict.fromkeys(periods[:late], periods[late]), periods[late:]
        for name in joined:
            extents[periods[0]] += extents.pop(name)._replace(earliest=np.inf)
    first, last = (calendar.number_of(name) or 0 for name in (periods[0], periods[-1]))
    for number in range(first, min(last, first + MOST_BATCHES)):
        name = calendar.name_of(number, history.period)
        if name not in extents and outlook.expects(name):
            extents[name] = Extent(0, 0, 0, 0.0, 0.0)
    coverage = {
        name: covered(name, extents[name], name == periods[0], name == periods[-1])
        for name in {periods[0], periods[-1]}
        # A period's usual rows at one instant are its whole load, as in a monthly table.
        if extents[name].earliest < extents[name].latest
        or 2 * extents[name].rows < history.usual_rows
    }
    return replace(split, joined=joined, coverage=dict(coverage)).with_extents(extents)


def covered(name: str, extent: Extent, is_first: bool, is_last: bool) -> float:
    """The share of a week or a month that lies between the first and the last day of the input."""
    start, stop = (end // calendar.DAY for end in calendar.span_of(name) or (0, 0))
    if stop - start < 7:
        return 1.0
    first = extent.earliest // calendar.DAY if is_first else start
    end = extent.latest // calendar.DAY + 1 if is_last else stop
    share = (end - first) / (stop - start)
    return share if share < 5 / 7 - 1e-9 else 1.0  # a weekend may well be without rows


def hours_of(seconds: Array) -> Counter[int]:
    hours, rows = np.unique(seconds[np.abs(seconds) < 2e11] // 3600, return_counts=True)
    return Counter(dict(zip(hours.astype(int).tolist(), rows.tolist(), strict=True)))


def count_hours(data: Dataset, column: str, engine: Engine) -> Counter[int]:
    """The rows of a table in each hour since 1970."""
    data, plan = data.only_column(column), Pass("Finding periods", 2**16)
    hours: Counter[int] = Counter()
    for found in engine.map(lambda chunk: hours_of(chunk.columns[column].numbers), data, plan):
        hours.update(found)
    return hours
