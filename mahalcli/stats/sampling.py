"""A bounded, seeded sample of rows that does not depend on chunks, threads or workers."""

import math
from typing import NamedTuple

import numpy as np

from mahalcli.arrays import Array, members_of

SAMPLED_ROWS = 10_000  # in a sample from which something is learnt
PROBED_ROWS = 200  # in a quick look at some rows
HISTOGRAM_ROWS = 20_000  # scores that are sampled for a picture of them


class Rows(NamedTuple):
    numbers: Array  # across all inputs
    features: Array  # as they were read
    labels: Array  # class indices

    def select(self, which: Array | slice) -> "Rows":
        return Rows(self.numbers[which], self.features[which], self.labels[which])

    @staticmethod
    def join(parts: "list[Rows]") -> "Rows":
        return parts[0] if len(parts) == 1 else Rows(*map(np.concatenate, zip(*parts, strict=True)))

    def sample(self, size: int) -> "Rows":
        """Keeps the rows that a `Sample` of this size would keep."""
        return self.select(self.sampled(size))

    def sampled(self, size: int, each: int = 0) -> Array | slice:
        """Gives a sample's positions, after first taking up to `each` rows of every class."""
        if len(self.numbers) <= size:
            return slice(None)
        draws, classes = sampling_priority(self.numbers), members_of(self.labels) if each else []
        for members in classes:
            most = min(each, size // 2 // len(classes))
            draws[members[np.argsort(draws[members])[:most]]] -= 1
        kept = np.argsort(draws, kind="stable")[:size]
        return kept[np.argsort(self.numbers[kept], kind="stable")]

    def redrawn(self, seed: int) -> "Rows":
        """Deals the row numbers, and so the draws, out anew.

        Separate fits all count from 0, and would each give the rows at the same few positions.
        """
        return self._replace(
            numbers=self.numbers[np.argsort(sampling_priority(self.numbers + seed))]
        )


def hashed(numbers: Array, seed: int = 0) -> Array:
    """The SplitMix64 hash."""
    state = (numbers.astype(np.uint64) + np.uint64(1 + (seed << 48))) * np.uint64(
        0x9E3779B97F4A7C15
    )
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state = (state ^ (state >> np.uint64(shift))) * np.uint64(multiplier)
    return np.asarray(state ^ (state >> np.uint64(31)))


def sampling_priority(numbers: Array, seed: int = 0) -> Array:
    """A uniform draw in [0, 1) for each row number."""
    return (hashed(numbers, seed) >> np.uint64(11)) * 2.0**-53


def drawn(numbers: Array, size: int | None) -> Array:
    """The positions of the `size` row numbers with the lowest draws, in row order."""
    kept = np.argsort(sampling_priority(numbers), kind="stable")[:size]
    return kept[np.argsort(numbers[kept], kind="stable")]


class Sample:
    """Keeps the `size` rows with the lowest draws, or all rows if `size` is None."""

    def __init__(self, size: int | None, total: int | None = None) -> None:
        self._size = size
        # Knowing the total, skip at once the rows that have no real chance of being kept.
        self._bar = (size + 8 * math.sqrt(size) + 20) / total if size and total else 1.0
        self._pieces: list[tuple[Array, ...]] = []
        self._rows = 0

    def candidates(self, numbers: Array) -> Array:
        """The positions of the rows that `add` would not pass over."""
        return np.flatnonzero(sampling_priority(numbers) < self._bar)

    def add(self, numbers: Array, *columns: Array) -> None:
        """Each column has a value, or a row of values, per row number."""
        kept = self.candidates(numbers)
        if kept.size or not self._pieces:
            self._pieces.append((numbers[kept], *(column[kept] for column in columns)))
            self._rows += len(kept)
        if self._size is not None and self._rows > 1.25 * self._size + 100:
            self._pieces = [self.columns()]
            self._rows = self._size
            self._bar = float(sampling_priority(self._pieces[0][0]).max(initial=0.0))

    def __add__(self, other: "Sample") -> "Sample":
        both = Sample(self._size)
        for part in self, other:
            both.merge(part)
        return both

    def merge(self, other: "Sample") -> None:
        for piece in other._pieces:
            self.add(*piece)

    def columns(self) -> tuple[Array, ...]:
        """The kept row numbers and their columns, in row order. Empty if nothing was added."""
        if not self._pieces:
            return ()
        columns = list(zip(*self._pieces, strict=True))
        kept = drawn(np.concatenate(columns[0]), self._size)
        return tuple(np.concatenate(column)[kept] for column in columns)
