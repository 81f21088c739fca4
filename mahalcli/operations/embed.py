"""Embed: an input's vectors beside its other columns, in a Parquet file."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain
from typing import NamedTuple, Unpack

from mahalcli.arrays import as_objects
from mahalcli.embedding.raw_inputs import RawInput, open_raw
from mahalcli.embedding.step import TEXT_ROWS, Embedding, encoder_for, layer_names
from mahalcli.engines.base import Engine
from mahalcli.engines.threads import Threads
from mahalcli.errors import MahalError, listed
from mahalcli.inputs.dataset import PathLike
from mahalcli.inputs.names import public_name
from mahalcli.inputs.options import Wanted
from mahalcli.inputs.tables.column import Column as InputColumn
from mahalcli.inputs.tables.guesses import named_labels
from mahalcli.inputs.tables.opening import own_columns
from mahalcli.inputs.tables.structure import as_numpy
from mahalcli.inputs.tables.typed_table import Selection, side_source
from mahalcli.operations.batch import Reading, check_keywords, read_options
from mahalcli.schema import LONG_TEXTS
from mahalcli.storage.atomic import check_output, open_output
from mahalcli.storage.columns import Column, with_kept
from mahalcli.storage.parquet import write_parquet
from mahalcli.training.totals import no_rows


class Embedded(NamedTuple):
    rows: int
    invalid: list[int]  # the rows with an empty text or an unreadable image
    encoder: str
    columns: dict[str, int]  # the width of each one that holds vectors
    source_column: str  # with the texts, or with the images' paths


def embed(
    source: PathLike,
    output: PathLike,
    *,
    layers: bool = False,
    engine: Engine | None = None,
    **reading: Unpack[Reading],
) -> Embedded:
    """Write the features of texts or images to a Parquet file, as `mahal embed` does."""
    name, source = public_name(output), public_name(source)
    if not name.lower().endswith((".parquet", ".pq")) and name != "-":
        raise MahalError(f"{name}: embeddings are written as Parquet.", "End it in .parquet.")
    check_keywords(reading)
    how, encoder = read_options(reading, Wanted(), source), reading.get("encoder")
    raws = [
        raw for raw in open_raw(source, how, reading.get("text"), None, True, True) if raw.column
    ]
    check_output(name, [raw.opened.name for raw in raws if raw.opened.name])
    if not (raws and raws[0].column):
        raise no_rows(source)
    tables = [raw.opened.contents for raw in raws]
    columns = [[c for c in own_columns(t, how) if len(c.path) == 1] for t in tables]
    for table, own in zip(tables, columns, strict=True):
        if {c.key for c in own} != {c.key for c in columns[0]}:
            raise MahalError(
                f"{table.name} has the columns {listed(own)}, but {tables[0].name} has "
                f"{listed(columns[0])}.",
                "Embed them in separate runs.",
            )
    loaded = encoder_for(raws[0].kind, os.fspath(encoder) if encoder else None, None, layers)
    embedding = Embedding(raws[0].column, loaded)
    progress = (engine or Threads()).progress("Embedding", sum(t.rows_estimate for t in tables))
    with open_output(name) as stream, progress as advance:
        stream.check_binary("parquet")
        batches = _rows(embedding, raws, columns, advance)
        about = {"mahal": embedding.record._replace(long_texts=None).to_json()}
        first = next(batches)
        header = [column._replace(values=column.values[:0]) for column in first]
        rows = chain([first], batches)
        write_parquet(
            stream, header, rows, about, lambda: {LONG_TEXTS: str(embedding.record.long_texts)}
        )
    embedding.warn()
    widths = dict(zip(layer_names(loaded), loaded.widths, strict=True))
    key = embedding.column.key
    return Embedded(embedding.rows, [*embedding.invalid], loaded.record.encoder, widths, key)


def _rows(
    embedding: Embedding,
    raws: list[RawInput],
    columns: list[list[InputColumn]],
    advance: Callable[[int], None],
) -> Iterator[list[Column]]:
    """The vectors, and then the input's own columns. Labels that are numbers stay numbers."""
    names, order = layer_names(embedding.encoder), [column.key for column in columns[0]]
    for (opened, _, text), own in zip(raws, columns, strict=True):
        table, embedding.column = opened.contents, text or embedding.column
        types = {c.key: side_source(table, c.key, c).stored_type for c in own}
        own = [replace(c, path=(f"input_{c.key}",)) if c.path[0] in names else c for c in own]
        labels = [c for c in named_labels(own) if c.is_written and c.is_whole and not c.form]
        numbers = {column.key: column for column in labels}
        selection = Selection({}, {column.key: column for column in own}, numbers)
        for batch in embedding.of(table, advance).read(None, TEXT_ROWS):
            found = selection.convert(table.name, batch, 0)
            kept = {key: found.others[key] for key in order}
            for key, values in found.columns.items():
                if not values.misfits:
                    kept[key] = as_objects(values.typed.cast("int64").to_pylist())
            vectors = [
                Column(
                    name, as_numpy(batch[name].flatten()).reshape(-1, batch[name].type.list_size)
                )
                for name in names
            ]
            yield with_kept(vectors, kept, types)
