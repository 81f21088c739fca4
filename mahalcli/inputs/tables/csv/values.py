"""From the cells of a parsed text table to features, labels, ids and kept columns."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mahalcli.arrays import Array
from mahalcli.errors import MahalError
from mahalcli.inputs.source import Block, Key, Role
from mahalcli.inputs.tables.arrow.values import float_rows, parse_floats, side_by_side, texts
from mahalcli.inputs.tables.column import Column
from mahalcli.inputs.tables.table import Wanted


@dataclass(frozen=True)
class Converter:
    name: str
    decimal_comma: bool

    def block(self, table: Any, wanted: Wanted, start: int) -> Block:
        if not len(table):
            return {}
        return {key: self._convert(table, key, columns, start) for key, columns in wanted.items()}

    def _convert(self, table: Any, key: Key, columns: list[Column], start: int) -> Array:
        cells = table.select([str(column.position) for column in columns])
        if key is not Role.FEATURES:
            text = cells.column(0)
            # What is kept stays as it is, unless every separator has a space after it.
            if isinstance(key, Role) or pc.all(pc.starts_with(text, " ")).as_py():
                text = pc.utf8_trim_whitespace(text)
            if self.decimal_comma and columns[0].kind == "number" and key is Role.LABELS:
                text = pc.replace_substring(text, ",", ".")
            return texts(text.combine_chunks())
        with suppress(pa.ArrowTypeError):  # unless they have been read as numbers
            return np.asarray(cells.combine_chunks().to_batches()[0].to_tensor().to_numpy())
        cells = cells.columns
        if any(column.kind == "list" for column in columns) or len({c.type for c in cells}) > 1:
            pairs = zip(cells, columns, strict=True)
            return side_by_side(
                [float_rows(self.name, v.combine_chunks(), c, start) for v, c in pairs]
            )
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
        style = " with a decimal comma" if self.decimal_comma else ""
        raise MahalError(
            f"{self.name}: row {start + low % rows}, {columns[low // rows]}: "
            f"'{cells[low].as_py()[:60]}' is not a number{style}.",
            "Write it plainly, as in -1234.5, or leave its column out with --features-key.",
        )

    def _to_floats(self, cells: Any) -> Array | None:
        if self.decimal_comma:
            # Beside decimal commas a point may separate thousands, so it must not parse.
            cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
        return parse_floats(cells)
