"""Scan: the outliers inside one data set, with no model."""

from dataclasses import replace
from functools import partial
from typing import Any, Unpack

from mahalcli.engines.base import Engine
from mahalcli.engines.threads import Threads
from mahalcli.errors import MahalError, check_choice, check_share
from mahalcli.gaussian.moments import Moments
from mahalcli.inputs.dataset import Data
from mahalcli.inputs.options import By
from mahalcli.model.calibration import DEFAULT_ALPHA
from mahalcli.model.settings import CLOSED_FORM, Settings
from mahalcli.operations.batch import check_keywords, open_ids
from mahalcli.operations.duplicates import duplicates
from mahalcli.operations.fit import Learning, open_training, wanted_for_fit, warn_of_found_labels
from mahalcli.operations.score import RowOptions
from mahalcli.operations.stream import Listing, ScoreStream, check_top
from mahalcli.training.auto import choose_settings, given_choices
from mahalcli.training.cell_sample import with_cell_rules
from mahalcli.training.core_fit import CoreFit, fit_core
from mahalcli.training.passes import score_chunk
from mahalcli.training.totals import Summary
from mahalcli.training.training_set import Training

SCANNED_ROWS = 20_000  # that the fit samples
ROWS_PER_COLUMN = 10  # in the sample, for wide rows


class ScanOptions(RowOptions, Learning, total=False):
    """The keywords of `scan` and `stream_scan`."""

    duplicates: bool  # of `scan` alone, which then gives `Copies`
    against: Data | None


def scan(features: Data, labels: Data | None = None, **options: Unpack[ScanOptions]) -> Any:
    """Score each row against the others, by a fit that does not contain it, as `mahal scan` does.

    p-values are ranks among these same rows, so about `alpha` of them are always flagged.
    """
    if options.get("duplicates") or options.get("against") is not None:
        check_keywords(options, ScanOptions)
        return duplicates(features, labels, options)
    return stream_scan(features, labels, **options).collected()


def stream_scan(
    features: Data, labels: Data | None = None, **options: Unpack[ScanOptions]
) -> ScoreStream:
    """Scans in bounded memory. Rows with NaN are flagged; `drop_invalid` allows no label."""
    alpha = options.get("alpha", DEFAULT_ALPHA)
    given = {"covariance": "oas"} | given_choices(options)
    check_share("--alpha", alpha)
    check_top(options.get("top"))
    check_choice("--covariance", given["covariance"], CLOSED_FORM)
    check_keywords(options, ScanOptions)
    engine, wanted = options.get("engine") or Threads(), wanted_for_fit(options)
    if wanted.labels == "needed" and wanted.labels_key is None:
        wanted = wanted._replace(labels="if found")
    training = open_training(features, labels, options, wanted._replace(by=By(None)), engine)
    training.check_classes_repeat()
    data = training.data
    row_ids = open_ids(options, data)
    warn_of_found_labels(data, options)
    training = replace(training, usable=replace(training.usable, drop_invalid=True))
    settings, reason = choose_settings(training, engine, given, has_outliers=True)
    core = _fit_core(training, settings, engine)
    detector = core.fitted.detector.with_encoding(
        columns=data.columns, schema=data.schema, encoder=data.encoder
    )
    detector = detector.with_provenance(auto_reason=reason)
    detector = with_cell_rules(detector, data, engine, for_model=False)
    calibration = detector.require_calibration("scan")
    if alpha < calibration.finest_alpha:
        raise MahalError(
            f"{data.name}: among {calibration.rows + 1:,} distinct rows no p-value is under "
            f"{calibration.finest_alpha:.2g}, so --alpha {alpha:g} could flag none.",
            "Raise --alpha, or add rows.",
        )
    scorer = partial(score_chunk, measure=core.measure)
    selection = replace(Listing.of(options), scorer=scorer, left_out=True)
    data = data.with_columns(None if selection.review else detector.encoding.cell_rules.columns)
    return ScoreStream(detector, data, selection, row_ids, engine)


def _fit_core(training: Training, settings: Settings, engine: Engine) -> CoreFit:
    data, size = training.data, max(SCANNED_ROWS, ROWS_PER_COLUMN * training.data.dim)
    if settings.table:  # whose values are counted over all the rows
        totals = training.add_up(engine, settings, size)
        # Invalid rows are scored later, and get their warning then.
        summary = totals.apply(lambda held: held.summary(data.name, tells_dropped=False))
    else:
        rows = training.draw(engine, size).apply(lambda held: held.rows(data.name))
        summary = Summary(data.name, training.classes, Moments.empty(0, 0), rows)
    with engine.progress("Fitting", 0):
        return fit_core(summary, settings, data.epsilon)
