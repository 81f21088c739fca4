"""Fit: read, add up, whiten, calibrate."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from mahalcli.engines.base import Engine
from mahalcli.engines.threads import Threads
from mahalcli.errors import MahalError, warn
from mahalcli.inputs.dataset import Data
from mahalcli.inputs.labels import Label
from mahalcli.inputs.source import Request
from mahalcli.model.calibration import CALIBRATION_ROWS, FEWEST_ROWS
from mahalcli.model.detector import Detector
from mahalcli.model.methods import METHODS
from mahalcli.model.settings import IN_MEMORY, MERGEABLE, Settings
from mahalcli.operations.batch import Names, split_names
from mahalcli.training.covariance import estimate, fourth_moments
from mahalcli.training.self_calibration import calibrated
from mahalcli.training.sklearn_covariance import warn_of_cost
from mahalcli.training.totals import Totals, one_class
from mahalcli.training.training_set import open_training


def fit(
    features: Data,
    labels: Data | None = None,
    *,
    covariance: str = "empirical",
    method: str = "mahalanobis",
    normalize: bool = False,
    rcond: float | None = None,
    no_labels: bool = False,
    ignore_labels: Iterable[Label] = (),
    drop_invalid: bool = False,
    calibration_rows: int = CALIBRATION_ROWS,
    store_rows: int = 0,
    clusters: int | str | None = None,
    features_key: str | None = None,
    labels_key: str | None = None,
    delimiter: str | None = None,
    header: bool | None = None,
    exclude: Names = (),
    engine: Engine | None = None,
) -> Detector:
    """Fit and calibrate a detector on arrays or files, as `mahal fit` does."""
    settings = Settings(covariance, method, normalize, rcond, no_labels, clusters)
    if calibration_rows < FEWEST_ROWS:
        raise MahalError(f"--calibration-rows must be at least {FEWEST_ROWS}.")
    if store_rows and store_rows < FEWEST_ROWS:
        raise MahalError(f"--store-rows must be at least {FEWEST_ROWS}.", "Give a few thousand.")
    if store_rows and covariance not in MERGEABLE:
        warn(f"--store-rows is of no use with {covariance}, which cannot update or merge.")
    engine = engine or Threads()
    request = Request(features_key, labels_key, delimiter, header)
    request = request._replace(
        needs_labels=not settings.no_labels,
        skips_blank_rows=not drop_invalid,
        exclude=split_names(exclude),
    )
    single_pass = covariance != "ledoit-wolf" and clusters is None
    training = open_training(
        features,
        labels,
        request,
        engine,
        ignore_labels,
        drop_invalid,
        single_pass,
        adds_up_only=single_pass,
        settings=settings,
    )
    training.check_classes_repeat()
    training = training.with_clusters(engine, settings)
    # One class is of use only as a shard to merge, which `no_labels` and `learn` rule out.
    if METHODS[method].uses_background and (
        len(training.classes) < 2 and (settings.no_labels or METHODS[method].learn)
    ):
        raise one_class(training.data.name, method)
    data = training.data
    warn_of_cost(covariance, training.usable.labelling.rows or data.rows_estimate, data.dim)
    totals = training.add_up(
        engine, settings, None if covariance in IN_MEMORY else max(calibration_rows, store_rows)
    )
    fourth = fourth_moments(training, totals, settings, engine)
    finish = partial(
        _finish,
        data.name,
        training.files,
        settings,
        data.epsilon,
        fourth,
        calibration_rows,
        store_rows,
    )
    with engine.progress("Factorising and calibrating", 0):
        return replace(
            totals.apply(finish), columns=data.columns, schema=data.schema, encoder=data.encoder
        )


def _finish(
    name: str,
    files: list[str],
    settings: Settings,
    epsilon: float,
    fourth: tuple[float, ...],
    calibration_rows: int,
    store_rows: int,
    totals: Totals,
) -> Detector:
    """Runs where the totals are, because their sample is rows of features."""
    summary = totals.summary(name)
    return replace(
        calibrated(estimate(summary, settings, epsilon, fourth), summary, calibration_rows),
        provenance=totals.provenance(files, summary.sample),
        stored=summary.sample.sample(store_rows) if store_rows else None,
        store_limit=int(store_rows),
    )
