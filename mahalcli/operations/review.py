"""Rows as a person reads them, for the page of `scan` and `audit`."""

from dataclasses import replace
from typing import NamedTuple

from mahalcli.inputs.dataset import Chunk, Dataset
from mahalcli.model.scores import RowArrays
from mahalcli.schema import EncoderRecord, Schema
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
    """Adds every column of their chunk to some rows, as text."""
    if schema is None or schema.from_archive:
        return rows
    places = rows.row - chunk.start
    whole = {name: values.texts_at(places) for name, values in chunk.columns.items()}
    return replace(rows, kept={n: whole[n] for n in schema.by_name if n in whole} | rows.kept)
