"""The part of a model that holds its Gaussians, and adds the terms of a score."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mahalcli.arrays import Array
from mahalcli.gaussian.background import Shortcut, shortcut_to
from mahalcli.gaussian.distances import Gaussian
from mahalcli.gaussian.moments import Moments
from mahalcli.gaussian.subspace import FixedDirections
from mahalcli.model.methods import standardised
from mahalcli.model.saved import Arrays, Saved
from mahalcli.model.settings import Settings

LOWEST_SCORE = float(np.finfo(np.float64).min)  # stands for overflow, as JSON has no infinity


class Measured(NamedTuple):
    """What the model says of some rows, before that is added up to a score."""

    nearest: Array  # class index
    distance: Array  # d² to it
    terms: Array  # (T, N): each layer's Gaussian terms, and then that of the neighbours
    moved: Array  # along a direction that never varied, or to the origin of unit rows
    distances: Array | None = None  # d² to every class, if asked for
    adjustment: Array | None = None  # for a table's gaps and new values, and for lessons

    def adjusted(self, by: Array) -> "Measured":
        return self._replace(adjustment=by if self.adjustment is None else self.adjustment + by)

    def with_term(self, term: Array) -> "Measured":
        return self._replace(terms=np.vstack([self.terms, term]))


class Layer(NamedTuple):
    columns: slice
    gaussian: Gaussian
    background: Gaussian | None


@dataclass(frozen=True, eq=False)
class Scorer:
    settings: Settings
    classes: Array
    gaussian: Gaussian
    background: Gaussian | None = None
    epsilon: float = 0.0  # of the training rows' type
    # A bare model, of means and a precision, has neither of these.
    moments: Moments | None = None
    fixed: FixedDirections | None = None
    # (T, 2): each term's mean and deviation, where the score has several
    term_scales: Array = field(default_factory=lambda: np.empty(0))
    term_weights: Array = field(default_factory=lambda: np.ones(1))  # already in `term_scales`
    # The classes that `update` added since the last `calibrate`. Batches need not hold them.
    taught: Array = field(default_factory=lambda: np.empty(0, np.intp))

    @property
    def lacks_classes(self) -> bool:
        """Whether the background is the one class itself. Such a model is good only to merge."""
        return self.settings.gaussian_terms.uses_background and len(self.classes) < 2

    @property
    def may_lift(self) -> Array:
        """Marks the classes that get a threshold of their own. The textbook has one for all."""
        is_taught = np.isin(np.arange(len(self.classes)), self.taught)
        return is_taught | (self.settings.auto and not self.settings.no_labels)

    @cached_property
    def layers(self) -> list[Layer]:
        gaussian, background = self.gaussian, self.background
        if not self.settings.layers:
            return [Layer(slice(None), gaussian, background)]
        spans = self.settings.spans
        return [Layer(s, gaussian.block(s), background and background.block(s)) for s in spans]

    @cached_property
    def _shortcuts(self) -> list[Shortcut | None]:
        return [shortcut_to(wide, shared) if wide else None for _, shared, wide in self.layers]

    def measure(self, rows: Array, raw_rows: Array, epsilon: float, per_class: bool) -> Measured:
        """The Gaussians' terms of prepared rows, whose type as they were read has this epsilon."""
        method, distances, terms = self.settings.gaussian_terms, None, []
        for layer, shortcut in zip(self.layers, self._shortcuts, strict=True):
            own, overall = rows[:, layer.columns], None
            if shortcut:
                by_class, overall = shortcut.distances(own)
            elif layer.background:
                overall = layer.background.nearest(own)[1]
            if shortcut or per_class or len(self.layers) > 1:
                by_class = by_class if shortcut else layer.gaussian.distances(own)
                distance = by_class.min(axis=1)
                distances = by_class if distances is None else distances + by_class
            else:
                nearest, distance = layer.gaussian.nearest(own)
            terms += method.terms(distance, overall)
        if distances is not None:
            nearest, distance = distances.argmin(axis=1), distances.min(axis=1)
        moved = self.moved(rows, nearest, raw_rows, epsilon)
        stacked = np.array(terms) if terms else np.empty((0, len(rows)))
        return Measured(nearest, distance, stacked, moved, distances if per_class else None)

    def moved(self, rows: Array, nearest: Array, raw_rows: Array, epsilon: float) -> Array:
        """Marks the rows that are flagged whatever their score."""
        moved = np.zeros(len(rows), dtype=bool)
        if self.fixed and self.fixed.tolerance.size:
            means = self.gaussian.means[nearest]
            moved = self.fixed.moved(rows, means, raw_rows, max(epsilon, self.epsilon))
        # Zeros, as a failed encoder gives them, have no direction, and may lie amid the classes.
        if self.settings.normalize and (suspects := np.flatnonzero(rows[:, 0] == 0)).size:
            moved[suspects] |= ~rows[suspects].any(axis=1)
        return moved

    @np.errstate(all="ignore")
    def to_scores(self, measured: Measured) -> Array:
        terms = standardised(measured.terms, self.term_scales)
        scores = terms[0] if len(terms) == 1 else terms.sum(axis=0)
        if measured.adjustment is not None:
            scores = scores + measured.adjustment
        return np.where(np.isfinite(scores), scores, LOWEST_SCORE)

    @np.errstate(all="ignore")
    def class_scores(self, scores: Array, distances: Array) -> Array:
        """Gives (N, C): each row's score, less what its Gaussian terms lose at each class."""
        count = self.settings.term_count - bool(self.settings.neighbours)
        slope = 1.0
        if count and self.term_scales.size:
            slope = np.sum(1 / self.term_scales[:count, 1]) / len(self.layers)
        by_class = scores[:, None] - slope / 2 * (distances - distances.min(axis=1)[:, None])
        return np.where(np.isfinite(by_class), by_class, LOWEST_SCORE)

    def for_scoring(self, dtype: str) -> "Scorer":
        background = self.background and self.background.in_dtype(dtype)
        gaussian = self.gaussian.in_dtype(dtype)
        return replace(self, gaussian=gaussian, background=background, moments=None)

    def to_arrays(self) -> Arrays:
        arrays = {
            "classes": self.classes,
            "precision": self.gaussian.precision,
            "epsilon": self.epsilon,
            "term_scales": self.term_scales,
            "term_weights": self.term_weights,
            "taught_classes": self.taught,
        }
        for prefix, gaussian in (("", self.gaussian), ("background_", self.background)):
            if gaussian:
                arrays[f"{prefix}means"] = gaussian.means
                arrays[f"{prefix}whitening"] = gaussian.factor
                arrays[f"{prefix}shrinkage"] = gaussian.shrinkage
        if self.moments:
            arrays |= {"counts": self.moments.counts, "scatter": self.moments.scatter}
        if self.fixed:
            arrays |= {"fixed_basis": self.fixed.basis, "fixed_tolerance": self.fixed.tolerance}
        return arrays

    @classmethod
    def from_arrays(cls, saved: Saved, settings: Settings) -> "Scorer":
        classes, dim = saved.values["means"].shape

        def gaussian(prefix: str, count: int) -> Gaussian:
            means = saved.get(f"{prefix}means", "f", (count, dim))
            factor = saved.get(f"{prefix}whitening", "f", (dim, None))
            return Gaussian(means, factor, saved.scalar(f"{prefix}shrinkage", "f"))

        shared, moments, fixed, terms = gaussian("", classes), None, None, settings.term_count
        if not _agree(saved.get("precision", "f", (dim, dim)), shared.factor):
            raise saved.damaged("'precision' and 'whitening' disagree")
        if (counts := saved.optional("counts", "i", (classes,))) is not None:
            moments = Moments(counts, shared.means, saved.get("scatter", "f", (dim, dim)))
        if (basis := saved.optional("fixed_basis", "f", (dim, None))) is not None:
            fixed = FixedDirections(basis, saved.get("fixed_tolerance", "f", basis.shape[1:]))
        return cls(
            settings,
            saved.get("classes", "biufU", (classes,)),
            shared,
            gaussian("background_", 1) if settings.gaussian_terms.uses_background else None,
            saved.scalar("epsilon", "f"),
            moments,
            fixed,
            saved.get("term_scales", "f", (terms, 2) if terms > 1 else (0,)),
            saved.get("term_weights", "f", (terms,)),
            saved.class_indices("taught_classes"),
        )


@np.errstate(all="ignore")
def _agree(precision: Array, factor: Array) -> bool:
    """Scores come from the factor, so an edit to the precision must not pass unnoticed."""
    scale = np.sqrt(np.abs(np.diag(precision)))
    probe = np.cos(np.arange(len(scale))) / np.where(scale > 0, scale, 1.0)
    difference = precision @ probe - factor @ (probe @ factor)
    return bool((np.abs(difference) <= 1e-8 * scale).all())
