"""Parquet files, streamed through pyarrow."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mahalcli.arrays import Array, epsilon_of
from mahalcli.errors import MahalError
from mahalcli.inputs.arrays.raw_bytes import COPY_AGAIN
from mahalcli.inputs.paths import File
from mahalcli.inputs.source import Source
from mahalcli.inputs.tables.column_choice import Column
from mahalcli.inputs.tables.table import Table, list_rows, to_floats

SAMPLE_ROWS = 200


@contextmanager
def _open(file: File) -> Iterator[Any]:
    try:
        with pa.OSFile(bytes(file.path)) as stream:
            # Without a buffer size, a whole row group is read at once.
            yield pq.ParquetFile(
                stream, buffer_size=2**16, pre_buffer=False, page_checksum_verification=True
            )
    except (MahalError, MemoryError):
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
        size = file.path.stat().st_size
        raise MahalError(
            f"{file.name}: the Parquet file is damaged or truncated at {size:,} bytes ({error}).",
            COPY_AGAIN,
        ) from error


def open_parquet(file: File) -> Table:
    with _open(file) as parquet:
        schema = parquet.schema_arrow
        empty = pa.RecordBatch.from_pylist([], schema=schema)
        sample = next(parquet.iter_batches(SAMPLE_ROWS, use_threads=False), empty)
        indexes = (schema.pandas_metadata or {}).get("index_columns", [])
        columns = [
            _column(position, name, sample.column(position), name in indexes)
            for position, name in enumerate(schema.names)
        ]
        source = partial(Source, rows=parquet.metadata.num_rows)
    return Table(file.name, columns, partial(_numbers, file), partial(_values, file), source)


def _is_list(kind: Any) -> bool:
    types = pa.types
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def _is_number(kind: Any) -> bool:
    tests = pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal
    return any(test(kind) for test in tests)


def _epsilon(kind: Any) -> float:
    return epsilon_of(np.dtype(f"f{kind.bit_width // 8}")) if pa.types.is_floating(kind) else 0.0


def _plain(values: Any) -> Any:
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values


def _column(position: int, name: str, values: Any, is_index: bool) -> Column:
    values = _plain(values)
    kind = values.type
    if _is_number(kind):
        return Column(position, name, "number", to_floats(values), 1, _epsilon(kind), is_index)
    if _is_list(kind) and _is_number(kind.value_type):
        lengths = filter(None, pc.list_value_length(values).to_pylist())
        sample = to_floats(pc.list_flatten(values))[:1000]
        return Column(position, name, "list", sample, next(lengths, 0), _epsilon(kind.value_type))
    if _is_list(kind) and _is_list(kind.value_type):
        return Column(position, name, "nested")
    return Column(position, name, "text", is_index=is_index)


def _batches(file: File, columns: list[Column], size: int) -> Iterator[list[Any]]:
    names = [column.name for column in columns]
    with _open(file) as parquet:
        # A row group at a time: over a whole file, pyarrow keeps what it has read.
        for group in range(parquet.num_row_groups):
            for batch in parquet.iter_batches(size, [group], names, use_threads=False):
                yield [_plain(batch.column(name)) for name in names]


def _numbers(file: File, columns: list[Column], size: int, start: int) -> Iterator[Array]:
    if wrong := [column for column in columns if column.kind not in ("number", "list")]:
        raise MahalError(
            f"{file.name}: {wrong[0]} holds no plain numbers.",
            "Convert it, or choose other columns with --features-key.",
        )
    for arrays in _batches(file, columns, size):
        if columns[0].kind == "list":
            yield list_rows(file.name, arrays[0], columns[0], start)
        else:
            yield np.ascontiguousarray(np.stack([to_floats(array) for array in arrays]).T)
        start += len(arrays[0])


def _values(file: File, column: Column, size: int, start: int) -> Iterator[Array]:
    for (array,) in _batches(file, [column], size):
        if column.kind == "number":
            exact = pa.types.is_integer(array.type) or pa.types.is_boolean(array.type)
            if exact and array.null_count:  # floats would round long ids
                yield np.array(array.to_pylist(), dtype=object)
            else:
                yield array.to_numpy(zero_copy_only=False) if exact else to_floats(array)
            continue
        try:
            yield pc.fill_null(pc.cast(array, pa.string()), "").to_numpy(zero_copy_only=False)
        except pa.ArrowException as error:
            raise MahalError(
                f"{file.name}: {column} holds {array.type}, not one value per row.",
                "Name a column of integers or text.",
            ) from error
