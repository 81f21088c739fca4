"""Fitting a table: its encoding, the Gaussian that fills gaps, and what gaps do to a score.

Only the counts of gaps and values come from all the rows. The rest comes from the stored sample,
so `update` and `merge` can encode afresh when a category gains values.
"""

from dataclasses import replace

import numpy as np

from mahalcli.arrays import Array
from mahalcli.gaussian.conditional import gaussian_with_gaps, patterns_of
from mahalcli.gaussian.moments import Moments
from mahalcli.model.calibration import FEWEST_ROWS
from mahalcli.model.cells import signed_surprise
from mahalcli.model.settings import Settings
from mahalcli.model.table import Encoding, TableModel
from mahalcli.stats.column_counts import ColumnCounts
from mahalcli.stats.sampling import drawn
from mahalcli.training.clusters import automatic_count, find_clusters
from mahalcli.training.covariance import Estimate, estimate
from mahalcli.training.totals import Summary

MOST_INDICATORS = 200  # for one category. Its rarer values are pooled
ALL_INDICATORS = 2000  # for all of them together
FEWEST_SAMPLED = 3  # rows with a value, for it to get an indicator
GROSS_DEVIATIONS = 25  # deviations. One such cell would otherwise decide the covariance
# Of each column's variance. It keeps indicators invertible, and allows a relation that always
# held exactly to be off by 3% of a deviation.
RIDGE = 1e-3
# A column that is mostly one value has a small deviation, so that every other value would be far
# out. It is scaled as if this share of its rows had another value.
SPARSE_SHARE = 0.25
RAREST_SHARE = 0.005  # other values that are rarer still are strange, and widen the unit no further
FEWEST_ALIKE = 50  # rows with a pattern of gaps, to tell how it changes their scores
LOW_SCORES = np.linspace(0.02, 0.09, 8)  # quantiles around the usual alpha
JUDGED_ROWS = 5000  # whose cells show how surprising ordinary cells are


@np.errstate(all="ignore")
def _centre_and_unit(values: Array) -> tuple[float, float]:
    """The median, and a deviation that a few gross values cannot inflate."""
    if not (values := values[~np.isnan(values)]).size:
        return np.nan, 0.0
    centre = float(np.median(values))
    sizes = np.abs(values - centre)
    if not (off := sizes[sizes > 1e-12 * abs(centre)]).size:
        return centre, 0.0
    cap = min(6 * np.quantile(off, 0.9), 30 * np.median(off))
    deviation = cap * np.std(((values - centre) / cap).clip(-1, 1))
    share = np.clip(len(off) / len(values), RAREST_SHARE, SPARSE_SHARE)
    return centre, float(deviation / np.sqrt(share / SPARSE_SHARE))


def encoding_of(counts: ColumnCounts, cells: Array) -> Encoding:
    most = min(MOST_INDICATORS, ALL_INDICATORS // max(sum(counts.is_category), 1))
    fewest = FEWEST_SAMPLED * max(counts.rows / len(cells), 1)
    common = tuple(
        tuple(text for text, n in values.items() if n >= fewest)[:most] if is_category else None
        for values, is_category in zip(counts.values, counts.is_category, strict=True)
    )
    pairs = zip(cells.T.astype(np.float64), counts.is_category, strict=True)
    scales = [(0.0, 0.0) if is_category else _centre_and_unit(c) for c, is_category in pairs]
    centres, units = np.array(scales).T
    return Encoding(common, centres, units)


def fit_table(counts: ColumnCounts, encoding: Encoding, cells: Array) -> TableModel:
    encoded = encoding(cells)
    if (ordinary := ~(np.abs(encoded) > GROSS_DEVIATIONS).any(axis=1)).mean() > 0.5:
        encoded = encoded[ordinary]
    rows, dim = encoded.shape
    ridge = min(max(RIDGE, (dim / rows) ** 2), 1.0)  # few rows show relations that are not there
    table = TableModel(
        counts,
        encoding,
        *gaussian_with_gaps(encoded.clip(-GROSS_DEVIATIONS, GROSS_DEVIATIONS), ridge),
    )
    judged = cells[drawn(np.arange(len(cells)), JUDGED_ROWS)]
    return replace(table, usual_surprise=signed_surprise(table, judged).astype(np.float32))


def estimate_table(
    summary: Summary, settings: Settings, table: TableModel
) -> tuple[Estimate, Summary]:
    """The classes' Gaussians, and the summary with the moments of its encoded sample."""
    sample, classes = summary.sample, summary.classes
    encoded = table.encode(sample.features).clip(-GROSS_DEVIATIONS, GROSS_DEVIATIONS)
    if settings.clusters:
        found = find_clusters(encoded, settings, automatic_count(len(encoded)))
        sample, classes = sample._replace(labels=found(encoded)), np.arange(len(found.centres))
    present, labels = np.unique(sample.labels, return_inverse=True)
    moments = Moments.empty(len(present), encoded.shape[1])
    moments.add(encoded, labels)
    summary = Summary(summary.name, classes[present], moments, sample._replace(labels=labels))
    as_numbers = summary._replace(sample=summary.sample._replace(features=encoded))
    fitted = estimate(as_numbers, settings, 0.0, least_shrinkage=RIDGE)
    return fitted._replace(detector=replace(fitted.detector, table=table, fixed=None)), summary


def with_adjustments(table: TableModel, cells: Array, scores: Array) -> TableModel:
    """From the left-out scores of training rows, before any adjustment."""
    gaps, sound = np.isnan(cells), scores > -1e300
    cells, gaps, scores = cells[sound], gaps[sound], scores[sound]
    others = np.asarray(gaps.any(axis=1))
    complete = scores[~others] if np.sum(~others) >= FEWEST_ALIKE else scores

    def offset(rows: Array) -> float:
        return float(np.mean(np.quantile(complete, LOW_SCORES) - np.quantile(rows, LOW_SCORES)))

    patterns, offsets = [], []
    for pattern, rows in patterns_of(gaps):
        if len(rows) >= 2 * FEWEST_ALIKE:
            patterns.append(pattern)
            offsets.append(offset(scores[rows]))
            others[rows] = False
    offsets.append(offset(scores[others]) if others.sum() >= FEWEST_ROWS else 0.0)
    return replace(
        table,
        gap_patterns=np.array(patterns, bool).reshape(-1, cells.shape[1]),
        gap_offsets=np.array(offsets),
        # Enough to take the most ordinary row to the lowest 0.5%, and no further: a wrong number
        # may well be worse.
        penalty=float(scores.max() - np.quantile(scores, 0.005, method="higher")) + 1e-3,
    )
