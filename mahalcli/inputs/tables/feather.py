"""Arrow's own files (Feather) and streams."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow as pa

from mahalcli.inputs.file import File, reporting_damage
from mahalcli.inputs.options import ReadOptions
from mahalcli.inputs.tables.table import ARROW_ERRORS, Table, empty_batch, typed_table

END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


def open_file(file: File, how: ReadOptions, previous: object) -> Table:
    batches = _batches(file)
    schema = next(batches).schema
    return typed_table(file.name, schema, partial(_batches, file), sum(map(len, batches)))


def _batches(file: File, *_: object) -> Iterator[Any]:
    """The first batch has no rows, so that there always is one."""
    problem = f"the Arrow file is damaged or truncated at {file.size:,} bytes"
    with file.open() as stream, reporting_damage(file.name, problem, *ARROW_ERRORS):
        is_file = stream.read(6) == b"ARROW1"
        stream.seek(max(file.size - len(END_OF_STREAM), 0))
        if not (is_file or stream.read() == END_OF_STREAM):  # it may be cut between two batches
            raise ValueError("it has no end mark")
        stream.seek(0)
        reader = pa.ipc.open_file(stream) if is_file else pa.ipc.open_stream(stream)
        yield empty_batch(reader.schema)
        for batch in map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader:
            batch.validate(full=True)
            yield batch
