"""What each column holds, judged from its type and a sample of the whole input."""

import json
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from mahalcli.arrays import epsilon_of
from mahalcli.errors import MahalError
from mahalcli.inputs.source import Request
from mahalcli.inputs.tables import cells, numbers, times
from mahalcli.inputs.tables.arrow.categories import as_text
from mahalcli.inputs.tables.arrow.floats import spark_sizes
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
    to_floats,
    without_axes_of_one,
)
from mahalcli.inputs.tables.cells import Kind
from mahalcli.inputs.tables.column import TIME_NAME, Column
from mahalcli.schema import FLAG, EncoderRecord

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


def _period(field: Any) -> str:
    """pandas stores a period as a number, which is not what it means."""
    about = field.metadata or {}
    if about.get(b"ARROW:extension:name") == b"pandas.period":
        return f"period:{json.loads(about[b'ARROW:extension:metadata'])['freq']}"
    return f"period:{field.type.freq}" if hasattr(field.type, "freq") else ""


def typed_columns(name: str, schema: Any, samples: list[Any], request: Request) -> list[Column]:
    """Of a file that has types, from a sample of each column."""
    indexes, classes = (schema.pandas_metadata or {}).get("index_columns", []), class_names(schema)
    columns = []
    for position, (field, stored) in enumerate(zip(schema, samples, strict=True)):
        for path, values in leaves(name, (field.name,), stored):
            column = replace(
                typed_column(position, path, values, request), is_index=field.name in indexes
            )
            if field.name in classes and is_number(values.type):
                column = replace(column, is_coded=True, value_names=classes[field.name])
            columns.append(
                replace(column, time_form=period) if (period := _period(field)) else column
            )
    return columns


def typed_column(position: int, path: tuple[str, ...], stored: Any, request: Request) -> Column:
    name, values = ".".join(path), plain(stored)
    if is_text(values.type):
        column = text_column(position, name, values, request)
        # Digits kept as text are a code, such as a postal one. Fractions and prices are not.
        is_code = column.kind == "number" and not (
            column.fractional or column.form or column.is_coded
        )
        if is_code:
            texts = tuple(filter(None, as_text(values)))
            column = replace(column, kind="text", texts=texts, sample=np.empty(0))
        return replace(column, path=path, stored_type=stored.type)
    kind, width, items = _kind(stored), 1, values
    if kind == "list" and is_spark_vector(values.type):
        sizes, items = spark_sizes(values), pc.list_flatten(pc.struct_field(values, "values"))
        width = int(next(filter(None, sizes), 0))
    elif kind == "list":
        lists = without_axes_of_one(values)
        width, items = int(next(filter(None, list_lengths(lists)), 0)), pc.list_flatten(lists)
    column = Column(position, name, kind, width=width, path=path, stored_type=stored.type)
    column = replace(column, stored=values, missing=request.missing, zone=request.timezone)
    if kind == "text":
        is_dated = times.is_typed_time(values.type)
        is_duration = types.is_temporal(values.type) and not is_dated
        texts = () if is_dated or is_duration else tuple(filter(None, as_text(values)))
        form = times.YEAR_FIRST if is_dated else ""
        return replace(column, texts=texts, time_form=form, is_duration=is_duration)
    if kind not in ("number", "list"):
        return column
    items = items[:1000] if kind == "list" else items
    sample = (
        text_column(0, None, items, request).sample if is_text(items.type) else to_floats(items)
    )
    epsilon = (
        epsilon_of(np.dtype(f"f{items.type.bit_width // 8}"))
        if types.is_floating(items.type)
        else 0.0
    )
    is_coded = types.is_boolean(values.type) or types.is_dictionary(stored.type)
    column = replace(column, sample=sample[~np.isnan(sample)], epsilon=epsilon, is_coded=is_coded)
    return _with_numeric_time(column, request)


def text_column(position: int, name: str | None, stored: Any, request: Request) -> Column:
    """From texts, which may spell numbers, times or lists."""
    column = Column(position, name, "number", epsilon=float(np.finfo(float).eps), stored=stored)
    column = replace(column, missing=request.missing, zone=request.timezone)
    with suppress(pa.ArrowInvalid):  # most columns of a wide table end here
        sample = to_floats(stored.cast(pa.float64()))
        if (
            not request.missing
            and (np.abs(sample[np.isfinite(sample)] * 1000 % 1 - 0.5) < 0.49).any()
        ):
            return _with_numeric_time(replace(column, sample=sample[~np.isnan(sample)]), request)
    every = pc.utf8_trim_whitespace(stored).drop_null().to_pylist()
    filled = [cell for cell in every if not (cells.is_missing(cell) or cell in request.missing)]
    kind = cells.kind_of(filled) if filled or not every else "empty"
    if kind == "text" or (kind == "number" and cells.are_codes(filled)):
        form = times.text_form(pa.array(filled))
        clocks = map(bool, map(times.CLOCK.fullmatch, filled))
        is_duration = not form and 2 * sum(clocks) > len(filled)
        column = replace(column, kind="text", texts=tuple(filled), epsilon=0.0)
        return _with_known_order(replace(column, time_form=form, is_duration=is_duration), request)
    if kind == "list":
        items = next(filter(None, map(cells.list_items, filled)))
        sample = numbers.parse_numbers(pa.array(items), numbers.PLAIN, ())[0]
        return replace(column, kind=kind, sample=sample, width=len(items))
    form = numbers.number_form(list(set(filled))) if kind == "number" else ""
    sample = numbers.parse_numbers(pa.array(filled, pa.string()), form, ())[0]
    sample = sample[~np.isnan(sample)]
    if not sample.size and any(cell.lower() != "nan" for cell in filled):
        sample = np.array([0.5])  # they are fractions, in a form that reading will refuse
    is_coded = bool(filled) and all(cell.lower() in cells.BOOLEANS for cell in filled)
    column = replace(column, kind=kind, sample=sample, form=form, is_coded=is_coded)
    return _with_numeric_time(column, request)


def _with_numeric_time(column: Column, request: Request) -> Column:
    is_named = TIME_NAME.fullmatch(column.key) or (request.by_time and column.key == request.by)
    if column.kind != "number" or not is_named:
        return column
    return replace(column, time_form=times.numeric_form(column.sample))


def _with_known_order(column: Column, request: Request) -> Column:
    """One day's file cannot show whether the day or the month comes first, but the model knows."""
    field = request.schema.by_name.get(column.key) if request.schema else None
    is_open = column.time_form in (times.EITHER_FIRST, times.YEAR_FIRST)
    if field and is_open and field.form in (times.DAY_FIRST, times.MONTH_FIRST):
        return replace(column, time_form=field.form)
    return column


def with_settled_forms(
    columns: list[Column], request: Request, has_semicolons: bool
) -> list[Column]:
    """What one column leaves open, the model or the table's other columns may show."""
    marks = {c.form[:1] or numbers.POINT for c in columns if c.fractional} - {numbers.EITHER}
    orders = {c.time_form for c in columns} & {times.DAY_FIRST, times.MONTH_FIRST}

    def settled(column: Column) -> Column:
        if column.time_form == times.EITHER_FIRST and len(orders) == 1:
            return replace(column, time_form=min(orders))
        field = request.schema.by_name.get(column.key) if request.schema else None
        known = field.form[:1] if field and field.kind == "number" and field.form != FLAG else ""
        if column.form.startswith(numbers.EITHER):
            texts, evident = as_text(column.stored), {known} if known else marks
            form = numbers.settled_form(column.form, texts, evident, has_semicolons)
            sample = numbers.parse_numbers(column.stored, form, column.missing)[0]
            return replace(column, form=form, sample=sample[~np.isnan(sample)])
        if not column.fractional and not column.form and marks == {numbers.COMMA}:
            if is_text(column.stored_type or pa.string()):
                return replace(column, form=numbers.COMMA)
            return column
        return column

    return list(map(settled, columns))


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
            items = text_column(
                0, None, pc.list_flatten(without_axes_of_one(values))[:1000], Request()
            )
            return "list" if items.kind == "number" and items.fractional else "other"
        return "list" if is_number(item) else "empty" if item == pa.null() else "other"
    if is_bytes(values.type):
        lengths = set(pc.binary_length(values).drop_null().to_pylist())
        return "opaque" if len(lengths) == 1 and min(lengths) > PACKED_BYTES else "text"
    if types.is_map(values.type):
        return "opaque" if types.is_floating(values.type.item_type) else "other"
    if types.is_struct(values.type):
        return "other"
    if values.type == pa.null():
        return "empty"
    return "text"
