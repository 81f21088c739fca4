"""Arrow's types, and the way through its records, lists and encodings to the values."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from mahalcli.arrays import Array
from mahalcli.errors import MahalError
from mahalcli.inputs.tables.column import Column

MAX_NESTING = 32  # levels of records and lists. Describing a value takes the square of its depth


def is_list(kind: Any) -> bool:
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def is_vector_type(kind: Any) -> bool:
    """Whether it holds lists of plain values, at any depth."""
    kind = getattr(kind, "storage_type", kind)
    if types.is_struct(kind):
        return is_spark_vector(kind)
    return bool(types.is_nested(kind)) and not types.is_struct(kind.field(0).type)


def is_number(kind: Any) -> bool:
    tests = types.is_floating, types.is_integer, types.is_boolean, types.is_decimal
    return any(test(kind) for test in tests)


def is_text(kind: Any) -> bool:
    return bool(types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind))


def is_bytes(kind: Any) -> bool:
    tests = types.is_binary, types.is_large_binary, types.is_fixed_size_binary
    return any(test(kind) for test in tests)


def is_spark_vector(kind: Any) -> bool:
    return bool(types.is_struct(kind)) and {"type", "values"} <= {field.name for field in kind} <= {
        "type", "size", "indices", "values"}  # fmt: skip


def plain(values: Any) -> Any:
    """Without extensions, dictionaries and views."""
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    if types.is_dictionary(values.type):
        values = values.dictionary_decode()
    kind = values.type
    if types.is_list_view(kind) or types.is_large_list_view(kind):
        offsets = pa.array(np.r_[0, np.cumsum(list_lengths(values))])
        return pa.LargeListArray.from_arrays(offsets, values.flatten(), mask=values.is_null())
    if types.is_decimal(kind) and kind.bit_width < 128:  # which few of Arrow's functions take
        return values.cast(pa.decimal128(kind.precision, kind.scale))
    return pa.array(values.to_pylist(), pa.string()) if types.is_string_view(kind) else values


def one_array(values: Any) -> Any:
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values


def matches(cells: Any, pattern: str) -> Array:
    """Which texts match as a whole. A null does not."""
    found = pc.match_substring_regex(cells, f"^(?:{pattern})$")
    return as_numpy(found.cast(pa.int8())) > 0  # a null is NaN there


def to_floats(values: Any) -> Array:
    """With NaN for what is null."""
    if types.is_decimal(values.type):  # a direct cast may miss the nearest float
        values = values.cast(pa.string())
    if values.type not in (pa.float32(), pa.float64()):
        single = values.type == pa.float16()
        values = pc.cast(values, pa.float32() if single else pa.float64(), safe=False)
    return as_numpy(values)


def as_numpy(values: Any) -> Array:
    """Of numbers or booleans, with NaN for a null.

    `to_numpy` imports pandas where it is installed, which takes longer than a small job.
    """
    kind, size, start = values.type, len(values), values.offset
    if not size or not (types.is_integer(kind) or types.is_floating(kind)):
        return np.asarray(values.to_numpy(zero_copy_only=False))
    letter = "f" if types.is_floating(kind) else "i" if types.is_signed_integer(kind) else "u"
    dtype, (validity, data) = np.dtype(f"{letter}{kind.bit_width // 8}"), values.buffers()
    numbers = np.frombuffer(data, dtype, size, start * dtype.itemsize)
    if not values.null_count:
        return numbers
    bits = np.frombuffer(validity, np.uint8)[start // 8 :]
    is_valid = np.unpackbits(bits, count=start % 8 + size, bitorder="little")[start % 8 :]
    return np.where(is_valid, numbers, np.nan)


def list_lengths(lists: Any) -> Array:
    lengths = pc.list_value_length(lists)
    return as_numpy(pc.fill_null(lengths, 0) if lengths.null_count else lengths)


def _only_items(lists: Any) -> Any | None:
    """Of lists that hold at most one item each, such as a batch of one. Null for an empty one."""
    if (lengths := list_lengths(lists)).max(initial=0) > 1:
        return None
    return pc.list_flatten(lists).take(pa.array(np.cumsum(lengths) - 1, mask=lengths == 0))


def as_record(values: Any) -> Any | None:
    values = plain(values)
    if is_list(values.type) and types.is_struct(values.type.value_type):
        values = _only_items(values)
    is_record = values is not None and types.is_struct(values.type)
    return values if is_record and not is_spark_vector(values.type) else None


def too_deep(name: str) -> MahalError:
    return MahalError(
        f"{name}: values are nested over {MAX_NESTING} levels deep, which is the limit.",
        "Flatten or remove that column.",
    )


def leaves(name: str, path: tuple[str, ...], values: Any) -> Iterator[tuple[tuple[str, ...], Any]]:
    """The column itself, and then all that is nested in it."""
    if len(path) > MAX_NESTING:
        raise too_deep(name)
    yield path, values
    if (record := as_record(values)) is not None:
        for field, child in zip(record.type, record.flatten(), strict=True):
            yield from leaves(name, (*path, field.name), child)


def descend(name: str, values: Any, column: Column) -> Any:
    for key in column.path[1:]:
        if (record := as_record(values)) is None:
            raise MahalError(
                f"{name}: a row holds several values for {column}.", "Give each its own row."
            )
        values = pc.struct_field(record, [key])
    return values


def without_axes_of_one(lists: Any) -> Any:
    """(N, 1, D) and (N, D, 1) as (N, D)."""
    while is_list(lists.type.value_type):
        if (inner := _only_items(lists)) is not None:
            lists = inner
        elif (list_lengths(items := pc.list_flatten(lists)) == 1).all():
            offsets = np.r_[0, np.cumsum(list_lengths(lists))].astype(np.int32)
            lists = pa.ListArray.from_arrays(offsets, pc.list_flatten(items))
        else:
            break
    return lists
