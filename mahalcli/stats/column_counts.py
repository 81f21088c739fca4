"""How often each column of a table is missing, and how often each category has each value."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from mahalcli.arrays import Array

MOST_VALUES = 10_000  # of a category that are remembered. Rarer ones are only counted together


@dataclass(frozen=True, eq=False)
class ColumnCounts:
    names: tuple[str, ...]
    is_category: tuple[bool, ...]
    rows: int
    missing: Array  # (J,)
    values: tuple[dict[str, int], ...]  # the commonest first. Empty for a number
    pooled: Array  # (J,): the rows whose value is not remembered

    @classmethod
    def empty(cls, names: tuple[str, ...], is_category: tuple[bool, ...]) -> "ColumnCounts":
        zeros = np.zeros(len(names), np.int64)
        return cls(names, is_category, 0, zeros, tuple({} for _ in names), zeros)

    def with_cells(self, cells: Array, texts: Mapping[float, str]) -> "ColumnCounts":
        """These rows too. `texts` gives the text of each category code."""
        gaps, values = np.isnan(cells), []
        for j, is_category in enumerate(self.is_category):
            present = cells[~gaps[:, j], j] if is_category else np.empty(0)
            codes, counts = (part.tolist() for part in np.unique(present, return_counts=True))
            values.append({texts[code]: n for code, n in zip(codes, counts, strict=True)})
        found = len(cells), gaps.sum(axis=0), tuple(values), 0 * self.pooled
        return self + ColumnCounts(self.names, self.is_category, *found)

    def __add__(self, other: "ColumnCounts") -> "ColumnCounts":
        sums = (Counter(a) + Counter(b) for a, b in zip(self.values, other.values, strict=True))
        ranked = [sorted(counts.items(), key=lambda item: (-item[1], item[0])) for counts in sums]
        dropped = [sum(n for _, n in items[MOST_VALUES:]) for items in ranked]
        return replace(
            self,
            rows=self.rows + other.rows,
            missing=self.missing + other.missing,
            values=tuple(dict(items[:MOST_VALUES]) for items in ranked),
            pooled=self.pooled + other.pooled + dropped,
        )

    def reordered(self, order: list[int]) -> "ColumnCounts":
        return ColumnCounts(
            tuple(self.names[j] for j in order),
            tuple(self.is_category[j] for j in order),
            self.rows,
            self.missing[order],
            tuple(self.values[j] for j in order),
            self.pooled[order],
        )
