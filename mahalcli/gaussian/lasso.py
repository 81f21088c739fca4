"""The graphical lasso by ADMM (Boyd et al. 2011), whose steps always stay positive definite."""

import numpy as np

from mahalcli.arrays import Array

MOST_STEPS = 2000
TOLERANCE = 1e-7


def sparse_precision(covariance: Array, penalty: float) -> Array:
    """Minimises tr(SP) - log det P + penalty · the sum of |P| off the diagonal."""
    scale = np.sqrt(np.outer(np.diag(covariance), np.diag(covariance)))
    correlation, penalties = covariance / scale, penalty / scale * (1 - np.eye(len(scale)))
    sparse, dual, step = np.eye(len(scale)), np.zeros_like(scale), 1.0
    for _ in range(MOST_STEPS):
        values, vectors = np.linalg.eigh(step * (sparse - dual) - correlation)
        dense: Array = vectors * (values + np.sqrt(values**2 + 4 * step)) / (2 * step) @ vectors.T
        before, target = sparse, dense + dual
        sparse = np.sign(target) * np.maximum(np.abs(target) - penalties / step, 0)
        dual = target - sparse
        apart = np.linalg.norm(dense - sparse) / np.linalg.norm(dense)
        moving = step * np.linalg.norm(sparse - before) / np.linalg.norm(correlation)
        if max(apart, moving) < TOLERANCE:
            break
        # Keeping the two residuals alike is what makes it converge quickly.
        change = 2.0 if apart > 10 * moving else 0.5 if moving > 10 * apart else 1.0
        step, dual = step * change, dual / change
    return np.asarray(dense / scale)
