"""Python's values and data frames as Arrow's, so that they give what a file would."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa

from mahalcli.errors import MahalError
from mahalcli.inputs.arrays.single_array import is_missing
from mahalcli.inputs.source import Source
from mahalcli.inputs.tables.table import Table, empty_batch, typed_table

MISFITS = pa.ArrowException, OverflowError, TypeError, UnicodeError


def column_of(values: list[Any]) -> Any:
    """Makes an Arrow array in the type that the values share, or else of their texts."""
    kinds = set(map(type, values)) - {type(None)}
    if len(kinds) < 2 or not kinds & {bool, str, bytes}:  # which Arrow would convert in silence
        for kind in (None, pa.uint64()) if kinds == {int} else (None,):
            with suppress(*MISFITS):
                return pa.array(values, kind)
    return pa.array(list(map(_cell, values)), pa.string())


def _cell(value: Any) -> bytes | None:
    if isinstance(value, list | dict):
        value = json.dumps(value, default=str).replace('"', "")
    return None if is_missing(value) else str(value).encode(errors="backslashreplace")


def _as_array(series: Any) -> Any:
    with suppress(*MISFITS):
        array = series.to_arrow() if hasattr(series, "to_arrow") else pa.Array.from_pandas(series)
        # Intervals are stored as numbers, which are not what they mean.
        is_interval = "extension<pandas.interval" in str(array.type)
        return pa.array(list(map(_cell, series)), pa.string()) if is_interval else array
    values = (v.tolist() if hasattr(v, "tolist") else v for v in series)  # such as tensors
    return column_of([None if is_missing(value) else value for value in values])


def open_frame(name: str, frame: Any) -> Table:
    """Opens a frame of pandas, Polars or Arrow as a table."""
    if hasattr(type(frame), "collect"):
        raise MahalError(f"{name}: a lazy frame holds no rows yet.", "Call its collect() first.")
    if hasattr(frame, "column_names"):
        table = pa.table(frame)
    else:
        pairs = list(frame.items() if hasattr(frame, "items") else ((s.name, s) for s in frame))
        table = pa.table([_as_array(series) for _, series in pairs], [str(k) for k, _ in pairs])
    return typed_table(name, table.schema, partial(_batches, table), len(table))


def _batches(table: Any, columns: object, size: int) -> Iterator[Any]:
    yield from table.to_batches(size) or [empty_batch(table.schema)]


def table_of_lines(lines: Source, name: str) -> Table:
    def read(columns: object, size: int) -> Iterator[Any]:
        for block in chain([[]], lines.read(size, 0)):
            yield pa.record_batch({name: pa.array(block, pa.string())})

    return Table(lines.name, read, name)
