"""One forecast for any series: a level, a trend and the calendar, with the spread about them.

Values are (periods, series), in the order of time, with NaN for what was not measured.
"""

from collections.abc import Callable, Iterable
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from mahalcli.arrays import Array

FEWEST_BATCHES = 5
RECENT = 7  # periods, whose median is the recent level
FEWEST_ALIKE = 3  # past periods, to show a pattern of the calendar
CLEAR_OFFSET = 2  # times the spread among like periods
STEADY_SIGN = 0.85  # share of the steps that a trend must agree with
# A value this far off is a gross fault, which stays one for longer. On the scale of logarithms
# it is a factor of e, and on that of shares it is 0% against 23%.
GROSS = 1.0
SETTLING, GROSS_SETTLING = 1 / 4, 3 / 4  # of a window, after which a lasting change is normal


class Timeline(NamedTuple):
    numbers: Array  # of the periods
    places: Array  # (periods, 3), in the calendar
    cycle: int  # periods after which the calendar repeats. 0 where the batches have no order


class Forecast(NamedTuple):
    """Each array has an entry for each series. The levels lack the trend and the calendar."""

    level: Array  # at the last period
    spread: Array  # of a forecast of the next period
    median: Array
    overall_spread: Array  # about the median
    slope: Array
    offsets: list[dict[int, Array]]  # for each part of the calendar, by place
    periods: Array  # that it rests on
    last: int
    length: int

    def at(self, number: int | None, places: Iterable[int]) -> tuple[Array, Array, Array]:
        """The expected value, its spread, and how far the calendar may move it where not known."""
        if number is None:  # it may be like any period
            swings = (np.abs([*some.values()]).max(axis=0) for some in self.offsets if some)
            return self.median, self.overall_spread, sum(swings) + np.abs(self.slope) * self.length
        ahead = np.clip(number - self.last, -self.length, self.length)
        pairs = zip(self.offsets, places, strict=True)
        shift = self.slope * ahead + sum(some.get(place, 0.0) for some, place in pairs)
        if ahead < 1:
            return self.median + shift, self.overall_spread, 0 * self.level
        widest = np.maximum(self.spread, self.overall_spread)
        spread = np.minimum(self.spread * np.sqrt(ahead), widest)
        return self.level + shift, spread, np.abs(self.slope) * (ahead - 1)  # a trend may end


@np.errstate(invalid="ignore")
def ranked(values: Array, share: float, axis: int = 0) -> Array:
    """A quantile that ignores NaN, many times faster than NumPy's."""
    ordered = np.sort(values, axis=axis)
    place = share * np.maximum((~np.isnan(ordered)).sum(axis=axis, keepdims=True) - 1, 0)
    low, high = (
        np.take_along_axis(ordered, end(place).astype(np.intp), axis) for end in (np.floor, np.ceil)
    )
    return np.asarray((low + (high - low) * (place % 1)).squeeze(axis))


def _rolling_median(values: Array, before: int, after: int) -> Array:
    """Over the periods from `before` earlier up to `after` later, which may be -1."""
    padded = np.pad(values, ((before, max(after, 0)), (0, 0)), constant_values=np.nan)
    windows = np.lib.stride_tricks.sliding_window_view(padded, before + after + 1, axis=0)
    return ranked(windows[: len(values)], 0.5, axis=2)


def _slope(values: Array, timeline: Timeline) -> Array:
    """Finds a trend from the steps between like periods, if nearly all go one way."""
    numbers, cycle = timeline.numbers, timeline.cycle
    later = numbers.searchsorted(numbers + cycle).clip(max=len(numbers) - 1)
    pairs = np.flatnonzero(numbers[later] == numbers + cycle) if cycle else numbers[:0]
    if len(pairs) < RECENT:
        return np.zeros(values.shape[1])
    steps = (values[later[pairs]] - values[pairs]) / cycle
    slope, known = np.nan_to_num(ranked(steps, 0.5)), (~np.isnan(steps)).sum(axis=0)
    return np.where((steps * slope > 0).sum(axis=0) >= STEADY_SIGN * known.clip(RECENT), slope, 0)


def _offsets(places: Array, values: Array) -> dict[int, Array]:
    """How far like periods lie from the others, where that is clearly more than among them."""
    kinds, sizes = np.unique(places[places >= 0], return_counts=True)
    alike = {int(kind): values[places == kind] for kind in kinds[sizes >= FEWEST_ALIKE]}
    if len(alike) < 2:
        return {}
    medians = {kind: np.nan_to_num(ranked(own, 0.5)) for kind, own in alike.items()}
    spread = ranked(np.abs(np.vstack([own - medians[kind] for kind, own in alike.items()])), 0.8)
    found = {}
    for kind, own in alike.items():
        agrees = (own * medians[kind] > 0).sum(axis=0) >= np.maximum(
            0.7 * (own == own).sum(axis=0), 2
        )
        found[kind] = np.where(
            agrees & (np.abs(medians[kind]) > CLEAR_OFFSET * spread), medians[kind], 0
        )
    return found


def _spread(errors: Array) -> Array:
    """A deviation that allows for a long tail, and that a few outliers cannot move."""
    sizes = np.abs(errors)
    high = ranked(sizes, 0.85) / 1.44
    return np.fmax(high, ranked(np.where(sizes > 6 * high, np.nan, sizes), 1) / 2.5)


def _fitted(values: Array, timeline: Timeline) -> tuple[Forecast, Array, Array]:
    """Gives the forecast, the values without trend and calendar, and which series are jumpy."""
    numbers, places, cycle = timeline
    slope, offsets = _slope(values, timeline), []
    plain = values - slope * (numbers - numbers[-1])[:, None]
    swings = plain - _rolling_median(plain, *[max(cycle, RECENT) // 2] * 2)
    for own in places.T:
        offsets.append(found := _offsets(own, swings))
        if found:
            shift = np.array([found.get(place, 0 * slope) for place in own.tolist()])
            plain, swings = plain - shift, swings - shift
    median, periods = ranked(plain, 0.5), (~np.isnan(plain)).sum(axis=0)
    ahead = np.vstack([plain, np.full(len(slope), np.nan)])
    newest = np.maximum.accumulate(np.where(ahead == ahead, np.arange(len(ahead))[:, None], 0))
    previous = np.take_along_axis(ahead, np.vstack([newest[-1:] * 0 - 1, newest[:-1]]), 0)
    recent = _rolling_median(ahead, RECENT, -1)
    # The median of all, that of the latest, or the last value. A jumpier one must do far better.
    levels = np.array([np.broadcast_to(median, ahead.shape), recent, previous])
    spreads = np.array([_spread(plain - level[:-1]) for level in levels])
    handicaps = np.array([[1], [1.1], [1.3]]) + np.array([[0], [1], [1]]) * (0 if cycle else 1e9)
    best = np.nan_to_num(spreads * handicaps + np.isnan(levels[:, -1]) * 1e300, nan=1e300).argmin(
        axis=0
    )
    level, spread = (np.choose(best, each) for each in (levels[:, -1], spreads))
    about = periods, int(numbers[-1]), int(np.ptp(numbers)) + 1
    return Forecast(level, spread, median, spreads[0], slope, offsets, *about), plain, best == 2


class Settled(NamedTuple):
    forecast: Forecast
    outliers: Array  # (periods, series): 1 or -1 where a value lay far above or below its past
    run: Array  # the last periods that all were outliers
    # The first period that a lasting change became normal from, or 0.
    changed: Array


@np.errstate(all="ignore")
def settled_forecast(
    values: Array,
    timeline: Timeline,
    reach: Callable[[Forecast], Array],
    window: int,
    accepted: Array,
) -> Settled:
    """A forecast in which outliers widen nothing, and a lasting change becomes the new level.

    `reach` gives how far each series may lie from its level. `accepted` holds the period from which
    each has a new level at once, or 0.
    """
    values, (first, plain, is_jumpy) = values.copy(), _fitted(values, timeline)
    count, limit = values.shape[1], reach(first)
    outliers, run, changed = np.zeros(values.shape, np.int8), np.zeros(count, int), accepted.copy()
    # The values that each level rests on, the newest last.
    latest = np.tile(ranked(plain[:RECENT], 0.5) if timeline.cycle else first.median, (RECENT, 1))
    for k, row in enumerate(plain):
        level = np.where(is_jumpy, latest[-1], np.sort(latest, axis=0)[RECENT // 2])
        error = row - level
        is_out = np.abs(error) > limit
        run = np.where(is_out, run + 1, np.where(row == row, 0, run))
        outliers[k] = np.sign(error, where=is_out, out=np.zeros(count))
        patience = window * np.where(
            np.abs(error) > np.maximum(GROSS, limit), GROSS_SETTLING, SETTLING
        )
        has_settled = is_out & (run > np.maximum(patience, 2)) & (timeline.cycle > 0)
        for j in np.flatnonzero(has_settled | (accepted == k) & (k > 0)).tolist():
            start = k + 1 - run[j] if has_settled[j] else k
            step = np.nan_to_num(ranked(plain[start : start + RECENT, j], 0.5) - level[j])
            values[:start, j] += step
            latest[:, j] += step
            outliers[start : k + 1, j], run[j], changed[j], is_out[j] = 0, 0, start, False
        is_new = (row == row) & (np.isnan(level) | ~is_out & (timeline.cycle > 0))
        latest = np.where(is_new, np.vstack([latest[1:], row]), latest)
        latest[:, is_new & np.isnan(level)] = row[is_new & np.isnan(level)]
    if outliers.any() or changed.any():
        first = _fitted(np.where(outliers, np.nan, values), timeline)[0]
    return Settled(first, outliers, run, changed)


def deviations(false_failures: float, periods: Array | None = None) -> Array:
    """How many spreads a value exceeds with this chance, on either side.

    A spread from few periods is unsure, and real series have long tails. So with `periods` it is a
    quantile of Student's t, in Wallace's approximation.
    """
    normal = -NormalDist().inv_cdf(false_failures / 2)
    if periods is None:
        return np.asarray(normal)
    freedom = np.clip(4 + periods / 6, 5, 12)
    return np.asarray(np.sqrt(freedom * np.expm1(normal**2 / (freedom - 0.5))))
