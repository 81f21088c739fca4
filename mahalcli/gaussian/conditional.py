"""What a Gaussian expects of some columns, given the others. Rows are centred, and P = Σ⁻¹."""

from collections.abc import Iterator

import numpy as np

from mahalcli.arrays import Array, members_of

EM_ROUNDS = 8


def patterns_of(mask: Array) -> Iterator[tuple[Array, Array]]:
    """Each distinct row of a boolean matrix that has a True, with the positions where it occurs."""
    marked = np.flatnonzero(mask.any(axis=1))
    if marked.size:
        packed = np.ascontiguousarray(np.packbits(mask[marked], axis=1))
        kinds = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_inverse=True)[1]
        for members in members_of(kinds):
            yield mask[marked[members[0]]], marked[members]


def fill_gaps(centred: Array, precision: Array, uncertainty: Array | None = None) -> Array:
    """Replaces each NaN by its expected value, -P_gg⁻¹ P_go x_o for gaps g and the others o.

    A filled row's Mahalanobis distance is then exactly that over the cells that it has. The
    fills' own covariance, P_gg⁻¹ for each row, is added to `uncertainty`.
    """
    gaps = np.isnan(centred)
    filled = np.where(gaps, 0.0, centred)
    for pattern, rows in patterns_of(gaps):
        columns = np.flatnonzero(pattern)
        covariance = np.linalg.inv(precision[columns][:, columns])
        filled[rows[:, None], columns] = -(filled[rows] @ precision[columns].T) @ covariance
        if uncertainty is not None:
            uncertainty[columns[:, None], columns] += len(rows) * covariance
    return filled


def gaussian_with_gaps(rows: Array, ridge: float) -> tuple[Array, Array]:
    """The mean and the covariance, by expectation-maximisation where there is NaN.

    Each variance is raised by the share `ridge` of itself.
    """
    gaps = np.isnan(rows)
    present = np.maximum((~gaps).sum(axis=0), 1)
    mean = np.where(gaps, 0, rows).sum(axis=0) / present
    variances = np.where(gaps, 0, (rows - mean) ** 2).sum(axis=0) / present
    floor = np.diag(ridge * np.maximum(variances, 1 / len(rows)))
    # Starting from the complete rows, strong relations need not be found a little at a time.
    complete = rows[~gaps.any(axis=1)]
    start = complete if len(complete) > 2 * len(mean) else np.where(gaps, mean, rows)
    covariance = (start - mean).T @ (start - mean) / len(start) + floor
    for _ in range(EM_ROUNDS if gaps.any() else 0):
        scatter = np.zeros_like(covariance)
        filled = fill_gaps(rows - mean, np.linalg.inv(covariance), scatter)
        shift = filled.mean(axis=0)
        mean = mean + shift
        covariance = (scatter + (filled - shift).T @ (filled - shift)) / len(rows)
        covariance += floor
    return mean, covariance
