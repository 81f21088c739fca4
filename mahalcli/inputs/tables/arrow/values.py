"""From Arrow arrays to features, labels, ids and kept columns."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from mahalcli.arrays import Array, as_objects
from mahalcli.errors import MahalError
from mahalcli.inputs.arrays.shapes import from_one_hot, python_values
from mahalcli.inputs.source import Block, Key, Role
from mahalcli.inputs.tables.arrow.categories import category_codes, text_of_bytes
from mahalcli.inputs.tables.arrow.structure import (
    as_numpy,
    descend,
    is_bytes,
    is_list,
    is_number,
    is_spark_vector,
    is_text,
    list_lengths,
    plain,
    without_axes_of_one,
)
from mahalcli.inputs.tables.cells import BOOLEANS, LIST_PUNCTUATION, MINUS, MISSING
from mahalcli.inputs.tables.column import Column
from mahalcli.inputs.tables.table import Wanted, not_numbers, ragged


def texts(values: Any) -> Array:
    """Of an array without nulls. Each distinct text is made once."""
    encoded = values.dictionary_encode()
    return as_objects(encoded.dictionary.to_pylist()).take(as_numpy(encoded.indices))


def to_floats(values: Any) -> Array:
    """With NaN for what is null."""
    if values.type not in (pa.float32(), pa.float64()):
        single = values.type == pa.float16()
        values = pc.cast(values, pa.float32() if single else pa.float64(), safe=False)
    return as_numpy(values)


def parse_floats(cells: Any) -> Array | None:
    """From text, or None if a cell is not a number."""
    with suppress(pa.ArrowInvalid):
        return to_floats(pc.cast(cells, pa.float64()))
    cells = pc.replace_substring(pc.ascii_lower(pc.utf8_trim_whitespace(cells)), MINUS, "-")
    spelled = pc.index_in(cells, pa.array([*MISSING, *BOOLEANS], cells.type))
    meanings = pa.array(["nan"] * len(MISSING) + ["0", "1"], cells.type)
    with suppress(pa.ArrowInvalid):
        return to_floats(pc.cast(pc.coalesce(meanings.take(spelled), cells), pa.float64()))
    return None


def bad_cell(name: str, cells: Any, columns: list[Column], start: int) -> MahalError:
    """For `cells`, one column after another, of which some are not numbers."""
    low, high, rows = 0, len(cells), len(cells) // len(columns)
    while high - low > 1:  # pyarrow does not say where the bad cell is
        middle = (low + high) // 2
        low, high = (low, middle) if parse_floats(cells[low:middle]) is None else (middle, high)
    return MahalError(
        f"{name}: row {start + low % rows}, {columns[low // rows]}: "
        f"'{cells[low].as_py()[:60]}' is not a number.",
        "Write it plainly, as in -1234.5. Or, when fitting, name its column in --exclude or "
        "--categories.",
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


def float_rows(name: str, values: Any, column: Column, start: int) -> Array:
    """(n, width). A null or empty list is a row of NaN."""
    values = plain(values)
    if column.kind not in ("number", "list"):
        raise not_numbers(name, column)
    if values.null_count == len(values) or values.type == pa.list_(pa.null()):
        return np.full((len(values), column.width), np.nan)
    if is_spark_vector(values.type):
        return _spark_rows(name, values, column, start)
    if column.kind == "list" and is_text(values.type):
        inner = pc.utf8_trim_whitespace(pc.replace_substring_regex(values, LIST_PUNCTUATION, " "))
        is_gap = pc.is_in(pc.ascii_lower(inner), pa.array([*MISSING, "nan"], inner.type))
        values = pc.ascii_split_whitespace(pc.if_else(is_gap, None, inner))
    lengths = np.ones(len(values), int)
    if column.kind == "list" and not is_list(values.type):
        lengths, values = (
            lengths * 0,
            values.filter(pc.invert(pc.is_null(values, nan_is_null=True))),
        )
        if len(values):
            raise not_numbers(name, column)
    elif column.kind == "list":
        values = without_axes_of_one(values)
        lengths, values = list_lengths(values), pc.list_flatten(values)
    if not (is_number(values.type) or is_text(values.type) or values.type == pa.null()):
        raise not_numbers(name, column)
    for row in np.flatnonzero((lengths != column.width) & (lengths != 0))[:1]:
        raise ragged(name, start + row, lengths[row], column)
    flat = parse_floats(values) if is_text(values.type) else to_floats(values)
    if flat is None and column.kind == "number":
        raise bad_cell(name, values, [column], start)
    if flat is None:
        raise MahalError(
            f"{name}: {column} holds more than numbers, in or after row {start}.",
            "NumPy shortens long arrays to '...'. Save them as numbers, in Parquet or .npy.",
        )
    if lengths.all():
        return flat.reshape(len(lengths), column.width)
    rows = np.full((len(lengths), column.width), np.nan, flat.dtype)
    rows[lengths > 0] = flat.reshape(-1, max(column.width, 1))
    return rows


def _kept(values: Any) -> Array:
    kind = values.type
    if getattr(kind, "unit", "") == "ns" and not types.is_time64(kind):
        coarser = pa.timestamp("us", kind.tz) if types.is_timestamp(kind) else pa.duration("us")
        try:
            values = values.cast(coarser)
        except pa.ArrowInvalid:
            return python_values(values.to_numpy(zero_copy_only=False))
    if kind in (pa.float16(), pa.float32()):
        return python_values(to_floats(values))
    try:
        return as_objects(values.to_pylist())
    except OverflowError:  # a time beyond Python's years
        return as_objects(values.cast(pa.string()).to_pylist())


def _with_names(values: Any, column: Column) -> Any:
    """Codes as the names that the file gives them. One without a name, such as -1, stays."""
    if not column.value_names:
        return values
    codes = pc.index_in(values, pa.array(range(len(column.value_names)), values.type))
    return pc.coalesce(pa.array(column.value_names).take(codes), values.cast(pa.string()))


def side_values(name: str, key: Key, values: Any, column: Column, start: int) -> Array:
    """A kept column as it is. Labels and ids as numbers or text."""
    if not isinstance(key, Role):
        return _kept(values)
    values = plain(_with_names(values, column))
    if key is Role.LABELS and column.kind == "list" and not is_text(values.type):
        rows = float_rows(name, values, column, start)
        return rows[:, 0] if column.width == 1 else from_one_hot(name, rows, start)
    if types.is_integer(values.type) or types.is_boolean(values.type):
        # With a null, NumPy's floats would round long ids.
        return _kept(values) if values.null_count else as_numpy(values)
    if is_number(values.type) and (key is Role.LABELS or types.is_floating(values.type)):
        return to_floats(values)
    if is_bytes(values.type):
        return as_objects([text_of_bytes(value) for value in values.to_pylist()])
    if types.is_nested(values.type):
        return _kept(values)
    values = values.cast(pa.string())
    return texts(pc.fill_null(values, "") if values.null_count else values)


def features_of(name: str, arrays: Iterable[Any], columns: list[Column], start: int) -> Block:
    """The columns side by side, with the texts of any categories."""
    found: dict[float, str] = {}
    parts = [
        category_codes(name, _with_names(values, column), column, found)
        if column.kind == "category"
        else float_rows(name, values, column, start)
        for values, column in zip(arrays, columns, strict=True)
    ]
    if len(parts) > 1 and all(part.shape[1] == 1 for part in parts):  # faster than hstack
        parts = [np.ascontiguousarray(np.stack([part[:, 0] for part in parts]).T)]
    return {Role.FEATURES: np.hstack(parts) if len(parts) > 1 else parts[0], Role.TEXTS: found}


def block_of(name: str, batch: Any, wanted: Wanted, start: int) -> Block:
    block: Block = {}
    floats = pa.float32(), pa.float64()
    for key, columns in wanted.items():
        arrays = (descend(name, batch.column(column.path[0]), column) for column in columns)
        if key is not Role.FEATURES:
            block[key] = side_values(name, key, next(arrays), columns[0], start)
        elif all(
            c.kind == "number" and not c.path[1:] and c.stored_type in floats for c in columns
        ):
            # In one go: a call per column costs more than a small shard does.
            tensor = batch.select([column.name for column in columns]).to_tensor(null_to_nan=True)
            block[key] = np.asarray(tensor.to_numpy())
        else:
            block |= features_of(name, arrays, columns, start)
    return block
