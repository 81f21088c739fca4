"""What a batch of clean rows looks like as a whole, for the gate to compare."""

import json
from typing import NamedTuple

import numpy as np

from mahalcli.arrays import COMMON_VALUES, FEWEST_BEHIND, Array
from mahalcli.model.cells import cells_of
from mahalcli.model.saved import Arrays, Saved
from mahalcli.model.table import TableModel
from mahalcli.stats.column_counts import value_counts
from mahalcli.stats.column_profile import QUANTILES, Profile
from mahalcli.stats.groups import SIZES, Chance

# Cells are counted beyond each of these multiples of their column's ordinary surprise. The first
# sees many mild contradictions, and the last a few plainly impossible values. The ordinary
# surprise is a quantile low enough that one broken day among the training rows hardly moves it.
MULTIPLES = np.array([2, 4, 8, 16])
ORDINARY_QUANTILE = 0.9
# A further level lies this many times as far out as any training row did. Even with a tail as heavy
# as Pareto's of index 2, such a cell is then 16 times rarer than one that just beats that record.
BEYOND_RECORD = 4


class UsualCells(NamedTuple):
    """How surprising the cells of a table's clean rows are, and their common values."""

    levels: Array  # (levels, J): of surprise
    beyond: Array  # the share of clean rows beyond each
    numbers: list[dict[float, float]]  # each column's common values in float32, with their shares

    @classmethod
    def of(cls, table: TableModel, rows: Array) -> "UsualCells":
        surprise = cells_of(table, rows).contradiction
        ordered, present = np.sort(np.abs(np.nan_to_num(surprise)), axis=0), ~np.isnan(surprise)
        places = len(ordered) - 1 - ((1 - ORDINARY_QUANTILE) * present.sum(axis=0)).astype(int)
        ordinary = np.maximum(ordered[places, np.arange(ordered.shape[1])], 1.0)
        levels = MULTIPLES[:, None] * ordinary
        levels = np.vstack([levels, np.maximum(BEYOND_RECORD * ordered[-1], levels[-1])])
        pairs = zip(rows.T, table.is_category, strict=True)
        numbers = [{} if is_category else _common(column) for column, is_category in pairs]
        beyond = cells_beyond(surprise, levels).mean(axis=1)
        return cls(levels.clip(max=1e300), beyond, numbers)


def cells_beyond(surprise: Array, levels: Array) -> Array:
    """A mask (levels, N, J). A wrong cell makes its relatives look odd, so each row blames one."""
    sizes = np.abs(np.nan_to_num(surprise))
    is_worst = sizes == sizes.max(axis=1, keepdims=True, initial=0)
    return np.asarray(is_worst & (sizes > levels[:, None]))


@np.errstate(over="ignore")
def _common(column: Array) -> dict[float, float]:
    counts = value_counts(column.astype(np.float32))
    common = sorted((v for v, n in counts.items() if n >= FEWEST_BEHIND), key=counts.__getitem__)
    total = sum(counts.values())
    return {value: counts[value] / total for value in common[-COMMON_VALUES:]}


class Baseline(NamedTuple):
    rows: int
    profiles: tuple[Profile, ...]  # of the rows as read, then normalised if the model does that
    occurrences: Array  # at index k, the distinct rows that occur k times
    groups: Chance | None = None
    cells: UsualCells | None = None

    def to_arrays(self) -> Arrays:
        arrays: Arrays = {
            "baseline_rows": self.rows,
            "baseline_column_edges": [profile.edges for profile in self.profiles],
            "baseline_column_shares": [profile.shares for profile in self.profiles],
            "baseline_occurrences": self.occurrences,
        }
        for prefix, part in (("group", self.groups), ("cell", self.cells)):
            for key, value in part._asdict().items() if part else ():
                arrays[f"baseline_{prefix}_{key}"] = value
        if self.cells:
            pairs = [list(shares.items()) for shares in self.cells.numbers]
            arrays["baseline_cell_numbers"] = json.dumps(pairs)
        return arrays

    @classmethod
    def from_arrays(cls, saved: Saved, columns: int) -> "Baseline":
        edges = saved.get("baseline_column_edges", "f", (None, columns, 2 * QUANTILES))
        shares = saved.get("baseline_column_shares", "f", edges.shape)
        groups = cells = None
        if (sizes := saved.optional("baseline_group_rows", "i", (None,))) is not None:
            shape = len(sizes), len(SIZES)
            groups = Chance(sizes, saved.get("baseline_group_tightness", "f", shape))
        if "baseline_cell_levels" in saved:
            with saved.parsing("baseline_cell_numbers") as stored:
                cells = UsualCells(
                    saved.get("baseline_cell_levels", "f", (len(MULTIPLES) + 1, columns)),
                    saved.get("baseline_cell_beyond", "f", (len(MULTIPLES) + 1, columns)),
                    [dict(stored[j]) for j in range(columns)],
                )
        rows = saved.scalar("baseline_rows", "i")
        copies = saved.get("baseline_occurrences", "i", (None,))
        return cls(rows, tuple(map(Profile, edges, shares)), copies, groups, cells)
