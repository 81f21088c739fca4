"""From the summary of the training rows to a whole detector, for `fit`, `update` and `merge`."""

import numpy as np

from mahalcli.arrays import Array
from mahalcli.gaussian.moments import Moments
from mahalcli.model.calibration import FEWEST_ROWS
from mahalcli.model.detector import Detector
from mahalcli.model.settings import Settings
from mahalcli.stats.families import Families, families_of
from mahalcli.stats.sampling import Rows
from mahalcli.training.covariance import estimate
from mahalcli.training.prototypes import SAMPLED_ROWS, with_reference
from mahalcli.training.self_calibration import calibrated
from mahalcli.training.tables import coding_of, estimate_table, fit_table, without_rare_texts
from mahalcli.training.totals import Summary


def sample_size(settings: Settings, calibration_rows: int, store_rows: int) -> int:
    needs_more = settings.table or (settings.neighbours and not store_rows)
    return max(calibration_rows, store_rows, SAMPLED_ROWS if needs_more else 0)


def assemble(
    summary: Summary,
    settings: Settings,
    epsilon: float,
    calibration_rows: int,
    store_rows: int,
    fourth_moment: float | None = None,
    taught: Array | None = None,
) -> Detector:
    """Estimate the Gaussians, make the reference, and calibrate.

    Ledoit-Wolf takes `fourth_moment`. `taught` are the labels that `update` added.
    """
    whole = summary
    if counts := summary.column_counts:
        sample = lone_rows(summary)
        counts = counts if store_rows else without_rare_texts(counts, sample.features)
        table = fit_table(counts, coding_of(counts, sample.features), sample.features)
        fitted, summary = estimate_table(summary._replace(sample=sample), settings, table)
        families = Families.of_lone_rows(len(sample.labels))
    else:
        fitted = estimate(summary, settings, epsilon, fourth_moment)
        families = families_in(summary, settings)
    is_taught = np.isin(summary.classes, () if taught is None else taught)
    detector, near = with_reference(
        fitted.detector.with_scorer(taught=np.flatnonzero(is_taught)),
        summary.moments,
        summary.sample,
        families,
        store_rows,
    )
    fitted = fitted._replace(detector=detector)
    detector = calibrated(fitted, summary, families, near, calibration_rows)
    if counts:
        return detector.with_scorer(moments=of_all_rows(summary, whole, settings), epsilon=epsilon)
    return detector


def families_in(summary: Summary, settings: Settings, rows: int | None = None) -> Families:
    """The sample is drawn from this many `rows`, or else from all those of the moments."""
    (_, features, labels), moments = summary.sample, summary.moments
    centred = settings.prepare(features) - moments.means[labels]
    return families_of(features, centred, labels, len(labels) / (rows or moments.rows))


def lone_rows(summary: Summary) -> Rows:
    """Of a table's sample, one row for each family."""
    assert summary.column_counts
    _, cells, labels = summary.sample
    encoded = np.nan_to_num(coding_of(summary.column_counts, cells)(cells)).clip(-1e12, 1e12)
    heads = families_of(cells, encoded - np.median(encoded[:500], axis=0), labels, 1.0).heads
    return summary.sample.select(heads) if len(heads) >= FEWEST_ROWS else summary.sample


def of_all_rows(sampled: Summary, whole: Summary, settings: Settings) -> Moments:
    """A table's moments come from its sample, but count all of its rows."""
    moments, scale = sampled.moments, whole.moments.rows / sampled.moments.rows
    if settings.clusters:
        counts = np.diff((moments.counts.cumsum() * scale).round(), prepend=0).astype(np.int64)
    else:
        counts = whole.moments.counts[np.isin(whole.classes, sampled.classes)]
    return Moments(counts, moments.means, moments.scatter * scale)
