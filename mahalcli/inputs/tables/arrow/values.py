"""From Arrow arrays to features, labels, ids and kept columns."""

import json
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from mahalcli.arrays import Array, as_objects
from mahalcli.errors import MahalError
from mahalcli.inputs.arrays.shapes import from_one_hot, python_values
from mahalcli.inputs.source import Block, Cells, Key, Role
from mahalcli.inputs.tables import numbers, times
from mahalcli.inputs.tables.arrow.categories import category_codes, text_of_bytes
from mahalcli.inputs.tables.arrow.floats import float_rows
from mahalcli.inputs.tables.arrow.structure import (
    as_numpy,
    descend,
    is_bytes,
    is_number,
    is_text,
    one_array,
    plain,
    to_floats,
)
from mahalcli.inputs.tables.cells import MISSING
from mahalcli.inputs.tables.column import Column, Wanted

# Ends the name of a parsed column that holds another's values as JSON, where their types are mixed.
AS_JSON = "\0json"


def texts(values: Any) -> Array:
    """Of an array without nulls. Each distinct text is made once."""
    encoded = values.dictionary_encode()
    return as_objects(encoded.dictionary.to_pylist()).take(as_numpy(encoded.indices))


def _as_strings(values: Any) -> Any:
    """Zoned times are written in UTC, since Arrow knows no zones on Windows."""
    if not getattr(values.type, "tz", None):
        return values.cast(pa.string())
    naive = values.cast(pa.timestamp(values.type.unit)).cast(pa.string())
    return pc.binary_join_element_wise(naive, "Z", "")


def _kept(values: Any) -> Array:
    kind = values.type
    if getattr(kind, "unit", "") == "ns" and not types.is_time64(kind):
        coarser = pa.timestamp("us", kind.tz) if types.is_timestamp(kind) else pa.duration("us")
        try:
            values = values.cast(coarser)
        except pa.ArrowInvalid:
            if getattr(kind, "tz", None):  # which NumPy's times have no place for
                return as_objects(pc.replace_substring(_as_strings(values), " ", "T").to_pylist())
            return python_values(values.to_numpy(zero_copy_only=False))
    if kind in (pa.float16(), pa.float32()):
        return python_values(to_floats(values))
    try:
        return as_objects(values.to_pylist())
    except OverflowError:  # a time beyond Python's years
        return as_objects(_as_strings(values).to_pylist())


def _with_names(values: Any, column: Column) -> Any:
    """Codes as the names that the file gives them. One without a name, such as -1, stays."""
    if not column.value_names:
        return values
    codes = pc.index_in(values, pa.array(range(len(column.value_names)), values.type))
    return pc.coalesce(pa.array(column.value_names).take(codes), values.cast(pa.string()))


def side_values(name: str, key: Key, values: Any, column: Column, start: int) -> Array:
    """A kept column as it is. Labels and ids as numbers or text."""
    if not isinstance(key, Role):
        # Only R's NA is null in a text table.
        return texts(pc.fill_null(values, "NA")) if column.stored_as else _kept(values)
    values = plain(_with_names(values, column))
    if column.stored_as:
        values = pc.utf8_trim_whitespace(pc.fill_null(values, "NA"))
        if key is Role.LABELS and column.form.startswith(numbers.COMMA):
            values = pc.replace_substring(values, ",", ".")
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
    values = _as_strings(values)
    return texts(pc.fill_null(values, "") if values.null_count else values)


def cells_of(values: Any, column: Column, texts: dict[float, str]) -> Array:
    """As `Cells` describes them. The texts of their codes are added to `texts`."""
    values = plain(_with_names(values, column))
    if types.is_nested(values.type):
        return np.full(len(values), np.inf)
    if column.kind == "text" and not column.time_form:
        return category_codes("", values, column, texts)[:, 0]
    is_gap = as_numpy(pc.is_null(values, nan_is_null=True).cast(pa.int8())) > 0
    if column.time_form:
        found = times.to_seconds(values, column.time_form, column.zone)
    elif is_text(values.type):
        found = numbers.parse_numbers(values, column.form, column.missing)[0]
    elif is_number(values.type):
        return float_rows("", values, replace(column, kind="number"), 0)[:, 0].astype(np.float64)
    else:
        found = np.full(len(values), np.nan)
    if is_text(values.type) and (unread := np.flatnonzero(np.isnan(found) & ~is_gap)).size:
        words = pa.array([*MISSING, "nan", "nat", *map(str.lower, column.missing)], values.type)
        cells = pc.utf8_lower(pc.utf8_trim_whitespace(values.take(unread)))
        is_gap[unread] = as_numpy(pc.is_in(cells, words).cast(pa.int8()))
    return np.where(np.isnan(found) & ~is_gap, np.inf, found)


def features_of(
    name: str, arrays: Iterable[Any], columns: list[Column], start: int, texts: dict[float, str]
) -> Array:
    """The columns side by side. The texts of any categories are added to `texts`."""
    parts = [
        category_codes(name, _with_names(values, column), column, texts)
        if column.kind == "category"
        else float_rows(name, values, column, start)
        for values, column in zip(arrays, columns, strict=True)
    ]
    if len(parts) > 1 and all(part.shape[1] == 1 for part in parts):  # faster than hstack
        parts = [np.ascontiguousarray(np.stack([part[:, 0] for part in parts]).T)]
    return np.hstack(parts) if len(parts) > 1 else parts[0]


def block_of(wanted: Wanted, name: str, batch: Any, start: int) -> Block:
    """From parsed rows. A column that they lack is null."""
    found: dict[float, str] = {}
    block: Block = {Role.TEXTS: found, Role.FEATURES: np.empty((len(batch), 0))}
    places = {key: index for index, key in enumerate(batch.schema.names)}

    def stored(column: Column) -> Any:
        if (key := column.stored_as or column.key) in places:
            return one_array(batch.column(places[key]))
        if not column.path or column.path[0] not in places:
            return pa.nulls(len(batch))
        return descend(name, one_array(batch.column(places[column.path[0]])), column)

    for key, columns in wanted.items():
        first = columns[0]
        if isinstance(key, Cells):
            block[key] = cells_of(stored(first), first, found)
        elif key is not Role.FEATURES and first.key + AS_JSON in places:
            block[key] = _from_json(name, key, batch[first.key + AS_JSON].to_pylist(), start)
        elif key is not Role.FEATURES:
            block[key] = side_values(name, key, stored(first), first, start)
        elif (rows := _as_tensor(batch, places, columns)) is not None:
            block[key] = rows
        else:
            block[key] = features_of(name, map(stored, columns), columns, start, found)
    return block


def _as_tensor(batch: Any, places: dict[str, int], columns: list[Column]) -> Array | None:
    """Floats in one go: a call for each column costs more than a small shard does."""
    keys = [c.stored_as or c.key for c in columns if c.kind == "number" and not c.missing]
    if len(keys) < len(columns) or not all(map(places.__contains__, keys)):
        return None
    some = batch.select([places[key] for key in keys])
    if not set(some.schema.types) <= {pa.float32(), pa.float64()}:
        return None
    return np.asarray(some.to_tensor(null_to_nan=True).to_numpy())


def _from_json(name: str, key: Key, texts: list[str], start: int) -> Array:
    values = list(map(json.loads, texts))
    if key is not Role.LABELS or not any(isinstance(value, list | dict) for value in values):
        return as_objects(values)
    try:
        rows = np.array(values, float).reshape(len(values), -1)
    except (ValueError, TypeError):
        raise MahalError(
            f"{name}: a label in or after row {start} is a list or an object.",
            "Give one integer or text per row, or a one-hot list.",
        ) from None
    return rows[:, 0] if rows.shape[1] == 1 else from_one_hot(name, rows, start)
