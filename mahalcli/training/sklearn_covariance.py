"""The covariance choices that run scikit-learn's own estimators, on all the rows at once."""

import warnings

import numpy as np

from mahalcli.arrays import Array
from mahalcli.errors import MahalError, counted, warn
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


def scikit_learn_factor(covariance: str, centred: Array) -> Array:
    """The whitening factor of the estimator's precision."""
    live = live_columns(centred.std(axis=0))  # neither estimator copes with a constant column
    solve = _min_cov_det if covariance == "min-cov-det" else _graphical_lasso
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            factor = split_precision(solve(centred[:, live]))[0]
        if not factor.size:
            raise ValueError("its precision has rank 0")
    except (ValueError, FloatingPointError, np.linalg.LinAlgError) as error:
        raise MahalError(
            f"scikit-learn's {covariance} failed on these features: {error}",
            "Use --covariance oas or ledoit-wolf, which always have a solution.",
        ) from error
    if caught:
        warn(f"scikit-learn's {covariance} warned: {caught[0].message}")
    return embed(factor, live)


def _min_cov_det(rows: Array) -> Array:
    from sklearn.covariance import MinCovDet

    return np.asarray(MinCovDet(random_state=0).fit(rows).precision_)


def _graphical_lasso(rows: Array) -> Array:
    from sklearn.covariance import GraphicalLasso, empirical_covariance

    try:
        return np.asarray(GraphicalLasso(LASSO_PENALTY).fit(rows).precision_)
    except FloatingPointError:
        # The solver starts with 5% off every covariance, and breaks on correlated columns where
        # that exceeds the penalty. Only its private form takes a start that is within it.
        from sklearn.covariance._graph_lasso import _graphical_lasso as solve

        empirical = empirical_covariance(rows)
        start = empirical * (1 - min(0.05, LASSO_PENALTY / empirical.max())) / 0.95
        solved = solve(empirical, LASSO_PENALTY, cov_init=start, enet_tol=1e-10, max_iter=1000)
        return np.asarray(solved[1])
