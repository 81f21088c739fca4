"""A table's cells as numbers. A cell is a number, a category's code, or NaN for a gap."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np

from mahalcli.arrays import Array

FARTHEST = 1e100  # deviations. Anything further would overflow when it is squared


@dataclass(frozen=True, eq=False)
class Coding:
    """Numbers are standardised. A category becomes an indicator per common value, and one more."""

    common: tuple[tuple[float, ...] | None, ...]  # the codes of those values; None for a number
    centres: Array  # (J,)
    units: Array  # (J,), 0 for a category and for a number that never varied

    @cached_property
    def is_category(self) -> Array:
        return np.array([values is not None for values in self.common])

    @cached_property
    def spans(self) -> list[slice]:
        """The place of each column among the encoded ones."""
        widths = [1 if values is None else len(values) + 1 for values in self.common]
        return [slice(end - n, end) for end, n in zip(accumulate(widths), widths, strict=True)]

    @property
    def width(self) -> int:
        return int(self.spans[-1].stop)

    @cached_property
    def number_places(self) -> Array:
        return np.array([span.start for span in self.spans])[~self.is_category]

    @cached_property
    def codes(self) -> dict[int, Array]:
        """The codes of each category's common values."""
        return {j: np.array(codes) for j, codes in enumerate(self.common) if codes is not None}

    @cached_property
    def _lookups(self) -> dict[int, tuple[Array, Array]]:
        ended = {j: np.append(codes, np.inf) for j, codes in self.codes.items()}
        return {j: (np.sort(codes), np.argsort(codes)) for j, codes in ended.items()}

    def indicators(self, column: int, cells: Array) -> Array:
        """Gives the indicator that each cell sets. Rarer values share the last one."""
        ascending, order = self._lookups[column]
        places = np.minimum(ascending.searchsorted(cells), len(order) - 1)
        return np.where(ascending[places] == cells, order[places], len(order) - 1)

    @np.errstate(all="ignore")
    def __call__(self, cells: Array) -> Array:
        """Encodes the cells as rows (N, D), with NaN for the gaps."""
        encoded, numbers = np.zeros((len(cells), self.width)), ~self.is_category
        units = self.units[numbers]
        standard = (cells[:, numbers] - self.centres[numbers]) / units
        encoded[:, self.number_places] = np.where(units > 0, standard.clip(-FARTHEST, FARTHEST), 0)
        for j in self.codes:
            block = encoded[:, self.spans[j]]
            block[np.arange(len(cells)), self.indicators(j, cells[:, j])] = 1
            block[np.isnan(cells[:, j])] = np.nan
        return encoded

    @np.errstate(all="ignore")
    def map_to(self, other: "Coding", order: list[int]) -> tuple[Array, Array]:
        """The matrix and offset that turn these encoded rows into the other's.

        The other's column k is column `order[k]` here.
        """
        matrix, offset = np.zeros((self.width, other.width)), np.zeros(other.width)
        for k, j in enumerate(order):
            ours, theirs = self.spans[j], other.spans[k]
            if j in self.codes:
                targets = other.indicators(k, np.append(self.codes[j], np.nan))
                matrix[np.arange(ours.start, ours.stop), theirs.start + targets] = 1
            elif other.units[k] > 0:
                matrix[ours, theirs] = self.units[j] / other.units[k]
                offset[theirs] = (self.centres[j] - other.centres[k]) / other.units[k]
        return matrix, np.nan_to_num(offset)
