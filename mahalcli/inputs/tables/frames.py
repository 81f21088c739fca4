"""Tables in memory. A pandas or Polars DataFrame needs no pyarrow to be read."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mahalcli.arrays import Array, as_objects, blocks, epsilon_of
from mahalcli.inputs.arrays.named_arrays import in_memory, is_missing
from mahalcli.inputs.arrays.raw_bytes import native
from mahalcli.inputs.source import Block, Role, Source
from mahalcli.inputs.tables.column import SAMPLE_ROWS, Column, text_column
from mahalcli.inputs.tables.table import Table, Wanted, not_numbers, ragged


def open_frame(name: str, frame: Any) -> Table:
    source = partial(Source, rows=len(frame))
    if hasattr(frame, "column_names"):
        import pyarrow

        from mahalcli.inputs.tables.arrow.columns import describe_all

        table = pyarrow.table(frame)
        first = (column[:SAMPLE_ROWS].combine_chunks() for column in table.columns)
        columns = describe_all(zip(table.column_names, first, strict=True), table.schema)
        read = partial(_read_arrow, name, table)
        return Table(name, columns, read, source, by_name_only=True, is_typed=True)
    pairs = list(
        frame.items() if hasattr(frame, "items") else ((k, frame[k]) for k in frame.columns)
    )
    arrays = [np.asarray(series) for _, series in pairs]
    columns = [_column(j, str(key), arrays[j][:SAMPLE_ROWS]) for j, (key, _) in enumerate(pairs)]
    read = partial(_read, name, arrays, [series for _, series in pairs])
    return Table(name, columns, read, source, by_name_only=True)


def _read_arrow(name: str, table: Any, wanted: Wanted, size: int) -> Iterator[Block]:
    from mahalcli.inputs.tables.arrow.values import block_of

    start = 0
    for batch in filter(len, table.to_batches(size)):
        yield block_of(name, batch, wanted, start)
        start += len(batch)


def _is_sequence(value: object) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def _column(position: int, name: str, values: Array) -> Column:
    items = [item for item in values if _is_sequence(item) or not is_missing(item)]
    try:
        first = np.asarray(items[0] if items else values)
    except ValueError:  # lists of unequal lists
        return Column(position, name, "other")
    if values.ndim == 1 and items and isinstance(items[0], str):
        column = text_column(position, name, [str(item) for item in items])
        could_be_features = column.kind in ("list", "opaque") or column.fractional
        return replace(column, kind="opaque" if could_be_features else "text")
    if first.dtype.kind not in "biuf":
        is_vector = first.ndim or (items and isinstance(items[0], dict))
        return Column(position, name, "empty" if not items else "opaque" if is_vector else "text")
    epsilon = epsilon_of(first.dtype)
    if items and first.ndim:
        if sum(length > 1 for length in first.shape) > 1:
            return Column(position, name, "nested")
        return Column(position, name, "list", first.ravel().astype(float), first.size, epsilon)
    numbers = [item for item in items if not isinstance(item, str)]
    return Column(position, name, "number", np.array(numbers, float), 1, epsilon)


def _read(
    name: str, arrays: list[Array], series: list[Any], wanted: Wanted, size: int
) -> Iterator[Block]:
    for span in blocks(len(arrays[0]), size):
        block: Block = {}
        for key, columns in wanted.items():
            values = arrays[columns[0].position][span]
            if key is Role.FEATURES:
                parts = [_numbers(name, c, arrays[c.position][span], span.start) for c in columns]
                block[key] = native(np.hstack(parts))
            elif key is Role.LABELS:
                block[key] = in_memory(name, values).labels(None).cursor(size).take(len(values))
            else:  # NumPy would turn integers beside a null into floats
                own = series[columns[0].position]
                block[key] = as_objects(
                    [_plain(v) for v in getattr(own, "iloc", own)[span].to_list()]
                )
        yield block


def _plain(value: Any) -> Any:
    if _is_sequence(value):
        return [_plain(item) for item in getattr(value, "tolist", lambda: value)()]
    return None if is_missing(value) else value


def _numbers(name: str, column: Column, values: Array, start: int) -> Array:
    """(n, width). A missing value or list is NaN."""
    if column.kind not in ("number", "list"):
        raise not_numbers(name, column)
    if not values.dtype.hasobject:
        return values.reshape(len(values), -1)
    rows = np.full((len(values), column.width), np.nan)
    for index, value in enumerate(values):
        if np.size(value) not in (0, column.width) and (
            _is_sequence(value) or not is_missing(value)
        ):
            raise ragged(name, start + index, np.size(value), column)
        if np.size(value) and (_is_sequence(value) or not is_missing(value)):
            try:
                rows[index] = np.ravel(value)
            except (ValueError, TypeError) as error:
                raise not_numbers(name, column) from error
    return rows
