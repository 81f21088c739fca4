"""Carrying a calibration over to a model that has more rows, without the rows that it came from.

Simulated rows, at the recorded distances, show how each term of the score changes.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mahalcli.arrays import Array, squared_lengths
from mahalcli.gaussian.leave_one_out import removal_weight
from mahalcli.gaussian.moments import SIMULATED_ROWS
from mahalcli.model.calibration import DEFAULT_ALPHA, Records
from mahalcli.model.detector import Detector
from mahalcli.model.scorer import Measured
from mahalcli.stats.sampling import Rows, drawn
from mahalcli.training.covariance import Estimate
from mahalcli.training.self_calibration import measure_left_out


class Carried(NamedTuple):
    """A part's calibration, in the terms of the combined model."""

    rows: int  # that it stands for
    records: Records  # with the scores as they were
    scales: Array  # (T, 2): the term scales by which the combined model would give those scores
    weights: Array  # (T,), of those terms
    lifts: Array


def carried(
    old: Detector, new: Estimate, places: Array, to_new: Callable[[Array], Array]
) -> Carried:
    """Moves a calibration to the new model. `places` maps its classes, and `to_new` its rows."""
    moments, calibration = old.scorer.moments, old.require_calibration("Merging")
    assert moments
    records = calibration.records
    if (nearest := records.nearest) is None:
        nearest = moments.simulated(calibration.rows)[1]
    scales = old.scorer.term_scales.copy() if old.scorer.term_scales.size else np.array([[0.0, 1]])
    distances = records.distance
    # A table's term is a ratio of distances, which more rows leave as it is.
    if not old.table:
        sound = np.flatnonzero(np.isfinite(distances))
        some = sound[drawn(sound, SIMULATED_ROWS)]
        rows, labels = _at_distances(old, distances[some], nearest[some]), nearest[some]
        before = _measured(Estimate(old, None), rows, labels)
        after = _measured(new, to_new(rows), places[labels])
        for term, pair in enumerate(zip(before.terms, after.terms, strict=True)):
            slope, offset = _line_through(
                *pair,
                is_distance=old.settings.method == "mahalanobis" and not old.settings.neighbours,
            )
            scales[term] = slope * scales[term] + (offset, 0)
        slope, offset = _line_through(before.distance, after.distance, is_distance=True)
        distances = slope * distances + offset
    lifts = np.zeros(len(new.detector.classes))
    lifts[places] = 0 if calibration.lifts is None else calibration.lifts
    records = Records(records.score, distances, records.length, places[nearest])
    return Carried(moments.rows, records, scales, old.scorer.term_weights, lifts)


def _at_distances(detector: Detector, distances: Array, labels: Array) -> Array:
    """Rows that would have these distances, were they training rows and left out."""
    moments, gaussian = detector.scorer.moments, detector.gaussian
    assert moments
    steps = moments.simulated(len(labels), labels)[0] - moments.means[labels]
    k, total = np.maximum(removal_weight(moments.counts, labels), 1), moments.rows
    # The formula of `left_out_distances`, solved for the distance within the fit.
    inside = total * distances / ((total - 1) * k**2 + (1 - gaussian.shrinkage) * k * distances)
    stretch = np.sqrt(inside / np.maximum(squared_lengths(steps @ gaussian.factor), 1e-300))
    return np.asarray(moments.means[labels] + steps * stretch[:, None])


def _measured(fitted: Estimate, prepared: Array, labels: Array) -> Measured:
    detector = fitted.detector
    assert detector.scorer.moments
    as_they_are = detector.with_scorer(
        settings=replace(detector.settings, normalize=False), fixed=None
    )
    rows = Rows(np.arange(len(labels)), prepared, labels)
    measured = measure_left_out(
        fitted._replace(detector=as_they_are), detector.scorer.moments, rows
    )
    if not (detector.settings.neighbours and detector.reference):
        return measured
    return measured.with_term(
        detector.reference.neighbours.term(detector.reference.space(prepared))
    )


def _line_through(before: Array, after: Array, is_distance: bool) -> tuple[float, float]:
    """The slope and offset that take the median and the usual threshold to their new values."""
    is_sound = np.isfinite(before) & np.isfinite(after)
    if not is_sound.any():
        return 1.0, 0.0
    (low, middle), (new_low, new_middle) = (
        np.quantile(values[is_sound], [DEFAULT_ALPHA, 0.5]) for values in (before, after)
    )
    slope = (new_middle - new_low) / (middle - low) if middle > low and new_middle > new_low else 1
    # Among few rows, simulated ones cannot lie as far out as real ones, so their tail says less.
    if is_distance and middle:
        slope = max(slope, new_middle / middle)
    return float(slope), float(new_middle - slope * middle)


def pooled_scales(parts: list[tuple[int, Array, Array]], weights: Array) -> Array:
    """The term scales of all the rows, from each part's number of rows, scales and weights."""
    rows, scales, own_weights = map(np.array, zip(*parts, strict=True))
    shares, means, deviations = rows / rows.sum(), scales[:, :, 0], scales[:, :, 1] * own_weights
    mean = shares @ means
    spread = np.sqrt(shares @ (deviations**2 + (means - mean) ** 2))
    return np.column_stack([mean, spread / weights])


@np.errstate(all="ignore")
def rescored(part: Carried, scales: Array) -> Carried:
    """Gives a part its scores under the combined model's term scales."""
    scales = scales if scales.size else np.array([[0.0, 1]])
    offset = np.sum((part.scales[:, 0] - scales[:, 0]) / scales[:, 1])
    slope = np.average(part.scales[:, 1] / scales[:, 1], weights=part.weights)
    records = part.records._replace(score=slope * part.records.score + offset)
    return part._replace(records=records, lifts=slope * part.lifts)
