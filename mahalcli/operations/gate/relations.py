"""Fails where too many of a column's values contradict the rest of their rows.

Shuffling a column keeps its distribution, so only this test names it.
"""

from functools import lru_cache, partial
from typing import Self

import numpy as np

from mahalcli.arrays import Array
from mahalcli.errors import counted
from mahalcli.model.cells import blame
from mahalcli.model.table import TableModel
from mahalcli.operations.gate.base import (
    BatchRows,
    Gate,
    Measurement,
    Statistic,
    TableTest,
    untested,
)
from mahalcli.operations.gate.figures import Axis, Shares, percent
from mahalcli.schema import category_code
from mahalcli.stats.beta_binomial import highest_shares

FALSE_FAILURES = 0.002
# Cells are counted beyond each of these multiples of their column's ordinary surprise. The first
# sees many mild contradictions, and the last a few plainly impossible values. The ordinary
# surprise is a quantile low enough that one broken day among the training rows hardly moves it.
MULTIPLES = np.array([2, 4, 8, 16])
ORDINARY_QUANTILE = 0.9
# A further level lies this many times as far out as any training row did. Even with a tail as heavy
# as Pareto's of index 2, such a cell is then 16 times rarer than one that just beats that record.
BEYOND_RECORD = 4
LEVELS = (*(f"beyond {n} times the ordinary surprise" for n in MULTIPLES), "far beyond the record")
HARMLESS = np.array([0.01, 0.0025, 0.0005, 0, 0])  # share of rows at each level
HARMLESS_RISE = 1.5  # times the usual share


def _beyond(surprise: Array, thresholds: Array) -> Array:
    """A mask (levels, N, J). A wrong cell makes its relatives look odd, so each row blames one."""
    sizes = np.abs(np.nan_to_num(surprise))
    is_worst = sizes == sizes.max(axis=1, keepdims=True, initial=0)
    beyond: Array = is_worst & (sizes > thresholds[:, None])
    return beyond


def _by_side(beyond: Array, surprise: Array) -> Array:
    """(2, levels, J): how many of those cells are too low, and how many too high."""
    return np.array([(beyond & side).sum(axis=1) for side in (surprise < 0, surprise > 0)])


def _contradictions(table: TableModel, by_side: Array) -> Array:
    """(levels, J). Mild ones in a column of numbers count only as far as they go both ways.

    A season pushes numbers one way, as headwinds lengthen flights. A mix-up scatters them.
    """
    counts: Array = by_side.sum(axis=0)
    counts[0] = np.where(table.is_category, counts[0], 2 * by_side[:, 0].min(axis=0))
    return counts


def _is_taught(gate: Gate, cells: Array) -> Array:
    """(N, J). A value that `update` taught surprises only because the model has few such rows."""
    found, taught = np.zeros(cells.shape, bool), gate.detector.taught_values
    for name in {column for column, _ in taught} & set(gate.table.names):
        j = gate.table.names.index(name)
        codes = [category_code(value) for column, value in taught if column == name]
        found[:, j] = np.isin(cells[:, j], codes)
    return found


@lru_cache(maxsize=1)
def _usual(table: TableModel) -> tuple[Array, Array]:
    """(levels, J): the surprise at each level, and the share of clean rows beyond it."""
    surprise = table.usual_surprise
    ordered, present = np.sort(np.abs(np.nan_to_num(surprise)), axis=0), ~np.isnan(surprise)
    places = len(ordered) - 1 - ((1 - ORDINARY_QUANTILE) * present.sum(axis=0)).astype(int)
    ordinary = np.maximum(ordered[places, np.arange(ordered.shape[1])], 1.0)
    thresholds = MULTIPLES[:, None] * ordinary
    thresholds = np.vstack([thresholds, np.maximum(BEYOND_RECORD * ordered[-1], thresholds[-1])])
    return thresholds, _beyond(surprise, thresholds).mean(axis=1)


class Relations(TableTest):
    name = title = "relations"

    def __init__(self, total: int | None = None) -> None:
        self.rows = 0
        self.counts: Array | int = 0  # (2, levels, columns)
        self.worst: dict[int, tuple[float, int, Array]] = {}  # by column: -surprise, number, row

    def add(self, gate: Gate, rows: BatchRows) -> None:
        if rows.surprise is None or not gate.table.usual_surprise.size:
            return
        surprise = np.where(_is_taught(gate, rows.features), np.nan, rows.surprise)
        beyond = _beyond(surprise, _usual(gate.table)[0])
        self.rows += len(rows.features)
        self.counts = self.counts + _by_side(beyond, surprise)
        for j in np.flatnonzero(beyond[0].any(axis=0)).tolist():
            sizes = np.where(beyond[0, :, j], np.abs(surprise[:, j]), 0)
            i = sizes.argmax()
            self._keep(j, (-sizes[i], int(rows.scores.row[i]), rows.features[i].copy()))

    def _keep(self, j: int, example: tuple[float, int, Array]) -> None:
        self.worst[j] = min(example, self.worst.get(j, example), key=lambda found: found[:2])

    def merge(self, other: Self) -> None:
        self.rows, self.counts = self.rows + other.rows, self.counts + other.counts
        for j, example in other.worst.items():
            self._keep(j, example)

    def measure(self, gate: Gate) -> Measurement:
        if not self.rows:
            return untested("there are no rows to compare")
        table, statistics = gate.table, []
        by_level = _contradictions(table, np.asarray(self.counts))
        level = FALSE_FAILURES / by_level.size
        for k, counts in enumerate(by_level):
            name = f"relations: {LEVELS[k]}"
            known = len(table.usual_surprise) * (1 if k < len(MULTIPLES) else BEYOND_RECORD**2)
            usual = gate.usual_share(name, _usual(table)[1][k])
            most = HARMLESS_RISE * usual + HARMLESS[k]
            statistics.append(
                Statistic(
                    name,
                    counts / self.rows,
                    highest_shares(self.rows, known, most, level),
                    partial(self._clause, gate, k, counts, usual),
                    Axis(f"Rows where {{}} {_verb(k)} the rest of the row"),
                    partial(_chart, usual, counts / self.rows),
                    subject="{} beside the other columns",
                )
            )
        return Measurement(statistics, "The values of each row fit together as usual.")

    def _clause(self, gate: Gate, k: int, counts: Array, usual: Array, j: int, usually: str) -> str:
        _, number, row = self.worst[j]
        name, cell = gate.table.names[j], blame(gate.detector, row[None], {}, False)
        example = f"row {number - gate.first_row}"
        if cell.cell[0] == name:
            example += f", where {cell.sentence[0].removeprefix('few rows are like it; ')}"
        at_least = "at least " * (k == 0 and not gate.table.is_category[j])
        return (
            f"{name} {_verb(k)} the rest of its row in {at_least}{counted(int(counts[j]), 'row')} "
            f"({percent(counts[j] / self.rows)}{usually or f', usually {percent(usual[j])}'}), "
            f"such as {example}"
        )


def _verb(level: int) -> str:
    return "contradicts" if level < 2 else "plainly contradicts"


def _chart(usual: Array, shares: Array, j: int) -> Shares:
    return Shares(["contradicts its row"], [usual[j]], [shares[j]])
