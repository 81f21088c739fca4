"""A fitted model."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mahalcli.arrays import Array, blocks
from mahalcli.errors import MahalError
from mahalcli.gaussian.distances import Gaussian
from mahalcli.gaussian.moments import Moments
from mahalcli.gaussian.normalize import row_lengths
from mahalcli.gaussian.subspace import FixedDirections
from mahalcli.model.calibration import Baseline, Calibration, ScoredRows
from mahalcli.model.history import History
from mahalcli.model.methods import standardised
from mahalcli.model.neighbours import Neighbours, NeighbourSpace, distinct_rows
from mahalcli.model.provenance import Provenance
from mahalcli.model.settings import Settings
from mahalcli.model.table import TableModel
from mahalcli.schema import EncoderRecord, Schema
from mahalcli.stats.sampling import Rows

FORMAT_VERSION = 3
LOWEST_SCORE = float(np.finfo(np.float64).min)  # stands for overflow, as JSON has no infinity


# So many held-out rows replace the stored ones in the search for new classes. Fewer join them.
ENOUGH_HELD_OUT = 2000


class Measured(NamedTuple):
    """What the model says of some rows, before that is added up to a score."""

    nearest: Array  # class index
    distance: Array  # d² to it
    terms: Array  # (T, N): each layer's Gaussian terms, and then that of the neighbours
    moved: Array  # along a direction that never varied
    distances: Array | None = None  # d² to every class, if asked for
    adjustment: Array | None = None  # for a table's gaps and new values


class Layer(NamedTuple):
    columns: slice
    gaussian: Gaussian
    background: Gaussian | None


class Reference(NamedTuple):
    """The distinct clean rows that the local search for new classes compares a batch with."""

    p_values: Array
    classes: Array
    points: Array  # in the neighbours' space


@dataclass(frozen=True, eq=False, repr=False)
class Detector:
    settings: Settings
    classes: Array
    gaussian: Gaussian
    background: Gaussian | None = None
    # (T, 2): each term's mean and deviation, where the score has several
    constants: Array = field(default_factory=lambda: np.empty(0))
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
    encoder: EncoderRecord | None = None  # that made the training rows, if their file said so
    # The classes that `update` added since the last `calibrate`. Batches need not hold them.
    taught: Array = field(default_factory=lambda: np.empty(0, np.intp))
    # The (column, value) of each category's value that `update` added. Its share is not checked.
    taught_values: frozenset[tuple[str, str]] = frozenset()
    table: TableModel | None = None  # with it, the Gaussians are of encoded rows
    # These three are of a model that searches locally.
    space: NeighbourSpace | None = None
    neighbours: Neighbours | None = None  # if they are a term of the score
    stored_scored: ScoredRows | None = None
    stored_names: Array | None = None  # ids or row numbers, where those are not `stored.numbers`
    auto_reason: str = ""  # what `--auto` took the data for
    history: History | None = None

    def __repr__(self) -> str:
        return f"<Detector: {len(self.classes)} classes, {self.dim} columns, {self.settings.flags}>"

    @property
    def dim(self) -> int:
        return len(self.table.names) if self.table else int(self.gaussian.means.shape[1])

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
        return self.settings.gaussian_terms.uses_background and len(self.classes) < 2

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
            "auto": self.settings.auto,
            "auto_reason": self.auto_reason or None,
            "neighbours": self.settings.neighbours,
            "layers": [name for name, _ in self.settings.layers] or None,
            "batches": self.history.batches if self.history else 0,
            "encoder": self.encoder and self.encoder.encoder,
            "schema": self.schema.describe() if self.schema else None,
        }

    @cached_property
    def layers(self) -> list[Layer]:
        gaussian, background = self.gaussian, self.background
        if not self.settings.layers:
            return [Layer(slice(None), gaussian, background)]
        spans = self.settings.spans
        return [Layer(s, gaussian.block(s), background and background.block(s)) for s in spans]

    def prepare(self, raw_rows: Array) -> Array:
        """Rows as they were read, in the form that the Gaussians take."""
        return self.table.encode(raw_rows) if self.table else self.settings.prepare(raw_rows)

    def points(self, raw_rows: Array) -> Array:
        """Rows as they were read, in the space where neighbours are found."""
        assert self.space is not None
        spans = blocks(len(raw_rows), 1024) if len(raw_rows) else [slice(0)]
        return np.concatenate([self.space(self.prepare(raw_rows[span])) for span in spans])

    def row_lengths(self, raw_rows: Array) -> Array:
        if self.table:
            raw_rows = np.nan_to_num(raw_rows[:, ~self.table.is_category])
        return row_lengths(raw_rows)

    @cached_property
    def reference(self) -> Reference:
        calibration = self.require_calibration("A search for new classes")
        held_out = calibration.baseline and calibration.baseline.held_out
        parts = [rows for rows in (held_out, self.stored_scored) if rows]
        rows = parts[0]
        if len(parts) > 1 and len(rows.score) < ENOUGH_HELD_OUT:
            rows = ScoredRows(*map(np.concatenate, zip(*parts, strict=True)))
        distinct = distinct_rows(rows.features)[0]
        p_values = calibration.p_values(rows.score[distinct])
        return Reference(p_values, rows.nearest[distinct], self.points(rows.features[distinct]))

    def measure(self, raw_rows: Array, epsilon: float, per_class: bool = False) -> Measured:
        """For valid rows as they were read, whose type has this epsilon."""
        rows, method = self.prepare(raw_rows), self.settings.gaussian_terms
        distances, terms = None, []
        for columns, gaussian, background in self.layers:
            own = rows[:, columns]
            if per_class or len(self.layers) > 1:
                by_class = gaussian.distances(own)
                distance = by_class.min(axis=1)
                distances = by_class if distances is None else distances + by_class
            else:
                nearest, distance = gaussian.nearest(own)
            terms += method.terms(distance, background.nearest(own)[1] if background else None)
        if distances is not None:
            nearest, distance = distances.argmin(axis=1), distances.min(axis=1)
        if self.neighbours and self.space:
            terms.append(self.neighbours.term(self.space(rows)))
        moved = self.moved(rows, nearest, raw_rows, epsilon)
        adjustment = self.table.adjustments(raw_rows) if self.table else None
        distances = distances if per_class else None
        return Measured(nearest, distance, np.array(terms), moved, distances, adjustment)

    def moved(self, rows: Array, nearest: Array, raw_rows: Array, epsilon: float) -> Array:
        if self.fixed is None or not self.fixed.tolerance.size:
            return np.zeros(len(rows), dtype=bool)
        return self.fixed.moved(
            rows, self.gaussian.means[nearest], raw_rows, max(epsilon, self.epsilon)
        )

    @np.errstate(all="ignore")
    def to_scores(self, measured: Measured) -> Array:
        terms = standardised(measured.terms, self.constants)
        scores = terms[0] if len(terms) == 1 else terms.sum(axis=0)
        if measured.adjustment is not None:
            scores = scores + measured.adjustment
        return np.where(np.isfinite(scores), scores, LOWEST_SCORE)

    @np.errstate(all="ignore")
    def class_scores(self, scores: Array, distances: Array) -> Array:
        """(N, C): each row's score, less what its Gaussian terms lose at a further class."""
        count = self.settings.term_count - bool(self.neighbours)
        slope = 1.0
        if count and self.constants.size:
            slope = np.sum(1 / self.constants[:count, 1]) / len(self.layers)
        by_class = scores[:, None] - slope / 2 * (distances - distances.min(axis=1)[:, None])
        return np.where(np.isfinite(by_class), by_class, LOWEST_SCORE)

    def for_scoring(self, dtype: str = "float64") -> "Detector":
        """Without what only fitting needs, so that workers are sent less."""
        if self.lacks_classes:
            raise MahalError(
                f"--method {self.settings.method} needs several classes, but the model has one.",
                "Add classes with `mahal merge` or `mahal update`, or use --method mahalanobis.",
            )
        background = self.background and self.background.in_dtype(dtype)
        gaussian = self.gaussian.in_dtype(dtype)
        stored = self.stored if self.settings.compares_with_stored_rows else None
        return replace(self, gaussian=gaussian, background=background, moments=None, stored=stored)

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
