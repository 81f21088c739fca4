"""Update: add rows to a model, without its training rows."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Unpack

import numpy as np

from mahalcli.arrays import FEWEST_BEHIND, Array, block_rows, finite_rows, members_of
from mahalcli.engines.base import Engine
from mahalcli.engines.threads import Threads
from mahalcli.errors import MahalError, counted, warn
from mahalcli.gaussian.moments import Moments
from mahalcli.inputs.dataset import Data, Dataset
from mahalcli.inputs.labels import Label, Labelling, label_among, positions_in, sorted_classes
from mahalcli.inputs.source import Role
from mahalcli.inputs.verdicts import Verdicts, read_verdicts
from mahalcli.model.calibration import CALIBRATION_ROWS, DEFAULT_ALPHA
from mahalcli.model.detector import Detector
from mahalcli.model.encoding import Encoding
from mahalcli.model.lessons import Lessons, Rejected
from mahalcli.model.provenance import Provenance
from mahalcli.model.scorer import Scorer
from mahalcli.model.scores import finite_features, score_rows
from mahalcli.operations.batch import Reading, check_keywords, open_data, wanted_by
from mahalcli.operations.fit import open_training
from mahalcli.storage.archive import holds_new_classes
from mahalcli.training.assembly import (
    families_in,
    lone_rows,
    of_all_rows,
    sample_size,
    with_copies_once,
)
from mahalcli.training.pooled_parts import joined_coding
from mahalcli.training.pooling import Part, check_poolable, pooled
from mahalcli.training.tables import coding_of, encoded_rows, fit_table, without_rare_texts
from mahalcli.training.totals import Summary, Totals, Usable
from mahalcli.training.training_set import Training


def update(
    detector: Detector,
    features: Data,
    labels: Data | None = None,
    *,
    ignore_labels: Iterable[Label] = (),
    drop_invalid: bool = False,
    labels_key: str | None = None,
    verdicts: Data | None = None,
    engine: Engine | None = None,
    **reading: Unpack[Reading],
) -> Detector:
    """A new detector, whose Gaussians are those of one fit on the old rows and these.

    A model of clusters adds each row to the nearest, unless labels are asked for, or the file is
    one that `discover` wrote. With `verdicts`, only the fine rows are added, and rows like the bad
    ones score lower from then on.
    """
    check_poolable(detector, "The model")
    settings, engine = detector.settings, engine or Threads()
    asks = settings.clusters and (labels is not None or labels_key is not None)
    needs_labels = bool(not settings.no_labels or asks or holds_new_classes(features))
    if labels is not None and not needs_labels:
        raise MahalError("The model was fitted with --no-labels.", "Update it without labels.")
    check_keywords(reading)
    options = {"labels_key": labels_key, "ignore_labels": ignore_labels, **reading}
    options["drop_invalid"] = drop_invalid
    wanted = wanted_by(options, detector, labels="needed" if needs_labels else "none")
    if verdicts is not None:
        wanted = wanted._replace(labels="if found" if needs_labels else "none")
        data = open_data(features, labels, options, wanted, engine)
        return _taught(detector, data, read_verdicts(verdicts), engine)
    training = open_training(features, labels, options, wanted, engine, single_pass=True)
    if settings.clusters and not needs_labels:
        training = training.labelled_by(detector.classes, partial(_nearest, detector.for_scoring()))
    return _with_rows(detector, training, engine)


def _taught(detector: Detector, data: Dataset, verdicts: Verdicts, engine: Engine) -> Detector:
    moments, rows, given, total = Part.of(detector).moments, {}, {}, 0
    for chunk in data.chunks(block_rows(data.dim)):
        stored, total = chunk.others.get(Role.LABELS), total + len(chunk.features)
        is_valid = finite_rows(chunk.features, detector.settings.table)
        for k in np.flatnonzero(
            np.isin(chunk.numbers, np.r_[verdicts.bad, verdicts.fine]) & is_valid
        ).tolist():
            rows[chunk.start + k] = chunk.features[k].copy()
            label = None if stored is None else stored[k : k + 1].tolist()[0]
            given[chunk.start + k] = label_among(detector.classes, label)
    verdicts.check_within(data.name, total)
    bad, fine = ([row for row in some.tolist() if row in rows] for some in verdicts[1:3])
    bad_rows, fine_rows = (
        np.reshape([rows[row] for row in some], (-1, data.dim)) for some in (bad, fine)
    )
    if len(bad) >= FEWEST_BEHIND:
        new = Rejected.of_rows(detector.prepare(bad_rows), detector.prepare(fine_rows), moments)
        detector = detector.with_rejected([*filter(None, [detector.rejected]), new])
    elif bad:
        warn(
            f"{counted(len(bad), 'bad row')} taught nothing: it takes {FEWEST_BEHIND}, since the "
            "model keeps no single row."
        )
    if not fine:
        return detector
    # A fine row without a label belongs where the model puts it.
    names = detector.classes[_nearest(detector.for_scoring(), fine_rows)].tolist()
    if not detector.settings.no_labels:
        given |= {
            row: label_among(detector.classes, label) for row, label in verdicts.labels.items()
        }
        names = [
            near if given[row] is None else given[row]
            for row, near in zip(fine, names, strict=True)
        ]
    classes, places = sorted_classes(names)
    by_row = {moments.rows + row: place for row, place in zip(fine, places.tolist(), strict=True)}
    labelling = Labelling(classes, {}, len(fine), by_row=by_row)
    return _with_rows(detector, Training(data, Usable(labelling, True)), engine)


def _with_rows(detector: Detector, training: Training, engine: Engine) -> Detector:
    data, settings, old = training.data, detector.settings, Part.of(detector)
    # Numbered on from the old rows, the sample is the one that a single fit would have drawn.
    training = replace(training, data=replace(data, start=old.moments.rows))
    size = sample_size(settings, CALIBRATION_ROWS, detector.stored.limit if detector.stored else 0)
    totals = training.add_up(engine, settings, size)
    summary, provenance = totals.apply(partial(_summary, data.name, training.files))
    if detector.provenance.overlaps(provenance):
        warn(f"{data.name}: these rows are in the model already, so it stays as it is.")
        return detector
    seen = detector.provenance.training_matches(summary.sample.features)
    detector.provenance.warn_of_training_rows(data.name, seen, "They now count twice.")
    new = _as_part(detector, summary, provenance, data.epsilon)
    updated = pooled(old, replace(new, model=_with_lessons(new.model, detector, summary)), True)
    return updated.with_encoding(columns=detector.columns or data.columns)


def _with_lessons(new: Detector, old: Detector, summary: Summary) -> Detector:
    """Rows that lean towards a small new class gain as much as its rows lacked to be ordinary."""
    if old.table or not (old.settings.auto and old.calibration):
        return new
    lessons, ordinary = [], np.median(old.calibration.scores)
    for members in members_of(summary.sample.labels):
        label, rows = summary.classes[summary.sample.labels[members[:1]]], summary.sample.features
        if FEWEST_BEHIND <= len(members) < old.dim and positions_in(old.classes, label)[0] < 0:
            lack = ordinary - np.median(score_rows(old, rows[members], DEFAULT_ALPHA).score)
            lessons.append(Lessons.of_rows(old.gaussian, old.prepare(rows[members]), max(lack, 0)))
    return replace(new, lessons=Lessons.join(lessons))


def _nearest(detector: Detector, rows: Array) -> Array:
    features = finite_features(rows, detector.settings.table)[0]
    return detector.gaussian.nearest(detector.prepare(features))[0]


def _summary(name: str, files: list[str], totals: Totals) -> tuple[Summary, Provenance]:
    summary = totals.summary(name)
    return summary, totals.provenance(files, summary.sample)


def _as_part(old: Detector, summary: Summary, provenance: Provenance, epsilon: float) -> Part:
    """The new rows' statistics, as a model that is never scored by."""
    _, classes, moments, sample, counts = summary
    table = None
    if old.table and counts:
        sample, in_order = lone_rows(summary), list(range(old.dim))
        counts = counts if old.stored else without_rare_texts(counts, sample.features)
        coding = joined_coding(old.table, coding_of(counts, sample.features), in_order)
        table = fit_table(counts, coding, sample.features)
        sampled = Moments.of(encoded_rows(table, sample.features), sample.labels, len(classes))
        moments = Moments(moments.counts, sampled.means, sampled.covariance * moments.rows)
    else:
        once = with_copies_once(summary, old.settings, families_in(summary, old.settings))[0]
        moments = of_all_rows(once, summary, old.settings)
    scorer = Scorer(old.settings, classes, old.gaussian, epsilon=epsilon, moments=moments)
    model = Detector(scorer, Encoding(table=table), provenance=provenance)
    return Part(model, list(range(old.dim)), sample)
