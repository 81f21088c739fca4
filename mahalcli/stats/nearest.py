"""Exact nearest neighbours, by brute force in single precision."""

import numpy as np

from mahalcli.arrays import Array, blocks, squared_lengths

BUNDLE = 16  # points that are ruled out together, by the closest among them
FEW = 3  # neighbours, which are quickest to find one after the other
BLOCK_VALUES = 2**19  # closenesses held at once


class NearestIndex:
    def __init__(self, points: Array) -> None:
        self.points = points.astype(np.float32, copy=False)
        # x·p - ‖p‖²/2 falls as the distance grows. With a column of ones on x, it is one product.
        size = -(-len(points) // BUNDLE) * BUNDLE
        self._augmented = np.zeros((size, points.shape[1] + 1), np.float32)
        self._augmented[: len(points), :-1] = self.points
        self._augmented[: len(points), -1] = -squared_lengths(self.points) / 2
        self._augmented[len(points) :, -1] = np.finfo(np.float32).min  # padding is never near

    def query(self, queries: Array, count: int) -> tuple[Array, Array]:
        """The positions (N, count) of the nearest points and their distances, nearest first."""
        queries = queries.astype(np.float32, copy=False)
        positions = self.closest(queries, count)
        distances = np.empty(positions.shape)
        rows = np.arange(len(queries))[:, None]
        # Measured again directly, since the product cancels for points that are very close.
        for block in blocks(len(queries), 2**19 // (count * queries.shape[1]) + 1):
            steps = self.points[positions[block]] - queries[block, None]
            distances[block] = np.sqrt(np.vecdot(steps, steps))
        order = np.argsort(distances, axis=1, kind="stable")
        return positions[rows, order], distances[rows, order]

    def closest(self, queries: Array, count: int) -> Array:
        """The positions alone, which is cheaper where `count` is large."""
        count, bundles = min(count, len(self.points)), len(self._augmented) // BUNDLE
        positions = np.empty((len(queries), count), np.intp)
        for block in blocks(len(queries), max(BLOCK_VALUES // len(self._augmented), 64)):
            some = np.ones((block.stop - block.start, self._augmented.shape[1]), np.float32)
            some[:, :-1] = queries[block]
            closeness = some @ self._augmented.T
            if count <= FEW:
                for place in range(count):
                    found = positions[block, place] = closeness.argmax(axis=1)
                    closeness[np.arange(len(found)), found] = -np.inf
                continue
            if 4 * count > bundles:
                positions[block] = _largest(closeness, count)
                continue
            # The k closest points lie in the k bundles whose closest points are closest.
            best = _largest(closeness.reshape(len(some), BUNDLE, bundles).max(axis=1), count)
            candidates = (best[:, :, None] + bundles * np.arange(BUNDLE)).reshape(len(some), -1)
            chosen = _largest(np.take_along_axis(closeness, candidates, 1), count)
            positions[block] = np.take_along_axis(candidates, chosen, 1)
        return positions


def _largest(values: Array, count: int) -> Array:
    """Each row's positions of the largest values, the largest first."""
    top = np.argpartition(values, -count, axis=1)[:, -count:]
    order = np.argsort(-np.take_along_axis(values, top, 1), axis=1, kind="stable")
    return np.take_along_axis(top, order, 1)
