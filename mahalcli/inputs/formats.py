"""Telling a file's format from its first bytes, since pipes have no names and names can lie."""

from pathlib import Path

from mahalcli.errors import MahalError, listed, require
from mahalcli.inputs.arrays import npy, npz
from mahalcli.inputs.arrays.named_arrays import NamedArrays, SingleArray
from mahalcli.inputs.arrays.raw_bytes import COPY_AGAIN
from mahalcli.inputs.arrays.safetensors import is_safetensors, open_safetensors
from mahalcli.inputs.paths import File, display_name, is_pipe, open_pipe, spool
from mahalcli.inputs.source import ID_NAMES, LABEL_NAMES, Container, Source
from mahalcli.inputs.tables.lines import (
    first_cells,
    id_lines,
    label_lines,
    not_utf8,
    starts_label_table,
)

BINARY_SUFFIXES = (".npy", ".npz", ".safetensors", ".parquet", ".pq")
TABLE_SUFFIXES = (".csv", ".tsv")

_UNPACK = "Unpack it, or pipe it in unpacked with - as the file name."
_CONVERT = "Save the array with numpy.save."
_REFUSED = {
    b"version https://git-lfs": ("a Git LFS pointer, not the data", "Run: git lfs pull"),
    b"\x1f\x8b": ("compressed with gzip", _UNPACK),
    b"\x28\xb5\x2f\xfd": ("compressed with Zstandard", _UNPACK),
    b"\xfd7zXZ": ("compressed with xz", _UNPACK),
    b"BZh91AY": ("compressed with bzip2", _UNPACK),
    b"\x89HDF": ("an HDF5 file", _CONVERT),
    b"ARROW1": ("an Arrow (Feather) file", "Save it as Parquet."),
    b"<!DOCTYPE": ("a web page, not the data", "Download the raw file."),
    b'{"': ("JSON", _CONVERT),
    b'[{"': ("JSON", _CONVERT),
    b"[[": ("JSON", _CONVERT),
}


def as_file(name: str) -> File:
    if is_pipe(name):
        return spool(display_name(name), b"", open_pipe(name))
    return File(name, Path(name).absolute())


def first_bytes(file: File) -> bytes:
    """Refuses what is plainly not data."""
    with file.path.open("rb") as stream:
        start = stream.read(256)
    if not start:
        raise MahalError(f"{file.name}: the file is empty (0 bytes).", COPY_AGAIN)
    for magic, (what, remedy) in _REFUSED.items():
        # A text file of labels or ids may start with anything.
        if start.startswith(magic) and not (what == "JSON" and file.name.endswith(".txt")):
            raise MahalError(f"{file.name}: this is {what}.", remedy)
    if start[:1] == b"\x80" and start[1:2] in b"\x02\x03\x04\x05" and not is_safetensors(start):
        raise npz.pytorch_file(file.name)
    return start


def _open_binary(file: File) -> Container | None:
    """None for text."""
    start = first_bytes(file)
    if npy.MAGIC.startswith(start[:6]):
        return SingleArray(npy.open_npy(file))
    if is_safetensors(start):
        return NamedArrays(file.name, open_safetensors(file), typed=True)
    if start.startswith(npz.MAGICS):
        return NamedArrays(file.name, npz.open_npz(file))
    if start.startswith(b"PAR1"):
        require("pyarrow", "tables", f"{file.name}: reading Parquet")
        from mahalcli.inputs.tables.parquet import open_parquet

        return open_parquet(file)
    if (suffix := file.path.suffix.lower()) in BINARY_SUFFIXES:
        raise MahalError(f"{file.name}: damaged, or not really a {suffix} file.", COPY_AGAIN)
    if b"\0" in start:
        raise not_utf8(file.name)
    return None


def _open_csv(file: File, key: str | None) -> Container:
    require("pyarrow", "tables", f"{file.name}: reading a text table")
    from mahalcli.inputs.tables.csv_reader import open_csv

    return open_csv(file, key)


def open_features(name: str, labels_key: str | None, single_pass: bool) -> Container:
    """A .npy pipe is streamed if one pass will do. Other pipes are copied to disk."""
    if is_pipe(name) and single_pass:
        stream = open_pipe(name)
        magic = stream.read(8)
        if magic.startswith(npy.MAGIC):
            return SingleArray(npy.open_npy_pipe(display_name(name), magic, stream))
        file = spool(display_name(name), magic, stream)
    else:
        file = as_file(name)
    return _open_binary(file) or _open_csv(file, labels_key)


def open_labels(name: str, key: str | None) -> Source:
    file = as_file(name)
    container = _open_binary(file)
    if container is None and not (_is_named_as_table(file) or starts_label_table(file, key)):
        return label_lines(file, key)
    return (container or _open_csv(file, key)).labels(key)


def _is_named_as_table(file: File) -> bool:
    return file.path.suffix.lower() in TABLE_SUFFIXES


def open_ids(name: str, key: str | None) -> Source:
    file = as_file(name)
    container = _open_binary(file)
    if container is None and key is None:
        if not (_is_named_as_table(file) and set(first_cells(file)) & set(ID_NAMES)):
            return id_lines(file)
        key = min(set(first_cells(file)) & set(ID_NAMES), key=ID_NAMES.index)
    container = container or _open_csv(file, key)
    try:
        return container.labels(_ids_key(file.name, container) if key is None else key)
    except MahalError as error:  # ids are read as labels are, under another flag
        raise MahalError(
            error.cause,
            "Name their array or column with --ids-key, or give a text file of one id per line.",
        ) from error


def _ids_key(name: str, container: Container) -> str:
    keys = container.id_candidates()
    usual = [key for wanted in ID_NAMES for key in keys if key.lower() == wanted]
    unlabelled = [key for key in keys if key.lower() not in LABEL_NAMES]
    for choice in (usual[:1], unlabelled, keys):
        if len(choice) == 1:
            return choice[0]
    raise MahalError(f"{name}: cannot tell which holds the ids, among {listed(keys) or 'none'}.")
