"""What a model knows of a table: its coding, how to fill its gaps, and what is unheard of."""

import json
import unicodedata
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from mahalcli.arrays import ROUNDING, Array
from mahalcli.gaussian.conditional import fill_gaps, patterns_of
from mahalcli.model.coding import Coding
from mahalcli.model.saved import Arrays, Saved
from mahalcli.stats.column_counts import ColumnCounts

# The share of ordinary rows that may be flagged for a rare gap or a new value, over all columns.
RARE_EVENTS = 0.01


@dataclass(frozen=True, eq=False)
class TableModel:
    counts: ColumnCounts  # over all the training rows
    coding: Coding
    # One Gaussian over the encoded rows, which fills the gaps and says what a cell should be.
    mean: Array
    covariance: Array
    never_negative: Array  # (J,)
    most_gaps: int  # in an ordinary row
    # Rows with a filled gap score differently. Offsets bring them level with the complete ones:
    # one for each common pattern of gaps, and a last one for all other patterns.
    gap_patterns: Array = field(default_factory=lambda: np.empty((0, 0), bool))
    gap_offsets: Array = field(default_factory=lambda: np.zeros(1))
    penalty: float = 0.0  # off the score, for each cell that is `unheard_of`
    # Under (column, code), each value that `update` added. Nothing tells how common it should be.
    # Its few rows lie further apart than the others, and get this offset to bring them level.
    taught: dict[tuple[str, float], float] = field(default_factory=dict)

    @property
    def names(self) -> tuple[str, ...]:
        return self.counts.names

    @property
    def is_category(self) -> Array:
        return self.coding.is_category

    @property
    def known_values(self) -> frozenset[tuple[str, float]]:
        columns = zip(self.names, self.counts.values, strict=True)
        return frozenset((name, code) for name, codes in columns for code in codes)

    @cached_property
    def precision(self) -> Array:
        return np.linalg.inv(self.covariance)

    def encode(self, cells: Array) -> Array:
        """Encodes the cells as rows (N, D), and fills each gap from the rest of its row."""
        encoded = self.coding(cells)
        if (gappy := np.flatnonzero(np.isnan(cells).any(axis=1))).size:
            encoded[gappy] = fill_gaps(encoded[gappy] - self.mean, self.precision) + self.mean
        return encoded

    @cached_property
    def _known_codes(self) -> dict[tuple[int, bool], Array]:
        """The codes that training had, ascending and ended by infinity."""
        return {
            (j, left_out): np.sort([np.inf, *(code for code, n in values.items() if n > left_out)])
            for j, values in enumerate(self.counts.values)
            for left_out in (False, True)
            if self.is_category[j]
        }

    def unseen(self, cells: Array, left_out: bool = False) -> Array:
        """Marks the values that training never saw. A training row cannot vouch for itself."""
        unseen = np.zeros(cells.shape, bool)
        for j in self.coding.codes:
            known = self._known_codes[j, left_out]
            unseen[:, j] = known.take(known.searchsorted(cells[:, j]), mode="clip") != cells[:, j]
        if (constant := np.flatnonzero(~self.is_category & (self.coding.units == 0))).size:
            usual = self.coding.centres[constant]
            unseen[:, constant] = np.abs(cells[:, constant] - usual) > ROUNDING * np.abs(usual)
        return unseen & ~np.isnan(cells)

    @cached_property
    def new_rows(self) -> Array:
        """How many training rows had a value that no other had: Good and Turing's estimate."""
        singles = [sum(n == 1 for n in values.values()) for values in self.counts.values]
        return np.asarray(singles + self.counts.pooled)

    def unheard_of(self, cells: Array, left_out: bool = False) -> Array:
        """Marks gaps and new values, in columns where those are too rare to be ordinary."""
        most = RARE_EVENTS / len(self.names) * self.counts.rows + left_out
        gaps = np.isnan(cells) & (self.counts.missing <= most)
        # A stray value or two in a small table do not make new values usual.
        return np.asarray(gaps | self.unseen(cells, left_out) & (self.new_rows <= max(most, 2)))

    def adjustments(self, cells: Array, left_out: bool = False) -> Array:
        """What the gaps and new values of each row add to its score."""
        gaps = np.isnan(cells)
        # With its gaps filled, a nearly empty row is the most ordinary one of all.
        events = self.unheard_of(cells, left_out).sum(axis=1) + (gaps.sum(axis=1) > self.most_gaps)
        change: Array = -self.penalty * events
        for pattern, rows in patterns_of(gaps):
            change[rows] += self.gap_offsets[self._pattern_places.get(pattern.tobytes(), -1)]
        offsets = np.zeros(len(cells))
        for (column, code), offset in self.taught.items():
            offsets = np.maximum(offsets, offset * (cells[:, self.names.index(column)] == code))
        return change + offsets

    @cached_property
    def _pattern_places(self) -> dict[bytes, int]:
        return {pattern.tobytes(): index for index, pattern in enumerate(self.gap_patterns)}

    @cached_property
    def _by_plain_text(self) -> list[dict[str, str]]:
        texts = self.counts.texts
        return [
            {_plain(texts[code]): texts[code] for code in reversed(values) if code in texts}
            for values in self.counts.values
        ]

    def lookalike(self, column: int, text: str) -> str | None:
        """The known value that differs from this one only in case, spaces or Unicode form."""
        known = self._by_plain_text[column].get(_plain(text))
        return None if known == text else known

    def to_arrays(self) -> Arrays:
        counts, coding = self.counts, self.coding
        columns = [
            {
                "name": name,
                "missing": int(counts.missing[j]),
                "values": [(c, n, counts.texts.get(c)) for c, n in counts.values[j].items()],
                "pooled": int(counts.pooled[j]),
                "common": coding.common[j],
                "centre": float(coding.centres[j]),
                "unit": float(coding.units[j]),
                "never_negative": bool(self.never_negative[j]),
            }
            for j, name in enumerate(counts.names)
        ]
        # JSON keeps any text whole, where NumPy's strings would drop a final NUL.
        taught = sorted((*value, offset) for value, offset in self.taught.items())
        about = {"rows": counts.rows, "most_gaps": self.most_gaps, "taught": taught}
        keys = "mean", "covariance", "gap_patterns", "gap_offsets", "penalty"
        arrays = {f"table_{key}": getattr(self, key) for key in keys}
        return arrays | {"table_columns": json.dumps(about | {"columns": columns})}

    @classmethod
    def from_arrays(cls, saved: Saved, dim: int) -> "TableModel":
        """Loads the model of a table that has `dim` columns once it is encoded."""
        patterns = saved.get("table_gap_patterns", "b", (None, None))
        with saved.parsing("table_columns") as stored:
            of = {key: [each[key] for each in stored["columns"]] for key in stored["columns"][0]}
            common = tuple(None if codes is None else tuple(codes) for codes in of["common"])
            coding = Coding(common, np.array(of["centre"], float), np.array(of["unit"], float))
            if coding.width != dim:
                raise ValueError("it does not match 'means'")
            counts = ColumnCounts(
                tuple(of["name"]),
                tuple(coding.is_category.tolist()),
                int(stored["rows"]),
                np.array(of["missing"], int),
                tuple({code: n for code, n, _ in values} for values in of["values"]),
                np.array(of["pooled"], int),
                {code: text for values in of["values"] for code, _, text in values if text},
            )
            return cls(
                counts,
                coding,
                saved.get("table_mean", "f", (dim,)),
                saved.get("table_covariance", "f", (dim, dim)),
                np.array(of["never_negative"], bool),
                int(stored["most_gaps"]),
                patterns,
                saved.get("table_gap_offsets", "f", (len(patterns) + 1,)),
                saved.scalar("table_penalty", "f"),
                {(str(name), float(code)): float(lift) for name, code, lift in stored["taught"]},
            )


def _plain(text: str) -> str:
    return "".join(unicodedata.normalize("NFKC", text).casefold().split())
