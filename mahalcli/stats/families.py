"""Families of rows: a row with its copies and near copies, which would all vouch for each other."""

from typing import NamedTuple

import numpy as np

from mahalcli.arrays import EMBEDDING_COLUMNS, Array, squared_lengths
from mahalcli.stats.nearest import NearestIndex
from mahalcli.stats.repeats import exact_hashes

BY_CHANCE = 0.01  # twins that independent columns would give a row, from which they are natural
NEAR = 0.15  # of the typical row's distance from its class
GAP = 5  # times as far as its last near copy, that the next row must lie
LARGEST_FAMILY = 100  # of near copies
PROBED_ROWS, NOTABLE_SHARE = 200, 0.1
SKETCH_COLUMNS = 32


class Families(NamedTuple):
    of_row: Array  # the position of each row's first relative, which stands for them all
    copies: Array  # for each row, how many of its family the whole data holds

    @property
    def heads(self) -> Array:
        return np.flatnonzero(self.of_row == np.arange(len(self.of_row)))

    @classmethod
    def of_lone_rows(cls, rows: int) -> "Families":
        return cls(np.arange(rows), np.ones(rows))


def families_of(rows: Array, centred: Array, labels: Array, sampled: float) -> Families:
    """`centred` are the rows less their classes' means, and they are this share of the data."""
    keys = exact_hashes(rows) + labels.astype(np.uint64)
    _, firsts, twins = np.unique(keys, return_index=True, return_inverse=True)
    family = firsts[_near_heads(centred[firsts], labels[firsts])][twins]
    if len(firsts) < len(rows) and rows.shape[1] < EMBEDDING_COLUMNS:
        is_natural = _expected_twins(rows[firsts])[twins] > BY_CHANCE
        family = np.where(is_natural & (family == firsts[twins]), np.arange(len(rows)), family)
    seen = np.bincount(family)[family]
    # As a Poisson count, the others that the sample has of a row tell how many it lacks.
    others = max(float(np.median(seen)) - 1, min(np.sum(seen == 2) / max(np.sum(seen == 1), 1), 1))
    return Families(family, seen + others * max(1 / sampled - 1, 0))


def _expected_twins(distinct: Array) -> Array:
    """Rows of a few categories and small numbers repeat by nature, and new ones will too."""
    expected = np.full(len(distinct), float(len(distinct)))
    for column in distinct.T:
        _, places, counts = np.unique(column, return_inverse=True, return_counts=True)
        expected *= (counts[places] - 1) / max(len(distinct) - 1, 1)
    return expected


@np.errstate(all="ignore")
def _near_heads(centred: Array, labels: Array) -> Array:
    """For each of some distinct rows, the first among its near copies and itself."""
    heads = np.arange(len(centred))
    sizes = np.abs(centred[:500]).mean(axis=0)
    weights = np.where(sizes > 1e-6 * np.median(sizes), 1 / sizes, 0)
    if len(weights) > SKETCH_COLUMNS:  # near rows stay near in any few directions
        mix = np.random.default_rng(0).normal(size=(len(weights), SKETCH_COLUMNS))
        points = centred @ (weights[:, None] * mix)
    else:
        points = centred * weights
    index = NearestIndex(np.nan_to_num(points).clip(-1e12, 1e12))
    reach = NEAR * np.sqrt(np.median(squared_lengths(index.points)))

    def linked(some: Array) -> Array:
        positions, distances = index.query(index.points[some], LARGEST_FAMILY + 1)
        ends_family = (distances[:, :-1] < reach) & (distances[:, 1:] > GAP * distances[:, :-1])
        is_inside = np.logical_or.accumulate(ends_family[:, ::-1], axis=1)[:, ::-1]
        is_inside &= labels[positions[:, :-1]] == labels[some, None]
        return np.where(is_inside, positions[:, :-1], some[:, None])

    probed = heads[:: len(heads) // PROBED_ROWS + 1]
    if len(heads) < 3 or (linked(probed) != probed[:, None]).any(axis=1).mean() < NOTABLE_SHARE:
        return heads
    heads = np.minimum(linked(heads).min(axis=1), heads)
    while (heads[heads] != heads).any():
        heads = heads[heads]
    return np.asarray(heads)
