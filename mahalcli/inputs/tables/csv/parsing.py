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
from mahalcli.inputs.file import File, wrong_encoding
from mahalcli.inputs.tables.csv.header import could_be_data
from mahalcli.inputs.tables.csv.layout import ALIGNED, CsvLayout
from mahalcli.inputs.tables.lines import line_number
from mahalcli.inputs.tables.structure import as_numpy


@dataclass(frozen=True)
class Parser:
    file: File
    layout: CsvLayout

    def _parse(self, text: bytes, parse: Any, convert: Any) -> Any:
        names = _names(1 if self.layout.delimiter == ALIGNED else self.layout.width)
        options = csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=names)
        return csv.read_csv(pa.BufferReader(text), options, parse, convert)

    def quickly(self, text: bytes) -> Any | None:
        """Parses the usual block, which has only full rows. Returns None for any other."""
        layout = self.layout
        if layout.delimiter == ALIGNED or layout.width == 1 or layout.is_padded:
            return None
        # A repeated header does not parse as numbers, unless it is made of them.
        header = layout.preamble.strip().rpartition(b"\n")[2]
        if layout.header and layout.header[-1].isdigit() and header in text:
            return None
        quote = layout.has_quotes and '"'
        parse = csv.ParseOptions(
            delimiter=layout.delimiter, quote_char=quote, newlines_in_values=b'"' in text
        )
        with suppress(pa.ArrowInvalid):
            table = self._parse(text, parse, self._conversion)
            if layout.fractions or not self._may_hide_rows(table.column(0)):
                return table
        return None

    @property
    def _conversion(self) -> Any:
        return _conversion(self.layout.width, tuple(self.layout.fractions), self.layout.quotes_text)

    def _may_hide_rows(self, cells: Any) -> bool:
        names = pa.array(["", *(self.layout.header or [])])
        return bool(pc.any(pc.is_in(pc.utf8_trim_whitespace(cells), names)).as_py())

    def as_text(self, text: bytes, offset: int) -> tuple[Any, int]:
        """Every cell as text, without repeated headers and empty rows. Also counts the latter."""
        layout, width = self.layout, self.layout.width
        is_aligned = layout.delimiter == ALIGNED  # pyarrow then reads whole lines
        delimiter = "\x1f" if is_aligned else layout.delimiter
        parse = _parse_options(delimiter, layout.has_quotes, sum(layout.is_numeric))
        if layout.has_blank_gaps and layout.has_quotes:
            text = re.sub(rb"(?m)^(?=\r?\n)", b'""', text)
        convert = _conversion(width, (), layout.quotes_text)
        try:
            table = self._parse(text or b"\n", parse, convert)
        except pa.ArrowInvalid as error:
            raise self._unreadable(str(error), text, offset) from error
        if is_aligned:
            table = self._split(table.column(0).combine_chunks())
        if layout.is_padded:
            table = pa.table(list(map(pc.utf8_trim_whitespace, table.columns)), table.column_names)
        if width == 1:  # where pandas writes a missing value as ""
            return table, 0
        is_empty = no_rows = _equal_to(table, [""] * width)
        if layout.header and not _is_like_data(table, layout.header):
            no_rows = is_empty | _equal_to(table, layout.header)  # of joined files
        return table.filter(pa.array(~no_rows)) if no_rows.any() else table, int(is_empty.sum())

    def _split(self, lines: Any) -> Any:
        lines = pc.utf8_trim_whitespace(lines)
        lines = lines.filter(pc.not_equal(lines, ""))
        cells = pc.ascii_split_whitespace(lines)
        lengths, width = np.asarray(pc.list_value_length(cells)), self.layout.width
        for row in np.flatnonzero(lengths != width):
            if not _is_comment(line := lines[row].as_py(), " ", sum(self.layout.is_numeric)):
                raise self._bad_line(f"the line '{line[:40]}'", lengths[row])
        cells = cells.filter(pa.array(lengths == width))
        return pa.table({str(j): pc.list_element(cells, j) for j in range(width)})

    def _unreadable(self, message: str, text: bytes, offset: int) -> MahalError:
        if "UTF8" in message:
            return wrong_encoding(self.file.name)
        if found := re.search(r"Expected \d+ columns, got (\d+): (.*)", message):
            start = found[2].removesuffix(" ...")[:80].encode()
            lines = text.splitlines()
            widths = [line.count(self.layout.delimiter.encode()) + 1 for line in lines]
            alike = [i for i, line in enumerate(lines) if line.startswith(start)] or [0]
            index = next((i for i in alike if widths[i] != self.layout.width), alike[0])
            return self._bad_line(f"line {line_number(self.file, offset) + index}", int(found[1]))
        return MahalError(f"{self.file.name}: {message[:200]}.", "Export the file again.")

    def _bad_line(self, line: str, cells: int) -> MahalError:
        return MahalError(
            f"{self.file.name}: {line} has {cells} cells, but the others have {self.layout.width}.",
            "Fix or remove that line, or its stray quote. If it is the last, the file may be "
            "truncated.",
        )


def _gaps(quotes_text: bool) -> dict[str, Any]:
    """Says which cells are null. Other words for a gap are left to `parse_numbers`."""
    return {
        "null_values": ["NA"] if quotes_text else [],
        "strings_can_be_null": True,
        "quoted_strings_can_be_null": False,
    }


@lru_cache(maxsize=8)  # for a run of small shards
def _conversion(width: int, fractions: tuple[int, ...], quotes_text: bool) -> Any:
    types = dict.fromkeys(_names(width), pa.string()) | {str(j): pa.float64() for j in fractions}
    return csv.ConvertOptions(column_types=types, **_gaps(quotes_text))


@cache
def _names(width: int) -> list[str]:
    return [str(position) for position in range(width)]


@cache
def _parse_options(delimiter: str, has_quotes: bool, numeric_columns: int) -> Any:
    def skip_if_no_data(row: Any) -> str:
        is_blank = not row.text.strip(' \t;,|"')
        return "skip" if is_blank or _is_comment(row.text, delimiter, numeric_columns) else "error"

    # Kept for good: a pyarrow thread that frees the handler while Python exits aborts the process.
    return csv.ParseOptions(
        delimiter=delimiter,
        quote_char=has_quotes and '"',
        newlines_in_values=True,
        invalid_row_handler=skip_if_no_data,
    )


def _is_comment(line: str, delimiter: str, numeric_columns: int) -> bool:
    """Whether a line is a comment, such as the footer of numpy.savetxt."""
    cells = line.split(delimiter)
    return line.startswith("# ") and not could_be_data(
        cells, numeric_columns if delimiter == " " else 1
    )


def _is_like_data(table: Any, header: list[str]) -> bool:
    """A header of numbers above whole numbers, which a row may equal by chance."""
    first = table.slice(0, 20).columns
    return all(map(str.isdigit, header)) and not any(
        "." in "".join(filter(None, c.to_pylist())) for c in first
    )


def _equal_to(table: Any, cells: list[str]) -> Array:
    """Marks the rows that consist of these cells."""
    same = np.ones(len(table), dtype=bool)
    for index, cell in enumerate(cells):
        if not same.any():
            break
        equal = pc.equal(pc.utf8_trim_whitespace(table.column(index)), cell)
        same &= as_numpy(equal.fill_null(False).combine_chunks())
    return same
