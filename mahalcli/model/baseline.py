"""Measuring what a batch of clean rows looks like as a whole, for the strict gate to compare."""

from dataclasses import replace

import numpy as np

from mahalcli.arrays import Array
from mahalcli.model.calibration import CALIBRATION_ROWS, Baseline, ScoredRows
from mahalcli.model.detector import Detector
from mahalcli.model.groups.by_size import SUSPECT_LEVELS, natural_shares
from mahalcli.stats.column_profile import profile_of
from mahalcli.stats.repeats import occurrences, row_hashes
from mahalcli.stats.sampling import drawn


def views(detector: Detector, rows: Array) -> list[Array]:
    """The forms of the rows whose columns are profiled."""
    return [rows, detector.prepare(rows)] if detector.settings.normalize else [rows]


def with_baseline(detector: Detector, rows: Array, scores: Array | None = None) -> Detector:
    """From calibration rows as they were read: all of them, or held-out ones with scores."""
    if (calibration := detector.calibration) is None:
        return detector
    is_held_out, held_out = scores is not None, None
    scores = calibration.records.score if scores is None else scores
    if len(rows) > CALIBRATION_ROWS:  # the search takes time with the square of the rows
        kept = drawn(np.arange(len(rows)), CALIBRATION_ROWS)
        rows, scores = rows[kept], scores[kept]
    shares = np.zeros(len(SUSPECT_LEVELS))
    if not detector.settings.compares_with_stored_rows:
        shares = natural_shares(detector, rows, calibration.p_values(scores))
    elif is_held_out:
        held_out = ScoredRows(rows, scores, detector.gaussian.nearest(detector.prepare(rows))[0])
    profiles = tuple(map(profile_of, views(detector, rows)))
    baseline = Baseline(len(rows), profiles, shares, occurrences(row_hashes(rows)), held_out)
    return replace(detector, calibration=replace(calibration, baseline=baseline))
