"""From a statistic's values in past batches to its usual range, and a limit above that."""

from typing import NamedTuple

import numpy as np

from mahalcli.arrays import Array

FEWEST_BATCHES = 5
FREAK_SHARE = 0.1  # of past batches, at most, that can be set aside as freaks
# After four weeks of days, a limit lies this many times as far above the median as the highest day
# did. Real days have long tails, and the next month is not drawn like the last: with 2, one normal
# day in ten failed. A broken column is usually ten times as far out.
REACH, REACH_BATCHES = 3.0, 28
# The sturdy reach is REACH times the distance from the median to the 90th percentile, which a freak
# cannot move. These two are multiples of it, above the median.
FREAK_BEYOND = 2.0  # a batch that lies further out is a freak
LIMIT_WITHIN = 3.0  # the limit lies no further out


class UsualRange(NamedTuple):
    """Each has an entry per column, which is NaN where too few batches were measured."""

    low: Array
    median: Array
    high: Array  # the largest value that is no freak
    limit: Array
    chance: Array  # the sampling limit of a batch of the usual size
    freaks: Array  # a mask (batches, columns)

    def shifted(self, by: Array | float) -> "UsualRange":
        low, median, high, limit = (figures + by for figures in self[:4])
        return self._replace(low=low, median=median, high=high, limit=limit)


def _ranked(values: Array, share: float) -> Array:
    """Per column, the value this share of the way up those that are not NaN, rounded down."""
    last = np.maximum((~np.isnan(values)).sum(axis=0) - 1, 0)
    places = (share * last + 1e-9).astype(np.intp)
    ranked: Array = np.take_along_axis(np.sort(values, axis=0), places[None], axis=0)[0]
    return ranked


def _reach(batches: Array) -> Array:
    """More batches have shown more of the tail, so their limit need not reach as far beyond it.

    In an exponential tail, the highest of n values lies log(n / 2) + 0.58 above the median.
    """
    then, now = (np.log(n / 2) + np.euler_gamma for n in (REACH_BATCHES, batches.clip(2)))
    reach: Array = REACH * then / now
    return reach


@np.errstate(invalid="ignore")
def usual_range(values: Array, chance: Array) -> UsualRange:
    """`values` (batches, columns) are worse when larger, and `chance` has their sampling limits."""
    batches = (~np.isnan(values)).sum(axis=0)
    values = np.where(batches >= FEWEST_BATCHES, values, np.nan)
    usual_chance, median, reach = _ranked(chance, 0.5), _ranked(values, 0.5), _reach(batches)
    # A small batch is noisier than the others, which says nothing about them.
    noise = np.nan_to_num(chance - usual_chance, posinf=0).clip(min=0)
    excess = np.maximum(values - noise, np.minimum(values, median)) - median
    sturdy_reach = reach * _ranked(excess, 1 - FREAK_SHARE)
    is_freak = excess > FREAK_BEYOND * sturdy_reach
    highest = _ranked(np.where(is_freak, np.nan, excess), 1)
    limit = median + np.minimum(reach * highest, LIMIT_WITHIN * sturdy_reach)
    low, freaks = _ranked(values, FREAK_SHARE / 2), is_freak & (values > chance)
    return UsualRange(low, median, median + highest, limit, usual_chance, freaks)
