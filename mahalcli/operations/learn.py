"""What `fit` and `calibrate` teach the gate, once the rows have their model."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mahalcli.engines.base import Engine
from mahalcli.gate.answers import Answers
from mahalcli.gate.base import Gate
from mahalcli.gate.learning import Refit, row_history
from mahalcli.gate.periods import arrival_period, count_hours
from mahalcli.gate.splitting import ANY_TIME, MOST_BATCHES, Key, as_one, key_for, split_rows
from mahalcli.gate.survey import surveyed, whole_batches
from mahalcli.inputs.dataset import Dataset
from mahalcli.inputs.options import BY_NOTHING
from mahalcli.model.calibration import CALIBRATION_ROWS
from mahalcli.model.detector import Detector
from mahalcli.model.encoding import Facts
from mahalcli.operations.batch import Knowing, split_names
from mahalcli.stats import calendar
from mahalcli.stats.calendar import plausible_span
from mahalcli.stats.column_counts import ColumnCounts
from mahalcli.stats.sampling import Rows
from mahalcli.training.assembly import assemble
from mahalcli.training.totals import Summary, Usable
from mahalcli.training.training_set import Training


def with_given(detector: Detector, options: Mapping[str, Any]) -> Detector:
    """Replaces the segments and holidays that a model remembers by those that a call names."""
    given: dict[str, Any] = {
        key: list(split_names(options[key])) for key in Knowing.__annotations__ if options.get(key)
    }
    Answers(tuple(given.get("holidays", ())))  # which refuses an unknown one
    facts = detector.encoding.facts
    return detector.with_encoding(facts=replace(facts or Facts(0), **given)) if given else detector


def with_gate(
    detector: Detector,
    data: Dataset,
    usable: Usable,
    by: str | None,
    engine: Engine,
    refit: Refit,
    learns_columns: bool = True,
) -> Detector:
    """Learns what holds of a table's columns, and the past batches where `by` gives some."""
    is_split = by not in (None, BY_NOTHING)
    has_columns = any(shard.table and shard.table.selection.columns for shard in data.shards)
    if not (detector.calibration and (is_split or has_columns)):
        return detector
    split = (
        split_rows(data, by, plausible_key(by, data, engine), engine) if is_split else as_one(data)
    )
    # An embedding is not read for its table's other columns.
    is_plain = is_split or (detector.columns and not detector.is_of_embedding) or detector.table
    survey = surveyed(Gate(detector), replace(data, has_features=bool(is_plain)), split, engine)
    if has_columns and learns_columns:
        detector = detector.with_encoding(facts=survey.facts(detector.encoding.facts or Facts(0)))
    if not (by and is_split and (past := whole_batches(survey, by))):
        return detector
    history = survey.history(by, past)
    rows = [survey.profiles[k].rows if k in survey.profiles else 0 for k in range(len(split.names))]
    of_rows = row_history(detector, data, usable, replace(split, rows=[*rows]), past, engine, refit)
    return replace(detector, history=history.with_series(of_rows) if of_rows else history)


def found_key(data: Dataset, engine: Engine) -> str | None:
    """The column of times that the reader found, with the period in which its rows arrive."""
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


def plausible_key(by: str | None, data: Dataset, engine: Engine) -> Key | None:
    """Rows with an absurd time then form no batches of their own."""
    key = key_for(by, data)
    if not (key and key.period and any(shard.table for shard in data.shards)):
        return key
    if not (hours := count_hours(data, key.column, engine)):
        return key
    ends = np.quantile([*hours], [0.25, 0.75], weights=[*hours.values()], method="inverted_cdf")
    first, last = plausible_span(*(ends + [-1, 1] * np.diff(ends)) * 3600)
    return key._replace(plausible=(max(first, ANY_TIME[0]), min(last, ANY_TIME[1])))


def refitted(detector: Detector, training: Training, rows: Rows) -> Detector:
    """A model like this one, from a sample."""
    settings, classes, counts = detector.settings, training.classes, None
    if detector.table:
        known = detector.table.counts
        counts = ColumnCounts.empty(known.names, known.is_category)
        counts = counts.with_cells(rows.features, known.texts)
    elif settings.clusters:
        classes = detector.classes
        rows = rows._replace(labels=detector.gaussian.nearest(detector.prepare(rows.features))[0])
    # A table's moments only count its rows, since `assemble` has yet to encode them.
    prepared = np.zeros((len(rows.labels), 1)) if counts else settings.prepare(rows.features)
    summary = Summary.of(training.data.name, classes, rows, prepared)._replace(column_counts=counts)
    model = assemble(summary, settings, detector.scorer.epsilon, CALIBRATION_ROWS, 0)
    return replace(model, encoding=replace(detector.encoding, table=model.table))
