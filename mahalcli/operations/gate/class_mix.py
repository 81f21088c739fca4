"""Fails where the mix of nearest classes changed clearly, or a common class vanished.

Both statistics are over all the classes, since clusters are numbered anew by every fit.
"""

from typing import Self

import numpy as np

from mahalcli.arrays import Array
from mahalcli.errors import listed
from mahalcli.operations.gate.base import (
    BatchRows,
    Gate,
    GateTest,
    Measurement,
    Statistic,
    untested,
)
from mahalcli.operations.gate.figures import Axis, two_digits
from mahalcli.stats.beta_binomial import beta_binomial_quantile, share_gap

FALSE_FAILURES = 0.005
# A vanished class keeps the rows of others that lie nearest to it, so it is looked for as a fall.
HARMLESS_FALL = 0.2  # of a class's share
COMMON = 0.04  # share. Rarer classes come and go, and must fall much further
RARE_FALL = 0.75
HARMLESS_MIX = 0.2  # share of rows that may change class, on top of chance
FEWEST_ROWS = 20
MOST_EXAMINED = 20
TOLD = 3


class ClassMix(GateTest):
    name = title = "classes"
    is_strict = True
    counts: Array | int = 0

    @classmethod
    def applies(cls, gate: Gate) -> bool:
        """Where --auto chose a single class, that is no cause for a warning."""
        return not (gate.detector.settings.auto and len(gate.detector.classes) < 2)

    def add(self, gate: Gate, rows: BatchRows) -> None:
        scores = rows.scores
        self.counts = self.counts + np.bincount(scores.nearest, minlength=len(scores.classes))

    def merge(self, other: Self) -> None:
        self.counts = self.counts + other.counts

    def measure(self, gate: Gate) -> Measurement:
        detector, nearest = gate.detector, gate.calibration.records.nearest
        # Nothing tells yet how common a class is that `update` taught.
        known = np.setdiff1d(np.arange(len(detector.classes)), detector.taught)
        if len(known) < 2 or nearest is None:
            return untested("the model has one class")
        counts = np.broadcast_to(self.counts, len(detector.classes))[known]
        usual = np.bincount(nearest, minlength=len(detector.classes))[known]
        rows, total = int(counts.sum()), int(usual.sum())
        if rows < FEWEST_ROWS or not total:
            return untested(f"it takes {FEWEST_ROWS} rows to see a mix of classes")
        shares, before = counts / rows, usual / total
        are_clusters = bool(detector.settings.clusters)
        kind, kinds = ("kind of row", "kinds of row") if are_clusters else ("class", "classes")

        def changes(indices: list[int]) -> str:
            labels = [str(label) for label in detector.classes[known[indices]].tolist()]
            names = ["one" if are_clusters and n.isdecimal() else f"class {n}" for n in labels]
            pairs = zip(names, indices, strict=True)
            told = (f"{name} from {before[k]:.1%} to {shares[k]:.1%}" for name, k in pairs)
            return f"{listed(told, TOLD)} of the rows"

        fallen, falls = _fallen(counts, usual), share_gap(before, shares)
        k = max(fallen or range(len(known)), key=lambda k: falls[k])
        fewest = _fewest(int(usual[k]), usual, rows)
        fewest = fewest if fallen else min(fewest, int(counts[k]))
        lead = f"A {kind} has" if len(fallen) == 1 else f"{kinds.capitalize()} have"
        fall = Statistic(
            "classes: largest fall",
            float(falls[k]),
            float(share_gap(before[k], (fewest - 0.5 if fewest else 0) / rows)) + 1e-12,
            lambda *_: f"{lead} vanished or shrunk: {changes(fallen)}",
            Axis(f"The largest fall of a {kind}, as Cohen's h", two_digits),
        )
        # The mean of this distance between two samples of one mix, and three of its deviations.
        scale = np.sqrt(1 / rows + 1 / total)
        most = HARMLESS_MIX + scale * (np.sqrt(before * (1 - before) / (2 * np.pi)).sum() + 1.5)
        if most >= 1 and not fallen:
            return untested(f"{rows:,} rows are too few for {len(known):,} {kinds}")
        largest = np.argsort(-np.abs(shares - before), kind="stable")[:TOLD].tolist()
        mix = Statistic(
            "classes: mix",
            float(np.abs(shares - before).sum() / 2),
            float(most),
            lambda *_: f"The mix of {kinds} changed: {changes(largest)}",
            Axis(f"Rows that would have to change for the usual mix of {kinds}"),
        )
        return Measurement([fall, mix], f"The mix of the {len(known):,} {kinds} is as usual.")

    @staticmethod
    def sentence(clauses: list[str]) -> str:
        """A fall explains a changed mix."""
        return f"{min(clauses, key=lambda clause: clause.startswith('The mix'))}."


def _fewest(own: int, usual: Array, rows: int) -> int:
    """The fewest rows that chance explains, of a class that had `own` of the calibration rows."""
    a = max(round(own * (1 - HARMLESS_FALL)), 1)
    level = FALSE_FAILURES / np.count_nonzero(usual)
    return beta_binomial_quantile(float(level), rows, a, int(usual.sum()) + 1 - a)


def _fallen(counts: Array, usual: Array) -> list[int]:
    """The classes with clearly too few rows, the deepest fall first."""
    rows, total = int(counts.sum()), int(usual.sum())
    level = FALSE_FAILURES / np.count_nonzero(usual)
    expected = usual * (1 - HARMLESS_FALL) * rows / total
    matters = (usual >= COMMON * total) | (counts < (1 - RARE_FALL) * usual * rows / total)
    # With an expected count below -log(level), even none is no surprise.
    suspects = np.flatnonzero(matters & (counts < expected) & (expected > -np.log(level)))
    deepest = suspects[np.argsort(counts[suspects] / usual[suspects], kind="stable")]
    return [int(k) for k in deepest[:MOST_EXAMINED] if counts[k] < _fewest(usual[k], usual, rows)]
