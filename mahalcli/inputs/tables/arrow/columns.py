"""What each column holds, judged from its type and its first values."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from mahalcli.arrays import epsilon_of
from mahalcli.errors import MahalError
from mahalcli.inputs.tables.arrow.categories import as_text
from mahalcli.inputs.tables.arrow.structure import (
    as_record,
    is_bytes,
    is_list,
    is_number,
    is_spark_vector,
    is_text,
    leaves,
    list_lengths,
    plain,
    without_axes_of_one,
)
from mahalcli.inputs.tables.arrow.values import spark_sizes, to_floats
from mahalcli.inputs.tables.cells import Kind
from mahalcli.inputs.tables.column import Column, text_column
from mahalcli.schema import EncoderRecord

SPARK_SCHEMA = b"org.apache.spark.sql.parquet.row.metadata"
PACKED_BYTES = 32  # values that are all longer than a hash, and equally long, may be raw floats


def recorded_encoder(name: str, schema: Any) -> EncoderRecord | None:
    """As `mahal embed` writes it."""
    if (text := (schema.metadata or {}).get(b"mahal")) is None:
        return None
    try:
        return EncoderRecord.from_json(text)
    except (ValueError, TypeError) as error:
        raise MahalError(
            f"{name}: its record of the encoder is damaged.", "Embed again."
        ) from error


def class_names(schema: Any) -> dict[str, tuple[str, ...]]:
    """Hugging Face and Spark store a column of classes as codes, and their names beside it."""
    names = {}
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        for key, about in json.loads(schema.metadata[b"huggingface"])["info"]["features"].items():
            if isinstance(about, dict) and about.get("_type") == "ClassLabel":
                names[key] = about["names"]
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        for field in json.loads(schema.metadata[SPARK_SCHEMA])["fields"]:
            names[field["name"]] = field["metadata"].get("ml_attr", {}).get("vals")
    return {key: tuple(map(str, values)) for key, values in names.items() if values}


def describe_all(name: str, named: Iterable[tuple[str, Any]], schema: Any) -> list[Column]:
    """From each column's name and first values."""
    indexes, classes = (schema.pandas_metadata or {}).get("index_columns", []), class_names(schema)
    columns = []
    for position, (key, stored) in enumerate(named):
        for path, values in leaves(name, (key,), stored):
            column = replace(describe(position, path, values), is_index=key in indexes)
            if key in classes and is_number(values.type):
                column = replace(column, is_coded=True, value_names=classes[key])
            columns.append(column)
    return columns


def describe(position: int, path: tuple[str, ...], stored: Any) -> Column:
    """From a column's first values."""
    name, values = ".".join(path), plain(stored)
    if is_text(values.type):
        column = _of_text(values, position, name)
        # Digits kept as text are a code, such as a postal one. Fractions are not.
        if column.kind == "number" and not column.fractional:
            column = Column(position, name, "text", texts=tuple(filter(None, as_text(values))))
        return replace(column, path=path, stored_type=stored.type)
    kind, width, items = _kind(stored), 1, values
    if kind == "list" and is_spark_vector(values.type):
        sizes, items = spark_sizes(values), pc.list_flatten(pc.struct_field(values, "values"))
        width = int(next(filter(None, sizes), 0))
    elif kind == "list":
        lists = without_axes_of_one(values)
        width, items = int(next(filter(None, list_lengths(lists)), 0)), pc.list_flatten(lists)
    sample, epsilon = np.empty(0), 0.0
    if kind in ("number", "list"):
        first = items[:1000]
        sample = _of_text(first).sample if is_text(first.type) else to_floats(first)
        if types.is_floating(items.type):
            epsilon = epsilon_of(np.dtype(f"f{items.type.bit_width // 8}"))
    is_coded = types.is_boolean(values.type) or types.is_dictionary(stored.type)
    return Column(
        position, name, kind, sample, width, epsilon, path, stored.type, is_coded=is_coded
    )


def _of_text(cells: Any, position: int = 0, name: str | None = None) -> Column:
    return text_column(position, name, [cell.strip() for cell in cells.drop_null().to_pylist()])


def _kind(stored: Any) -> Kind:
    values = plain(stored)
    if is_number(values.type):
        return "number"
    if is_spark_vector(values.type):
        return "list"
    if is_list(values.type):
        item = without_axes_of_one(values).type.value_type
        if is_list(item) or sum(n > 1 for n in getattr(stored.type, "shape", ())) > 1:
            return "nested"
        if types.is_struct(item) and as_record(values) is None:
            return "opaque" if any(is_list(field.type) for field in item) else "other"
        if is_text(item):  # an encoder's decimals often reach JSON as strings, but so do tokens
            items = _of_text(pc.list_flatten(without_axes_of_one(values))[:1000])
            return "list" if items.kind == "number" and items.fractional else "other"
        return "list" if is_number(item) else "empty" if item == pa.null() else "other"
    if is_bytes(values.type):
        lengths = set(pc.binary_length(values).drop_null().to_pylist())
        return "opaque" if len(lengths) == 1 and min(lengths) > PACKED_BYTES else "text"
    if types.is_map(values.type):
        return "opaque" if types.is_floating(values.type.item_type) else "other"
    return (
        "other" if types.is_struct(values.type) else "empty" if values.type == pa.null() else "text"
    )
