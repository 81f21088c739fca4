"""Arrow's types, and the way through its records, lists and encodings to the values."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from mahalcli.arrays import Array
from mahalcli.errors import MahalError

MAX_NESTING = 32  # levels of records and lists. Describing a value takes the square of its depth


def is_list(kind: Any) -> bool:
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def is_vector_type(kind: Any) -> bool:
    """Whether it holds lists of plain values, at any depth."""
    kind = getattr(kind, "storage_type", kind)
    if types.is_struct(kind):
        return is_spark_vector(kind)
    is_encoded = types.is_run_end_encoded(kind) or types.is_union(kind)
    return types.is_nested(kind) and not is_encoded and not types.is_struct(kind.field(0).type)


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
    """Decodes extensions, dictionaries and views to plain arrays."""
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    if types.is_dictionary(values.type):
        values = plain(values.dictionary).take(values.indices)
    kind = values.type
    if types.is_list_view(kind) or types.is_large_list_view(kind):
        offsets = pa.array(np.r_[0, np.cumsum(list_lengths(values))])
        return pa.LargeListArray.from_arrays(offsets, values.flatten(), mask=values.is_null())
    if types.is_decimal(kind) and kind.bit_width < 128:  # which few of Arrow's functions take
        return values.cast(pa.decimal128(kind.precision, kind.scale))
    if types.is_string_view(kind) or types.is_binary_view(kind):
        return pa.array(values.to_pylist(), pa.string() if is_text(kind) else pa.binary())
    return pc.run_end_decode(values) if types.is_run_end_encoded(kind) else values


def with_plain_types(batch: Any) -> Any:
    """Decodes the columns from whose encoding Arrow cannot take rows."""
    if not re.search("view|run_end|decimal[36]", batch.schema.to_string(False, False, False)):
        return batch
    return pa.record_batch(list(map(plain, batch.columns)), batch.schema.names)


def one_batch(batches: list[Any]) -> Any:
    if len(filled := [batch for batch in batches if len(batch)] or batches[:1]) == 1:
        return filled[0]
    return pa.Table.from_batches(filled).combine_chunks().to_batches()[0]


def with_nulls(cells: Any, mask: Any) -> Any:
    """Makes the marked cells null. A bare None would garble sliced texts on pyarrow 17."""
    return pc.if_else(mask, pa.nulls(len(cells), cells.type), cells)


def matches(cells: Any, pattern: str) -> Array:
    """Marks the texts that match as a whole. A null does not."""
    found = pc.match_substring_regex(cells, f"^(?:{pattern})$")
    return as_numpy(found.fill_null(False))


def to_floats(values: Any) -> Array:
    """Converts numbers to floats, with NaN for a null."""
    if types.is_decimal(values.type):  # a direct cast may miss the nearest float
        values = values.cast(pa.string())
    if values.type not in (pa.float32(), pa.float64()):
        single = values.type == pa.float16()
        values = pc.cast(values, pa.float32() if single else pa.float64(), safe=False)
    return as_numpy(values)


def as_numpy(values: Any) -> Array:
    """Converts numbers or booleans to NumPy, with NaN for a null."""
    return np.asarray(values.to_numpy(zero_copy_only=False))


def list_lengths(lists: Any) -> Array:
    lengths = pc.list_value_length(lists)
    return as_numpy(pc.fill_null(lengths, 0) if lengths.null_count else lengths)


def _only_items(lists: Any) -> Any | None:
    """Unwraps lists of at most one item each. Returns None if any list is longer."""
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


def descend(name: str, values: Any, path: tuple[str, ...]) -> Any:
    """Follows a path into a nested column. A key that its records lack is null."""
    for key in path[1:]:
        if (record := as_record(values)) is None and is_list(values.type):
            problem = f"{name}: a row holds several values for '{'.'.join(path)}'."
            raise MahalError(problem, "Give each its own row.")
        is_there = record is not None and record.type.get_field_index(key) >= 0
        values = pc.struct_field(record, [key]) if is_there else pa.nulls(len(values))
    return values


def without_axes_of_one(lists: Any) -> Any:
    """Turns lists of shape (N, 1, D) or (N, D, 1) into (N, D)."""
    while is_list(lists.type.value_type):
        if (inner := _only_items(lists)) is not None:
            lists = inner
        elif (list_lengths(items := pc.list_flatten(lists)) == 1).all():
            offsets = np.r_[0, np.cumsum(list_lengths(lists))].astype(np.int32)
            lists = pa.ListArray.from_arrays(offsets, pc.list_flatten(items))
        else:
            break
    return lists
