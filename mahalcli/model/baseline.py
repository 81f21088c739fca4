"""Measuring what clean batches look like, and searching a batch for new classes against that."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mahalcli.arrays import Array, block_rows, blocks, squared_lengths
from mahalcli.model.calibration import CALIBRATION_ROWS, Baseline
from mahalcli.model.detector import Detector
from mahalcli.stats.beta_binomial import most_by_chance
from mahalcli.stats.column_profile import profile_of
from mahalcli.stats.group_search import (
    Found,
    find_groups,
    squared_distances,
    without_overlaps,
)
from mahalcli.stats.repeats import occurrences, row_hashes
from mahalcli.stats.sampling import drawn

# The p-values up to which rows are searched. A near class has many mildly odd rows. A far one has
# a few very odd rows, which the ordinary lumps among the mildly odd ones would hide.
SUSPECT_LEVELS = (0.5, 0.15)
OTHER_DIRECTIONS = 12  # those in which no known class differs weigh as much as this many together
NATURAL_SHARE = 0.002  # groups up to this share are normal, even if calibration had none
# So are those that had up to this many calibration rows. The search cannot find so few, all the
# less where a fit on few rows has absorbed them.
UNSEEN_ROWS = 5
HEADROOM = 1.25  # on the natural share: a lump's outline varies, as well as its count
LEAST_SUPPORT = 7.0  # below this, a group may be a few paraphrases of one row
FALSE_FAILURES = 0.005
CLUSTER_SHARE = 0.01  # at most, that counts as natural for being the size of one more cluster
CROWD_ROWS = 500  # that show how far ordinary rows spread towards a group
LEEWAY = 0.5  # deviations, so that a lump that just counts in a batch has counted in calibration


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
    def place(self, stored: Array) -> tuple[Array, Array]:
        """The rows as points (N, rank), and each one's nearest class here."""
        detector = self._detector
        points = np.empty((len(stored), self.means.shape[1]))
        nearest = np.empty(len(stored), np.intp)
        for block in blocks(len(stored), block_rows(detector.dim, len(self.means))):
            white = detector.gaussian.whiten(detector.settings.prepare(stored[block]))
            # Absurd values stay far away, but within what float32 can square.
            points[block] = self._weigh(np.nan_to_num(white - self._centre).clip(-1e12, 1e12))
            nearest[block] = squared_distances(points[block], self.means).argmin(axis=0)
        return points, nearest

    @np.errstate(all="ignore")
    def main_column(self, stored: Array) -> str | None:
        """One whose change alone would undo over half of the rows' mean step from their classes."""
        gaussian, rows = self._detector.gaussian, self._detector.settings.prepare(stored)
        step = (rows - gaussian.means[gaussian.nearest(rows)[0]]).mean(axis=0) @ gaussian.factor
        gains = np.nan_to_num((gaussian.factor @ step) ** 2 / squared_lengths(gaussian.factor))
        is_main = gains.max() > step @ step / 2
        return self._detector.column_names[gains.argmax()] if is_main else None


class Candidate(NamedTuple):
    found: Found  # whose members index the rows that were searched
    level: float
    strength: float  # its support, as a multiple of what chance explains


def _search(
    space: GroupSpace, rows: Array, p_values: Array, leeway: float = 0.0
) -> tuple[list[list[Found]], int]:
    """The groups at each level, and the number of distinct rows. Copies of a row are no class."""
    distinct = np.sort(np.unique(row_hashes(rows), return_index=True)[1])
    crowd = distinct[:: len(distinct) // CROWD_ROWS + 1]
    placed = np.union1d(distinct[p_values[distinct] <= max(SUSPECT_LEVELS)], crowd)
    points, nearest = space.place(rows[placed])
    residuals = points - space.means[nearest]
    # Single precision is twice as fast, but cancels where classes lie very far apart.
    if len(points) and squared_lengths(space.means).max() < 1e3 * np.median(
        squared_lengths(residuals)
    ):
        points, residuals = points.astype(np.float32), residuals.astype(np.float32)
    in_crowd, levels = np.flatnonzero(np.isin(placed, crowd)), []
    for level in SUSPECT_LEVELS:
        suspects = np.flatnonzero(p_values[placed] <= level)
        groups = find_groups(points, residuals, suspects, in_crowd, leeway)
        levels.append([group._replace(members=placed[group.members]) for group in groups])
    return levels, len(distinct)


def support_by_chance(rows: int, baseline: Baseline, share: float) -> float:
    natural = max(HEADROOM * share, NATURAL_SHARE, UNSEEN_ROWS / baseline.rows)
    return max(most_by_chance(rows, baseline.rows, natural, FALSE_FAILURES), LEAST_SUPPORT)


def candidates(
    space: GroupSpace, baseline: Baseline, rows: Array, p_values: Array
) -> list[Candidate]:
    """The groups among finite rows, the strongest first."""
    levels, distinct = _search(space, rows, p_values)
    found = []
    for level, groups, share in zip(SUSPECT_LEVELS, levels, baseline.group_shares, strict=True):
        limit = support_by_chance(distinct, baseline, share)
        found += [Candidate(group, level, group.support / limit) for group in groups]
    found.sort(key=lambda candidate: -candidate.strength)
    return [found[i] for i in without_overlaps([c.found.members for c in found], len(rows))]


def views(detector: Detector, rows: Array) -> list[Array]:
    """The forms of the rows whose columns are profiled."""
    return [rows, detector.settings.prepare(rows)] if detector.settings.normalize else [rows]


def with_baseline(detector: Detector, rows: Array, scores: Array | None = None) -> Detector:
    """From calibration rows as they were stored: all of them, or some with their scores."""
    if (calibration := detector.calibration) is None:
        return detector
    scores = calibration.records.score if scores is None else scores
    if len(rows) > CALIBRATION_ROWS:  # the search takes time with the square of the rows
        kept = drawn(np.arange(len(rows)), CALIBRATION_ROWS)
        rows, scores = rows[kept], scores[kept]
    levels, distinct = _search(GroupSpace(detector), rows, calibration.p_values(scores), LEEWAY)
    # Lumps in the training rows have become clusters, so they no longer show as groups.
    least = min(1 / len(detector.classes), CLUSTER_SHARE) if detector.settings.clusters else 0.0
    shares = [max(groups[0].support / distinct if groups else 0, least) for groups in levels]
    baseline = Baseline(
        len(rows),
        tuple(map(profile_of, views(detector, rows))),
        np.array(shares, np.float64),
        occurrences(row_hashes(rows)),
    )
    return replace(detector, calibration=replace(calibration, baseline=baseline))
