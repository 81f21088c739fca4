"""Each column's distribution, and how far a batch's is from it."""

from math import log, sqrt
from typing import NamedTuple

import numpy as np

from mahalcli.arrays import FEWEST_BEHIND, ROUNDING, Array, blocks
from mahalcli.gaussian.whitening import share_one_unit, typical_deviation

QUANTILES = 49
TIE = 1e-3  # of a column's spread: values this close to a quantile are that value, rounded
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
        """Profiles other rows' `sorted_columns` at the same edges."""
        return Profile(self.edges, _shares_below(columns, self.edges))

    def simulated_rows(self, rows: int) -> Array:
        """Makes rows (N, D) in which each column is spread as it was, whatever the others hold."""
        ranks = (np.arange(rows) + 0.5) / rows
        values = np.repeat(self.quantiles, 2, axis=1)  # level between the edges of a tie
        columns = zip(np.sort(self.shares, axis=1), values, strict=True)
        return np.stack([np.interp(ranks, *column) for column in columns], axis=1)

    def without_ties(self) -> "Profile":
        ties = self.ties[:, None]
        tied_below = (self.shares - self.shares[:, [MEDIAN]]).clip(0, ties)
        return Profile(self.edges, (self.shares - tied_below) / np.maximum(1 - ties, 1e-12))

    @property
    def constant(self) -> Array:
        """Marks the columns that had one value throughout, up to rounding."""
        return np.asarray(self.shares[:, 1] - self.shares[:, 0] == 1)


def sorted_columns(rows: Array) -> Array:
    """Gives the columns (D, N), each ascending and with its missing values last."""
    columns = np.empty(rows.shape[::-1], np.result_type(rows, np.float32))
    for block in blocks(len(rows), 256):  # several times faster than one transposing copy
        columns[:, block] = rows[block].T
    columns.sort(axis=1)
    return columns


def present_counts(columns: Array) -> Array:
    """Counts the values that are not NaN in each of some `sorted_columns`."""
    counts = np.full(len(columns), columns.shape[1])
    has_gaps = np.isnan(columns[:, -1])
    counts[has_gaps] -= np.isnan(columns[has_gaps]).sum(axis=1)
    return counts


def quantiles_of(columns: Array) -> Array:
    """Gives the quantiles at 2%, 4% and so on of `sorted_columns`. An empty one gets zeros."""
    counts = present_counts(columns)
    places = np.arange(1, QUANTILES + 1) * counts[:, None] // (QUANTILES + 1)
    # Among few rows, the outermost quantiles would be the values of the strangest one.
    margin = np.minimum(FEWEST_BEHIND - 1, counts // 4)[:, None]
    places = places.clip(margin, np.maximum(counts[:, None] - 1 - margin, 0))
    quantiles = np.take_along_axis(columns, places, axis=1).astype(np.float64)
    quantiles[counts == 0] = 0
    # Where one value fills all the quantiles on a side, the few values beyond it would go unseen.
    # The outermost quantile then stands at their median.
    middle = quantiles[:, QUANTILES // 2]
    for j in np.flatnonzero((quantiles[:, 0] == middle) | (quantiles[:, -1] == middle)):
        values = columns[j, : counts[j]]
        for end, beyond in ((0, values[values < middle[j]]), (-1, values[values > middle[j]])):
            if quantiles[j, end] == middle[j] and len(beyond):
                quantiles[j, end] = beyond[len(beyond) // 2]
    return quantiles


def _noise(spread: Array) -> Array | float:
    """Gives the difference in each column that is too small to be more than rounding."""
    if not spread.any():
        return 1e-30
    if share_one_unit(spread.ravel()):
        return ROUNDING * typical_deviation(spread)
    return np.where(spread > 0, 0, ROUNDING * spread[spread > 0].min())


@np.errstate(all="ignore")
def profile_of(rows: Array) -> Profile:
    columns = sorted_columns(rows)
    quantiles = quantiles_of(columns).clip(-1e300, 1e300)
    spread = quantiles[:, -1:] - quantiles[:, :1]
    # A long tail must not make the values in the bulk count as one.
    nearest = np.full(quantiles.shape, np.inf)
    for other in quantiles.T[:, :, None]:
        np.minimum(nearest, np.abs(quantiles - other), out=nearest, where=quantiles != other)
    tie = np.minimum(TIE * spread, nearest / 4)
    # Also allow for a float32 copy.
    rounding = np.minimum(2e-7 * np.abs(quantiles), np.where(spread > 0, spread / 100, np.inf))
    margin = tie + rounding + _noise(spread)
    edges = np.stack([quantiles - margin, quantiles + margin], axis=2).reshape(len(columns), -1)
    return Profile(edges, _shares_below(columns, edges))


def _shares_below(columns: Array, edges: Array) -> Array:
    counts = [column.searchsorted(at) for column, at in zip(columns, edges, strict=True)]
    return np.asarray(np.divide(counts, np.maximum(present_counts(columns), 1)[:, None]))


def limits(rows: PerColumn, profile_rows: PerColumn, tests: int, false_failures: float) -> Limits:
    """Limits the Kolmogorov-Smirnov and Kuiper distances, by their leading tail terms."""
    scale, exponent = np.sqrt(1 / rows + 1 / profile_rows), log(2 * tests / false_failures)
    smirnov = sqrt((exponent + log(2)) / 2)
    kuiper = sqrt((exponent + log(10 * smirnov**2)) / 2)
    return smirnov * scale + HARMLESS, kuiper * scale + 2 * HARMLESS


def distances(before: Profile, after: Profile) -> tuple[Array, Array]:
    """Per column, the Kolmogorov-Smirnov distance and Kuiper's.

    The first sees a move best. The second adds the gaps on both sides, and so sees a spread.
    """
    gaps = after.shares - before.shares
    above, below = gaps.max(axis=1, initial=0), (-gaps).max(axis=1, initial=0)
    return np.maximum(above, below), above + below


@np.errstate(all="ignore")
def rare_departures(
    before: Profile, after: Profile, profile_rows: Array, rows: Array, false_failures: float
) -> Array:
    """Measures how the rows off each column's median changed, as a multiple of the limit.

    A column that is zero in 95% of the rows can hardly move the distribution of all of them.
    """
    old, new, tests = (1 - before.ties) * profile_rows, (1 - after.ties) * rows, len(before.ties)
    bounds = limits(new, old, tests, false_failures)
    shift, spread = distances(before.without_ties(), after.without_ties())
    changed = np.maximum(shift / bounds[0], spread / bounds[1])
    # -log of the chance that all such rows fell in the profile's sample, and none in this one.
    surprise = (1 - HARMLESS_THINNING) * old * np.log(1 + rows / profile_rows)
    return np.where(new > 0, changed, surprise / log(tests / false_failures)) * (before.ties > 0.5)
