"""Telling equal rows by their hashes, and how many of them chance explains."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, reduce
from math import expm1, log1p, sqrt

import numpy as np

from mahalcli.arrays import Array
from mahalcli.stats.sampling import hashed

SEEN_HASHES = 2048  # of a column's values in all earlier batches


@cache
def _multipliers(dim: int) -> Array:
    return hashed(np.arange(dim)) | np.uint64(1)


@np.errstate(all="ignore")
def row_hashes(rows: Array) -> Array:
    """Hashes the values as float32, so that a copy as float64 or as text has the same hash.

    Model files hold these, so the function must never change.
    """
    words = np.add(rows, 0, dtype=np.float32, order="C").view(np.uint32)  # adding 0 clears -0.0
    return _hash_words(words)


def exact_hashes(rows: Array) -> Array:
    """Hashes each row's values as float64."""
    return _hash_words(np.add(rows, 0, dtype=np.float64, order="C").view(np.uint32))


def hashes_together(hashes: Iterable[Array]) -> Array:
    """Combines the hashes of some columns, in this order, into one for each row."""
    return reduce(lambda first, second: hashed(first) + second, hashes)


def _hash_words(words: Array) -> Array:
    return hashed(np.einsum("ij,j->i", words, _multipliers(words.shape[1])))


def distinct_rows(rows: Array) -> tuple[Array, Array]:
    """The position of each distinct row's first copy, ascending, and its number of copies."""
    _, firsts, copies = np.unique(exact_hashes(rows), return_index=True, return_counts=True)
    order = np.argsort(firsts)
    return firsts[order], copies[order]


def occurrences(hashes: Array) -> Array:
    """Counts, at index k, the distinct rows that occur exactly k times."""
    return np.bincount(np.unique(hashes, return_counts=True)[1], minlength=3)


def expected_distinct(occurring: Array, rows: int) -> float:
    """Estimates the distinct rows among so many, from a sample's `occurrences`. It errs low."""
    times = np.arange(len(occurring))
    sampled = int(times @ occurring)
    if rows <= sampled:  # thinning the sample: a row survives if any of its copies does
        return float(occurring @ (1 - (1 - rows / sampled) ** times))
    once, twice = int(occurring[1]), int(occurring[2])
    if not once:
        return float(occurring.sum())
    # Chao's (1984) lower bound on the rows not yet seen, with the pairs at their upper limit.
    unseen = once**2 / (2 * (twice + 3 * sqrt(twice) + 3))
    found = -expm1((rows - sampled) * log1p(-once / (sampled * unseen + once)))
    return float(occurring.sum()) + unseen * found


@dataclass(frozen=True, eq=False)
class Distinct:
    """The lowest hashes seen: a uniform sample of the distinct rows, in flat memory."""

    hashes: Array  # ascending
    counts: Array
    first: Array  # row numbers
    last: Array

    @classmethod
    def of(cls, hashes: Array, numbers: Array) -> "Distinct":
        return cls(hashes, np.ones(len(hashes), int), numbers, numbers)._folded()

    def __add__(self, other: "Distinct") -> "Distinct":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Distinct(*map(np.concatenate, pairs))._folded()

    def _folded(self) -> "Distinct":
        if not len(self.hashes):
            return self
        order = np.argsort(self.hashes, kind="stable")
        hashes, starts = np.unique(self.hashes[order], return_index=True)
        folds = (np.add, self.counts), (np.minimum, self.first), (np.maximum, self.last)
        folded = [hashes, *(fold.reduceat(values[order], starts) for fold, values in folds)]
        return Distinct(*folded)

    def lowest(self, size: int) -> "Distinct":
        return Distinct(*(values[:size].copy() for values in vars(self).values()))

    def share_among(self, seen: Array) -> tuple[float, float]:
        """The share of rows whose value is among these lowest hashes, and the values compared."""
        compared = self.hashes <= seen[-1] if len(seen) >= SEEN_HASHES else self.counts > 0
        if not (rows := self.counts[compared]).size:
            return np.nan, 1.0
        share = rows[np.isin(self.hashes[compared], seen)].sum() / rows.sum()
        return float(share), float(rows.sum() ** 2 / (rows**2).sum())

    @property
    def repeats(self) -> float:
        """The share of rows that repeat an earlier one. All copies of a row are kept, or none."""
        return float(1 - len(self.counts) / self.counts.sum()) if len(self.counts) else 0.0

    def example(self, first_row: int) -> str:
        commonest = np.lexsort((self.first, -self.counts))[0]
        later, earlier = (rows[commonest] - first_row for rows in (self.last, self.first))
        return f"row {later} repeats row {earlier}"

    def estimate(self, size: int) -> float:
        """Estimates the distinct values. The k-th lowest of n hashes lies k/n of the way up."""
        if len(self.hashes) < size:
            return len(self.hashes)
        return (size - 1) * 2.0**64 / float(self.hashes[size - 1])
