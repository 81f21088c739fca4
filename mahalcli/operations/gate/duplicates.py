"""Fails where repeated rows are clearly more common than among the calibration rows."""

from math import sqrt
from typing import Self

import numpy as np

from mahalcli.arrays import Array
from mahalcli.model.scores import Scores
from mahalcli.operations.gate.base import Finding, GateTest, Rules, untested
from mahalcli.stats.repeats import Distinct, expected_distinct, row_hashes

HARMLESS = 0.05  # share of rows, such as retries
DEVIATIONS = 3
FEWEST_ROWS = 20
EXAMPLES = 2


class Duplicates(GateTest):
    name = title = "duplicates"
    is_strict = True

    def __init__(self, total: int | None = None) -> None:
        self.rows, self.distinct = 0, Distinct.of(np.empty(0, np.uint64), np.empty(0, int))

    def add(self, rules: Rules, rows: Array, scores: Scores) -> None:
        self.rows += len(rows)
        self.distinct += Distinct.of(row_hashes(rows), scores.row)

    def merge(self, other: Self) -> None:
        self.rows += other.rows
        self.distinct += other.distinct

    def judge_together(self, rules: Rules, parts: list[Finding]) -> Finding:
        if any(part.tested for part in parts):  # batches may well share rows
            return Finding(True, "No batch repeats its own rows too often.")
        return self.judge(rules)

    def judge(self, rules: Rules) -> Finding:
        if self.rows < FEWEST_ROWS:
            return untested(f"it takes {FEWEST_ROWS} rows to tell repeats from chance")
        repeats = max(round(self.rows - self.distinct.estimate), 0)
        usual = self.rows - expected_distinct(rules.baseline.occurrences, self.rows)
        variance = min((usual + 1) * (1 + self.rows / rules.baseline.rows), self.rows)
        most = int(usual + HARMLESS * self.rows + DEVIATIONS * sqrt(variance))
        if most >= self.rows - 1:
            return untested("nearly all of the calibration rows repeat each other too")
        reason = (
            f"{repeats:,} of {self.rows:,} rows ({repeats / self.rows:.0%}) repeat an earlier one, "
            f"where {most:,} are allowed"
        )
        if repeats <= most:
            return Finding(True, f"{reason}.")
        found = self.distinct
        commonest = np.lexsort((found.first, -found.counts))[:EXAMPLES]
        pairs = np.array([found.last, found.first]).T[commonest[found.counts[commonest] > 1]]
        pairs -= rules.first_row
        return Finding(False, f"{reason}: {', '.join(f'row {a} is row {b}' for a, b in pairs)}.")
