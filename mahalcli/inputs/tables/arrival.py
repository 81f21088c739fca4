"""The column that tells when rows arrived, and the columns that only follow it."""

import numpy as np

from mahalcli.arrays import Array
from mahalcli.inputs.tables.column import Column, words_of
from mahalcli.stats.calendar import DAY
from mahalcli.stats.forecast import FEWEST_BATCHES

NEW_DAILY = 0.25  # share of rows
CLOCKWORK = 0.98  # its rank correlation with the day
# Such a date belongs to a person or a product, unless it plainly orders the rows.
NO_EVENT = {
    "birth",
    "birthday",
    "birthdate",
    "dob",
    "born",
    "expiry",
    "expires",
    "expiration",
    "due",
}


def _ranks(values: Array) -> Array:
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((counts.cumsum() - counts / 2)[places])


def _correlation(first: Array, second: Array) -> float:
    """Gives the size of the rank correlation, over the rows where both have a value."""
    both = np.isfinite(first) & np.isfinite(second)
    first, second = _ranks(first[both]), _ranks(second[both])
    if both.sum() < 3 or not (np.ptp(first) and np.ptp(second)):
        return 0.0
    return abs(float(np.corrcoef(first, second)[0, 1]))


def time_column(columns: list[Column]) -> Column | None:
    """Chooses the complete column of times that best orders the rows, or else the first."""
    merits = {}
    for column in (c for c in columns if c.kind == "time" and len(c.sample)):
        order = _correlation(column.sample, np.arange(len(column.sample), dtype=float))
        if order > 0.5 or NO_EVENT.isdisjoint(words_of(column.key)):
            filled = round(len(column.filled) / len(column.sample), 1)
            merits[column] = filled, round(order, 3) if order > 0.5 else 0
    return max(merits, key=merits.__getitem__, default=None)


def _by_day(column: Column, time: Column) -> tuple[Array, Array] | None:
    """Gives a column's sampled values with their days, if there are enough days."""
    if len(column.sample) != len(time.sample) or column.kind not in ("number", "text"):
        return None
    both = np.isfinite(column.sample) & np.isfinite(time.sample)
    days = time.sample[both].clip(-1e11, 1e11) // DAY
    return (column.sample[both], days) if len(np.unique(days)) >= FEWEST_BATCHES else None


def grows(column: Column, time: Column) -> bool:
    found = _by_day(column, time) if column.kind == "number" else None
    return bool(found and len(column.counts) >= FEWEST_BATCHES and _correlation(*found) > CLOCKWORK)


def is_new_each_day(column: Column, time: Column) -> bool:
    """Whether much of each day's rows have values that are new, as orders and customers are."""
    if not (found := _by_day(column, time)) or len(column.counts) < FEWEST_BATCHES:
        return False
    _, firsts, places = np.unique(found[0], return_index=True, return_inverse=True)
    first_days = np.full(len(firsts), np.inf)
    np.minimum.at(first_days, places, found[1])
    is_late = found[1] > np.median(found[1])
    return bool(is_late.any() and np.mean((found[1] == first_days[places])[is_late]) > NEW_DAILY)


def is_part_of_date(column: Column, time: Column) -> bool:
    if not (column.is_whole and (found := _by_day(column, time))):
        return False
    dates = found[1].astype(np.int64).view("M8[D]")
    years, months = dates.astype("M8[Y]"), dates.astype("M8[M]")
    parts = years.view(int) + 1970, months.view(int) % 12 + 1, (dates - months).view(int) + 1
    return any(np.array_equal(found[0], part) for part in (*parts, (parts[1] + 2) // 3))


def follows(column: Column, time: Column) -> bool:
    """Whether a larger value hardly ever has an earlier day."""
    days = time.sample[np.argsort(column.sample)] // DAY
    steps = np.diff(days[np.isfinite(days)])
    return bool(np.sum(steps < 0) <= (1 - CLOCKWORK) * len(steps))
