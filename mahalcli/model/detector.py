"""A fitted model."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from mahalcli.arrays import Array
from mahalcli.errors import MahalError
from mahalcli.gaussian.distances import Gaussian
from mahalcli.gaussian.moments import Moments
from mahalcli.gaussian.subspace import FixedDirections
from mahalcli.model.calibration import Baseline, Calibration
from mahalcli.model.methods import METHODS
from mahalcli.model.provenance import Provenance
from mahalcli.model.settings import Settings
from mahalcli.schema import Schema
from mahalcli.stats.sampling import Rows

FORMAT_VERSION = 3
LOWEST_SCORE = float(np.finfo(np.float64).min)  # stands for overflow, as JSON has no infinity


class Measured(NamedTuple):
    """What the Gaussians say of some rows, before a method makes a score of it."""

    nearest: Array  # class index
    distance: Array  # d² to it
    background: Array  # the score under the background Gaussian, or zero
    moved: Array  # along a direction that never varied
    distances: Array | None = None  # d² to every class, if asked for


@dataclass(frozen=True, eq=False, repr=False)
class Detector:
    settings: Settings
    classes: Array
    gaussian: Gaussian
    background: Gaussian | None = None
    constants: Array = field(default_factory=lambda: np.empty(0))  # the method's
    calibration: Calibration | None = None
    columns: tuple[str, ...] | None = None
    epsilon: float = 0.0  # of the training rows' type
    # A bare model, of means and a precision, has neither of these.
    moments: Moments | None = None
    fixed: FixedDirections | None = None
    provenance: Provenance = field(default_factory=Provenance)
    stored: Rows | None = None  # a sample of the training rows, to calibrate again
    store_limit: int = 0
    format_version: int = FORMAT_VERSION  # of the file that it came from
    schema: Schema | None = None  # None for plain arrays, and before format 3
    encoder: str | None = None  # that made the training rows, if their file said so
    # The classes that `update` added since the last `calibrate`. Batches need not hold them.
    taught: Array = field(default_factory=lambda: np.empty(0, np.intp))

    def __repr__(self) -> str:
        return f"<Detector: {len(self.classes)} classes, {self.dim} columns, {self.settings.flags}>"

    @property
    def dim(self) -> int:
        return int(self.gaussian.means.shape[1])

    @property
    def means(self) -> Array:
        means = self.gaussian.means.view()
        means.flags.writeable = False  # scoring would not notice an edit
        return means

    @property
    def precision(self) -> Array:
        return self.gaussian.precision

    @property
    def lacks_classes(self) -> bool:
        """With one class, the background is that class. Such a model is good only to merge."""
        return METHODS[self.settings.method].uses_background and len(self.classes) < 2

    @property
    def column_names(self) -> tuple[str, ...]:
        """Their positions, where they have no names."""
        return self.columns or tuple(map(str, range(self.dim)))

    def describe(self) -> dict[str, Any]:
        """What `mahal inspect --format json` prints."""
        moments, calibration = self.moments, self.calibration
        return {
            "format_version": self.format_version,
            "mahal_version": self.provenance.version,
            "inputs": [{"file": name, "rows": rows} for name, rows in self.provenance.inputs],
            "rows": moments.rows if moments else None,
            "dim": self.dim,
            "rank": self.gaussian.rank,
            "classes": self.classes.tolist(),
            "class_rows": moments.counts.tolist() if moments else None,
            "method": self.settings.method,
            "covariance": self.settings.covariance if moments else None,
            "shrinkage": self.gaussian.shrinkage,
            "normalize": self.settings.normalize,
            "rcond": self.settings.rcond,
            "clusters": self.settings.clusters,
            "stored_rows": len(self.stored.labels) if self.stored else 0,
            "columns": list(self.columns) if self.columns else None,
            "calibration": calibration.kind if calibration else None,
            "calibration_rows": calibration.rows if calibration else 0,
            "finest_alpha": calibration.finest_alpha if calibration else None,
            "encoder": self.encoder,
            "schema": self.schema.describe() if self.schema else None,
        }

    def measure(self, stored: Array, epsilon: float, per_class: bool = False) -> Measured:
        """For finite rows as they were read, whose type has this epsilon."""
        rows = self.settings.prepare(stored)
        distances = self.gaussian.distances(rows) if per_class else None
        if distances is None:
            nearest, distance = self.gaussian.nearest(rows)
        else:
            nearest, distance = distances.argmin(axis=1), distances.min(axis=1)
        background = np.zeros(len(rows))
        if self.background:
            background = -0.5 * self.background.nearest(rows)[1]
        moved = self.moved(rows, nearest, stored, epsilon)
        return Measured(nearest, distance, background, moved, distances)

    def moved(self, rows: Array, nearest: Array, stored: Array, epsilon: float) -> Array:
        if self.fixed is None or not self.fixed.tolerance.size:
            return np.zeros(len(rows), dtype=bool)
        return self.fixed.moved(
            rows, self.gaussian.means[nearest], stored, max(epsilon, self.epsilon)
        )

    @np.errstate(all="ignore")
    def to_scores(self, distances: Array, background: Array) -> Array:
        """The method's scores for d² of shape (N,) or (N, C)."""
        background = background[:, None] if distances.ndim == 2 else background
        scores = METHODS[self.settings.method].score(
            0 - 0.5 * distances, background, self.constants
        )
        return np.where(np.isfinite(scores), scores, LOWEST_SCORE)

    def for_scoring(self, dtype: str = "float64") -> "Detector":
        """Without what only fitting needs, so that workers are sent less."""
        if self.lacks_classes:
            raise MahalError(
                f"--method {self.settings.method} needs several classes, but the model has one.",
                "Add classes with `mahal merge` or `mahal update`, or use --method mahalanobis.",
            )
        background = self.background and self.background.in_dtype(dtype)
        gaussian = self.gaussian.in_dtype(dtype)
        return replace(self, gaussian=gaussian, background=background, moments=None, stored=None)

    def require_baseline(self, purpose: str) -> Baseline:
        if (baseline := self.require_calibration(purpose).baseline) is None:
            raise MahalError(
                f"{purpose} needs to know what clean batches look like, which a model of format 1 "
                "does not hold.",
                "Run `mahal calibrate` on held-out in-distribution rows, or fit again.",
            )
        return baseline

    def require_calibration(self, purpose: str) -> Calibration:
        if self.calibration is None:
            raise MahalError(
                f"{purpose} needs a calibrated model, and this one has no calibration.",
                "Run `mahal calibrate` on held-out in-distribution rows.",
            )
        return self.calibration
