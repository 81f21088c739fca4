"""A fit on the ordinary core of a dirty sample, which judges no row that it contains."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from mahalcli.arrays import EMBEDDING_COLUMNS, Array, block_rows, blocks, members_of
from mahalcli.errors import MahalError, counted, warn
from mahalcli.gaussian.moments import Moments
from mahalcli.gaussian.whitening import DEAD_COLUMN, live_columns, typical_deviation
from mahalcli.model.calibration import Calibration, Records
from mahalcli.model.coding import Coding
from mahalcli.model.detector import Detector
from mahalcli.model.reference import Reference, Stored
from mahalcli.model.scorer import Measured
from mahalcli.model.settings import Settings
from mahalcli.model.space import space_of
from mahalcli.stats.column_counts import ColumnCounts
from mahalcli.stats.nearest import NearestIndex
from mahalcli.stats.repeats import exact_hashes
from mahalcli.stats.sampling import Rows, hashed
from mahalcli.training.clusters import ROWS_EACH, automatic_count, find_clusters
from mahalcli.training.covariance import Estimate, estimate
from mahalcli.training.self_calibration import (
    check_leave_one_out,
    measure_left_out,
    with_adjusted_scores,
    with_term_scales,
)
from mahalcli.training.tables import SPARSE_SHARE, coding_of, estimate_table, fit_table
from mahalcli.training.totals import Summary, check_finite, one_class_error

TRIMMED = 0.3  # of each class is left out of the fit, so that many outliers cannot hide each other
ROUNDS = 2
# Clusters at the edge would go whole, so with clusters less is trimmed, and more often.
WITH_CLUSTERS = 0.06, 5
# A table's neighbours allow for sparse regions, so it too needs less trimming. What is trimmed is
# judged by the distance that takes in this share of the rows, and so sees a clump of outliers.
TABLE_TRIMMED, TABLE_SHARE = 0.1, 0.05
# Taxi trips with a toll are all far from the other trips, yet they are no outliers. So of the rows
# that share such a trait, only this share is trimmed, if they are this many and 1% of the table.
MINORITY_TRIMMED, MINORITY_ROWS = 0.5, 20
# Clusters fitted to the same rows have absorbed much of their spread, and unevenly.
CLUSTER_SHRINKAGE = 0.5
FEWEST_ROWS = 10
NEIGHBOUR_ROWS = 5000
FAR_OFF = 3  # times the typical row's or class's distance from the middle of all rows
GROSS_TIMES_QUANTILE = 6  # a column's 90% quantile of deviation: about ten standard deviations


@dataclass(frozen=True, eq=False)
class CoreFit:
    fitted: Estimate
    moments: Moments
    rows: Rows  # in the fit, with their hashes as their numbers, ascending

    def measure(self, rows: Array, epsilon: float, per_class: bool = False) -> Measured:
        """Rows of the core are left out of it, one at a time, and so are their copies."""
        detector, core = self.fitted.detector, self.rows
        measured, hashes = detector.measure(rows, epsilon, per_class), exact_hashes(rows)
        places = np.minimum(core.numbers.searchsorted(hashes), len(core.numbers) - 1)
        inside = core.numbers[places] == hashes
        own = Rows(hashes[inside], rows[inside], core.labels[places[inside]])
        without = measure_left_out(self.fitted, self.moments, own, per_class)
        measured.nearest[inside], measured.distance[inside] = without.nearest, without.distance
        measured.terms[: len(without.terms), inside] = without.terms
        if measured.distances is not None:
            measured.distances[inside] = without.distances
        if detector.table:
            return measured._replace(adjustment=detector.table.adjustments(rows, left_out=True))
        return measured

    def measure_all(self, rows: Array, epsilon: float) -> Measured:
        spans = blocks(len(rows), block_rows(len(self.moments.scatter), len(self.moments.counts)))
        parts = [self.measure(rows[span], epsilon)[:4] for span in spans]
        return Measured(*(np.hstack(values) for values in zip(*parts, strict=True)))

    def with_detector(self, detector: Detector) -> "CoreFit":
        return replace(self, fitted=self.fitted._replace(detector=detector))


def fit_core(summary: Summary, settings: Settings, epsilon: float) -> CoreFit:
    """Fits on the ordinary rows of the summary's sample, and ranks all of them by that."""
    name, sample = summary.name, summary.sample
    # Copies of a row count once, or they would vouch for each other and share one middling rank.
    all_hashes = exact_hashes(sample.features)
    hashes, firsts, copies = np.unique(all_hashes, return_index=True, return_counts=True)
    distinct = summary._replace(sample=sample.select(firsts)._replace(numbers=hashes))
    if len(hashes) < (3 if settings.table and len(all_hashes) >= FEWEST_ROWS else FEWEST_ROWS):
        raise MahalError(
            f"{name}: {counted(len(hashes), 'distinct row')} cannot show what is ordinary.",
            f"Give at least {FEWEST_ROWS}, and preferably hundreds.",
        )
    if summary.column_counts:
        fit = _fit_table(distinct, summary.column_counts, sample.features, settings)
    else:
        fit = _fit_trimmed(distinct, settings, epsilon)
    if settings.neighbours:
        fit = _with_neighbours(fit, sample.select(np.isin(all_hashes, fit.rows.numbers)))
    rows = distinct.sample.features
    measured = fit.measure_all(rows, epsilon)
    # The terms are standardised on the core, where the outliers cannot widen them.
    in_core = measured.terms[:, np.isin(hashes, fit.rows.numbers)]
    detector = with_term_scales(fit.fitted.detector, in_core)
    detector, scores = with_adjusted_scores(detector, measured, rows)
    return fit.with_detector(replace(detector, calibration=_ranks(measured, scores, copies)))


def _with_neighbours(fit: CoreFit, core: Rows) -> CoreFit:
    """Adds the core's rows themselves as the prototypes, since nothing is saved."""
    detector = fit.fitted.detector
    # Drawn by their values, so that the order of the rows does not matter.
    draws = hashed(exact_hashes(core.features))
    kept = draws <= np.sort(draws)[:NEIGHBOUR_ROWS][-1]
    space = space_of(fit.moments, detector.settings, detector.gaussian.shrinkage)
    stored = Stored(core.select(kept), NEIGHBOUR_ROWS)
    reference = Reference.of_stored(detector.settings, space, stored, detector.prepare)
    return fit.with_detector(replace(detector, reference=reference))


def _ranks(measured: Measured, scores: Array, copies: Array) -> Calibration:
    """The calibration by which each row's p-value is its rank among the others."""
    # Among few distinct rows, a few outliers would be over alpha of them. There copies do count,
    # though no row for more than 1%, or a repeated outlier could not be flagged.
    most = max(copies.sum() // 100, 1) if 2 * len(copies) < copies.sum() else 1
    order = np.argsort(scores)
    # A row's own score must not count: drop the lowest, which every row but that one lies above,
    # and nudge the rest clear of rounding.
    order = np.repeat(order, np.minimum(copies[order], most))[1:]
    nudged = scores[order] - 1e-9 * np.abs(scores[order]) * (scores[order] > -1e300)
    records = Records(
        nudged, measured.distance[order], np.zeros(len(order)), measured.nearest[order]
    )
    return Calibration(records, "leave-one-out")


def _fit_trimmed(summary: Summary, settings: Settings, epsilon: float) -> CoreFit:
    """Fit on the least odd rows, judge all of them by that, and fit again."""
    name, classes, _, sample, _ = summary
    trimmed, rounds = WITH_CLUSTERS if settings.clusters else (TRIMMED, ROUNDS)
    plainly, units = _plain_oddness(settings.prepare(sample.features), sample.labels)
    strays = _strays(sample, settings)
    core = _ordinary(plainly, sample.labels, trimmed)
    for remaining in reversed(range(rounds)):
        rows = sample.select(core[~strays[core]])
        if settings.clusters:
            rows = _clustered(rows, settings)
            classes = np.arange(rows.labels.max() + 1)
        ordinary = Summary.of(name, classes, rows, settings.prepare(rows.features))
        fit = _fit(ordinary, settings, epsilon, units)
        if not remaining:
            break
        oddness = fit.measure_all(sample.features, epsilon).distance
        if not settings.clusters:  # a row that is odd by either measure stays out
            oddness = np.maximum(oddness.argsort().argsort(), plainly.argsort().argsort())
        core = _ordinary(oddness, sample.labels, trimmed)
    if blind := len(units) - fit.fitted.detector.gaussian.rank:
        warn(
            f"{name}: the fit ignores {counted(blind, 'direction')} in which ordinary rows hardly "
            "vary, and so misses outliers there. The default, --covariance oas, sees them."
        )
    return fit


def _fit_table(summary: Summary, counts: ColumnCounts, cells: Array, settings: Settings) -> CoreFit:
    """Fits a table without the rows whose numbers are far from a good share of the others."""
    coding, sample = coding_of(counts, cells), summary.sample
    numbers = np.nan_to_num(coding(sample.features)[:, coding.number_places]).clip(-1e12, 1e12)
    if numbers.any():
        # Any thousand rows will do, if the choice depends on no unit and on no order.
        some = np.argsort(np.abs(numbers).sum(axis=1).round(9), kind="stable")
        index = NearestIndex(numbers[some[:: len(some) // 1000 + 1]])
        oddness = index.query(numbers, int(TABLE_SHARE * len(index.points)) + 2)[1][:, -1]
        core = _ordinary(oddness, sample.labels, TABLE_TRIMMED)
        for rows in _minorities(coding, sample.features):
            core = np.union1d(core, rows[_ordinary(oddness[rows], 0 * rows, MINORITY_TRIMMED)])
        sample = sample.select(core[~_strays(sample._replace(features=numbers), settings)[core]])
    table = fit_table(counts, coding, sample.features)
    fitted, core_summary = estimate_table(summary._replace(sample=sample), settings, table)
    return CoreFit(fitted, core_summary.moments, core_summary.sample)


def _minorities(coding: Coding, cells: Array) -> Iterator[Array]:
    """The rows of each category's value, and the rows in which a sparse column is off its mode."""
    for j, column in enumerate(cells.T):
        if coding.is_category[j]:
            groups = members_of(coding.indicators(j, column))[: len(coding.codes[j])]
        else:
            is_usual = column == coding.centres[j]
            is_sparse = is_usual.mean() > 1 - SPARSE_SHARE
            groups = [np.flatnonzero(~is_usual & ~np.isnan(column))] if is_sparse else []
        yield from (rows for rows in groups if len(rows) >= max(MINORITY_ROWS, len(cells) / 100))


def _strays(sample: Rows, settings: Settings) -> Array:
    """Far-off rows of tiny classes. With no majority to outvote it, each would become its class."""
    strays: Array = np.bincount(sample.labels)[sample.labels] < ROWS_EACH
    if strays.any():
        overall = _plain_oddness(settings.prepare(sample.features), 0 * sample.labels)[0]
        # Where one class has most rows, the typical row says nothing of how far classes lie apart.
        by_class = [np.median(overall[members]) for members in members_of(sample.labels)]
        strays &= overall > FAR_OFF * max(np.median(overall), np.median(by_class))
    return strays


def _plain_oddness(rows: Array, labels: Array) -> tuple[Array, Array]:
    """Distances from the medians, and each column's unit. Outliers cannot bend these."""
    offsets = rows.astype(np.float64)
    for members in members_of(labels):
        offsets[members] -= np.median(offsets[members], axis=0)
    sizes = np.abs(offsets, out=offsets).clip(max=1e150, out=offsets)
    # One gross value must not make its column's unit so large that lesser ones vanish.
    cap = GROSS_TIMES_QUANTILE * np.quantile(sizes, 0.9, axis=0)
    units = np.sqrt(np.mean(np.minimum(sizes, np.where(cap > 0, cap, np.inf)) ** 2, axis=0))
    # A tiny column of an embedding is rounding noise. In a table it may just have other units.
    typical = typical_deviation(units) or 1.0
    if len(units) >= EMBEDDING_COLUMNS:
        units = np.where(live_columns(units), units, typical)
    else:
        units = np.where(units > 0, units, DEAD_COLUMN * typical)
    return sizes @ (1 / units), units


def _ordinary(oddness: Array, labels: Array, trimmed: float) -> Array:
    """The positions of each class's least odd rows, ascending."""
    ranked = (some[np.argsort(oddness[some], kind="stable")] for some in members_of(labels))
    return np.sort(np.concatenate([own[: len(own) - int(trimmed * len(own))] for own in ranked]))


def _clustered(rows: Rows, settings: Settings) -> Rows:
    """Clusters the rows, and drops tiny clusters, whose outliers would vouch for each other."""
    count = automatic_count(len(rows.labels), per_root=4)
    by_direction = settings.normalize or rows.features.shape[1] >= EMBEDDING_COLUMNS
    # k-means depends on the order of its input, so columns and rows are put in one of their own.
    column_keys = hashed(rows.features.astype(np.float64).view(np.uint64)).sum(axis=0)
    features = rows.features[:, np.argsort(column_keys, kind="stable")]
    ordered = features[np.argsort(exact_hashes(features), kind="stable")]
    clusters = find_clusters(ordered, replace(settings, normalize=by_direction, layers=()), count)
    labels = clusters(features)
    sizes = np.bincount(labels)[labels]
    return rows._replace(labels=labels).select(sizes >= min(ROWS_EACH, np.median(sizes)))


def _fit(summary: Summary, settings: Settings, epsilon: float, units: Array) -> CoreFit:
    if settings.gaussian_terms.uses_background and len(summary.classes) < 2:
        raise one_class_error(summary.name, settings.method)
    check_finite(summary.name, summary.moments)
    least = CLUSTER_SHRINKAGE if settings.clusters and settings.covariance == "oas" else 0.0
    fitted = estimate(summary, settings, epsilon, None, units, least)
    check_leave_one_out(fitted.detector, summary.moments, "Pass --covariance oas.")
    # A column that is constant in the core alone is no sign of anything.
    fitted = fitted._replace(detector=fitted.detector.with_scorer(fixed=None))
    return CoreFit(fitted, summary.moments, summary.sample)
