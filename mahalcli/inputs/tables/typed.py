"""What the formats with Arrow's types share: Parquet, Feather, frames and databases."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from mahalcli.inputs.source import Request
from mahalcli.inputs.tables.arrow.structure import is_vector_type, plain
from mahalcli.inputs.tables.column import Column, draws_for
from mahalcli.inputs.tables.column_types import class_names, typed_columns, with_settled_forms
from mahalcli.inputs.tables.table import FEWEST_SAMPLED, Shape, sample_rows, shape_like

CELL_BYTES = 16  # as if it were text, so that a table's sample is alike in every format


def typed_shape(
    name: str, schema: Any, request: Request, like: Any, coded: Iterable[str] = ()
) -> Shape:
    """`coded` are columns that were written as dictionaries."""
    layout = schema, class_names(schema), set(coded)
    describe = partial(_columns, name, schema, request, layout[2])
    return shape_like(like, layout) or Shape(
        layout, describe, sample_rows(CELL_BYTES * len(schema))
    )


def _columns(
    name: str, schema: Any, request: Request, coded: set[str], parts: list[Any]
) -> list[Column]:
    samples = [
        _joined([piece for part in parts for piece in part[j]], field.type)
        for j, field in enumerate(schema)
    ]
    columns = typed_columns(name, schema, samples, request)
    coded |= {field.name for field in schema if pa.types.is_dictionary(field.type)}
    columns = [
        replace(c, is_coded=True) if c.key in coded and c.kind == "number" else c for c in columns
    ]
    columns = [
        replace(c, stored_type=schema.field(c.position).type) if len(c.path) == 1 else c
        for c in columns
    ]
    return with_settled_forms(columns, request, has_semicolons=False)


def _joined(pieces: list[Any], kind: Any) -> Any:
    return pa.concat_arrays(pieces) if pieces else pa.nulls(0, kind)


def sample_of_batches(
    batches: Callable[[], Iterable[Any]], schema: Any, rows: int, count: int
) -> tuple[list[list[Any]], int]:
    """Pieces of each column, with about `count` of the rows. Vectors need only their first few."""
    pieces: list[list[Any]] = [[] for _ in schema]
    start = 0
    for batch in batches():
        places = pa.array(np.flatnonzero(draws_for(start, len(batch)) * rows < count))
        start += len(batch)
        for own, values in zip(pieces, batch.columns, strict=True):
            if not is_vector_type(values.type):
                own.append(plain(values).take(places))
            elif sum(len(piece) - piece.null_count for piece in own) < min(count, FEWEST_SAMPLED):
                some = values if isinstance(values, pa.ExtensionArray) else plain(values)
                own.append(
                    some[: min(count, FEWEST_SAMPLED)]
                    if not some.null_count
                    else some.drop_null()[:count]
                )
    return pieces, rows
