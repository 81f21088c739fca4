"""One model from several sets of statistics, calibrated again where they hold stored rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mahalcli.arrays import Array
from mahalcli.errors import MahalError, warn
from mahalcli.gaussian.moments import Moments
from mahalcli.inputs.labels import check_class_limit, sorted_classes
from mahalcli.model.detector import Detector
from mahalcli.model.methods import METHODS
from mahalcli.model.provenance import Provenance
from mahalcli.model.settings import MERGEABLE
from mahalcli.stats.sampling import Rows
from mahalcli.training.covariance import estimate
from mahalcli.training.self_calibration import calibrated
from mahalcli.training.totals import Summary, check_finite

NAME = "The combined model"


class Part(NamedTuple):
    """All that a model keeps of its training rows."""

    classes: Array
    moments: Moments
    epsilon: float
    provenance: Provenance
    stored: Rows | None
    store_limit: int

    @classmethod
    def of(cls, detector: Detector, name: str) -> "Part":
        settings = detector.settings
        if detector.moments is None:
            raise MahalError(
                f"{name} holds only means and a precision, without the statistics to add to.",
                "Fit it again with `mahal fit`.",
            )
        if settings.covariance not in MERGEABLE:
            raise MahalError(
                f"{name} uses {settings.covariance}, which cannot merge exactly without the rows.",
                "Fit with --covariance oas: OAS shrinks too, and merges exactly.",
            )
        if METHODS[settings.method].learn and not detector.stored:
            raise MahalError(
                f"{name} uses --method {settings.method}, whose scale comes from leave-one-out "
                "scores of the training rows, so it cannot merge exactly without some of them.",
                "Fit again with --store-rows 5000, or with --method relative or mahalanobis.",
            )
        facts = detector.epsilon, detector.provenance, detector.stored, detector.store_limit
        return cls(detector.classes, detector.moments, *facts)

    def joined(self, other: "Part") -> "Part":
        if (self.classes.dtype.kind == "U") != (other.classes.dtype.kind == "U"):
            warn("Some labels are numbers and some are text. They were matched as text.")
        classes, places = sorted_classes([*self.classes.tolist(), *other.classes.tolist()])
        check_class_limit(NAME, len(classes))
        parts = (self, places[: len(self.classes)]), (other, places[len(self.classes) :])
        moments = Moments.empty(len(classes), len(self.moments.scatter))
        for part, positions in parts:
            moments.merge(part.moments, positions)
        # Each sample is the rows with the lowest draws, so the lowest of both are a fair one.
        samples = [p.stored._replace(labels=at[p.stored.labels]) for p, at in parts if p.stored]
        limit = min(self.store_limit, other.store_limit)
        stored = Rows.join(samples).sample(limit) if len(samples) == len(parts) else None
        epsilon, provenance = max(self.epsilon, other.epsilon), self.provenance + other.provenance
        return Part(classes, moments, epsilon, provenance, stored, limit)

    def finish(self, template: Detector) -> Detector:
        """With the template's settings and column names."""
        check_finite(NAME, self.moments)
        nothing = np.empty(0, int)
        sample = self.stored or Rows(nothing, nothing, nothing)
        summary = Summary(NAME, self.classes, self.moments, sample)
        fitted = estimate(summary, template.settings, self.epsilon)
        if not self.stored:
            warn(
                "The new model has no calibration, since the old one no longer fits it. Run "
                "`mahal calibrate` on held-out rows to get verdicts, or fit with --store-rows."
            )
        elif template.calibration and template.calibration.kind == "held-out":
            warn(
                "The held-out calibration was replaced by one on the stored training rows. To get "
                "it back, run `mahal calibrate` again."
            )
        return replace(
            calibrated(fitted, summary, self.store_limit) if self.stored else fitted.detector,
            columns=template.columns,
            schema=template.schema,
            encoder=template.encoder,
            provenance=self.provenance,
            stored=self.stored,
            store_limit=self.store_limit,
        )
