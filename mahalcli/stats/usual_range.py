"""From a statistic's values in past batches to its usual range, and a limit above that."""

from typing import NamedTuple

import numpy as np

from mahalcli.arrays import Array

FEWEST_BATCHES = 5
FREAK_SHARE = 0.1  # of past batches, at most, that can be set aside as freaks
FALSE_FAILURES = 0.005  # of one statistic over all its columns, if its tail is exponential
LEAST_REACH = 1.5  # however many batches there were: they still come from one stretch of time


class UsualRange(NamedTuple):
    """Each has an entry per column, which is NaN where too few batches were measured."""

    low: Array
    median: Array
    high: Array  # the largest value that is no freak
    limit: Array
    chance: Array  # the sampling limit of a batch of the usual size
    freaks: Array  # a mask (batches, columns)


def _ranked(values: Array, share: float) -> Array:
    """Per column, the value this share of the way up those that are not NaN, rounded down."""
    last = np.maximum((~np.isnan(values)).sum(axis=0) - 1, 0)
    places = (share * last + 1e-9).astype(np.intp)
    ranked: Array = np.take_along_axis(np.sort(values, axis=0), places[None], axis=0)[0]
    return ranked


def _reach(batches: Array, columns: int) -> Array:
    """How many times as far above the median as the largest of so many values a limit must lie.

    In an exponential tail, the value that one batch in n exceeds lies log(n / 2) above the median.
    """
    wanted = np.log(columns / FALSE_FAILURES / 2)
    seen = np.log(np.maximum(batches, FEWEST_BATCHES) / 2) + np.euler_gamma
    reach: Array = np.maximum(wanted / seen, LEAST_REACH)
    return reach


@np.errstate(invalid="ignore")
def usual_range(values: Array, chance: Array) -> UsualRange:
    """`values` (batches, columns) are worse when larger, and `chance` has their sampling limits."""
    batches = (~np.isnan(values)).sum(axis=0)
    values = np.where(batches >= FEWEST_BATCHES, values, np.nan)
    usual_chance, reach = _ranked(chance, 0.5), _reach(batches, int(np.count_nonzero(batches)) or 1)
    median = _ranked(values, 0.5)
    # A small batch is noisier than the others, which says nothing about them.
    noise = np.nan_to_num(chance - usual_chance, posinf=0).clip(min=0)
    steady = np.maximum(values - noise, np.minimum(values, median))
    fence = median + reach * (_ranked(steady, 1 - FREAK_SHARE) - median)
    kept = np.where(steady > fence, np.nan, steady)
    high = _ranked(kept, 1)
    limit = median + reach * (high - median)
    low = _ranked(values, FREAK_SHARE / 2)
    return UsualRange(low, median, high, limit, usual_chance, (steady > limit) & (values > chance))
