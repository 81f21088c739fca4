"""Signs of a broken encoder. Its rows can lie so close to the classes that none is flagged."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from mahalcli.arrays import Array
from mahalcli.model.calibration import Calibration
from mahalcli.model.scores import Scores
from mahalcli.stats.beta_binomial import most_flagged
from mahalcli.stats.sampling import Sample

CLOSEST_SHARE = 0.01  # a row is close if it is nearer than this share of calibration rows
SHORTEST_SHARE = 0.002  # and short if it is shorter than this share
UNIT_TOLERANCE = 0.01  # allows for bfloat16
RARE_RATE = 0.02  # of zero or tiny rows that a batch may hold
CONSTANT_SPREAD, JITTERED_SPREAD = 1e-6, 1e-2  # of the calibration distances' spread
CONSTANT_ROWS = 5
FALSE_FAILURES = 1e-4


def _is_unit(lengths: Array) -> Array:
    unit: Array = np.abs(lengths - 1) < UNIT_TOLERANCE
    return unit


def _lowest(ordered: Array, share: float) -> float:
    return float(ordered[int(share * len(ordered))]) if len(ordered) else 0.0


def _spread(ordered: Array) -> float:
    """Of the middle 80%, so that a few other rows cannot hide a constant."""
    tail = len(ordered) // 10
    return float(ordered[-1 - tail]) - float(ordered[tail])


@dataclass
class Signs:
    counts: Counter[str] = field(default_factory=Counter)
    distances: Sample = field(default_factory=lambda: Sample(200))

    @classmethod
    def of(cls, scores: Scores, lengths: Array, calibration: Calibration) -> "Signs":
        valid = ~scores.invalid
        distances, lengths = scores.distance[valid], lengths[valid]
        shortest = _lowest(calibration.lengths[calibration.lengths > 0], SHORTEST_SHARE)
        marks = {
            "valid": lengths >= 0,
            "zero": lengths == 0,
            "unit": _is_unit(lengths),
            "tiny": (lengths > 0) & (lengths < shortest / 2),
            "short": (lengths > 0) & (lengths < shortest * (1 - UNIT_TOLERANCE)),
            "close": distances < _lowest(calibration.distances, CLOSEST_SHARE),
        }
        signs = cls(Counter({name: int(mark.sum()) for name, mark in marks.items()}))
        signs.distances.add(scores.row[valid], distances)
        return signs

    def merge(self, other: "Signs") -> None:
        self.counts.update(other.counts)
        self.distances.merge(other.distances)

    def broken_encoder(self, calibration: Calibration, normalize: bool) -> str | None:
        """The most specific cause that no choice of in-distribution rows could explain."""
        rows, zero = self.counts["valid"], self.counts["zero"]
        usual_zeros = float(np.mean(calibration.lengths == 0))
        if self._exceeds(zero, usual_zeros + RARE_RATE, calibration) or (
            0 < zero == rows and not usual_zeros
        ):
            return f"{zero:,} of {rows:,} rows are all zeros. The encoder may be returning nothing."
        # Rows scaled towards zero are nearly constant too, and deserve their own reason.
        return (
            self._constant(calibration, CONSTANT_SPREAD)
            or (None if normalize else self._rescaled(calibration))
            or self._constant(calibration, JITTERED_SPREAD)
        )

    def _constant(self, calibration: Calibration, share: float) -> str | None:
        rows, least = self.counts["valid"], share * _spread(calibration.distances)
        if rows < CONSTANT_ROWS or _spread(np.sort(self.distances.columns()[1])) >= least:
            return None
        return (
            f"All or most of the {rows:,} rows are the same. The encoder may return one constant "
            "vector."
        )

    def _rescaled(self, calibration: Calibration) -> str | None:
        rows, unit, tiny = (self.counts[key] for key in ("valid", "unit", "tiny"))
        if _is_unit(calibration.lengths).mean() < 0.25 and self._exceeds(unit, 0.5, calibration):
            return (
                f"{unit:,} of {rows:,} rows have unit length, but the model was fitted on rows "
                "that were not normalised. Send raw rows, or fit with --normalize."
            )
        if self._exceeds(tiny, RARE_RATE, calibration):
            return (
                f"{tiny:,} of {rows:,} rows are under half as long as the shortest clean rows. "
                "They may have been scaled or normalised."
            )
        return None

    def too_close(self, calibration: Calibration, normalize: bool) -> str | None:
        """Causes that only a random sample of in-distribution rows would not explain."""
        rows, close, short = (self.counts[key] for key in ("valid", "close", "short"))
        if self._exceeds(close, 0.5, calibration):
            return (
                f"{close:,} of {rows:,} rows are implausibly close: nearer to a class than "
                f"{1 - CLOSEST_SHARE:.0%} of clean rows. They may be scaled, averaged, or the "
                "training rows themselves."
            )
        if not normalize and self._exceeds(short, 0.5, calibration):
            return (
                f"{short:,} of {rows:,} rows are shorter than {1 - SHORTEST_SHARE:.1%} of clean "
                "rows. They may have been scaled."
            )
        return None

    def _exceeds(self, count: int, rate: float, calibration: Calibration) -> bool:
        rows = self.counts["valid"]
        return count > rate * rows and count > most_flagged(
            rows, calibration.rows, rate, FALSE_FAILURES
        )
