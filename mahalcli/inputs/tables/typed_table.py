"""A table whose columns have their types and roles, and the rows that it gives."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from mahalcli.arrays import Array, as_objects
from mahalcli.errors import MahalError
from mahalcli.inputs.arrays.shapes import from_one_hot, python_values
from mahalcli.inputs.source import HEADER_HINT, Misfit, Role, SideKey, Source
from mahalcli.inputs.tables.column import Column
from mahalcli.inputs.tables.jsonl import AS_JSON
from mahalcli.inputs.tables.numbers import COMMA
from mahalcli.inputs.tables.structure import as_numpy, descend, is_number, is_text, plain, to_floats
from mahalcli.inputs.tables.table import Table
from mahalcli.inputs.tables.values import Values, as_strings, named_codes, typed_values
from mahalcli.inputs.tables.vectors import not_numbers, vectors_of
from mahalcli.schema import category_code


class Converted(NamedTuple):
    """Some rows of a table."""

    features: Array
    others: dict[SideKey, Array]
    texts: dict[float, str]  # of the category codes among the features
    columns: dict[str, Values]
    misfits: tuple[Misfit, ...]  # among the features, where they are NaN


@dataclass(frozen=True, eq=False)
class Selection:
    """The columns that are taken from tables of one layout."""

    features: dict[str, Column]  # in the model's order, under the model's names
    side: dict[SideKey, Column]
    columns: dict[str, Column]  # all that are no vectors, also under the model's names

    @cached_property
    def stored_names(self) -> set[str]:
        every = *self.features.values(), *self.side.values(), *self.columns.values()
        return {column.path[0] for column in every}

    def convert(self, name: str, batch: Any, start: int) -> Converted:
        """Types and splits a batch. `start` is its first row's number, for messages."""
        places = {key: index for index, key in enumerate(batch.schema.names)}

        def stored(column: Column) -> Any:
            if column.path[0] not in places:
                return pa.nulls(len(batch))
            return descend(name, batch.column(places[column.path[0]]), column.path)

        others = {}
        for key, column in self.side.items():
            if column.key + AS_JSON in places and column.kind != "list":
                texts = batch.column(places[column.key + AS_JSON]).to_pylist()
                others[key] = as_objects(list(map(json.loads, texts)))
            else:
                others[key] = side_values(name, key, stored(column), column, start)
        columns = {
            key: typed_values(stored(column), column) for key, column in self.columns.items()
        }
        found = Converted(np.empty((len(batch), 0)), others, {}, columns, ())
        if (floats := self._as_tensor(batch, places)) is not None:
            return found._replace(features=floats)
        parts, misfits = [], list[Misfit]()
        for key, column in self.features.items():
            if column.kind == "list":
                parts.append(vectors_of(name, stored(column), column, start))
                continue
            # Without a header, a feature's number may be another column's position.
            is_typed = key in columns and self.columns[key].path == column.path
            values = columns[key] if is_typed else typed_values(stored(column), column)
            if values.kind == "other":
                raise not_numbers(name, column)
            parts.append(_as_feature(values, found.texts)[:, None])
            misfits += (Misfit(row, key, text) for row, text in values.misfits.items())
        if len(parts) > 1 and all(part.shape[1] == 1 for part in parts):  # faster than hstack
            parts = [np.ascontiguousarray(np.stack([part[:, 0] for part in parts]).T)]
        features = np.hstack(parts) if len(parts) > 1 else parts[0] if parts else found.features
        return found._replace(features=features, misfits=tuple(sorted(misfits)))

    def _as_tensor(self, batch: Any, places: dict[str, int]) -> Array | None:
        """Floats in one go: a call for each column costs more than a small shard does."""
        columns = self.features.values()
        keys = [c.path[0] for c in columns if c.kind == "number" and not c.missing]
        if not keys or len(keys) < len(columns) or not places.keys() >= set(keys):
            return None
        some = batch.select([places[key] for key in keys])
        if not set(some.schema.types) <= {pa.float32(), pa.float64()}:
            return None
        return np.asarray(some.to_tensor(null_to_nan=True).to_numpy())


def _as_feature(values: Values, texts: dict[float, str]) -> Array:
    """A model takes a category as its code. The codes' texts are added to `texts`."""
    if values.kind != "text":
        return values.numbers
    known = values.typed.dictionary.to_pylist()
    codes = list(map(category_code, known))
    texts.update(zip(codes, known, strict=True))
    return np.asarray(np.array([*codes, np.nan])[values.codes])


class TypedTable(NamedTuple):
    table: Table
    selection: Selection


def source_of(table: Table, key: SideKey, selection: Selection, **facts: Any) -> Source:
    """The features, or one side column, to be read alone."""
    own = Selection(selection.features, {}, {})
    if key is not Role.FEATURES:
        own = Selection({}, {key: selection.side[key]}, {})
    facts.setdefault("from_text", table.is_text)
    return Source(
        table.name,
        partial(_blocks, table, own, key),
        table.rows,
        table.rows_estimate,
        text_epsilon=table.epsilon,
        encoder=table.encoder,
        **facts,
    )


def _blocks(table: Table, own: Selection, key: SideKey, size: int, start: int) -> Iterator[Array]:
    for batch in filter(len, table.batches(own.stored_names, size)):
        found = own.convert(table.name, batch, start)
        yield found.features if key is Role.FEATURES else found.others[key]
        start += len(batch)


def side_source(table: Table, key: SideKey, column: Column) -> Source:
    if key is Role.LABELS and column.kind in ("nested", "other"):
        raise MahalError(
            f"{table.name}: {column} does not hold one label per row.",
            "Name a column of integers or text with --labels-key.",
        )
    # A record or a list of JSON may hold more elsewhere than its sample does.
    is_plain = str(column.stored_type) in ("int64", "double", "bool", "string")
    is_typed = not column.is_written and (is_plain or not table.is_slow)
    return source_of(
        table,
        key,
        Selection({}, {key: column.without_sample}, {}),
        length_hint="" if column.name else HEADER_HINT,
        stored_type=column.stored_type if is_typed else None,
        from_text=column.is_written,
    )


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
    """Converts texts without nulls to Python strings, making each distinct one only once."""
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
