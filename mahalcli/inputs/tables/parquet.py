"""Parquet files, streamed through pyarrow."""

import base64
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mahalcli.arrays import Array, blocks
from mahalcli.errors import MahalError
from mahalcli.inputs.arrays.raw_bytes import ByteReader, Layout
from mahalcli.inputs.file import COPY_AGAIN, File
from mahalcli.inputs.location import REQUEST_BYTES, is_url, open_bytes
from mahalcli.inputs.source import Block, Container, Request, Role, Source
from mahalcli.inputs.tables.arrow.columns import class_names, describe_all, recorded_encoder
from mahalcli.inputs.tables.arrow.structure import descend, is_list
from mahalcli.inputs.tables.arrow.values import block_of, float_rows
from mahalcli.inputs.tables.column import SAMPLE_ROWS, Column
from mahalcli.inputs.tables.table import Table, Wanted

# pyarrow holds a few megabytes of pages for each column that it has open.
OPEN_COLUMNS = 32
LARGE_GROUP = 2**27  # bytes, from which that adds up


@contextmanager
def _open(file: File) -> Iterator[Any]:
    with file.reading() as path:
        try:
            is_remote = is_url(path)
            with (
                open_bytes(path, file.size, 0)
                if is_remote
                else pa.OSFile(os.fsencode(path)) as stream
            ):
                # Without a buffer size, a whole row group is read at once.
                yield pq.ParquetFile(
                    stream,
                    buffer_size=REQUEST_BYTES if is_remote else 2**16,
                    pre_buffer=False,
                    page_checksum_verification=True,
                )
        except (MahalError, MemoryError):
            raise
        except (pa.ArrowException, OSError, ValueError) as error:
            raise MahalError(
                f"{file.name}: the Parquet file is damaged or truncated at {file.size:,} bytes "
                f"({error}).",
                COPY_AGAIN,
            ) from error


def open_file(file: File, request: Request, like: Container | None) -> Container:
    with _open(file) as parquet:
        schema, coded = parquet.schema_arrow, _dictionary_columns(parquet)
        encoder, layout = recorded_encoder(file.name, schema), (schema, class_names(schema), coded)
        read = partial(_read, file)
        source = partial(Source, rows=parquet.metadata.num_rows, encoder=encoder)
        if isinstance(like, Table) and isinstance(like.layout, tuple) and like.layout == layout:
            return replace(like, name=file.name, read=read, source=source)
        columns = describe_all(file.name, _first_values(parquet), schema)
    columns = [replace(c, is_coded=True) if c.key in coded else c for c in columns]
    return Table(file.name, columns, read, source, layout, is_typed=True)


def _dictionary_columns(parquet: Any) -> set[str]:
    """As they were written. pyarrow reads a dictionary of numbers back as plain numbers."""
    if not (written := (parquet.metadata.metadata or {}).get(b"ARROW:schema")):
        return set()
    schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(written)))
    return {field.name for field in schema if pa.types.is_dictionary(field.type)}


def _first_values(parquet: Any) -> Iterator[tuple[str, Any]]:
    schema = parquet.schema_arrow
    for span in blocks(len(schema.names), OPEN_COLUMNS):
        names = schema.names[span]
        batch = next(parquet.iter_batches(SAMPLE_ROWS, columns=names, use_threads=False), None)
        for position, name in enumerate(names, span.start):
            if batch is None:
                yield name, pa.nulls(0, schema.field(position).type)
            else:
                values = batch.column(batch.schema.get_all_field_indices(name)[0])
                if is_list(values.type) and values.null_count == len(values):
                    # A log may open with failed requests, which say nothing of the width.
                    later = (
                        b.column(0).drop_null() for b in parquet.iter_batches(1024, columns=[name])
                    )
                    values = next(filter(len, later), values)
                yield name, values


def _batches(parquet: Any, group: int, columns: list[Column], size: int) -> Iterator[Any]:
    names = list(dict.fromkeys(column.path[0] for column in columns))
    batches: Iterator[Any] = parquet.iter_batches(size, [group], names, use_threads=False)
    return batches


def _read(file: File, wanted: Wanted, size: int) -> Iterator[Block]:
    name, start = file.name, 0
    features = wanted.get(Role.FEATURES, [])
    with _open(file) as parquet:
        # A row group at a time: over a whole file, pyarrow keeps what it has read.
        groups = [parquet.metadata.row_group(index) for index in range(parquet.num_row_groups)]
        is_large = any(group.total_byte_size > LARGE_GROUP for group in groups)
        is_numeric = all(column.kind != "category" for column in features)
        by_way_of_disk = is_large and is_numeric and len(features) > 2 * OPEN_COLUMNS
        for index, group in enumerate(groups):
            if by_way_of_disk:
                rows = _transposed_on_disk(name, parquet, index, features, size, start)
                yield from (Block({Role.FEATURES: block}) for block in rows)
                start += group.num_rows
                continue
            for batch in _batches(parquet, index, [c for cs in wanted.values() for c in cs], size):
                yield block_of(name, batch, wanted, start)
                start += len(batch)


def _transposed_on_disk(
    name: str, parquet: Any, group: int, columns: list[Column], size: int, start: int
) -> Iterator[Array]:
    """A row group's columns, a few at a time, by way of a temporary file."""
    rows, dim = parquet.metadata.row_group(group).num_rows, sum(c.width for c in columns)
    is_single = all(column.epsilon > 1e-10 for column in columns)
    layout = Layout((rows, dim), np.dtype(np.float32 if is_single else np.float64), fortran=True)
    with tempfile.TemporaryFile() as copy:
        for span in blocks(len(columns), OPEN_COLUMNS):
            first, done = sum(column.width for column in columns[: span.start]), 0
            for batch in _batches(parquet, group, columns[span], 2**16):
                values = (descend(name, batch.column(c.path[0]), c) for c in columns[span])
                pairs = zip(values, columns[span], strict=True)
                parts = [float_rows(name, v, c, start + done).T for v, c in pairs]
                for place, column in enumerate((line for part in parts for line in part), first):
                    try:
                        copy.seek((place * rows + done) * layout.dtype.itemsize)
                        copy.write(np.ascontiguousarray(column, layout.dtype).data)
                    except OSError as error:
                        raise MahalError(
                            f"{name}: cannot make a temporary file: {error.strerror}.",
                            "Set TMPDIR to a directory with room, or write smaller row groups.",
                        ) from error
                done += len(batch)
        copy.seek(0)
        yield from ByteReader(name, copy).rows(layout, dim, size)
