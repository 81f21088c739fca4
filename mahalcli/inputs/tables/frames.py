"""Tables in memory: a pandas or Polars DataFrame, or an Arrow table. It needs none of them."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mahalcli.arrays import Array, as_objects, blocks, epsilon_of
from mahalcli.inputs.arrays.named_arrays import in_memory, is_missing
from mahalcli.inputs.arrays.raw_bytes import native
from mahalcli.inputs.arrays.shapes import python_values
from mahalcli.inputs.source import Block, Role, Source
from mahalcli.inputs.tables.column import SAMPLE_ROWS, Column, text_column
from mahalcli.inputs.tables.table import Table, Wanted, not_numbers, ragged


def open_frame(name: str, frame: Any) -> Table:
    if hasattr(frame, "items"):
        pairs = list(frame.items())
    else:
        pairs = [(key, frame[key]) for key in getattr(frame, "column_names", frame.columns)]
    arrays = [np.asarray(values) for _, values in pairs]
    # Columns that are only numbered have no names, whatever their order.
    is_numbered = not any(isinstance(key, str) for key, _ in pairs)
    columns = [
        _column(position, str(position if is_numbered else key), arrays[position][:SAMPLE_ROWS])
        for position, (key, _) in enumerate(pairs)
    ]
    read, source = partial(_read, name, arrays), partial(Source, rows=len(frame))
    return Table(name, columns, read, source, by_name_only=True)


def _column(position: int, name: str, values: Array) -> Column:
    items = [item for item in values if np.ndim(item) or not is_missing(item)]
    first = np.asarray(items[0] if items else values)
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


def _read(name: str, arrays: list[Array], wanted: Wanted, size: int) -> Iterator[Block]:
    for span in blocks(len(arrays[0]), size):
        block: Block = {}
        for key, columns in wanted.items():
            values = arrays[columns[0].position][span]
            if key is Role.FEATURES:
                parts = [_numbers(name, c, arrays[c.position][span], span.start) for c in columns]
                block[key] = native(np.hstack(parts))
            elif key is Role.LABELS:
                block[key] = in_memory(name, values).labels(None).cursor(size).take(len(values))
            elif values.dtype.hasobject:
                block[key] = as_objects([_plain(value) for value in values])
            else:
                block[key] = python_values(values)
        yield block


def _plain(value: Any) -> Any:
    if np.ndim(value):
        return np.asarray(value).tolist()
    return None if is_missing(value) else value


def _numbers(name: str, column: Column, values: Array, start: int) -> Array:
    """(n, width). A missing value or list is NaN."""
    if column.kind not in ("number", "list"):
        raise not_numbers(name, column)
    if not values.dtype.hasobject:
        return values.reshape(len(values), -1)
    rows = np.full((len(values), column.width), np.nan)
    for index, value in enumerate(values):
        if np.size(value) not in (0, column.width) and (np.ndim(value) or not is_missing(value)):
            raise ragged(name, start + index, np.size(value), column)
        if np.size(value) and (np.ndim(value) or not is_missing(value)):
            try:
                rows[index] = np.ravel(value)
            except (ValueError, TypeError) as error:
                raise not_numbers(name, column) from error
    return rows
