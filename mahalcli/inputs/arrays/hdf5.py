"""HDF5 files, streamed through h5py. An array in a group is named by its path."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import h5py
import numpy as np

from mahalcli.arrays import Array, blocks
from mahalcli.errors import MahalError
from mahalcli.inputs.arrays.named_arrays import NamedArrays
from mahalcli.inputs.arrays.raw_bytes import UNSUPPORTED, Layout, StoredArray, native
from mahalcli.inputs.file import COPY_AGAIN, File
from mahalcli.inputs.source import Container, Request

CHUNK_CACHE = 2**26  # so that a compressed chunk across two blocks is unpacked once


@contextmanager
def _open(file: File) -> Iterator[Any]:
    with file.reading() as path:
        try:
            with h5py.File(path, "r", locking=False, rdcc_nbytes=CHUNK_CACHE) as root:
                yield root
        except MahalError:
            raise
        except (OSError, KeyError, RuntimeError, ValueError) as error:
            raise MahalError(
                f"{file.name}: the HDF5 file is damaged, truncated or needs a filter ({error}).",
                COPY_AGAIN,
            ) from error


def open_file(file: File, request: Request, like: Container | None) -> Container:
    arrays: dict[str, StoredArray] = {}

    def visit(key: str) -> None:
        item = root.get(key)  # None for a link that leads nowhere
        # pandas regroups a table's columns by type, and pickles some.
        if "pandas_type" in getattr(item, "attrs", ()):
            raise MahalError(f"{file.name}: a pandas store.", "Save the table as Parquet.")
        if isinstance(item, h5py.Dataset):
            arrays[key] = _array(file, key, item)

    with _open(file) as root:
        root.visit_links(visit)
    return NamedArrays(file.name, arrays)


def _array(file: File, key: str, item: Any) -> StoredArray:
    name, problem = f"{file.name}[{key}]", None
    dtype = np.dtype("U1") if h5py.check_string_dtype(item.dtype) else item.dtype
    if dtype.hasobject or item.shape is None:
        dtype = UNSUPPORTED
        problem = MahalError(
            f"{name}: holds no plain array.", "Save it with shape (rows, columns)."
        )
    layout = Layout(item.shape or (), dtype)
    return StoredArray(name, (layout,), partial(_read, file, key), seekable=True, problem=problem)


def _read(file: File, key: str, width: int, size: int, start: int) -> Iterator[Array]:
    with _open(file) as root:
        item = root[key]
        values = item.asstr("utf-8") if h5py.check_string_dtype(item.dtype) else item
        rows = item.size // width
        if item.shape[:1] != (rows,):  # one vector, or labels of shape (1, N)
            yield native(np.asarray(values[()]).reshape(rows, width)[start:])
            return
        for block in blocks(rows - start, size):
            yield native(values[start + block.start : start + block.stop].reshape(-1, width))
