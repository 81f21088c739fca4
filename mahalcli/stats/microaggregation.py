"""Groups of five near rows, whose means can stand in for the rows."""

from collections.abc import Iterator

import numpy as np

from mahalcli.arrays import FEWEST_BEHIND, Array, members_of, squared_distances, squared_lengths

BLOCK_ROWS = 400  # that are grouped together, which takes time with their square
SMALLEST_CLASS = 2 * FEWEST_BEHIND  # that is grouped by itself
# One row that lies far from the four others of its group is 4 times as far from their mean.
LOPSIDED, GROSS_SPREAD = 3, 5


def near_groups(points: Array, labels: Array) -> Array:
    """Each row's group, or -1. A group keeps to one class, unless that class is tiny."""
    groups, count = np.empty(len(points), np.intp), 0
    is_tiny = np.bincount(labels)[labels] < SMALLEST_CLASS
    if 0 < is_tiny.sum() < FEWEST_BEHIND:
        labels = np.where(is_tiny, np.bincount(labels).argmax(), labels)
    else:
        labels = np.where(is_tiny, labels.max() + 1, labels)
    for members in members_of(labels):
        for block in _blocks(points, members):
            groups[block] = count + _grouped(points[block])
            count = groups[block].max() + 1
    return _without_lone_rows(points, groups)


def group_means(rows: Array, groups: Array) -> Array:
    order = np.argsort(groups, kind="stable")[np.count_nonzero(groups < 0) :]
    _, starts, sizes = np.unique(groups[order], return_index=True, return_counts=True)
    # Adding each group's first rows, then its second ones, is far quicker than `reduceat`.
    sums = np.zeros((len(starts), rows.shape[1]))
    for place in range(sizes.max()):
        some = slice(None) if place < sizes.min() else sizes > place
        sums[some] += rows[order[starts[some] + place]]
    return np.asarray(sums / sizes[:, None])


def _blocks(points: Array, members: Array) -> Iterator[Array]:
    """Halves, and halves of those, each cut across the direction of its largest spread."""
    if len(members) <= BLOCK_ROWS:
        yield members
        return
    some = points[members[:: len(members) // 200]].astype(np.float64)
    some -= some.mean(axis=0)
    axis = some[np.argsort(squared_lengths(some))[len(some) // 2]]
    for _ in range(4):  # power iteration
        axis = some.T @ (some @ axis)
        axis /= np.linalg.norm(axis) or 1
    order = members[np.argsort(points[members] @ axis.astype(points.dtype), kind="stable")]
    half = len(order) // (2 * FEWEST_BEHIND) * FEWEST_BEHIND
    yield from _blocks(points, order[:half])
    yield from _blocks(points, order[half:])


def _grouped(points: Array) -> Array:
    """The row in the sparsest place takes its nearest free rows first, as it has least choice."""
    if len(points) < 2 * FEWEST_BEHIND:
        return np.zeros(len(points), np.intp)
    centred, last = points - points[len(points) // 2], FEWEST_BEHIND - 1
    distances = squared_distances(centred, centred)
    np.fill_diagonal(distances, -np.inf)
    groups, taken = np.full(len(points), -1), np.zeros(len(points), distances.dtype)
    count = 0
    for row in np.argsort(-np.partition(distances, last, axis=1)[:, last], kind="stable").tolist():
        if not taken[row] and count < len(points) // FEWEST_BEHIND:
            near = (distances[row] + taken).argpartition(last)[:FEWEST_BEHIND]
            groups[near], taken[near] = count, np.inf
            count += 1
    placed, spare = np.flatnonzero(groups >= 0), np.flatnonzero(groups < 0)
    groups[spare] = groups[placed[distances[np.ix_(spare, placed)].argmin(axis=1)]]
    return groups


def _without_lone_rows(points: Array, groups: Array) -> Array:
    """A group that one far row decides would give that row away, and vouch for its like."""
    offsets = np.sqrt(squared_lengths(points - group_means(points, groups)[groups]))
    ranked = offsets[np.lexsort((offsets, groups))]
    ends = np.cumsum(np.bincount(groups))
    farthest, second = ranked[ends - 1], ranked[ends - 2]
    is_lone = (farthest > LOPSIDED * second) & (farthest > GROSS_SPREAD * np.median(farthest))
    return np.where(is_lone[groups], -1, groups)
