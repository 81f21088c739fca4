"""The .npz format: .npy members in a zip archive, streamed, compressed or not."""

import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from mahalcli.arrays import Array
from mahalcli.errors import MahalError
from mahalcli.inputs.arrays.named_arrays import NamedArrays
from mahalcli.inputs.arrays.npy import read_header
from mahalcli.inputs.arrays.raw_bytes import UNSUPPORTED, ByteReader, Layout, StoredArray, truncated
from mahalcli.inputs.arrays.single_array import SingleArray
from mahalcli.inputs.file import COPY_AGAIN, File, reporting_damage
from mahalcli.inputs.options import ReadOptions
from mahalcli.inputs.source import ArrayFile

MAGICS = (b"PK\x03\x04", b"PK\x05\x06")  # the second is an archive without members
DEFLATE_BEST_RATIO = 1032

_DAMAGE = zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, KeyError, OverflowError


@contextmanager
def open_archive(file: File) -> Iterator[zipfile.ZipFile]:
    """Opens a zip archive, and also reports damage that shows only while a member is read."""
    problem = f"the archive is damaged or truncated at {file.size:,} bytes"
    guard = reporting_damage(file.name, problem, *_DAMAGE, OSError, RuntimeError, ValueError)
    with file.open() as stream, guard, zipfile.ZipFile(stream) as archive:
        yield archive


def array_names(archive: zipfile.ZipFile) -> list[str]:
    return [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]


def is_model(names: list[str]) -> bool:
    return "means" in names and "precision" in names


@contextmanager
def open_member(
    file: File, archive: zipfile.ZipFile, key: str
) -> Iterator[tuple[ByteReader, Layout]]:
    """A reader at the member's first value, once its claimed size has been checked."""
    info = archive.getinfo(f"{key}.npy")
    with archive.open(info) as stream:
        reader = ByteReader(f"{file.name}[{key}]", stream, seekable=False)
        layout = read_header(reader)
        if layout is None:
            raise MahalError(f"{reader.name}: the array is empty (0 bytes).", COPY_AGAIN)
        expected, held = reader.position + layout.nbytes, info.file_size
        if info.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            ratio = DEFLATE_BEST_RATIO if info.compress_type == zipfile.ZIP_DEFLATED else 1
            held = min(held, ratio * archive.start_dir)  # the members lie before the directory
        # With spare bytes, reading would stop short of the end, where the checksum is tested.
        if expected != held and not layout.dtype.hasobject:
            raise truncated(reader.name, expected, held)
        yield reader, layout


def open_file(file: File, how: ReadOptions, previous: object) -> ArrayFile:
    with open_archive(file) as archive:
        if any(name.endswith("data.pkl") for name in archive.namelist()):
            raise pytorch_file(file.name)
        names = array_names(archive)
        if is_model(names):
            raise MahalError(
                f"{file.name}: this is a model, not features or labels.",
                "Pass a model with -m/--model.",
            )
        if not names:
            raise MahalError(
                f"{file.name}: a zip archive without NumPy arrays.",
                "Unpack it. Save a spreadsheet as CSV.",
            )
        if {"format", "shape", "data"} <= set(names):
            from mahalcli.inputs.arrays.sparse import open_sparse

            return SingleArray(
                open_sparse(file, {key: _member(file, archive, key) for key in names})
            )
        return NamedArrays(file.name, {key: _member(file, archive, key) for key in names})


def _member(file: File, archive: zipfile.ZipFile, key: str) -> StoredArray:
    name, read = f"{file.name}[{key}]", partial(_read, file, key)
    try:
        with open_member(file, archive, key) as (_, layout):
            return StoredArray(name, (layout,), read)
    except MahalError as error:
        return StoredArray(name, (Layout((), UNSUPPORTED),), read, problem=error)


def _read(file: File, key: str, width: int, size: int, start: int) -> Iterator[Array]:
    with open_archive(file) as archive, open_member(file, archive, key) as (reader, layout):
        yield from reader.rows(layout, width, size)


def pytorch_file(name: str) -> MahalError:
    return MahalError(
        f"{name}: a PyTorch file or other pickle. Loading one can run code, so mahal does not.",
        f"Convert it in Python: numpy.save('out.npy', torch.load({name!r}, "
        "map_location='cpu', weights_only=True).detach().float().numpy()). A pandas "
        "pickle needs pandas.read_pickle and to_parquet instead.",
    )
