"""Shrinkage of a covariance towards a multiple of the identity, as scikit-learn defines it.

The formulas use Σ / tr Σ, since squaring Σ itself overflows long before Σ does.
"""

import numpy as np

from mahalcli.arrays import Array, squared_lengths
from mahalcli.gaussian.moments import Moments

FIXED_SHRINKAGE = 0.1  # the default of sklearn.covariance.ShrunkCovariance


def shrink(moments: Moments, amount: float) -> Array:
    """Their covariance, moved by this amount towards its mean variance."""
    shrunk = moments.scatter * ((1 - amount) / moments.rows)
    shrunk[np.diag_indices_from(shrunk)] += amount * np.diag(moments.scatter).mean() / moments.rows
    return shrunk


def oas(moments: Moments) -> float:
    """Oracle approximating shrinkage (Chen et al. 2010)."""
    norm = _squared_norm(moments)
    return _share(norm + 1, (moments.rows + 1) * (norm - 1 / len(moments.scatter)))


def ledoit_wolf(moments: Moments, fourth_moment: float) -> float:
    """Ledoit and Wolf (2004), given `fourth_moment` summed over all the rows."""
    norm, rows = _squared_norm(moments), moments.rows
    return _share(fourth_moment / rows - norm, rows * (norm - 1 / len(moments.scatter)))


def fourth_moment(centred: Array, total_variance: float) -> float:
    """The sum of ‖r‖⁴ / (tr Σ)² over centred rows."""
    return float(np.sum((squared_lengths(centred) / total_variance) ** 2))


def _squared_norm(moments: Moments) -> float:
    return float(squared_lengths(moments.scatter / np.trace(moments.scatter)).sum())


def _share(numerator: float, denominator: float) -> float:
    # A zero denominator means that Σ is its own target, and no amount would change it.
    return min(max(numerator / denominator, 0.0), 1.0) if denominator > 0 else 0.0
