"""From the summary of the training rows to a whole detector, for `fit`, `update` and `merge`."""

from dataclasses import replace

import numpy as np

from mahalcli.gaussian.moments import Moments
from mahalcli.model.detector import Detector
from mahalcli.model.settings import Settings
from mahalcli.training.covariance import estimate
from mahalcli.training.neighbour_space import with_space
from mahalcli.training.self_calibration import calibrated
from mahalcli.training.tables import encoding_of, estimate_table, fit_table
from mahalcli.training.totals import Summary, to_store


def assemble(
    summary: Summary,
    settings: Settings,
    epsilon: float,
    calibration_rows: int,
    store_rows: int,
    fourth_moment: float | None = None,
) -> Detector:
    """Estimate the Gaussians, store rows, and calibrate. Ledoit-Wolf takes `fourth_moment`."""
    whole = summary
    if counts := summary.column_counts:
        cells = summary.sample.features
        table = fit_table(counts, encoding_of(counts, cells), cells)
        fitted, summary = estimate_table(summary, settings, table)
    else:
        fitted = estimate(summary, settings, epsilon, fourth_moment)
    sample = summary.sample
    stored = sample.select(to_store(sample, store_rows, settings)) if store_rows else None
    detector = replace(fitted.detector, stored=stored, store_limit=int(store_rows))
    if stored and settings.compares_with_stored_rows:
        detector = with_space(detector, summary.moments, stored)
    detector = calibrated(fitted._replace(detector=detector), summary, calibration_rows)
    if counts:
        detector = replace(
            detector, moments=_of_all_rows(summary, whole, settings), epsilon=epsilon
        )
    return detector


def _of_all_rows(sampled: Summary, whole: Summary, settings: Settings) -> Moments:
    """A table's moments come from its sample, but count all of its rows."""
    moments, scale = sampled.moments, whole.moments.rows / sampled.moments.rows
    if settings.clusters:
        counts = np.diff((moments.counts.cumsum() * scale).round(), prepend=0).astype(np.int64)
    else:
        counts = whole.moments.counts[np.isin(whole.classes, sampled.classes)]
    return Moments(counts, moments.means, moments.scatter * scale)
