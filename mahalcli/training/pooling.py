"""One model from several sets of statistics, calibrated again where they hold stored rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mahalcli.arrays import Array
from mahalcli.errors import MahalError, warn
from mahalcli.gaussian.moments import Moments
from mahalcli.inputs.labels import check_class_limit, sorted_classes
from mahalcli.model.calibration import Calibration
from mahalcli.model.detector import Detector
from mahalcli.model.provenance import Provenance
from mahalcli.model.settings import MERGEABLE, Settings
from mahalcli.stats.column_counts import ColumnCounts
from mahalcli.stats.sampling import Rows
from mahalcli.training.assembly import assemble
from mahalcli.training.covariance import estimate
from mahalcli.training.totals import Summary, check_finite, to_store

NAME = "The combined model"
BLUNT_BELOW = 2500  # calibration rows


class Part(NamedTuple):
    """All that a model keeps of its training rows."""

    classes: Array
    moments: Moments
    epsilon: float
    provenance: Provenance
    stored: Rows | None
    store_limit: int
    column_counts: ColumnCounts | None = None  # of a table, whose moments are then not used
    stored_names: Array | None = None

    @property
    def names(self) -> Array:
        """The id or row number of each stored row."""
        numbers = self.stored.numbers if self.stored else np.empty(0)
        return numbers.astype(object) if self.stored_names is None else self.stored_names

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
        if settings.term_count > 1 and not detector.stored:
            summed = "--layers" if settings.layers else f"--method {settings.method}"
            raise MahalError(
                f"{name} uses {summed}, whose scale comes from leave-one-out "
                "scores of the training rows, so it cannot merge exactly without some of them.",
                "Fit again with --store-rows 5000, or with --method relative or mahalanobis.",
            )
        facts = detector.epsilon, detector.provenance, detector.stored, detector.store_limit
        counts = detector.table.counts if detector.table else None
        return cls(detector.classes, detector.moments, *facts, counts, detector.stored_names)

    def joined(self, other: "Part", settings: Settings) -> "Part":
        if (self.classes.dtype.kind == "U") != (other.classes.dtype.kind == "U"):
            warn("Some labels are numbers and some are text. They were matched as text.")
        classes, places = sorted_classes([*self.classes.tolist(), *other.classes.tolist()])
        check_class_limit(NAME, len(classes))
        parts = (self, places[: len(self.classes)]), (other, places[len(self.classes) :])
        moments = Moments.empty(len(classes), 0 if settings.table else len(self.moments.scatter))
        for part, positions in parts:
            moments.merge(part.moments.of_columns(slice(len(moments.scatter))), positions)
        # Each sample is the rows with the lowest draws, so the lowest of both are a fair one.
        samples = [p.stored._replace(labels=at[p.stored.labels]) for p, at in parts if p.stored]
        limit = min(self.store_limit, other.store_limit)
        stored = names = None
        if len(samples) == len(parts):
            kept = to_store(both := Rows.join(samples), limit, settings)
            stored, names = both.select(kept), np.concatenate([self.names, other.names])[kept]
        epsilon, provenance = max(self.epsilon, other.epsilon), self.provenance + other.provenance
        ours, theirs = self.column_counts, other.column_counts
        counts = ours + theirs if ours and theirs else None
        return Part(classes, moments, epsilon, provenance, stored, limit, counts, names)

    def finish(self, template: Detector) -> Detector:
        """With the template's settings, and with what it knows of the input and of past batches."""
        check_finite(NAME, self.moments)
        nothing, limit = np.empty(0, int), self.store_limit
        sample = self.stored or Rows(nothing, nothing, nothing)
        summary = Summary(NAME, self.classes, self.moments, sample, self.column_counts)
        if self.stored:
            detector = assemble(summary, template.settings, self.epsilon, limit, limit)
        else:
            detector = estimate(summary, template.settings, self.epsilon).detector
        _warn_of_calibration(template.calibration, detector)
        return replace(
            detector,
            columns=template.columns,
            schema=template.schema,
            encoder=template.encoder,
            auto_reason=template.auto_reason,
            history=template.history,
            taught_values=template.taught_values,
            provenance=self.provenance,
            stored_names=self.stored_names,
        )


def _warn_of_calibration(old: Calibration | None, detector: Detector) -> None:
    new = detector.calibration
    if not detector.stored:
        warn(
            "The new model has no calibration, since the old one no longer fits it. Run "
            "`mahal calibrate` on held-out rows to get verdicts, or fit with --store-rows."
        )
    elif old and old.kind == "held-out":
        warn(
            "The held-out calibration was replaced by one on the stored training rows. To get "
            "it back, run `mahal calibrate` again."
        )
    elif old and new and new.rows < min(old.rows / 2, BLUNT_BELOW):
        warn(
            f"The calibration shrank from {old.rows:,} rows to the {new.rows:,} that are stored, "
            "so p-values are coarser and the gate is blunter. Run `mahal calibrate` on held-out "
            "rows, or fit with a larger --store-rows."
        )
