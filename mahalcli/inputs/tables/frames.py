"""Tables in memory. They are read as Arrow tables, so that they give what a file would."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from mahalcli.arrays import Array, as_objects, blocks, epsilon_of
from mahalcli.errors import MahalError, require
from mahalcli.inputs.arrays.raw_bytes import native
from mahalcli.inputs.arrays.single_array import is_missing
from mahalcli.inputs.source import Block, Role, Source
from mahalcli.inputs.tables.column import SAMPLE_ROWS, Column
from mahalcli.inputs.tables.table import Table, Wanted


def open_frame(name: str, frame: Any) -> Table:
    """Of pandas, Polars or Arrow."""
    if hasattr(type(frame), "collect"):
        raise MahalError(f"{name}: a lazy frame holds no rows yet.", "Call its collect() first.")
    try:
        from mahalcli.inputs.tables.arrow.memory import open_table
    except ModuleNotFoundError:
        return _without_arrow(name, frame)
    return open_table(name, frame)


def _without_arrow(name: str, frame: Any) -> Table:
    """Numbers can be features, and any column can be labels or come along."""
    arrays = [np.asarray(frame[key]) for key in frame.columns]
    columns = [_column(j, str(key), arrays[j][:SAMPLE_ROWS]) for j, key in enumerate(frame.columns)]
    return Table(name, columns, partial(_read, name, arrays), partial(Source, rows=len(frame)))


def _column(position: int, name: str, values: Array) -> Column:
    if values.dtype.kind in "biuf":
        epsilon, is_coded = epsilon_of(values.dtype), values.dtype == bool
        return Column(position, name, "number", values * 1.0, 1, epsilon, is_coded=is_coded)
    with suppress(ValueError, TypeError):
        if (rows := np.stack(list(values)).astype(float)).ndim == 2:
            return Column(position, name, "list", rows[0], rows.shape[1])
    return Column(position, name, "text", texts=tuple(map(str, values)))


def _read(name: str, arrays: list[Array], wanted: Wanted, size: int) -> Iterator[Block]:
    for span in blocks(len(arrays[0]), size):
        block: Block = {}
        for key, columns in wanted.items():
            parts = [arrays[column.position][span] for column in columns]
            if key is not Role.FEATURES:
                block[key] = as_objects([None if is_missing(v) else v for v in parts[0].tolist()])
                continue
            try:
                if any(column.kind == "category" for column in columns):
                    raise TypeError
                parts = [np.stack(list(p)).astype(float) if p.dtype == object else p for p in parts]
            except (ValueError, TypeError):
                require("pyarrow", "tables", f"{name}: reading a frame of more than numbers")
            block[key] = native(np.column_stack(parts))
        yield block
