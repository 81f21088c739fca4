"""What `fit` and `monitor` teach the gate, once the rows have their model."""

from dataclasses import replace
from functools import partial

import numpy as np

from mahalcli.engines.base import Engine
from mahalcli.gate.learning import Past, history_of, learn_past, with_facts
from mahalcli.gate.periods import arrival_period, count_hours
from mahalcli.gate.splitting import MOST_BATCHES, Key, Split, key_for, split_rows
from mahalcli.gaussian.moments import Moments
from mahalcli.inputs.dataset import Dataset
from mahalcli.inputs.options import BY_NOTHING
from mahalcli.model.calibration import CALIBRATION_ROWS
from mahalcli.model.detector import Detector
from mahalcli.stats import calendar
from mahalcli.stats.column_counts import ColumnCounts
from mahalcli.stats.sampling import Rows
from mahalcli.training.assembly import assemble
from mahalcli.training.totals import Summary
from mahalcli.training.training_set import Training


def with_gate(detector: Detector, training: Training, by: str | None, engine: Engine) -> Detector:
    data = training.data
    detector = with_facts(detector, data, engine)
    if (by := by or found_key(data, engine)) in (None, BY_NOTHING):
        return detector
    assert by
    split = split_rows(data, by, plausible_key(detector, by, data), engine)
    past = past_batches(detector, training, split, by, engine)
    return replace(detector, history=history_of(past)) if past else detector


def found_key(data: Dataset, engine: Engine) -> str | None:
    """The column of times that the reader found, with the period that suits it."""
    if not (data.schema and (columns := data.schema.names("batch"))):
        return None
    if data.schema.by_name[columns[0]].position < 0:  # the name of each file's folder
        return columns[0]
    hours = count_hours(data, columns[0], engine)
    period = arrival_period(hours)
    for longer in ("week", "month", None):  # the limit on batches is to hold for later files too
        if period and len(calendar.rows_by_period(hours, period)) > MOST_BATCHES // 2:
            period = longer
    return period and f"{columns[0]}:{period}"


def plausible_key(detector: Detector, by: str | None, data: Dataset) -> Key | None:
    """Rows with an absurd time then form no batches of their own."""
    key, facts = key_for(by, data), detector.encoding.facts
    learnt = (facts.learnt.get("times") or {}).get(key.column) if key and facts else None
    if not (key and learnt):
        return key
    (first, last), (earliest, latest) = learnt["plausible"], key.plausible
    return key._replace(plausible=(max(first, earliest), min(last, latest)))


def past_batches(
    detector: Detector, training: Training, split: Split, by: str, engine: Engine
) -> list[Past]:
    refit = partial(_refit, detector, training)
    return learn_past(detector, training.data, training.usable, split, by, engine, refit)


def _refit(detector: Detector, training: Training, rows: Rows, texts: dict[float, str]) -> Detector:
    """A model like this one, from a sample."""
    settings, classes, counts = detector.settings, training.classes, None
    if detector.table:
        known = detector.table.counts
        counts = ColumnCounts.empty(known.names, known.is_category).with_cells(rows.features, texts)
    elif settings.clusters:
        classes = detector.classes
        rows = rows._replace(labels=detector.gaussian.nearest(detector.prepare(rows.features))[0])
    present, labels = np.unique(rows.labels, return_inverse=True)
    moments = Moments.empty(len(present), 1 if counts else detector.dim)
    moments.add(np.zeros((len(labels), 1)) if counts else settings.prepare(rows.features), labels)
    summary = Summary(
        training.data.name, classes[present], moments, rows._replace(labels=labels), counts
    )
    model = assemble(summary, settings, detector.scorer.epsilon, CALIBRATION_ROWS, 0)
    return replace(model, encoding=replace(detector.encoding, table=model.table))
