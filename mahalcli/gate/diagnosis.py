"""Where in a table a fault lies, and by how much its numbers are off."""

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
FEWEST_ROWS = 5
# Seconds for minutes, hours for days, kilometres for miles, centimetres for inches, and so on.
UNITS = 60, 3600, 24, 1.609, 2.54, 2.205, 1024
NEAR_UNIT = 0.12  # as a logarithm
LEAST_FACTOR = 1.4


def times_too(factor: float) -> str:
    """Such as "about 60 times too large", or "" for what may be a mere change of level."""
    size = max(factor, 1 / factor) if factor else np.inf
    if not LEAST_FACTOR <= size < np.inf:
        return ""
    round_ones = [
        unit
        for unit in (10 ** round(log10(size)), *UNITS)
        if abs(log(size / unit)) < NEAR_UNIT * min(1, log(size) / 3)
    ]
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
        if (
            holds_all
            and text
            and detector.column_names[j] != column
            and rows.mean() ** counts.max() < 1e-3
        ):
            found.append((f" where {detector.column_names[j]} is {shortened(text, 40)}", rows))
    return min(found, key=lambda pair: pair[1].sum(), default=None)


def where(detector: Detector, sample: BatchRows, at_fault: Array, column: str) -> str:
    holder = _holder(detector, sample, at_fault, column)
    return f", nearly all{holder[0]}" if holder else ""


@np.errstate(all="ignore")
def diagnosis(detector: Detector, sample: BatchRows, column: str) -> str | None:
    """For a column of numbers whose wrong values share a factor or an offset."""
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
    """Empty unless nearly all the values share one offset or one factor."""
    low, factor, high = np.quantile(np.nan_to_num(np.log(values / expected)), [0.15, 0.5, 0.85])
    least, offset, most = np.quantile(values - expected, [0.15, 0.5, 0.85])
    # An offset leaves the spread as it was, which a factor does not.
    noise = np.median(np.abs(values - expected) / surprise)
    keeps_spread = 0.5 < np.std(values) / np.hypot(np.std(expected), noise) < 1.5
    if keeps_spread and most - least < min(abs(offset) / 2, 4 * noise):
        return f"about {float(f'{abs(offset):.2g}'):,g} too {'high' if offset > 0 else 'low'}"
    return times_too(float(np.exp(factor))) if high - low < abs(factor) / 2 else ""
