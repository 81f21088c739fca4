"""Choosing the period that suits a table, and splitting later rows as the model's were."""

from dataclasses import replace

import numpy as np

from mahalcli.arrays import Array
from mahalcli.gate.splitting import MOST_BATCHES, NO_VALUE, Extent, Split, split_by_files
from mahalcli.inputs.dataset import Dataset
from mahalcli.model.history import History
from mahalcli.stats import calendar
from mahalcli.stats.usual_range import FEWEST_BATCHES

ENOUGH_ROWS, FEWEST_ROWS = 50, 20  # in a typical batch
LATE_SHARE = 0.05  # of a usual batch. So few rows before the first one have merely come late
THIN_SHARE = 0.5  # of their rows. With less, rows of the learnt periods are a sample of those


def suitable_period(
    seconds: Array, rows: int, fewest: int = FEWEST_BATCHES, hours: bool = True
) -> str | None:
    """From a sample of the times of this many rows. A day where that will do."""
    seconds = seconds[np.abs(seconds) < 2e11]
    for least in ENOUGH_ROWS, FEWEST_ROWS:
        for period in ("day", "week", "month", "hour")[: 3 + hours]:
            sizes = np.unique(calendar.numbered(seconds, period), return_counts=True)[1]
            are_enough = fewest <= len(sizes) <= MOST_BATCHES // 2
            if are_enough and np.median(sizes) * rows >= least * len(seconds):
                return period
    return None


def as_learnt(split: Split, history: History, data: Dataset, is_asked: bool) -> Split:
    """With the periods that should have had rows. Unless `is_asked`, the user named no key."""
    periods = [name for name in split.names if name != NO_VALUE]
    if not (
        split.key and periods and all(calendar.period_of(n) == history.period for n in periods)
    ):
        return split
    extents, joined = dict(split.extents), {}
    sizes = np.array([extents[name].rows for name in periods])
    if not is_asked:
        is_known = np.isin(periods, history.names).mean() > 0.5
        if (
            len(periods) >= FEWEST_BATCHES
            and is_known
            and np.median(sizes) < THIN_SHARE * history.usual_rows
        ):
            whole = split_by_files(data, False)
            return replace(whole, coverage=dict.fromkeys(whole.names))
        late = int(np.sum(sizes.cumsum()[:-1] < LATE_SHARE * min(history.usual_rows, sizes.max())))
        joined, periods = dict.fromkeys(periods[:late], periods[late]), periods[late:]
        for name in joined:
            extents[periods[0]] += extents.pop(name)._replace(earliest=np.inf)
    first, last = (calendar.number_of(name) or 0 for name in (periods[0], periods[-1]))
    for number in range(first, min(last, first + MOST_BATCHES)):
        name = calendar.name_of(number, history.period)
        if name not in extents and history.expects(name):
            extents[name] = Extent(0, 0, 0, 0.0, 0.0)
    coverage = {
        name: covered(name, extents[name], name == periods[0], name == periods[-1])
        for name in {periods[0], periods[-1]}
    }
    return replace(split, joined=joined, coverage=dict(coverage)).with_extents(extents)


def covered(name: str, extent: Extent, is_first: bool, is_last: bool) -> float:
    """The share of a week or a month that lies between the first and the last day of the input."""
    period, number = calendar.period_of(name), calendar.number_of(name)
    if period not in ("week", "month") or number is None:
        return 1.0
    start, stop = (calendar.start_of(n, period) // calendar.DAY for n in (number, number + 1))
    first = extent.earliest // calendar.DAY if is_first else start
    end = extent.latest // calendar.DAY + 1 if is_last else stop
    share = (end - first) / (stop - start)
    return share if share < 5 / 7 - 1e-9 else 1.0  # a weekend may well be without rows
