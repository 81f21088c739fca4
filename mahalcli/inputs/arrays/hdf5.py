"""HDF5 files, streamed through h5py. An array in a group is named by its path.

Attributes and storage say what an array means, so they are read too: whether it is transposed,
sparse, packed or coded, and whether all of it was written.
"""

import math
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mahalcli.arrays import Array, as_objects, blocks
from mahalcli.errors import MahalError
from mahalcli.inputs.arrays.named_arrays import NamedArrays
from mahalcli.inputs.arrays.raw_bytes import UNSUPPORTED, ByteReader, Layout, StoredArray, native
from mahalcli.inputs.file import File, reporting_damage
from mahalcli.inputs.location import is_url
from mahalcli.inputs.options import ReadOptions
from mahalcli.inputs.source import ArrayFile

STRIPE_BYTES = 2**26  # the most to hold of rows that share their chunks
PACKING = "scale_factor", "add_offset", "_FillValue", "missing_value"  # as netCDF calls them
TEXT = np.dtype("U1")


def _open_path(path: str | Path) -> Any:
    try:
        return h5py.File(path, "r", locking=False)  # a lock fails on some shared disks
    except OSError as error:
        if "locking" not in str(error):
            raise
    return h5py.File(path, "r")  # this process has it open already, and HDF5 wants the same flags


@contextmanager
def _open(file: File) -> Iterator[Any]:
    problem = "the HDF5 file is damaged, truncated or needs a filter"
    guard = reporting_damage(file.name, problem, OSError, KeyError, RuntimeError, ValueError)
    with file.open() as stream, guard:
        try:
            with h5py.File(stream, "r") if is_url(file.path) else _open_path(file.path) as root:
                yield root
        except UnicodeDecodeError as error:
            raise MahalError(f"{file.name}: its text is not UTF-8.", "Save it as str.") from error


def open_file(file: File, how: ReadOptions, previous: object) -> ArrayFile:
    with file.open() as stream:
        is_julia = b"Julia" in stream.read(64)
    arrays, first_keys, aliases = {}, dict[Any, str](), {}
    with _open(file) as root:
        for key, item in _walk(root, "", ()):
            # pandas regroups a table's columns by type, and pickles some.
            if "pandas_type" in getattr(item, "attrs", ()):
                raise MahalError(f"{file.name}: a pandas store.", "Save the table as Parquet.")
            if isinstance(item, h5py.Dataset):
                # Loom keeps a row per gene. MATLAB and Julia store every matrix column by column.
                is_loom = "col_attrs" in root and key.startswith(("matrix", "layers/"))
                is_transposed = is_loom or is_julia or "MATLAB_class" in item.attrs
                arrays[key] = _array(file, key, item, is_transposed)
                aliases[key] = first_keys.setdefault(item.id, key)
            elif item is None:
                link = root.get(key, getlink=True)
                target = getattr(link, "filename", link.path)
                arrays[key] = _refused(file, key, f"a link to {target}, which is missing")
            elif _is_one_array(item):
                arrays[key] = _group_array(file, key, item)
    return NamedArrays(file.name, arrays, aliases=aliases)


def _walk(group: Any, prefix: str, above: tuple[Any, ...]) -> Iterator[tuple[str, Any]]:
    """Yields every item, also through links. A link that leads nowhere gives None."""
    for name in group:
        if not isinstance(name, str) or name.startswith("#"):  # MATLAB's own groups
            continue
        yield prefix + name, (item := group.get(name))
        is_group = isinstance(item, h5py.Group) and not _is_one_array(item)
        if is_group and item.id not in (*above, group.id):
            yield from _walk(item, f"{prefix}{name}/", (*above, group.id))


def _is_one_array(item: Any) -> bool:
    parts = {"indptr", "indices"}, {"ir", "jc"}, {"codes", "categories"}
    return isinstance(item, h5py.Group) and any(all(k in item for k in keys) for keys in parts)


def _refused(file: File, key: str, cause: str, shape: tuple[int, ...] = ()) -> StoredArray:
    name = f"{file.name}[{key}]"
    problem = MahalError(f"{name}: {cause}.", "Save it whole, as a plain array (rows, columns).")
    return StoredArray(name, (Layout(shape, UNSUPPORTED),), lambda *_: iter(()), problem=problem)


def _group_array(file: File, key: str, group: Any) -> StoredArray:
    """AnnData's sparse matrices, and its categories."""
    datasets = ((k, item) for k, item in group.items() if isinstance(item, h5py.Dataset))
    members = {k: _array(file, f"{key}/{k}", item) for k, item in datasets}
    if "codes" in members:
        names = dict(enumerate(_values(group["categories"], ()).tolist())) | {-1: ""}
        return _named_codes(members["codes"], names)
    form = str(group.attrs.get("encoding-type", "")).removesuffix("_matrix")
    if form not in ("csr", "csc") or "shape" not in group.attrs:
        return _refused(file, key, "a sparse matrix in a form that mahal does not read", (2, 2))
    from mahalcli.inputs.arrays.sparse import stored_sparse

    return stored_sparse(f"{file.name}[{key}]", form, tuple(group.attrs["shape"].tolist()), members)


def _named_codes(codes: StoredArray, names: dict[int, Any]) -> StoredArray:
    layout = Layout(codes.layouts[0].shape, TEXT)
    return replace(codes, layouts=(layout,), read=partial(_read_names, codes, names))


def _read_names(codes: StoredArray, names: dict[int, Any], *where: int) -> Iterator[Array]:
    for block in codes.read(*where):
        texts = [str(names.get(code, code)) for code in block.ravel().tolist()]
        yield as_objects(texts).reshape(block.shape)


def _array(file: File, key: str, item: Any, is_transposed: bool = False) -> StoredArray:
    dtype = TEXT if h5py.check_string_dtype(item.dtype) else item.dtype
    if dtype.hasobject or item.shape is None or item.attrs.get("MATLAB_class") == b"char":
        return _refused(file, key, "holds no plain array")
    shape = item.shape[::-1] if is_transposed else item.shape
    if gap := _what_is_missing(item, 0):
        return _refused(file, key, gap, shape)
    if dtype.kind in "iu" and any(name in item.attrs for name in PACKING[:2]):
        dtype = np.dtype(float)
    stripe = item.chunks[-is_transposed] if item.chunks else 1
    by_way_of_disk = stripe * math.prod(shape[1:]) * item.dtype.itemsize > STRIPE_BYTES
    by_way_of_disk &= len(shape) == 2 and dtype != TEXT
    read = partial(_read, file, key, is_transposed, stripe, by_way_of_disk)
    array = StoredArray(f"{file.name}[{key}]", (Layout(shape, dtype),), read, not by_way_of_disk)
    codes = h5py.check_enum_dtype(item.dtype)
    return _named_codes(array, {code: name for name, code in codes.items()}) if codes else array


def _what_is_missing(item: Any, depth: int) -> str | None:
    """HDF5 gives zeros for what was never written, or lies in a file that it cannot find."""
    if not item.size:
        return None
    if not item.is_virtual:
        written, needed = bool(item.id.get_storage_size()), 1
        if item.chunks:
            needed = math.prod(
                -(-n // size) for n, size in zip(item.shape, item.chunks, strict=True)
            )
            written = item.id.get_num_chunks()
        return "some or all of it was never written" if written < needed else None
    for source in item.virtual_sources():
        with ExitStack() as stack:
            beside = Path(item.file.filename).parent / source.file_name
            paths = [path for path in (beside, Path(source.file_name)) if path.is_file()]
            holder = stack.enter_context(_open_path(paths[0])) if paths else {}
            part = (item.file if source.file_name == "." else holder).get(source.dset_name)
            if part is None or depth > 8:
                return f"its part {source.file_name}[{source.dset_name}] is missing"
            if part.size < source.vspace.get_select_npoints() or _what_is_missing(part, depth + 1):
                return f"its part {source.file_name}[{source.dset_name}] is incomplete"
    covered = sum(source.vspace.get_select_npoints() for source in item.virtual_sources())
    return "some of it has no source" if covered < item.size else None


def _values(item: Any, where: Any) -> Array:
    if h5py.check_string_dtype(item.dtype):
        return np.asarray(item.asstr("utf-8")[where], object)
    values = np.asarray(item[where])
    packing = {name: item.attrs[name] for name in PACKING if name in item.attrs}
    if values.dtype.kind not in "iuf" or not packing:
        return values
    is_gap = np.isin(values, np.hstack([packing.get(name, []) for name in PACKING[2:]]))
    scaled = values * np.float64(packing.get("scale_factor", 1)) + packing.get("add_offset", 0)
    return np.where(is_gap, np.nan, scaled)


def _read(
    file: File,
    key: str,
    is_transposed: bool,
    stripe: int,
    by_way_of_disk: bool,
    width: int,
    size: int,
    start: int,
) -> Iterator[Array]:
    """A stripe is the rows that share their chunks. Reading it whole unpacks each chunk once."""
    with _open(file) as root:
        item = root[key]
        rows = item.size // width

        def part(*spans: slice) -> Array:
            return _values(item, (..., *spans[::-1])).T if is_transposed else _values(item, spans)

        if item.shape[:: -1 if is_transposed else 1][:1] != (rows,):  # one vector, or (1, N)
            yield native(part().reshape(rows, width)[start:])
            return
        step = stripe * max(size // stripe, 1)
        for first in range(start - start % stripe, rows, step):
            span = slice(max(first, start), min(first + step, rows))
            if not by_way_of_disk:
                yield native(part(span).reshape(-1, width))
                continue
            with tempfile.TemporaryFile() as copy:
                for columns in blocks(width, item.chunks[not is_transposed] if item.chunks else 1):
                    values = np.ascontiguousarray(part(span, columns).T)
                    copy.write(values.data)
                copy.seek(0)
                layout = Layout((span.stop - span.start, width), values.dtype, fortran=True)
                yield from ByteReader(file.name, copy).rows(layout, width, size)
