"""Scan: the outliers inside one data set, with no model."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Unpack

from mahalcli.arrays import Array
from mahalcli.engines.base import Engine
from mahalcli.engines.threads import Threads
from mahalcli.errors import MahalError, check_choice, check_share
from mahalcli.inputs.dataset import Chunk, Data
from mahalcli.inputs.labels import Label
from mahalcli.inputs.source import Request
from mahalcli.model.calibration import DEFAULT_ALPHA
from mahalcli.model.detector import Detector
from mahalcli.model.scores import Scores, finite_features, judge
from mahalcli.model.settings import CLOSED_FORM, Settings
from mahalcli.operations.batch import Names, open_ids, side_request
from mahalcli.operations.score import RowOptions, ScoreStream, Selection, check_top
from mahalcli.training.core_fit import CoreFit, fit_core
from mahalcli.training.totals import Drawn
from mahalcli.training.training_set import open_training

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


def scan(features: Data, labels: Data | None = None, **options: Unpack[ScanOptions]) -> Scores:
    """Score each row against the others, by a fit that does not contain it, as `mahal scan` does.

    p-values are ranks among these same rows, so about `alpha` of them are always flagged.
    """
    return stream_scan(features, labels, **options).collected()


def stream_scan(
    features: Data,
    labels: Data | None = None,
    *,
    covariance: str = "oas",
    method: str = "mahalanobis",
    normalize: bool = False,
    rcond: float | None = None,
    no_labels: bool = False,
    clusters: int | str | None = None,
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
    settings = Settings(covariance, method, normalize, rcond, no_labels, clusters)
    engine, wants_labels = engine or Threads(), not settings.no_labels
    request = Request(features_key, labels_key, delimiter, header, likes_labels=wants_labels)
    request = request._replace(needs_labels=wants_labels and labels_key is not None)
    request = side_request(request, keep, ids, ids_key)
    training = open_training(features, labels, request, engine, ignore_labels, drop_invalid, False)
    training.check_classes_repeat()
    data = training.data
    row_ids = open_ids(ids, ids_key, data)
    training = replace(training, usable=replace(training.usable, drop_invalid=True))
    drawn = training.draw(engine, max(SAMPLE_ROWS, ROWS_PER_COLUMN * data.dim))
    with engine.progress("Fitting", 0):
        core = drawn.apply(partial(_fit, data.name, training.classes, settings, data.epsilon))
    detector = replace(core.fitted.detector, columns=data.columns)
    calibration = detector.require_calibration("scan")
    if alpha < calibration.finest_alpha:
        raise MahalError(
            f"{data.name}: among {calibration.rows + 1:,} distinct rows no p-value is under "
            f"{calibration.finest_alpha:.2g}, so --alpha {alpha:g} could flag none.",
            "Raise --alpha, or add rows.",
        )
    selection = Selection(alpha, per_class, only_ood, top, explain, scorer=partial(_score, core))
    return ScoreStream(detector, data, selection, row_ids, engine)


def _fit(name: str, classes: Array, settings: Settings, epsilon: float, drawn: Drawn) -> CoreFit:
    return fit_core(name, drawn.rows(name), classes, settings, epsilon)


def _score(
    core: CoreFit, detector: Detector, chunk: Chunk, alpha: float, per_class: bool
) -> Scores:
    features, invalid = finite_features(chunk.features)
    measured = core.measure(features, chunk.epsilon, per_class)
    return judge(detector, measured, invalid, alpha, chunk.start)
