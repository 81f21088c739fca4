"""The search of a model without stored rows: a group is new if it is larger than natural ones.

All that it knows of clean rows is the largest group that it found among the calibration rows. One
large natural group therefore blinds it everywhere, which `local.py` avoids.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mahalcli.arrays import Array, squared_distances, squared_lengths
from mahalcli.model.calibration import Baseline
from mahalcli.model.detector import Detector
from mahalcli.model.groups.mean_shift import Found, find_groups, without_itself, without_overlaps
from mahalcli.model.groups.space import GroupSpace
from mahalcli.stats.beta_binomial import most_by_chance
from mahalcli.stats.repeats import row_hashes

# Models save shares that were found with these constants, and with those of `mean_shift.py`. A
# change to how groups are found therefore needs a new format version.

# The p-values up to which rows are searched. A near class has many mildly odd rows. A far one has
# a few very odd rows, which the ordinary lumps among the mildly odd ones would hide.
SUSPECT_LEVELS = (0.5, 0.15)
NATURAL_SHARE = 0.002  # groups up to this share are normal, even if calibration had none
# So are those that had up to this many calibration rows. The search cannot find so few, all the
# less where a fit on few rows has absorbed them.
UNSEEN_ROWS = 5
HEADROOM = 1.25  # on the natural share: a lump's outline varies, as well as its count
LEAST_SUPPORT = 7.0  # below this, a group may be a few paraphrases of one row
FALSE_FAILURES = 0.005
CLUSTER_SHARE = 0.01  # at most, that counts as natural for being the size of one more cluster
SPREAD_ROWS = 500  # that show how far ordinary rows spread towards a group
BATCH_ROWS = 1000  # of a typical batch
LEEWAY = 0.5  # deviations, so that a lump that just counts in a batch has counted in calibration
MEMBER_MARGIN = 0.8  # stricter than the search's, since members are shown and trained on
MEMBER_DEVIATIONS = 2.75  # towards the group, which one ordinary row in 300 reaches


class Candidate(NamedTuple):
    found: Found  # whose members index the rows that were searched
    level: float
    strength: float  # its support, as a multiple of what chance explains

    def claims(self, space: GroupSpace, points: Array, nearest: Array, p_values: Array) -> Array:
        """The rows that this group explains clearly better than any known class does."""
        found, residuals = self.found, points - space.means[nearest]
        distances = squared_distances(points, found.mean[None].astype(np.float64))[0]
        distances *= without_itself(np.array(len(found.members)))
        joins: Array = distances < MEMBER_MARGIN * squared_lengths(residuals)
        joins &= (residuals @ found.direction > MEMBER_DEVIATIONS) & (p_values <= self.level)
        return joins


def _search(
    space: GroupSpace, rows: Array, p_values: Array, leeway: float = 0.0
) -> tuple[list[list[Found]], int]:
    """The groups at each level, and the number of distinct rows. Copies of a row are no class."""
    distinct = np.sort(np.unique(row_hashes(rows), return_index=True)[1])
    sample = distinct[:: len(distinct) // SPREAD_ROWS + 1]
    placed = np.union1d(distinct[p_values[distinct] <= max(SUSPECT_LEVELS)], sample)
    points, nearest = space.place(rows[placed])
    residuals = points - space.means[nearest]
    # Single precision is twice as fast, but cancels where classes lie very far apart.
    if len(points) and squared_lengths(space.means).max() < 1e3 * np.median(
        squared_lengths(residuals)
    ):
        points, residuals = points.astype(np.float32), residuals.astype(np.float32)
    in_sample, levels = np.flatnonzero(np.isin(placed, sample)), []
    for level in SUSPECT_LEVELS:
        suspects = np.flatnonzero(p_values[placed] <= level)
        groups = find_groups(points, residuals, suspects, in_sample, leeway)
        levels.append([group._replace(members=placed[group.members]) for group in groups])
    return levels, len(distinct)


def support_by_chance(rows: int, baseline: Baseline, share: float) -> float:
    natural = max(HEADROOM * share, NATURAL_SHARE, UNSEEN_ROWS / baseline.rows)
    return max(most_by_chance(rows, baseline.rows, natural, FALSE_FAILURES), LEAST_SUPPORT)


def natural_shares(detector: Detector, rows: Array, p_values: Array) -> Array:
    """The share of clean rows in their largest group, at each suspect level."""
    space = GroupSpace(detector)
    levels, distinct = _search(space, rows, p_values, LEEWAY)
    shares = _largest_shares(levels, distinct)
    usual = np.maximum(shares, NATURAL_SHARE)
    largest = max((len(group.members) for group in levels[0]), default=0) / distinct
    # A broad lump that is only a slice of the tail in many rows can look set apart in fewer.
    if largest > 2 * usual[0] and len(rows) >= 3 * BATCH_ROWS:
        parts = (slice(start, None, len(rows) // BATCH_ROWS) for start in range(3))
        found = [_largest_shares(*_search(space, rows[part], p_values[part])) for part in parts]
        in_batches = np.median(found, axis=0)
        shares = np.maximum(shares, in_batches) if (in_batches > 2 * usual).any() else shares
    # Natural groups in the training rows have become clusters, so they no longer show.
    least = min(1 / len(detector.classes), CLUSTER_SHARE) if detector.settings.clusters else 0.0
    return np.maximum(shares, least)


def _largest_shares(levels: list[list[Found]], rows: int) -> Array:
    return np.array([groups[0].support / rows if groups else 0.0 for groups in levels])


@dataclass(frozen=True, eq=False)
class SearchBySize:
    space: GroupSpace
    candidates: list[Candidate]  # the strongest first
    least_share: float  # of the rows, below which a group could not be significant

    def claims(self, rows: Array, p_values: Array) -> Array:
        """(candidates, rows)."""
        claims = np.zeros((len(self.candidates), len(rows)), bool)
        suspects = np.flatnonzero(p_values <= max((c.level for c in self.candidates), default=-1))
        placed = self.space.place(rows[suspects])
        for claim, candidate in zip(claims, self.candidates, strict=True):
            claim[suspects] = candidate.claims(self.space, *placed, p_values[suspects])
        return claims


def search_by_size(
    space: GroupSpace, baseline: Baseline, rows: Array, p_values: Array
) -> SearchBySize:
    levels, distinct = _search(space, rows, p_values)
    found = []
    for level, groups, share in zip(SUSPECT_LEVELS, levels, baseline.group_shares, strict=True):
        limit = support_by_chance(distinct, baseline, share)
        found += [Candidate(group, level, group.support / limit) for group in groups]
    found.sort(key=lambda candidate: -candidate.strength)
    apart = [found[i] for i in without_overlaps([c.found.members for c in found], len(rows))]
    least = support_by_chance(len(rows), baseline, baseline.group_shares.min()) / len(rows)
    return SearchBySize(space, apart, least)
