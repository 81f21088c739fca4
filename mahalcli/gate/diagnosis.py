"""What is wrong with a column of numbers, in words: how it changed, and in which rows."""

from math import log, log10

import numpy as np

from mahalcli.arrays import Array
from mahalcli.gate.rows import BatchRows
from mahalcli.model.blame import EXTREME
from mahalcli.model.cell_rules import NEARLY_ALL
from mahalcli.model.cells import cells_of
from mahalcli.model.detector import Detector
from mahalcli.text import shortened

NUMBERS = "The values of {}"  # the subject of whatever is wrong with them
MOST_OF_BATCH = 0.7  # a value that has more of all the rows singles nothing out
FEWEST_ROWS = 5  # fewer may have something in common by chance
# Seconds for minutes, hours for days, kilometres for miles, centimetres for inches, and so on.
UNITS = 60, 3600, 24, 1.609, 2.54, 2.205, 1024
NEAR_UNIT = 0.12  # as a logarithm
LEAST_FACTOR = 1.4
COMMON_VALUE = 0.1  # share of rows. A flag or a rating is described by it, not by its median
CLEAR_FACTOR = 3  # of a change in spread that is worth telling beside a greater move


def times_too(factor: float) -> str:
    """Says "about 60 times too large", or nothing for what may be a mere change of level."""
    size = max(factor, 1 / factor) if factor else np.inf
    if not LEAST_FACTOR <= size < np.inf:
        return ""
    units, margin = (10 ** round(log10(size)), *UNITS), NEAR_UNIT * min(1, log(size) / 3)
    round_ones = [unit for unit in units if abs(log(size / unit)) < margin]
    size = round_ones[0] if round_ones else float(f"{size:.2g}")
    shown = f"{size:,.0f}" if size >= 10 else f"{size:.2g}"
    return f"about {shown} times too {'large' if factor > 1 else 'small'}"


def _holder(
    detector: Detector, sample: BatchRows, at_fault: Array, column: str
) -> tuple[str, Array] | None:
    """The narrowest value of another column that nearly all those rows have, with its rows."""
    table, found = detector.table, []
    for j in table.coding.codes if table and at_fault.sum() >= FEWEST_ROWS else ():
        codes, counts = np.unique(sample.features[at_fault, j], return_counts=True)
        rows = sample.features[:, j] == codes[counts.argmax()]
        text = sample.texts.get(codes[counts.argmax()])
        holds_all = counts.max() >= NEARLY_ALL * counts.sum() and rows.mean() <= MOST_OF_BATCH
        # So few rows may share a common value by chance.
        is_chance = rows.mean() ** counts.max() >= 1e-3
        if holds_all and text and detector.column_names[j] != column and not is_chance:
            found.append((f" where {detector.column_names[j]} is {shortened(text, 40)}", rows))
    return min(found, key=lambda pair: pair[1].sum(), default=None)


def where(detector: Detector, sample: BatchRows, at_fault: Array, column: str) -> str:
    holder = _holder(detector, sample, at_fault, column)
    return f", nearly all{holder[0]}" if holder else ""


@np.errstate(all="ignore")
def diagnosis(detector: Detector, sample: BatchRows, column: str) -> str | None:
    """Says by which factor or offset a column's wrong values are off, if they share one."""
    table = detector.table
    if not table or column not in table.names or table.is_category[j := table.names.index(column)]:
        return None
    cells = cells_of(table, sample.features)
    values, expected, surprise = sample.features[:, j], cells.expected[:, j], cells.surprise[:, j]
    is_wrong, is_there = surprise > EXTREME, ~np.isnan(values)
    # Rows that are only just wrong are the tail of a change in all of them.
    if is_wrong.sum() < FEWEST_ROWS or np.median(surprise[is_wrong]) < 1.5 * EXTREME:
        return None
    places = {"": is_there, f" in {is_wrong.mean():.0%} of rows": is_wrong}
    if holder := _holder(detector, sample, is_wrong, column):
        places = {holder[0]: holder[1] & is_there, f" in some rows{holder[0]}": is_wrong}
    for place, rows in places.items():
        if is_wrong[rows].mean() > 0.5 and (
            words := _how_far_off(values[rows], expected[rows], surprise[rows])
        ):
            return f"{column} is {words}{place}"
    return None


def _how_far_off(values: Array, expected: Array, surprise: Array) -> str:
    """Puts the offset or the factor into words, if nearly all the values share it."""
    low, factor, high = np.quantile(np.nan_to_num(np.log(values / expected)), [0.15, 0.5, 0.85])
    least, offset, most = np.quantile(values - expected, [0.15, 0.5, 0.85])
    # An offset leaves the spread as it was, which a factor does not.
    noise = np.median(np.abs(values - expected) / surprise)
    keeps_spread = 0.5 < np.std(values) / np.hypot(np.std(expected), noise) < 1.5
    if keeps_spread and most - least < min(abs(offset) / 2, 4 * noise):
        return f"about {float(f'{abs(offset):.2g}'):,g} too {'high' if offset > 0 else 'low'}"
    return times_too(float(np.exp(factor))) if high - low < abs(factor) / 2 else ""


def _apart(*values: float) -> list[str]:
    """Formats some values with as many digits as it takes to tell them apart."""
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
