"""Fails where repeated rows are clearly more common than among the calibration rows."""

from math import sqrt
from typing import Self

import numpy as np

from mahalcli.operations.gate.base import (
    BatchRows,
    Gate,
    GateTest,
    Measurement,
    Statistic,
    untested,
)
from mahalcli.operations.gate.figures import Axis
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

    def add(self, gate: Gate, rows: BatchRows) -> None:
        self.rows += len(rows.scores)
        self.distinct += Distinct.of(row_hashes(rows.features), rows.scores.row)

    def merge(self, other: Self) -> None:
        self.rows += other.rows
        self.distinct += other.distinct

    def measure_together(self, gate: Gate, any_tested: bool) -> Measurement:
        if any_tested:  # batches may well share rows
            return Measurement([], "No batch repeats its own rows too often.")
        return self.measure(gate)

    def measure(self, gate: Gate) -> Measurement:
        if self.rows < FEWEST_ROWS:
            return untested(f"it takes {FEWEST_ROWS} rows to tell repeats from chance")
        repeats = max(round(self.rows - self.distinct.estimate), 0)
        usual = self.rows - expected_distinct(gate.baseline.occurrences, self.rows)
        variance = min((usual + 1) * (1 + self.rows / gate.baseline.rows), self.rows)
        most = int(usual + HARMLESS * self.rows + DEVIATIONS * sqrt(variance))
        if most >= self.rows - 1:
            return untested("nearly all of the calibration rows repeat each other too")
        name, chance = "duplicates: share", most / self.rows
        allowed = int(gate.limits(name, np.array([chance]), self.rows)[0] * self.rows + 1e-6)

        def told(usual: str) -> str:
            return (
                f"{repeats:,} of {self.rows:,} rows ({repeats / self.rows:.0%}{usual}) repeat an "
                f"earlier one, where {allowed:,} are allowed"
            )

        share = Statistic(
            name,
            repeats / self.rows,
            chance,
            lambda _, usual: f"{told(usual)}: {self._examples(gate.first_row)}",
            Axis("Rows that repeat an earlier one"),
        )
        return Measurement([share], f"{told('')}.")

    def _examples(self, first_row: int) -> str:
        found = self.distinct
        commonest = np.lexsort((found.first, -found.counts))[:EXAMPLES]
        pairs = np.array([found.last, found.first]).T[commonest[found.counts[commonest] > 1]]
        return ", ".join(f"row {a} is row {b}" for a, b in pairs - first_row)
