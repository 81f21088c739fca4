"""One sample of tables that are laid out alike. It is the same however the rows are stored."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mahalcli.arrays import Array
from mahalcli.errors import hold_warnings
from mahalcli.inputs.tables.frames import column_of
from mahalcli.inputs.tables.structure import is_vector_type, one_batch, with_plain_types
from mahalcli.inputs.tables.table import STAGED_ROWS, Table
from mahalcli.stats.sampling import PROBED_ROWS, SAMPLED_ROWS, sampling_priority

SAMPLE_CELLS = 2**19
MOST_READ_CELLS = 2**25  # of a larger input, only parts are read
MOST_READ_FILES = 200


class TableSample(NamedTuple):
    schema: Any  # of the first batch, for its metadata
    columns: dict[str, Any]  # Arrow arrays. Those of plain values have the same rows
    rows: int  # in all the tables, roughly


def sample_of(tables: list[Table], only_first_rows: bool) -> TableSample:
    total = sum(table.rows or table.rows_estimate for table in tables)
    with hold_warnings():  # they come again when the rows are read
        first = next(tables[0].batches(None, PROBED_ROWS, skims=True))
        size = int(np.clip(SAMPLE_CELLS // (first.num_columns or 1), PROBED_ROWS, SAMPLED_ROWS))
        vectors = {
            field.name: _first_vectors(tables, field.name)
            for field in first.schema
            if is_vector_type(field.type)
        }
        plain = [name for name in first.schema.names if name not in vectors]
        if only_first_rows:
            batches = (b for t in tables for b in t.batches(plain, size, skims=True))
            parts = list(_leading(batches, size))
        else:
            is_large = total * len(plain) > MOST_READ_CELLS
            parts = _drawn(_all_over(tables, plain, is_large), size)
    columns = _joined([first.slice(0, 0), *parts])
    return TableSample(first.schema, columns | vectors, total)


def _first_vectors(tables: list[Table], name: str) -> Any:
    """A log may open with failed requests, which say nothing of the width."""
    values = pa.nulls(0)
    for batch in (b for table in tables for b in table.read([name], PROBED_ROWS)):
        values = batch.column(name) if name in batch.schema.names else values
        if values.null_count < len(values):
            return values[pc.index(values.is_valid(), True).as_py() :][:PROBED_ROWS]
    return values[:PROBED_ROWS]


def _leading(batches: Iterable[Any], rows: int) -> Iterator[Any]:
    for batch in batches:
        yield batch.slice(0, rows)
        if (rows := rows - len(batch)) <= 0:
            return


def _all_over(tables: list[Table], names: list[str], is_large: bool) -> Iterator[Any]:
    for table in tables[:: 1 if tables[0].is_staged else -(-len(tables) // MOST_READ_FILES)]:
        yield from table.batches(names, STAGED_ROWS, skims=is_large)


def _drawn(batches: Iterable[Any], size: int) -> list[Any]:
    """The rows with the lowest draws. A batch that gives none still shows its columns."""
    kept: list[tuple[Array, Any]] = []
    start, held, bar = 0, 0, 1.0
    for batch in chain(joined_batches(batches, STAGED_ROWS), [None]):
        if batch is not None:
            draws = sampling_priority(np.arange(start, start := start + len(batch)))
            kept.append((draws[draws < bar], _rows(batch, draws < bar)))
            held += len(kept[-1][0])
        if held > (size if batch is None else 4 * size):
            bar, held = np.partition(np.concatenate([own for own, _ in kept]), size)[size], size
            kept = [(own[own < bar], _rows(some, own < bar)) for own, some in kept]
    return [some for _, some in kept]


def _rows(batch: Any, mask: Array) -> Any:
    return with_plain_types(batch).take(np.flatnonzero(mask))


def joined_batches(batches: Iterable[Any], size: int) -> Iterator[Any]:
    """Small batches of one schema as one, since a step costs nearly as much for a few rows."""
    waiting: list[Any] = []
    rows = 0
    for batch in batches:
        if waiting and (rows + len(batch) > size or not batch.schema.equals(waiting[0].schema)):
            yield one_batch(waiting)
            waiting, rows = [], 0
        waiting.append(batch)
        rows += len(batch)
    if waiting:
        yield one_batch(waiting)


def _joined(parts: list[Any]) -> dict[str, Any]:
    """A column that a part lacks is null there. One of several types becomes text."""
    named = [dict(zip(part.schema.names, part.columns, strict=True)) for part in parts]
    columns = {}
    for name in dict.fromkeys(name for part in named for name in part):
        pieces = [own.get(name, pa.nulls(len(p))) for own, p in zip(named, parts, strict=True)]
        kinds = {piece.type for piece in pieces if len(piece)} - {pa.null()}
        if len(kinds) > 1 or any(piece.type not in kinds for piece in pieces if len(piece)):
            columns[name] = column_of([v for piece in pieces for v in piece.to_pylist()])
        else:
            columns[name] = pa.concat_arrays([p for p in pieces if len(p)] or pieces[:1])
    return columns
