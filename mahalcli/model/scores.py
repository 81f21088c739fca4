"""From a detector and an array of rows to scores. Every verdict on a row is decided here."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np

from mahalcli.arrays import Array, invalid_rows
from mahalcli.errors import warn
from mahalcli.model.detector import Detector
from mahalcli.model.scorer import Measured

INVALID = -1  # the `nearest` of a row with NaN or infinity


@dataclass(frozen=True, eq=False)
class RowArrays:
    """Arrays with one entry per row. Those that were not asked for are None."""

    classes: Array  # the one array that is not per row
    row: Array
    id: Array | None = field(default=None, kw_only=True)
    kept: dict[str, Array] = field(default_factory=dict, kw_only=True)  # columns of the input

    def __len__(self) -> int:
        return len(self.row)

    def _arrays(self) -> dict[str, Array]:
        values = {field.name: getattr(self, field.name) for field in fields(self)[1:]}
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}

    def select(self, which: Array | slice) -> Self:
        changes: dict[str, Any] = {name: array[which] for name, array in self._arrays().items()}
        kept = {name: values[which] for name, values in self.kept.items()}
        return replace(self, kept=kept, **changes)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        changes: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name in parts[0]._arrays()
        }
        kept = {name: np.concatenate([part.kept[name] for part in parts]) for name in parts[0].kept}
        return replace(parts[0], kept=kept, **changes)

    def names(self, indices: Array) -> Array:
        """The labels at some class indices, with None for INVALID."""
        return np.asarray(np.array([*self.classes.tolist(), None], dtype=object)[indices])


@dataclass(frozen=True, eq=False)
class Scores(RowArrays):
    """Higher scores mean more in-distribution. A row with NaN or infinity scores NaN."""

    nearest: Array  # index into `classes`
    score: Array
    distance: Array  # d² to the nearest class, whatever the method
    p_value: Array  # NaN without calibration
    flagged: Array  # `ood`, without its warning
    moved: Array  # along a direction that never varied in training
    calibrated: bool
    lift: Array | None = None  # for its class, in the verdict
    per_class: Array | None = None
    reason: Array | None = None
    runner_up: Array | None = None  # index into `classes`
    top_columns: Array | None = None
    cell: Array | None = None  # of a table: the column most to blame
    value: Array | None = None
    expected: Array | None = None
    layer: Array | None = None  # the one that finds the row strangest
    neighbours: Array | None = None  # the ids or row numbers of the nearest stored rows
    p_denominator: int = field(default=0, kw_only=True)  # that all the p-values have in common

    @property
    def label(self) -> Array:
        """The nearest class of each row."""
        return self.names(self.nearest)

    @property
    def ood(self) -> Array:
        """The verdicts. Without calibration, true for invalid rows alone."""
        if not self.calibrated:
            warn(
                "The model has no calibration, so `ood` is false for every valid row, however "
                "strange. Run `mahal calibrate` on held-out rows to get verdicts."
            )
        return self.flagged

    @property
    def invalid(self) -> Array:
        return np.asarray(self.nearest == INVALID)

    @property
    def standing(self) -> Array:
        """What a verdict goes by. It is lowest for a row that is flagged whatever its score."""
        lifted = self.score if self.lift is None else self.score + self.lift
        return np.where(self.moved & self.calibrated, -np.inf, lifted)

    def strangest(self, count: int) -> Array:
        """Positions in the order of `lowest`, except that rows without a score come first."""
        return np.lexsort((self.row, self.score, self.standing, ~self.invalid))[:count]

    def lowest(self, count: int) -> "Scores":
        """Lowest first; ties in row order, and rows without a score last."""
        return self.select(np.lexsort((self.row, self.score, self.standing))[:count])


def finite_features(features: Array, keeps_gaps: bool = False) -> tuple[Array, Array]:
    """The rows with zeros in place of invalid ones, and the positions of those."""
    invalid = invalid_rows(features, keeps_gaps)
    if invalid.size:
        features = features.copy()
        features[invalid] = 0
    return features, invalid


def score_rows(
    detector: Detector,
    rows: Array,
    alpha: float,
    epsilon: float = 0.0,
    start: int = 0,
    per_class: bool = False,
) -> Scores:
    """Scores rows (N, D) whose type has this epsilon, and numbers them from `start`."""
    features, invalid = finite_features(rows, detector.settings.table)
    return to_verdicts(
        detector, detector.measure(features, epsilon, per_class), invalid, alpha, start
    )


def to_verdicts(
    detector: Detector, measured: Measured, invalid: Array, alpha: float, start: int = 0
) -> Scores:
    """Scores, p-values and flags. It changes the arrays of `measured` in place."""
    nearest, distance, _, moved, by_class, _ = measured
    score, lift = detector.scorer.to_scores(measured), None
    if by_class is not None:
        by_class = detector.scorer.class_scores(score, by_class)
    if calibration := detector.calibration:
        if not calibration.flags_movement:
            moved[:] = False
        lift = None if calibration.lifts is None else calibration.lifts[nearest]
        p_value = calibration.p_values(calibration.lifted(score, nearest))
        p_value[moved] = calibration.finest_alpha
    else:
        p_value = np.full(len(score), np.nan)
    ood = p_value <= alpha
    if invalid.size:
        nearest[invalid], ood[invalid], moved[invalid] = INVALID, True, False
        for values in (score, distance, p_value, by_class):
            if values is not None:
                values[invalid] = np.nan
    return Scores(
        detector.classes,
        np.arange(start, start + len(score)),
        nearest,
        score,
        distance,
        p_value,
        flagged=ood,
        moved=moved,
        calibrated=calibration is not None,
        lift=lift,
        per_class=by_class,
        p_denominator=calibration.rows + 1 if calibration else 0,
    )
