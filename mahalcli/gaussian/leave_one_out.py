"""Distances of training rows under the fit that leaves each of them out, in closed form.

Removing a row changes the scatter by a rank-one term, so Sherman-Morrison gives the new
precision. The shrinkage and its ridge are held fixed. docs/method.md has the formulas.
"""

import numpy as np

from mahalcli.arrays import Array, squared_lengths
from mahalcli.gaussian.distances import Gaussian
from mahalcli.gaussian.triangular import triangular_product

ALONE = 1e-7  # the share of a direction's variance that is left without the row


def removal_weight(counts: Array, labels: Array, copies: Array | int = 1) -> Array:
    """k = n/(n - m): removing m copies of a centred row r takes mk·rrᵀ off the scatter.

    It is 0 where they are the whole class.
    """
    sizes = counts[labels]
    return np.where(sizes > copies, sizes / np.maximum(sizes - copies, 1), 0.0)


@np.errstate(all="ignore")
def left_out_distances(
    gaussian: Gaussian, counts: Array, rows: Array, labels: Array, copies: Array | int = 1
) -> Array:
    """d² (N, C) of each training row to each class, had it and its `copies` not been in the fit.

    Infinite for a singleton's own class, and throughout for a row that alone spans a direction.
    """
    total = counts.sum()
    own = np.arange(len(rows)), labels
    white = gaussian.whiten_from(rows, labels)
    a = squared_lengths(white)
    k = removal_weight(counts, labels, copies)
    h = (1 - gaussian.shrinkage) * copies * k
    slack = total - h * a

    # With r = x - μ_own: `along` is (μ_own - μ_j)ᵀPr, and `between` is d² from μ_own to μ_j.
    along = white @ gaussian.whitened.means.T
    along = along[own][:, None] - along
    present, index = np.unique(labels, return_inverse=True)
    between = gaussian.distances(gaussian.means[present])[index]
    in_sample = np.maximum(a[:, None] + 2 * along + between, 0.0)

    distances: Array = in_sample + (h / slack)[:, None] * (a[:, None] + along) ** 2
    distances *= (total - 1) / total
    distances[own] = np.where(k > 0, (total - 1) * k**2 * a / slack, np.inf)
    distances[slack <= ALONE * total] = np.inf
    return distances


@np.errstate(all="ignore")
def left_out_background(
    gaussian: Gaussian,
    background: Gaussian,
    counts: Array,
    rows: Array,
    labels: Array,
    copies: Array | int = 1,
) -> Array:
    """d² (N,) to the background, likewise.

    The row's step u from the overall mean leaves the whole scatter. Its step v from its class had
    been shrunk, so that share of it is put back first.
    """
    total = counts.sum()
    u = background.whiten_from(rows, 0 * labels)
    v = triangular_product(rows - gaussian.means[labels], background.factor)
    put_back = gaussian.shrinkage * copies * removal_weight(counts, labels, copies) / total
    a = squared_lengths(u) - put_back * np.vecdot(u, v) ** 2 / (1 + put_back * squared_lengths(v))
    k = removal_weight(np.array([total]), 0 * labels, copies)
    slack = total - copies * k * a
    return np.where(slack > ALONE * total, (total - 1) * k**2 * a / slack, np.inf)
