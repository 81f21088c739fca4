"""Python's values and data frames as Arrow's."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import pyarrow as pa

from mahalcli.inputs.arrays.single_array import is_missing
from mahalcli.inputs.source import Block, Source
from mahalcli.inputs.tables.arrow.columns import describe_all, recorded_encoder
from mahalcli.inputs.tables.arrow.values import block_of
from mahalcli.inputs.tables.column import SAMPLE_ROWS, Column
from mahalcli.inputs.tables.lookup import check_unique
from mahalcli.inputs.tables.table import Table, Wanted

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
        # Periods and intervals are stored as numbers, which are not what they mean.
        return as_cells(list(series)) if "extension<pandas." in str(array.type) else array
    values = [v.tolist() if hasattr(v, "tolist") else v for v in series]  # such as tensors
    with suppress(*MISFITS):
        return pa.array(values, from_pandas=True)
    return as_cells(values)


def open_table(name: str, frame: Any) -> Table:
    if hasattr(frame, "column_names"):
        table = pa.table(frame)
    else:
        pairs = list(frame.items() if hasattr(frame, "items") else ((s.name, s) for s in frame))
        table = pa.table([_as_array(series) for _, series in pairs], [str(k) for k, _ in pairs])
    first = (column[:SAMPLE_ROWS].combine_chunks() for column in table.columns)
    columns = describe_all(name, zip(table.column_names, first, strict=True), table.schema)
    source = partial(Source, rows=len(table), encoder=recorded_encoder(name, table.schema))
    return Table(name, columns, partial(_read, name, table, columns), source, is_typed=True)


def _read(
    name: str, table: Any, columns: list[Column], wanted: Wanted, size: int
) -> Iterator[Block]:
    paths = {column.path for some in wanted.values() for column in some}
    check_unique(name, [column for column in columns if column.path in paths])
    start = 0
    for batch in filter(len, table.to_batches(size)):
        yield block_of(name, batch, wanted, start)
        start += len(batch)
