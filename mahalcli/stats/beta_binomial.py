"""Limits on counts whose rate is itself an estimate, from a sample of calibration rows."""

from functools import lru_cache
from math import floor, lgamma

import numpy as np

from mahalcli.arrays import Array, blocks


def flagged_ranks(rows: int, alpha: float) -> int:
    """How many of the rows + 1 places among the calibration scores have p <= alpha."""
    return min(floor((rows + 1) * alpha + 1e-9), rows)


def most_by_chance(rows: int, calibration_rows: int, rate: float, false_failures: float) -> int:
    """The smallest count that clean batches exceed with probability `false_failures` at most."""
    if rate >= 1:
        return rows
    a = max(flagged_ranks(calibration_rows, rate), 1)
    return beta_binomial_quantile(1 - false_failures, rows, a, calibration_rows + 1 - a)


@lru_cache(maxsize=4096)
def beta_binomial_quantile(level: float, n: int, a: int, b: int) -> int:
    """Equals scipy.stats.betabinom.ppf, whose import alone takes longer than most checks."""
    total = 0.0
    for block in blocks(n, min(2 * n * a // (a + b) + 50, 2**18)):  # the first is mostly enough
        k = np.arange(block.start, block.stop, dtype=np.float64)
        # From P(k) to P(k + 1). Each block starts afresh, so that rounding does not pile up.
        steps = np.log((n - k) * (k + a) / ((k + 1) * (n - k - 1 + b)))
        logs = _log_probability(block.start, n, a, b) + np.cumsum(steps) - steps
        cumulative = total + np.cumsum(np.exp(logs))
        if cumulative[-1] >= level:
            return int(k[np.searchsorted(cumulative, level)])
        total = cumulative[-1]
    return n


def _log_probability(k: int, n: int, a: int, b: int) -> float:
    ways = lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)
    return ways + _log_beta(k + a, n - k + b) - _log_beta(a, b)


def _log_beta(a: int, b: int) -> float:
    return lgamma(a) + lgamma(b) - lgamma(a + b)


def share_angle(shares: Array | float) -> Array:
    return np.asarray(2 * np.arcsin(np.sqrt(np.clip(shares, 0, 1))))


def share_gap(first: Array | float, second: Array | float) -> Array:
    """Cohen's h: how far the first share is above the second, on a scale of even noise.

    Between samples of m and n rows its deviation is sqrt(1/m + 1/n), for a rare value as for a
    common one. By convention 0.2 is a small difference.
    """
    return np.asarray(share_angle(first) - share_angle(second))


def highest_shares(rows: int, usual_rows: int, rates: Array, false_failures: float) -> Array:
    """Gives `most_by_chance` for each of several rates, as a share of the rows."""
    distinct, places = np.unique(rates, return_inverse=True)
    most = [most_by_chance(rows, usual_rows, rate, false_failures) for rate in distinct.tolist()]
    return np.asarray(np.array(most)[places] / rows)
