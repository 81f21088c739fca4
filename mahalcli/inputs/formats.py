"""Telling a file's format from its first bytes, since pipes have no names and names can lie."""

import re
from collections.abc import Callable
from importlib import import_module
from typing import NamedTuple

from mahalcli.errors import MahalError, require
from mahalcli.inputs.arrays import npy, npz
from mahalcli.inputs.arrays.safetensors import is_safetensors
from mahalcli.inputs.arrays.single_array import SingleArray
from mahalcli.inputs.file import (
    COPY_AGAIN,
    GZIP_MAGIC,
    File,
    Substitute,
    as_file,
    codec_name,
    display_name,
    is_pipe,
    open_pipe,
    spool,
    wrong_encoding,
)
from mahalcli.inputs.lake_tables import EmptyTable
from mahalcli.inputs.source import ID_NAMES, Container, Request, Source
from mahalcli.inputs.value_lines import first_cells, id_lines, label_lines, starts_label_table

HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"


class Format(NamedTuple):
    name: str
    suffixes: tuple[str, ...]
    recognises: Callable[[bytes], object]  # the first bytes
    # Imported on first use. Its `open_file(file, request, like)` gives a Container, where `like`
    # is the shard before, whose layout need not be worked out again.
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


def is_database(name: str) -> bool:
    if "://" in name or is_pipe(name):
        return bool(re.match("postgres(ql)?://", name))
    with File(name, name).open() as stream:
        return bool(re.match(rb"(?s)SQLite format 3\0|.{8}DUCK", stream.read(16)))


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


def _open(form: Format, file: File, request: Request, like: Container | None = None) -> Container:
    if form.needs:
        require(*form.needs, f"{file.name}: reading {form.name}")
    reader = import_module(f"mahalcli.inputs.{form.module}")
    container: Container = reader.open_file(file, request, like)
    return container


def open_features(
    name: str, request: Request, single_pass: bool, like: Container | None
) -> tuple[Container | None, File | None]:
    """A .npy pipe is streamed if one pass will do. Other pipes are copied to disk.

    There is no container for a shard of text without any, as Spark leaves them.
    """
    if isinstance(name, EmptyTable):
        return None, None
    if isinstance(name, Substitute):
        return _open(_format_of(name.file), name.file, request, like), name.file
    if request.query is not None:
        from mahalcli.inputs.tables.database import fetched

        rows = fetched(name, request)
        return _open(_format_of(rows), rows, request, like) if rows.size else None, rows
    if is_pipe(name) and single_pass:
        stream = open_pipe(name)
        magic = stream.read(8)
        if magic.startswith(npy.MAGIC):
            return SingleArray(npy.open_npy_pipe(display_name(name), magic, stream)), None
        file = spool(display_name(name), magic, stream)
    else:
        file = as_file(name)
    file.encoding = codec_name(request.encoding)
    may_be_empty = file.suffix in ("", ".json", *JSONL.suffixes, *TEXT.suffixes) and file.size < 512
    # pandas writes "" for an empty frame.
    if (
        request.is_shard
        and may_be_empty
        and next(file.text_blocks(2**16), b"").strip() in (b"", b'""')
    ):
        return None, file
    return _open(_format_of(file), file, request, like), file


def _is_lines(file: File, form: Format) -> bool:
    """Whether it may hold one label or id per line, which may start with anything."""
    return form is TEXT or (form is JSONL and file.suffix == ".txt")


def open_labels(file: File, request: Request) -> Source:
    file.encoding = codec_name(request.encoding)
    form, key = _format_of(file), request.labels_key
    if _is_lines(file, form):
        is_table = file.suffix in (".csv", ".tsv") or request.delimiter is not None
        if not (is_table or starts_label_table(file, key)):
            return label_lines(file, key, request.header)
    return _open(form, file, request).labels(key)


def open_ids(file: File, key: str | None) -> Source:
    form = _format_of(file)
    if _is_lines(file, form) and key is None:
        headings = {cell.lower() for cell in first_cells(file)} & set(ID_NAMES)
        if not (file.suffix in (".csv", ".tsv") and headings):
            return id_lines(file)
        key = min(headings, key=ID_NAMES.index)
    return _open(form, file, Request(ids_key=key)).ids(key)


def open_texts(file: File, request: Request, is_table: bool) -> Source | Container:
    """A text on each line, unless the file is named as a table or asked for as one."""
    file.encoding = codec_name(request.encoding)
    form = _format_of(file)
    is_table |= file.suffix in (".csv", ".tsv") or request.delimiter is not None
    if _is_lines(file, form) and request.encoder:  # a pipe shows a table only by its header
        header = next(file.text_blocks(2**16), b"").partition(b"\n")[0].decode(errors="replace")
        is_table |= request.encoder.column in re.split('[,;|\t\r"]', header)
    return id_lines(file) if _is_lines(file, form) and not is_table else _open(form, file, request)
