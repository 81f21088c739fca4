"""The space in which groups of rows are told apart, drawn, and blamed on a column."""

import numpy as np

from mahalcli.arrays import Array, block_rows, blocks, squared_distances, squared_lengths
from mahalcli.model.cells import cells_of
from mahalcli.model.detector import Detector

OTHER_DIRECTIONS = 12  # those in which no known class differs weigh as much as this many together
FEWEST_APART = 5  # rows in each part of a group that is split
LEAST_GAP = 12  # d² between parts of a group. The halves of one Gaussian are under 3 apart
ROUNDS = 4


class GroupSpace:
    """Whitened rows, each direction weighted by the share of its variance that is between classes.

    A new class tends to differ from the known ones in the ways that they differ from each other,
    and a mere lump inside a class in other ways.
    """

    def __init__(self, detector: Detector) -> None:
        self._detector = detector
        white = detector.gaussian.whitened.means
        self._centre = white.mean(axis=0)
        between = white - self._centre
        if len(between) > between.shape[1]:
            variances, axes = np.linalg.eigh(between.T @ between / len(between))
        else:  # the smaller problem has the same eigenvalues
            variances, mixes = np.linalg.eigh(between @ between.T / len(between))
            axes = between.T @ mixes / np.sqrt(np.maximum(variances, 1e-300) * len(between))
        real = variances > 1e-9 * max(variances[-1], 1)
        floor = min(OTHER_DIRECTIONS / between.shape[1], 1.0)
        weights = floor + (1 - floor) * variances[real] / (1 + variances[real])
        self._axes, self._floor = axes[:, real], np.sqrt(floor)
        self._gains = np.sqrt(weights) - self._floor
        self.means = self._weigh(between)

    @property
    def spacing(self) -> float:
        """The typical d² from a known class to the next."""
        if len(self.means) < 2:
            return np.inf
        some = self.means[:: len(self.means) // 200 + 1]
        return float(np.median(np.partition(squared_distances(self.means, some), 1, axis=1)[:, 1]))

    def _weigh(self, white: Array) -> Array:
        weighted: Array = self._floor * white + (white @ self._axes * self._gains) @ self._axes.T
        return weighted

    @np.errstate(all="ignore")
    def place(self, raw_rows: Array) -> tuple[Array, Array]:
        """The rows as points (N, rank), and each one's nearest class here."""
        detector = self._detector
        points = np.empty((len(raw_rows), self.means.shape[1]))
        nearest = np.empty(len(raw_rows), np.intp)
        for block in blocks(len(raw_rows), block_rows(detector.dim, len(self.means))):
            white = detector.gaussian.whiten(detector.prepare(raw_rows[block]))
            # Absurd values stay far away, but within what float32 can square.
            points[block] = self._weigh(np.nan_to_num(white - self._centre).clip(-1e12, 1e12))
            nearest[block] = squared_distances(points[block], self.means).argmin(axis=0)
        return points, nearest


@np.errstate(all="ignore")
def main_column(detector: Detector, raw_rows: Array) -> str | None:
    """One whose change alone would undo over half of the rows' mean step from their classes."""
    gaussian, rows = detector.gaussian, detector.prepare(raw_rows)
    if table := detector.table:
        weights = np.nan_to_num(cells_of(table, raw_rows).surprise)
        weights[table.unheard_of(raw_rows)] = np.inf
        typical = np.median(weights, axis=0)
        is_broken = typical > max(typical.max() / 2, 4)
        moves = np.abs(rows.mean(axis=0) - table.mean)
        own_moves = np.array([moves[span].max() for span in table.encoding.spans])
    else:
        step = (rows - gaussian.means[gaussian.nearest(rows)[0]]).mean(axis=0)
        white = step @ gaussian.factor
        gains = np.nan_to_num((gaussian.factor @ white) ** 2 / squared_lengths(gaussian.factor))
        is_broken = gains > white @ white / 2
        own_moves = np.zeros(len(step))
        if is_broken.sum() > 1:  # in each column's own deviations
            own_moves = np.abs(step) / np.sqrt(squared_lengths(np.linalg.pinv(gaussian.factor).T))
    if not is_broken.any():
        return None
    # Either of two related columns can undo a broken relation. The one that moved is to blame.
    return detector.column_names[np.where(is_broken, np.nan_to_num(own_moves), -1).argmax()]


def split_apart(points: Array, spacing: float) -> list[Array]:
    """The positions of a group's parts that lie further apart than two of their rows, or `spacing`.

    Several new classes can be nearer to each other than to any known one, and be found as one.
    """
    everything = [np.arange(len(points))]
    if len(points) < 2 * FEWEST_APART:
        return everything
    centred = points - points.mean(axis=0)
    axis = centred[squared_lengths(centred).argmax()]
    for _ in range(10):  # power iteration, to the direction of the largest spread
        axis = centred.T @ (centred @ axis)
        axis /= np.linalg.norm(axis) or 1
    side = centred @ axis > 0
    for _ in range(ROUNDS):  # two-means
        if min(side.sum(), (~side).sum()) < FEWEST_APART:
            return everything
        means = np.array([centred[~side].mean(axis=0), centred[side].mean(axis=0)])
        halves, side = (~side, side), squared_distances(centred, means).argmin(axis=0) == 1
    # Noise alone sets two means apart, and more so where the halves were chosen for it.
    noise = sum(centred[half].var(axis=0, ddof=1).sum() / half.sum() for half in halves)
    within = squared_lengths(centred - means[halves[1].astype(int)]).mean()
    gap = squared_lengths(means[:1] - means[1:])[0] - 2 * noise
    if gap < max(min(spacing, 2 * within), LEAST_GAP):
        return everything
    places = (np.flatnonzero(half) for half in halves)
    return [some[part] for some in places for part in split_apart(points[some], spacing)]
