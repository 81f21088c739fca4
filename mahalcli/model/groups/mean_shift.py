"""Finding rows that one more class would explain clearly better than the known ones do."""

from typing import NamedTuple

import numpy as np

from mahalcli.arrays import Array, blocks, squared_distances, squared_lengths

NEIGHBOURS = 8  # that seed a group, with their row
SEEDS = 200
ROUNDS = 4
FEWEST_MEMBERS = 4
APART = 2.5, 4.0  # deviations, from a slice of the other rows' tail to a group well clear of them
MARGIN = 0.9  # a member's d² to its group is under this share of its d² to any known class
FULL_SUPPORT = 0.5  # a row that the group explains this well counts fully, and a twin no more


class Found(NamedTuple):
    members: Array  # indices
    mean: Array
    support: float  # the members, each counted by how much better the group explains it
    # From the known classes to the group, scaled so that ordinary rows deviate by 1 along it.
    direction: Array


def without_itself(sizes: Array) -> Array:
    """The factor on a member's d² to its group's mean, had it not pulled that mean its way."""
    factors: Array = (sizes / (sizes - 1)) ** 2
    return factors


def find_groups(
    points: Array, residuals: Array, suspects: Array, sample: Array, leeway: float = 0.0
) -> list[Found]:
    """Groups of `suspects` that hardly overlap, the best supported first.

    `residuals` (N, K) lead from each point's nearest known class to the point. `suspects` and
    `sample` are indices, and the latter is a fair sample of all the rows.
    """
    if len(suspects) < FEWEST_MEMBERS:
        return []
    rows, others = len(points), residuals[sample]
    points, residuals = points[suspects], residuals[suspects]
    known = np.maximum(squared_lengths(residuals), 1e-12)
    members = _seeds(residuals / np.sqrt(known)[:, None])
    for _ in range(ROUNDS):
        sizes = members.sum(axis=1, keepdims=True, dtype=points.dtype)
        means = members.astype(points.dtype) @ points / sizes
        ratios = squared_distances(points, means) / known
        ratios *= np.where(members, without_itself(sizes), 1)
        alive = (ratios < MARGIN).sum(axis=1) >= FEWEST_MEMBERS
        means, ratios = means[alive], ratios[alive]
        members = ratios < MARGIN
    support = (np.minimum((1 - ratios) / (1 - FULL_SUPPORT), 1) * members).sum(axis=1)
    # The others' spread is taken from the same batch, since a fit of few rows underrates it.
    directions = members.astype(points.dtype) @ residuals
    directions /= np.maximum(np.abs(directions).max(axis=1, keepdims=True), 1e-30)
    found, is_member = [], np.zeros(rows, bool)
    for index, (own, rest) in enumerate(
        zip(directions @ residuals.T, directions @ others.T, strict=True)
    ):
        is_member[suspects] = members[index]
        deviation = _ordinary_deviation(rest, is_member[sample])
        apart = float(np.interp(np.median(own[members[index]]) / deviation + leeway, APART, (0, 1)))
        direction = directions[index].astype(np.float64) / deviation
        found.append(
            Found(suspects[members[index]], means[index], apart * float(support[index]), direction)
        )
    found.sort(key=lambda group: -group.support)
    return [found[index] for index in without_overlaps([group.members for group in found], rows)]


def _ordinary_deviation(offsets: Array, is_member: Array) -> float:
    """Of the rows outside a group, from how far each lies towards it.

    A group may hold only half of its class. The other half must not pass for the ordinary spread,
    which it would in a batch that is mostly that class.
    """
    rest = np.sort(offsets[~is_member])
    aside = max(is_member.sum() - len(rest) // 5, 0)  # the quantile bears a fifth by itself
    rest = np.sort(np.abs(rest[: max(len(rest) - aside, rest.searchsorted(0))]))
    deviation = float(rest[len(rest) * 4 // 5]) / 1.28 if len(rest) else 0  # as for a Gaussian
    return max(deviation, 1e-12)


def _seeds(directions: Array) -> Array:
    """A mask (seeds, N): the rows whose neighbours left their classes most alike, with those."""
    count = min(NEIGHBOURS + 1, len(directions))
    tightness = np.empty(len(directions))
    for block in blocks(len(directions), 512):
        cosines = directions[block] @ directions.T
        cosines.partition(-count, axis=1)
        tightness[block] = cosines[:, -count:].sum(axis=1)
    # The tightest rows sample into a few groups, so each seed must start outside the earlier ones.
    candidates = np.argsort(-tightness, kind="stable")[: 3 * SEEDS]
    nearest = np.argpartition(directions[candidates] @ directions.T, -count, axis=1)[:, -count:]
    seeds: list[Array] = []
    taken = np.zeros(len(directions), bool)
    for row, neighbours in zip(candidates, nearest, strict=True):
        if not taken[row] and len(seeds) < SEEDS:
            seeds.append(neighbours)
            taken[neighbours] = True
    mask = np.zeros((len(seeds), len(directions)), bool)
    np.put_along_axis(mask, np.array(seeds), True, axis=1)
    return mask


def without_overlaps(groups: list[Array], rows: int) -> list[int]:
    """The positions of the groups whose members are mostly in no earlier group that stays."""
    kept, taken = [], np.zeros(rows, bool)
    for index, members in enumerate(groups):
        if taken[members].mean() < 0.5:
            kept.append(index)
            taken[members] = True
    return kept
