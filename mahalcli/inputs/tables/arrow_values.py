"""From Arrow arrays, as Parquet, JSON Lines and CSV all give them, to columns and their values."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mahalcli.arrays import Array, as_objects, epsilon_of
from mahalcli.errors import MahalError
from mahalcli.inputs.arrays.shapes import from_one_hot, python_values
from mahalcli.inputs.source import Block, Key, Role
from mahalcli.inputs.tables.cells import BOOLEANS, LIST_PUNCTUATION, MINUS, MISSING, Kind
from mahalcli.inputs.tables.column import Column, text_column
from mahalcli.inputs.tables.table import Wanted, not_numbers, ragged

types = pa.types
PACKED_BYTES = 32  # values that are all longer than a hash, and equally long, may be raw floats


def is_list(kind: Any) -> bool:
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def is_number(kind: Any) -> bool:
    tests = types.is_floating, types.is_integer, types.is_boolean, types.is_decimal
    return any(test(kind) for test in tests)


def _is_text(kind: Any) -> bool:
    return bool(types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind))


def _is_bytes(kind: Any) -> bool:
    tests = types.is_binary, types.is_large_binary, types.is_fixed_size_binary
    return any(test(kind) for test in tests)


def is_spark_vector(kind: Any) -> bool:
    return bool(types.is_struct(kind)) and {"type", "values"} <= {field.name for field in kind} <= {
        "type", "size", "indices", "values"}  # fmt: skip


def _plain(values: Any) -> Any:
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    return values.dictionary_decode() if types.is_dictionary(values.type) else values


def _as_numpy(values: Any) -> Array:
    """`to_numpy` imports pandas where it is installed, which takes longer than a small job."""
    is_plain = types.is_integer(values.type) or types.is_floating(values.type)
    if not is_plain or values.null_count or not len(values):
        return np.asarray(values.to_numpy(zero_copy_only=False))
    kind = (
        "f"
        if types.is_floating(values.type)
        else "i"
        if types.is_signed_integer(values.type)
        else "u"
    )
    size = values.type.bit_width // 8
    return np.frombuffer(values.buffers()[1], f"{kind}{size}", len(values), values.offset * size)


def texts(values: Any) -> Array:
    """Of an array without nulls. Each distinct text is made once."""
    encoded = values.dictionary_encode()
    return as_objects(encoded.dictionary.to_pylist()).take(_as_numpy(encoded.indices))


def _lengths(lists: Any) -> Array:
    lengths = pc.list_value_length(lists)
    return _as_numpy(pc.fill_null(lengths, 0) if lengths.null_count else lengths)


def _only_items(lists: Any) -> Any | None:
    """Of lists that hold at most one item each, such as a batch of one. Null for an empty one."""
    if (lengths := _lengths(lists)).max(initial=0) > 1:
        return None
    return pc.list_flatten(lists).take(pa.array(np.cumsum(lengths) - 1, mask=lengths == 0))


def _record(values: Any) -> Any | None:
    values = _plain(values)
    if is_list(values.type) and types.is_struct(values.type.value_type):
        values = _only_items(values)
    is_record = values is not None and types.is_struct(values.type)
    return values if is_record and not is_spark_vector(values.type) else None


def leaves(path: tuple[str, ...], values: Any) -> Iterator[tuple[tuple[str, ...], Any]]:
    """The column itself, and then all that is nested in it."""
    yield path, values
    if (record := _record(values)) is not None:
        for field, child in zip(record.type, record.flatten(), strict=True):
            yield from leaves((*path, field.name), child)


def descend(name: str, values: Any, column: Column) -> Any:
    for key in column.path[1:]:
        if (record := _record(values)) is None:
            raise MahalError(
                f"{name}: a row holds several values for {column}.", "Give each its own row."
            )
        values = pc.struct_field(record, [key])
    return values


def _without_axes_of_one(lists: Any) -> Any:
    """(N, 1, D) and (N, D, 1) as (N, D)."""
    while is_list(lists.type.value_type):
        if (inner := _only_items(lists)) is not None:
            lists = inner
        elif (_lengths(items := pc.list_flatten(lists)) == 1).all():
            offsets = np.r_[0, np.cumsum(_lengths(lists))].astype(np.int32)
            lists = pa.ListArray.from_arrays(offsets, pc.list_flatten(items))
        else:
            break
    return lists


def describe(position: int, path: tuple[str, ...], stored: Any) -> Column:
    """From a column's first values."""
    name, values = ".".join(path), _plain(stored)
    if _is_text(values.type):
        column = text_column(position, name, [c.strip() for c in values.drop_null().to_pylist()])
        # Digits kept as text are a code, such as a postal one. Fractions are not.
        is_code = column.kind == "number" and not column.fractional
        column = Column(position, name, "text") if is_code else column
        return replace(column, path=path, stored_type=stored.type)
    kind, width, items = _kind(stored), 1, values
    if kind == "list" and is_spark_vector(values.type):
        sizes, items = _spark_sizes(values), pc.list_flatten(pc.struct_field(values, "values"))
        width = int(next(filter(None, sizes), 0))
    elif kind == "list":
        lists = _without_axes_of_one(values)
        width, items = int(next(filter(None, _lengths(lists)), 0)), pc.list_flatten(lists)
    sample, epsilon = np.empty(0), 0.0
    if kind in ("number", "list"):
        sample = to_floats(items[:1000])
        if types.is_floating(items.type):
            epsilon = epsilon_of(np.dtype(f"f{items.type.bit_width // 8}"))
    return Column(position, name, kind, sample, width, epsilon, False, path, stored.type)


def _kind(stored: Any) -> Kind:
    values = _plain(stored)
    if is_number(values.type):
        return "number"
    if is_spark_vector(values.type):
        return "list"
    if is_list(values.type):
        item = _without_axes_of_one(values).type.value_type
        if is_list(item) or sum(n > 1 for n in getattr(stored.type, "shape", ())) > 1:
            return "nested"
        if types.is_struct(item) and _record(values) is None:
            return "opaque" if any(is_list(field.type) for field in item) else "other"
        return "list" if is_number(item) else "empty" if item == pa.null() else "other"
    if _is_bytes(values.type):
        lengths = set(pc.binary_length(values).drop_null().to_pylist())
        return "opaque" if len(lengths) == 1 and min(lengths) > PACKED_BYTES else "text"
    if types.is_map(values.type):
        return "opaque" if types.is_floating(values.type.item_type) else "other"
    return (
        "other" if types.is_struct(values.type) else "empty" if values.type == pa.null() else "text"
    )


def to_floats(values: Any) -> Array:
    """With NaN for what is null."""
    if values.type not in (pa.float32(), pa.float64()):
        single = values.type == pa.float16()
        values = pc.cast(values, pa.float32() if single else pa.float64(), safe=False)
    return _as_numpy(values)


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


def _spark_sizes(vectors: Any) -> Array:
    sizes = _lengths(pc.struct_field(vectors, "values"))
    if vectors.type.get_field_index("size") < 0:
        return sizes
    stated = to_floats(pc.struct_field(vectors, "size"))
    return np.where(to_floats(pc.struct_field(vectors, "type")) == 0, stated, sizes).astype(int)


def _spark_rows(name: str, vectors: Any, column: Column, start: int) -> Array:
    """Type 1 is dense, and type 0 gives the indices of its values."""
    sizes, lists = _spark_sizes(vectors), pc.struct_field(vectors, "values")
    for row in np.flatnonzero((sizes != column.width) & (sizes != 0))[:1]:
        raise ragged(name, start + row, sizes[row], column)
    lengths, is_sparse = _lengths(lists), to_floats(pc.struct_field(vectors, "type")) == 0
    places = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    if is_sparse.any():
        indices = pc.struct_field(vectors, "indices").filter(pa.array(is_sparse))
        found = to_floats(pc.list_flatten(indices))
        in_range = ((found >= 0) & (found < column.width)).all()
        if not (in_range and np.array_equal(_lengths(indices), lengths[is_sparse])):
            raise MahalError(f"{name}: a sparse vector in {column} is damaged.", "Export it again.")
        places[np.repeat(is_sparse, lengths)] = found
    rows = np.zeros((len(sizes), column.width))
    rows[np.repeat(np.arange(len(sizes)), lengths), places] = to_floats(pc.list_flatten(lists))
    rows[sizes == 0] = np.nan
    return rows


def numbers(name: str, values: Any, column: Column, start: int) -> Array:
    """(n, width). A null or empty list is a row of NaN."""
    values = _plain(values)
    if column.kind not in ("number", "list"):
        raise not_numbers(name, column)
    if values.type in (pa.null(), pa.list_(pa.null())):
        return np.full((len(values), column.width), np.nan)
    if is_spark_vector(values.type):
        return _spark_rows(name, values, column, start)
    if column.kind == "list" and _is_text(values.type):
        inner = pc.utf8_trim_whitespace(pc.replace_substring_regex(values, LIST_PUNCTUATION, " "))
        is_gap = pc.is_in(pc.ascii_lower(inner), pa.array([*MISSING, "nan"], inner.type))
        values = pc.ascii_split_whitespace(pc.if_else(is_gap, None, inner))
    lengths = np.ones(len(values), int)
    if column.kind == "list":
        values = _without_axes_of_one(values)
        lengths, values = _lengths(values), pc.list_flatten(values)
    if is_list(values.type):
        raise not_numbers(name, column)
    for row in np.flatnonzero((lengths != column.width) & (lengths != 0))[:1]:
        raise ragged(name, start + row, lengths[row], column)
    flat = parse_floats(values) if _is_text(values.type) else to_floats(values)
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


def _text_of_bytes(value: bytes | None) -> str:
    if value is None:
        return ""
    with suppress(UnicodeDecodeError):
        if (text := value.decode()).isprintable():
            return text
    return str(UUID(bytes=value)) if len(value) == 16 else value.hex()


def side_values(name: str, key: Key, values: Any, column: Column, start: int) -> Array:
    """A kept column as it is. Labels and ids as numbers or text."""
    if not isinstance(key, Role):
        return _kept(values)
    values = _plain(values)
    if key is Role.LABELS and column.kind == "list" and not _is_text(values.type):
        rows = numbers(name, values, column, start)
        return rows[:, 0] if column.width == 1 else from_one_hot(name, rows, start)
    if types.is_integer(values.type) or types.is_boolean(values.type):
        # With a null, NumPy's floats would round long ids.
        return _kept(values) if values.null_count else _as_numpy(values)
    if is_number(values.type) and (key is Role.LABELS or types.is_floating(values.type)):
        return to_floats(values)
    if _is_bytes(values.type):
        return as_objects([_text_of_bytes(value) for value in values.to_pylist()])
    if types.is_nested(values.type):
        return _kept(values)
    values = values.cast(pa.string())
    return texts(pc.fill_null(values, "") if values.null_count else values)


def side_by_side(parts: list[Array]) -> Array:
    if len(parts) == 1:
        return parts[0]
    if all(part.shape[1] == 1 for part in parts):  # several times faster than hstack
        return np.ascontiguousarray(np.stack([part[:, 0] for part in parts]).T)
    return np.hstack(parts)


def block_of(name: str, batch: Any, wanted: Wanted, start: int) -> Block:
    block: Block = {}
    floats = pa.float32(), pa.float64()
    for key, columns in wanted.items():
        arrays = (descend(name, batch.column(column.path[0]), column) for column in columns)
        if key is not Role.FEATURES:
            block[key] = side_values(name, key, next(arrays), columns[0], start)
        elif all(len(column.path) == 1 and column.stored_type in floats for column in columns):
            # In one go: a call per column costs more than a small shard does.
            tensor = batch.select([column.name for column in columns]).to_tensor(null_to_nan=True)
            block[key] = np.asarray(tensor.to_numpy())
        else:
            pairs = zip(arrays, columns, strict=True)
            block[key] = side_by_side([numbers(name, *pair, start) for pair in pairs])
    return block


def describe_all(named: Iterable[tuple[str, Any]], schema: Any) -> list[Column]:
    """From each column's name and first values."""
    indexes = (schema.pandas_metadata or {}).get("index_columns", [])
    return [
        replace(describe(position, path, values), is_index=name in indexes)
        for position, (name, stored) in enumerate(named)
        for path, values in leaves((name,), stored)
    ]
