"""The search of a model with stored rows: is any place crowded with batch rows, and not with those?

The odd rows of the batch and of the reference are pooled. Without a new class, the batch rows in
any neighbourhood are about binomial. It follows the idea of EagleEye (arXiv 2503.23927).
"""

from dataclasses import dataclass
from math import log
from typing import NamedTuple

import numpy as np

from mahalcli.arrays import Array, squared_distances, squared_lengths
from mahalcli.model.detector import Detector
from mahalcli.model.neighbours import distinct_rows
from mahalcli.stats.nearest import NearestIndex

SUSPECT_LEVEL = 0.3  # the p-value up to which rows are pooled. Most of a new class lies below it
TYPICAL_LEVEL = 0.5  # rows above it show how common each known class is in this batch
CENTRE_ROWS = 12  # whose mean is a neighbourhood's centre. One row would be off by its own noise
SIZES = np.array([8, 11, 16, 22, 32, 45, 64, 90, 128, 181, 256])  # of neighbourhoods, √2 apart
# Some rows of a neighbourhood do not count: its seed, and paraphrases of that. A larger batch holds
# more paraphrases, so it gets this share of its rows if that is more.
FREE_ROWS, FREE_SHARE = 3, 0.002
TOLERANCE = 1.25  # on the odds, since new rows are never drawn quite like the training rows
# The chance hits to allow among all the neighbourhoods. They overlap so much, and the two
# allowances above are so generous, that far fewer clean batches fail than this.
CHANCE_HITS = 0.1
PRIOR_ROWS = 5  # at the overall odds, that steady the odds of a small class
IMPURITY_COST = 10  # new rows that a group should gain for each ordinary row that it takes in
FEWEST_MEMBERS = 6  # enough to read what they have in common
MOST_SEEDS = 200  # that are grown into groups


class Candidate(NamedTuple):
    centre: Array
    radius: float  # squared
    strength: float  # its -log tail probability, as a multiple of what chance explains


@dataclass(frozen=True, eq=False)
class LocalSearch:
    detector: Detector
    candidates: list[Candidate]  # the strongest first
    least_share: float  # of the rows, below which a group could not be significant

    def claims(self, rows: Array, p_values: Array) -> Array:
        """(candidates, rows)."""
        claims = np.zeros((len(self.candidates), len(rows)), bool)
        suspects = (
            np.flatnonzero(p_values <= SUSPECT_LEVEL) if self.candidates else np.empty(0, int)
        )
        points = self.detector.points(rows[suspects])
        for claim, (centre, radius, _) in zip(claims, self.candidates, strict=True):
            claim[suspects] = squared_lengths(points - centre) <= radius
        return claims


def search_locally(detector: Detector, rows: Array, p_values: Array) -> LocalSearch:
    distinct = distinct_rows(rows)[0]  # copies of a row are no class
    rows, p_values = rows[distinct], p_values[distinct]
    reference, suspects = detector.reference, p_values <= SUSPECT_LEVEL
    usual = reference.p_values <= SUSPECT_LEVEL
    classes, count = detector.gaussian.nearest(detector.prepare(rows))[0], int(suspects.sum())
    overall = len(rows) / len(usual)
    # A batch that is a little odd throughout has more suspects everywhere, and no class.
    tolerance = max(TOLERANCE, count / max(usual.sum(), 1) / overall)
    by_class = _class_odds(
        classes[p_values > TYPICAL_LEVEL],
        reference.classes[reference.p_values > TYPICAL_LEVEL],
        overall,
        len(detector.classes),
    )
    by_chance = log(max(count, 1) / CHANCE_HITS)
    free = max(FREE_ROWS, round(FREE_SHARE * len(rows)))
    least = free + by_chance / log(1 + 1 / (TOLERANCE * overall))
    sizes = SIZES[(free < SIZES) & (count + usual.sum() >= SIZES)]
    if count <= free or not sizes.size:
        return LocalSearch(detector, [], least / len(rows))

    # The batch's suspects come first in the pool.
    index = NearestIndex(np.vstack([detector.points(rows[suspects]), reference.points[usual]]))
    odds = tolerance * by_class[np.concatenate([classes[suspects], reference.classes[usual]])]
    around = index.closest(index.points[:count], CENTRE_ROWS)
    centres = sum(index.points[column] for column in around.T) / around.shape[1]
    nearest = index.closest(np.asarray(centres), sizes[-1])
    hits = np.cumsum(nearest < count, axis=1)[:, sizes - 1]
    local_odds = np.cumsum(odds[nearest], axis=1)[:, sizes - 1] / sizes
    surprise = binomial_surprise(hits - free, sizes - free, local_odds / (1 + local_odds))

    candidates: list[Candidate] = []
    taken = np.zeros(count, bool)
    for seed in np.argsort(-surprise.max(axis=1), kind="stable")[:MOST_SEEDS]:
        strength = float(surprise[seed].max()) / by_chance
        found = nearest[seed, : sizes[surprise[seed].argmax()]]
        found = found[found < count]
        if (strength < 0.5 and candidates) or len(found) <= free or taken[found].mean() > 0.25:
            continue
        centre, radius, members = _grown(index.points, count, odds / tolerance, found)
        if taken[members].mean() < 0.5:
            candidates.append(Candidate(centre, radius, strength))
        taken[found] = taken[members] = True
    return LocalSearch(detector, candidates, least / len(rows))


def _class_odds(batch: Array, reference: Array, overall: float, classes: int) -> Array:
    """Of batch rows to reference rows. A known class may swell, but gets at least the overall."""
    ours, theirs = (np.bincount(some, minlength=classes) for some in (batch, reference))
    odds: Array = np.maximum((ours + PRIOR_ROWS * overall) / (theirs + PRIOR_ROWS), overall)
    return odds


@np.errstate(all="ignore")
def binomial_surprise(hits: Array, trials: Array, chance: Array) -> Array:
    """-log P(X >= hits), a little low: all the tail's terms are taken to fall like its first."""
    log_factorials = np.append(0, np.cumsum(np.log(np.arange(1, trials.max() + 1))))
    hits = hits.clip(0)
    ways = log_factorials[trials] - log_factorials[hits] - log_factorials[trials - hits]
    exact = ways + hits * np.log(chance) + (trials - hits) * np.log1p(-chance)
    fall = (trials - hits) / (hits + 1) * chance / (1 - chance)
    return np.where(fall < 1, np.log1p(-fall) - exact, 0).clip(0)


def _grown(pool: Array, count: int, odds: Array, members: Array) -> tuple[Array, float, Array]:
    """A ball around the members' mean, as large as it can be while its rows are mostly new.

    Each reference row inside stands for `odds` ordinary rows of the batch.
    """
    gains = np.where(np.arange(len(pool)) < count, 1.0, -(1 + IMPURITY_COST) * odds)
    for _ in range(3):
        centre = pool[members].mean(axis=0, dtype=np.float64)
        distances = squared_distances(pool, centre[None].astype(np.float32))[0].astype(np.float64)
        # A member has pulled the centre its way, and is ranked as if it had not.
        fair = distances.copy()
        fair[members] *= (len(members) / (len(members) - 1)) ** 2
        order = np.argsort(fair, kind="stable")
        # Where a class overlaps a known one, no ball is mostly new. Its best few rows are shown.
        is_enough = np.cumsum(order < count) >= min(FEWEST_MEMBERS, len(members))
        inside = order[: np.where(is_enough, np.cumsum(gains[order]), -np.inf).argmax() + 1]
        members = inside[inside < count]
    return centre, float(squared_lengths(pool[members] - centre).max()) * (1 + 1e-4), members
