"""What each column holds, judged from its type and a sample of the whole input."""

import json
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from mahalcli.arrays import epsilon_of
from mahalcli.inputs.options import ReadOptions, Wanted
from mahalcli.inputs.tables import times
from mahalcli.inputs.tables.cells import BOOLEANS, MISSING, Kind, are_codes, kind_of, list_items
from mahalcli.inputs.tables.column import BOOLEAN, Column, is_named
from mahalcli.inputs.tables.jsonl import AS_JSON
from mahalcli.inputs.tables.lookup import check_unique
from mahalcli.inputs.tables.numbers import (
    COMMA,
    EITHER,
    PLAIN,
    POINT,
    number_form,
    parse_numbers,
    settled_form,
)
from mahalcli.inputs.tables.sampling import TableSample
from mahalcli.inputs.tables.structure import (
    as_numpy,
    is_bytes,
    is_list,
    is_number,
    is_spark_vector,
    is_text,
    leaves,
    list_lengths,
    matches,
    plain,
    without_axes_of_one,
)
from mahalcli.inputs.tables.table import Table, class_names
from mahalcli.inputs.tables.values import numbers_of, seconds_of, text_hashes, texts_of
from mahalcli.inputs.tables.vectors import spark_sizes
from mahalcli.schema import PADDED, Schema
from mahalcli.stats.sampling import PROBED_ROWS

PACKED_BYTES = 32  # values that are all longer than a hash, and equally long, may be raw floats
TIME_WORDS = "date", "day", "time", "timestamp", "datetime", "ts", "at"
_ORDERS = times.DAY_FIRST, times.MONTH_FIRST
_PLAIN_NUMBER = r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+][0-9]+)?"


def columns_of(table: Table, sample: TableSample, how: ReadOptions, wanted: Wanted) -> list[Column]:
    """Types the columns of all the tables that are laid out like this one."""
    schema, constants, columns = sample.schema, dict(table.constants), []
    indexes, classes = (schema.pandas_metadata or {}).get("index_columns", []), class_names(schema)
    periods = {field.name: form for field in schema if (form := _period(field))}
    coded = {*table.coded, *classes, *(f.name for f in schema if types.is_dictionary(f.type))}
    if len(set(schema.names)) < len(schema):
        check_unique(table.name, [Column(0, name, (), "other") for name in schema.names])
    stored = (pair for pair in sample.columns.items() if not pair[0].endswith(AS_JSON))
    for position, (key, top) in enumerate(stored):
        for path, values in leaves(table.name, (key,), top):
            is_path = key in constants
            name = table.header[position] if table.header and not is_path else ".".join(path)
            is_top = len(path) == 1 and key in schema.names and schema.field(key).type != pa.null()
            column = Column(
                -1 if is_path else position,
                name,
                path,
                _kind(values),
                stored_type=schema.field(key).type if is_top else values.type,
                is_written=table.is_text or is_path,
                is_index=key in indexes,
                is_coded=key in coded or types.is_boolean(values.type),
                value_names=classes.get(key, ()) if is_number(plain(values).type) else (),
                missing=how.missing,
                zone=how.timezone or "",
                total=sample.rows,
            )
            if key in periods:
                column = replace(column, kind="time", form=periods[key])
            columns.append((_typed(column, plain(values), wanted), plain(values)))
    has_semicolons = getattr(table.layout, "delimiter", "") == ";"
    return _with_settled_forms(columns, wanted.schema, has_semicolons)


def _period(field: Any) -> str:
    """pandas stores a period as a number, which is not what it means."""
    about = field.metadata or {}
    if about.get(b"ARROW:extension:name") == b"pandas.period":
        return f"period:{json.loads(about[b'ARROW:extension:metadata'])['freq']}"
    return f"period:{field.type.freq}" if hasattr(field.type, "freq") else ""


def _kind(stored: Any) -> Kind:
    values = plain(stored)
    kind = values.type
    if is_number(kind) or kind == pa.null():
        return "number" if is_number(kind) else "empty"
    if is_spark_vector(kind):
        return "list"
    if is_list(kind):
        item = without_axes_of_one(values).type.value_type
        if is_list(item) or sum(n > 1 for n in getattr(stored.type, "shape", ())) > 1:
            return "nested"
        if is_text(item):  # an encoder's decimals often reach JSON as strings, but so do tokens
            items = plain(pc.list_flatten(without_axes_of_one(values))[:1000])
            return (
                "list" if 2 * matches(items, r"-?[0-9]*\.[0-9].*").sum() > len(items) else "other"
            )
        return "list" if is_number(item) else "empty" if item == pa.null() else "other"
    if is_bytes(kind):
        lengths = set(pc.binary_length(values).drop_null().to_pylist())
        return "opaque" if len(lengths) == 1 and min(lengths) > PACKED_BYTES else "text"
    if types.is_timestamp(kind) or types.is_date(kind):
        return "time"
    return "text" if is_text(kind) or types.is_time(kind) else "other"


def _typed(column: Column, values: Any, wanted: Wanted) -> Column:
    if column.kind == "list":
        return _with_items(column, values)
    if is_text(values.type):
        column = _as_spelt(column, values)
    elif types.is_floating(values.type):
        column = replace(column, epsilon=epsilon_of(np.dtype(f"f{values.type.bit_width // 8}")))
    elif types.is_boolean(values.type):
        column = replace(column, form=BOOLEAN)
    if column.kind == "time":
        return replace(column, form=column.form or times.YEAR_FIRST)
    if column.kind != "number":
        return column
    column = _with_sample(column, values)
    by = wanted.by
    is_asked = by and by.holds_times and (by.column or "").lower() == column.key.lower()
    is_time = is_asked or is_named(column.name, *TIME_WORDS)
    if is_time and (form := times.numeric_form(column.filled)):
        return replace(column, kind="time", form=form)
    # Digits kept as text are a code, such as a postal one. A float would round a long id.
    is_digits = is_text(values.type) and not (column.is_written or column.form)
    is_long = not types.is_floating(values.type) and (np.abs(column.filled) >= 2**53).any()
    is_long = is_long and matches(values.cast(pa.string()), "-?[0-9]{16,}").any()
    return replace(column, kind="text") if column.is_whole and (is_digits or is_long) else column


def _with_items(column: Column, lists: Any) -> Column:
    if is_spark_vector(lists.type):
        sizes, items = spark_sizes(lists), pc.list_flatten(pc.struct_field(lists, "values"))
    else:
        lists = without_axes_of_one(lists)
        sizes, items = list_lengths(lists), pc.list_flatten(lists)
    is_float = types.is_floating(items.type)
    return replace(
        column,
        width=int(next(filter(None, sizes), 0)),
        sample=numbers_of(plain(items[:1000]), column)[0],
        epsilon=epsilon_of(np.dtype(f"f{items.type.bit_width // 8}")) if is_float else 0.0,
    )


def _as_spelt(column: Column, values: Any) -> Column:
    """Types a column of texts, which may spell numbers, times or lists."""
    column = replace(column, epsilon=float(np.finfo(float).eps))
    cells = pc.utf8_trim_whitespace(values.drop_null())
    is_gap = pc.is_in(pc.utf8_lower(cells), pa.array(MISSING, cells.type))
    cells = cells.filter(pc.invert(pc.or_(is_gap, _is_among(cells, column.missing))))
    if len(cells) and matches(cells, _PLAIN_NUMBER).all():
        is_grouped = matches(cells, r"-?[1-9][0-9]{0,2}\.[0-9]{3}")  # or are these thousands?
        if not is_grouped.any() or matches(cells, r".*\.([0-9]{1,2}|[0-9]{4,})").any():
            return replace(column, kind="number")  # as most columns of a wide table are
    filled = cells.to_pylist()
    kind = kind_of(filled) if filled or not len(values) else "empty"
    if kind == "text" or (kind == "number" and are_codes(filled)):
        widths = {len(cell) if cell.isdecimal() else 0 for cell in filled}
        padded = f"{PADDED}{max(widths)}" if len(widths) == 1 and max(widths) else ""
        form = times.text_form(cells)
        return replace(column, kind="time" if form else "text", form=form or padded, epsilon=0.0)
    if kind == "list":
        items = next(filter(None, map(list_items, filled)))
        sample = parse_numbers(pa.array(items), PLAIN, ())[0]
        return replace(column, kind=kind, sample=sample, width=len(items))
    distinct = set(filled)
    if distinct and {cell.lower() for cell in distinct} <= set(BOOLEANS):
        return replace(column, kind=kind, form=BOOLEAN, is_coded=True)
    return replace(column, kind=kind, form=number_form(list(distinct)) if kind == "number" else "")


def _is_among(cells: Any, words: tuple[str, ...]) -> Any:
    return pc.is_in(cells, pa.array(words, cells.type))


def _with_sample(column: Column, values: Any) -> Column:
    if column.kind == "text":
        texts = texts_of(values, column)
        some = texts.drop_null()
        some = some.take(np.arange(0, len(some), len(some) // PROBED_ROWS + 1))
        # Hashes agree between tables, and 52 bits are exact in a float.
        hashes = np.append(text_hashes(texts.dictionary) >> np.uint64(12), np.nan)
        sample = hashes[as_numpy(texts.indices.fill_null(-1))]
        return replace(column, sample=sample, texts=tuple(some.to_pylist()))
    if column.kind == "time":
        example = (
            tuple(map(str, values.drop_null()[:1].to_pylist())) if is_text(values.type) else ()
        )
        return replace(column, sample=seconds_of(values, column)[0], texts=example)
    if column.kind != "number":
        return column
    sample, misfits = numbers_of(values, column)
    sample = sample.astype(np.float64)
    sample[misfits] = np.inf  # which is neither a gap nor a value
    return replace(column, sample=sample)


def _with_settled_forms(
    pairs: list[tuple[Column, Any]], model: Schema | None, has_semicolons: bool
) -> list[Column]:
    """What one column leaves open, the model or the table's other columns may show."""
    numbers = [column for column, _ in pairs if column.kind == "number"]
    marks = {column.form[:1] or POINT for column in numbers if column.fractional} - {EITHER}
    orders = {column.form for column, _ in pairs} & {times.DAY_FIRST, times.MONTH_FIRST}
    settled = []
    for column, values in pairs:
        known, form = model.by_name.get(column.key) if model else None, column.form
        if form in (times.EITHER_FIRST, times.YEAR_FIRST) and known and known.form in _ORDERS:
            form = known.form
        elif form == times.EITHER_FIRST:
            form = min(orders) if len(orders) == 1 else form
        elif form.startswith(EITHER):
            evident = {known.form[0]} if known and known.form[:1] in (POINT, COMMA) else marks
            form = settled_form(form, values.drop_null().to_pylist(), evident, has_semicolons)
        elif column.is_whole and not form and marks == {COMMA}:
            form = COMMA
        is_sampled = column.kind == "number" and form == column.form
        column = replace(column, form=form)
        column = column if is_sampled else _with_sample(column, values)
        if column.kind == "time":
            column = replace(column, own_zone=times.zone_of(values, form))
        settled.append(column)
    return settled


def merged(layouts: list[list[Column]]) -> list[Column]:
    """The first layout's columns, with the samples of all, so that their roles suit every shard."""
    columns = {column.key: column for column in layouts[0]}
    for other in (c for layout in layouts[1:] for c in layout if c.key in columns):
        first = columns[other.key]
        if first.kind == other.kind:
            sample, total = np.r_[first.sample, other.sample], first.total + other.total
            columns[other.key] = replace(first, sample=sample, total=total)
        elif first.is_blank or other.kind == "text":  # which holds any value
            columns[other.key] = replace(other, position=max(first.position, other.position))
    return list(columns.values())


def with_one_date_order(layouts: dict[Any, list[Column]]) -> dict[Any, list[Column]]:
    """1/20/2026 in one file settles 2/3/2026 in another."""
    orders = {c.key: c.form for columns in layouts.values() for c in columns if c.form in _ORDERS}

    def settled(column: Column) -> Column:
        is_open = column.form == times.EITHER_FIRST and column.key in orders
        return replace(column, form=orders[column.key]) if is_open else column

    return {layout: list(map(settled, columns)) for layout, columns in layouts.items()}
