"""From the past batches to what is expected of one more: a forecast of every series at once."""

from collections import Counter
from functools import cache, cached_property
from math import log
from typing import NamedTuple

import numpy as np

from mahalcli.arrays import Array
from mahalcli.gate.answers import Accepted, Answers
from mahalcli.gate.metrics import (
    COUNT,
    HOUR_ROWS,
    OF_SEGMENTS,
    RISE,
    ROWS,
    SEGMENT_MEAN,
    SEGMENT_ROWS,
    SHARE,
    TOTAL,
    Metric,
    metric_of,
)
from mahalcli.model.history import History, Series
from mahalcli.stats import calendar
from mahalcli.stats.forecast import (
    FEWEST_BATCHES,
    Forecast,
    Timeline,
    deviations,
    ranked,
    settled_forecast,
)

# The chance of a false failure that each statistic gets, which its columns and the batches of a run
# share. A verdict has some twenty statistics that vary.
FALSE_FAILURES = 0.001
BY_CHANCE = 0.05  # share of random samples that may exceed one sampling limit or another
FEWEST_EXPECTED = 10  # rows in a usual batch, for one without any to be no chance
WINDOWS = {"hour": 7 * 24, "day": 28, "week": 12, "month": 12}
HARMLESS_RISE = 0.5  # of a usual share
STEADY_CHANGE = 0.05  # that is harmless in any count, as a logarithm
WIDEST_RATIO = log(4)  # to the expected rows, however unsteady past batches were


class Expectation(NamedTuple):
    """The forecast of some series for one batch, on their scale. NaN where there is none."""

    value: Array
    spread: Array
    doubt: Array  # how far a trend or the calendar may have moved it besides
    periods: Array
    sampling_limit: Array  # the usual sampling limit or standard error
    highest: Array  # past value
    since: list[str | None]  # the first of the last batches that all were outliers


class Outlook:
    def __init__(self, history: History, answers: Answers, window: int | None = None) -> None:
        numbers = [calendar.number_of(name) for name in history.names]
        is_timed = None not in numbers
        if is_timed:
            history = history.select(np.argsort(np.array(numbers), kind="stable").tolist())
        self.history, self._answers, names = history, answers, history.names
        lengths = np.array([answers.length(name) or 1 for name in names])
        sizes = Series(("",), (history.rows / lengths)[:, None], np.zeros((len(names), 1)))
        self.series = history.series | {ROWS.name: sizes}
        ends = np.cumsum([len(series.columns) for series in self.series.values()]).tolist()
        self._spans = dict(zip(self.series, map(slice, [0, *ends], ends), strict=False))
        self._typical: dict[str, Array] = {}
        values = np.hstack([self._on_scale(name) for name in self.series])
        values[~np.isfinite(values)] = np.nan
        accepted = self._without_odd_days(values)
        self._usual_limit = np.hstack(
            [ranked(series.sampling_limit, 0.5) for series in self.series.values()]
        )
        self._highest = ranked(values, 1)
        timeline = Timeline(
            np.array(sorted(numbers) if is_timed else range(len(names))),  # type: ignore[type-var]
            np.array([calendar.places_in_calendar(name) for name in names]),
            calendar.CYCLES[history.period] if is_timed else 0,
        )
        window = window or WINDOWS.get(history.period, len(names))
        self.settled = settled_forecast(values, timeline, self._reach, window, accepted)
        self._at = cache(self._forecast_at)

    def _on_scale(self, name: str) -> Array:
        if (metric := metric_of(name)) is None:
            return self.series[name].values.astype(float)
        with np.errstate(all="ignore"):
            values = metric.scale.forward(self.series[name].values.astype(float))
        if metric in OF_SEGMENTS:
            self._typical[name] = ranked(values, 0.5)
            return np.asarray(values - self.shared(name, values)[:, None])
        return values

    def shared(self, name: str, values: Array) -> Array:
        """What all the segments of each batch share: how far the larger half are from typical."""
        typical = self._typical[name]
        larger = np.argsort(-np.nan_to_num(typical), kind="stable")[: max(len(typical) // 2, 3)]
        # Of two segments, neither outvotes the other, so "no change" gets a vote.
        moves = np.pad(values[:, larger] - typical[larger], ((0, 0), (0, int(len(larger) < 3))))
        median = np.nan_to_num(ranked(moves, 0.5, axis=1))
        if metric_of(name) is SEGMENT_MEAN:
            return np.asarray(median)
        # Rows that moved to other segments, as under a wrong clock, are no loss that all share.
        total = np.log1p(np.expm1(values).sum(axis=1)) - np.log1p(np.nansum(np.expm1(typical)))
        return np.asarray(np.fmax(median, np.minimum(total, 0) - log(2)))

    def _without_odd_days(self, values: Array) -> Array:
        """Sets holidays and excused days to NaN, and gives each series' first accepted batch."""
        names, accepted = self.history.names, np.zeros(values.shape[1], int)
        columns = [owners(name, c) for name, series in self.series.items() for c in series.columns]
        earlier: list[Accepted] = []
        for k, name in enumerate(names):
            if self._answers.is_holiday(name):
                values[k] = np.nan
            for change in self._answers.excuses(name):
                values[k, list(map(change.covers, columns))] = np.nan
            for change in set(changes := self._answers.changes(name)) - set(earlier):
                accepted[list(map(change.covers, columns))] = k
            earlier = changes
        return accepted

    def _reach(self, forecast: Forecast) -> Array:
        """How far a past value may lie from the level before it and still be learnt."""
        reach, level = np.empty(len(self._usual_limit)), np.nan_to_num(forecast.level)
        for name, span in self._spans.items():
            spread, sampled = forecast.spread[span], np.nan_to_num(self._usual_limit[span])
            false_failures = FALSE_FAILURES / max(len(spread), 1)
            reach[span] = deviations(false_failures, forecast.periods[span]) * spread
            if (metric := metric_of(name)) is None:
                reach[span] = np.fmax(reach[span], np.abs(sampled - level[span]))
                continue
            noise = sampling_noise(metric, level[span], level[span], sampled, sampled, spread)
            reach[span] = np.fmax(reach[span], deviations(false_failures) * noise)
            widest = WIDEST_RATIO if metric is ROWS else np.inf
            reach[span] = np.clip(reach[span], harmless_change(metric, level[span], spread), widest)
        return reach

    def _forecast_at(self, batch: str) -> tuple[Array, Array, Array]:
        is_like = calendar.period_of(batch) == self.history.period
        number = calendar.number_of(batch) if is_like else None
        return self.settled.forecast.at(number, calendar.places_in_calendar(batch))

    def expectation(self, name: str, columns: tuple[str, ...], batch: str) -> Expectation | None:
        if name not in self._spans:
            return None
        known = {c: j for j, c in enumerate(self.series[name].columns, self._spans[name].start)}
        places = np.array([known.get(column, -1) for column in columns], int)
        periods = np.where(places >= 0, self.settled.forecast.periods[places], 0)
        value, spread, doubt, sampled, highest = (
            np.where(periods >= FEWEST_BATCHES, each[places], np.nan)
            for each in (*self._at(batch), self._usual_limit, self._highest)
        )
        since = [self.history.names[-run] if run else None for run in self.settled.run[places]]
        return Expectation(value, spread, doubt, periods, sampled, highest, since)

    def outliers(self, name: str) -> Array:
        """Marks past values far above or below their forecast with 1 or -1, by batch."""
        return self.settled.outliers[:, self._spans.get(name, slice(0))]

    def standing_out(self) -> dict[str, list[str]]:
        """The batches that were not learnt in full, each with the columns or tests concerned."""
        found: dict[int, dict[str, None]] = {}
        for name, series in self.series.items():
            metric = metric_of(name)
            is_out = np.isin(self.outliers(name), metric.sides if metric else RISE)
            for batch, j in zip(*np.nonzero(is_out & (metric not in OF_SEGMENTS)), strict=True):
                found.setdefault(batch, {})[series.columns[j] or name.partition(":")[0]] = None
        order = sorted(found, key=lambda batch: (-len(found[batch]), batch))
        return {self.history.names[batch]: list(found[batch]) for batch in order}

    @cached_property
    def exceeds_chance(self) -> bool:
        """Whether batches differed by more than random samples of one population would."""
        own = [
            s for name, s in self.series.items() if not (metric_of(name) or name.startswith("rows"))
        ]
        beyond = np.any(
            [(series.values > series.sampling_limit).any(axis=1) for series in own], axis=0
        )
        return bool(beyond.sum() > max(BY_CHANCE * self.history.batches, 1))

    def expects(self, batch: str) -> bool:
        """Whether past periods like this one had rows, but for the odd one."""
        history = self.history
        if calendar.period_of(batch) != history.period or not self._answers.length(batch):
            return False
        # A few rows may be missing by chance, unless every such period had the same few.
        holes = sum(_hour_and_weekday(name) not in self._idle_places for name in self.empty_periods)
        is_regular = np.sum(history.rows == history.usual_rows) > 0.8 * (history.batches + holes)
        is_steady = history.usual_rows >= FEWEST_EXPECTED or is_regular
        return bool(is_steady and _hour_and_weekday(batch) not in self._idle_places)

    @cached_property
    def empty_periods(self) -> list[str]:
        """The periods without rows between the first and the last batch, holidays aside."""
        numbers = {n for n in map(calendar.number_of, self.history.names) if n is not None}
        first = min(numbers, default=0)
        span = range(first, min(max(numbers, default=0), first + 10 * len(numbers)))
        names = (calendar.name_of(n, self.history.period) for n in span if n not in numbers)
        return [n for n in names if not (self._answers.is_holiday(n) or self._answers.excuses(n))]

    @cached_property
    def _idle_places(self) -> set[tuple[int, ...]]:
        idle = Counter(map(_hour_and_weekday, self.empty_periods))
        busy = Counter(map(_hour_and_weekday, self.history.names))
        return {place for place, count in idle.items() if 2 * count > busy[place]}


def _hour_and_weekday(period: str) -> tuple[int, ...]:
    return calendar.places_in_calendar(period)[:2]


def owners(series: str, column: str) -> list[str]:
    """Names the table's columns that a series tells of. A segment's are its key and its number."""
    return series.split("\t")[1:] or [column]


@np.errstate(all="ignore")
def sampling_noise(
    metric: Metric, expected: Array, value: Array, error: Array, usual_error: Array, spread: Array
) -> Array:
    """Gives the noise of a metric on its scale, if rows were drawn independently."""
    if metric.scale is SHARE:
        return error
    poisson = 2 / (np.exp(expected / 2) + np.exp(np.nan_to_num(value) / 2))
    if metric is SEGMENT_MEAN:  # five errors in the value's units, as logarithms
        side, share = np.where(value < expected, -1, 1), 5 * error / np.exp(expected)
        of_mean = np.abs(np.log1p((side * share).clip(-1))) / 5
        return np.asarray(np.fmax(of_mean, poisson * (error == 0)))
    if metric.scale is COUNT and metric is not TOTAL:
        error, usual_error = poisson, np.where(expected > 0.5, np.exp(-expected / 2), 0)
    looseness = np.fmin(3 * spread / usual_error, 1)
    if metric in OF_SEGMENTS and looseness.size:  # one may have been steady by luck
        looseness = np.maximum(looseness, looseness.mean())
    return np.asarray(np.fmax(error * looseness, poisson * (metric is TOTAL)))


def harmless_change(metric: Metric, expected: Array, spread: Array, side: int = 1) -> Array:
    """Gives the change that is too small to tell of. It is less for a very steady count."""
    if metric.scale is SHARE:
        share = metric.scale.back(expected)
        change = metric.harmless + HARMLESS_RISE * np.minimum(share, 1 - share)
        return np.asarray(np.abs(metric.scale.forward(share + side * change) - expected))
    if metric in (ROWS, SEGMENT_ROWS, HOUR_ROWS):
        return np.asarray(np.fmin(metric.harmless, STEADY_CHANGE + 20 * spread))
    return np.full(len(expected), metric.harmless)
