"""Choosing a format for rows, and writing them in it."""

import shutil
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from mahalcli.errors import MahalError, check_choice, warn
from mahalcli.output.rows.text import write_csv, write_jsonl
from mahalcli.storage.atomic import Output, open_output
from mahalcli.storage.columns import Column
from mahalcli.storage.parquet import write_parquet

_ANY_TEXT = ("", ".txt", ".out", ".log", ".dat", ".tmp")
# CSV under one of these names would mislead whatever opens it next.
_OTHER_FORMATS = (".json", ".npz", ".tsv", ".xlsx", ".xls", ".gz", ".zip", ".pt", ".safetensors")


def write_npy(output: Output, header: list[Column], batches: Iterable[list[Column]]) -> None:
    if output.seekable():
        _write_npy(output, header, batches)
        return
    # The header holds the number of rows, which is known only at the end.
    with tempfile.TemporaryFile() as spool:
        _write_npy(spool, header, batches)
        spool.seek(0)
        shutil.copyfileobj(spool, output)


def _write_npy(stream: Any, header: list[Column], batches: Iterable[list[Column]]) -> None:
    index = next(i for i, column in enumerate(header) if column.name in ("score", "score_"))

    def write_header(rows: int) -> None:  # NumPy pads it so that the row count can grow
        shape = (rows, *header[index].values.shape[1:])
        fields = {"descr": "<f8", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(stream, fields)

    write_header(rows := 0)
    for columns in batches:
        stream.write(columns[index].values.astype("<f8").tobytes())
        rows += len(columns[index].values)
    stream.seek(0)
    write_header(rows)


WRITERS: dict[str, Callable[..., None]] = {
    "csv": write_csv,
    "jsonl": write_jsonl,
    "npy": write_npy,
    "parquet": write_parquet,
}
_SUFFIXES = {f".{name}": name for name in WRITERS} | {".ndjson": "jsonl", ".pq": "parquet"}


def format_for(path: str) -> str:
    suffix = Path(path).suffix.lower()
    if suffix in _OTHER_FORMATS:
        raise MahalError(
            f"{path}: rows cannot be written as {suffix}.",
            "End the name in .csv, .jsonl, .npy or .parquet, or pass --format.",
        )
    if suffix not in (*_SUFFIXES, *_ANY_TEXT):
        warn(f"{path}: written as CSV, whatever its name says. Choose with --format.")
    return _SUFFIXES.get(suffix, "csv")


def write_rows(path: str, form: str, header: list[Column], batches: Iterable[list[Column]]) -> None:
    """Writes batches of columns in a format. `header` is a batch without rows."""
    check_choice("--format", form, tuple(WRITERS))
    with open_output(path) as output:
        if form in ("npy", "parquet"):
            output.check_binary(form)
        WRITERS[form](output, header, batches)
