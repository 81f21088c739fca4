"""Bins for showing score distributions, on a terminal or in a plot."""

import numpy as np

from mahalcli.arrays import Array


def bin_edges(groups: list[Array], bins: int, threshold: float | None) -> Array:
    """Equal bins over the bulk of each group, with an edge on the threshold."""
    marks = [] if threshold is None else [threshold]
    for scores in groups:
        low, first, third, high = np.quantile(
            scores.clip(-1e100, 1e100), [0.005, 0.25, 0.75, 0.999]
        )
        # A few far-off rows must not squeeze the rest into one bin.
        marks += [max(low, first - 4 * (third - first)), high]
    low, high = max(min(marks), -1e100), max(marks)
    width = max((high - low) / (bins - 1), 1e-9 * abs(high)) or 1.0
    if threshold is not None and threshold >= low:
        low = threshold - max(np.ceil((threshold - low) / width), 1) * width
    return np.asarray(low + width * np.arange(bins + 1))


def shares(scores: Array, edges: Array) -> Array:
    """The end bins take in what lies beyond them."""
    counts = np.bincount(np.searchsorted(edges[1:-1], scores, "right"), minlength=len(edges) - 1)
    return counts / len(scores)
