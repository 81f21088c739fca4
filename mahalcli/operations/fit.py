"""Fit: read, add up, whiten, calibrate."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from mahalcli.engines.base import Engine
from mahalcli.engines.threads import Threads
from mahalcli.errors import MahalError
from mahalcli.inputs.dataset import Data
from mahalcli.inputs.labels import Label
from mahalcli.inputs.source import Request
from mahalcli.model.calibration import CALIBRATION_ROWS, FEWEST_ROWS
from mahalcli.model.detector import Detector
from mahalcli.model.methods import METHODS
from mahalcli.model.settings import IN_MEMORY, Settings
from mahalcli.training.covariance import estimate, fourth_moments
from mahalcli.training.self_calibration import calibrated
from mahalcli.training.sklearn_covariance import warn_of_cost
from mahalcli.training.totals import Totals, open_training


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
    features_key: str | None = None,
    labels_key: str | None = None,
    engine: Engine | None = None,
) -> Detector:
    """Fit and calibrate a detector on arrays or files, as `mahal fit` does."""
    settings = Settings(covariance, method, normalize, rcond, no_labels)
    if calibration_rows < FEWEST_ROWS:
        raise MahalError(f"--calibration-rows must be at least {FEWEST_ROWS}.")
    engine = engine or Threads()
    request = Request(features_key, labels_key, needs_labels=not no_labels)
    single_pass = covariance != "ledoit-wolf"
    training = open_training(
        features, labels, request, engine, ignore_labels, drop_invalid, single_pass
    )
    training.check_classes_repeat()
    # One class is of use only as a shard to merge, which `no_labels` and `learn` rule out.
    if METHODS[method].uses_background and (
        no_labels or (METHODS[method].learn and len(training.classes) < 2)
    ):
        raise MahalError(
            f"--method {method} needs several classes, but {training.data.name} has one.",
            "Use --method mahalanobis.",
        )
    data = training.data
    warn_of_cost(covariance, training.usable.labelling.rows or data.rows_estimate, data.dim)
    totals = training.add_up(
        engine, settings, None if covariance in IN_MEMORY else calibration_rows
    )
    fourth = fourth_moments(training, totals, settings, engine)
    finish = partial(_finish, data.name, settings, data.epsilon, fourth, calibration_rows)
    with engine.progress("Factorising and calibrating", 0):
        return replace(totals.apply(finish), columns=data.columns)


def _finish(
    name: str,
    settings: Settings,
    epsilon: float,
    fourth: tuple[float, ...],
    calibration_rows: int,
    totals: Totals,
) -> Detector:
    """Runs where the totals are, because their sample is rows of features."""
    summary = totals.summary(name)
    return calibrated(estimate(summary, settings, epsilon, fourth), summary, calibration_rows)
