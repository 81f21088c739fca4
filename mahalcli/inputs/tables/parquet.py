"""Parquet files, streamed through pyarrow."""

import base64
import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from mahalcli.arrays import blocks
from mahalcli.inputs.file import File, reporting_damage
from mahalcli.inputs.location import REQUEST_BYTES, is_url, open_bytes
from mahalcli.inputs.options import ReadOptions
from mahalcli.inputs.tables.table import ARROW_ERRORS, Stage, Table, empty_batch, typed_table
from mahalcli.schema import LONG_TEXTS

SKIMMED_GROUPS = 16
# pyarrow holds a few megabytes of pages for each column that it has open.
OPEN_COLUMNS = 32
LARGE_GROUP = 2**27  # bytes, from which that adds up


@contextmanager
def _open(file: File) -> Iterator[Any]:
    problem = f"the Parquet file is damaged or truncated at {file.size:,} bytes"
    with file.reading() as path, reporting_damage(file.name, problem, *ARROW_ERRORS):
        is_remote = is_url(path)
        with open_bytes(path, file.size, 0) if is_remote else pa.OSFile(os.fsencode(path)) as raw:
            size = REQUEST_BYTES if is_remote else 2**16  # or a whole row group is read at once
            yield pq.ParquetFile(
                raw, buffer_size=size, pre_buffer=False, page_checksum_verification=True
            )


def open_file(file: File, how: ReadOptions, previous: object) -> Table:
    with _open(file) as parquet:
        schema, rows = parquet.schema_arrow, parquet.metadata.num_rows
        about = parquet.metadata.metadata or {}
    read, coded = partial(_batches, file, False), _dictionaries_in(about.get(b"ARROW:schema"))
    skim = partial(_batches, file, True)
    table = typed_table(file.name, schema, read, rows, coded=coded, skim=skim)
    # This count is known only once all the rows were written.
    if table.encoder and (count := about.get(LONG_TEXTS.encode(), b"")).isdigit():
        return replace(table, encoder=table.encoder._replace(long_texts=int(count)))
    return table


@lru_cache(maxsize=1)  # for a run of small shards
def _dictionaries_in(written: bytes | None) -> frozenset[str]:
    """pyarrow reads a dictionary of numbers back as plain numbers."""
    schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(written))) if written else ()
    return frozenset(field.name for field in schema if pa.types.is_dictionary(field.type))


def _batches(file: File, skims: bool, columns: Collection[str] | None, size: int) -> Iterator[Any]:
    """Yields the rows in batches. With `skims`, it yields only the first of some row groups."""
    with _open(file) as parquet:
        schema, groups = parquet.schema_arrow, range(parquet.num_row_groups)
        needed = set(schema.names if columns is None else columns)
        names = [name for name in schema.names if name in needed]
        if not parquet.metadata.num_rows:
            yield empty_batch(schema)
        # A row group at a time: over a whole file, pyarrow keeps what it has read.
        for group in groups[:: len(groups) // SKIMMED_GROUPS + 1 if skims else 1]:
            read = partial(parquet.iter_batches, size, [group], use_threads=False)
            is_large = parquet.metadata.row_group(group).total_byte_size > LARGE_GROUP
            if is_large and len(names) > 2 * OPEN_COLUMNS:
                yield from _by_way_of_disk(read, names, skims)
            else:
                yield from islice(read(names), 1 if skims else None)


def _by_way_of_disk(read: Callable[..., Any], names: list[str], is_short: bool) -> Iterator[Any]:
    """A row group's columns, read a few at a time and then put side by side again."""
    stage, parts = Stage(), []
    for span in blocks(len(names), OPEN_COLUMNS):
        places = list(map(stage.add, islice(read(names[span]), 1 if is_short else None)))
        parts.append(stage.read(places))
    for batches in zip(*parts, strict=True):
        yield pa.record_batch([column for batch in batches for column in batch.columns], names)
