"""Python's values and data frames as Arrow's, so that they give what a file would."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import pyarrow as pa

from mahalcli.errors import MahalError
from mahalcli.inputs.arrays.single_array import is_missing
from mahalcli.inputs.source import Request, Source
from mahalcli.inputs.tables.column import Wanted
from mahalcli.inputs.tables.column_types import recorded_encoder
from mahalcli.inputs.tables.table import Table
from mahalcli.inputs.tables.typed import sample_of_batches, typed_shape

MISFITS = pa.ArrowException, OverflowError, TypeError, UnicodeError


def as_cells(values: list[Any]) -> Any:
    """As a text table would hold them, which is how values of mixed types are read."""

    def cell(value: Any) -> bytes | None:
        if isinstance(value, list | dict):
            value = json.dumps(value, default=str).replace('"', "")
        return None if is_missing(value) else str(value).encode(errors="backslashreplace")

    return pa.array(list(map(cell, values)), pa.string())


def _as_array(series: Any) -> Any:
    with suppress(*MISFITS):
        array = series.to_arrow() if hasattr(series, "to_arrow") else pa.Array.from_pandas(series)
        # Intervals are stored as numbers, which are not what they mean.
        return as_cells(list(series)) if "extension<pandas.interval" in str(array.type) else array
    values = [v.tolist() if hasattr(v, "tolist") else v for v in series]  # such as tensors
    with suppress(*MISFITS):
        return pa.array(values, from_pandas=True)
    return as_cells(values)


def open_frame(name: str, frame: Any, request: Request) -> Table:
    """Of pandas, Polars or Arrow."""
    if hasattr(type(frame), "collect"):
        raise MahalError(f"{name}: a lazy frame holds no rows yet.", "Call its collect() first.")
    if hasattr(frame, "column_names"):
        table = pa.table(frame)
    else:
        pairs = list(frame.items() if hasattr(frame, "items") else ((s.name, s) for s in frame))
        table = pa.table([_as_array(series) for _, series in pairs], [str(k) for k, _ in pairs])
    shape = typed_shape(name, table.schema, request, None)
    shape.files.append((1, partial(sample_of_batches, table.to_batches, table.schema, len(table))))
    source = partial(Source, rows=len(table), encoder=recorded_encoder(name, table.schema))
    return Table(name, shape, partial(_batches, table), source, is_typed=True)


def _batches(table: Any, wanted: Wanted, size: int) -> Iterator[Any]:
    yield from table.to_batches(size)
