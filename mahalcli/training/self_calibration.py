"""Calibrating on the training rows, by scoring each as if the fit had not seen it."""

from dataclasses import replace

import numpy as np

from mahalcli.arrays import Array, block_rows, blocks
from mahalcli.errors import MahalError, counted, hold_warnings, warn
from mahalcli.gaussian.leave_one_out import left_out_distances
from mahalcli.gaussian.moments import Moments
from mahalcli.gaussian.normalize import row_lengths
from mahalcli.gaussian.subspace import spans_alone
from mahalcli.model.baseline import with_baseline
from mahalcli.model.calibration import FEWEST_ROWS, Records, from_records
from mahalcli.model.detector import Detector, Measured
from mahalcli.model.methods import METHODS
from mahalcli.model.settings import IN_MEMORY, MERGEABLE
from mahalcli.stats.sampling import Rows, lottery
from mahalcli.training.covariance import Estimate, estimate
from mahalcli.training.totals import Summary

HELD_OUT_SHARE = 0.2
GROSS = 25  # times the median d², which is five times as far as the typical row
SHRINK = "Fit with --covariance oas, add rows, or run `mahal calibrate` on held-out rows."


def calibrated(fitted: Estimate, summary: Summary, most_rows: int) -> Detector:
    """The detector with its method's constants and, where possible, a calibration."""
    detector = fitted.detector
    if detector.lacks_classes:
        warn(f"With one class, --method {detector.settings.method} cannot score until merged.")
        return with_constants(detector, np.empty(0), np.empty(0))
    try:
        if _needs_held_out_rows(fitted, summary, most_rows):
            return _with_held_out(detector, summary, most_rows)
        sample = summary.sample.sample(most_rows)
        measured = left_out(fitted, summary._replace(sample=sample))
        _warn_of_twins(measured.distance, summary.moments.rows / detector.gaussian.rank)
        detector = with_calibration(detector, measured, row_lengths(sample.features))
        return with_baseline(detector, sample.features)
    except MahalError as error:
        why = " ".join(error.args)
        warn(f"The model has no calibration, so it gives scores but no verdicts. {why}")
    if METHODS[detector.settings.method].learn:
        warn(f"Without calibration, --method {detector.settings.method} is not standardised.")
    return with_constants(detector, np.empty(0), np.empty(0))


def _needs_held_out_rows(fitted: Estimate, summary: Summary, most_rows: int) -> bool:
    covariance = fitted.detector.settings.covariance
    # A row sways which directions a cutoff keeps. Among few rows, the closed form is then far off.
    is_small = summary.moments.rows <= min(most_rows, len(summary.sample.labels))
    return covariance in IN_MEMORY or (fitted.truncated and is_small and covariance in MERGEABLE)


def _warn_of_twins(distances: Array, rows_per_direction: float) -> None:
    """A left-out row's twin stays in the fit. That matters less the more rows there are."""
    ordered = np.sort(distances[np.isfinite(distances)])
    repeats = int(np.sum(np.diff(ordered) < 1e-11 * ordered[1:]))
    if repeats > 0.1 * len(distances) and rows_per_direction < 50:
        warn(
            f"{repeats:,} of {len(distances):,} calibration rows repeat another, so too many new "
            "rows may be flagged. Remove duplicates, or run `mahal calibrate` on held-out rows."
        )


def with_constants(detector: Detector, distance: Array, background: Array) -> Detector:
    learn = METHODS[detector.settings.method].learn
    finite = np.isfinite(distance) & np.isfinite(background)
    if learn is None:
        return detector
    return replace(detector, constants=learn(-0.5 * distance[finite], background[finite]))


def with_calibration(detector: Detector, measured: Measured, lengths: Array) -> Detector:
    """`measured` comes from `left_out`."""
    detector = with_constants(detector, measured.distance, measured.background)
    scores = detector.to_scores(measured.distance, measured.background)
    scores[np.isinf(measured.distance) | np.isinf(measured.background)] = -np.inf
    records = Records(scores, measured.distance, lengths, measured.nearest)
    calibration = from_records(records, measured.moved, "leave-one-out")
    if calibration is None:
        alone = counted(int(np.isinf(scores).sum()), "row")
        raise MahalError(f"{alone} of {len(scores):,} alone span a direction.", SHRINK)
    return replace(detector, calibration=calibration)


def _check_rows(rows: int, fewest: int) -> None:
    if rows < fewest:
        raise MahalError(
            f"{counted(rows, 'row')} is too few: it takes {fewest}.",
            "Add rows, or run `mahal calibrate` on held-out rows.",
        )


def check_leave_one_out(detector: Detector, moments: Moments, remedy: str = SHRINK) -> None:
    rows, classes = moments.rows, len(moments.counts)
    if not detector.gaussian.shrinkage and rows - classes <= detector.dim:
        raise MahalError(
            f"{counted(rows, 'row')} in {counted(classes, 'class')} are too few for "
            f"{counted(detector.dim, 'column')}: leaving a row out needs rows - classes > columns, "
            "or shrinkage.",
            remedy,
        )


def left_out(fitted: Estimate, summary: Summary) -> Measured:
    """The sample's rows, each under the fit without it."""
    check_leave_one_out(fitted.detector, summary.moments)
    _check_rows(len(summary.sample.labels), FEWEST_ROWS)
    return measure_left_out(fitted, summary.moments, summary.sample)


def measure_left_out(
    fitted: Estimate, moments: Moments, sample: Rows, per_class: bool = False
) -> Measured:
    detector, rows = fitted.detector, len(sample.labels)
    by_class = np.zeros((rows, len(moments.counts))) if per_class else None
    measured = Measured(
        np.zeros(rows, np.intp), np.zeros(rows), np.zeros(rows), np.zeros(rows, bool), by_class
    )
    # By class, so that each block needs the distances from only a few class means.
    order = np.argsort(sample.labels, kind="stable")
    for span in blocks(rows, block_rows(detector.dim, 4 * len(moments.counts))):
        block = order[span]
        stored, labels = sample.features[block], sample.labels[block]
        features = detector.settings.prepare(stored)
        distances = left_out_distances(detector.gaussian, moments.counts, features, labels)
        nearest = measured.nearest[block] = distances.argmin(axis=1)
        measured.distance[block] = distances.min(axis=1)
        if by_class is not None:
            by_class[block] = distances
        if background := detector.background:
            whole = left_out_distances(background, np.array([moments.rows]), features, 0 * labels)
            measured.background[block] = -0.5 * whole[:, 0]
        measured.moved[block] = detector.moved(features, nearest, stored, 0.0)
        # Without shrinkage, such rows already have an infinite d².
        if detector.gaussian.shrinkage and detector.fixed:
            measured.moved[block] |= spans_alone(moments, fitted.empirical, features, labels)
    return measured


def _with_held_out(detector: Detector, summary: Summary, most_rows: int) -> Detector:
    """For estimators with no closed form: a second fit, without some rows, scores those rows."""
    rows = summary.sample
    _check_rows(len(rows.labels), round(FEWEST_ROWS / HELD_OUT_SHARE))
    order = np.argsort(lottery(rows.numbers))
    split = min(round(HELD_OUT_SHARE * len(order)), most_rows)
    held, rest = rows.features[order[:split]], rows.select(np.sort(order[split:]))
    present, labels = np.unique(rest.labels, return_inverse=True)
    moments = Moments.empty(len(present), detector.dim)
    moments.add(detector.settings.prepare(rest.features), labels)
    part = Summary(summary.name, summary.classes[present], moments, rest._replace(labels=labels))
    with hold_warnings():  # the first fit has given them
        second = estimate(part, detector.settings, detector.epsilon).detector

    unseen = second.measure(held, detector.epsilon)
    if detector.settings.covariance == "min-cov-det":
        # The outliers that the fit ignores would otherwise set the threshold.
        sound = unseen.distance <= GROSS * np.median(unseen.distance)
        if FEWEST_ROWS <= sound.sum() < len(held):
            held = held[sound]
            unseen = second.measure(held, detector.epsilon)
    detector = with_constants(detector, unseen.distance, unseen.background)
    common = rows.features[order[split:][: 4 * most_rows]]
    three = unseen, second.measure(common, 0.0), detector.measure(common, 0.0)
    scores = _carry_over(*(detector.to_scores(m.distance, m.background) for m in three))
    distances = _carry_over(*(measured.distance for measured in three))
    records = Records(scores, distances, row_lengths(held), present[unseen.nearest])
    calibration = from_records(records, unseen.moved, "held-out")
    return with_baseline(replace(detector, calibration=calibration), held)


def _carry_over(values: Array, source: Array, target: Array) -> Array:
    """Move values from one fit's scale to another's, by the quantiles of rows that both saw.

    Two robust fits can settle on different rows, and then score quite differently.
    """
    source, target = np.quantile([source, target], np.linspace(0.01, 0.99, 99), axis=1).T
    moved: Array = values + np.interp(values, source, target - source)
    return moved
