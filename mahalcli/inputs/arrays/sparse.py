"""SciPy's sparse matrices, made dense a block of rows at a time.

`scipy.sparse.load_npz` would hold a whole file, so its arrays are streamed and SciPy gets pieces.
"""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from mahalcli.arrays import Array, blocks
from mahalcli.errors import MahalError
from mahalcli.inputs.arrays.raw_bytes import Layout, StoredArray, native
from mahalcli.inputs.arrays.shapes import as_labels
from mahalcli.inputs.file import File, reporting_damage
from mahalcli.inputs.source import Cursor

RUN = 2**20  # entries that are sorted at once

Members = dict[str, StoredArray]
Shape = tuple[int, ...]


def sparse_array(name: str, matrix: Any) -> StoredArray:
    layout = Layout(matrix.shape, matrix.dtype)
    rows = matrix.reshape(1, -1) if matrix.ndim == 1 else matrix
    return StoredArray(name, (layout,), partial(_slices, rows.tocsr()), seekable=True)


def _slices(matrix: Any, width: int, size: int, start: int) -> Iterator[Array]:
    for first in range(start, matrix.shape[0], size):
        yield native(matrix[first : first + size].toarray())


def open_sparse(file: File, members: Members) -> StoredArray:
    form = str(_cursor(members["format"]).take(1)[0])
    shape = tuple(_cursor(members["shape"]).take(64).tolist())
    return stored_sparse(file.name, form, shape, members)


def stored_sparse(name: str, form: str, shape: Shape, members: Members) -> StoredArray:
    readers = {"csr": _by_rows, "csc": _sorted_on_disk, "coo": _sorted_on_disk}
    if form not in readers or len(shape) != 2 or min(shape) < 0:
        raise MahalError(
            f"{name}: a sparse matrix of format '{form}' and shape {shape}.",
            "Save it as two-dimensional CSR: scipy.sparse.save_npz(FILE, matrix.tocsr())",
        )
    layout = Layout(shape, members["data"].layouts[0].dtype)
    read = partial(_checked, name, partial(readers[form], members, shape))
    return StoredArray(name, (layout,), read)


def _cursor(member: StoredArray) -> Cursor:
    return as_labels(member).cursor(2**16)


def _checked(
    name: str, read: Callable[[int], Iterator[Any]], width: int, size: int, start: int
) -> Iterator[Array]:
    with reporting_damage(name, "the sparse matrix is damaged", ValueError, KeyError, TypeError):
        yield from (native(matrix.toarray()) for matrix in read(size))


def _by_rows(members: Members, shape: Shape, size: int) -> Iterator[Any]:
    pointers, indices, data = (_cursor(members[key]) for key in ("indptr", "indices", "data"))
    ends = pointers.take(1)
    for block in blocks(shape[0], size):
        rows = block.stop - block.start
        ends = np.concatenate([ends[-1:], pointers.take(rows)])
        count = max(int(ends[-1] - ends[0]), 0)
        entries = data.take(count), indices.take(count).astype(np.intp), ends - ends[0]
        matrix = sparse.csr_array(entries, shape=(rows, shape[1]))
        matrix.check_format(full_check=True)  # toarray trusts the indices
        yield matrix


def _runs(members: Members, shape: Shape) -> Iterator[tuple[Array, Array, Array]]:
    """Rows, columns and values, in the file's order."""
    data, done = _cursor(members["data"]), 0
    by_columns = "indptr" in members
    rows, columns = (
        _cursor(members[key]) for key in (("indices", "indptr") if by_columns else ("row", "col"))
    )
    ends = columns.take(shape[1] + 1)[1:] if by_columns else None
    while count := len(values := data.take(RUN)):
        places = np.arange(done, done := done + count)
        column = columns.take(count) if ends is None else ends.searchsorted(places, "right")
        yield rows.take(count), column, values


def _sorted_on_disk(members: Members, shape: Shape, size: int) -> Iterator[Any]:
    """The first row may end with the last entry, so each run goes to disk in row order first."""
    edges = np.r_[np.arange(0, shape[0], size), shape[0]]
    entry = np.dtype([("row", "i8"), ("col", "i4"), ("value", members["data"].layouts[0].dtype)])
    offsets, written = list[Array](), 0
    with tempfile.TemporaryFile() as copy:
        for run in _runs(members, shape):
            entries = np.rec.fromarrays(run, entry)[np.argsort(run[0], kind="stable")]
            if not 0 <= entries["row"][0] <= entries["row"][-1] < shape[0]:
                raise ValueError("a row index is out of range")
            offsets.append(
                written + np.asarray(entries["row"].searchsorted(edges)) * entry.itemsize
            )
            written += copy.write(entries.tobytes())
        for index, rows in enumerate(np.diff(edges)):
            pieces = []
            for places in offsets:
                copy.seek(places[index])
                pieces.append(copy.read(places[index + 1] - places[index]))
            found = np.frombuffer(b"".join(pieces), entry)
            where = found["row"] - edges[index], found["col"]
            yield sparse.coo_array((found["value"], where), shape=(rows, shape[1]))
