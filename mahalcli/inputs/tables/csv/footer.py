"""The last lines of a text table or a sheet that are no rows: words alone, or totals."""

import re

import numpy as np
import pyarrow as pa

from mahalcli.errors import warn
from mahalcli.inputs.tables.cells import is_missing, is_number, is_value
from mahalcli.inputs.tables.csv.header import Row
from mahalcli.inputs.tables.numbers import EITHER, POINT, number_form, parse_numbers

MOST_LINES = 12  # of a footer
LINES_ABOVE = 40  # that show what a row is like
TOTAL = re.compile(r"(grand |sub)?(totals?|totale|sum|summe|gesamt|totaal)\b", re.IGNORECASE)


def footer_lines(name: str, rows: list[Row], is_numeric: list[bool], ends_line: bool) -> int:
    """How many of a table's last rows to leave out. `ends_line` tells that it was not cut off."""
    count = 0
    for k in range(1, min(MOST_LINES, len(rows)) + 1) if len(is_numeric) > 1 else ():
        cells, above = rows[-k], [row for row in rows[:-k] if len(row) == len(is_numeric)]
        if not any(cells):
            continue
        if _is_words(cells, above, is_numeric, ends_line or k > 1):
            words = " ".join(filter(None, cells))
            warn(f"{name}: took '{words[:60]}' as a footer, which is no data.")
            count = k
        elif _is_totals(cells, above, is_numeric):
            warn(f"{name}: took the last row as the totals of its columns, and no data.")
            return k
        else:
            break
    return count


def _is_words(cells: Row, above: list[Row], is_numeric: list[bool], ends_line: bool) -> bool:
    """A row that was cut off, or that has gaps, may look the same, and must not be lost."""
    has_values = any(is_value(cell) or is_missing(cell) for cell in cells if cell)
    is_short, firsts = len(cells) < len(is_numeric), [row[0] for row in above]
    if has_values or not any(is_numeric) or (not is_short and any(cells[1:])):
        return False
    is_unlike = " " in cells[0] and not any(" " in first for first in firsts)
    return is_unlike or (is_short and ends_line and len(cells) == 1 and cells[0] not in firsts)


def _is_totals(cells: Row, above: list[Row], is_numeric: list[bool]) -> bool:
    """A row of totals says so or lacks a text that all others have, and holds their sums."""
    if len(cells) != len(is_numeric) or len(above := [row for row in above if any(row)]) < 2:
        return False
    texts = [cell for cell in cells if cell and not is_number(cell)]
    says_so = len(texts) == 1 and TOTAL.match(texts[0])
    lacks = not texts and any(not c and all(row[j] for row in above) for j, c in enumerate(cells))
    sums = []
    for j in (j for j, cell in enumerate(cells) if (says_so or lacks) and is_number(cell)):
        column = [row[j] for row in above] + [cells[j]]
        form = number_form(column).replace(EITHER, POINT)
        *values, stated = np.nan_to_num(parse_numbers(pa.array(column), form, ())[0])
        if np.count_nonzero(values) > 1:
            sums.append(abs(stated) >= 0.99 * abs(sum(values)))  # each cell may be rounded
    return any(sums) if says_so else bool(sums) and all(sums)
