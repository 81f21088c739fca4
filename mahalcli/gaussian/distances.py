"""Squared Mahalanobis distances from rows to class means that share one precision."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mahalcli.arrays import Array, block_rows, blocks, padded, squared_lengths
from mahalcli.gaussian.triangular import NARROW, triangular_product, triangular_square


class _Whitened(NamedTuple):
    centre: Array  # (D,)
    factor: Array  # (D, rank)
    means: Array  # (C, rank), about the centre
    half_norms: Array  # (C,)


@dataclass(frozen=True, eq=False)
class Gaussian:
    means: Array  # (C, D)
    factor: Array  # (D, rank), lower triangular
    shrinkage: float = 0.0
    dtype: str = "float64"  # of the two large products

    @property
    def rank(self) -> int:
        return int(self.factor.shape[1])

    @property
    def precision(self) -> Array:
        return triangular_square(self.factor)

    def block(self, columns: slice) -> "Gaussian":
        """Gives the Gaussian of some columns that are independent of the rest, as a layer is."""
        factor = self.factor[columns]
        factor = np.ascontiguousarray(factor[:, factor.any(axis=0)])
        return replace(self, means=self.means[:, columns], factor=factor)

    def in_dtype(self, dtype: str) -> "Gaussian":
        return self if dtype == self.dtype else replace(self, dtype=dtype)

    @cached_property
    def whitened(self) -> _Whitened:
        with np.errstate(all="ignore"):
            # A median stays central when a few classes lie far off. Any 64 classes will do.
            some = np.sort(self.means[:: len(self.means) // 64 + 1], axis=0)
            centre = some[len(some) // 2].astype(self.dtype)
            # Centring prevents cancellation. Rows that lie about the origin can skip that pass.
            if squared_lengths(centre[None] @ self.factor)[0] < self.rank:
                centre[:] = 0
            means = triangular_product(self.means - centre, self.factor).astype(self.dtype)
            if len(centre) <= NARROW:  # each layout is the one that its product runs fastest on
                factor, means = self.factor.astype(self.dtype, "C"), np.asfortranarray(means)
            else:
                factor = padded(self.rank, len(centre), self.dtype).T
                factor[:] = self.factor
            return _Whitened(centre, factor, means, squared_lengths(means) / 2)

    def whiten(self, rows: Array) -> Array:
        """Rows in the coordinates of `whitened.means`."""
        return triangular_product(rows - self.whitened.centre, self.whitened.factor)

    def whiten_from(self, rows: Array, classes: Array) -> Array:
        """Rows, centred on the given classes' means and whitened, in float64."""
        return triangular_product(rows - self.means[classes], self.factor)

    @np.errstate(all="ignore")
    def distances(self, rows: Array) -> Array:
        """d² to every class, (N, C). What overflows is infinite."""
        norms, closeness = self._expand(rows)
        distances: Array = (norms[:, None] - 2 * closeness).astype(np.float64, copy=False)
        # The expanded square cancels near a mean far from the centre: recompute those directly.
        lost_rows, lost_classes = np.nonzero(self._cancelled(distances, norms[:, None]))
        for block in blocks(len(lost_rows), block_rows(rows.shape[1])):
            row, cls = lost_rows[block], lost_classes[block]
            direct = squared_lengths(self.whiten_from(rows[row], cls))
            distances[row, cls] = np.where(np.isnan(direct), np.inf, direct)
        return distances

    @np.errstate(all="ignore")
    def nearest(self, rows: Array) -> tuple[Array, Array]:
        """The nearest class (N,) and d² to it (N,): the minimum of `distances`, but cheaper."""
        norms, closeness = self._expand(rows)
        classes = closeness.argmax(axis=1)
        if len(rows) == 1:  # as in a service, where scalars are much faster than arrays of one
            distance = norms[0] - 2 * closeness[0, classes[0]]
            if not self._cancelled(distance, norms[0]):
                return classes, np.array([distance], np.float64)
        distances = (norms - 2 * closeness[np.arange(len(rows)), classes]).astype(np.float64)
        lost = self._cancelled(distances, norms)
        if np.count_nonzero(lost):  # `any` takes five times as long to start
            exact = self.distances(rows[lost])
            classes[lost], distances[lost] = exact.argmin(axis=1), exact.min(axis=1)
        return classes, distances

    def _expand(self, rows: Array) -> tuple[Array, Array]:
        """Gives ‖y‖² and y·m - ‖m‖²/2 of whitened rows y and means m. d² = first - 2·second."""
        centre, factor, means, half_norms = self.whitened
        if len(rows) == 1:  # the buffers would cost more than the products
            white = self.whiten(rows)
            return squared_lengths(white), white @ means.T - half_norms
        norms = np.empty(len(rows), self.dtype)
        closeness = np.empty((len(rows), len(means)), self.dtype)
        # Few enough rows to stay in cache, since each strip of the product reads them again.
        # Narrow ones take more, since each call that returns has to wait for the GIL.
        size = 2048 if len(centre) <= 128 else 512
        buffer, has_centre = padded(min(len(rows), size), len(centre), self.dtype), centre.any()
        for block in blocks(len(rows), size):
            centred = buffer[: block.stop - block.start]
            if np.can_cast(rows.dtype, self.dtype):  # two plain passes beat one that casts
                centred[:] = rows[block]
                if has_centre:
                    centred -= centre
            else:
                np.subtract(rows[block], centre, out=centred)
            white = triangular_product(centred, factor)
            norms[block] = squared_lengths(white)
            np.matmul(white, means.T, out=closeness[block])
        closeness -= half_norms
        return norms, closeness

    def _cancelled(self, distances: Array, norms: Array) -> Array:
        """Marks where the expansion overflowed, or lost more digits than the dtype can spare."""
        smallest_share = 1e-4 if self.dtype == "float64" else 1e-2
        sound: Array = (distances >= smallest_share * norms) & (distances < np.inf)
        return ~sound

    @np.errstate(all="ignore")
    def contributions(self, rows: Array, classes: Array) -> Array:
        """Each column's term r_j·(Pr)_j of d² = rᵀPr, (N, D)."""
        terms: Array = self.whiten_from(rows, classes) @ self.factor.T
        terms *= rows - self.means[classes]
        return terms
