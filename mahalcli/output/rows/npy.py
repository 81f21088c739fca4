"""Scores as .npy."""

import shutil
import tempfile
from collections.abc import Iterable
from typing import Any

import numpy as np

from mahalcli.storage.atomic import Output
from mahalcli.storage.columns import Column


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
