"""From a table's cells, with their categories and gaps, to the numbers that the model works on.

A table's row is an array with a value per column: a number, a category's code, or NaN for a gap.
"""

import unicodedata
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate

import numpy as np

from mahalcli.arrays import Array
from mahalcli.gaussian.conditional import fill_gaps, patterns_of
from mahalcli.schema import category_code
from mahalcli.stats.column_counts import ColumnCounts

# The share of ordinary rows that may be flagged for a rare gap or a new value, over all columns.
RARE_EVENTS = 0.01
ROUNDING = 1e-6  # of a constant column's value: a float32 copy differs by less
FARTHEST = 1e100  # deviations. Anything further would overflow when it is squared


@dataclass(frozen=True, eq=False)
class Encoding:
    """Numbers are standardised. A category becomes an indicator per common value, and one more."""

    common: tuple[tuple[str, ...] | None, ...]  # a category's common values; None for a number
    centres: Array  # (J,)
    units: Array  # (J,), 0 for a category and for a number that never varied

    @cached_property
    def is_category(self) -> Array:
        return np.array([values is not None for values in self.common])

    @cached_property
    def spans(self) -> list[slice]:
        """Of each column among the encoded ones."""
        widths = [1 if values is None else len(values) + 1 for values in self.common]
        return [slice(end - n, end) for end, n in zip(accumulate(widths), widths, strict=True)]

    @cached_property
    def number_places(self) -> Array:
        return np.array([span.start for span in self.spans])[~self.is_category]

    @cached_property
    def codes(self) -> dict[int, Array]:
        """Of each category's common values."""
        pairs = ((j, values) for j, values in enumerate(self.common) if values is not None)
        return {j: np.array([*map(category_code, values)], np.float64) for j, values in pairs}

    def indicators(self, column: int, cells: Array) -> Array:
        """Which of the column's indicators each cell sets. Rarer values share the last."""
        order = np.argsort(codes := np.append(self.codes[column], np.inf))
        found = order[codes[order].searchsorted(cells).clip(max=len(codes) - 1)]
        return np.where(codes[found] == cells, found, len(codes) - 1)

    @np.errstate(all="ignore")
    def __call__(self, cells: Array) -> Array:
        """(N, D), with NaN for the gaps."""
        encoded, numbers = np.zeros((len(cells), self.spans[-1].stop)), ~self.is_category
        units = self.units[numbers]
        standard = (cells[:, numbers] - self.centres[numbers]) / units
        encoded[:, self.number_places] = np.where(units > 0, standard.clip(-FARTHEST, FARTHEST), 0)
        for j in self.codes:
            block = encoded[:, self.spans[j]]
            block[np.arange(len(cells)), self.indicators(j, cells[:, j])] = 1
            block[np.isnan(cells[:, j])] = np.nan
        return encoded


@dataclass(frozen=True, eq=False)
class TableModel:
    counts: ColumnCounts  # over all the training rows
    encoding: Encoding
    # One Gaussian over the encoded rows, which fills the gaps and says what a cell should be.
    mean: Array
    covariance: Array
    usual_surprise: Array = field(default_factory=lambda: np.empty((0, 0)))  # (rows, J), signed
    # Rows with a filled gap score differently. Offsets bring them level with the complete ones:
    # one for each common pattern of gaps, and a last one for all other patterns.
    gap_patterns: Array = field(default_factory=lambda: np.empty((0, 0), bool))
    gap_offsets: Array = field(default_factory=lambda: np.zeros(1))
    penalty: float = 0.0  # off the score, for each cell that is `unheard_of`

    @property
    def names(self) -> tuple[str, ...]:
        return self.counts.names

    @property
    def is_category(self) -> Array:
        return self.encoding.is_category

    @property
    def rows(self) -> int:
        return self.counts.rows

    @property
    def missing(self) -> Array:
        return self.counts.missing

    @property
    def values(self) -> tuple[dict[str, int], ...]:
        return self.counts.values

    @property
    def named_values(self) -> frozenset[tuple[str, str]]:
        """The (column, value) of every known value of a category."""
        columns = zip(self.names, self.values, strict=True)
        return frozenset((name, value) for name, values in columns for value in values)

    @property
    def pooled(self) -> Array:
        return self.counts.pooled

    @cached_property
    def precision(self) -> Array:
        return np.linalg.inv(self.covariance)

    @cached_property
    def code_texts(self) -> dict[float, str]:
        return {category_code(text): text for values in self.values for text in values}

    def encode(self, cells: Array) -> Array:
        """(N, D), with each gap filled by what the rest of its row suggests."""
        encoded = self.encoding(cells)
        if (gappy := np.flatnonzero(np.isnan(cells).any(axis=1))).size:
            encoded[gappy] = fill_gaps(encoded[gappy] - self.mean, self.precision) + self.mean
        return encoded

    @cached_property
    def _known_codes(self) -> dict[tuple[int, bool], Array]:
        return {
            (j, left_out): np.array([category_code(t) for t, n in values.items() if n > left_out])
            for j, values in enumerate(self.values)
            for left_out in (False, True)
            if self.is_category[j]
        }

    def unseen(self, cells: Array, left_out: bool = False) -> Array:
        """(N, J): the values that training never saw. A training row does not vouch for itself."""
        unseen = np.zeros(cells.shape, bool)
        for j in self.encoding.codes:
            unseen[:, j] = ~np.isin(cells[:, j], self._known_codes[j, left_out])
        constant = np.flatnonzero(~self.is_category & (self.encoding.units == 0))
        usual = self.encoding.centres[constant]
        unseen[:, constant] = np.abs(cells[:, constant] - usual) > ROUNDING * np.abs(usual)
        return unseen & ~np.isnan(cells)

    @cached_property
    def _new_rows(self) -> Array:
        """How many training rows had a value that no other had: Good and Turing's estimate."""
        singles = [sum(n == 1 for n in values.values()) for values in self.values]
        return np.asarray(singles + self.pooled)

    def unheard_of(self, cells: Array, left_out: bool = False) -> Array:
        """(N, J): gaps and new values, in columns where those are too rare to be ordinary."""
        most = RARE_EVENTS / len(self.names) * self.rows + left_out
        gaps = np.isnan(cells) & (self.missing <= most)
        # A stray value or two in a small table do not make new values usual.
        found: Array = gaps | self.unseen(cells, left_out) & (self._new_rows <= max(most, 2))
        return found

    def adjustments(self, cells: Array, left_out: bool = False) -> Array:
        """What the gaps and new values of each row add to its score."""
        change: Array = -self.penalty * self.unheard_of(cells, left_out).sum(axis=1)
        places = {pattern.tobytes(): index for index, pattern in enumerate(self.gap_patterns)}
        for pattern, rows in patterns_of(np.isnan(cells)):
            change[rows] += self.gap_offsets[places.get(pattern.tobytes(), -1)]
        return change

    @cached_property
    def _by_plain_text(self) -> list[dict[str, str]]:
        return [{_plain(text): text for text in reversed(values)} for values in self.values]

    def lookalike(self, column: int, text: str) -> str | None:
        """The known value that differs from this one only in case, spaces or Unicode form."""
        known = self._by_plain_text[column].get(_plain(text))
        return None if known == text else known


def _plain(text: str) -> str:
    return "".join(unicodedata.normalize("NFKC", text).casefold().split())
