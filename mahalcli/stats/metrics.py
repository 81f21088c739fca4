"""How well scores separate in-distribution rows from the rest, by scikit-learn's metrics."""

from typing import NamedTuple

import numpy as np

from mahalcli.arrays import Array

RESAMPLES = 200
BOOTSTRAP_BINS = 2000


class Metrics(NamedTuple):
    auroc: float
    aupr: float  # with OOD rows as the positive class
    fpr95: float  # OOD rows accepted when 95% of in-distribution rows are
    fpr95_ood_positive: float  # in-distribution rows flagged when 95% of OOD rows are


def _ranked(inside: Array, outside: Array) -> tuple[Array, Array]:
    """Whether each row is in-distribution, and its rank. Ranks cannot overflow, as scores can."""
    ranks = np.unique(np.concatenate([inside, outside]), return_inverse=True)[1]
    return np.arange(len(ranks)) < len(inside), ranks


def roc(inside: Array, outside: Array) -> tuple[Array, Array]:
    """The shares of OOD and of in-distribution rows accepted, as the threshold falls."""
    return _roc(*_ranked(inside, outside), None)


def _roc(is_inside: Array, ranks: Array, weights: Array | None) -> tuple[Array, Array]:
    from sklearn.metrics import roc_curve

    curve = roc_curve(is_inside, ranks, sample_weight=weights, drop_intermediate=False)
    return curve[0], curve[1]


def _metrics(is_inside: Array, ranks: Array, weights: Array | None = None) -> Metrics:
    from sklearn.metrics import auc, average_precision_score

    outside, inside = _roc(is_inside, ranks, weights)
    return Metrics(
        float(auc(outside, inside)),
        float(average_precision_score(~is_inside, -ranks, sample_weight=weights)),
        float(outside[inside >= 0.95 - 1e-12][0]),
        float(1 - inside[outside <= 0.05 + 1e-12][-1]),
    )


def metrics(inside: Array, outside: Array) -> Metrics:
    return _metrics(*_ranked(inside, outside))


def intervals(inside: Array, outside: Array) -> dict[str, tuple[float, float]]:
    """95% percentile bootstrap intervals, resampling each side on its own, with a fixed seed."""
    is_inside, ranks = _ranked(inside, outside)
    # Resampling the counts of narrow bins costs the same however many rows there are. Each
    # side sets half of the edges, so that a small side is not swamped by a large one.
    sides = [np.sort(ranks[is_inside]), np.sort(ranks[~is_inside])]
    edges = np.concatenate([side[:: 2 * len(side) // BOOTSTRAP_BINS + 1] for side in sides])
    bins = [
        np.unique(np.searchsorted(np.unique(edges), side, "right"), return_counts=True)
        for side in sides
    ]
    values = np.concatenate([value for value, _ in bins])
    labels = np.arange(len(values)) < len(bins[0][0])
    random, draws = np.random.default_rng(0), []
    for _ in range(RESAMPLES):
        weights = np.concatenate([random.multinomial(n.sum(), n / n.sum()) for _, n in bins])
        draws.append(_metrics(labels[weights > 0], values[weights > 0], weights[weights > 0]))
    low, high = np.quantile(draws, [0.025, 0.975], axis=0).tolist()
    return dict(zip(Metrics._fields, zip(low, high, strict=True), strict=True))
