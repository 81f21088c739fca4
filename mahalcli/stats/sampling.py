"""A bounded, seeded sample of rows that does not depend on chunks, threads or workers."""

import math

import numpy as np

from mahalcli.arrays import Array


def lottery(numbers: Array, seed: int = 0) -> Array:
    """A uniform draw in [0, 1) for each row number, by the SplitMix64 hash."""
    state = (numbers.astype(np.uint64) + np.uint64(1 + (seed << 48))) * np.uint64(
        0x9E3779B97F4A7C15
    )
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state = (state ^ (state >> np.uint64(shift))) * np.uint64(multiplier)
    draws: Array = ((state ^ (state >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53
    return draws


class Sample:
    """Keeps the `size` rows with the lowest draws, or all rows if `size` is None."""

    def __init__(self, size: int | None, total: int | None = None) -> None:
        self._size = size
        # Knowing the total, skip at once the rows that have no real chance of being kept.
        self._bar = (size + 8 * math.sqrt(size) + 20) / total if size and total else 1.0
        self._pieces: list[tuple[Array, ...]] = []
        self._rows = 0

    def add(self, numbers: Array, *columns: Array) -> None:
        """Each column has a value, or a row of values, per row number."""
        kept = np.flatnonzero(lottery(numbers) < self._bar)
        if kept.size or not self._pieces:
            self._pieces.append((numbers[kept], *(column[kept] for column in columns)))
            self._rows += len(kept)
        if self._size is not None and self._rows > 1.25 * self._size + 100:
            self._pieces = [self.columns()]
            self._rows = self._size
            self._bar = float(lottery(self._pieces[0][0]).max(initial=0.0))

    def merge(self, other: "Sample") -> None:
        for piece in other._pieces:
            self.add(*piece)

    def columns(self) -> tuple[Array, ...]:
        """The kept row numbers and their columns, in row order. Empty if nothing was added."""
        if not self._pieces:
            return ()
        joined = [np.concatenate(column) for column in zip(*self._pieces, strict=True)]
        kept = np.argsort(lottery(joined[0]))[: self._size]
        kept = kept[np.argsort(joined[0][kept])]
        return tuple(column[kept] for column in joined)
