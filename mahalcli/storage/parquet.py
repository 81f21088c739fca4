"""Rows as Parquet."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from mahalcli.errors import MahalError
from mahalcli.storage.columns import Column
from mahalcli.text import as_text

ROW_GROUP_VALUES = 2**21


def write_parquet(
    output: Any,
    header: list[Column],
    batches: Iterable[list[Column]],
    metadata: dict[str, str] | None = None,
    last_words: Callable[[], dict[str, str]] = dict,
) -> None:
    """Writes the batches. `last_words` gives metadata that is known only after the last row."""
    import pyarrow.parquet as pq

    groups = map(_table, _row_groups(header, batches))
    first = next(groups)
    with pq.ParquetWriter(output, first.schema.with_metadata(metadata or {})) as writer:
        writer.write_table(first)
        for table in groups:
            writer.write_table(_conforming(table, first.schema))
        writer.add_key_value_metadata(last_words())


def _row_groups(header: list[Column], batches: Iterable[list[Column]]) -> Iterator[list[Column]]:
    """Joins the batches into row groups. There is at least one, even without rows."""

    def joined(parts: list[list[Column]]) -> list[Column]:
        columns = zip(*parts, strict=True)
        return [c[0]._replace(values=np.concatenate([part.values for part in c])) for c in columns]

    waiting, values = [header], 0
    for columns in batches:
        size = sum(column.values.size for column in columns)
        if size and values >= ROW_GROUP_VALUES:
            yield joined(waiting)
            waiting, values = [], 0
        waiting.append(columns)
        values += size
    yield joined(waiting)


def _table(columns: list[Column]) -> Any:
    import pyarrow as pa

    def array(column: Column) -> Any:
        if column.options is not None:
            indices = pa.array(column.values, mask=column.values < 0)
            return pa.array(column.options.tolist()).take(indices)
        if column.values.ndim == 2:
            return pa.FixedSizeListArray.from_arrays(column.values.ravel(), column.values.shape[1])
        if column.values.dtype.hasobject:
            return _of_objects(column.values.tolist(), column.stored_type)
        return pa.array(column.values, from_pandas=True)  # NaN becomes null

    return pa.table({part.name: array(part) for column in columns for part in column.separate()})


def _of_objects(values: list[Any], kind: Any) -> Any:
    """Makes an Arrow array in the values' stored type, else in their own, else of text."""
    import pyarrow as pa

    kind = pa.from_numpy_dtype(kind) if isinstance(kind, np.dtype) else kind
    # A datetime has no nanoseconds, so such a time came as text with its zone, or as NumPy's.
    if getattr(kind, "tz", None) and kind.unit == "ns":
        return pa.array([value and str(value) for value in values], pa.string()).cast(kind)
    if any(isinstance(value, np.datetime64) for value in values):
        return pa.array(np.array(values, "M8[ns]"), kind, from_pandas=True)
    kinds = {type(value) for value in values if value is not None}
    if (bool in kinds and kind != pa.bool_()) or (float in kinds and kind == pa.int64()):
        kind = None  # a log's first lines had it, and pyarrow would convert without a word
    if len(kinds) < 2 or kinds == {int, float}:  # pyarrow would make 1.0 of true, without a word
        is_mixable = kinds & {list, dict} and kind is None  # in JSON, whose lists have no type
        truths = _booleans(values) if is_mixable else 0
        for attempt in (kind, None, pa.uint64()) if kinds == {int} else (kind, None):
            with suppress(pa.ArrowException, OverflowError, TypeError, UnicodeError):
                array = pa.array(values, attempt, from_pandas=True)
                is_exact = not truths or _booleans(array.to_pylist()) == truths
                if is_exact and "struct<>" not in str(array.type):  # which Parquet cannot hold
                    return array.cast(pa.string()) if array.type == pa.null() else array
    texts = [None if v is None else as_text(v).encode(errors="backslashreplace") for v in values]
    return pa.array(texts, pa.string())


def _booleans(value: Any) -> int:
    """How many there are, at any depth."""
    if isinstance(value, dict | list):
        return sum(map(_booleans, value.values() if isinstance(value, dict) else value))
    return isinstance(value, bool)


def _conforming(table: Any, schema: Any) -> Any:
    import pyarrow as pa

    for field, found in zip(schema, table.schema, strict=True):
        try:
            is_lossless = field.type == found.type or table[field.name].null_count == len(table)
            if not is_lossless and field.type != pa.string():
                both = pa.unify_schemas(
                    [pa.schema([field]), pa.schema([found])], promote_options="permissive"
                )
                if both.field(0).type != field.type:
                    raise pa.ArrowInvalid
            table = table.set_column(
                schema.get_field_index(field.name), field, table[field.name].cast(field.type)
            )
        except pa.ArrowException as error:
            raise MahalError(
                f"The column '{field.name}' changes from {field.type} to {found.type}, which one "
                "Parquet file cannot hold.",
                "Write JSON Lines or CSV.",
            ) from error
    return table
