"""The distance from a row to the nearest stored rows, as a term of the score."""

from dataclasses import dataclass

import numpy as np

from mahalcli.arrays import Array, block_rows, blocks, squared_lengths
from mahalcli.gaussian.normalize import unit_rows
from mahalcli.stats.nearest import NearestIndex
from mahalcli.stats.repeats import exact_hashes

FARTHEST = 1e12  # absurd values stay far away, but within what float32 can square
TWIN = 1e-5  # of a row's length. A copy that went through float32 or text is closer than this
# A row that is stored this often, or makes up this share, is a usual value and not a duplicate.
COMMON_COPIES, COMMON_SHARE, FEWEST_COMMON = 20, 0.01, 5
# Stored rows that are more isolated than this share of the others are outliers themselves. They
# must not make their surroundings count as a sparse but ordinary region.
ORDINARY_SHARE = 0.99


@dataclass(frozen=True, eq=False)
class NeighbourSpace:
    """Half-whitened rows: centred, and multiplied by Σ^(-1/4) where whitening uses Σ^(-1/2).

    Plain distances miss a broken relation between columns, and whitened ones drown in noise.
    """

    centre: Array  # (D,)
    projection: Array  # (D, D)
    unit_spans: tuple[slice, ...]  # columns that are scaled to unit length, to compare by cosine

    @np.errstate(all="ignore")
    def __call__(self, prepared: Array) -> Array:
        points = np.empty(prepared.shape, np.float32)
        for block in blocks(len(prepared), block_rows(len(self.centre)) // 4):
            some = np.nan_to_num((prepared[block] - self.centre) @ self.projection)
            for span in self.unit_spans:
                some[:, span] = unit_rows(some[:, span])
            points[block] = some.clip(-FARTHEST, FARTHEST)
        return points


def distinct_rows(rows: Array) -> tuple[Array, Array]:
    """The position of each distinct row's first copy, ascending, and its number of copies."""
    _, firsts, copies = np.unique(exact_hashes(rows), return_index=True, return_counts=True)
    order = np.argsort(firsts)
    return firsts[order], copies[order]


class Neighbours:
    """A row's own twin is no neighbour, so a stored row is measured as if it were left out.

    In a space without unit lengths, the distance is relative to the neighbours' own distances, as
    in the local outlier factor. A rare category or a long tail is then not strange as a whole.
    """

    def __init__(
        self, stored: Array, points: Array, count: int, is_relative: bool, own: Array | None = None
    ) -> None:
        """`points` are the `stored` rows in their space. `own` is `own_distances`, if known."""
        self.positions, copies = distinct_rows(stored)
        self._index = NearestIndex(points[self.positions])
        self._count = max(min(count, len(copies) - 2), 1)
        common = max(min(COMMON_COPIES, COMMON_SHARE * len(stored)), FEWEST_COMMON)
        self._is_common = copies >= common
        # From each distinct row to its nearest others, and to one more.
        self.own_distances = own
        if is_relative and own is None:
            self.own_distances = self._others(self._index.points, self._count + 1)[1]
        if self.own_distances is not None:
            radii = self.own_distances[:, :-1].mean(axis=1)
            self._typical = float(np.median(radii)) or 1.0
            self._widest = float(np.quantile(radii, ORDINARY_SHARE))

    def _others(self, points: Array, count: int) -> tuple[Array, Array, Array]:
        """The nearest rows but a twin, their distances, and the twin's position or -1."""
        positions, distances = self._index.query(points, count + 1)
        has_twin = distances[:, 0] <= TWIN * (1 + np.sqrt(squared_lengths(points)))
        picks = (np.arange(count) + has_twin[:, None]).clip(max=positions.shape[1] - 1)
        others = (np.take_along_axis(values, picks, 1) for values in (positions, distances))
        return next(others), next(others), np.where(has_twin, positions[:, 0], -1)

    def term(self, points: Array) -> Array:
        """Minus the mean distance to the nearest rows."""
        positions, distances, twin = self._others(points, self._count)
        mean: Array = distances.mean(axis=1)
        if self.own_distances is not None:
            theirs = self.own_distances[positions]
            # A stored row may be among its neighbours' neighbours. The next one takes its place.
            dropped = np.minimum(np.where(twin[:, None] >= 0, distances, np.inf), theirs[:, :, -1])
            radii = (theirs.sum(axis=2) - dropped) / self._count
            # The typical radius is added, or the slightest step off a dense spot would be extreme.
            mean /= np.minimum(radii, self._widest).mean(axis=1) + self._typical
        mean[(twin >= 0) & self._is_common[twin]] = 0
        return 0 - mean

    def nearest(self, points: Array, count: int, left_out: bool = False) -> Array:
        """Positions among the stored rows, the nearest first. Unless `left_out`, a twin counts."""
        search = self._others if left_out else self._index.query
        nearest: Array = self.positions[search(points, count)[0]]
        return nearest
