"""Telling a file's format from its first bytes, since pipes have no names and names can lie."""

import re
from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple, cast

from mahalcli.errors import MahalError, require
from mahalcli.inputs.arrays import npy, npz
from mahalcli.inputs.arrays.safetensors import is_safetensors
from mahalcli.inputs.arrays.single_array import SingleArray
from mahalcli.inputs.file import (
    COPY_AGAIN,
    GZIP_MAGIC,
    File,
    as_file,
    codec_name,
    display_name,
    is_pipe,
    open_pipe,
    spool,
    wrong_encoding,
)
from mahalcli.inputs.label_files import first_cells, id_lines, label_lines, starts_label_table
from mahalcli.inputs.lake_tables import EmptyTable
from mahalcli.inputs.names import is_postgresql
from mahalcli.inputs.options import ReadOptions
from mahalcli.inputs.source import ID_NAMES, ArrayFile, Source

HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"


class Format(NamedTuple):
    name: str
    suffixes: tuple[str, ...]
    recognises: Callable[[bytes], object]  # the first bytes
    # Imported on first use. Its `open_file(file, how, previous)` gives a `Table` or an `ArrayFile`.
    # `previous` is the shard before, whose layout need not be worked out again.
    module: str
    needs: tuple[str, str] | None = None  # a library, and the extra that brings it
    is_text: bool = False


def _starts(*magics: bytes) -> Callable[[bytes], bool]:
    return lambda start: start.startswith(magics)


def _is_npy(start: bytes) -> bool:
    return npy.MAGIC.startswith(start[:6])  # so that a truncated one is called that


def _has_user_block(file: File) -> bool:
    """HDF5 may start after a block of the user's own, of 512 bytes or any double of that."""
    with file.open(buffering=0) as stream:
        places = (2**power for power in range(9, file.size.bit_length()))
        return any(stream.seek(place) and stream.read(8) == HDF5_MAGIC for place in places)


_is_json = re.compile(rb'\s*(\{\s*["}]|null\s*[\n]|\[\s*[-+.0-9eE]+\s*,)').match
JSONL = Format("JSON Lines", (".jsonl", ".ndjson"), _is_json, "tables.jsonl", is_text=True)
_TEXT_SUFFIXES = ".csv", ".tsv", ".txt", ".vec"
TEXT = Format("a text table", _TEXT_SUFFIXES, bool, "tables.csv.reader", is_text=True)
NPZ = Format(".npz", (".npz",), _starts(*npz.MAGICS), "arrays.npz")
_WORKBOOK_SUFFIXES = ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"
WORKBOOK = Format("a workbook", _WORKBOOK_SUFFIXES, _starts(b"\xd0\xcf\x11\xe0"), "tables.workbook")
_WORKBOOK_MEMBER = re.compile(rb"\[Content_Types\]\.xml|xl/|_rels/|docProps/|mimetype")
_is_arrow = _starts(b"ARROW1", b"\xff\xff\xff\xff")
HDF5 = Format("HDF5", (".h5", ".hdf5"), _starts(HDF5_MAGIC[:4]), "arrays.hdf5", ("h5py", "hdf5"))
FORMATS = (
    Format(".npy", (".npy",), _is_npy, "arrays.npy"),
    Format("safetensors", (".safetensors",), is_safetensors, "arrays.safetensors"),
    NPZ,
    WORKBOOK,
    Format("Arrow", (".arrow", ".feather", ".arrows", ".ipc"), _is_arrow, "tables.feather"),
    Format("Parquet", (".parquet", ".pq"), _starts(b"PAR1"), "tables.parquet"),
    HDF5,
    JSONL,
    TEXT,
)
DATA_SUFFIXES = tuple(suffix for form in FORMATS for suffix in form.suffixes)

_UNPACK = "Unpack it, or pipe it in unpacked with - as the file name."
_AS_LINES = "Save it as JSON Lines, one row on each line, such as with: jq -c '.[]'"
_REFUSED = {
    rb"version https://git-lfs": ("a Git LFS pointer, not the data", "Run: git lfs pull"),
    rb"\x28\xb5\x2f\xfd": ("compressed with Zstandard", _UNPACK),
    rb"\xfd7zXZ": ("compressed with xz", _UNPACK),
    rb"BZh91AY": ("compressed with bzip2", _UNPACK),
    rb"MATLAB 5": ("a MATLAB file of an older kind", "Save it with -v7.3."),
    rb"<!DOCTYPE": ("a web page, not the data", "Download the raw file."),
}


def database_engine(name: str) -> str | None:
    if is_postgresql(name):
        return "postgresql"
    if "://" in name or is_pipe(name):
        return None
    with File(name, name).open() as stream:
        start = stream.read(16)
    return (
        "sqlite" if start == b"SQLite format 3\0" else "duckdb" if start[8:12] == b"DUCK" else None
    )


def first_bytes(file: File) -> bytes:
    """Refuses what is plainly not data."""
    with file.open(buffering=0) as stream:
        start = stream.read(1024)
    if not start:
        raise MahalError(f"{file.name}: the file is empty (0 bytes).", COPY_AGAIN)
    for magic, (what, remedy) in _REFUSED.items():
        if re.match(magic, start):
            raise MahalError(f"{file.name}: this is {what}.", remedy)
    if start[:1] == b"\x80" and start[1:2] in b"\x02\x03\x04\x05" and not is_safetensors(start):
        raise npz.pytorch_file(file.name)
    return start


def _format_of(file: File) -> Format:
    start = first_bytes(file)
    if is_packed := start.startswith(GZIP_MAGIC):
        with file.open_unpacked() as stream:
            start = stream.read(1024)
    form = next(form for form in FORMATS if form.recognises(start or b"\n"))
    if form is NPZ and _WORKBOOK_MEMBER.match(start, 30):  # where the first member's name stands
        form = WORKBOOK
    if not form.is_text:
        if is_packed:
            raise MahalError(f"{file.name}: this is {form.name}, compressed with gzip.", _UNPACK)
        return form
    if (b"\0" in start or file.suffix in HDF5.suffixes) and _has_user_block(file):
        return HDF5
    named = next((other for other in FORMATS if file.suffix in other.suffixes), form)
    if not named.is_text:
        raise MahalError(f"{file.name}: damaged, or not really a {file.suffix} file.", COPY_AGAIN)
    if file.encoding != "utf-8" or start[:1] in b"\0\xef\xfe\xff":
        start = next(file.text_blocks(1024), b"\n")
        form = JSONL if _is_json(start) else TEXT
    if b"\0" in start[:256]:
        raise wrong_encoding(file.name)
    if re.match(rb'\s*\[\s*(\{\s*"|\[)', start) and file.suffix in ("", ".json", *JSONL.suffixes):
        raise MahalError(f"{file.name}: this is one JSON array.", _AS_LINES)
    if form is JSONL and start.startswith(b"["):
        with file.open_unpacked() as stream:  # a table's first cell may be a list too
            form = JSONL if stream.readline(2**20).rstrip().endswith(b"]") else TEXT
    return JSONL if named is JSONL else form


def _open(form: Format, file: File, how: ReadOptions, previous: object = None) -> Any:
    if form.needs:
        require(*form.needs, f"{file.name}: reading {form.name}")
    return import_module(f"mahalcli.inputs.{form.module}").open_file(file, how, previous)


def is_table(opened: object) -> bool:
    """Tells a table from arrays without importing Arrow, which arrays do not need."""
    return hasattr(opened, "layout")


def open_features(
    name: str, how: ReadOptions, is_shard: bool, single_pass: bool, previous: object
) -> tuple[Any, File | None]:
    """A `Table`, an `ArrayFile`, or None for a shard without any text, as Spark leaves them.

    A .npy pipe is streamed if one pass will do. Other pipes are copied to disk.
    """
    if isinstance(name, EmptyTable):
        return None, None
    if is_pipe(name) and single_pass:
        stream = open_pipe(name)
        magic = stream.read(8)
        if magic.startswith(npy.MAGIC):
            return SingleArray(npy.open_npy_pipe(display_name(name), magic, stream)), None
        file = spool(display_name(name), magic, stream)
    else:
        file = as_file(name)
    file.encoding = codec_name(how.encoding)
    may_be_empty = file.suffix in ("", ".json", *JSONL.suffixes, *TEXT.suffixes) and file.size < 512
    # pandas writes "" for an empty frame.
    if is_shard and may_be_empty and next(file.text_blocks(2**16), b"").strip() in (b"", b'""'):
        return None, file
    if how.line_column and is_lines(file) and not _is_text_table(file, how):
        from mahalcli.inputs.tables.frames import table_of_lines

        return table_of_lines(id_lines(file), how.line_column), file
    return _open(_format_of(file), file, how, previous), file


def _is_text_table(file: File, how: ReadOptions) -> bool:
    """A pipe has no name, and shows a table only by its header."""
    has_header = file.suffix == "" and how.line_column in first_cells(file)
    return file.suffix in (".csv", ".tsv") or how.delimiter is not None or has_header


def is_lines(file: File) -> bool:
    """Whether it may hold one label, id or text per line, which may start with anything."""
    form = _format_of(file)
    return form is TEXT or (form is JSONL and file.suffix == ".txt")


def open_labels(file: File, how: ReadOptions, key: str | None) -> Source:
    file.encoding = codec_name(how.encoding)
    is_named_table = file.suffix in (".csv", ".tsv") or how.delimiter is not None
    if is_lines(file) and not (is_named_table or starts_label_table(file, key)):
        return label_lines(file, key, how.header)
    opened = _open(_format_of(file), file, how)
    if not is_table(opened):
        return cast(ArrayFile, opened).labels(key)
    from mahalcli.inputs.tables.opening import labels_in

    return labels_in(opened, how, key)


def open_ids(file: File, key: str | None) -> Source:
    if is_lines(file) and key is None:
        headings = {cell.lower() for cell in first_cells(file)} & set(ID_NAMES)
        if not (file.suffix in (".csv", ".tsv") and headings):
            return id_lines(file)
        key = min(headings, key=ID_NAMES.index)
    opened = _open(_format_of(file), file, how := ReadOptions(names=(key,) if key else ()))
    if not is_table(opened):
        return cast(ArrayFile, opened).ids(key)
    from mahalcli.inputs.tables.opening import ids_in

    return ids_in(opened, how, key)
