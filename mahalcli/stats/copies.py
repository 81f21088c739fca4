"""Which rows are copies or near copies of which, by the measure that a fit uses."""

import numpy as np

from mahalcli.arrays import Array, blocks, squared_lengths
from mahalcli.stats.families import GAP, are_near_copies, sketch_of, standard_points
from mahalcli.stats.nearest import NearestIndex
from mahalcli.stats.repeats import exact_hashes

CANDIDATES = 12  # neighbours of each row in a sketch, that are then measured in full
BY_CHANCE = 1e-3  # share of rows of a few numbers, that may seem to have a near copy


def copies_among(
    rows: Array, keys: Array, first: int | None, is_embedding: bool
) -> tuple[Array, Array]:
    """For each row, the earliest row that it copies or -1, and their similarity.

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
    gap = max(GAP, BY_CHANCE ** (-1 / rows.shape[1]))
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
