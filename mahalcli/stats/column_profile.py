"""Each column's distribution, and how far a batch's is from it."""

from math import log, sqrt
from typing import NamedTuple

import numpy as np

from mahalcli.arrays import Array, blocks

QUANTILES = 49
TIE = 1e-3  # of a column's spread: values this close to a quantile are that value, rounded
NOISE = 1e-6  # of the typical column's spread
HARMLESS = 0.03  # share of rows. Real splits of one data set differ by about this much
HARMLESS_THINNING = 0.5  # of the rows in which a column is not at its usual value
MEDIAN = QUANTILES - 1  # the edge just below it

PerColumn = Array | float
Limits = tuple[PerColumn, PerColumn]


class Profile(NamedTuple):
    # (D, 2·QUANTILES): just below and just above each quantile, so that ties count on both sides
    edges: Array
    shares: Array  # of rows below each edge

    @property
    def quantiles(self) -> Array:
        return np.asarray((self.edges[:, ::2] + self.edges[:, 1::2]) / 2)

    @property
    def ties(self) -> Array:
        """The share of rows at each column's median."""
        return np.asarray(self.shares[:, MEDIAN + 1] - self.shares[:, MEDIAN])

    def of(self, columns: Array) -> "Profile":
        """Of other rows' `sorted_columns`, at the same edges."""
        return Profile(self.edges, _shares_below(columns, self.edges))

    def without_ties(self) -> "Profile":
        ties = self.ties[:, None]
        tied_below = (self.shares - self.shares[:, [MEDIAN]]).clip(0, ties)
        return Profile(self.edges, (self.shares - tied_below) / np.maximum(1 - ties, 1e-12))

    @property
    def constant(self) -> Array:
        """Which columns had one value throughout, or varied a million times less than the rest."""
        constant: Array = self.shares[:, 1] - self.shares[:, 0] == 1
        return constant


def sorted_columns(rows: Array) -> Array:
    """(D, N), each ascending."""
    columns = np.empty(rows.shape[::-1], np.result_type(rows, np.float32))
    for block in blocks(len(rows), 256):  # several times faster than one transposing copy
        columns[:, block] = rows[block].T
    columns.sort(axis=1)
    return columns


def quantiles_of(columns: Array) -> Array:
    """Of `sorted_columns`: at 2%, 4% and so on."""
    places = np.arange(1, QUANTILES + 1) * columns.shape[1] // (QUANTILES + 1)
    return columns[:, places].astype(np.float64)


@np.errstate(all="ignore")
def profile_of(rows: Array) -> Profile:
    columns = sorted_columns(rows)
    quantiles = quantiles_of(columns).clip(-1e300, 1e300)
    spread = quantiles[:, -1:] - quantiles[:, :1]
    # Also allow for a float32 copy, and for columns that hold nothing but rounding noise.
    noise = NOISE * np.median(spread[spread > 0]) if spread.any() else 1e-30
    rounding = np.minimum(2e-7 * np.abs(quantiles), np.where(spread > 0, spread / 100, np.inf))
    margin = TIE * spread + rounding + noise
    edges = np.stack([quantiles - margin, quantiles + margin], axis=2).reshape(len(columns), -1)
    return Profile(edges, _shares_below(columns, edges))


def _shares_below(columns: Array, edges: Array) -> Array:
    counts = [column.searchsorted(at) for column, at in zip(columns, edges, strict=True)]
    return np.asarray(np.divide(counts, columns.shape[1]))


def limits(rows: PerColumn, profile_rows: PerColumn, tests: int, false_failures: float) -> Limits:
    """For the Kolmogorov-Smirnov and Kuiper distances, from their leading tail terms."""
    scale, exponent = np.sqrt(1 / rows + 1 / profile_rows), log(2 * tests / false_failures)
    smirnov = sqrt((exponent + log(2)) / 2)
    kuiper = sqrt((exponent + log(10 * smirnov**2)) / 2)
    return smirnov * scale + HARMLESS, kuiper * scale + 2 * HARMLESS


def departures(before: Profile, after: Profile, limits: Limits) -> Array:
    """Per column, the distance as a multiple of its limit.

    Kolmogorov-Smirnov sees a move best. Kuiper adds the gaps on both sides, and so sees a spread.
    """
    gaps = after.shares - before.shares
    above, below = gaps.max(axis=1, initial=0), (-gaps).max(axis=1, initial=0)
    found: Array = np.maximum(np.maximum(above, below) / limits[0], (above + below) / limits[1])
    return found


@np.errstate(all="ignore")
def rare_departures(
    before: Profile, after: Profile, profile_rows: int, rows: int, false_failures: float
) -> Array:
    """`departures` among the rows that are not at the median, and for having none left.

    A column that is zero in 95% of the rows can hardly move the distribution of all of them.
    """
    old, new, tests = (1 - before.ties) * profile_rows, (1 - after.ties) * rows, len(before.ties)
    bounds = limits(new, old, tests, false_failures)
    changed = departures(before.without_ties(), after.without_ties(), bounds)
    # -log of the chance that all such rows fell in the profile's sample, and none in this one.
    surprise = (1 - HARMLESS_THINNING) * old * log(1 + rows / profile_rows)
    return np.where(new > 0, changed, surprise / log(tests / false_failures)) * (before.ties > 0.5)
