"""The covariance choices that run scikit-learn's own estimators, on all the rows at once."""

import warnings

import numpy as np

from mahalcli.arrays import Array, members_of
from mahalcli.errors import MahalError, counted, warn
from mahalcli.gaussian.lasso import sparse_precision
from mahalcli.gaussian.whitening import embed, live_columns, split_precision
from mahalcli.model.settings import IN_MEMORY

LASSO_PENALTY = 0.01  # the default of sklearn.covariance.GraphicalLasso


def warn_of_cost(covariance: str, rows: int, dim: int) -> None:
    # Operations in a typical run; the constants are rough.
    work = 300 * rows * dim**2 if covariance == "min-cov-det" else 2000 * dim**3
    if covariance in IN_MEMORY and (work > 2e10 or rows * dim > 2e7):
        time = "hours" if work > 1e13 else "minutes" if work > 2e10 else "seconds"
        warn(
            f"{covariance} runs scikit-learn on all {counted(rows, 'row')} in memory, about "
            f"{40 * rows * dim / 2**20:,.0f} MiB, and again to calibrate. It may take "
            f"{time}. --covariance oas streams, at the speed of the default."
        )


def scikit_learn_gaussian(
    covariance: str, rows: Array, labels: Array, means: Array
) -> tuple[Array, Array]:
    """The class means, and the whitening factor of the estimator's precision."""
    members = members_of(labels)
    if is_robust := covariance == "min-cov-det":  # one gross outlier drags a mean anywhere
        means = np.array([np.median(rows[some], axis=0) for some in members], np.float64)
    centred = rows - means[labels]
    # Neither estimator copes with a constant column.
    live = live_columns(_typical_size(centred) if is_robust else centred.std(axis=0))
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            if is_robust:
                precision, sound = _min_cov_det(centred[:, live])
                kept = (some[sound[some]] for some in members)
                means += [centred[some].sum(axis=0) / max(len(some), 1) for some in kept]
            else:
                precision = _graphical_lasso(centred[:, live])
        factor = split_precision(precision)[0]
        if not factor.size:
            raise ValueError("its precision has rank 0")
    except (ValueError, FloatingPointError, np.linalg.LinAlgError) as error:
        raise MahalError(
            f"scikit-learn's {covariance} failed on these features: {error}",
            "Use --covariance oas or ledoit-wolf, which always have a solution.",
        ) from error
    if caught:
        warn(f"scikit-learn's {covariance} warned: {caught[0].message}")
    return means, embed(factor, live)


def _typical_size(centred: Array) -> Array:
    """The median absolute value of each column, or the mean where most values are zero."""
    sizes = np.abs(centred)
    medians = np.median(sizes, axis=0)
    return np.where(medians > 0, medians, sizes.mean(axis=0))


def _min_cov_det(rows: Array) -> tuple[Array, Array]:
    """The precision, and which rows it rests on."""
    from sklearn.covariance import MinCovDet

    scale = _typical_size(rows)  # scikit-learn takes a covariance below 1e-8 for zero
    fitted = MinCovDet(random_state=0).fit(rows / scale)
    return fitted.precision_ / scale / scale[:, None], fitted.support_


def _graphical_lasso(rows: Array) -> Array:
    from sklearn.covariance import GraphicalLasso, empirical_covariance

    try:
        return np.asarray(GraphicalLasso(LASSO_PENALTY).fit(rows).precision_)
    except FloatingPointError:  # its solver breaks on strongly correlated columns
        return sparse_precision(empirical_covariance(rows), LASSO_PENALTY)
