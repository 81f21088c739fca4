"""From a block of whole records to an Arrow table, whose columns are named by position."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from mahalcli.arrays import Array
from mahalcli.errors import MahalError
from mahalcli.inputs.file import File, not_utf8
from mahalcli.inputs.source import Role
from mahalcli.inputs.tables.csv.header import could_be_data
from mahalcli.inputs.tables.csv.layout import ALIGNED, CsvLayout
from mahalcli.inputs.tables.lines import line_number
from mahalcli.inputs.tables.table import Wanted


@dataclass(frozen=True)
class Parser:
    file: File
    layout: CsvLayout
    skips_blank_rows: bool

    def _parse(self, text: bytes, parse: Any, convert: Any) -> Any:
        names = _names(1 if self.layout.delimiter == ALIGNED else len(self.layout.columns))
        options = csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=names)
        return csv.read_csv(pa.BufferReader(text), options, parse, convert)

    def quickly(self, wanted: Wanted, text: bytes) -> Any | None:
        """For the usual block, of nothing but full rows of plain numbers."""
        layout = self.layout
        if layout.delimiter == ALIGNED or len(layout.columns) == 1:
            return None
        # A blank row or a repeated header does not parse as numbers, unless it is made of them.
        header = layout.preamble.strip().rpartition(b"\n")[2]
        if layout.header and layout.header[-1].isdigit() and header in text:
            return None
        convert, has_numbers = _conversion(
            tuple((k, *cs) for k, cs in wanted.items()), layout.decimal_comma, layout.quotes_text
        )
        parse = csv.ParseOptions(delimiter=layout.delimiter, newlines_in_values=b'"' in text)
        with suppress(pa.ArrowInvalid):
            table = self._parse(text, parse, convert)
            if has_numbers or not self._may_hide_rows(table.column(0)):
                return table
        return None

    def _may_hide_rows(self, cells: Any) -> bool:
        names = pa.array(["", *(self.layout.header or [])])
        return bool(pc.any(pc.is_in(pc.utf8_trim_whitespace(cells), names)).as_py())

    def as_text(self, text: bytes, offset: int) -> tuple[Any, int]:
        """Every cell as text, without repeated headers. Also counts the blank rows."""
        layout, width = self.layout, len(self.layout.columns)
        is_aligned = layout.delimiter == ALIGNED  # pyarrow then reads whole lines
        # Some programs write a missing value in a table of one column as a blank line.
        keeps_lines = width == 1 and not (self.skips_blank_rows or layout.is_spaced)
        parse = _parse_options(
            "\x1f" if is_aligned else layout.delimiter, layout.numeric_columns, keeps_lines
        )
        kinds = dict.fromkeys(_names(width), pa.string())
        convert = csv.ConvertOptions(column_types=kinds, **_gaps(layout.quotes_text))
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


def _gaps(quotes_text: bool) -> dict[str, Any]:
    """Which cells are null. Other words for a missing number are left to `parse_floats`."""
    return {
        "null_values": ["NA"] * quotes_text,
        "strings_can_be_null": True,
        "quoted_strings_can_be_null": False,
    }


@lru_cache(maxsize=8)  # for a run of small shards
def _conversion(
    wanted: tuple[tuple[Any, ...], ...], decimal_comma: bool, quotes_text: bool
) -> tuple[Any, bool]:
    """For each key with its columns. Also whether any is read as numbers."""
    kinds: dict[str, Any] = {}
    for key, *columns in wanted:
        for column in columns:
            is_number = key is Role.FEATURES and column.kind == "number"
            kinds[str(column.position)] = pa.float64() if is_number else pa.string()
    options = csv.ConvertOptions(
        column_types=kinds,
        include_columns=list(kinds),
        decimal_point="," if decimal_comma else ".",
        **_gaps(quotes_text),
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
        equal = pc.equal(pc.utf8_trim_whitespace(table.column(index)), cell)
        same &= np.asarray(equal.fill_null(False))
    return same
