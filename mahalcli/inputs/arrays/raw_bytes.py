"""Raw array bytes, as .npy, .npz and safetensors all store them, read a block at a time."""

import math
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from mahalcli.arrays import BFLOAT16_EPSILON, Array, blocks, epsilon_of
from mahalcli.errors import MahalError
from mahalcli.inputs.file import COPY_AGAIN

BFLOAT16 = np.dtype("V2")  # NumPy has no such type, and saves it as two opaque bytes
UNSUPPORTED = np.dtype("V1")  # of an array that has a `problem`


@dataclass(frozen=True)
class Layout:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fortran: bool = False

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def epsilon(self) -> float:
        return BFLOAT16_EPSILON if self.dtype == BFLOAT16 else epsilon_of(self.dtype)


@dataclass(frozen=True)
class StoredArray:
    """One array, or several appended ones, not yet taken as features or as labels."""

    name: str
    layouts: tuple[Layout, ...]  # for a pipe, the first alone
    # (values per row, block size, first row) -> blocks of shape (n, values per row)
    read: Callable[[int, int, int], Iterator[Array]]
    seekable: bool = False
    complete: bool = True  # false for a pipe, where more arrays may follow
    problem: MahalError | None = None  # which matters only if this array is chosen


def truncated(name: str, expected: int, actual: int) -> MahalError:
    return MahalError(
        f"{name}: truncated. Expected {expected:,} bytes, found {actual:,}.", COPY_AGAIN
    )


class ByteReader:
    """A binary stream that reads exactly as much as it is asked for, and knows where it is."""

    def __init__(self, name: str, stream: IO[bytes], position: int = 0, seekable: bool = True):
        self.name = name
        self.stream = stream
        self.position = position
        self.seekable = seekable

    def read(self, size: int) -> bytes:
        data = self.stream.read(size)
        self.position += len(data)
        return data

    def seek(self, position: int) -> None:
        self.position = self.stream.seek(position)

    def fill(self, values: Array, expected_end: int) -> None:
        view = values.reshape(-1).view(np.uint8).data
        while view:
            # In pieces, because a decompressor makes a copy as large as the request.
            got = self.stream.readinto(view if self.seekable else view[: 2**18])  # type: ignore[attr-defined]
            if not got:
                raise truncated(self.name, expected_end, self.position)
            self.position += got
            view = view[got:]

    def rows(self, layout: Layout, width: int, size: int, start: int = 0) -> Iterator[Array]:
        """The array that begins here, from row `start`, as blocks of shape (n, width)."""
        if not layout.nbytes:
            return
        total, end = math.prod(layout.shape) // width, self.position + layout.nbytes
        if layout.fortran and total > 1 and width > 1:
            yield from self._column_major_rows(layout, total, width, size, start)
            return
        if start:
            self.seek(self.position + start * width * layout.dtype.itemsize)
        for block in blocks(total - start, size):
            values = np.empty((block.stop - block.start, width), layout.dtype)
            self.fill(values, end)
            yield native(values)

    def _column_major_rows(
        self, layout: Layout, total: int, width: int, size: int, start: int
    ) -> Iterator[Array]:
        origin, end = self.position, self.position + layout.nbytes
        if not self.seekable:
            # The first row ends in the last column, so a stream has to go to disk first.
            with tempfile.TemporaryFile() as copy:
                while self.position < end:
                    piece = np.empty(min(2**20, end - self.position), np.uint8)
                    self.fill(piece, end)
                    copy.write(piece.data)
                copy.seek(0)
                yield from ByteReader(self.name, copy).rows(layout, width, size)
            return
        for block in blocks(total - start, size):
            columns = np.empty((width, block.stop - block.start), layout.dtype)
            for index, column in enumerate(columns):
                self.seek(origin + (index * total + start + block.start) * layout.dtype.itemsize)
                self.fill(column, end)
            yield native(columns.T)

    def array(self, layout: Layout) -> Array:
        """The whole array that begins here."""
        values = np.empty(math.prod(layout.shape), layout.dtype)
        self.fill(values, self.position + layout.nbytes)
        return values.reshape(layout.shape, order="F" if layout.fortran else "C")


@np.errstate(all="ignore")
def native(values: Array) -> Array:
    """Gives the same values in C order, and in a type that NumPy computes with quickly."""
    if values.dtype.hasobject:
        return values
    if values.dtype == BFLOAT16:
        values = (values.view("<u2").astype(np.uint32) << 16).view(np.float32)
    dtype = values.dtype.newbyteorder("=")
    if dtype.kind == "f":
        dtype = np.dtype(np.float32 if dtype.itemsize <= 4 else np.float64)
    return np.ascontiguousarray(values, dtype)
