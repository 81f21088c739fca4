"""The mathematics, straight from the definitions. Slow, and shares no code with the package."""

import numpy as np
from sklearn import covariance as estimators

ESTIMATORS = {
    "ledoit-wolf": estimators.LedoitWolf,
    "oas": estimators.OAS,
    "shrunk": estimators.ShrunkCovariance,
    "graphical-lasso": estimators.GraphicalLasso,
}


def centre(features, labels):
    """The class means, in the order of the sorted labels, and the class-centred rows."""
    features = np.asarray(features, np.float64)
    classes, index = np.unique(labels, return_inverse=True)
    means = np.stack([features[labels == label].mean(axis=0) for label in classes])
    return means, features - means[index]


def fit(features, labels, covariance="empirical", rcond=1e-15):
    means, centred = centre(features, labels)
    if covariance == "min-cov-det":
        return robust_fit(np.asarray(features, np.float64), np.asarray(labels))
    if covariance != "empirical":
        return means, ESTIMATORS[covariance]().fit(centred).precision_
    return means, np.linalg.pinv(centred.T @ centred / len(centred), rcond, hermitian=True)


def robust_fit(features, labels):
    """MinCovDet about the class medians, and the means of the rows that it keeps."""
    classes, index = np.unique(labels, return_inverse=True)
    medians = np.stack([np.median(features[labels == label], axis=0) for label in classes])
    fitted = estimators.MinCovDet(random_state=0).fit(features - medians[index])
    kept = [features[(labels == label) & fitted.support_] for label in classes]
    means = [rows.mean(axis=0) if len(rows) else m for rows, m in zip(kept, medians, strict=True)]
    return np.stack(means), fitted.precision_


def scores(rows, means, precision):
    differences = (np.asarray(rows, np.float64) - mean for mean in means)
    return np.stack([-0.5 * ((d @ precision) * d).sum(axis=1) for d in differences], axis=1)


def unit(rows):
    rows = np.asarray(rows, np.float64)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def fit_and_score(features, labels, rows, covariance="empirical"):
    return scores(rows, *fit(features, labels, covariance))


def left_out_scores(features, labels, covariance="empirical"):
    """(N, C), by a refit without each row. The shrinkage and its ridge stay as they were."""
    classes, (_, centred) = np.unique(labels), centre(features, labels)
    rows, dim = centred.shape
    amount = 0.0
    if covariance != "empirical":
        estimator = ESTIMATORS[covariance]().fit(centred)
        amount = getattr(estimator, "shrinkage_", None) or estimator.shrinkage
    ridge = amount * (centred**2).sum() / dim * np.eye(dim)
    found = np.full((rows, len(classes)), -np.inf)
    for row in range(rows):
        rest = np.arange(rows) != row
        means, others = centre(features[rest], labels[rest])
        precision = np.linalg.inv(((1 - amount) * others.T @ others + ridge) / (rows - 1))
        found[row, np.isin(classes, labels[rest])] = scores(features[[row]], means, precision)[0]
    return found


def p_values(calibration, values):
    return np.array([(1 + (calibration <= v).sum()) / (len(calibration) + 1) for v in values])
