"""Signs of a broken encoder. Its rows can lie so close to the classes that none is flagged."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from mahalcli.arrays import Array
from mahalcli.detection.beta_binomial import most_flagged
from mahalcli.detection.calibration import Calibration
from mahalcli.detection.scores import Scores

CLOSEST_SHARE = 0.01  # a row is close if it is nearer than this share of calibration rows
UNIT_TOLERANCE = 0.01  # allows for bfloat16
RARE_RATE = 0.02  # of zero or short rows that a batch may hold
CONSTANT_RANGE = 1e-3  # of the calibration distances' interquartile range
CONSTANT_ROWS = 5
FALSE_FAILURES = 1e-4


def _is_unit(lengths: Array) -> Array:
    unit: Array = np.abs(lengths - 1) < UNIT_TOLERANCE
    return unit


@dataclass
class Signs:
    counts: Counter[str] = field(default_factory=Counter)
    nearest: float = np.inf  # the smallest d²
    farthest: float = -np.inf

    @classmethod
    def of(cls, scores: Scores, lengths: Array, calibration: Calibration) -> "Signs":
        distances, lengths = scores.distance[~scores.invalid], lengths[~scores.invalid]
        close = calibration.distances[int(CLOSEST_SHARE * calibration.rows)]
        marks = {
            "valid": lengths >= 0,
            "zero": lengths == 0,
            "unit": _is_unit(lengths),
            "short": lengths < calibration.lengths[0] / 2,
            "close": distances < close,
        }
        counts = Counter({name: int(mark.sum()) for name, mark in marks.items()})
        return cls(counts, distances.min(initial=np.inf), distances.max(initial=-np.inf))

    def merge(self, other: "Signs") -> None:
        self.counts.update(other.counts)
        self.nearest = min(self.nearest, other.nearest)
        self.farthest = max(self.farthest, other.farthest)

    def broken_encoder(self, calibration: Calibration, normalize: bool) -> str | None:
        """The most specific cause that no choice of in-distribution rows could explain."""
        rows, zero, unit, short = (self.counts[key] for key in ("valid", "zero", "unit", "short"))
        usual_zeros = float(np.mean(calibration.lengths == 0))
        if self._exceeds(zero, usual_zeros + RARE_RATE, calibration) or (
            0 < zero == rows and not usual_zeros
        ):
            return f"{zero:,} of {rows:,} rows are all zeros. The encoder may be returning nothing."
        quartiles = calibration.distances[[calibration.rows // 4, 3 * calibration.rows // 4]]
        if rows >= CONSTANT_ROWS and (
            self.farthest < self.nearest + CONSTANT_RANGE * (quartiles[1] - quartiles[0])
        ):
            return f"All {rows:,} rows are the same. The encoder may return one constant vector."
        if normalize:  # lengths are scaled away
            return None
        if _is_unit(calibration.lengths).mean() < 0.25 and self._exceeds(unit, 0.5, calibration):
            return (
                f"{unit:,} of {rows:,} rows have unit length, but the model was fitted on rows "
                "that were not normalised. Send raw rows, or fit with --normalize."
            )
        if self._exceeds(short, RARE_RATE, calibration):
            return (
                f"{short:,} of {rows:,} rows are under half as long as any calibration row. "
                "They may have been scaled or normalised."
            )
        return None

    def too_close(self, calibration: Calibration) -> str | None:
        rows, close = self.counts["valid"], self.counts["close"]
        if not self._exceeds(close, 0.5, calibration):
            return None
        return (
            f"{close:,} of {rows:,} rows are implausibly close: nearer to a class than "
            f"{1 - CLOSEST_SHARE:.0%} of clean rows. They may be scaled, averaged, or the "
            "training rows themselves."
        )

    def _exceeds(self, count: int, rate: float, calibration: Calibration) -> bool:
        rows = self.counts["valid"]
        return count > rate * rows and count > most_flagged(
            rows, calibration.rows, rate, FALSE_FAILURES
        )
