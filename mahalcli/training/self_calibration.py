"""Calibrating on the training rows, by scoring each as if the fit had not seen it."""

from dataclasses import replace

import numpy as np

from mahalcli.arrays import Array, block_rows, blocks, row_lengths, squared_lengths
from mahalcli.errors import MahalError, TooFewRows, counted, hold_warnings, warn
from mahalcli.gaussian.leave_one_out import left_out_background, left_out_distances
from mahalcli.gaussian.moments import Moments
from mahalcli.gaussian.subspace import spans_alone
from mahalcli.model.baseline import Baseline, UsualCells
from mahalcli.model.calibration import (
    CALIBRATION_ROWS,
    FEWEST_ROWS,
    Records,
    class_lifts,
    from_records,
)
from mahalcli.model.detector import Detector
from mahalcli.model.methods import relative_weight, standardisation, term_weights
from mahalcli.model.scorer import Measured
from mahalcli.model.settings import IN_MEMORY, MERGEABLE
from mahalcli.stats.column_profile import profile_of
from mahalcli.stats.families import Families
from mahalcli.stats.groups import Chance, Residuals, chance_of
from mahalcli.stats.repeats import occurrences, row_hashes
from mahalcli.stats.sampling import Rows, drawn, sampling_priority
from mahalcli.training.covariance import Estimate, estimate
from mahalcli.training.prototypes import LeftOut
from mahalcli.training.tables import with_adjustments
from mahalcli.training.totals import Summary

HELD_OUT_SHARE = 0.2
GROSS_TIMES_MEDIAN = 25  # times the median d², which is five times as far as the typical row
SHRINK = "Fit with --covariance oas, add rows, or run `mahal calibrate` on held-out rows."


def calibrated(
    fitted: Estimate, summary: Summary, families: Families, near: LeftOut, most_rows: int
) -> Detector:
    """The detector with its terms standardised and, where possible, a calibration."""
    detector, settings = fitted.detector, fitted.detector.settings
    if detector.scorer.lacks_classes:
        warn(f"With one class, --method {settings.method} cannot score until merged.")
        return with_term_scales(detector)
    heads = summary.sample.select(families.heads)
    try:
        if _needs_held_out_rows(fitted, summary, most_rows):
            return _with_held_out(detector, summary, most_rows, near)
        check_leave_one_out(detector, summary.moments)
        _check_rows(len(heads.labels), FEWEST_ROWS)
        measured = left_out(fitted, summary, families, near)
        detector, scores = with_calibration(detector, measured, heads, most_rows)
        residuals = near.residuals(scores)
        return with_baseline(detector, summary.sample.sample(most_rows).features, residuals)
    except MahalError as error:
        if settings.auto:  # which promises verdicts
            cause = f"{summary.name}: cannot calibrate: {error.args[0]}"
            raise TooFewRows(cause, "Add rows that differ from each other.") from error
        why = " ".join(error.args)
        warn(f"The model has no calibration, so it gives scores but no verdicts. {why}")
    if settings.term_count > 1:
        warn(f"Without calibration, --method {settings.method} is not standardised.")
    return with_term_scales(detector)


def with_baseline(
    detector: Detector, rows: Array, residuals: Residuals, known: Chance | None = None
) -> Detector:
    """Records what clean batches look like, from clean rows and their left-out residuals."""
    if detector.calibration is None:
        return detector
    rows = rows[drawn(np.arange(len(rows)), CALIBRATION_ROWS)]
    baseline = Baseline(
        len(rows),
        tuple(map(profile_of, detector.views(rows))),
        occurrences(row_hashes(rows)),
        known.renewed(chance_of(residuals)) if known else chance_of(residuals),
        UsualCells.of(detector.table, rows) if detector.table else None,
    )
    return replace(detector, calibration=replace(detector.calibration, baseline=baseline))


def _needs_held_out_rows(fitted: Estimate, summary: Summary, most_rows: int) -> bool:
    covariance = fitted.detector.settings.covariance
    if fitted.detector.settings.neighbours or fitted.detector.table:
        return False
    # A row sways which directions a cutoff keeps. Among few rows, the closed form is then far off.
    is_small = summary.moments.rows <= min(most_rows, len(summary.sample.labels))
    return covariance in IN_MEMORY or (fitted.truncated and is_small and covariance in MERGEABLE)


def with_term_scales(detector: Detector, terms: Array | None = None) -> Detector:
    """Standardises and weighs the terms, by their values (T, N) on rows the fit did not see."""
    terms = np.empty((detector.settings.term_count, 0)) if terms is None else terms
    settings, scales, relative = detector.settings, standardisation(terms), None
    if settings.auto and not settings.table:
        last = terms[-1 - bool(settings.neighbours)] if len(terms) > 1 else terms[0]
        relative = relative_weight(last, len(detector.classes), bool(settings.clusters))
    layout = settings.gaussian_terms, len(settings.spans), bool(settings.neighbours)
    weights = term_weights(*layout, relative)
    if scales.size:
        scales[:, 1] /= weights
    return detector.with_scorer(term_scales=scales, term_weights=weights)


def with_adjusted_scores(
    detector: Detector, measured: Measured, rows: Array
) -> tuple[Detector, Array]:
    """The scores of left-out training rows, and the detector with what a table learns of them."""
    scores = detector.scorer.to_scores(measured._replace(adjustment=None))
    if not detector.table:
        return detector, scores
    table = with_adjustments(detector.table, rows, scores)
    return detector.with_encoding(table=table), scores + table.adjustments(rows, left_out=True)


def with_calibration(
    detector: Detector, measured: Measured, sample: Rows, most_rows: int
) -> tuple[Detector, Array]:
    """Calibrates on what `left_out` measured, and also gives those rows' scores."""
    detector = with_term_scales(detector, measured.terms)
    detector, scores = with_adjusted_scores(detector, measured, sample.features)
    scores[~np.isfinite(measured.terms).all(axis=0)] = -np.inf
    kept, lengths = sample.sampled(most_rows), detector.row_lengths(sample.features)
    records = Records(scores, measured.distance, lengths, measured.nearest).select(kept)
    lifts = class_lifts(scores, measured.nearest, detector.scorer.may_lift, records.score)
    calibration = from_records(records, measured.moved[kept], "leave-one-out", lifts)
    if calibration is None:
        alone = counted(int(np.isinf(scores).sum()), "row")
        raise MahalError(f"{alone} of {len(scores):,} alone span a direction.", SHRINK)
    return replace(detector, calibration=calibration), scores


def _check_rows(rows: int, fewest: int) -> None:
    if rows < fewest:
        raise MahalError(
            f"{counted(rows, 'distinct row')} is too few: it takes {fewest}.",
            "Add rows, or run `mahal calibrate` on held-out rows.",
        )


def check_leave_one_out(detector: Detector, moments: Moments, remedy: str = SHRINK) -> None:
    rows, classes = moments.rows, len(moments.counts)
    dim = max((width for _, width in detector.settings.layers), default=detector.dim)
    if not detector.gaussian.shrinkage and rows - classes <= dim:
        raise MahalError(
            f"{counted(rows, 'row')} in {counted(classes, 'class')} are too few for "
            f"{counted(dim, 'column')}: leaving a row out needs rows - classes > columns, "
            "or shrinkage.",
            remedy,
        )


def left_out(fitted: Estimate, summary: Summary, families: Families, near: LeftOut) -> Measured:
    """The head of each family in the sample, under the fit without that family."""
    heads = families.heads
    sample, copies = summary.sample.select(heads), families.copies[heads]
    measured = measure_left_out(fitted, summary.moments, sample, copies=copies)
    return measured.with_term(near.term) if fitted.detector.settings.neighbours else measured


def measure_left_out(
    fitted: Estimate,
    moments: Moments,
    sample: Rows,
    per_class: bool = False,
    copies: Array | None = None,
) -> Measured:
    """Gives each row's Gaussian terms without it. `copies` says how often the fit holds it."""
    detector, rows = fitted.detector, len(sample.labels)
    layers, method = fitted.layers or detector.scorer.layers, detector.settings.gaussian_terms
    by_class = np.zeros((rows, len(moments.counts))) if per_class else None
    terms = np.zeros((len(layers) * sum(method), rows))
    measured = Measured(
        np.zeros(rows, np.intp), np.zeros(rows), terms, np.zeros(rows, bool), by_class
    )
    # By class, so that each block needs the distances from only a few class means.
    order = np.argsort(sample.labels, kind="stable")
    for span in blocks(rows, block_rows(len(moments.scatter), 4 * len(moments.counts))):
        block = order[span]
        stored, labels = sample.features[block], sample.labels[block]
        features, times = detector.prepare(stored), 1 if copies is None else copies[block]
        distances, found = np.zeros((len(block), len(moments.counts))), []
        for columns, gaussian, background in layers:
            own, overall = features[:, columns], None
            in_layer = left_out_distances(gaussian, moments.counts, own, labels, times)
            if background:
                overall = left_out_background(
                    gaussian, background, moments.counts, own, labels, times
                )
            found += method.terms(in_layer.min(axis=1), overall)
            distances += in_layer
        terms[:, block] = np.reshape(found, (-1, len(block)))
        nearest = measured.nearest[block] = distances.argmin(axis=1)
        measured.distance[block] = distances.min(axis=1)
        if by_class is not None:
            by_class[block] = distances
        measured.moved[block] = detector.scorer.moved(features, nearest, stored, 0.0)
        # Without shrinkage, such rows already have an infinite d².
        if detector.gaussian.shrinkage and detector.scorer.fixed:
            measured.moved[block] |= spans_alone(moments, fitted.empirical, features, labels)
    return measured


def _with_held_out(detector: Detector, summary: Summary, most_rows: int, near: LeftOut) -> Detector:
    """Calibrates an estimator that has no closed form, by a second fit without some rows."""
    rows = summary.sample
    _check_rows(len(rows.labels), round(FEWEST_ROWS / HELD_OUT_SHARE))
    order = np.argsort(sampling_priority(rows.numbers))
    split = min(round(HELD_OUT_SHARE * len(order)), most_rows)
    held, rest = rows.features[order[:split]], rows.select(np.sort(order[split:]))
    part = Summary.of(summary.name, summary.classes, rest, detector.settings.prepare(rest.features))
    with hold_warnings():  # the first fit has given them
        second = estimate(part, detector.settings, detector.scorer.epsilon).detector

    unseen = second.measure(held, detector.scorer.epsilon)
    if detector.settings.covariance == "min-cov-det":
        # The outliers that the fit ignores would otherwise set the threshold.
        sound = unseen.distance <= GROSS_TIMES_MEDIAN * np.median(unseen.distance)
        if FEWEST_ROWS <= sound.sum() < len(held):
            held = held[sound]
            unseen = second.measure(held, detector.scorer.epsilon)
    detector = with_term_scales(detector, unseen.terms)
    common = rows.features[order[split:][: 4 * most_rows]]
    by_second, by_first = second.measure(common, 0.0), detector.measure(common, 0.0)
    scores = _carry_over(*map(detector.scorer.to_scores, (unseen, by_second, by_first)))
    distances = _carry_over(unseen.distance, by_second.distance, by_first.distance)
    records = Records(scores, distances, row_lengths(held), np.unique(rest.labels)[unseen.nearest])
    calibration = from_records(records, unseen.moved, "held-out")
    residuals = near.residuals(-squared_lengths(near.steps))
    return with_baseline(replace(detector, calibration=calibration), held, residuals)


def _carry_over(values: Array, source: Array, target: Array) -> Array:
    """Move values from one fit's scale to another's, by the quantiles of rows that both saw.

    Two robust fits can settle on different rows, and then score quite differently.
    """
    source, target = np.quantile([source, target], np.linspace(0.01, 0.99, 99), axis=1).T
    return np.asarray(values + np.interp(values, source, target - source))
