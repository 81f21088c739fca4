"""Signs of a broken encoder. Its rows can lie so close to the classes that none is flagged."""

from collections import Counter

import numpy as np

from mahalcli.arrays import ROUNDING, Array
from mahalcli.gate.base import Batch, Counts, Gate, GateTest, Measurement, fault
from mahalcli.gate.diagnosis import FEWEST_ROWS
from mahalcli.gate.outlook import FALSE_FAILURES
from mahalcli.gate.rows import BatchRows
from mahalcli.model.calibration import Calibration
from mahalcli.stats.beta_binomial import most_by_chance
from mahalcli.stats.sampling import PROBED_ROWS, Sample

CLOSEST_SHARE = 0.01  # a row is close if it is nearer than this share of calibration rows
SHORTEST_SHARE = 0.002  # short if shorter than this share. Not the shortest, which may be a fault
TINY = 0.5  # of that length, which no clean row's tail reaches
UNIT_TOLERANCE = 0.01  # allows for bfloat16
RARELY_UNIT = 0.25  # of calibration rows. With more, unit length is no sign of a change
RARE_RATE = 0.02  # of zero or tiny rows that a batch may hold, as from the odd empty text
MOST = 0.5  # of a batch. Clean rows are close or short 1% of the time, so this is far beyond drift
JITTERED_SPREAD = 1e-2  # of the usual distances' spread: what dropout adds to one vector
SPREAD_TAIL = 0.1  # left out at each end, so that a few other rows cannot hide a constant


def _is_unit(lengths: Array) -> Array:
    return np.asarray(np.abs(lengths - 1) < UNIT_TOLERANCE)


def _lowest(ordered: Array, share: float) -> float:
    return float(ordered[int(share * len(ordered))]) if len(ordered) else 0.0


def _spread(ordered: Array) -> float:
    tail = int(SPREAD_TAIL * len(ordered))
    return float(ordered[-1 - tail]) - float(ordered[tail])


def _measured(sign: str | None) -> Measurement:
    faults = [fault("encoder: broken", sign)] if sign else []
    return Measurement(faults, "The rows are not zeros, one constant, or rescaled.")


class Encoder(GateTest):
    name, title, topic = "encoder", "plausible encoder", "Encoder"
    needs, judges_shards, follows_drift = "calibration", True, True

    def gather(self, gate: Gate, rows: BatchRows) -> Counts:
        calibration, distances = gate.calibration, rows.scores.distance
        lengths = gate.detector.row_lengths(rows.features)
        shortest = _lowest(calibration.lengths[calibration.lengths > 0], SHORTEST_SHARE)
        marks = {
            "valid": lengths >= 0,
            "zero": lengths == 0,
            "unit": _is_unit(lengths),
            "tiny": (lengths > 0) & (lengths < TINY * shortest),
            "short": (lengths > 0) & (lengths < shortest * (1 - UNIT_TOLERANCE)),
            "close": distances < _lowest(calibration.distances, CLOSEST_SHARE),
        }
        (sample := Sample(PROBED_ROWS)).add(rows.scores.row, distances)
        counts = Counter({name: int(mark.sum()) for name, mark in marks.items()})
        return {"marks": counts, "distances": sample}

    def measure(self, gate: Gate, counts: Counts, batch: Batch) -> Measurement:
        signs = _Signs(counts)
        sign = signs.plain_sign(gate, is_shard=False)
        if not (sign or gate.detector.table or batch.is_whole):
            sign = signs.too_close(gate.calibration, gate.detector.settings.normalize)
        return _measured(sign)

    def measure_shard(self, gate: Gate, counts: Counts, batch: Batch) -> Measurement:
        return _measured(_Signs(counts).plain_sign(gate, is_shard=True))


class _Signs:
    def __init__(self, counts: Counts) -> None:
        self.counts = counts.get("marks", Counter())
        self._distances = counts.get("distances", Sample(0))

    def plain_sign(self, gate: Gate, is_shard: bool) -> str | None:
        """The most specific cause that no choice of in-distribution rows could explain."""
        calibration, normalize = gate.calibration, gate.detector.settings.normalize
        if gate.detector.table:  # the length of a table's row means nothing
            is_constant = self._constant(calibration, ROUNDING)
            return is_constant and f"All or most of the {self.counts['valid']:,} rows are the same"
        rows, zero = self.counts["valid"], self.counts["zero"]
        usual_zeros = float(np.mean(calibration.lengths == 0))
        # Where clean rows are never zero, the limit is plain. A small shard may get the odd one.
        is_plain = not usual_zeros and (not is_shard or zero == rows)
        is_beyond_chance = self._exceeds(zero, usual_zeros + RARE_RATE, calibration)
        if (is_plain and zero > RARE_RATE * rows) or is_beyond_chance:
            return f"{zero:,} of {rows:,} rows are all zeros. The encoder may be returning nothing"
        # Rows scaled towards zero are nearly constant too, and deserve their own reason.
        return (
            self._constant(calibration, ROUNDING)
            or (None if normalize else self._rescaled(calibration))
            or self._constant(calibration, JITTERED_SPREAD)
        )

    def _constant(self, calibration: Calibration, share: float) -> str | None:
        rows, least = self.counts["valid"], share * _spread(calibration.distances)
        if rows < FEWEST_ROWS or _spread(np.sort(self._distances.columns()[1])) >= least:
            return None
        return (
            f"All or most of the {rows:,} rows are the same. The encoder may return one constant "
            "vector"
        )

    def _rescaled(self, calibration: Calibration) -> str | None:
        rows, unit, tiny = (self.counts[key] for key in ("valid", "unit", "tiny"))
        were_raw = _is_unit(calibration.lengths).mean() < RARELY_UNIT
        if were_raw and self._exceeds(unit, MOST, calibration):
            return (
                f"{unit:,} of {rows:,} rows have unit length, but the model was fitted on rows "
                "that were not normalised. Send raw rows, or fit with --normalize"
            )
        if self._exceeds(tiny, RARE_RATE, calibration):
            return (
                f"{tiny:,} of {rows:,} rows are under half as long as the shortest clean rows. "
                "They may have been scaled or normalised"
            )
        return None

    def too_close(self, calibration: Calibration, normalize: bool) -> str | None:
        """Causes that only a random sample of in-distribution rows would not explain."""
        rows, close, short = (self.counts[key] for key in ("valid", "close", "short"))
        if self._exceeds(close, MOST, calibration):
            return (
                f"{close:,} of {rows:,} rows are implausibly close: nearer to a class than "
                f"{1 - CLOSEST_SHARE:.0%} of clean rows. They may be scaled, averaged, or the "
                "training rows themselves"
            )
        if not normalize and self._exceeds(short, MOST, calibration):
            return (
                f"{short:,} of {rows:,} rows are shorter than {1 - SHORTEST_SHARE:.1%} of clean "
                "rows. They may have been scaled"
            )
        return None

    def _exceeds(self, count: int, rate: float, calibration: Calibration) -> bool:
        rows = self.counts["valid"]
        if count <= rate * rows:
            return False
        return count > most_by_chance(rows, calibration.rows, rate, FALSE_FAILURES)
