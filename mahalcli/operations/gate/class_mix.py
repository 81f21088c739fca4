"""Fails where the mix of nearest classes changed clearly, or a common class vanished."""

from typing import Self

import numpy as np

from mahalcli.arrays import Array
from mahalcli.errors import listed
from mahalcli.model.scores import Scores
from mahalcli.operations.gate.base import Finding, GateTest, Rules, untested
from mahalcli.stats.beta_binomial import beta_binomial_quantile

FALSE_FAILURES = 0.005
# A vanished class keeps the rows of others that lie nearest to it, so it is looked for as a fall.
HARMLESS_FALL = 0.2  # of a class's share
COMMON = 0.04  # share. Rarer classes come and go, and must fall much further
RARE_FALL = 0.75
HARMLESS_MIX = 0.2  # share of rows that may change class, on top of chance
FEWEST_ROWS = 20
MOST_EXAMINED = 20


class ClassMix(GateTest):
    name = title = "classes"
    is_strict = True
    counts: Array | int = 0

    def add(self, rules: Rules, rows: Array, scores: Scores) -> None:
        self.counts = self.counts + np.bincount(scores.nearest, minlength=len(scores.classes))

    def merge(self, other: Self) -> None:
        self.counts = self.counts + other.counts

    def judge(self, rules: Rules) -> Finding:
        classes, nearest = rules.detector.classes, rules.calibration.records.nearest
        counts, rows = np.asarray(self.counts), int(np.sum(self.counts))
        if len(classes) < 2 or nearest is None:
            return untested("the model has one class")
        if rows < FEWEST_ROWS:
            return untested(f"it takes {FEWEST_ROWS} rows to see a mix of classes")
        usual = np.bincount(nearest, minlength=len(classes))
        shares, before = counts / rows, usual / len(nearest)

        def changes(indices: list[int]) -> str:
            told = (f"class {classes[k]} from {before[k]:.1%} to {shares[k]:.1%}" for k in indices)
            return f"{listed(told, 3)} of the rows"

        if fallen := _fallen(counts, usual):
            lead = "A class has" if len(fallen) == 1 else "Classes have"
            return Finding(False, f"{lead} vanished or shrunk: {changes(fallen)}.")
        # The mean of this distance between two samples of one mix, and three of its deviations.
        scale = np.sqrt(1 / rows + 1 / len(nearest))
        most = HARMLESS_MIX + scale * (np.sqrt(before * (1 - before) / (2 * np.pi)).sum() + 1.5)
        if most >= 1:
            return untested(f"{rows:,} rows are too few for {len(classes):,} classes")
        if np.abs(shares - before).sum() / 2 <= most:
            return Finding(True, f"The mix of the {len(classes):,} classes is as usual.")
        largest = np.argsort(-np.abs(shares - before), kind="stable")[:3].tolist()
        return Finding(False, f"The mix of classes changed: {changes(largest)}.")


def _fallen(counts: Array, usual: Array) -> list[int]:
    """The classes with clearly too few rows, the deepest fall first."""
    rows, total = int(counts.sum()), int(usual.sum())
    lowest = usual * (1 - HARMLESS_FALL)
    level, expected = FALSE_FAILURES / np.count_nonzero(usual), lowest * rows / total
    # With an expected count below -log(level), even none is no surprise.
    matters = (usual >= COMMON * total) | (counts < (1 - RARE_FALL) * usual * rows / total)
    suspects = np.flatnonzero(matters & (counts < expected) & (expected > -np.log(level)))
    depths, fallen = counts[suspects] / usual[suspects], []
    for index in suspects[np.argsort(depths, kind="stable")][:MOST_EXAMINED]:
        a = max(round(lowest[index]), 1)
        if counts[index] < beta_binomial_quantile(level, rows, a, total + 1 - a):
            fallen.append(int(index))
    return fallen
