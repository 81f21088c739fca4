"""Fit: read, choose the settings, add up, whiten, calibrate."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from mahalcli.arrays import Array, as_objects
from mahalcli.engines.base import Engine
from mahalcli.engines.threads import Threads
from mahalcli.errors import MahalError, warn
from mahalcli.inputs.dataset import Chunk, Data, Dataset
from mahalcli.inputs.id_files import Ids
from mahalcli.inputs.labels import Label
from mahalcli.inputs.source import Request, Role
from mahalcli.model.calibration import CALIBRATION_ROWS, FEWEST_ROWS
from mahalcli.model.detector import Detector
from mahalcli.model.settings import (
    DEFAULT_FALSE,
    IN_MEMORY,
    MERGEABLE,
    DefaultName,
    Settings,
    given_settings,
)
from mahalcli.operations.batch import Names, open_ids, scoring_pass, side_request, split_names
from mahalcli.text import as_text
from mahalcli.training.advice import warn_of_unsuited_settings
from mahalcli.training.assembly import assemble
from mahalcli.training.auto import STORED_ROWS, check_given, choose_settings
from mahalcli.training.covariance import fourth_moment
from mahalcli.training.sklearn_covariance import warn_of_cost
from mahalcli.training.totals import LeaveOut, Totals, one_class_error
from mahalcli.training.training_set import Training, open_training


def fit(
    features: Data,
    labels: Data | None = None,
    *,
    auto: bool = False,
    covariance: str = DefaultName("empirical"),
    method: str = DefaultName("mahalanobis"),
    normalize: bool = DEFAULT_FALSE,
    rcond: float | None = None,
    no_labels: bool = False,
    clusters: int | str | None = None,
    neighbours: int | None = None,
    layers: Names = (),
    table: bool = False,
    categories: Names = (),
    exclude: Names = (),
    by: str | None = None,
    ignore_labels: Iterable[Label] = (),
    drop_invalid: bool = False,
    calibration_rows: int = CALIBRATION_ROWS,
    store_rows: int = 0,
    ids: Data | None = None,
    ids_key: str | None = None,
    features_key: str | None = None,
    labels_key: str | None = None,
    delimiter: str | None = None,
    header: bool | None = None,
    engine: Engine | None = None,
) -> Detector:
    """Fit and calibrate a detector on arrays or files, as `mahal fit` does."""
    given = given_settings(
        auto=auto,
        covariance=covariance,
        method=method,
        normalize=normalize,
        rcond=rcond,
        no_labels=no_labels or None,
        clusters=clusters,
        neighbours=neighbours,
        table=table or None,
    )
    asked = check_given(given)
    if calibration_rows < FEWEST_ROWS:
        raise MahalError(f"--calibration-rows must be at least {FEWEST_ROWS}.")
    if store_rows and store_rows < FEWEST_ROWS:
        raise MahalError(f"--store-rows must be at least {FEWEST_ROWS}.", "Give a few thousand.")
    if store_rows and asked.covariance not in MERGEABLE and not asked.compares_with_stored_rows:
        warn(f"--store-rows is of no use with {covariance}, which cannot update or merge.")
    engine, must_have_labels = engine or Threads(), not auto or labels_key is not None
    request = Request(features_key, labels_key, delimiter, header)._replace(
        needs_labels=must_have_labels and not asked.no_labels,
        takes_labels_if_found=auto and not asked.no_labels,
        skips_blank_rows=not drop_invalid,
        exclude=split_names(exclude),
        categories=split_names(categories),
        layers=split_names(layers),
        auto=auto,
    )
    request = side_request(request, (), ids, ids_key)
    if by is not None:
        from mahalcli.operations.gate.past_batches import learn_history
        from mahalcli.operations.gate.splitting import by_request

        request = by_request(request, by)
    reads_again = asked.covariance == "ledoit-wolf" or clusters or by or ids_key or categories
    single_pass = not (reads_again or asked.compares_with_stored_rows)
    training = open_training(
        features,
        labels,
        request,
        engine,
        ignore_labels,
        drop_invalid,
        single_pass,
        adds_up_only=single_pass,
        settings=asked,
    )
    training.check_classes_repeat()
    data, row_ids = training.data, open_ids(ids, ids_key, training.data)
    settings, reason = choose_settings(training, engine, given)
    if not store_rows and settings.compares_with_stored_rows:
        store_rows = STORED_ROWS
    fit_on = partial(fit_training, engine, settings, calibration_rows, store_rows)
    detector = replace(fit_on(training), auto_reason=reason)
    warn_of_unsuited_settings(data.name, detector)
    if ids is not None or ids_key is not None:
        detector = _with_stored_ids(detector, data, row_ids, engine)
    if by is not None:
        history = learn_history(detector, data, by, engine, partial(_refit, fit_on, training))
        detector = replace(detector, history=history)
    return detector


def fit_training(
    engine: Engine, settings: Settings, calibration_rows: int, store_rows: int, training: Training
) -> Detector:
    training = training.with_clusters(engine, settings)
    data = training.data
    # A plain labelled fit of one class can still be merged with others. These cannot.
    is_final = settings.no_labels or settings.term_count > 1
    has_classes = len(training.classes) > 1 or (
        settings.table and settings.clusters not in (None, 1)
    )
    if settings.gaussian_terms.uses_background and is_final and not has_classes:
        raise one_class_error(data.name, settings.method)
    warn_of_cost(
        settings.covariance, training.usable.labelling.rows or data.rows_estimate, data.dim
    )
    sampled = None if settings.covariance in IN_MEMORY else max(calibration_rows, store_rows)
    totals = training.add_up(engine, settings, sampled)
    build = partial(
        assemble,
        settings=settings,
        epsilon=data.epsilon,
        calibration_rows=calibration_rows,
        store_rows=store_rows,
        fourth_moment=fourth_moment(training, totals, settings, engine),
    )
    with engine.progress("Factorising and calibrating", 0):
        detector = totals.apply(partial(_finish, data.name, training.files, build))
    return replace(detector, columns=data.columns, schema=data.schema, encoder=data.encoder)


def _finish(
    name: str, files: list[str], build: Callable[..., Detector], totals: Totals
) -> Detector:
    """Runs on the worker that holds the totals, so that the sampled rows need not travel."""
    summary = totals.summary(name)
    return replace(build(summary), provenance=totals.provenance(files, summary.sample))


def _refit(
    fit_on: Callable[[Training], Detector], training: Training, leave_out: LeaveOut
) -> Detector:
    return fit_on(training.without(leave_out))


def _with_stored_ids(
    detector: Detector, data: Dataset, ids: Ids | None, engine: Engine
) -> Detector:
    if not (detector.neighbours and detector.stored):
        warn("--ids and --ids-key have no effect: they name the neighbours in --explain.")
        return detector
    numbers = detector.stored.numbers
    if ids:
        found = ids.at(numbers, data.counted().rows or 0)
    else:
        parts = engine.map(
            partial(_ids_among, numbers), data, scoring_pass(detector, "Reading ids")
        )
        found = np.concatenate(list(parts))
    return replace(detector, stored_names=as_objects([*map(as_text, found.tolist())]))


def _ids_among(numbers: Array, chunk: Chunk) -> Array:
    ids: Array = chunk.others[Role.IDS][np.isin(chunk.numbers, numbers)].astype(object)
    return ids
