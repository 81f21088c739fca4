"""Delimited text, streamed a block of whole records at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np
import pyarrow as pa

from mahalcli.errors import counted, hold_warnings, warn
from mahalcli.inputs.file import File
from mahalcli.inputs.source import Container, Request, Role, Source
from mahalcli.inputs.tables.column import Column, Wanted
from mahalcli.inputs.tables.column_types import text_column, with_settled_forms
from mahalcli.inputs.tables.csv.footer import footer_start
from mahalcli.inputs.tables.csv.layout import CsvLayout, sniff
from mahalcli.inputs.tables.csv.parsing import Parser
from mahalcli.inputs.tables.csv.records import Records, records_of, warn_of_swallowed_rows
from mahalcli.inputs.tables.lines import BLOCK_BYTES, line_blocks, parsed_ahead, sampled_records
from mahalcli.inputs.tables.table import Shape, Table, sample_rows

SPARE_LINES = 3  # blank ones that may end a table of one column. More are gaps


def open_file(file: File, request: Request, like: Container | None) -> Container:
    shape = like.shape if isinstance(like, Table) else None
    is_new = not (shape and isinstance(shape.layout, CsvLayout) and shape.layout.fits(file))
    if is_new or not shape:
        layout = sniff(file, request)
        describe = partial(_columns, Parser(file, layout), request)
        shape = Shape(layout, describe, sample_rows(2 * layout.line_bytes))
    layout, start, is_empty = shape.layout, len(shape.layout.preamble), False
    if is_new or file.size < start + 2 * layout.line_bytes or file.path.endswith(".gz"):
        is_empty = not any(text.strip() for _, text in line_blocks(file, 2**12, start))
    reader = _Reader(Parser(file, layout), request._replace(schema=None))
    shape.files.append((file.size, reader.sample))
    source = partial(
        Source,
        rows=0 if is_empty else None,
        rows_estimate=file.size // layout.line_bytes,
        text_epsilon=layout.epsilon,
        from_text=True,
    )
    return Table(file.name, shape, reader.parse, source)


def _columns(parser: Parser, request: Request, parts: list[list[bytes]]) -> list[Column]:
    layout, records = parser.layout, [record for part in parts for record in part]
    warn_of_swallowed_rows(parser.file.name, records, layout.delimiter, layout.width)
    table = parser.as_text(b"".join(records), None)[0]
    names: list[Any] = list(layout.header or ()) or [None] * layout.width
    columns = [
        replace(text_column(j, name, table.column(j).combine_chunks(), request), stored_as=str(j))
        for j, name in enumerate(names)
    ]
    return with_settled_forms(columns, request, layout.delimiter == ";")


@dataclass(frozen=True)
class _Reader:
    parser: Parser
    request: Request

    def _every_record(self) -> Iterator[Records]:
        layout = self.parser.layout
        delimiter = layout.delimiter if layout.has_quotes else None
        return records_of(self.parser.file, delimiter, len(layout.preamble))

    def _records(self) -> Iterator[Records]:
        """Without the footer."""
        last = None
        for block in self._every_record():
            is_scrap = len(block.ends) < 2 or not block.text.strip()
            if last and is_scrap:  # so that the last block holds all of a footer
                block = Records(last.offset, last.text + block.text, _joined_ends(last, block))
            elif last:
                yield last
            last = block
            if len(last.text) > 4 * BLOCK_BYTES:
                yield last
                last = None
        if last:
            before = partial(takewhile, lambda block: block.offset < last.offset)
            end = footer_start(
                self.parser, last, lambda: before(self._every_record()), self.request
            )
            if last.text[len(last.text.rstrip()) :].count(b"\n") <= 1 + SPARE_LINES:
                end = min(end, last.text.find(b"\n", len(last.text.rstrip())) + 1 or end)
            yield Records(last.offset, last.text[:end], last.ends[last.ends <= end])

    def sample(self, count: int) -> tuple[list[bytes], int]:
        with hold_warnings():  # they come again when the rows are read
            return sampled_records(((block.text, block.ends) for block in self._records()), count)

    def parse(self, wanted: Wanted, size: int) -> Iterator[Any]:
        parser, kinds = self.parser, dict[str, bool]()
        for key, column in ((key, c) for key, some in wanted.items() for c in some):
            is_plain = column.kind == "number" and column.form in ("", ".")
            is_plain = is_plain and not (column.missing or column.had_gaps)
            kinds[column.stored_as] = (
                key is Role.FEATURES and is_plain and column.stored_as not in kinds
            )
        quickly = partial(parser.quickly, tuple(kinds.items()))
        rows = empty_rows = 0
        threads = pa.cpu_count() if parser.file.size > BLOCK_BYTES else 1
        texts = ((block.offset, block.text) for block in self._records() if block.text)
        for offset, text, table in parsed_ahead(quickly, texts, threads):
            if table is None:
                table, empty = parser.as_text(text, offset)
                empty_rows += empty
            rows += len(table)
            yield from table.combine_chunks().to_batches()
        if Role.FEATURES in wanted:
            self._warn(rows, empty_rows)

    def _warn(self, rows: int, empty_rows: int) -> None:
        name, stated = self.parser.file.name, self.parser.layout.stated_rows
        if stated not in (None, rows):
            warn(f"{name}: its first line counts {stated:,} rows, but it holds {rows:,}.")
        if empty_rows:
            warn(
                f"{name}: skipped {counted(empty_rows, 'empty row')}. To keep rows of NaN in their "
                "place, write NaN in them (pandas: na_rep='NaN')."
            )


def _joined_ends(first: Records, second: Records) -> Any:
    return np.r_[first.ends, second.ends + len(first.text)]
