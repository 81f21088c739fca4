"""Parquet files, streamed through pyarrow."""

import base64
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mahalcli.arrays import Array, blocks
from mahalcli.errors import MahalError
from mahalcli.inputs.arrays.raw_bytes import ByteReader, Layout
from mahalcli.inputs.file import COPY_AGAIN, File
from mahalcli.inputs.location import REQUEST_BYTES, is_url, open_bytes
from mahalcli.inputs.source import Container, Request, Role, Source
from mahalcli.inputs.tables.arrow.floats import float_rows
from mahalcli.inputs.tables.arrow.structure import descend, is_vector_type
from mahalcli.inputs.tables.column import Column, Wanted
from mahalcli.inputs.tables.column_types import recorded_encoder
from mahalcli.inputs.tables.lookup import check_unique
from mahalcli.inputs.tables.table import FEWEST_SAMPLED, Table
from mahalcli.inputs.tables.typed import sample_of_batches, typed_shape
from mahalcli.schema import LONG_TEXTS

SAMPLED_BYTES = 2**26  # that are read for a sample. Of a larger file, the starts of some row groups
SAMPLED_GROUPS = 16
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
        rows, encoder = parquet.metadata.num_rows, recorded_encoder(file.name, schema)
        # Known only once all the rows were written.
        if encoder and (count := parquet.metadata.metadata.get(LONG_TEXTS.encode(), b"")).isdigit():
            encoder = encoder._replace(long_texts=int(count))
    shape = typed_shape(file.name, schema, request, like, coded)
    shape.files.append((rows, partial(_sample, file)))
    source = partial(Source, rows=rows, encoder=encoder)
    return Table(file.name, shape, partial(_parse, file), source, is_typed=True)


def _dictionary_columns(parquet: Any) -> set[str]:
    """As they were written. pyarrow reads a dictionary of numbers back as plain numbers."""
    if not (written := (parquet.metadata.metadata or {}).get(b"ARROW:schema")):
        return set()
    return _dictionaries_in(written)


@lru_cache(maxsize=1)  # for a run of small shards
def _dictionaries_in(written: bytes) -> set[str]:
    schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(written)))
    return {field.name for field in schema if pa.types.is_dictionary(field.type)}


def _sample(file: File, count: int) -> tuple[list[list[Any]], int]:
    with _open(file) as parquet:
        schema, about, pieces = parquet.schema_arrow, parquet.metadata, {}
        check_unique(file.name, [Column(0, name, "other") for name in schema.names])
        vectors = [field.name for field in schema if is_vector_type(field.type)]
        for name in vectors:
            # A log may open with failed requests, which say nothing of the width.
            found = parquet.iter_batches(FEWEST_SAMPLED, columns=[name], use_threads=False)
            filled = islice((b for b in found if b.column(0).null_count < len(b)), 1)
            pieces[name] = sample_of_batches(partial(iter, filled), [name], 1, count)[0][0]
        plain = [name for name in schema.names if name not in vectors]
        most = SAMPLED_BYTES // (8 * len(plain) or 1)
        groups = list(range(about.num_row_groups))
        if about.num_rows > most:
            groups = groups[:: -(-len(groups) // SAMPLED_GROUPS)]
        each = most if about.num_rows <= most else max(most // len(groups), 1)
        rows = sum(min(about.row_group(group).num_rows, each) for group in groups)
        size = min(each, 2**14)
        for span in blocks(len(plain), OPEN_COLUMNS):
            batches = (
                parquet.iter_batches(size, [g], plain[span], use_threads=False) for g in groups
            )
            starts = partial(chain.from_iterable, (islice(b, -(-each // size)) for b in batches))
            pieces |= zip(
                plain[span], sample_of_batches(starts, plain[span], rows, count)[0], strict=True
            )
        return [pieces[name] for name in schema.names], about.num_rows


def _batches(parquet: Any, group: int, columns: list[Column], size: int) -> Iterator[Any]:
    names = list(dict.fromkeys(column.path[0] for column in columns))
    batches: Iterator[Any] = parquet.iter_batches(size, [group], names, use_threads=False)
    return batches


def _parse(file: File, wanted: Wanted, size: int) -> Iterator[Any]:
    name, start = file.name, 0
    features = wanted.get(Role.FEATURES, [])
    with _open(file) as parquet:
        # A row group at a time: over a whole file, pyarrow keeps what it has read.
        groups = [parquet.metadata.row_group(index) for index in range(parquet.num_row_groups)]
        is_large = any(group.total_byte_size > LARGE_GROUP for group in groups)
        is_numeric = all(c.kind == "number" and len(c.path) == 1 for c in features)
        by_way_of_disk = is_large and is_numeric and len(features) > 2 * OPEN_COLUMNS
        others = [c for key, some in wanted.items() if key is not Role.FEATURES for c in some]
        for index, group in enumerate(groups):
            if not by_way_of_disk:
                yield from _batches(parquet, index, features + others, size)
                continue
            beside = _batches(parquet, index, others, size) if others else None
            for rows in _transposed_on_disk(name, parquet, index, features, size, start):
                arrays = dict(
                    zip((c.key for c in features), np.asfortranarray(rows).T, strict=True)
                )
                side = next(beside) if beside else pa.record_batch({})
                yield pa.record_batch(
                    arrays | dict(zip(side.schema.names, side.columns, strict=True))
                )
            start += group.num_rows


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
