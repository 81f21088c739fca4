"""Fails where a column's distribution moved, narrowed, widened or stuck."""

from functools import cache
from typing import Self

import numpy as np

from mahalcli.arrays import Array
from mahalcli.errors import counted
from mahalcli.model.baseline import views
from mahalcli.operations.gate.base import (
    BatchRows,
    Gate,
    GateTest,
    Measurement,
    Statistic,
    untested,
)
from mahalcli.operations.gate.figures import Axis, Quantiles, two_digits
from mahalcli.operations.gate.judging import judge, usually
from mahalcli.operations.gate.stand_in_values import stand_in_statistics
from mahalcli.stats.column_profile import (
    QUANTILES,
    Profile,
    distances,
    limits,
    present_counts,
    quantiles_of,
    rare_departures,
    sorted_columns,
)
from mahalcli.stats.sampling import Sample

SAMPLE_ROWS = 10_000  # more would only measure drift that is allowed anyway
FALSE_FAILURES = 0.003
STUCK_DISTANCE = 0.9  # Kuiper's, that a stuck column reaches. With a limit above it, all would pass
COMMON_VALUE = 0.1  # share of rows. A flag or a rating is described by it, not by its median
CLEAR_FACTOR = 3  # of a change in spread that is worth telling beside a greater move
TITLE = "How far column {} is from its usual distribution"


class ChangedColumns(GateTest):
    name = title = "columns"
    is_strict = True

    def __init__(self, total: int | None = None) -> None:
        self.sample = Sample(SAMPLE_ROWS, total)

    @classmethod
    def applies(cls, gate: Gate) -> bool:
        return not (gate.detector.table and gate.table.is_category.all())

    def add(self, gate: Gate, rows: BatchRows) -> None:
        self.sample.add(rows.scores.row, rows.features)

    def merge(self, other: Self) -> None:
        self.sample.merge(other.sample)

    def measure(self, gate: Gate) -> Measurement:
        detector, baseline = gate.detector, gate.baseline
        rows = sampled[1] if (sampled := self.sample.columns()) else np.empty(0)
        sizes = len(rows), baseline.rows, detector.dim
        if not len(rows) or limits(*sizes, FALSE_FAILURES)[1] > STUCK_DISTANCE:
            return untested(f"{counted(len(rows), 'row')} cannot show a change in a column")
        is_number = ~detector.table.is_category if detector.table else True
        dead = int((baseline.profiles[0].constant & is_number).sum())
        apart = f"; {dead:,} hardly ever varied, and are only watched for a move" * bool(dead)
        all_well = f"Every column is as usual{apart}."
        prefixes = "columns: ", "columns: normalised "
        each_view = zip(prefixes, baseline.profiles, views(detector, rows), strict=False)
        measured = (Measurement(_statistics(gate, *view), all_well) for view in each_view)
        if gate.is_learning or len(baseline.profiles) == 1:
            return Measurement([s for view in measured for s in view.statistics], all_well)
        # A model that normalises accepts rescaled rows, while one broken column changes all the
        # normalised ones. The view with fewer changes is the one that explains the other.
        as_read = next(measured)
        changes = len(judge(gate, self, as_read, len(rows)).problems)
        if changes and len(judge(gate, self, unit := next(measured), len(rows)).problems) < changes:
            return unit
        return as_read

    @staticmethod
    def sentence(clauses: list[str]) -> str:
        return f"{counted(len(clauses), 'column')} changed: {GateTest.sentence(clauses)}"


@np.errstate(all="ignore")
def _statistics(gate: Gate, prefix: str, usual: Profile, rows: Array) -> list[Statistic]:
    columns, names = sorted_columns(rows), gate.detector.column_names
    now, present = usual.of(columns), present_counts(columns)
    usual_present = np.full(len(names), float(gate.baseline.rows))
    is_tested = present > 0
    if table := gate.detector.table:
        usual_present *= 1 - table.missing / table.rows
        is_tested &= ~table.is_category & (usual_present >= 1)
    before, after = usual.quantiles, quantiles_of(columns)
    ties = np.stack([usual.ties, now.ties], axis=1)
    median = Statistic(
        f"{prefix}median",
        after[:, QUANTILES // 2],
        np.inf,
        lambda *_: "",
        Axis("", "{:.4g}".format),
    )

    @cache
    def describe(j: int) -> str:
        medians = usually(gate, median.name, median.axis, j)
        return f"column {names[j]} {_how(before[j], after[j], ties[j], medians)}"

    def statistic(name: str, values: Array, chance: Array | float) -> Statistic:
        return Statistic(
            prefix + name,
            np.where(is_tested, values, np.nan),
            chance,
            lambda j, _: describe(j),
            Axis(TITLE, two_digits),
            lambda j: Quantiles(before[j].copy(), after[j].copy()),
            is_drift=True,
            grows=name == "rare values",
        )

    shift, spread = distances(usual, now)
    bounds = limits(present, usual_present, len(names), FALSE_FAILURES)
    statistics = [statistic("shift", shift, bounds[0]), statistic("spread", spread, bounds[1])]
    rare = rare_departures(usual, now, usual_present, present, FALSE_FAILURES)
    statistics.append(statistic("rare values", rare, 1.0))
    if table:
        statistics += stand_in_statistics(gate, rows, TITLE)
    return statistics + [median] * gate.is_learning


def _apart(*values: float) -> list[str]:
    """With as many digits as it takes to tell them apart."""
    for digits in (4, 7, 10, 13, 17):
        texts = [f"{value:.{digits}g}" for value in values]
        if len(set(texts)) >= len(set(values)):
            break
    return texts


@np.errstate(all="ignore")
def _how(before: Array, after: Array, ties: Array, usual_medians: str) -> str:
    """The greatest change from one set of quantiles to another, in words."""
    middle, (old_ties, new_ties) = len(before) // 2, ties
    old, new = (np.ptp(quantiles[2:-2]) for quantiles in (before, after))  # from 6% to 94%
    if after[0] == after[-1] or (after[1] == after[-2] and old > 0):
        return f"is stuck at {after[middle]:.4g}"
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
    moved = "moved from a median of {} to {}".format(*_apart(before[middle], after[middle]))
    scaled = f"{'widened' if new > old else 'narrowed'} to {new / old:.3g} times its spread"
    # Each change as the shift that it gives the outer quantiles.
    if abs(new - old) / 2 > abs(move := after[middle] - before[middle]):
        return f"{scaled}, and {moved}{usual_medians}" if abs(move) > old / 10 else scaled
    is_scaled = not 1 / CLEAR_FACTOR < new / old < CLEAR_FACTOR
    return moved + usual_medians + f", and {scaled}" * bool(is_scaled and old > 0)
