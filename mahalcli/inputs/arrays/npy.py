"""The .npy format, read as a stream.

`numpy.load` cannot read a pipe, trusts the size in the header, and stops after the first of
several appended arrays.
"""

import io
import math
import warnings
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import IO

import numpy as np

from mahalcli.arrays import Array
from mahalcli.errors import MahalError
from mahalcli.inputs.arrays.raw_bytes import ByteReader, Layout, StoredArray, truncated
from mahalcli.inputs.arrays.single_array import SingleArray
from mahalcli.inputs.file import COPY_AGAIN, File
from mahalcli.inputs.options import ReadOptions
from mahalcli.inputs.source import ArrayFile

MAGIC = b"\x93NUMPY"
LONGEST_HEADER = 2**16


def read_header(reader: ByteReader, magic: bytes | None = None) -> Layout | None:
    """The next array's layout, or None at the end. `magic` is its first 8 bytes, if read."""
    magic = reader.read(8) if magic is None else magic
    if not magic:
        return None
    start = reader.position - len(magic)
    if not MAGIC.startswith(magic[:6]):
        raise MahalError(f"{reader.name}: damaged. Byte {start:,} starts no array.", COPY_AGAIN)
    width = 2 if magic[6:7] == b"\x01" else 4
    prefix = reader.read(width)
    length = int.from_bytes(prefix, "little")
    header = reader.read(min(length, LONGEST_HEADER))
    if len(prefix) < width or len(header) < min(length, LONGEST_HEADER):
        raise truncated(reader.name, max(start + 8 + width + length, start + 128), reader.position)
    if (layout := _parsed(magic[6], prefix + header)) is None:
        raise MahalError(
            f"{reader.name}: the array header is damaged or of an unknown type.", COPY_AGAIN
        )
    return layout


@lru_cache(maxsize=256)  # shards and appended arrays repeat a few headers, which are slow to parse
def _parsed(version: int, header: bytes) -> Layout | None:
    # Version 3 differs from 2 only in the encoding of field names.
    npy = np.lib.format
    parse = npy.read_array_header_1_0 if version == 1 else npy.read_array_header_2_0
    try:
        with warnings.catch_warnings(action="ignore"):
            shape, fortran, dtype = parse(io.BytesIO(header))
    except Exception:  # the header is Python source, and fails in as many ways
        return None
    if version not in (1, 2, 3) or min(shape, default=0) < 0 or dtype.subdtype:
        return None
    return Layout(tuple(map(int, shape)), dtype, fortran)


def open_file(file: File, how: ReadOptions, previous: object) -> ArrayFile:
    size, segments = file.size, []
    with file.open(buffering=2**13) as stream:
        reader = ByteReader(file.name, stream)
        while layout := read_header(reader):
            segments.append((reader.position, layout))
            if layout.dtype.hasobject:  # a pickle, whose size the header does not give
                break
            if reader.position + layout.nbytes > size:
                raise truncated(file.name, reader.position + layout.nbytes, size)
            reader.seek(reader.position + layout.nbytes)
    return SingleArray(array_in_file(file.name, file, segments))


def array_in_file(name: str, file: File, segments: list[tuple[int, Layout]]) -> StoredArray:
    """The rows of arrays at known offsets in a file."""
    layouts = tuple(layout for _, layout in segments)
    return StoredArray(name, layouts, partial(_read_file, file, segments), seekable=True)


def _read_file(
    file: File, segments: list[tuple[int, Layout]], width: int, size: int, start: int
) -> Iterator[Array]:
    with file.open(buffering=0) as stream:
        reader = ByteReader(file.name, stream)
        for offset, layout in segments:
            rows = math.prod(layout.shape) // width
            if start < rows:
                reader.seek(offset)
                yield from reader.rows(layout, width, size, start)
            start = max(start - rows, 0)


def open_npy_pipe(name: str, magic: bytes, stream: IO[bytes]) -> StoredArray:
    """A pipe whose first bytes have been read. It can be read once."""
    reader = ByteReader(name, stream, len(magic), seekable=False)
    first = read_header(reader, magic)
    assert first is not None

    def read(width: int, size: int, start: int) -> Iterator[Array]:
        layout: Layout | None = first
        while layout:
            # Rows already passed on cannot be taken back, so later arrays must be alike.
            row_shape = layout.shape[1:] or layout.shape
            if layout.dtype != first.dtype or (layout != first and math.prod(row_shape) != width):
                raise MahalError(
                    f"{name}: an array of {layout.dtype} {layout.shape} follows one of "
                    f"{first.dtype} {first.shape}.",
                    "Pipe arrays of one type and width.",
                )
            if layout != first and sum(length != 1 for length in row_shape) > 1:
                raise MahalError(f"{name}: an array has shape {layout.shape}.", "Pipe (N, D).")
            yield from reader.rows(layout, width, size)
            layout = read_header(reader)

    return StoredArray(name, (first,), read, complete=False)
