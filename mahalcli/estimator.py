"""mahal as a scikit-learn outlier detector."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OutlierMixin
from sklearn.utils import validation

from mahalcli.arrays import Array, block_rows, blocks, epsilon_of
from mahalcli.errors import check_share, warn
from mahalcli.model.calibration import CALIBRATION_ROWS, DEFAULT_ALPHA
from mahalcli.model.detector import LOWEST_SCORE
from mahalcli.model.scores import score_rows
from mahalcli.operations.fit import fit


class MahalanobisDetector(OutlierMixin, BaseEstimator):  # type: ignore[misc]
    """One Gaussian per class of `y`, per cluster, or for all rows. The parameters are `fit`'s.

    `predict` gives -1 for about `alpha` of new in-distribution rows, exactly where `mahal score`
    flags them. `detector_` is the fitted `Detector`, for `save`, `check` and the rest.
    """

    def __init__(
        self,
        *,
        covariance: str = "empirical",
        method: str = "mahalanobis",
        normalize: bool = False,
        rcond: float | None = None,
        no_labels: bool = False,
        clusters: int | str | None = None,
        calibration_rows: int = CALIBRATION_ROWS,
        store_rows: int = 0,
        alpha: float = DEFAULT_ALPHA,
    ) -> None:
        self.covariance = covariance
        self.method = method
        self.normalize = normalize
        self.rcond = rcond
        self.no_labels = no_labels
        self.clusters = clusters
        self.calibration_rows = calibration_rows
        self.store_rows = store_rows
        self.alpha = alpha

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """`y` holds the classes. It is ignored with `no_labels` or `clusters`."""
        check_share("--alpha", self.alpha)
        rows = self._validated(X, reset=True, ensure_min_samples=2)
        labels = None if y is None or self.no_labels or self.clusters else np.asarray(y)
        settings = self.get_params() | {"no_labels": labels is None}
        del settings["alpha"]
        detector = fit(rows, labels, **settings)
        names = getattr(self, "feature_names_in_", None)
        self.detector_ = replace(detector, columns=None if names is None else tuple(names))
        if calibration := detector.calibration:
            calibration.check_resolves(self.alpha)
            self.offset_ = calibration.threshold(self.alpha)
        else:  # scikit-learn's interface has no way to withhold a verdict
            warn(
                "With too few rows to calibrate, `predict` goes by the training rows' own scores, "
                "and may flag nearly every new row. Add rows, or pass --covariance oas."
            )
            self.offset_ = float(np.quantile(self._scores(rows), self.alpha))
        return self

    def score_samples(self, X: ArrayLike) -> Array:
        """Higher is more in-distribution. A row that moved where training never did is lowest."""
        validation.check_is_fitted(self)
        return self._scores(self._validated(X, reset=False))

    def decision_function(self, X: ArrayLike) -> Array:
        """Negative for the rows that are flagged."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: ArrayLike) -> Array:
        """+1 for an inlier, and -1 for an outlier."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def fit_predict(self, X: ArrayLike, y: ArrayLike | None = None) -> Array:
        """The rows are in the fit, so outliers can hide. `mahalcli.scan` leaves each one out."""
        return self.fit(X, y).predict(X)

    def _scores(self, rows: Array) -> Array:
        detector, epsilon = self.detector_.for_scoring(), epsilon_of(rows.dtype)
        spans = blocks(len(rows), block_rows(detector.dim, len(detector.classes)))
        parts = [score_rows(detector, rows[span], self.alpha, epsilon).standing for span in spans]
        scores: Array = np.maximum(np.concatenate(parts), LOWEST_SCORE / 2)
        return scores

    def _validated(self, X: ArrayLike, **options: Any) -> Array:
        # A method before scikit-learn 1.6, and a function since.
        validate = getattr(validation, "validate_data", None) or type(self)._validate_data
        rows: Array = validate(self, X, dtype="numeric", **options)
        return rows
