"""What a format gives: Arrow batches. Those that are slow to get are kept in a temporary file."""

import json
import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import IO, Any

import pyarrow as pa

from mahalcli.inputs.file import keeping_a_copy, reporting_damage
from mahalcli.schema import EncoderRecord

Read = Callable[[Collection[str] | None, int], Iterator[Any]]
SPARK_SCHEMA = b"org.apache.spark.sql.parquet.row.metadata"
ARROW_ERRORS = pa.ArrowException, OSError, ValueError  # which a damaged file gives
STAGED_ROWS = 2**14
IN_MEMORY_BYTES = 2**25  # of a stage, beyond which it moves to disk


@dataclass(frozen=True)
class Table:
    name: str
    # Takes the columns that are needed, or None for all, and a hint of the rows in a batch. It
    # gives at least one batch. Batches may have further columns, and may differ in their types.
    read: Read
    layout: Any  # tables with an equal layout are typed together
    rows: int | None = None
    rows_estimate: int = 0
    header: tuple[str | None, ...] | None = None  # where the batches name columns by position
    is_text: bool = False  # its cells were written as text, so that digits are numbers
    is_slow: bool = False  # to read again
    is_staged: bool = False
    has_late_columns: bool = False  # that its first rows may not show
    coded: frozenset[str] = frozenset()  # columns of numbers that stand for categories
    epsilon: float = 0.0  # of the digits that were written
    encoder: EncoderRecord | None = None
    skim: Read | None = None  # gives some rows from all over a large file
    constants: tuple[tuple[str, str], ...] = ()  # columns that the file leaves to its path

    def batches(
        self, columns: Collection[str] | None, size: int, skims: bool = False
    ) -> Iterator[Any]:
        for batch in (self.skim if skims and self.skim else self.read)(columns, size):
            for name, text in self.constants:
                batch = batch.append_column(name, pa.repeat(text, len(batch)))
            yield batch


def empty_batch(schema: Any) -> Any:
    return pa.record_batch([pa.nulls(0, field.type) for field in schema], schema)


def typed_table(name: str, schema: Any, read: Read, rows: int | None, **more: Any) -> Table:
    """Makes the table of a format that has Arrow's types."""
    encoder = None
    if text := (schema.metadata or {}).get(b"mahal"):  # as `mahal embed` writes it
        with reporting_damage(name, "its record of the encoder is damaged", ValueError, TypeError):
            encoder = EncoderRecord.from_json(text)
    layout = str(schema.remove_metadata()), str(class_names(schema))
    return Table(name, read, layout, rows, rows or 0, encoder=encoder, **more)


def class_names(schema: Any) -> dict[str, tuple[str, ...]]:
    """Hugging Face and Spark store a column of classes as codes, and their names beside it."""
    names = {}
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        for key, about in json.loads(schema.metadata[b"huggingface"])["info"]["features"].items():
            if isinstance(about, dict) and about.get("_type") == "ClassLabel":
                names[key] = about["names"]
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        for field in json.loads(schema.metadata[SPARK_SCHEMA])["fields"]:
            names[field["name"]] = field["metadata"].get("ml_attr", {}).get("vals")
    return {key: tuple(map(str, values)) for key, values in names.items() if values}


class Stage:
    """Batches in one temporary file, which goes once nothing reads it any more."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES, prefix="mahal-")  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, _close, self._file)

    def add(self, batch: Any) -> tuple[int, int]:
        """Stores a batch, and gives its offset and its length."""
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_batch(batch)
        with self._lock, keeping_a_copy("The rows"):
            place = self._file.seek(0, os.SEEK_END), self._file.write(sink.getvalue())
            self._file.flush()
        return place

    def read(self, places: list[tuple[int, int]], *_: object) -> Iterator[Any]:
        for offset, length in places:
            with self._lock:
                self._file.seek(offset)
                stored = self._file.read(length)
            yield pa.ipc.open_stream(stored).read_next_batch()

    def keep(self, table: Table) -> Table:
        """The same table, read once and for all."""
        places, rows = [], 0
        for batch in table.read(None, STAGED_ROWS):
            places.append(self.add(batch))
            rows += len(batch)
        read = partial(self.read, places)
        return replace(table, read=read, rows=rows, rows_estimate=rows, is_staged=True, skim=None)


def _close(file: IO[bytes]) -> None:
    with suppress(OSError):  # after a full disk, closing tries to write again
        file.close()
