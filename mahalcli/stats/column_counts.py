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
    values: tuple[dict[float, int], ...]  # by code, the commonest first. Empty for a number
    pooled: Array  # (J,): the rows whose value is not remembered
    texts: dict[float, str]  # of some of the codes

    @classmethod
    def empty(cls, names: tuple[str, ...], is_category: tuple[bool, ...]) -> "ColumnCounts":
        zeros = np.zeros(len(names), np.int64)
        return cls(names, is_category, 0, zeros, tuple({} for _ in names), zeros, {})

    def with_cells(self, cells: Array, texts: Mapping[float, str]) -> "ColumnCounts":
        """Counts these rows too. `texts` gives the text of each category code."""
        pairs = zip(cells.T, self.is_category, strict=True)
        values = tuple(value_counts(column) if is_category else {} for column, is_category in pairs)
        missing, pooled = np.isnan(cells).sum(axis=0), 0 * self.pooled
        return self + ColumnCounts(
            self.names, self.is_category, len(cells), missing, values, pooled, dict(texts)
        )

    def __add__(self, other: "ColumnCounts") -> "ColumnCounts":
        sums = (Counter(a) + Counter(b) for a, b in zip(self.values, other.values, strict=True))
        ranked = [sorted(counts.items(), key=lambda item: (-item[1], item[0])) for counts in sums]
        dropped = [sum(n for _, n in items[MOST_VALUES:]) for items in ranked]
        values = tuple(dict(items[:MOST_VALUES]) for items in ranked)
        texts = self.texts | other.texts
        return replace(
            self,
            rows=self.rows + other.rows,
            missing=self.missing + other.missing,
            values=values,
            pooled=self.pooled + other.pooled + dropped,
            texts={code: texts[code] for some in values for code in some if code in texts},
        )

    def reordered(self, order: list[int]) -> "ColumnCounts":
        return replace(
            self,
            names=tuple(self.names[j] for j in order),
            is_category=tuple(self.is_category[j] for j in order),
            missing=self.missing[order],
            values=tuple(self.values[j] for j in order),
            pooled=self.pooled[order],
        )


def value_counts(column: Array) -> dict[float, int]:
    """Counts how often each value occurs, without the gaps."""
    values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    return dict(zip(values.tolist(), counts.tolist(), strict=True))
