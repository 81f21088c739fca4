"""A change in a column of numbers, in words."""

import numpy as np

from mahalcli.arrays import Array
from mahalcli.gate.diagnosis import times_too

COMMON_VALUE = 0.1  # share of rows. A flag or a rating is described by it, not by its median
CLEAR_FACTOR = 3  # of a change in spread that is worth telling beside a greater move


def _apart(*values: float) -> list[str]:
    """With as many digits as it takes to tell them apart."""
    for digits in (4, 7, 10, 13, 17):
        texts = [f"{float(f'{value:.{digits}g}'):,.15g}" for value in values]
        if len(set(texts)) >= len(set(values)):
            break
    return texts


@np.errstate(all="ignore")
def how_changed(before: Array, after: Array, ties: Array) -> str:
    """The greatest change from one set of quantiles to another, in words."""
    middle, (old_ties, new_ties) = len(before) // 2, ties
    old, new = (np.ptp(quantiles[2:-2]) for quantiles in (before, after))  # from 6% to 94%
    if after[0] == after[-1] or (after[1] == after[-2] and old > 0):
        return f"is stuck at {after[middle]:.4g}"
    ratios = after[4:-4] / before[4:-4]
    logs = np.log(ratios)
    if np.isfinite(logs).all() and np.ptp(logs) < 0.6 * abs(logs.mean()):  # one common factor
        medians = "its median is {}, and was {}".format(*_apart(after[middle], before[middle]))
        if words := times_too(float(np.median(ratios))):
            return f"is {words}: {medians}"
    if old_ties >= COMMON_VALUE and (new_ties >= COMMON_VALUE or not old > 0):
        if abs(new_ties - old_ties) >= COMMON_VALUE / 2 or (after == before).all():
            shares = f"{new_ties:.0%} of the rows, where it was in {old_ties:.0%}"
            return f"is {before[middle]:.4g} in {shares}"
        return "averages {}, where it averaged {}".format(*_apart(after.mean(), before.mean()))
    moved = "moved from a median of {} to {}".format(*_apart(before[middle], after[middle]))
    scaled = f"{'widened' if new > old else 'narrowed'} to {new / old:.3g} times its spread"
    # Each change as the shift that it gives the outer quantiles.
    if abs(new - old) / 2 > abs(move := after[middle] - before[middle]):
        return f"{scaled}, and {moved}" if abs(move) > old / 10 else scaled
    is_scaled = not 1 / CLEAR_FACTOR < new / old < CLEAR_FACTOR
    return moved + (f", and {scaled}" if is_scaled and old > 0 else "")
