"""Scores and verdicts for one chunk of rows."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from mahalcli.arrays import Array, block_rows, finite_rows
from mahalcli.engines.base import Pass
from mahalcli.errors import MahalError
from mahalcli.inputs.dataset import Chunk
from mahalcli.model.detector import Detector

INVALID = -1  # the `nearest` of a row with NaN or infinity


@dataclass(frozen=True, eq=False)
class RowArrays:
    """Arrays with one entry per row. Those that were not asked for are None."""

    classes: Array  # the one field that is not per row
    row: Array

    def __len__(self) -> int:
        return len(self.row)

    def _arrays(self) -> dict[str, Array]:
        values = {field.name: getattr(self, field.name) for field in fields(self)[1:]}
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}

    def select(self, which: Array | slice) -> Self:
        changes: dict[str, Any] = {name: array[which] for name, array in self._arrays().items()}
        return replace(self, **changes)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        changes: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name in parts[0]._arrays()
        }
        return replace(parts[0], **changes)

    def names(self, indices: Array) -> Array:
        """The labels at some class indices, with None for INVALID."""
        labels: Array = np.array([*self.classes.tolist(), None], dtype=object)[indices]
        return labels


@dataclass(frozen=True, eq=False)
class Scores(RowArrays):
    """Higher scores mean more in-distribution. A row with NaN or infinity scores NaN."""

    nearest: Array  # index into `classes`
    score: Array
    distance: Array  # d² to the nearest class, whatever the method
    p_value: Array  # NaN without calibration
    ood: Array  # without calibration, true for invalid rows alone
    moved: Array  # along a direction that never varied in training
    calibrated: bool
    per_class: Array | None = None
    id: Array | None = None
    reason: Array | None = None
    runner_up: Array | None = None  # index into `classes`
    top_columns: Array | None = None

    @property
    def label(self) -> Array:
        """The nearest class of each row."""
        return self.names(self.nearest)

    @property
    def invalid(self) -> Array:
        invalid: Array = self.nearest == INVALID
        return invalid

    def lowest(self, count: int) -> "Scores":
        """Lowest first; ties in row order, and rows without a score last."""
        return self.select(np.lexsort((self.row, self.score))[:count])


def for_scoring(detector: Detector, dtype: str = "float64") -> Detector:
    """Without what only fitting needs, so that workers are sent less."""
    if detector.lacks_classes:
        raise MahalError(
            f"--method {detector.settings.method} needs several classes, but the model has one.",
            "Add classes with `mahal merge` or `mahal update`, or fit with --method mahalanobis.",
        )
    background = detector.background and detector.background.in_dtype(dtype)
    gaussian = detector.gaussian.in_dtype(dtype)
    return replace(detector, gaussian=gaussian, background=background, moments=None)


def scoring_pass(detector: Detector, description: str, per_class: bool = False) -> Pass:
    classes = len(detector.classes)
    # Per-class scores wait in a queue to be written, so their chunks are smaller.
    rows = block_rows(detector.dim, classes * (4 if per_class else 1))
    return Pass(description, rows, output_width=classes if per_class else 1)


def finite_features(features: Array) -> tuple[Array, Array]:
    """The rows with zeros in place of invalid ones, and which are valid."""
    valid = finite_rows(features)
    return features if valid.all() else np.where(valid[:, None], features, 0), valid


def score_chunk(detector: Detector, chunk: Chunk, alpha: float, per_class: bool = False) -> Scores:
    features, valid = finite_features(chunk.features)
    measured = detector.measure(features, chunk.epsilon, per_class)
    score = np.where(valid, detector.to_scores(measured.distance, measured.background), np.nan)
    moved, p_value, ood = measured.moved & valid, np.full(len(score), np.nan), ~valid
    if calibration := detector.calibration:
        moved &= calibration.flags_movement
        p_value = np.where(valid, calibration.p_values(score), np.nan)
        ood = ood | moved | (p_value <= alpha)
    by_class = None
    if measured.distances is not None:
        by_class = detector.to_scores(measured.distances, measured.background)
        by_class[~valid] = np.nan
    return Scores(
        detector.classes,
        chunk.start + np.arange(len(score)),
        np.where(valid, measured.nearest, INVALID),
        score,
        np.where(valid, measured.distance, np.nan),
        p_value,
        ood,
        moved,
        calibration is not None,
        by_class,
    )


def empty_chunk(dim: int) -> Chunk:
    return Chunk(np.empty((0, dim)), None, 0, 0, "", 0, 0.0)
