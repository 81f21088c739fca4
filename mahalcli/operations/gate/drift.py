"""Rows as they would be, had the columns that are allowed to drift stayed as usual."""

import numpy as np

from mahalcli.arrays import Array
from mahalcli.model.cells import cells_of
from mahalcli.model.scores import finite_features
from mahalcli.operations.gate.base import Gate


@np.errstate(all="ignore")
def without_drift(gate: Gate, features: Array) -> Array:
    """With those columns at the values that the rest of each row leads one to expect."""
    detector = gate.detector
    drifting = np.flatnonzero(np.isin(detector.column_names, gate.may_drift))
    if detector.table:
        rows = features.astype(np.float64)
        rows[:, drifting] = np.nan
        rows[:, drifting] = cells_of(detector.table, rows).expected[:, drifting]
        return np.where(np.isfinite(features), rows, features)
    gaussian, (rows, invalid) = detector.gaussian, finite_features(features)
    rows = np.array(detector.prepare(rows), np.float64)
    # Whitened, a change in those columns moves a row within the span of their rows of the factor.
    undo = np.linalg.pinv(gaussian.factor[drifting])
    white, means = rows @ gaussian.factor, gaussian.means @ gaussian.factor
    rest, rest_of_means = (p - p @ undo @ gaussian.factor[drifting] for p in (white, means))
    nearest = ((rest_of_means**2).sum(axis=1) - 2 * rest @ rest_of_means.T).argmin(axis=1)
    rows[:, drifting] -= (white - means[nearest]) @ undo
    rows[invalid] = features[invalid]
    return rows
