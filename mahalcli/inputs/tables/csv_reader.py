"""CSV and TSV files, streamed through pyarrow."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from mahalcli.arrays import Array
from mahalcli.errors import MahalError, counted, warn
from mahalcli.inputs.paths import File
from mahalcli.inputs.source import Source
from mahalcli.inputs.tables.column_choice import Column
from mahalcli.inputs.tables.csv_layout import (
    ALIGNED,
    BOOLEANS,
    LIST_PUNCTUATION,
    MISSING,
    CsvLayout,
    sniff,
)
from mahalcli.inputs.tables.lines import not_utf8
from mahalcli.inputs.tables.table import Table, list_rows

_SPELLINGS = pa.array([*MISSING, *BOOLEANS])
_MEANINGS = pa.array(["nan"] * len(MISSING) + ["0", "1"])


def open_csv(file: File, key: str | None) -> Table:
    layout = sniff(file, key)
    reader = _CsvReader(file, layout)
    estimate = file.path.stat().st_size // layout.line_bytes
    source = partial(Source, rows_estimate=estimate, text_epsilon=layout.epsilon, from_text=True)
    return Table(file.name, layout.columns, reader.numbers, reader.values, source)


@dataclass(frozen=True)
class _CsvReader:
    file: File
    layout: CsvLayout

    def numbers(self, columns: list[Column], size: int, start: int) -> Iterator[Array]:
        for batch in self._batches(report_blanks=True):
            cells = [batch.column(column.position) for column in columns]
            if columns[0].kind == "list":
                yield self._lists(cells[0], columns[0], start)
            else:
                # All the columns in one go: a call per column costs more than the parsing.
                values = self._parse(pa.concat_arrays(cells), columns, start, len(batch))
                yield np.ascontiguousarray(values.reshape(len(columns), len(batch)).T)
            start += len(batch)

    def values(self, column: Column, size: int, start: int) -> Iterator[Array]:
        for batch in self._batches(report_blanks=False):
            cells = pc.utf8_trim_whitespace(batch.column(column.position))
            if self.layout.decimal_comma and column.kind == "number":
                cells = pc.replace_substring(cells, ",", ".")
            yield cells.to_numpy(zero_copy_only=False)

    def _batches(self, report_blanks: bool) -> Iterator[Any]:
        """Every cell as text, without blank rows and repeated headers."""
        if not self.layout.has_rows:
            return
        aligned = self.layout.delimiter == ALIGNED  # pyarrow then reads whole lines
        names = ["line"] if aligned else [str(column.position) for column in self.layout.columns]
        block_size = min(max(2**19, 64 * self.layout.line_bytes), 2**25)
        options = (
            csv.ReadOptions(
                use_threads=False,
                block_size=block_size,
                skip_rows=self.layout.skip_lines,
                column_names=names,
            ),
            _parse_options("\x1f" if aligned else self.layout.delimiter),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
        header = [column.name for column in self.layout.columns if column.name is not None]
        blanks = 0
        try:
            with pa.OSFile(bytes(self.file.path)) as stream:
                for batch in csv.open_csv(stream, *options):
                    filled = _without(batch, [""] * len(names))
                    blanks += len(batch) - len(filled) if len(names) > 1 else 0
                    batch = self._split(filled.column(0)) if aligned else filled
                    # Joining files repeats the header, which pandas may have made of numbers.
                    yield _without(batch, header) if len(header) > 1 else batch
        except pa.ArrowInvalid as error:
            raise self._unreadable(str(error)) from error
        if blanks and report_blanks:
            # pandas writes a row of NaN the same way, so the user has to know.
            warn(
                f"{self.file.name}: skipped {counted(blanks, 'blank row')} of empty cells. To "
                "keep rows of NaN in their place, write NaN in them (pandas: na_rep='NaN')."
            )

    def _split(self, lines: Any) -> Any:
        cells = pc.ascii_split_whitespace(pc.utf8_trim_whitespace(lines))
        lengths, width = np.asarray(pc.list_value_length(cells)), len(self.layout.columns)
        for row in np.flatnonzero(lengths != width)[:1]:
            raise self._unreadable(
                f"the line '{lines[row].as_py().strip()[:40]}' has {lengths[row]} cells, but the "
                f"others have {width}"
            )
        return pa.record_batch({str(j): pc.list_element(cells, j) for j in range(width)})

    def _unreadable(self, message: str) -> MahalError:
        if "UTF8" in message:
            return not_utf8(self.file.name)
        if found := re.search(r"Row #(\d+): Expected (\d+) columns, got (\d+)", message):
            message = f"line {found[1]} has {found[3]} cells, but the others have {found[2]}"
        return MahalError(
            f"{self.file.name}: {message[:200]}.",
            "Fix or remove that line. If it is the last, the file may be truncated.",
        )

    def _lists(self, cells: Any, column: Column, start: int) -> Array:
        """Cells such as [0.1, 0.2], which is how pandas writes a column of embeddings."""
        inner = pc.utf8_trim_whitespace(pc.replace_substring_regex(cells, LIST_PUNCTUATION, " "))
        lists = pc.ascii_split_whitespace(pc.if_else(pc.equal(inner, ""), None, inner))
        try:
            return list_rows(self.file.name, lists, column, start)
        except pa.ArrowInvalid as error:
            raise MahalError(
                f"{self.file.name}: a list in {column} holds more than numbers ({error}).",
                "NumPy shortens long arrays to '...'. Save them as Parquet or .npy.",
            ) from error

    def _parse(self, cells: Any, columns: list[Column], start: int, rows: int) -> Array:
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
            "Fix the cell, or leave its column out with --features-key.",
        )

    def _to_floats(self, cells: Any) -> Array | None:
        if self.layout.decimal_comma:
            # Beside decimal commas a point may separate thousands, so it must not parse.
            cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
        with suppress(pa.ArrowInvalid):
            return np.asarray(pc.cast(cells, pa.float64()))
        with suppress(pa.ArrowInvalid):
            return np.asarray(pc.cast(_spell_as_numbers(cells), pa.float64()))
        return None


def _spell_as_numbers(cells: Any) -> Any:
    cells = pc.ascii_lower(pc.utf8_trim_whitespace(cells))
    return pc.coalesce(_MEANINGS.take(pc.index_in(cells, _SPELLINGS)), cells)


@cache
def _parse_options(delimiter: str) -> Any:
    # Kept for good: a pyarrow thread that frees the handler while Python exits aborts the process.
    return csv.ParseOptions(
        delimiter=delimiter, newlines_in_values=True, invalid_row_handler=_skip_if_blank
    )


def _skip_if_blank(row: Any) -> str:
    is_comment = row.text.startswith("# ")  # such as numpy.savetxt's footer
    return "skip" if is_comment or not row.text.strip(' \t;,|"') else "error"


def _without(batch: Any, cells: list[str]) -> Any:
    """The batch without the rows that consist of these cells."""
    same = np.ones(len(batch), dtype=bool)
    for index, cell in enumerate(cells):
        same &= np.asarray(pc.equal(pc.utf8_trim_whitespace(batch.column(index)), cell))
        if not same.any():
            return batch
    return batch.filter(pa.array(~same))
