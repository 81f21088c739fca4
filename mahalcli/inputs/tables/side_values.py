"""Labels, ids and kept columns, which stay the values that they are."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from mahalcli.arrays import Array, as_objects
from mahalcli.inputs.arrays.shapes import from_one_hot, python_values
from mahalcli.inputs.source import Role, SideKey
from mahalcli.inputs.tables.column import Column
from mahalcli.inputs.tables.numbers import COMMA
from mahalcli.inputs.tables.structure import as_numpy, is_number, is_text, plain, to_floats
from mahalcli.inputs.tables.values import as_strings, named_codes
from mahalcli.inputs.tables.vectors import vectors_of


def side_values(name: str, key: SideKey, values: Any, column: Column, start: int) -> Array:
    """A kept column as it is. Labels and ids as numbers or text."""
    if column.is_written and not (key is Role.LABELS and is_number(values.type)):
        values = pc.fill_null(as_strings(values), "NA" if is_text(values.type) else "")  # R's gap
    if not isinstance(key, Role):
        return _texts(values) if column.is_written else _kept(values)
    values = plain(named_codes(values, column))
    if column.is_written and is_text(values.type):
        values = pc.utf8_trim_whitespace(values)
        if key is Role.LABELS and column.form.startswith(COMMA):
            values = pc.replace_substring(values, ",", ".")
    if key is Role.LABELS and column.kind == "list" and not is_text(values.type):
        rows = vectors_of(name, values, column, start)
        return rows[:, 0] if column.width == 1 else from_one_hot(name, rows, start)
    if types.is_integer(values.type) or types.is_boolean(values.type):
        # With a null, NumPy's floats would round long ids.
        return _kept(values) if values.null_count else as_numpy(values)
    if is_number(values.type) and (key is Role.LABELS or types.is_floating(values.type)):
        return to_floats(values)
    if types.is_nested(values.type) or values.type == pa.null():
        return _kept(values)
    return _texts(as_strings(values).fill_null(""))


def _texts(values: Any) -> Array:
    """Of an array without nulls. Each distinct text is made once."""
    encoded = values.dictionary_encode()
    return as_objects(encoded.dictionary.to_pylist()).take(as_numpy(encoded.indices))


def _kept(values: Any) -> Array:
    kind = values.type
    if getattr(kind, "unit", "") == "ns" and not types.is_time64(kind):
        coarser = pa.timestamp("us", kind.tz) if types.is_timestamp(kind) else pa.duration("us")
        try:
            values = values.cast(coarser)
        except pa.ArrowInvalid:
            if getattr(kind, "tz", None):  # which NumPy's times have no place for
                return as_objects(pc.replace_substring(as_strings(values), " ", "T").to_pylist())
            return python_values(as_numpy(values))
    if kind in (pa.float16(), pa.float32()):
        return python_values(to_floats(values))
    try:
        return as_objects(values.to_pylist())
    except (OverflowError, ValueError):  # a time beyond Python's years or its microseconds
        return as_objects(as_strings(values).to_pylist())
