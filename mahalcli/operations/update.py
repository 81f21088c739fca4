"""Update: add rows to a model, without its training rows."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from mahalcli.arrays import Array
from mahalcli.engines.base import Engine
from mahalcli.engines.threads import Threads
from mahalcli.errors import MahalError, warn
from mahalcli.inputs.dataset import Data
from mahalcli.inputs.labels import Label, positions_in
from mahalcli.inputs.source import Request
from mahalcli.model.calibration import CALIBRATION_ROWS
from mahalcli.model.detector import Detector
from mahalcli.model.provenance import Provenance, TrainingMatches
from mahalcli.model.scores import finite_features
from mahalcli.model.settings import Settings
from mahalcli.operations.batch import for_model
from mahalcli.storage.new_classes import holds_new_classes
from mahalcli.training.pooling import Part
from mahalcli.training.totals import Totals, to_store
from mahalcli.training.training_set import open_training


def update(
    detector: Detector,
    features: Data,
    labels: Data | None = None,
    *,
    ignore_labels: Iterable[Label] = (),
    drop_invalid: bool = False,
    features_key: str | None = None,
    labels_key: str | None = None,
    delimiter: str | None = None,
    header: bool | None = None,
    engine: Engine | None = None,
) -> Detector:
    """A new detector, equal to one fit on the old rows and these.

    It is calibrated if the model stores rows. A model of clusters adds each row to the nearest,
    unless labels are asked for, or the file is one that `discover` wrote.
    """
    old, settings = Part.of(detector, "The model"), detector.settings
    engine = engine or Threads()
    asks = settings.clusters and (labels is not None or labels_key is not None)
    needs_labels = bool(not settings.no_labels or asks or holds_new_classes(features))
    if labels is not None and not needs_labels:
        raise MahalError("The model was fitted with --no-labels.", "Update it without labels.")
    request = Request(features_key, labels_key, delimiter, header, needs_labels=needs_labels)
    request = for_model(request._replace(skips_blank_rows=not drop_invalid), detector)
    training = open_training(features, labels, request, engine, ignore_labels, drop_invalid)
    if settings.clusters and not (needs_labels or settings.table):
        nearest = partial(_nearest, replace(detector, moments=None, stored=None))
        training = training.labelled_by(detector.classes, nearest)
    data = training.data
    # Numbered on from the old rows, the sample is the one that a single fit would have drawn.
    training = replace(training, data=replace(data, start=old.moments.rows))
    totals = training.add_up(engine, settings, max(old.store_limit, CALIBRATION_ROWS))
    seen = totals.apply(partial(_training_matches, old.provenance))
    new = totals.apply(
        partial(_as_part, data.name, training.files, data.epsilon, old.store_limit, settings)
    )
    if old.provenance.overlaps(new.provenance):
        warn(f"{data.name}: these rows are in the model already, and now count twice.")
    else:
        old.provenance.warn_of_training_rows(data.name, seen, "They now count twice.")
    template = replace(detector, columns=detector.columns or data.columns)
    updated = old.joined(new, settings).finish(template)
    return _with_taught(detector, updated)


def _with_taught(old: Detector, new: Detector) -> Detector:
    """Marks the classes and values that came by update, since their usual share is unknown."""
    known = np.delete(old.classes, old.taught)
    new = replace(new, taught=np.flatnonzero(positions_in(known, new.classes)[:-1] < 0))
    if not (old.table and new.table):
        return new
    added = new.table.named_values - old.table.named_values
    return replace(new, taught_values=old.taught_values | added)


def _nearest(detector: Detector, rows: Array) -> Array:
    return detector.gaussian.nearest(detector.settings.prepare(finite_features(rows)[0]))[0]


def _training_matches(provenance: Provenance, totals: Totals) -> TrainingMatches:
    is_empty = not totals.moments.rows
    return (
        TrainingMatches()
        if is_empty
        else provenance.training_matches(totals.sample.rows("").features)
    )


def _as_part(
    name: str, files: list[str], epsilon: float, limit: int, settings: Settings, totals: Totals
) -> Part:
    _, classes, moments, sample, counts = totals.summary(name)
    stored = sample.select(to_store(sample, limit, settings)) if limit else None
    return Part(classes, moments, epsilon, totals.provenance(files, sample), stored, limit, counts)
