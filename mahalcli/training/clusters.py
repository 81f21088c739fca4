"""Clusters that serve as classes where there are no labels."""

import warnings
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from mahalcli.arrays import (
    FEWEST_BEHIND,
    SKETCH_COLUMNS,
    Array,
    blocks,
    squared_distances,
    squared_lengths,
)
from mahalcli.errors import MahalError, counted, warn
from mahalcli.gaussian.whitening import live_columns
from mahalcli.model.settings import Settings
from mahalcli.stats.repeats import distinct_rows

SAMPLE_ROWS = 25_000
ROWS_EACH = 10  # the fewest that a cluster should have on average, for its mean to be of use
ITERATIONS = 20


@dataclass(frozen=True, eq=False)
class Clusters:
    settings: Settings
    origin: Array  # (D,)
    projection: Array  # (D, K)
    centres: Array  # (clusters, K)

    @np.errstate(all="ignore")  # invalid rows get some cluster, and are refused or dropped later
    def __call__(self, raw_rows: Array) -> Array:
        """Each row's cluster."""
        nearest = np.empty(len(raw_rows), np.intp)
        for block in blocks(len(raw_rows), 256):
            points = (self.settings.prepare(raw_rows[block]) - self.origin) @ self.projection
            nearest[block] = squared_distances(self.centres, points).argmin(axis=1)
        return nearest


def sample_size(clusters: int | str, dim: int) -> int:
    size = min(SAMPLE_ROWS, 2**25 // dim)
    return size if isinstance(clusters, str) else max(size, ROWS_EACH * clusters)


def automatic_count(rows: int, per_root: float = 3) -> int:
    return max(min(int(per_root * rows**0.5), rows // ROWS_EACH), 1)


@np.errstate(all="ignore")
def find_clusters(raw_rows: Array, settings: Settings, automatic: int) -> Clusters:
    """Runs k-means on the leading components of a sample of finite rows.

    There are as many as the settings say, or else `automatic`.
    """
    from sklearn.cluster import KMeans, kmeans_plusplus
    from sklearn.utils.extmath import randomized_svd

    given = settings.clusters if isinstance(settings.clusters, int) else None
    if given and 2 * given > len(raw_rows):
        raise MahalError(
            f"--clusters {given} is too many for {counted(len(raw_rows), 'row')}.",
            "Give at most half as many as there are rows, or pass --clusters auto.",
        )
    rows = settings.prepare(raw_rows).astype(np.float64, copy=not settings.normalize)
    origin = rows.mean(axis=0)
    rows -= origin
    deviations = np.sqrt(squared_lengths(rows.T) / len(rows))
    # A table's columns have units of their own. Normalised rows are embeddings, which have one.
    units = np.ones_like(deviations) if settings.normalize else deviations
    weights = np.where(live_columns(deviations) & np.isfinite(units), 1 / units, 0.0)
    rows *= weights
    # Clusters found in all the columns also fit their noise, and then look tighter than they are.
    rows, axes = np.nan_to_num(rows, copy=False), np.eye(len(origin), SKETCH_COLUMNS)
    if len(origin) > SKETCH_COLUMNS:
        axes = randomized_svd(rows, SKETCH_COLUMNS, n_iter=4, random_state=0)[2].T
    points = rows @ axes
    firsts = distinct_rows(points.round(9))[0]
    count = min(given or automatic, len(firsts) if given else len(firsts) // 4 or 1)
    # One thread sums in one order, so that the same rows give the same clusters.
    with threadpool_limits(1, "openmp"), warnings.catch_warnings(action="ignore"):
        start = kmeans_plusplus(points, count, n_local_trials=2, random_state=0)[0]
        means = KMeans(count, init=start, n_init=1, max_iter=ITERATIONS).fit(points)
    # The mean of a tiny cluster would give its rows away, and vouch for their like.
    sizes = np.bincount(means.labels_[firsts], minlength=count)
    kept = sizes >= min(FEWEST_BEHIND, sizes.max())
    if given and kept.sum() < given:
        warn(
            f"--clusters {given} gave {counted(int(kept.sum()), 'cluster')}, since each needs "
            f"{FEWEST_BEHIND} distinct rows."
        )
    return Clusters(settings, origin, weights[:, None] * axes, means.cluster_centers_[kept])
