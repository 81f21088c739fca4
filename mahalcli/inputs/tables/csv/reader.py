"""Delimited text, streamed a block of whole records at a time."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa

from mahalcli.errors import MahalError, counted, warn
from mahalcli.inputs.file import File
from mahalcli.inputs.source import Block, Container, Request, Role, Source
from mahalcli.inputs.tables.csv.layout import ALIGNED, CsvLayout, sniff
from mahalcli.inputs.tables.csv.parsing import Parser
from mahalcli.inputs.tables.csv.quotes import whole_records
from mahalcli.inputs.tables.csv.values import Converter
from mahalcli.inputs.tables.lines import BLOCK_BYTES, line_blocks, parsed_ahead
from mahalcli.inputs.tables.table import Table, Wanted

LONGEST_VALUE = 2**25  # bytes, after which a quote that is still open was a stray one
SPARE_LINES = 3  # blank ones that may end a table of one column. More are missing values


def open_file(file: File, request: Request, like: Container | None) -> Container:
    known = like if isinstance(like, Table) and isinstance(like.layout, CsvLayout) else None
    if known and not known.layout.fits(file):
        known = None
    layout: CsvLayout = known.layout if known else sniff(file, request)
    is_empty = False
    if not known or file.size < layout.start + layout.line_bytes:
        is_empty = not any(text.strip() for _, text in line_blocks(file, 2**12, layout.start))
    source = partial(
        Source,
        rows=0 if is_empty else None,
        rows_estimate=file.size // layout.line_bytes,
        text_epsilon=layout.epsilon,
        from_text=True,
    )
    # Where every row has an id or a label, one without anything only parts the others.
    has_ids = any(c.named_as_label or (c.named_as_id and c.kind != "empty") for c in layout.columns)
    skips = request.skips_blank_rows or (has_ids and len(layout.columns) > 1)
    read = _Reader(file, layout, skips).read
    if known:
        return replace(known, name=file.name, read=read, source=source)
    return Table(file.name, layout.columns, read, source, layout)


@dataclass(frozen=True)
class _Reader:
    file: File
    layout: CsvLayout
    skips_blank_rows: bool

    def read(self, wanted: Wanted, size: int) -> Iterator[Block]:
        parser = Parser(self.file, self.layout, self.skips_blank_rows)
        converter = Converter(self.file.name, self.layout)

        def quickly(text: bytes) -> Block | None:
            with suppress(pa.ArrowInvalid, MahalError):  # the slow way names the row
                if (table := parser.quickly(wanted, text)) is not None:
                    return converter.block(table, wanted, 0)
            return None

        start = blanks = 0
        threads = pa.cpu_count() if self.file.size > BLOCK_BYTES else 1
        for offset, text, block in parsed_ahead(quickly, self._texts(wanted), threads):
            if block is None:
                table, blank = parser.as_text(text, offset)
                block, blanks = converter.block(table, wanted, start), blanks + blank
            if block:
                start += len(block[next(iter(wanted))])
                yield block
        if Role.FEATURES in wanted:
            self._warn(start, blanks)

    def _warn(self, rows: int, blanks: int) -> None:
        name, stated = self.file.name, self.layout.stated_rows
        if stated not in (None, rows):
            warn(f"{name}: its first line counts {stated:,} rows, but it holds {rows:,}.")
        if blanks and self.skips_blank_rows:
            warn(
                f"{name}: skipped {counted(blanks, 'blank row')} of empty cells. To keep rows of "
                "NaN in their place, write NaN in them (pandas: na_rep='NaN')."
            )
        elif blanks:
            warn(
                f"{name}: took {counted(blanks, 'blank row')} of empty cells as invalid rows: "
                "pandas writes a row of NaN that way. If they are only spacing, remove them."
            )

    def _texts(self, wanted: Wanted) -> Iterator[tuple[int, bytes]]:
        """Whole records."""
        layout, rest, offset = self.layout, b"", 0
        name = self.file.name if Role.FEATURES in wanted else ""  # to warn once
        for offset, text in line_blocks(self.file, start=layout.start):
            if layout.delimiter != ALIGNED:
                offset -= len(rest)
                text, rest = whole_records(
                    rest + text, layout.delimiter, len(rest) > LONGEST_VALUE, name
                )
            if len(layout.columns) == 1:  # blank lines count only once a row follows them
                end = len(text.rstrip())
                blanks = text[end:].partition(b"\n")[2] if end else text
                text, rest = text[:end], blanks + rest
            if text:
                yield offset, text
        if rest.strip():
            yield offset, whole_records(rest, layout.delimiter, True, name)[0]
        elif len(layout.columns) == layout.numeric_columns == 1 and not self.skips_blank_rows:
            if rest.count(b"\n") > SPARE_LINES and not layout.is_spaced:
                yield offset, rest
            elif (b"\n" in rest or layout.is_spaced) and Role.FEATURES in wanted:
                where = "after every row" if layout.is_spaced else "at its end"
                warn(
                    f"{self.file.name}: took the blank lines {where} as spacing. If they are "
                    "missing rows, write NA in them."
                )
