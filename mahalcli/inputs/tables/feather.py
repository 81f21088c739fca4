"""Arrow's own files (Feather) and streams."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow as pa

from mahalcli.errors import MahalError
from mahalcli.inputs.file import COPY_AGAIN, File
from mahalcli.inputs.source import Container, Request, Source
from mahalcli.inputs.tables.column import Wanted
from mahalcli.inputs.tables.column_types import recorded_encoder
from mahalcli.inputs.tables.table import Table
from mahalcli.inputs.tables.typed import sample_of_batches, typed_shape

END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


def open_file(file: File, request: Request, like: Container | None) -> Container:
    batches = _batches(file)
    schema, rows = next(batches).schema, sum(map(len, batches))
    shape = typed_shape(file.name, schema, request, like)
    shape.files.append((rows, partial(sample_of_batches, partial(_batches, file), schema, rows)))
    source = partial(Source, rows=rows, encoder=recorded_encoder(file.name, schema))
    return Table(file.name, shape, partial(_parse, file), source, is_typed=True)


def _batches(file: File) -> Iterator[Any]:
    """The first has no rows, so that there always is one."""
    with file.open() as stream:
        is_file = stream.read(6) == b"ARROW1"
        stream.seek(max(file.size - len(END_OF_STREAM), 0))
        is_whole = is_file or stream.read() == END_OF_STREAM
        stream.seek(0)
        try:
            if not is_whole:  # a stream may be cut between two batches
                raise ValueError("it has no end mark")
            reader = pa.ipc.open_file(stream) if is_file else pa.ipc.open_stream(stream)
            yield pa.record_batch(
                [pa.nulls(0, field.type) for field in reader.schema], reader.schema
            )
            for batch in (
                map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader
            ):
                batch.validate(full=True)
                yield batch
        except (pa.ArrowException, OSError, ValueError) as error:
            raise MahalError(
                f"{file.name}: the Arrow file is damaged or truncated at {file.size:,} bytes "
                f"({error}).",
                COPY_AGAIN,
            ) from error


def _parse(file: File, wanted: Wanted, size: int) -> Iterator[Any]:
    for batch in _batches(file):
        yield from (batch.slice(start, size) for start in range(0, len(batch), size))
