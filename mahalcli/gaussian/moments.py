"""Counts, class means and the pooled scatter: all that a fit needs to remember of its rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from mahalcli.arrays import Array, block_rows, blocks, padded
from mahalcli.gaussian.triangular import NARROW

SIMULATED_ROWS = 2000  # that stand for the rows which a model no longer has
IN_CACHE = 2**18  # values


class Workspace:
    """Arrays for one chunk after another. New ones would spend a twentieth of a fit on paging."""

    def __init__(self) -> None:
        self._rows = self._product = np.empty((0, 0))

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        return type(self), ()  # nothing in it is worth sending

    def arrays(self, rows: int, dim: int) -> tuple[Array, Array]:
        """Lends an array of shape (rows, dim), and one of (dim, dim)."""
        if len(self._product) != dim:
            self._rows, self._product = np.empty((rows, dim)), padded(dim, dim)
        elif len(self._rows) < rows:
            self._rows = np.empty((rows, dim))
        return self._rows[:rows], self._product


def _equally_large(sizes: Array, dim: int) -> Iterator[tuple[Array, int]]:
    """Classes with their number of rows, by size and then by class.

    Each set forms one (classes, rows, D) view, so a loop stays short however many there are.
    """
    for size in np.unique(sizes[sizes > 0]).tolist():
        classes = np.flatnonzero(sizes == size)
        for block in blocks(len(classes), max(IN_CACHE // (size * dim), 1)):
            yield classes[block], size


@dataclass(eq=False)
class Moments:
    counts: Array  # (C,)
    means: Array  # (C, D)
    scatter: Array  # (D, D): the sum of r rᵀ over the class-centred rows r

    @classmethod
    def empty(cls, classes: int, dim: int) -> Self:
        return cls(np.zeros(classes, np.int64), np.zeros((classes, dim)), np.zeros((dim, dim)))

    @classmethod
    def of(cls, rows: Array, labels: Array, classes: int) -> Self:
        moments = cls.empty(classes, rows.shape[1])
        for block in blocks(len(rows), block_rows(rows.shape[1])):
            moments.add(rows[block], labels[block])
        return moments

    @property
    def rows(self) -> int:
        return int(self.counts.sum())

    @property
    def covariance(self) -> Array:
        return self.scatter / self.rows

    @property
    def finite(self) -> bool:
        return bool(np.isfinite(self.scatter).all() and np.isfinite(self.means).all())

    def _pool_means(self, classes: Array, counts: Array | int, means: Array) -> Array:
        """Take in new rows' class means, by the merge of Chan, Golub and LeVeque.

        With δ = μ_new - μ_old, the scatter gains n_old·n_new/(n_old + n_new) · δδᵀ. That is
        n_new · ggᵀ for the returned gap g, which leaves the caller free to add it cheaply.
        """
        before = self.counts[classes]
        after = before + counts
        delta = means - self.means[classes]
        self.means[classes] += delta * (counts / after)[:, None]
        self.counts[classes] = after
        return np.asarray(delta * np.sqrt(before / after)[:, None])

    @np.errstate(all="ignore")  # overflow shows in `finite`
    def add(self, rows: Array, labels: Array, space: Workspace | None = None) -> None:
        """Take in rows (N, D) with class indices (N,), at the cost of one symmetric product."""
        centred, product = (space or Workspace()).arrays(*rows.shape)
        sizes = np.bincount(labels, minlength=len(self.counts))
        places = np.argsort(np.argsort(sizes, kind="stable"))  # by size, then by class
        # In a small type, the stable sort is a radix sort.
        order = np.argsort(places.astype(np.min_scalar_type(len(sizes)))[labels], kind="stable")
        start, filled, is_narrow = 0, 0, rows.shape[1] <= NARROW
        for classes, size in _equally_large(sizes, rows.shape[1]):
            span = slice(start, start + size * len(classes))
            start = span.stop
            group = centred[filled : (filled := filled + size * len(classes))]
            group[:] = rows.take(order[span], axis=0)
            group = group.reshape(len(classes), size, -1)
            first: Array | float = 0.0
            if rows.itemsize > 4:  # narrower types sum exactly in float64
                # Shifting by one of the class's own rows makes a constant column exactly zero.
                first = group[:, 0].copy()
                group -= first[:, None]
            offset = np.ones(size) @ group / size
            gap = self._pool_means(classes, size, first + offset)
            # Rows centred one gap away from their mean carry the merge term into the product.
            group -= (offset - gap)[:, None]
            # Narrow rows are multiplied while they are in cache, and their place is used again.
            if start == len(rows) or (is_narrow and filled >= IN_CACHE // rows.shape[1] // 4):
                self.scatter += np.matmul(centred[:filled].T, centred[:filled], out=product)
                filled = 0

    @np.errstate(all="ignore")
    def merge(self, other: "Moments", positions: Array | None = None) -> None:
        """Take in other moments, whose classes stand at `positions` here if they differ."""
        seen = np.flatnonzero(other.counts)
        counts = other.counts[seen]
        classes = seen if positions is None else positions[seen]
        gap = self._pool_means(classes, counts, other.means[seen]) * np.sqrt(counts)[:, None]
        self.scatter += other.scatter
        self.scatter += gap.T @ gap

    def simulated(self, rows: int, labels: Array | None = None) -> tuple[Array, Array]:
        """Seeded rows of these Gaussians, with their class indices."""
        random = np.random.default_rng(0)
        if labels is None:
            labels = random.choice(len(self.counts), rows, p=self.counts / self.rows)
        units = np.sqrt(np.diag(self.covariance))
        scale = np.where(units > 0, units, 1)
        values, vectors = np.linalg.eigh(self.covariance / scale / scale[:, None])
        values = np.where(values > 1e-12 * values[-1], values, 0)
        steps = (random.normal(size=(rows, len(units))) * np.sqrt(values)) @ vectors.T
        return self.means[labels] + steps * units, labels

    def mapped(self, matrix: Array, offset: Array) -> "Moments":
        """Gives the moments of rows @ matrix + offset."""
        return Moments(self.counts, self.means @ matrix + offset, matrix.T @ self.scatter @ matrix)

    def of_classes(self, classes: Array) -> "Moments":
        """Drops the other classes, which must have no rows."""
        return Moments(self.counts[classes], self.means[classes], self.scatter)

    def of_columns(self, columns: slice | list[int]) -> "Moments":
        return Moments(self.counts, self.means[:, columns], self.scatter[columns][:, columns])

    @np.errstate(all="ignore")
    def pooled(self) -> "Moments":
        """The same rows as one class: the scatter gains the between-class term."""
        seen = np.flatnonzero(self.counts)
        first = self.means[seen[0]]
        between = self.means[seen] - first
        offset = self.counts[seen] @ between / self.rows
        between -= offset
        between *= np.sqrt(self.counts[seen])[:, None]
        scatter = self.scatter + between.T @ between
        return Moments(np.array([self.rows]), (first + offset)[None], scatter)
