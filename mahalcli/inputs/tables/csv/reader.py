"""Delimited text, streamed a block of whole records at a time."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from mahalcli.errors import counted, warn
from mahalcli.inputs.file import File
from mahalcli.inputs.options import ReadOptions
from mahalcli.inputs.tables.csv.footer import LINES_ABOVE, TOTAL, footer_lines
from mahalcli.inputs.tables.csv.layout import CsvLayout, sniff
from mahalcli.inputs.tables.csv.parsing import Parser
from mahalcli.inputs.tables.csv.records import RecordBlock, records_of, warn_of_swallowed_rows
from mahalcli.inputs.tables.lines import BLOCK_BYTES, line_blocks, parsed_ahead
from mahalcli.inputs.tables.table import Table

SPARE_LINES = 3  # blank ones that may end a table of one column. More are gaps


def open_file(file: File, how: ReadOptions, previous: object) -> Table:
    layout = getattr(previous, "layout", None)
    if not (isinstance(layout, CsvLayout) and layout.fits(file)):
        layout = sniff(file, how)
    start, is_empty = len(layout.preamble), False
    if file.size < start + 2 * layout.line_bytes or file.path.endswith(".gz"):
        is_empty = not any(text.strip() for _, text in line_blocks(file, 2**12, start))
    return Table(
        file.name,
        partial(_batches, Parser(file, layout)),
        layout,
        rows=0 if is_empty else None,
        rows_estimate=file.size // layout.line_bytes,
        header=tuple(layout.header or [None] * layout.width),
        is_text=True,
        is_slow=True,
        epsilon=layout.epsilon,
    )


def _texts(file: File, layout: CsvLayout) -> Iterator[tuple[int, bytes]]:
    """Whole records without the footer, with their offset."""
    last = None
    delimiter = layout.delimiter if layout.has_quotes else None
    for block in records_of(file, delimiter, len(layout.preamble)):
        warn_of_swallowed_rows(file.name, block, layout.delimiter, layout.width)
        is_scrap = len(block.ends) < LINES_ABOVE or not block.text.strip()
        # So that the last block holds all of a footer.
        if last and is_scrap and len(last.text) < 4 * BLOCK_BYTES:
            ends = np.r_[last.ends, block.ends + len(last.text)]
            block = RecordBlock(last.offset, last.text + block.text, ends)
        elif last:
            yield last.offset, last.text
        last = block
    if last:
        yield last.offset, last.text[: _end_of_rows(file, layout, last)]


def _end_of_rows(file: File, layout: CsvLayout, last: RecordBlock) -> int:
    text, filled = last.text, len(last.text.rstrip())
    if layout.width == 1:
        is_spare = text[filled:].count(b"\n") <= 1 + SPARE_LINES
        return (text.find(b"\n", filled) + 1 if is_spare else 0) or len(text)
    starts = [0, *last.ends[last.ends < filled][-LINES_ABOVE:].tolist()]
    starts = starts[len(starts) > LINES_ABOVE :]
    # Most files end in a full row of values, which spares splitting the lines above it.
    cells = layout.cells(text[starts[-1] :], file)
    if len(cells) == layout.width and all(cells) and not any(map(TOTAL.match, cells)):
        return len(text)
    rows = [layout.cells(text[a:b], file) for a, b in pairwise([*starts, len(text)])]
    count = footer_lines(file.name, rows, layout.is_numeric, text[-1:] in b"\r\n")
    return starts[-count] if count else len(text)


def _batches(parser: Parser, *_: object) -> Iterator[Any]:
    file, layout, rows, empty_rows = parser.file, parser.layout, 0, 0
    threads = pa.cpu_count() if file.size > BLOCK_BYTES else 1
    texts = (pair for pair in _texts(file, layout) if pair[1])
    for offset, text, table in parsed_ahead(parser.quickly, texts, threads):
        if table is None:
            table, empty = parser.as_text(text, offset)
            empty_rows += empty
        rows += len(table)
        yield from table.combine_chunks().to_batches()
    if not rows:
        yield pa.record_batch({str(j): pa.nulls(0, pa.string()) for j in range(layout.width)})
    if layout.stated_rows not in (None, rows):
        stated = layout.stated_rows
        warn(f"{file.name}: its first line counts {stated:,} rows, but it holds {rows:,}.")
    if empty_rows:
        warn(
            f"{file.name}: skipped {counted(empty_rows, 'empty row')}. To keep rows of NaN in "
            "their place, write NaN in them (pandas: na_rep='NaN')."
        )
