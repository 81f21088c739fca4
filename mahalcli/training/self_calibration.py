"""Calibrating on the training rows, by scoring each as if the fit had not seen it."""

from dataclasses import replace

import numpy as np

from mahalcli.arrays import Array, block_rows, blocks
from mahalcli.errors import MahalError, TooFewRows, counted, hold_warnings, warn
from mahalcli.gaussian.leave_one_out import left_out_background, left_out_distances
from mahalcli.gaussian.moments import Moments
from mahalcli.gaussian.normalize import row_lengths
from mahalcli.gaussian.subspace import spans_alone
from mahalcli.model.baseline import with_baseline
from mahalcli.model.calibration import FEWEST_ROWS, Records, ScoredRows, from_records
from mahalcli.model.detector import Detector, Measured
from mahalcli.model.methods import standardisation
from mahalcli.model.settings import IN_MEMORY, MERGEABLE
from mahalcli.stats.repeats import exact_hashes
from mahalcli.stats.sampling import Rows, lottery
from mahalcli.training.covariance import Estimate, estimate
from mahalcli.training.neighbour_space import left_out_term
from mahalcli.training.tables import with_adjustments
from mahalcli.training.totals import Summary

HELD_OUT_SHARE = 0.2
GROSS_TIMES_MEDIAN = 25  # times the median d², which is five times as far as the typical row
SHRINK = "Fit with --covariance oas, add rows, or run `mahal calibrate` on held-out rows."


def calibrated(fitted: Estimate, summary: Summary, most_rows: int) -> Detector:
    """The detector with its terms standardised and, where possible, a calibration."""
    detector, settings = fitted.detector, fitted.detector.settings
    if detector.lacks_classes:
        warn(f"With one class, --method {settings.method} cannot score until merged.")
        return with_term_scales(detector)
    try:
        if _needs_held_out_rows(fitted, summary, most_rows):
            return _with_held_out(detector, summary, most_rows)
        # The search for new classes needs a score for every stored row.
        sample = (
            summary.sample
            if settings.compares_with_stored_rows
            else summary.sample.sample(most_rows)
        )
        measured = left_out(fitted, summary._replace(sample=sample))
        if not settings.compares_with_stored_rows:
            _warn_of_twins(measured.distance, summary.moments.rows / detector.gaussian.rank)
        detector = with_calibration(detector, measured, sample, most_rows)
        return with_baseline(detector, sample.sample(most_rows).features)
    except MahalError as error:
        if settings.auto:  # which promises verdicts
            cause = f"{summary.name}: cannot calibrate: {error.args[0]}"
            raise TooFewRows(cause, "Add rows, or fit without --auto for scores alone.") from error
        why = " ".join(error.args)
        warn(f"The model has no calibration, so it gives scores but no verdicts. {why}")
    if settings.term_count > 1:
        warn(f"Without calibration, --method {settings.method} is not standardised.")
    return with_term_scales(detector)


def _needs_held_out_rows(fitted: Estimate, summary: Summary, most_rows: int) -> bool:
    covariance = fitted.detector.settings.covariance
    if fitted.detector.settings.compares_with_stored_rows:
        return False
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


def with_term_scales(detector: Detector, terms: Array | None = None) -> Detector:
    """`terms` (T, N) are of rows that the fit did not see."""
    terms = np.empty((detector.settings.term_count, 0)) if terms is None else terms
    constants = standardisation(terms)
    if detector.settings.neighbours and constants.size:
        constants[-1, 1] /= len(terms) - 1  # so that they weigh as much as all the Gaussians' terms
    return replace(detector, constants=constants)


def with_adjusted_scores(
    detector: Detector, measured: Measured, rows: Array
) -> tuple[Detector, Array]:
    """The scores of left-out training rows, and the detector with what a table learns of them."""
    scores = detector.to_scores(measured._replace(adjustment=None))
    if not detector.table:
        return detector, scores
    table = with_adjustments(detector.table, rows, scores)
    return replace(detector, table=table), scores + table.adjustments(rows, left_out=True)


def with_calibration(
    detector: Detector, measured: Measured, sample: Rows, most_rows: int
) -> Detector:
    """`measured` comes from `left_out`."""
    detector = with_term_scales(detector, measured.terms)
    detector, scores = with_adjusted_scores(detector, measured, sample.features)
    scores[~np.isfinite(measured.terms).all(axis=0)] = -np.inf
    kept = sample.sampled(most_rows)
    lengths = detector.row_lengths(sample.features[kept])
    records = Records(scores[kept], measured.distance[kept], lengths, measured.nearest[kept])
    calibration = from_records(records, measured.moved[kept], "leave-one-out")
    if calibration is None:
        alone = counted(int(np.isinf(scores).sum()), "row")
        raise MahalError(f"{alone} of {len(scores):,} alone span a direction.", SHRINK)
    if detector.stored and detector.settings.compares_with_stored_rows:
        stored = np.isin(sample.numbers, detector.stored.numbers)
        scored = ScoredRows(detector.stored.features, scores[stored], measured.nearest[stored])
        detector = replace(detector, stored_scored=scored)
    return replace(detector, calibration=calibration)


def _check_rows(rows: int, fewest: int) -> None:
    if rows < fewest:
        raise MahalError(
            f"{counted(rows, 'row')} is too few: it takes {fewest}.",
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


def left_out(fitted: Estimate, summary: Summary) -> Measured:
    """The sample's rows, each under the fit without it."""
    detector, moments, sample = fitted.detector, summary.moments, summary.sample
    check_leave_one_out(detector, moments)
    _check_rows(len(sample.labels), FEWEST_ROWS)
    copies = None
    if detector.settings.compares_with_stored_rows and not detector.table:
        # A row's twins would vouch for it, so those in its class are left out with it.
        keys = exact_hashes(sample.features) + sample.labels.astype(np.uint64)
        _, twins, counts = np.unique(keys, return_inverse=True, return_counts=True)
        copies = counts[twins]
    measured = measure_left_out(fitted, moments, sample, copies=copies)
    if not detector.neighbours:
        return measured
    terms = np.vstack([measured.terms, left_out_term(detector, moments, sample)])
    return measured._replace(terms=terms)


def measure_left_out(
    fitted: Estimate,
    moments: Moments,
    sample: Rows,
    per_class: bool = False,
    copies: Array | None = None,
) -> Measured:
    """With the Gaussians' terms alone. `copies` says how often the fit holds each row."""
    detector, rows = fitted.detector, len(sample.labels)
    layers, method = fitted.layers or detector.layers, detector.settings.gaussian_terms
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
        sound = unseen.distance <= GROSS_TIMES_MEDIAN * np.median(unseen.distance)
        if FEWEST_ROWS <= sound.sum() < len(held):
            held = held[sound]
            unseen = second.measure(held, detector.epsilon)
    detector = with_term_scales(detector, unseen.terms)
    common = rows.features[order[split:][: 4 * most_rows]]
    by_second, by_first = second.measure(common, 0.0), detector.measure(common, 0.0)
    scores = _carry_over(*map(detector.to_scores, (unseen, by_second, by_first)))
    distances = _carry_over(unseen.distance, by_second.distance, by_first.distance)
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
