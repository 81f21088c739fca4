"""Scan: the outliers inside one data set, with no model."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Unpack

from mahalcli.arrays import Array
from mahalcli.engines.base import Engine
from mahalcli.engines.threads import Threads
from mahalcli.errors import MahalError, check_choice, check_share
from mahalcli.gaussian.moments import Moments
from mahalcli.inputs.dataset import Chunk, Data
from mahalcli.inputs.labels import Label
from mahalcli.inputs.source import Request
from mahalcli.model.calibration import DEFAULT_ALPHA
from mahalcli.model.detector import Detector
from mahalcli.model.scores import Scores, finite_features, to_verdicts
from mahalcli.model.settings import (
    CLOSED_FORM,
    DEFAULT_FALSE,
    DefaultName,
    Settings,
    given_settings,
)
from mahalcli.operations.batch import Names, open_ids, side_request, split_names
from mahalcli.operations.score import RowOptions, ScoreStream, Selection, check_top
from mahalcli.training.auto import check_given, choose_settings
from mahalcli.training.core_fit import CoreFit, fit_core
from mahalcli.training.totals import Drawn, Summary, Totals
from mahalcli.training.training_set import Training, open_training

SAMPLE_ROWS = 20_000
ROWS_PER_COLUMN = 10  # in the sample, for wide rows


class ScanOptions(RowOptions, total=False):
    covariance: str
    method: str
    normalize: bool
    rcond: float | None
    no_labels: bool
    clusters: int | str | None
    ignore_labels: Iterable[Label]
    drop_invalid: bool
    labels_key: str | None
    auto: bool
    neighbours: int | None
    categories: Names
    exclude: Names


def scan(features: Data, labels: Data | None = None, **options: Unpack[ScanOptions]) -> Scores:
    """Score each row against the others, by a fit that does not contain it, as `mahal scan` does.

    p-values are ranks among these same rows, so about `alpha` of them are always flagged.
    """
    return stream_scan(features, labels, **options).collected()


def stream_scan(
    features: Data,
    labels: Data | None = None,
    *,
    auto: bool = False,
    covariance: str = DefaultName("oas"),
    method: str = DefaultName("mahalanobis"),
    normalize: bool = DEFAULT_FALSE,
    rcond: float | None = None,
    no_labels: bool = False,
    clusters: int | str | None = None,
    neighbours: int | None = None,
    categories: Names = (),
    exclude: Names = (),
    ignore_labels: Iterable[Label] = (),
    drop_invalid: bool = False,
    alpha: float = DEFAULT_ALPHA,
    per_class: bool = False,
    only_ood: bool = False,
    top: int | None = None,
    explain: bool = False,
    ids: Data | None = None,
    ids_key: str | None = None,
    keep: Names = (),
    features_key: str | None = None,
    labels_key: str | None = None,
    delimiter: str | None = None,
    header: bool | None = None,
    engine: Engine | None = None,
) -> ScoreStream:
    """`scan` in bounded memory. Rows with NaN are flagged; `drop_invalid` allows missing labels."""
    check_share("--alpha", alpha)
    check_top(top)
    check_choice("--covariance", covariance, CLOSED_FORM)
    given = given_settings(
        auto=auto,
        covariance=covariance,
        method=method,
        normalize=normalize,
        rcond=rcond,
        no_labels=no_labels or None,
        clusters=clusters,
        neighbours=neighbours,
    )
    engine, wants_labels = engine or Threads(), not check_given(given).no_labels
    request = Request(
        features_key, labels_key, delimiter, header, takes_labels_if_found=wants_labels
    )
    request = request._replace(
        needs_labels=wants_labels and labels_key is not None,
        categories=split_names(categories),
        exclude=split_names(exclude),
        auto=auto,
    )
    request = side_request(request, keep, ids, ids_key)
    training = open_training(features, labels, request, engine, ignore_labels, drop_invalid, False)
    training.check_classes_repeat()
    data = training.data
    row_ids = open_ids(ids, ids_key, data)
    training = replace(training, usable=replace(training.usable, drop_invalid=True))
    settings, reason = choose_settings(training, engine, given, has_outliers=True)
    core = _fit_core(training, settings, engine)
    detector = replace(core.fitted.detector, columns=data.columns, auto_reason=reason)
    calibration = detector.require_calibration("scan")
    if alpha < calibration.finest_alpha:
        raise MahalError(
            f"{data.name}: among {calibration.rows + 1:,} distinct rows no p-value is under "
            f"{calibration.finest_alpha:.2g}, so --alpha {alpha:g} could flag none.",
            "Raise --alpha, or add rows.",
        )
    selection = Selection(
        alpha, per_class, only_ood, top, explain, scorer=partial(_score, core), left_out=True
    )
    return ScoreStream(detector, data, selection, row_ids, engine)


def _fit_core(training: Training, settings: Settings, engine: Engine) -> CoreFit:
    data = training.data
    size = max(SAMPLE_ROWS, ROWS_PER_COLUMN * data.dim)
    fit = partial(fit_core, settings=settings, epsilon=data.epsilon)
    if settings.table:  # whose values are counted over all the rows
        totals = training.add_up(engine, settings, size)
        with engine.progress("Fitting", 0):
            return totals.apply(partial(_on_totals, fit, data.name))
    drawn = training.draw(engine, size)
    with engine.progress("Fitting", 0):
        return drawn.apply(partial(_on_sample, fit, data.name, training.classes))


def _on_totals(fit: Callable[[Summary], CoreFit], name: str, totals: Totals) -> CoreFit:
    totals.dropped = 0  # invalid rows are scored, and get a warning of their own
    return fit(totals.summary(name))


def _on_sample(
    fit: Callable[[Summary], CoreFit], name: str, classes: Array, drawn: Drawn
) -> CoreFit:
    return fit(Summary(name, classes, Moments.empty(0, 0), drawn.rows(name)))


def _score(
    core: CoreFit, detector: Detector, chunk: Chunk, alpha: float, per_class: bool
) -> Scores:
    features, invalid = finite_features(chunk.features, detector.settings.table)
    measured = core.measure(features, chunk.epsilon, per_class)
    return to_verdicts(detector, measured, invalid, alpha, chunk.start)
