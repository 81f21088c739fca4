"""Fitting a table: its coding, the Gaussian that fills gaps, and what gaps do to a score.

Only the counts of gaps and values come from all the rows. The rest comes from a sample.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from mahalcli.arrays import COMMON_VALUES, FEWEST_BEHIND, Array
from mahalcli.gaussian.conditional import gaussian_with_gaps, patterns_of
from mahalcli.model.calibration import FEWEST_ROWS, FEWEST_TO_LIFT
from mahalcli.model.coding import Coding
from mahalcli.model.settings import Settings
from mahalcli.model.table import TableModel
from mahalcli.stats.column_counts import ColumnCounts, value_counts
from mahalcli.stats.repeats import distinct_rows
from mahalcli.training.clusters import automatic_count, find_clusters
from mahalcli.training.covariance import Estimate, estimate
from mahalcli.training.totals import Summary

ALL_INDICATORS = 2000  # for all of them together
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
USUAL_GAPS = 0.995  # the quantile of the gaps in a row, beyond which it is too empty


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


def common_values(counts: ColumnCounts, cells: Array) -> list[list[float]]:
    """Each column's codes that several distinct rows have, the commonest first."""
    distinct, found = cells[distinct_rows(cells)[0]], []
    # With nothing but a few categories, rows can only repeat each other.
    rows = cells if all(counts.is_category) and 2 * len(distinct) < len(cells) else distinct
    for values, column in zip(counts.values, rows.T, strict=True):
        sampled = value_counts(column) if values else {}
        found.append([code for code in values if sampled.get(code, 0) >= FEWEST_BEHIND])
    return found


def without_rare_texts(counts: ColumnCounts, cells: Array) -> ColumnCounts:
    """A rare value may be somebody's name. Its hash is enough to know it again."""
    common = {code for codes in common_values(counts, cells) for code in codes}
    return replace(counts, texts={c: text for c, text in counts.texts.items() if c in common})


def most_indicators(counts: ColumnCounts) -> int:
    return min(COMMON_VALUES, ALL_INDICATORS // max(sum(counts.is_category), 1))


def coding_of(counts: ColumnCounts, cells: Array) -> Coding:
    kinds = zip(common_values(counts, cells), counts.is_category, strict=True)
    most = most_indicators(counts)
    common = tuple(tuple(codes[:most]) if is_category else None for codes, is_category in kinds)
    pairs = zip(cells.T.astype(np.float64), counts.is_category, strict=True)
    scales = [(0.0, 0.0) if is_category else _centre_and_unit(c) for c, is_category in pairs]
    centres, units = np.array(scales).T
    return Coding(common, centres, units)


def fit_table(counts: ColumnCounts, coding: Coding, cells: Array) -> TableModel:
    encoded = coding(cells)
    if (ordinary := ~(np.abs(encoded) > GROSS_DEVIATIONS).any(axis=1)).mean() > 0.5:
        encoded = encoded[ordinary]
    rows, dim = encoded.shape
    ridge = min(max(RIDGE, (dim / rows) ** 2), 1.0)  # few rows show relations that are not there
    mean, covariance = gaussian_with_gaps(encoded.clip(-GROSS_DEVIATIONS, GROSS_DEVIATIONS), ridge)
    most_gaps = int(np.quantile(np.isnan(cells).sum(axis=1), USUAL_GAPS, method="higher"))
    never_negative = np.asarray(~(cells < 0).any(axis=0))
    return TableModel(counts, coding, mean, covariance, never_negative, most_gaps + 1)


def encoded_rows(table: TableModel, cells: Array) -> Array:
    return table.encode(cells).clip(-GROSS_DEVIATIONS, GROSS_DEVIATIONS)


def estimate_encoded(summary: Summary, settings: Settings, table: TableModel) -> Estimate:
    """Estimates a table's Gaussians from the moments of its encoded rows."""
    fitted = estimate(summary, settings, 0.0, least_shrinkage=RIDGE)
    return fitted._replace(
        detector=fitted.detector.with_scorer(fixed=None).with_encoding(table=table)
    )


def estimate_table(
    summary: Summary, settings: Settings, table: TableModel
) -> tuple[Estimate, Summary]:
    """The classes' Gaussians, and the summary with the moments of its encoded sample."""
    sample, classes = summary.sample, summary.classes
    encoded = encoded_rows(table, sample.features)
    if settings.clusters:
        found = find_clusters(encoded, settings, automatic_count(len(encoded)))
        sample, classes = sample._replace(labels=found(encoded)), np.arange(len(found.centres))
    summary = Summary.of(summary.name, classes, sample, encoded)
    as_numbers = summary._replace(sample=summary.sample._replace(features=encoded))
    return estimate_encoded(as_numbers, settings, table), summary


def with_adjustments(table: TableModel, cells: Array, scores: Array) -> TableModel:
    """Learns the offsets for gaps and the penalty, from left-out scores of training rows."""
    gaps, sound = np.isnan(cells), scores > -1e300
    cells, gaps, scores = cells[sound], gaps[sound], scores[sound]
    others = np.asarray(gaps.any(axis=1))
    complete = scores[~others] if np.sum(~others) >= FEWEST_ALIKE else scores

    offset = partial(_offset, complete)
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


def _offset(usual: Array, scores: Array) -> float:
    return float(np.mean(np.quantile(usual, LOW_SCORES) - np.quantile(scores, LOW_SCORES)))


def with_taught_offsets(table: TableModel, cells: Array, scores: Array, usual: Array) -> TableModel:
    """Levels the left-out scores of rows that have a new value with the `usual` ones."""
    taught = dict(table.taught)
    for column, code in taught:
        own = scores[(cells[:, table.names.index(column)] == code) & (scores > -1e300)]
        if len(own) >= FEWEST_TO_LIFT:
            taught[column, code] = max(_offset(usual[usual > -1e300], own), 0.0)
    return replace(table, taught=taught)
