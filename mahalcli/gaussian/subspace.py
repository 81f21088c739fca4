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
    keeps_every_direction,
    live_columns,
    rounding_variance,
    typical_deviation,
)

SPREAD_MARGIN = 10  # times the little that a direction did vary
ROUNDING_MARGIN = 4  # times the rounding of the row
# Averaging tokens hides that they were rounded to half precision. That rounding shows only along
# a direction of many columns, such as the sum that LayerNorm fixes.
POOLED_EPSILON = 2.0**-9
MANY_COLUMNS = 8


@dataclass(frozen=True, eq=False)
class FixedDirections:
    basis: Array  # (D, K), orthonormal
    tolerance: Array  # (K,), before the scored row's own rounding is allowed for

    @np.errstate(all="ignore")
    def moved(self, rows: Array, means: Array, stored: Array, epsilon: float) -> Array:
        """Marks the rows that left their `means` along a fixed direction, beyond rounding.

        `stored` holds the rows as they were read, and `epsilon` is their type's.
        """
        excess = np.abs((rows - means) @ self.basis) - self.tolerance
        moved = np.asarray((excess > 0).any(axis=1))
        if not moved.any():
            return moved
        suspects = np.flatnonzero(moved)
        squares = rows[suspects].astype(np.float64) ** 2
        # Integers are exact, even where they happen to fit a half-precision type.
        coarsest = np.maximum(epsilon, apparent_epsilon(stored[suspects]))
        is_spread = (self.basis**4).sum(axis=0) < 1 / MANY_COLUMNS
        coarsest = np.maximum(coarsest[:, None], POOLED_EPSILON * is_spread) * (epsilon > 0)
        rounding = ROUNDING_MARGIN * coarsest * np.sqrt(squares @ self.basis**2)
        moved[suspects] = (excess[suspects] > rounding).any(axis=1)
        return moved

    @np.errstate(all="ignore")
    def contributions(self, centred: Array) -> Array:
        """Each column's share of the movement, (N, D)."""
        return np.asarray(centred * (centred @ self.basis @ self.basis.T))


def spans_all_it_can(moments: Moments, epsilon: float) -> bool:
    """Whether a small Cholesky factor shows that N rows of C classes span N - C directions."""
    deviations = np.sqrt(np.diag(moments.scatter) / moments.rows)
    live, rank = np.flatnonzero(live_columns(deviations)), moments.rows - len(moments.counts)
    if not 0 < rank < len(live):
        return False
    # Some of the columns cannot span more than all of them.
    some = live[np.linspace(0, len(live) - 1, rank).astype(int)]
    scale = deviations[some]
    correlation = moments.scatter[np.ix_(some, some)] / moments.rows / scale / scale[:, None]
    noise = rounding_variance(moments, epsilon)[some] / scale / scale
    return keeps_every_direction(correlation, noise)


def _if_rows_suffice(moments: Moments, empirical: Whitening | None) -> Whitening | None:
    """Returns None if the rows are too few to show that any direction is fixed."""
    most = moments.rows - len(moments.counts)
    return empirical if empirical and empirical.factor.shape[1] < most else None


def fixed_directions(moments: Moments, empirical: Whitening | None) -> FixedDirections:
    deviations = np.sqrt(np.diag(moments.scatter) / moments.rows)
    empirical = _if_rows_suffice(moments, empirical)
    basis = empirical.null if empirical else axes(~live_columns(deviations))
    variances = np.sum(basis * (moments.scatter @ basis), axis=0) / moments.rows
    floor = DEAD_COLUMN * typical_deviation(deviations)
    return FixedDirections(basis, SPREAD_MARGIN * (np.sqrt(np.abs(variances)) + floor))


def spans_alone(moments: Moments, empirical: Whitening | None, rows: Array, labels: Array) -> Array:
    """Marks the training rows that move along a direction which would be fixed without them."""
    centred = rows - moments.means[labels]
    if (empirical := _if_rows_suffice(moments, empirical)) is None:
        scatter = np.diag(moments.scatter)
        live = live_columns(np.sqrt(scatter))
        share = (centred[:, live] ** 2 / scatter[live]).max(axis=1)
    else:
        share = squared_lengths(triangular_product(centred, empirical.factor)) / moments.rows
    return np.asarray(removal_weight(moments.counts, labels) * share >= 1 - ALONE)
