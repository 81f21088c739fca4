"""The distance from a row to the nearest prototypes, as a term of the score."""

from functools import cached_property

import numpy as np

from mahalcli.arrays import Array, squared_lengths
from mahalcli.stats.nearest import NearestIndex

TWIN = 1e-5  # of a row's length. A copy that went through float32 or text is closer than this
# Prototypes that are more isolated than this share of the others are outliers themselves. They
# must not make their surroundings count as a sparse but ordinary region.
ORDINARY_SHARE = 0.99


class Neighbours:
    """In a space without unit lengths, the distance is relative to the neighbours' own distances.

    That is the local outlier factor's idea: a rare category or a long tail is not strange as such.
    """

    def __init__(
        self, points: Array, count: int, is_relative: bool, is_usual: Array | None = None
    ) -> None:
        """Points that are single rows come with `is_usual`, which marks the often repeated ones.

        A row's own twin among them is no neighbour, so it is measured as if it were left out.
        """
        self.index, self._is_usual = NearestIndex(points), is_usual
        self._count, self._is_relative = max(min(count, len(points) - 2), 1), is_relative

    @cached_property
    def own_distances(self) -> Array:
        """From each point to its nearest others, and to one more."""
        return self.others(self.index.points, self._count + 1, True)[1]

    @cached_property
    def _radii(self) -> tuple[float, float]:
        """The typical one, and the widest that is ordinary."""
        radii = self.own_distances[:, :-1].mean(axis=1)
        return float(np.median(radii)) or 1.0, float(np.quantile(radii, ORDINARY_SHARE))

    def others(self, points: Array, count: int, skips_twin: bool) -> tuple[Array, Array, Array]:
        """The nearest points, their distances, and the position of a skipped twin or -1."""
        positions, distances = self.index.query(points, count + skips_twin)
        is_twin = distances[:, 0] <= TWIN * (1 + np.sqrt(squared_lengths(points)))
        is_twin &= skips_twin
        twins = np.where(is_twin, positions[:, 0], -1)
        if not skips_twin and positions.shape[1] == count:
            return positions, distances, twins
        picks = (np.arange(count) + is_twin[:, None]).clip(max=positions.shape[1] - 1)
        rows = np.arange(len(points))[:, None]
        return positions[rows, picks], distances[rows, picks], twins

    def term(self, points: Array, skips_twin: bool = False) -> Array:
        """Minus the mean distance to the nearest points."""
        skips_twin |= self._is_usual is not None
        positions, distances, twin = self.others(points, self._count, skips_twin)
        mean: Array = distances.mean(axis=1)
        if self._is_relative:
            (typical, widest), theirs = self._radii, self.own_distances[positions]
            # A twin may be among its neighbours' neighbours. The next one takes its place.
            dropped = np.minimum(np.where(twin[:, None] >= 0, distances, np.inf), theirs[:, :, -1])
            radii = (theirs.sum(axis=2) - dropped) / self._count
            # The typical radius is added, or the slightest step off a dense spot would be extreme.
            mean /= np.minimum(radii, widest).mean(axis=1) + typical
        if self._is_usual is not None:
            mean[(twin >= 0) & self._is_usual[twin]] = 0
        return 0 - mean
