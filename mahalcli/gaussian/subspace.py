"""Directions that never varied in training. A pseudo-inverse is blind to movement along them."""

from dataclasses import dataclass

import numpy as np

from mahalcli.arrays import Array, apparent_epsilon, squared_lengths
from mahalcli.gaussian.leave_one_out import ALONE, removal_weight
from mahalcli.gaussian.moments import Moments
from mahalcli.gaussian.triangular import triangular_product
from mahalcli.gaussian.whitening import (
    DEAD_COLUMN,
    Whitening,
    axes,
    live_columns,
    typical_deviation,
)

SPREAD_MARGIN = 10  # times the little that a direction did vary
ROUNDING_MARGIN = 4  # times the rounding of the row


@dataclass(frozen=True, eq=False)
class FixedDirections:
    basis: Array  # (D, K), orthonormal
    tolerance: Array  # (K,), before the scored row's own rounding is allowed for

    @np.errstate(all="ignore")
    def moved(self, rows: Array, means: Array, stored: Array, epsilon: float) -> Array:
        """Which rows left their `means` (N, D) along a fixed direction by more than rounding.

        `stored` holds the rows as they were read, and `epsilon` is their type's.
        """
        excess = np.abs((rows - means) @ self.basis) - self.tolerance
        suspects = np.flatnonzero((excess > 0).any(axis=1))
        squares = rows[suspects].astype(np.float64) ** 2
        # Integers are exact, even where they happen to fit a half-precision type.
        coarsest = np.maximum(epsilon, apparent_epsilon(stored[suspects])) * (epsilon > 0)
        rounding = ROUNDING_MARGIN * coarsest[:, None] * np.sqrt(squares @ self.basis**2)
        moved = np.zeros(len(rows), dtype=bool)
        moved[suspects] = (excess[suspects] > rounding).any(axis=1)
        return moved

    @np.errstate(all="ignore")
    def contributions(self, centred: Array) -> Array:
        """Each column's share of the movement, (N, D)."""
        terms: Array = centred * (centred @ self.basis @ self.basis.T)
        return terms


def _too_few_rows(moments: Moments, empirical: Whitening) -> bool:
    """True where the rows span all that they can, so that the rest is unseen, not fixed."""
    return bool(empirical.factor.shape[1] >= moments.rows - len(moments.counts))


def fixed_directions(moments: Moments, empirical: Whitening) -> FixedDirections:
    deviations = np.sqrt(np.diag(moments.scatter) / moments.rows)
    constant_columns = axes(~live_columns(deviations))
    basis = constant_columns if _too_few_rows(moments, empirical) else empirical.null
    variances = np.sum(basis * (moments.scatter @ basis), axis=0) / moments.rows
    floor = DEAD_COLUMN * typical_deviation(deviations)
    return FixedDirections(basis, SPREAD_MARGIN * (np.sqrt(np.abs(variances)) + floor))


def spans_alone(moments: Moments, empirical: Whitening, rows: Array, labels: Array) -> Array:
    """Which training rows move along a direction that would be fixed without them."""
    centred = rows - moments.means[labels]
    if _too_few_rows(moments, empirical):
        scatter = np.diag(moments.scatter)
        live = live_columns(np.sqrt(scatter))
        share = (centred[:, live] ** 2 / scatter[live]).max(axis=1)
    else:
        share = squared_lengths(triangular_product(centred, empirical.factor)) / moments.rows
    alone: Array = removal_weight(moments.counts, labels) * share >= 1 - ALONE
    return alone
