"""The tests that count rows: enough of them, few invalid, and few flagged."""

import math
from typing import Self

import numpy as np

from mahalcli.arrays import Array
from mahalcli.errors import counted, listed
from mahalcli.model.scores import Scores
from mahalcli.operations.gate.base import Finding, GateTest, Rules, ShardTest
from mahalcli.stats.beta_binomial import most_by_chance

FALSE_FAILURES = 0.01


class EnoughRows(GateTest):
    name, title = "rows", "not empty"
    rows = 0

    def add(self, rules: Rules, rows: Array, scores: Scores) -> None:
        self.rows += len(scores)

    def merge(self, other: Self) -> None:
        self.rows += other.rows

    def judge(self, rules: Rules) -> Finding:
        rows = counted(self.rows, "valid row" if rules.max_invalid else "row")
        if self.rows >= rules.min_rows:
            return Finding(True, f"The batch has {rows}.")
        if not (self.rows or rules.max_invalid):
            return Finding(False, "The batch is empty.")
        return Finding(False, f"The batch has {rows}, but needs {rules.min_rows:,}.")


class ValidRows(ShardTest):
    name, title = "invalid", "valid rows"
    rows = invalid = 0
    by_column: Array | int = 0

    def add(self, rules: Rules, rows: Array, scores: Scores) -> None:
        self.rows += len(scores)
        if (invalid := scores.invalid).any():
            self.invalid += int(invalid.sum())
            self.by_column = self.by_column + (~np.isfinite(rows[invalid])).sum(axis=0)

    def merge(self, other: Self) -> None:
        self.rows, self.invalid = self.rows + other.rows, self.invalid + other.invalid
        self.by_column = self.by_column + other.by_column

    def judge(self, rules: Rules) -> Finding:
        if not self.invalid:
            return Finding(True, "No row holds NaN or infinity.")
        counts, names = np.asarray(self.by_column), rules.detector.column_names
        # Rows that are missing altogether count in every column, and single none out.
        odd = [names[j] for j in np.argsort(-counts, kind="stable") if counts[j] > counts.min()]
        where = [f"column{'s' * (len(odd) > 1)} {listed(odd, 5)}"] * bool(odd)
        where += ["every column"] * bool(counts.min())
        most = math.floor(rules.max_invalid * self.rows + 1e-9)
        allowed = f"; {most:,} are allowed" if rules.max_invalid else ""
        return Finding(
            self.invalid <= most,
            f"{counted(self.invalid, 'invalid row')} with NaN or infinity in "
            f"{' or in '.join(where)}{allowed}.",
        )

    def fault(self, rules: Rules) -> str | None:
        return self.judge(rules).reason if self.invalid and not rules.max_invalid else None


def most_flagged(rules: Rules, rows: int) -> int:
    if rules.max_rate is not None:
        return math.floor(rules.max_rate * rows + 1e-9)
    rate = rules.alpha + rules.tolerance
    return most_by_chance(rows, rules.calibration.rows, rate, FALSE_FAILURES)


def flagged_rule(rules: Rules) -> str:
    if rules.max_rate is not None:
        return f"--max-rate {rules.max_rate:g}"
    return (
        f"alpha {rules.alpha:g} plus tolerance {rules.tolerance:g}, at {FALSE_FAILURES:.0%} false "
        "failures"
    )


class FlaggedShare(GateTest):
    name, title = "flagged", "flagged rows"
    rows = flagged = 0

    def add(self, rules: Rules, rows: Array, scores: Scores) -> None:
        self.rows += len(scores)
        self.flagged += int(scores.flagged.sum())

    def merge(self, other: Self) -> None:
        self.rows, self.flagged = self.rows + other.rows, self.flagged + other.flagged

    def judge(self, rules: Rules) -> Finding:
        most = most_flagged(rules, self.rows)
        passed = self.flagged <= most
        return Finding(
            passed,
            f"{'Few enough' if passed else 'Too many'} rows are flagged: {self.flagged:,} of "
            f"{self.rows:,} ({self.flagged / max(self.rows, 1):.1%}), where {most:,} are allowed.",
        )
