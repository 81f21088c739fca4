"""Fit: read, choose the settings, add up, whiten, calibrate."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import numpy as np

from mahalcli.arrays import EMBEDDING_COLUMNS, as_objects
from mahalcli.engines.base import Engine
from mahalcli.engines.threads import Threads
from mahalcli.errors import MahalError, warn
from mahalcli.inputs.dataset import Data, Dataset
from mahalcli.inputs.id_files import Ids
from mahalcli.inputs.labels import Label
from mahalcli.inputs.options import Wanted
from mahalcli.inputs.source import Role
from mahalcli.model.calibration import CALIBRATION_ROWS, FEWEST_ROWS
from mahalcli.model.detector import Detector
from mahalcli.model.settings import IN_MEMORY, Choices, Settings
from mahalcli.operations.batch import (
    Knowing,
    Names,
    Reading,
    check_keywords,
    open_data,
    open_ids,
    wanted_by,
)
from mahalcli.text import as_text
from mahalcli.training.advice import warn_of_unsuited_settings
from mahalcli.training.assembly import assemble, sample_size
from mahalcli.training.auto import check_given, choose_settings, given_choices
from mahalcli.training.cell_sample import with_cell_rules
from mahalcli.training.covariance import fourth_moment
from mahalcli.training.passes import scoring_pass
from mahalcli.training.sklearn_covariance import warn_of_cost
from mahalcli.training.totals import InvalidRow, Totals, one_class_error
from mahalcli.training.training_set import Training, training_of


class Learning(Choices, Reading, total=False):
    """The keywords that `fit`, `scan` and `monitor` share."""

    categories: Names
    exclude: Names
    labels_key: str | None
    ignore_labels: Iterable[Label]
    drop_invalid: bool


class FitOptions(Learning, Knowing, total=False):
    layers: Names
    by: str | None
    calibration_rows: int
    store_rows: int
    ids: Data | None
    ids_key: str | None
    engine: Engine | None


def wanted_for_fit(options: Mapping[str, Any]) -> Wanted:
    """Labels are taken where there plainly are some. The textbook method needs them."""
    given = given_choices(options)
    auto = given.get("auto", True if given.get("table") else None)
    if check_given(given).no_labels:
        return wanted_by(options, auto=auto)
    needs_labels = auto is False or options.get("labels_key") is not None
    return wanted_by(options, auto=auto, labels="needed" if needs_labels else "if found")


def open_training(
    features: Data,
    labels: Data | None,
    options: Mapping[str, Any],
    wanted: Wanted,
    engine: Engine,
    single_pass: bool = False,
    settings: Settings | None = None,
) -> Training:
    ignored, drop_invalid = options.get("ignore_labels", ()), options.get("drop_invalid", False)
    if not wanted.takes_labels and (labels is not None or ignored not in ((), [])):
        raise MahalError(
            "--no-labels or --clusters was given together with labels.", "Leave one of them out."
        )
    if wanted.labels_key is not None and not wanted.takes_labels:
        warn("Without labels, --labels-key only keeps that column out of the features.")
    data = open_data(features, labels, options, wanted, engine, single_pass)
    return training_of(data, wanted.labels == "needed", engine, ignored, drop_invalid, settings)


def warn_of_found_labels(data: Dataset, options: Mapping[str, Any]) -> None:
    """Labels beside an embedding are what they seem. In a table they may mark the outliers."""
    taken = data.schema.names("label") if data.schema and data.dim < EMBEDDING_COLUMNS else ()
    if taken and options.get("labels_key") is None:
        warn(
            f"{data.name}: took '{taken[0]}' as the labels, so a row is normal if it fits any of "
            "its classes. If that marks outliers, or holds no classes, pass --no-labels."
        )


def fit(features: Data, labels: Data | None = None, **options: Unpack[FitOptions]) -> Detector:
    """Fit and calibrate a detector on arrays or files, as `mahal fit` does."""
    engine = options.get("engine") or Threads()
    training = open_for_fit(features, labels, options, engine)
    data, ids, row_ids = training.data, options.get("ids"), open_ids(options, training.data)
    detector = chosen_fit(training, options, engine)
    if detector.settings.auto:
        warn_of_found_labels(data, options)
    warn_of_unsuited_settings(data.name, detector)
    if ids is not None or options.get("ids_key") is not None:
        detector = _with_stored_ids(detector, data, row_ids, engine)
    if options.get("by") in (None, "none") and (not data.schema or data.schema.from_archive):
        return detector  # so that a fit of arrays does not load the gate
    from mahalcli.operations.learn import found_key, refitted, with_gate, with_given

    by, refit = options.get("by") or found_key(data, engine), partial(refitted, detector, training)
    detector = with_cell_rules(detector, data, engine, for_model=True)
    return with_gate(with_given(detector, options), data, training.usable, by, engine, refit)


def chosen_fit(training: Training, options: FitOptions, engine: Engine) -> Detector:
    """Fits with the settings that were given, and with those that the data decides."""
    given, schema = given_choices(options), training.data.schema
    sizes = options.get("calibration_rows", CALIBRATION_ROWS), options.get("store_rows", 0)
    settings, reason = choose_settings(training, engine, given)
    try:
        detector = fit_training(engine, settings, *sizes, training)
    except InvalidRow:
        # A table's gaps may be too rare for its sample to have shown them.
        if settings.table or given.get("auto") is False or not schema or schema.names("vector"):
            raise
        settings, reason = choose_settings(training, engine, given | {"auto": True, "table": True})
        detector = fit_training(engine, settings, *sizes, training)
    return detector.with_provenance(auto_reason=reason)


def open_for_fit(
    features: Data, labels: Data | None, options: FitOptions, engine: Engine
) -> Training:
    check_keywords(options, FitOptions)
    wanted, asked = wanted_for_fit(options), check_given(given_choices(options))
    if options.get("calibration_rows", CALIBRATION_ROWS) < FEWEST_ROWS:
        raise MahalError(f"--calibration-rows must be at least {FEWEST_ROWS}.")
    if options.get("store_rows", 0) and options["store_rows"] < FEWEST_ROWS:
        raise MahalError(f"--store-rows must be at least {FEWEST_ROWS}.", "Give a few thousand.")
    may_be_auto = wanted.auto or (wanted.auto is None and labels is None)
    reads_again = may_be_auto or asked.covariance == "ledoit-wolf" or asked.clusters
    single_pass = not (reads_again or wanted.by or wanted.ids_key)
    training = open_training(features, labels, options, wanted, engine, single_pass, asked)
    training.check_classes_repeat()
    return training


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
    needs_all = settings.covariance in IN_MEMORY
    sampled = None if needs_all else sample_size(settings, calibration_rows, store_rows)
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
    return detector.with_encoding(columns=data.columns, schema=data.schema, encoder=data.encoder)


def _finish(
    name: str, files: list[str], build: Callable[..., Detector], totals: Totals
) -> Detector:
    """Runs on the worker that holds the totals, so that the sampled rows need not travel."""
    summary = totals.summary(name)
    return replace(build(summary), provenance=totals.provenance(files, summary.sample))


def _with_stored_ids(
    detector: Detector, data: Dataset, ids: Ids | None, engine: Engine
) -> Detector:
    if not (detector.settings.neighbours and detector.reference and detector.stored):
        warn("The model keeps no ids. They name the neighbours of a model with --store-rows.")
        return detector
    numbers = detector.stored.rows.numbers
    if ids:
        found = ids.at(numbers, data.counted().rows or 0)
    else:
        parts = engine.map(
            lambda chunk: chunk.others[Role.IDS][np.isin(chunk.numbers, numbers)].astype(object),
            data,
            scoring_pass(detector, "Reading ids"),
        )
        found = np.concatenate(list(parts))
    stored = detector.stored._replace(names=as_objects([*map(as_text, found.tolist())]))
    return replace(detector, reference=replace(detector.reference, stored=stored))
