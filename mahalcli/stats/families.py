"""Families of rows: a row with its copies and near copies, which would all vouch for each other."""

from typing import NamedTuple

import numpy as np

from mahalcli.arrays import (
    EMBEDDING_COLUMNS,
    FEWEST_BEHIND,
    SKETCH_COLUMNS,
    Array,
    blocks,
    squared_lengths,
)
from mahalcli.stats.nearest import NearestIndex
from mahalcli.stats.repeats import exact_hashes
from mahalcli.stats.sampling import PROBED_ROWS

BY_CHANCE = 0.01  # twins that independent columns would give a row, from which they are natural
NEAR = 0.3  # of the typical row's distance from its class
GAP = 3  # times as far as its last near copy, that the next row must lie
LARGEST_FAMILY = 100  # of near copies
HEAVIEST = 0.4  # share of a mean, that one family may have without the mean showing its row
NOTABLE_SHARE = 0.2  # of a table's rows, that must have a near copy for any to count
CANDIDATES = 12  # neighbours of each row in a sketch, that are then measured in full
FALSE_COPIES = 1e-3  # the share of narrow rows that may seem to have a near copy by chance


class Families(NamedTuple):
    of_row: Array  # the position of each row's first relative, which stands for them all
    copies: Array  # for each row, how many of its family the whole data holds

    @property
    def heads(self) -> Array:
        return np.flatnonzero(self.of_row == np.arange(len(self.of_row)))

    @classmethod
    def of_lone_rows(cls, rows: int) -> "Families":
        return cls(np.arange(rows), np.ones(rows))


def families_of(
    rows: Array, centred: Array, labels: Array, sampled: float, is_table: bool = False
) -> Families:
    """Finds each row's family. `centred` lacks the class means; `sampled` is the rows' share."""
    keys = exact_hashes(rows) + labels.astype(np.uint64)
    _, firsts, twins = np.unique(keys, return_index=True, return_inverse=True)
    is_embedding = not is_table and rows.shape[1] >= EMBEDDING_COLUMNS
    points, reach = standard_points(centred[firsts], is_embedding, is_table)
    family = firsts[_first_near_copies(points, reach, labels[firsts], is_embedding)][twins]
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
def standard_points(centred: Array, is_embedding: bool, has_units: bool) -> tuple[Array, float]:
    """The rows with every column in its own unit, and the distance within which copies lie.

    An encoded table `has_units` already, in which a rare category does not outweigh all else.
    """
    sizes = np.abs(centred[:: len(centred) // 500 + 1]).mean(axis=0)
    if is_embedding:  # where a small column is mostly rounding noise
        sizes = sizes.clip(np.median(sizes))
    weights = np.where(sizes > 1e-6 * np.median(sizes), 1 if has_units else 1 / sizes, 0)
    points = (centred * weights.astype(centred.dtype)).astype(np.float32, copy=False)
    np.nan_to_num(points, copy=False).clip(-1e12, 1e12, out=points)
    typical = float(np.sqrt(np.median(squared_lengths(points))))
    return points, typical * (NEAR if is_embedding else NEAR / 2)


def are_near_copies(distances: Array, reach: float, is_embedding: bool, gap: float = GAP) -> Array:
    """A mask over each row's distances to its neighbours, which ascend, less the last of them.

    Near copies lie within `reach`, and far nearer than the next row does. Otherwise any dense
    region would be one family. Only embeddings are never that close by chance.
    """
    near, following = distances[:, :-1], distances[:, 1:]
    is_last = (near < reach) & (following > gap * near)
    is_last |= (near < reach / 2) & is_embedding
    return np.asarray(np.logical_or.accumulate(is_last[:, ::-1], axis=1)[:, ::-1])


def sketch_of(points: Array) -> Array:
    """A random projection, in which near rows stay near."""
    if points.shape[1] <= SKETCH_COLUMNS:
        return points
    mix = np.random.default_rng(0).normal(size=(points.shape[1], SKETCH_COLUMNS))
    return np.asarray(points @ (mix / np.sqrt(SKETCH_COLUMNS)).astype(np.float32))


def _first_near_copies(points: Array, reach: float, labels: Array, is_embedding: bool) -> Array:
    """Gives each distinct row the first among itself and its near copies."""
    heads = np.arange(len(points))
    if len(heads) < 3:
        return heads
    index, count = NearestIndex(points), min(LARGEST_FAMILY + 1, len(points))

    def first_copy(some: Array) -> Array:
        positions, distances = index.query(points[some], count)
        is_copy = are_near_copies(distances, reach, is_embedding)
        is_copy &= labels[positions[:, :-1]] == labels[some, None]
        return np.asarray(np.where(is_copy, positions[:, :-1], some[:, None]).min(axis=1))

    # In a table some rows pair up by chance, so there only a notable share of pairs counts.
    probed = heads[:: len(heads) // PROBED_ROWS + 1]
    if not is_embedding and np.mean(first_copy(probed) < probed) < NOTABLE_SHARE:
        return heads
    sketch = sketch_of(points)
    close = np.flatnonzero(NearestIndex(sketch).query(sketch, 2)[1][:, 1] < 1.3 * reach)
    heads[close] = np.minimum(first_copy(close), close)
    while (heads[heads] != heads).any():
        heads = heads[heads]
    return heads


def give_a_row_away(weights: Array, labels: Array) -> Array:
    """Marks the classes whose mean would show a row: too few families, or a heavy one."""
    heaviest = np.zeros(labels.max() + 1)
    np.maximum.at(heaviest, labels, weights)
    is_lopsided = heaviest > HEAVIEST * np.bincount(labels, weights)
    return np.asarray(is_lopsided | (np.bincount(labels) < FEWEST_BEHIND))


def copies_among(
    rows: Array, keys: Array, first: int | None, is_embedding: bool
) -> tuple[Array, Array]:
    """Gives each row the earliest row that it copies, or -1, and their similarity.

    Copies have equal `keys`. With `first`, the rows from there on are compared only with those
    before it. The rows are centred in place.
    """
    _, firsts, twins = np.unique(exact_hashes(rows) + keys, return_index=True, return_inverse=True)
    numbers, similarity = np.arange(len(rows)), np.ones(len(rows))
    copy_of = np.where(firsts[twins] < (numbers if first is None else first), firsts[twins], -1)
    known = np.sort(firsts if first is None else firsts[firsts < first])
    if len(known) < 3 or not rows.shape[1]:
        return copy_of, similarity
    rows -= np.median(rows[:: len(rows) // 2000 + 1], axis=0)
    points, reach = standard_points(rows, is_embedding, False)
    sketch, typical = sketch_of(points), np.median(squared_lengths(points)) or 1.0
    index, count = NearestIndex(sketch[known]), min(CANDIDATES, len(known))
    gap = max(GAP, FALSE_COPIES ** (-1 / rows.shape[1]))
    asked = numbers[first:][copy_of[first:] < 0]
    for span in blocks(len(asked), 1024):
        some = asked[span]
        near = known[index.closest(sketch[some], count)]
        distances = np.linalg.norm(points[near] - points[some, None], axis=2)
        order = np.argsort(distances, axis=1, kind="stable")
        near, distances = (np.take_along_axis(each, order, 1) for each in (near, distances))
        is_copy = are_near_copies(distances, reach, is_embedding, gap)
        near = np.where(is_copy & (keys[near[:, :-1]] == keys[some, None]), near[:, :-1], len(rows))
        best = np.arange(len(some)), near.argmin(axis=1)
        copy_of[some] = np.where(near[best] < some, near[best], -1)
        similarity[some] = 1 - distances[best] ** 2 / (2 * typical)
    return copy_of, similarity
