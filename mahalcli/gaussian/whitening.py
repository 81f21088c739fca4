"""From a covariance or a precision P to a triangular factor W (D, rank) with P = W Wᵀ."""

from typing import NamedTuple

import numpy as np

from mahalcli.arrays import Array, apparent_epsilon, epsilon_of
from mahalcli.gaussian.moments import Moments
from mahalcli.gaussian.triangular import cholesky, triangular_factor, triangular_inverse

# Of the median standard deviation. An embedding's columns share one unit, so a tiny one is rounding
# noise. A table's may just have another unit.
DEAD_COLUMN, DEAD_IN_ANY_UNIT = 1e-6, 1e-13
LIKE_COLUMNS, LIKE_SPREAD = 32, 10  # so many columns, with quartiles so close, share one unit
SMALLEST_EIGENVALUE = 1e-12  # of the largest, in the correlation matrix


class Whitening(NamedTuple):
    factor: Array  # (D, rank), lower triangular
    null: Array  # (D, D - rank), orthonormal: the directions that the factor cannot see


def typical_deviation(deviations: Array) -> float:
    return float(np.median(deviations[deviations > 0])) if deviations.any() else 0.0


def share_one_unit(deviations: Array) -> bool:
    if len(deviations) < LIKE_COLUMNS or not (varying := deviations[deviations > 0]).size:
        return False
    return bool(np.quantile(varying, 0.75) < LIKE_SPREAD * np.quantile(varying, 0.25))


def live_columns(deviations: Array) -> Array:
    dead = DEAD_COLUMN if share_one_unit(deviations) else DEAD_IN_ANY_UNIT
    return deviations > dead * typical_deviation(deviations)


@np.errstate(all="ignore")
def rounding_variance(moments: Moments, epsilon: float) -> Array:
    """Per column, a bound on the variance that storing the values may have added: ε²·E[x²]."""
    # A class of one row adds nothing to the scatter, however coarse a huge value in it is.
    between = moments.counts * (moments.counts > 1) / moments.rows @ (epsilon * moments.means) ** 2
    return np.asarray(between + epsilon**2 * np.diag(moments.scatter) / moments.rows)


def whiten(covariance: Array, noise: Array, rcond: float | None = None) -> Whitening:
    """Factor the pseudo-inverse, keeping the directions that vary more than rounding `noise`.

    The decision is made on the correlation matrix, so that columns' units do not matter.
    `rcond` replaces it with a plain cutoff on the covariance's eigenvalues.
    """
    if rcond is not None:
        values, vectors = np.linalg.eigh(covariance)
        kept = values > max(rcond * values[-1], 0.0)
        factor = triangular_factor(vectors[:, kept] / np.sqrt(values[kept]))
        return Whitening(factor, vectors[:, ~kept])

    deviations = np.sqrt(np.diag(covariance))
    live = live_columns(deviations)
    if not live.any():
        return Whitening(np.zeros((len(live), 0)), np.eye(len(live)))
    scale = deviations[live]
    correlation = covariance.copy() if live.all() else covariance[np.ix_(live, live)]
    correlation /= scale
    correlation /= scale[:, None]
    noise = noise[live] / scale / scale
    if keeps_every_direction(correlation, noise):
        factor, null = _inverse_factor(correlation) / scale[:, None], np.zeros((len(scale), 0))
    else:
        factor, null = _whiten_by_eigenvalues(correlation, noise, scale)
    return Whitening(embed(factor, live), np.hstack([embed(null, live), axes(~live)]))


def _inverse_factor(matrix: Array) -> Array:
    """Factors the inverse, ten times faster than eigh. Reversed columns make it lower."""
    return triangular_inverse(np.linalg.cholesky(matrix[::-1, ::-1])).T[::-1, ::-1]


def whiten_shrunk(covariance: Array, amount: float, rcond: float | None) -> Array:
    """The factor alone, for a covariance that was shrunk by this amount."""
    dim = len(covariance)
    # Its correlations' eigenvalues lie between amount/D and D, which may be enough for the rule.
    if rcond is None and amount > SMALLEST_EIGENVALUE * dim**2 and covariance.trace() > 1e-250:
        return np.ascontiguousarray(_inverse_factor(covariance))
    return whiten(covariance, np.zeros(dim), rcond).factor


def keeps_every_direction(correlation: Array, noise: Array) -> bool:
    """True where the matrix stays positive definite with both cutoffs taken off it."""
    largest_bound = np.abs(correlation).sum(axis=1).max()
    lowered = correlation.copy()
    lowered[np.diag_indices_from(lowered)] -= noise + SMALLEST_EIGENVALUE * largest_bound
    return cholesky(lowered) is not None


def _whiten_by_eigenvalues(correlation: Array, noise: Array, scale: Array) -> Whitening:
    values, vectors = np.linalg.eigh(correlation)
    kept = values > np.maximum(SMALLEST_EIGENVALUE * values[-1], noise @ vectors**2)
    vectors /= scale[:, None]
    factor = vectors[:, kept] / np.sqrt(values[kept])
    null = np.linalg.qr(vectors[:, ~kept]).Q
    # Undoing the scaling tilts the factor; this projection makes W Wᵀ Moore-Penrose again.
    factor -= null @ (null.T @ factor)
    return Whitening(triangular_factor(factor), null)


def embed(matrix: Array, columns: Array) -> Array:
    """Give a matrix over some columns (a mask) zero rows for the others."""
    if columns.all():
        return np.ascontiguousarray(matrix)
    full = np.zeros((len(columns), matrix.shape[1]))
    full[columns] = matrix
    return full


def axes(columns: Array) -> Array:
    """The unit vectors of some columns (a mask), as (D, how many)."""
    return embed(np.eye(int(columns.sum())), columns)


def _equilibrate(precision: Array, epsilon: float) -> tuple[Array, Array]:
    """Scale to a unit diagonal, without blowing up entries that are only rounding."""
    diagonal = np.maximum(np.abs(np.diag(precision)), epsilon * np.abs(precision).max())
    scale = np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
    return precision / scale / scale[:, None], scale


def _stored_epsilon(precision: Array) -> float:
    single = apparent_epsilon(precision).all()
    return epsilon_of(np.dtype(np.float32 if single else np.float64))


def is_positive_semidefinite(precision: Array) -> bool:
    """Symmetric and without negative eigenvalues, up to the rounding of an inversion."""
    epsilon = _stored_epsilon(precision)
    scaled, _ = _equilibrate(precision, epsilon)
    tolerance = 10 * np.sqrt(epsilon)
    if np.abs(scaled - scaled.T).max() > max(tolerance, 1e-4):
        return False
    return cholesky((scaled + scaled.T) / 2 + tolerance * np.eye(len(scaled))) is not None


def split_precision(precision: Array) -> tuple[Array, Array]:
    """Triangular A and B with zᵀPz = ‖zA‖² - ‖zB‖². B is empty or tiny for a true precision."""
    symmetric = (precision + precision.T) / 2
    if (factor := cholesky(symmetric)) is not None:
        return factor, np.zeros((len(factor), 0))
    scaled, scale = _equilibrate(symmetric, _stored_epsilon(precision))
    values, vectors = np.linalg.eigh(scaled)
    vectors *= scale[:, None] * np.sqrt(np.abs(values))
    rounding = np.finfo(np.float64).eps * np.sqrt(len(values)) * np.abs(values).max()
    positive, negative = vectors[:, values > rounding], vectors[:, values < -rounding]
    return triangular_factor(positive), triangular_factor(negative)
