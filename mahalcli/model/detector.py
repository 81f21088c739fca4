"""A fitted model: a few parts, each of which writes and reads its own arrays."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mahalcli.arrays import EMBEDDING_COLUMNS, Array, blocks, row_lengths
from mahalcli.errors import MahalError
from mahalcli.gaussian.distances import Gaussian
from mahalcli.model.calibration import Calibration
from mahalcli.model.encoding import Encoding
from mahalcli.model.history import History
from mahalcli.model.lessons import Lessons, Rejected
from mahalcli.model.provenance import Provenance
from mahalcli.model.reference import Reference, Stored
from mahalcli.model.saved import Arrays, Saved
from mahalcli.model.scorer import Measured, Scorer
from mahalcli.model.settings import Settings
from mahalcli.model.table import TableModel
from mahalcli.schema import Schema, have_own_names


@dataclass(frozen=True, eq=False, repr=False)
class Detector:
    scorer: Scorer
    encoding: Encoding = field(default_factory=Encoding)
    reference: Reference | None = None
    calibration: Calibration | None = None
    history: History | None = None
    provenance: Provenance = field(default_factory=Provenance)
    lessons: Lessons | None = None
    rejected: Rejected | None = None

    def __repr__(self) -> str:
        return f"<Detector: {len(self.classes)} classes, {self.dim} columns, {self.settings.flags}>"

    @property
    def settings(self) -> Settings:
        return self.scorer.settings

    @property
    def classes(self) -> Array:
        return self.scorer.classes

    @property
    def gaussian(self) -> Gaussian:
        return self.scorer.gaussian

    @property
    def means(self) -> Array:
        means = self.gaussian.means.view()
        means.flags.writeable = False  # scoring would not notice an edit
        return means

    @property
    def precision(self) -> Array:
        return self.gaussian.precision

    @property
    def table(self) -> TableModel | None:
        return self.encoding.table

    @property
    def schema(self) -> Schema | None:
        return self.encoding.schema

    @property
    def columns(self) -> tuple[str, ...] | None:
        return self.encoding.columns

    @property
    def stored(self) -> Stored | None:
        return self.reference.stored if self.reference else None

    @property
    def dim(self) -> int:
        return len(self.table.names) if self.table else int(self.gaussian.means.shape[1])

    @property
    def column_names(self) -> tuple[str, ...]:
        """The columns' names, or their positions if they have none."""
        return self.columns or tuple(map(str, range(self.dim)))

    def with_scorer(self, **changes: Any) -> "Detector":
        return replace(self, scorer=replace(self.scorer, **changes))

    def with_encoding(self, **changes: Any) -> "Detector":
        return replace(self, encoding=replace(self.encoding, **changes))

    def with_provenance(self, **changes: Any) -> "Detector":
        return replace(self, provenance=replace(self.provenance, **changes))

    def describe(self) -> dict[str, Any]:
        """What `mahal inspect --format json` prints."""
        moments, calibration, settings = self.scorer.moments, self.calibration, self.settings
        prototypes = len(self.reference.prototypes.labels) if self.reference else 0
        return {
            "format_version": self.provenance.format_version,
            "mahal_version": self.provenance.version,
            "inputs": [{"file": name, "rows": rows} for name, rows in self.provenance.inputs],
            "rows": moments.rows if moments else None,
            "dim": self.dim,
            "rank": self.gaussian.rank,
            "classes": self.classes.tolist(),
            "class_rows": moments.counts.tolist() if moments else None,
            "method": settings.method,
            "covariance": settings.covariance if moments else None,
            "shrinkage": self.gaussian.shrinkage,
            "normalize": settings.normalize,
            "rcond": settings.rcond,
            "clusters": settings.clusters,
            "stored_rows": len(self.stored.rows.labels) if self.stored else 0,
            "prototypes": 0 if self.stored else prototypes,
            "columns": list(self.columns) if self.columns else None,
            "calibration": calibration.kind if calibration else None,
            "calibration_rows": calibration.rows if calibration else 0,
            "finest_alpha": calibration.finest_alpha if calibration else None,
            "auto": settings.auto,
            "auto_reason": self.provenance.auto_reason or None,
            "neighbours": settings.neighbours,
            "layers": [name for name, _ in settings.layers] or None,
            "batches": self.history.batches if self.history else 0,
            "encoder": self.encoding.encoder and self.encoding.encoder.encoder,
            "by": self.history.by if self.history else None,
            "facts": self.encoding.facts.lines() if self.encoding.facts else [],
            "schema": self.schema.describe() if self.schema else None,
        }

    def prepare(self, raw_rows: Array) -> Array:
        """Rows as they were read, in the form that the Gaussians take."""
        return self.table.encode(raw_rows) if self.table else self.settings.prepare(raw_rows)

    @property
    def is_of_embedding(self) -> bool:
        """Whether its columns are many, and at most numbered, so that none means much alone."""
        is_wide = not self.table and self.dim >= EMBEDDING_COLUMNS
        return is_wide and not have_own_names(self.columns)

    def points(self, raw_rows: Array) -> Array:
        """Rows as they were read, in the space of the prototypes."""
        assert self.reference is not None
        spans = blocks(len(raw_rows), 1024) if len(raw_rows) else [slice(0)]
        return np.concatenate([self.reference.space(self.prepare(raw_rows[s])) for s in spans])

    def views(self, raw_rows: Array) -> list[Array]:
        """The forms of the rows whose columns are profiled."""
        return [raw_rows, self.prepare(raw_rows)] if self.settings.normalize else [raw_rows]

    def row_lengths(self, raw_rows: Array) -> Array:
        """The length of a table's row means nothing."""
        return np.zeros(len(raw_rows)) if self.table else row_lengths(raw_rows)

    def measure(self, raw_rows: Array, epsilon: float, per_class: bool = False) -> Measured:
        """Gives the terms of valid rows as they were read, whose type has this epsilon."""
        rows = self.prepare(raw_rows)
        measured = self.scorer.measure(rows, raw_rows, epsilon, per_class)
        if self.settings.neighbours and self.reference:
            measured = measured.with_term(self.reference.term(self.reference.space(rows), raw_rows))
        if self.table:
            measured = measured.adjusted(self.table.adjustments(raw_rows))
        if self.lessons:
            taught = self.lessons.adjustments(self.gaussian, rows, measured.nearest)
            measured = measured.adjusted(taught)
        return measured.adjusted(self.rejected.adjustments(rows)) if self.rejected else measured

    def with_rejected(self, parts: list[Rejected]) -> "Detector":
        """Adds these bad kinds of row, fitted to the model's rows and its calibration."""
        if not ((joined := Rejected.join(parts)) and self.scorer.moments):
            return self
        clean_scores = self.require_calibration("--verdicts").scores
        return replace(self, rejected=joined.fitted(self.scorer.moments, clean_scores))

    def for_scoring(self, dtype: str = "float64", searches: bool = False) -> "Detector":
        """Drops what only fitting needs, so that workers are sent less."""
        if self.scorer.lacks_classes:
            raise MahalError(
                f"--method {self.settings.method} needs several classes, but the model has one.",
                "Add classes with `mahal merge` or `mahal update`, or use --method mahalanobis.",
            )
        reference = self.reference if searches or self.settings.neighbours else None
        return replace(self, scorer=self.scorer.for_scoring(dtype), reference=reference)

    def require_calibration(self, purpose: str) -> Calibration:
        if self.calibration is None:
            raise MahalError(
                f"{purpose} needs a calibrated model, and this one has no calibration.",
                "Run `mahal calibrate` on held-out in-distribution rows.",
            )
        return self.calibration

    def to_arrays(self) -> Arrays:
        arrays = self.settings.to_arrays()
        for part in filter(None, vars(self).values()):
            arrays |= part.to_arrays()
        return {key: value for key, value in arrays.items() if value is not None}

    @classmethod
    def from_arrays(cls, saved: Saved) -> "Detector":
        settings = Settings.from_arrays(saved)
        core = cls(Scorer.from_arrays(saved, settings), Encoding.from_arrays(saved, settings.table))
        reference = calibration = None
        if settings.neighbours or "space_centre" in saved:
            reference = Reference.from_arrays(saved, settings, core.dim, core.prepare)
        if "calibration_scores" in saved:
            calibration = Calibration.from_arrays(saved, core.dim)
        history = History.from_arrays(saved) if "history" in saved else None
        provenance = Provenance.from_arrays(saved)
        lessons = Lessons.from_arrays(saved) if "lesson_steps" in saved else None
        rejected = Rejected.from_arrays(saved) if "rejected_bad" in saved else None
        parts = reference, calibration, history, provenance, lessons, rejected
        return cls(core.scorer, core.encoding, *parts)
