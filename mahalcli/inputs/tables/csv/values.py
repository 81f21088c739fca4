"""From the cells of a parsed text table to features, labels, ids and kept columns."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mahalcli.inputs.source import Block, Role
from mahalcli.inputs.tables.arrow.values import bad_cell, features_of, parse_floats, texts
from mahalcli.inputs.tables.column import Column
from mahalcli.inputs.tables.csv.layout import CsvLayout
from mahalcli.inputs.tables.table import Wanted


@dataclass(frozen=True)
class Converter:
    name: str
    layout: CsvLayout

    def block(self, table: Any, wanted: Wanted, start: int) -> Block:
        block: Block = {}
        for key, columns in wanted.items() if len(table) else ():
            cells = table.select([str(column.position) for column in columns])
            if key is Role.FEATURES:
                block |= self._features(cells, columns, start)
                continue
            text = self._text(cells.column(0), trims=isinstance(key, Role))
            if self.layout.decimal_comma and columns[0].kind == "number" and key is Role.LABELS:
                text = pc.replace_substring(text, ",", ".")
            block[key] = texts(pc.fill_null(text, "NA") if text.null_count else text)
        return block

    def _text(self, cells: Any, trims: bool = False) -> Any:
        """As it is, unless every separator in the file has a space after it."""
        cells = cells.combine_chunks()
        return pc.utf8_trim_whitespace(cells) if trims or self.layout.is_padded else cells

    def _features(self, table: Any, columns: list[Column], start: int) -> Block:
        with suppress(pa.ArrowTypeError):  # unless they have been read as numbers
            rows = table.combine_chunks().to_batches()[0].to_tensor(null_to_nan=True)
            return {Role.FEATURES: np.asarray(rows.to_numpy())}
        if any(column.kind != "number" for column in columns) or len(set(table.schema.types)) > 1:
            arrays = (
                self._text(cells) if column.kind != "number" else self._numbers(cells)
                for cells, column in zip(table.columns, columns, strict=True)
            )
            return features_of(self.name, arrays, columns, start)
        # All the columns in one go: a call per column costs more than the parsing.
        cells = self._numbers(pa.chunked_array([p for c in table.columns for p in c.chunks]))
        if (numbers := parse_floats(cells)) is None:
            raise bad_cell(self.name, cells, columns, start)
        return {Role.FEATURES: np.ascontiguousarray(numbers.reshape(len(columns), len(table)).T)}

    def _numbers(self, cells: Any) -> Any:
        cells = cells.combine_chunks()
        if not (self.layout.decimal_comma and cells.type == pa.string()):
            return cells
        # Beside decimal commas a point may separate thousands, so such a cell must not parse.
        marked = pc.binary_join_element_wise(cells, "(among decimal commas)", " ")
        has_point = pc.match_substring(cells, ".")
        return pc.if_else(has_point, marked, pc.replace_substring(cells, ",", "."))
