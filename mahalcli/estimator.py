"""mahal as a scikit-learn outlier detector."""

from inspect import signature
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OutlierMixin
from sklearn.utils import validation

from mahalcli.arrays import Array, block_rows, blocks, epsilon_of
from mahalcli.errors import TooFewRows, check_share, warn
from mahalcli.model.calibration import CALIBRATION_ROWS, DEFAULT_ALPHA
from mahalcli.model.scorer import LOWEST_SCORE
from mahalcli.model.scores import score_rows
from mahalcli.operations.batch import Names
from mahalcli.operations.fit import fit
from mahalcli.operations.score import score


class MahalanobisDetector(OutlierMixin, BaseEstimator):  # type: ignore[misc]
    """One Gaussian per class of `y`, per cluster, or for all rows. The parameters are `fit`'s.

    `predict` gives -1 for about `alpha` of new in-distribution rows, exactly where `mahal score`
    flags them. `detector_` is the fitted `Detector`, for `save`, `check` and the rest.
    With `auto`, a parameter that is None is chosen from the data.
    """

    def __init__(
        self,
        *,
        covariance: str | None = None,
        method: str | None = None,
        normalize: bool | None = None,
        rcond: float | None = None,
        no_labels: bool = False,
        clusters: int | str | None = None,
        calibration_rows: int = CALIBRATION_ROWS,
        store_rows: int = 0,
        alpha: float = DEFAULT_ALPHA,
        auto: bool = False,
        neighbours: int | None = None,
        layers: Names = (),
        categories: Names = (),
        exclude: Names = (),
        by: str | None = None,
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
        self.auto = auto
        self.neighbours = neighbours
        self.layers = layers
        self.categories = categories
        self.exclude = exclude
        self.by = by

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """`y` holds the classes. It is ignored with `no_labels` or `clusters`."""
        check_share("--alpha", self.alpha)
        rows = self._validated(X, reset=True, ensure_min_samples=2)
        labels = None if y is None or self.no_labels or self.clusters else np.asarray(y)
        settings = self._settings(rows, labels)
        try:
            detector = fit(rows, labels, **settings)
        except TooFewRows:
            is_table = not isinstance(rows, np.ndarray) or bool(np.isnan(rows).any())
            settings.update(auto=False, covariance="oas", no_labels=labels is None, table=is_table)
            detector = fit(rows, labels, **settings)
        if isinstance(rows, np.ndarray) and hasattr(self, "feature_names_in_"):
            detector = detector.with_encoding(columns=tuple(self.feature_names_in_))
        self.detector_ = detector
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

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = bool(self.auto)
        return tags

    def _settings(self, rows: Any, labels: Array | None) -> dict[str, Any]:
        """Collects the keywords of `fit`. `get_params` would give a subclass's instead."""
        settings = {
            name: getattr(self, name)
            for name in signature(MahalanobisDetector).parameters
            if name != "alpha"
        }
        may_hold_labels = self.auto and not isinstance(rows, np.ndarray)
        return settings | ({"no_labels": True} if labels is None and not may_hold_labels else {})

    def _scores(self, rows: Any) -> Array:
        if isinstance(rows, np.ndarray):
            detector, epsilon = self.detector_.for_scoring(), epsilon_of(rows.dtype)
            spans = blocks(len(rows), block_rows(detector.dim, len(detector.classes)))
            parts = [score_rows(detector, rows[span], self.alpha, epsilon) for span in spans]
        else:
            parts = [score(self.detector_, rows, alpha=self.alpha)]
        # An invalid row, whose score is NaN, comes lowest too.
        scores: Array = np.fmax(np.concatenate([part.standing for part in parts]), LOWEST_SCORE / 2)
        return scores

    def _validated(self, X: Any, reset: bool, **options: Any) -> Any:
        """An array of numbers, or the frame itself where a setting goes by its columns."""
        by_columns = self.auto or self.layers or self.categories or self.exclude or self.by
        if by_columns and hasattr(X, "columns"):
            if reset:
                names = getattr(X, "column_names", None) or X.columns  # Arrow has the first
                self.feature_names_in_ = np.array([*map(str, names)], object)
                self.n_features_in_ = len(names)
            return X
        options["ensure_all_finite"] = "allow-nan" if self.auto else True
        return validation.validate_data(self, X, reset=reset, dtype="numeric", **options)
