"""Fails where too many of a column's values contradict the rest of their rows.

Shuffling a column keeps its distribution, so only this test names it.
"""

import numpy as np

from mahalcli.arrays import Array
from mahalcli.errors import counted
from mahalcli.gate.base import Batch, Counts, Gate, GateTest, Measurement, Statistic, untested
from mahalcli.gate.checks._formulas import broken_formulas, formula_statistics
from mahalcli.gate.checks.flagged import SEASONAL_SHARE
from mahalcli.gate.diagnosis import NUMBERS
from mahalcli.gate.figures import Axis, Shares, percent
from mahalcli.gate.rows import BatchRows
from mahalcli.model.baseline import BEYOND_RECORD, MULTIPLES, cells_beyond
from mahalcli.model.blame import blame
from mahalcli.model.cells import cells_of
from mahalcli.stats.beta_binomial import highest_shares

LEVELS = (*(f"beyond {n} times the ordinary surprise" for n in MULTIPLES), "far beyond the record")
HARMLESS = np.array([0.01, 0.0025, 0.0005, 0, 0])  # share of rows at each level
# Beyond that, before a batch fails. A few wrong rows are for `score` to find.
SEASONAL = np.array([0.1, 0.01, 0.005, 0.005, 0.005])
HARMLESS_RISE = 1.5  # times the usual share


def _contradictions(gate: Gate, features: Array) -> Array:
    """A value that `update` taught surprises only because the model has few such rows."""
    table, found = gate.table, cells_of(gate.table, features).contradiction
    for column, code in table.taught:
        j = table.names.index(column)
        found[features[:, j] == code, j] = np.nan
    return found


class Relations(GateTest):
    name, topic, rank, needs = "relations", "Relations between columns", 120, "baseline"
    follows_drift = is_seasonal = True

    def applies(self, gate: Gate) -> bool:
        return bool(gate.detector.table or gate.learnt(self.name))

    def gather(self, gate: Gate, rows: BatchRows) -> Counts:
        counts = broken_formulas(gate, rows)
        if cells := gate.detector.table and gate.baseline.cells:
            surprise = _contradictions(gate, rows.features)
            beyond = cells_beyond(surprise, cells.levels)
            # (2, levels, J): how many are too low, and how many too high
            counts["by side"] = np.array(
                [(beyond & side).sum(axis=1) for side in (surprise < 0, surprise > 0)]
            )
        return counts

    def measure(self, gate: Gate, counts: Counts, batch: Batch) -> Measurement:
        statistics = formula_statistics(gate, counts, batch)
        if (cells := gate.baseline.cells) and "by side" in counts and batch.rows:
            table, by_level = gate.table, counts["by side"].sum(axis=0)
            # A season pushes numbers one way, as headwinds do. A mix-up scatters them.
            by_level[0] = np.where(
                table.is_category, by_level[0], 2 * counts["by side"][:, 0].min(axis=0)
            )
            for k, found in enumerate(by_level):
                statistics.append(_statistic(gate, batch, k, found, cells.beyond[k], by_level.size))
        if not statistics:
            return untested("there are no rows to compare")
        return Measurement(statistics, "The values of each row fit together as usual.")


def _statistic(
    gate: Gate, batch: Batch, k: int, found: Array, trained: Array, tests: int
) -> Statistic:
    name, names, shares = f"relations: {LEVELS[k]}", gate.table.names, found / batch.rows
    known = gate.baseline.rows * (1 if k < len(MULTIPLES) else BEYOND_RECORD**2)
    usual = gate.usual_share(name, names, trained)
    verb = "contradicts" if k < 2 else "plainly contradicts"
    most = (HARMLESS_RISE * usual + HARMLESS[k]).round(4)

    def told(j: int, usually: str) -> str:
        sample, usually = batch.sample, usually or f", usually {percent(usual[j])}"
        worst = np.nan_to_num(np.abs(_contradictions(gate, sample.features)[:, j])).argmax()
        cell = blame(gate.detector, sample.features[[worst]], sample.texts, False)
        example = f"row {sample.scores.row[worst] - batch.first_row}"
        if cell.cell[0] == names[j]:
            example += f", where {cell.sentence[0].removeprefix('few rows are like it; ')}"
        return (
            f"{names[j]} {verb} the rest of its row in {counted(int(found[j]), 'row')} "
            f"({percent(shares[j])}{usually}), such as {example}"
        )

    return Statistic(
        name,
        shares,
        highest_shares(batch.rows, known, most, gate.level() / tests),
        told,
        Axis(f"Rows where {{}} {verb} the rest of the row"),
        names,
        chart=lambda j: Shares(["contradicts its row"], [usual[j]], [shares[j]]),
        subject=NUMBERS,
        warning_margin=np.where(gate.table.is_category, SEASONAL_SHARE, SEASONAL[k]),
    )


TEST = Relations()
