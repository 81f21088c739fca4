"""Rows as they would be, had the columns that are allowed to drift stayed as usual."""

import numpy as np

from mahalcli.arrays import Array
from mahalcli.model.detector import Detector
from mahalcli.model.scores import finite_features
from mahalcli.operations.gate.base import Gate
from mahalcli.stats.nearest import NearestIndex
from mahalcli.stats.sampling import lottery

DONORS = 16  # among which one is drawn, since rows with the same categories would share the nearest


def _borrowed(detector: Detector, cells: Array, numbers: Array, columns: Array) -> Array:
    """For those columns, the values of a stored row of which the same would be expected.

    This is predictive mean matching. The expected values themselves would lack the usual spread,
    and so form a group of their own.
    """
    table, stored = detector.table, detector.stored
    assert table and stored
    places = np.r_[tuple(table.encoding.spans[j] for j in columns)]

    def expected(rows: Array) -> Array:
        blanked = rows.astype(np.float64)
        blanked[:, columns] = np.nan
        return np.nan_to_num(table.encode(blanked)[:, places]).clip(-1e12, 1e12)

    donors = stored.features[~np.isnan(stored.features[:, columns]).any(axis=1)]
    donors = donors if len(donors) else stored.features
    nearest = NearestIndex(expected(donors)).closest(expected(cells), DONORS)
    draws = (lottery(numbers, seed=3) * nearest.shape[1]).astype(np.intp)
    values: Array = donors[nearest[np.arange(len(cells)), draws]][:, columns]
    return values


@np.errstate(all="ignore")
def without_drift(gate: Gate, features: Array, numbers: Array) -> Array:
    """With those columns at values that suit the rest of each row."""
    detector = gate.detector
    drifting = np.flatnonzero(np.isin(detector.column_names, gate.may_drift))
    if detector.table:
        rows = features.astype(np.float64)
        rows[:, drifting] = _borrowed(detector, features, numbers, drifting)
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
