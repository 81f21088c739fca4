"""Finding rows that left their prototypes in the same direction, as a new class does.

Prototypes have absorbed the natural lumps, so the residuals of ordinary rows point anywhere.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from mahalcli.arrays import Array, members_of, squared_distances, squared_lengths
from mahalcli.stats.sampling import sampling_priority

# Models save what chance gives under these constants, so a change needs a new format version.
SIZES = np.array([8, 12, 20, 32, 48, 64])  # of the groups that are tried
MOST_ALIKE = 0.25  # a cosine. Capped, a few paraphrases weigh no more than any rows of one class
LAST_WEIGHT = 0.5  # of the most ordinary row that is searched. The oddest has 1
FULLY_ALIKE = 0.75 * MOST_ALIKE  # once weighted, as the members of a clear class are
SEEDS = 60
ROUNDS = 4
CHANCE_ROWS = 3000  # in the largest batch on which chance is measured
SHARING_ROWS = 600
FEWEST_ROWS = 20

# Above the tightness that chance gives, from which a group is significant. It is wider for a few
# members, which may be one person's paraphrases.
MARGINS = 1.3 / np.sqrt(SIZES - 3)
COLUMN_MARGIN = 1.2  # over the root of the columns, as cosines scatter more in few of them
MARGIN_ROWS = 1000  # beyond which it widens, as any real split of a data set has lumps of its own
UNSURE_ROWS = 300  # so few clean rows double it, since they have shown only some of their lumps
# All of a batch's rows share the errors of the prototypes, which stand out with the root of their
# number. As multiples of the clean rows: where that widens the margin, and the most to search.
ERRORS_SHOW, MOST_SEARCHED = 1 / 3, 3
FEWEST_MEMBERS = 6  # enough to read what they have in common


class Residuals(NamedTuple):
    points: Array  # (N, K)
    steps: Array  # from the nearest prototypes to each point
    scores: Array  # lower for an odder row
    folds: Array  # rows of one fold were measured against the same prototypes

    def select(self, which: Array) -> "Residuals":
        return Residuals(*(values[which] for values in self))


class Chance(NamedTuple):
    """The tightness of the tightest groups in batches of clean rows."""

    rows: Array  # the sizes of those batches, ascending
    tightness: Array  # (batches, SIZES)

    def at(self, rows: int) -> Array:
        """Interpolates to a batch's size. Beyond the largest, a lump keeps its share of rows."""
        known, wanted = np.log(self.rows), np.log(rows)
        inside = np.array([np.interp(wanted, known, column) for column in self.tightness.T])
        if wanted <= known[-1]:
            return inside
        # The closest two rows may be as alike as the cap allows.
        sizes, cosines = np.log([2, *SIZES]), [MOST_ALIKE, *inside**2 / SIZES]
        grown = np.interp(np.log(SIZES) + known[-1] - wanted, sizes, cosines)
        return np.asarray(np.maximum(inside, np.sqrt(grown * SIZES)))

    def margins(self, rows: int, columns: int) -> Array:
        lumps = max(min(rows, self.rows[-1]) / MARGIN_ROWS, 1) ** 0.6
        unsure = 1 + min(UNSURE_ROWS / self.rows[-1], 1.2) ** 2
        widening = max(lumps * unsure, np.sqrt(rows / (ERRORS_SHOW * self.rows[-1])))
        return np.asarray(np.hypot(MARGINS * widening, COLUMN_MARGIN / np.sqrt(columns)))

    def renewed(self, new: "Chance | None") -> "Chance":
        """Takes the new figures, unless they rest on fewer rows. Those can only raise these."""
        if new is None or new.rows[-1] >= self.rows[-1]:
            return new or self
        theirs = [new.at(min(rows, new.rows[-1])) for rows in self.rows]
        return Chance(self.rows, np.maximum(self.tightness, theirs))


class Candidate(NamedTuple):
    centre: Array
    reach: float  # the largest ratio that a member has
    strength: float  # above 1, chance does not explain it

    def ratios(self, rows: Residuals) -> Array:
        """Each row's d² to this group, over that to its prototypes."""
        own = np.maximum(squared_lengths(rows.steps), 1e-20)
        return np.asarray(squared_lengths(rows.points - self.centre) / own)


def _tightest(rows: Residuals) -> tuple[Array, Array]:
    """Gives each seed's most alike rows in order, and the tightness of the first SIZES."""
    suspects = np.argsort(rows.scores, kind="stable")[: len(rows.scores) // 2]
    points, steps, *_ = rows.select(suspects)
    norms = np.maximum(squared_lengths(steps), 1e-20)
    units = steps / np.sqrt(norms)[:, None]
    # In few columns any two rows may point alike, so they must also lie about as near as that says.
    alike = squared_distances(*2 * [points - np.median(points[:100], axis=0)])
    alike /= norms + norms[:, None]
    np.subtract(2, alike, out=alike)
    np.minimum(alike, units @ units.T, out=alike).clip(max=MOST_ALIKE, out=alike)
    weights = np.linspace(1, LAST_WEIGHT, len(suspects), dtype=np.float32)
    alike *= weights
    np.fill_diagonal(alike, 0)
    most, near = min(SIZES[-1], len(suspects)), min(SIZES[2], len(suspects))
    # Clipped only afterwards, since so many equal values slow the partition threefold.
    promise = np.partition(alike, -near, axis=1)[:, -near:].clip(0).sum(axis=1) * weights
    alike.clip(0, out=alike)
    seeds = _spread_out(alike, np.argsort(-promise, kind="stable"), near)
    ranking = alike[seeds]
    ranking[np.arange(len(seeds)), seeds] = np.inf
    members = np.argsort(-ranking, axis=1, kind="stable")[:, :most]
    pairs = alike[members[:, :, None], members[:, None]] * weights[members][:, :, None]
    sums = np.stack([pairs[:, :size, :size].sum(axis=(1, 2)) / (size - 1) for size in SIZES], 1)
    return suspects[members], np.sqrt(sums)


def _spread_out(alike: Array, ranked: Array, near: int) -> Array:
    """The best seeds, and then the best that lie outside them, so that no group hides another."""
    seeds, covered = list[int](), np.zeros(len(alike), bool)
    for row in ranked[: 20 * SEEDS].tolist():
        if len(seeds) < SEEDS // 3 or (len(seeds) < SEEDS and not covered[row]):
            seeds.append(row)
            covered |= alike[row] >= min(np.partition(alike[row], -near)[-near], FULLY_ALIKE)
    return np.array(seeds)


def chance_of(rows: Residuals) -> Chance | None:
    """Measures how tight groups of clean rows get, against prototypes made without them."""
    order = np.argsort(sampling_priority(np.arange(len(rows.scores)), seed=4))
    sizes = [min(len(order), CHANCE_ROWS) // 2**step for step in (5, 4, 3, 2, 1, 0)]
    if not (sizes := [size for size in sizes if size >= FEWEST_ROWS]):
        return None
    means = [_typical(rows, _mixed(order, size)) for size in sizes]
    return Chance(np.array(sizes), np.array(means) * _sharing(rows, order))


def _mixed(order: Array, size: int) -> Array:
    return order[: min(len(order) // size, 5) * size].reshape(-1, size)


def _typical(rows: Residuals, batches: Iterable[Array]) -> Array:
    return np.asarray(np.mean([_tightest(rows.select(b))[1].max(axis=0) for b in batches], axis=0))


def _sharing(rows: Residuals, order: Array) -> float:
    """How much tighter rows are that share one model and its errors, as a real batch does."""
    folds = [order[members] for members in members_of(rows.folds[order])]
    size = min(*map(len, folds), SHARING_ROWS)
    if len(folds) < 2 or size < FEWEST_ROWS:
        return 1.0
    alone, mixed = _typical(rows, (f[:size] for f in folds)), _typical(rows, _mixed(order, size))
    return max(float(alone.sum() / mixed.sum()), 1.0) if mixed.any() else 1.0


def candidates_in(rows: Residuals, chance: Chance, least: float) -> tuple[list[Candidate], float]:
    """Finds the groups of at least this strength, and the strength of the strongest."""
    found, taken, strongest = [], np.zeros(len(rows.scores), bool), -np.inf
    margins = chance.margins(*rows.points.shape)
    # A large group fills every seed's nearest rows, so the search is repeated without it.
    for _ in range(ROUNDS):
        free, largest = np.flatnonzero(~taken), 0
        members, tightness = _tightest(rows.select(free))
        excess = (tightness - chance.at(len(taken))) / margins
        strongest = max(strongest, float(excess.max()))
        for seed in np.argsort(-excess.max(axis=1), kind="stable"):
            core = free[members[seed, : SIZES[excess[seed].argmax()]]]
            if excess[seed].max() >= least and taken[core].mean() < 0.25:
                candidate, inside = _grown(rows, core, float(excess[seed].max()))
                if taken[inside].mean() < 0.5:
                    found.append(candidate)
                taken[core] = taken[inside] = True
                largest = max(largest, len(inside))
        if largest <= SIZES[-1] or np.count_nonzero(~taken) < FEWEST_ROWS:
            break
    return sorted(found, key=lambda each: -each.strength), strongest


def _grown(rows: Residuals, members: Array, strength: float) -> tuple[Candidate, Array]:
    """Grows a group by the rows that its mean explains better than the prototypes do."""
    for _ in range(3):
        candidate = Candidate(rows.points[members].mean(axis=0), 0.0, strength)
        ratios = candidate.ratios(rows)
        # A member has pulled the centre its way, and is ranked as if it had not.
        fair = ratios.copy()
        fair[members] *= (len(members) / (len(members) - 1)) ** 2
        count = max(np.count_nonzero(fair < 1), FEWEST_MEMBERS)
        members = np.argsort(fair, kind="stable")[:count]
    return candidate._replace(reach=float(ratios[members].max()) * (1 + 1e-4)), members
