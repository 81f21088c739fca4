"""Delimited text, parsed by pyarrow a block of lines at a time."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from mahalcli.arrays import Array
from mahalcli.errors import MahalError, counted, warn
from mahalcli.inputs.file import File, not_utf8
from mahalcli.inputs.source import Block, Container, Key, Request, Role, Source
from mahalcli.inputs.tables.arrow.values import (
    float_rows,
    parse_floats,
    side_by_side,
    texts,
)
from mahalcli.inputs.tables.column import Column
from mahalcli.inputs.tables.csv.header import could_be_data
from mahalcli.inputs.tables.csv.layout import ALIGNED, CsvLayout, sniff
from mahalcli.inputs.tables.csv.quotes import mend_quotes
from mahalcli.inputs.tables.lines import BLOCK_BYTES, line_blocks, line_number, parsed_ahead
from mahalcli.inputs.tables.table import Table, Wanted

LONGEST_VALUE = 2**25  # bytes, after which a quote that is still open was a stray one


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
        start = blanks = 0
        threads = pa.cpu_count() if self.file.size > BLOCK_BYTES else 1
        for offset, text, block in parsed_ahead(
            partial(self._quickly, wanted), self._texts(), threads
        ):
            if block is None:
                table, blank = self._as_text(text, offset)
                block, blanks = self._block(table, wanted, start), blanks + blank
            if block:
                start += len(next(iter(block.values())))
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

    def _texts(self) -> Iterator[tuple[int, bytes]]:
        """Whole records."""
        layout, rest, offset = self.layout, b"", 0
        for offset, text in line_blocks(self.file, start=layout.start):
            if layout.delimiter != ALIGNED:
                offset -= len(rest)
                text, rest = mend_quotes(rest + text, layout.delimiter, len(rest) > LONGEST_VALUE)
            if len(layout.columns) == 1:  # blank lines count only once a row follows them
                end = len(text.rstrip())
                text, rest = text[:end], text[end:].partition(b"\n")[2] + rest
            if text:
                yield offset, text
        if rest.strip():
            yield offset, mend_quotes(rest, layout.delimiter, True)[0]

    def _parse(self, text: bytes, parse: Any, convert: Any) -> Any:
        names = _names(1 if self.layout.delimiter == ALIGNED else len(self.layout.columns))
        options = csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=names)
        return csv.read_csv(pa.BufferReader(text), options, parse, convert)

    def _block(self, table: Any, wanted: Wanted, start: int) -> Block:
        if not len(table):
            return {}
        return {key: self._convert(table, key, columns, start) for key, columns in wanted.items()}

    def _quickly(self, wanted: Wanted, text: bytes) -> Block | None:
        """For the usual block, of nothing but full rows of plain numbers."""
        layout = self.layout
        if layout.delimiter == ALIGNED or len(layout.columns) == 1:
            return None
        # A blank row or a repeated header does not parse as numbers, unless it is made of them.
        header = layout.preamble.strip().rpartition(b"\n")[2]
        if layout.header and layout.header[-1].isdigit() and header in text:
            return None
        convert, has_numbers = _conversion(
            tuple((k, *cs) for k, cs in wanted.items()), layout.decimal_comma
        )
        parse = csv.ParseOptions(delimiter=layout.delimiter, newlines_in_values=b'"' in text)
        with suppress(pa.ArrowInvalid, MahalError):
            table = self._parse(text, parse, convert)
            if has_numbers or not self._may_hide_rows(table.column(0)):
                return self._block(table, wanted, 0)
        return None

    def _may_hide_rows(self, cells: Any) -> bool:
        names = pa.array(["", *(self.layout.header or [])])
        return bool(pc.any(pc.is_in(pc.utf8_trim_whitespace(cells), names)).as_py())

    def _as_text(self, text: bytes, offset: int) -> tuple[Any, int]:
        """Every cell as text, without repeated headers. Also counts the blank rows."""
        layout, width = self.layout, len(self.layout.columns)
        is_aligned = layout.delimiter == ALIGNED  # pyarrow then reads whole lines
        # Some programs write a missing value in a table of one column as a blank line.
        keeps_lines = width == 1 and not (self.skips_blank_rows or layout.is_spaced)
        parse = _parse_options(
            "\x1f" if is_aligned else layout.delimiter, layout.numeric_columns, keeps_lines
        )
        convert = csv.ConvertOptions(column_types=dict.fromkeys(_names(width), pa.string()))
        try:
            table = self._parse(text, parse, convert)
        except pa.ArrowInvalid as error:
            raise self._unreadable(str(error), text, offset) from error
        if is_aligned:
            table = self._split(table.column(0).combine_chunks())
        if layout.header and width > 1 and not _is_like_data(layout):
            table = table.filter(pa.array(~_equal_to(table, layout.header)))  # of joined files
        blank = _equal_to(table, [""] * width)
        if width == 1:
            return table, 0
        return table.filter(pa.array(~blank)) if self.skips_blank_rows else table, int(blank.sum())

    def _split(self, lines: Any) -> Any:
        lines = pc.utf8_trim_whitespace(lines)
        lines = lines.filter(pc.not_equal(lines, ""))
        cells = pc.ascii_split_whitespace(lines)
        lengths, width = np.asarray(pc.list_value_length(cells)), len(self.layout.columns)
        for row in np.flatnonzero(lengths != width):
            if not _is_comment(line := lines[row].as_py(), " ", self.layout.numeric_columns):
                raise self._bad_line(f"the line '{line[:40]}'", lengths[row])
        cells = cells.filter(pa.array(lengths == width))
        return pa.table({str(j): pc.list_element(cells, j) for j in range(width)})

    def _unreadable(self, message: str, text: bytes, offset: int) -> MahalError:
        if "UTF8" in message:
            return not_utf8(self.file.name)
        if found := re.search(r"Expected \d+ columns, got (\d+): (.*)", message):
            start = found[2].removesuffix(" ...")[:80].encode()
            lines = text.splitlines()
            widths = [line.count(self.layout.delimiter.encode()) + 1 for line in lines]
            alike = [i for i, line in enumerate(lines) if line.startswith(start)] or [0]
            index = next((i for i in alike if widths[i] != len(self.layout.columns)), alike[0])
            return self._bad_line(f"line {line_number(self.file, offset) + index}", int(found[1]))
        return MahalError(f"{self.file.name}: {message[:200]}.", "Export the file again.")

    def _bad_line(self, line: str, cells: int) -> MahalError:
        return MahalError(
            f"{self.file.name}: {line} has {cells} cells, but the others have "
            f"{len(self.layout.columns)}.",
            "Fix or remove that line, or its stray quote. If it is the last, the file may be "
            "truncated.",
        )

    def _convert(self, table: Any, key: Key, columns: list[Column], start: int) -> Array:
        cells = table.select([str(column.position) for column in columns])
        if key is not Role.FEATURES:
            text = cells.column(0)
            # What is kept stays as it is, unless every separator has a space after it.
            if isinstance(key, Role) or pc.all(pc.starts_with(text, " ")).as_py():
                text = pc.utf8_trim_whitespace(text)
            if self.layout.decimal_comma and columns[0].kind == "number" and key is Role.LABELS:
                text = pc.replace_substring(text, ",", ".")
            return texts(text.combine_chunks())
        with suppress(pa.ArrowTypeError):  # unless they have been read as numbers
            return np.asarray(cells.combine_chunks().to_batches()[0].to_tensor().to_numpy())
        cells = cells.columns
        if any(column.kind == "list" for column in columns) or len({c.type for c in cells}) > 1:
            pairs = zip(cells, columns, strict=True)
            name = self.file.name
            return side_by_side([float_rows(name, v.combine_chunks(), c, start) for v, c in pairs])
        # All the columns in one go: a call per column costs more than the parsing.
        joined = pa.concat_arrays([piece for column in cells for piece in column.chunks])
        numbers = self._numbers(joined, columns, start, len(table))
        return np.ascontiguousarray(numbers.reshape(len(columns), len(table)).T)

    def _numbers(self, cells: Any, columns: list[Column], start: int, rows: int) -> Array:
        """`cells` holds one column after another."""
        if (values := self._to_floats(cells)) is not None:
            return values
        low, high = 0, len(cells)
        while high - low > 1:  # pyarrow does not say where the bad cell is
            middle = (low + high) // 2
            parses = self._to_floats(cells[low:middle]) is not None
            low, high = (middle, high) if parses else (low, middle)
        style = " with a decimal comma" if self.layout.decimal_comma else ""
        raise MahalError(
            f"{self.file.name}: row {start + low % rows}, {columns[low // rows]}: "
            f"'{cells[low].as_py()[:60]}' is not a number{style}.",
            "Write it plainly, as in -1234.5, or leave its column out with --features-key.",
        )

    def _to_floats(self, cells: Any) -> Array | None:
        if self.layout.decimal_comma:
            # Beside decimal commas a point may separate thousands, so it must not parse.
            cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
        return parse_floats(cells)


@lru_cache(maxsize=8)  # for a run of small shards
def _conversion(wanted: tuple[tuple[Any, ...], ...], decimal_comma: bool) -> tuple[Any, bool]:
    """For each key with its columns. Also whether any is read as numbers."""
    kinds: dict[str, Any] = {}
    for key, *columns in wanted:
        for column in columns:
            is_number = key is Role.FEATURES and column.kind == "number"
            kinds[str(column.position)] = pa.float64() if is_number else pa.string()
    options = csv.ConvertOptions(
        column_types=kinds,
        include_columns=list(kinds),
        null_values=[],
        decimal_point="," if decimal_comma else ".",
    )
    return options, pa.float64() in kinds.values()


@cache
def _names(width: int) -> list[str]:
    return [str(position) for position in range(width)]


@cache
def _parse_options(delimiter: str, numeric_columns: int, keeps_lines: bool) -> Any:
    def skip_if_no_data(row: Any) -> str:
        is_blank = not row.text.strip(' \t;,|"')
        return "skip" if is_blank or _is_comment(row.text, delimiter, numeric_columns) else "error"

    # Kept for good: a pyarrow thread that frees the handler while Python exits aborts the process.
    return csv.ParseOptions(
        delimiter=delimiter,
        quote_char=delimiter != "\x1f" and '"',
        newlines_in_values=True,
        ignore_empty_lines=not keeps_lines,
        invalid_row_handler=skip_if_no_data,
    )


def _is_comment(line: str, delimiter: str, numeric_columns: int) -> bool:
    """Such as numpy.savetxt's footer."""
    cells = line.split(delimiter)
    return line.startswith("# ") and not could_be_data(
        cells, numeric_columns if delimiter == " " else 1
    )


def _is_like_data(layout: CsvLayout) -> bool:
    """A header of numbers above whole numbers, which a row may equal by chance."""
    return all(map(str.isdigit, layout.header or [])) and not any(
        c.fractional for c in layout.columns
    )


def _equal_to(table: Any, cells: list[str]) -> Array:
    """Which rows consist of these cells."""
    same = np.ones(len(table), dtype=bool)
    for index, cell in enumerate(cells):
        if not same.any():
            break
        same &= np.asarray(pc.equal(pc.utf8_trim_whitespace(table.column(index)), cell))
    return same
