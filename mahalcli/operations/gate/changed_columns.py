"""Fails where a column's distribution moved, narrowed, widened or stuck."""

from typing import NamedTuple, Self

import numpy as np

from mahalcli.arrays import Array
from mahalcli.errors import counted
from mahalcli.model.baseline import views
from mahalcli.model.scores import Scores
from mahalcli.operations.gate.base import Finding, GateTest, Rules, untested
from mahalcli.stats.column_profile import (
    Limits,
    Profile,
    departures,
    limits,
    quantiles_of,
    rare_departures,
    sorted_columns,
)
from mahalcli.stats.sampling import Sample

SAMPLE_ROWS = 10_000  # more would only measure drift that is allowed anyway
FALSE_FAILURES = 0.003
STUCK_DISTANCE = 0.9  # Kuiper's, that a stuck column reaches. With a limit above it, all would pass
DESCRIBED = 3
COMMON_VALUE = 0.1  # share of rows. A flag or a rating is described by it, not by its median


class ColumnChange(NamedTuple):
    name: str
    departure: float  # as a multiple of the limit
    how: str
    before: Array  # quantiles
    after: Array


class ChangedColumns(GateTest):
    name = title = "columns"
    is_strict = True

    def __init__(self, total: int | None = None) -> None:
        self.sample = Sample(SAMPLE_ROWS, total)

    def add(self, rules: Rules, rows: Array, scores: Scores) -> None:
        self.sample.add(scores.row, rows)

    def merge(self, other: Self) -> None:
        self.sample.merge(other.sample)

    def judge(self, rules: Rules) -> Finding:
        detector, baseline = rules.detector, rules.baseline
        rows = sampled[1] if (sampled := self.sample.columns()) else np.empty(0)
        if not len(rows) or _limits(rules, len(rows))[1] > STUCK_DISTANCE:
            return untested(f"{counted(len(rows), 'row')} cannot show a change in a column")
        # A model that normalises accepts rescaled rows, while one broken column changes all the
        # normalised ones. The view with fewer changes is the one that explains the other.
        found: list[list[ColumnChange]] = []
        for profile, view in zip(baseline.profiles, views(detector, rows), strict=True):
            if all(found):
                found.append(_changes(rules, profile, sorted_columns(view)))
        changes = min(found, key=len)
        if not changes:
            dead = int(baseline.profiles[0].constant.sum())
            apart = f"; {dead:,} hardly ever varied, and are only watched for a move" * bool(dead)
            return Finding(True, f"Every column is as usual{apart}.", details=changes)
        told = "; ".join(f"column {change.name} {change.how}" for change in changes[:DESCRIBED])
        more = f"; and {len(changes) - DESCRIBED:,} more" if len(changes) > DESCRIBED else ""
        reason = f"{counted(len(changes), 'column')} changed: {told}{more}."
        return Finding(False, reason, details=changes)


def _limits(rules: Rules, rows: int) -> Limits:
    return limits(rows, rules.baseline.rows, rules.detector.dim, FALSE_FAILURES)


def _changes(rules: Rules, usual: Profile, columns: Array) -> list[ColumnChange]:
    now, rows = usual.of(columns), columns.shape[1]
    found = np.maximum(
        departures(usual, now, _limits(rules, rows)),
        rare_departures(usual, now, rules.baseline.rows, rows, FALSE_FAILURES),
    )
    names, ties = rules.detector.column_names, np.stack([usual.ties, now.ties], axis=1)
    before, after = usual.quantiles, quantiles_of(columns)
    return [
        ColumnChange(
            names[j], float(found[j]), _how(before[j], after[j], *ties[j]), before[j], after[j]
        )
        for j in np.argsort(-found, kind="stable")
        if found[j] > 1
    ]


@np.errstate(all="ignore")
def _how(before: Array, after: Array, old_ties: float, new_ties: float) -> str:
    middle = len(before) // 2
    old, new = (np.ptp(quantiles[2:-2]) for quantiles in (before, after))  # from 6% to 94%
    if after[0] == after[-1]:
        return f"is stuck at {after[0]:.4g}"
    if old_ties >= COMMON_VALUE and (new_ties >= COMMON_VALUE or not old > 0):
        if abs(new_ties - old_ties) >= COMMON_VALUE:
            return (
                f"is {before[middle]:.4g} in {new_ties:.0%} of the rows, where it was in "
                f"{old_ties:.0%}"
            )
        return (
            f"ranges from {after[0]:.4g} to {after[-1]:.4g}, where it ranged from "
            f"{before[0]:.4g} to {before[-1]:.4g}"
        )
    # Each change as the shift that it gives the outer quantiles.
    if abs(new - old) / 2 > abs(after[middle] - before[middle]) or not 1 / 3 < new / old < 3:
        return f"{'widened' if new > old else 'narrowed'} to {new / old:.3g} times its spread"
    return f"moved from a median of {before[middle]:.4g} to {after[middle]:.4g}"
