"""Rows as a person reads them, for the page of `scan` and `audit`."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mahalcli.arrays import Array, as_objects
from mahalcli.inputs.dataset import Chunk, Dataset
from mahalcli.model.scores import RowArrays
from mahalcli.schema import EncoderRecord, Schema
from mahalcli.stats.calendar import cell_text
from mahalcli.training.passes import R

REVIEWED_ROWS = 100


class Review(NamedTuple):
    name: str  # of the input
    rows: RowArrays  # the strangest first, with all their columns as kept ones
    total: int
    encoder: EncoderRecord | None

    @classmethod
    def of(cls, data: Dataset, rows: RowArrays, total: int) -> "Review":
        return cls(data.name, rows.select(slice(REVIEWED_ROWS)), total, data.encoder)


def with_all_columns(rows: R, chunk: Chunk, schema: Schema | None) -> R:
    """Some rows of a chunk that was read with its watched columns."""
    if schema is None or schema.from_archive:
        return rows
    columns = chunk.cells
    if not schema.names("vector"):
        names = (field.name for field in schema.features)
        columns |= dict(zip(names, chunk.features.T, strict=True))

    def texts(name: str, is_time: bool) -> Array:
        cells = columns.get(name, np.full(len(chunk.features), np.nan))[rows.row - chunk.start]
        return as_objects([cell_text(cell, chunk.texts, is_time) for cell in cells.tolist()])

    plain = [field for field in schema.fields if field.role != "vector"]
    whole = {field.name: texts(field.name, field.kind == "time") for field in plain}
    return replace(rows, kept=whole | rows.kept)
