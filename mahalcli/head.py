"""The in-memory Mahalanobis head (Lee et al., NeurIPS 2018)."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from mahalcli.arrays import Array, block_rows, blocks, epsilon_of, finite_rows
from mahalcli.errors import MahalError, counted, listed, warn
from mahalcli.gaussian.distances import Gaussian
from mahalcli.gaussian.moments import Moments
from mahalcli.gaussian.whitening import rounding_variance, split_precision, whiten


class CovarianceEstimator(Protocol):
    """Anything that has `precision_` after `fit`, such as `sklearn.covariance.LedoitWolf()`."""

    def fit(self, X: Any, /) -> Any: ...

    @property
    def precision_(self) -> Any: ...


class NumpyMahalanobisHead:
    """One Gaussian per class with a shared covariance.

    `means` (C, D) and `precision` (D, D) may be assigned to or changed in place.
    """

    def __init__(self, num_classes: int, feature_dim: int) -> None:
        self.num_classes = num_classes
        self.feature_dim = feature_dim
        self.means: Array = np.zeros((num_classes, feature_dim))
        self.precision: Array = np.eye(feature_dim)
        self._moments: Moments | None = None
        self._epsilon = 0.0
        # A copy of the precision with its factors, to notice when the user has changed it.
        self._factored: tuple[Array, Array, Array] | None = None

    def fit(
        self,
        features: ArrayLike,
        labels: ArrayLike,
        covariance_estimator: CovarianceEstimator | None = None,
    ) -> None:
        """Estimate the class means and the shared precision from rows (N, D) and labels (N,).

        Rows whose label is not in [0, num_classes) are left out. If that is all of them,
        `ValueError` is raised and the head stays as it was.
        """
        rows, classes = self._training_rows(features, labels)
        moments = Moments.of(rows, classes, self.num_classes)
        precision = None
        if covariance_estimator is not None:
            covariance_estimator.fit(rows - moments.means[classes])
            precision = np.array(covariance_estimator.precision_, dtype=np.float64)
        self._adopt(moments, epsilon_of(rows.dtype), precision)

    def partial_fit(self, features: ArrayLike, labels: ArrayLike) -> None:
        """Add rows to those seen so far. Equals one `fit`, without an estimator, on them all."""
        rows, classes = self._training_rows(features, labels)
        moments = Moments.of(rows, classes, self.num_classes)
        if self._moments is not None:
            moments.merge(self._moments)
        self._adopt(moments, max(self._epsilon, epsilon_of(rows.dtype)), None)

    def score(self, features: ArrayLike) -> Array:
        """-0.5·(z - μ_c)ᵀP(z - μ_c), (N, C). Higher means more in-distribution."""
        rows = self._as_rows(features)
        means = np.asarray(self.means, dtype=np.float64)
        positive, negative = (Gaussian(means, factor) for factor in self._factors())
        scores = np.empty((len(rows), len(means)))
        for block in blocks(len(rows), block_rows(self.feature_dim, len(means))):
            valid = finite_rows(rows[block])[:, None]
            values = np.where(valid, rows[block], 0)
            distances = positive.distances(values)
            if negative.rank:
                distances -= negative.distances(values)
            scores[block] = np.where(valid, -0.5 * distances, np.nan)
        return scores

    def __call__(self, features: ArrayLike) -> Array:
        return self.score(features)

    def _as_rows(self, features: ArrayLike) -> Array:
        rows = np.asarray(features)
        if rows.dtype.kind == "O":
            rows = rows.astype(np.float64)
        if rows.shape in ((0,), (self.feature_dim,)):
            rows = rows.reshape(-1, self.feature_dim)
        if rows.dtype.kind not in "biuf" or rows.shape[1:] != (self.feature_dim,):
            raise MahalError(
                f"Features must be real numbers of shape (N, {self.feature_dim}), "
                f"not {rows.dtype} of shape {rows.shape}."
            )
        return rows

    def _training_rows(self, features: ArrayLike, labels: ArrayLike) -> tuple[Array, Array]:
        rows, classes = self._as_rows(features), np.asarray(labels)
        if classes.shape not in ((len(rows),), (len(rows), 1)):
            raise MahalError(f"Labels of shape {classes.shape} do not match {len(rows)} rows.")
        classes = classes.reshape(-1)
        known = np.zeros(len(rows), dtype=bool)
        if classes.dtype.kind in "biufO":
            known = np.isin(classes, np.arange(self.num_classes))
        if not known.any():
            raise MahalError(
                f"There are no labelled samples: none has a label in [0, {self.num_classes})."
            )
        if (invalid := np.flatnonzero(known & ~finite_rows(rows))).size:
            raise MahalError(f"Row {invalid[0]} holds NaN or infinity.")
        if not known.all():
            left_out = counted(int((~known).sum()), "row")
            warn(f"Left out {left_out} with a label outside [0, {self.num_classes}).")
            rows, classes = rows[known], classes[known]
        return rows, classes.astype(np.intp)

    def _adopt(self, moments: Moments, epsilon: float, precision: Array | None) -> None:
        if not moments.finite:
            raise MahalError("The values overflow the covariance.", "Rescale the features.")
        if (empty := np.flatnonzero(moments.counts == 0)).size:
            warn(f"A class without rows keeps a zero mean: {listed(empty)}.")
        if precision is None:
            factor = whiten(moments.covariance, rounding_variance(moments, epsilon)).factor
            if not factor.size:
                warn("The covariance has rank 0, so every row scores 0. Classes need more rows.")
            precision = factor @ factor.T
            self._factored = precision.copy(), factor, factor[:, :0]
        self.means, self.precision = moments.means.copy(), precision
        self._moments, self._epsilon = moments, epsilon

    def _factors(self) -> tuple[Array, Array]:
        precision = np.asarray(self.precision, dtype=np.float64)
        if self._factored is None or not np.array_equal(precision, self._factored[0]):
            if not np.isfinite(precision).all():
                raise MahalError("The precision holds NaN or infinity.")
            self._factored = precision.copy(), *split_precision(precision)
        return self._factored[1:]
