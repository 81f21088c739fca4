"""From an Arrow column of lists to rows of floats."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mahalcli.arrays import Array
from mahalcli.errors import ChangedSchema, MahalError
from mahalcli.inputs.tables.cells import LIST_PUNCTUATION, MISSING
from mahalcli.inputs.tables.column import Column
from mahalcli.inputs.tables.structure import (
    is_list,
    is_spark_vector,
    is_text,
    list_lengths,
    plain,
    to_floats,
    with_nulls,
    without_axes_of_one,
)
from mahalcli.inputs.tables.values import numbers_of


def ragged(name: str, row: int, length: int, column: Column) -> MahalError:
    return MahalError(
        f"{name}: row {row} has {length} values in {column}, but others have {column.width}.",
        "Give every row a vector of the same length.",
    )


def spark_sizes(vectors: Any) -> Array:
    sizes = list_lengths(pc.struct_field(vectors, "values"))
    if vectors.type.get_field_index("size") < 0:
        return sizes
    stated = to_floats(pc.struct_field(vectors, "size"))
    return np.where(to_floats(pc.struct_field(vectors, "type")) == 0, stated, sizes).astype(int)


def _spark_rows(name: str, vectors: Any, column: Column, start: int) -> Array:
    """Type 1 is dense, and type 0 gives the indices of its values."""
    sizes, lists = spark_sizes(vectors), pc.struct_field(vectors, "values")
    for row in np.flatnonzero((sizes != column.width) & (sizes != 0))[:1]:
        raise ragged(name, start + row, sizes[row], column)
    lengths, is_sparse = list_lengths(lists), to_floats(pc.struct_field(vectors, "type")) == 0
    places = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    if is_sparse.any():
        indices = pc.struct_field(vectors, "indices").filter(pa.array(is_sparse))
        found = to_floats(pc.list_flatten(indices))
        in_range = ((found >= 0) & (found < column.width)).all()
        if not (in_range and np.array_equal(list_lengths(indices), lengths[is_sparse])):
            raise MahalError(f"{name}: a sparse vector in {column} is damaged.", "Export it again.")
        places[np.repeat(is_sparse, lengths)] = found
    rows = np.zeros((len(sizes), column.width))
    rows[np.repeat(np.arange(len(sizes)), lengths), places] = to_floats(pc.list_flatten(lists))
    rows[sizes == 0] = np.nan
    return rows


def vectors_of(name: str, values: Any, column: Column, start: int) -> Array:
    """Converts lists to rows (n, width). A null or empty list is a row of NaN."""
    values = plain(values)
    if is_spark_vector(values.type):
        return _spark_rows(name, values, column, start)
    if is_text(values.type):
        inner = pc.utf8_trim_whitespace(pc.replace_substring_regex(values, LIST_PUNCTUATION, " "))
        is_gap = pc.is_in(pc.ascii_lower(inner), pa.array([*MISSING, "nan"], inner.type))
        values = pc.ascii_split_whitespace(with_nulls(inner, is_gap))
    if not is_list(values.type):
        if not pc.all(pc.is_null(values, nan_is_null=True), min_count=0).as_py():
            raise not_numbers(name, column)
        return np.full((len(values), column.width), np.nan)
    values = without_axes_of_one(values)
    lengths, items = list_lengths(values), plain(pc.list_flatten(values))
    flat, misfits = numbers_of(items, column)
    if misfits.size:
        row = start + lengths.cumsum().searchsorted(misfits[0], "right")
        raise MahalError(
            f"{name}: row {row}: {column} holds more than numbers.",
            "NumPy shortens long arrays to '...'. Save them as numbers, in Parquet or .npy.",
        )
    for row in np.flatnonzero((lengths != column.width) & (lengths != 0))[:1]:
        raise ragged(name, start + row, lengths[row], column)
    if lengths.all():
        return flat.reshape(len(lengths), column.width)
    rows = np.full((len(lengths), column.width), np.nan, flat.dtype)
    rows[lengths > 0] = flat.reshape(-1, max(column.width, 1))
    return rows


def not_numbers(name: str, column: Column) -> MahalError:
    return ChangedSchema(
        f"{name}: {column} holds no plain numbers.",
        "Convert it, or choose other columns with --features-key.",
        (column.key,),
    )
