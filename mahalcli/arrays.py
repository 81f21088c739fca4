"""What every layer needs of arrays: their type, limits, precision, lengths and block size."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]

MAX_COLUMNS = 16_384
MAX_CLASSES = 100_000
FEWEST_BEHIND = 5  # distinct rows behind a prototype, a cluster or a text that a model keeps
COMMON_VALUES = 200  # of one column, that are kept one by one
PAIRED_COLUMNS = 40  # of a table, among which every pair is tried for a rule
SKETCH_COLUMNS = 32  # to which rows are reduced, to tell roughly which are near each other
ROUNDING = 1e-6  # a relative difference that a float32 copy can explain
EMBEDDING_COLUMNS = 128  # from which a row's kind shows in its direction more than in its length

NARROWEST_VECTOR = 16  # a shorter list is rather a box or a position than an embedding
BFLOAT16_EPSILON = 2.0**-7


@cache
def epsilon_of(dtype: np.dtype[Any]) -> float:
    """Relative rounding of a stored value once it is float64; 0 for integers."""
    if dtype.kind != "f":
        return 0.0
    return max(float(np.finfo(dtype).eps), float(np.finfo(np.float64).eps))


@np.errstate(all="ignore")
def apparent_epsilon(rows: Array) -> Array:
    """Per row, the epsilon of the coarsest float type that holds it exactly, or 0.

    Rows often pass through half precision and are then saved in a wider type.
    """
    single = rows.astype(np.float32)
    fits_single = (single == rows).all(axis=1)
    fits_half = (single.astype(np.float16) == rows).all(axis=1)
    fits_bfloat = fits_single & ~(single.view(np.uint32) & 0xFFFF).any(axis=1)
    epsilons = [BFLOAT16_EPSILON, epsilon_of(np.dtype("f2")), epsilon_of(np.dtype("f4"))]
    return np.select([fits_bfloat, fits_half, fits_single], epsilons, 0.0)


def squared_lengths(rows: Array) -> Array:
    by_column = rows.strides[0] < rows.strides[1]  # where vecdot would jump through memory
    return np.asarray(np.einsum("ij,ij->i", rows, rows) if by_column else np.vecdot(rows, rows))


def squared_distances(rows: Array, centres: Array) -> Array:
    """Gives the squared distance from each centre to each row, as (centres, rows)."""
    distances: Array = (-2 * centres) @ rows.T
    distances += squared_lengths(rows)
    distances += squared_lengths(centres)[:, None]
    return distances


def invalid_rows(rows: Array, keeps_gaps: bool = False) -> Array:
    """The positions of those with infinity, or with NaN unless that is a missing value."""
    finite = ~np.isinf(rows) if keeps_gaps else np.isfinite(rows)
    if np.count_nonzero(finite) == finite.size:  # several times faster than row by row
        return np.empty(0, np.intp)
    return np.flatnonzero(~finite.all(axis=1))


def finite_rows(rows: Array, keeps_gaps: bool = False) -> Array:
    finite = np.ones(len(rows), dtype=bool)
    finite[invalid_rows(rows, keeps_gaps)] = False
    return finite


def padded(rows: int, columns: int, dtype: DTypeLike = np.float64) -> Array:
    """An empty matrix with a gap after each row.

    Widths such as 768 and 2,048 put a column's values in the same few cache sets, which costs
    BLAS up to 15%. Short rows have no gap, since NumPy's own loops would lose more by it.
    """
    return np.empty((rows, columns + 16 * (columns > 256)), dtype)[:, :columns]


def block_rows(dim: int, classes: int = 1) -> int:
    """Rows to handle at once: enough to keep BLAS busy, few enough to bound memory."""
    by_width = 16384 if dim <= 128 else 4096 if dim <= 2048 else 2048
    return max(min(by_width, 2**21 // classes), 64)


def blocks(length: int, size: int) -> Iterator[slice]:
    return (slice(start, min(start + size, length)) for start in range(0, length, size))


def as_objects(values: Sequence[Any]) -> Array:
    """Makes an array with one entry for each value, even where the values are lists."""
    return np.fromiter(values, object, len(values))


def members_of(labels: Array) -> list[Array]:
    """The positions of each class index that occurs, in order."""
    groups = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
    return [group for group in groups if len(group)]


def block_diagonal(parts: Sequence[Array]) -> Array:
    if len(parts) == 1:
        return parts[0]
    return np.block(
        [[a if a is b else np.zeros((len(a), b.shape[1])) for b in parts] for a in parts]
    )


@np.errstate(all="ignore")
def row_lengths(rows: Array) -> Array:
    rows = rows.astype(np.float64, copy=False)
    lengths: Array = np.sqrt(squared_lengths(rows))
    # Squares of extreme values overflow or vanish; hypot is slow, but does neither.
    extreme = (lengths < 1e-140) | (lengths > 1e140)
    lengths[extreme] = np.hypot.reduce(rows[extreme], axis=1, initial=0.0)
    return lengths


def unit_rows(rows: Array) -> Array:
    """A zero row has no direction, and stays zero."""
    rows = rows.astype(np.float64)
    lengths = row_lengths(rows)
    rows /= np.where(lengths > 0, lengths, 1.0)[:, None]
    return rows
