"""The last lines of a text table that are no rows: words alone, or the sums of the columns."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from mahalcli.errors import warn
from mahalcli.inputs.source import Request
from mahalcli.inputs.tables.cells import is_missing, is_number, is_value
from mahalcli.inputs.tables.column_types import text_column, with_settled_forms
from mahalcli.inputs.tables.csv.parsing import Parser
from mahalcli.inputs.tables.csv.records import Records
from mahalcli.inputs.tables.numbers import parse_numbers

MOST_LINES = 12  # of a footer
FEWEST_SUMMED = 5  # rows, for a sum without the word to be no coincidence
_TOTAL = re.compile(r"(grand |sub)?(totals?|totale|sum|summe|gesamt|totaal)\b", re.IGNORECASE)


def footer_start(
    parser: Parser, last: Records, earlier: Callable[[], Iterable[Records]], request: Request
) -> int:
    """Its position in the file's `last` block. `earlier` gives the blocks before that one."""
    layout, name, end = parser.layout, parser.file.name, len(last.text)
    starts = [0, *last.ends[-MOST_LINES:].tolist()][len(last.ends) > MOST_LINES :]
    for start in reversed(starts) if layout.width > 1 else ():
        record = last.text[start:end]
        cells = layout.cells(record, parser.file)
        words = [cell for cell in cells if cell]
        if words and _is_footer(parser, cells, last.text[:start], record[-1:] in b"\r\n"):
            warn(f"{name}: took '{' '.join(words)[:60]}' as a footer, which is no data.")
        elif len(cells) == layout.width and words:
            above = last._replace(text=last.text[:start])
            if not _is_totals(parser, cells, above, earlier, request):
                break
            warn(f"{name}: took the last row as the totals of its columns, and no data.")
            return int(start)
        elif words:
            break
        else:
            end = start if not cells or end < len(last.text) else end
            continue
        end = start
    return end


def _is_footer(parser: Parser, cells: list[str], above: bytes, ends_line: bool) -> bool:
    """A row that was cut off, or that has gaps, may look the same, and must not be lost."""
    layout = parser.layout
    has_values = any(is_value(cell) or is_missing(cell) for cell in cells if cell)
    if has_values or not any(layout.is_numeric):
        return False
    is_short = len(cells) < layout.width
    if not is_short and any(cells[1:]):
        return False
    firsts = [
        layout.cells(line, parser.file)[:1] for line in above[-(2**14) :].splitlines()[1:][-20:]
    ]
    is_unlike = " " in cells[0] and not any(" " in cell for first in firsts for cell in first)
    return is_unlike or (is_short and ends_line and len(cells) == 1 and cells not in firsts)


def _is_totals(
    parser: Parser,
    cells: list[str],
    above: Records,
    earlier: Callable[[], Iterable[Records]],
    request: Request,
) -> bool:
    places = [j for j, cell in enumerate(cells) if parser.layout.is_numeric[j] and is_number(cell)]
    texts = [cell for cell in cells if cell and not is_number(cell)]
    is_named = any(map(_TOTAL.match, texts))
    could_be = places and len(texts) < 2 and above.text.strip()
    if not could_be or (request.is_shard and not is_named):
        return False
    tail = above.text[-(2**20) :].partition(b"\n")[2] if len(above.text) > 2**20 else above.text
    table = parser.as_text(tail, None)[0]
    places = places[:32]
    stored = [table.column(j).combine_chunks()[-200:] for j in places]
    columns = [text_column(j, None, own, request) for j, own in zip(places, stored, strict=True)]
    forms = [column.form for column in with_settled_forms(columns, request, False)]
    stated = np.array(
        [
            parse_numbers(pa.array([cells[j]]), form, ())[0][0]
            for j, form in zip(places, forms, strict=True)
        ]
    )
    largest = np.array([np.abs(column.sample).max(initial=0) for column in columns])
    if not (is_named or (len(table) >= FEWEST_SUMMED and (np.abs(stated) > largest).any())):
        return False
    sums, sizes = np.zeros((2, len(places)))
    for block in _tables(parser, earlier(), above):
        for k, (j, form) in enumerate(zip(places, forms, strict=True)):
            values = parse_numbers(block.column(j).combine_chunks(), form, request.missing)[0]
            sums[k], sizes[k] = sums[k] + np.nansum(values), sizes[k] + np.nansum(np.abs(values))
    agrees = (np.abs(stated - sums) <= 1e-3 * sizes) & (sizes > 0)  # each cell may be rounded
    return bool(agrees.any() if is_named else agrees.all())


def _tables(parser: Parser, earlier: Iterable[Records], last: Records) -> Iterator[Any]:
    yield from (parser.as_text(block.text, None)[0] for block in earlier)
    yield parser.as_text(last.text, None)[0]
