"""From a batch's metrics to statistics: each figure with its bounds."""

from math import log, sqrt

import numpy as np

from mahalcli.arrays import Array
from mahalcli.gate.base import Batch, Bounds, Gate, Statistic
from mahalcli.gate.metrics import (
    ALONE,
    COPIES,
    DISTINCT,
    GAPS,
    HOUR_ROWS,
    OF_SEGMENTS,
    REPEATS,
    ROWS,
    SEGMENT_MEAN,
    SEGMENT_ROWS,
    SHARE,
    SIZE,
    TOTAL,
    TYPICAL_SIZE,
    Metric,
    metric_of,
)
from mahalcli.gate.outlook import (
    FEWEST_EXPECTED,
    WIDEST_RATIO,
    Expectation,
    harmless_change,
    sampling_noise,
)
from mahalcli.gate.sentences import described
from mahalcli.model.history import Series
from mahalcli.schema import Field
from mahalcli.stats.forecast import deviations
from mahalcli.stats.repeats import expected_distinct

USUAL_EFFECT = 0.5  # of the rows' own deviation, by which the mean length of texts may move
WITH_OTHERS = 1.2  # on the scale of shares: how far gaps that usually come together may rise
STEADY_TOTAL = 0.3  # its usual standard error, as a share of it
GONE_GAPS = 0.05  # the usual share of gaps, from which a batch without any is a sign
COUNTER_DIGIT = log(1.34)  # in length, that a code may gain as its counter grows


def metric_statistics(gate: Gate, test: str, batch: Batch) -> list[Statistic]:
    """Turns the metrics of one test into statistics with bounds."""
    found, outlook = [], gate.outlook
    for name in dict.fromkeys([*batch.metrics, *(outlook.series if outlook else ())]):
        if (metric := metric_of(name)) and metric.test == test and _applies(gate, metric, batch):
            columns, values, errors = batch.metrics.get(name) or ((), np.empty(0), np.empty(0))
            if metric in OF_SEGMENTS and outlook and name in outlook.series:
                now = Series(columns, values[None], errors[None]).aligned(
                    outlook.series[name].columns
                )
                columns, values, errors = now.columns, now.values[0], now.sampling_limit[0]
                values = values if metric is SEGMENT_MEAN else np.nan_to_num(values)
                if not set(name.split("\t")[1:]) <= batch.profile.present:
                    continue
            if columns and (expected := _expectation(gate, metric, name, columns, batch)):
                found.append(
                    _statistic(gate, metric, name, columns, values, errors, expected, batch)
                )
    return [statistic for statistic in found if statistic]


def _applies(gate: Gate, metric: Metric, batch: Batch) -> bool:
    history = gate.detector.history
    if metric.name.startswith("times: from") and history and history.period == "hour":
        return False
    if metric in (COPIES, REPEATS):  # batches may well share rows
        return not batch.is_whole and batch.rows > 1
    is_usual_size = batch.coverage == 1 or (metric is ROWS and batch.coverage)
    return bool(batch.rows and (is_usual_size or not metric.needs_past))


def _expectation(
    gate: Gate, metric: Metric, name: str, columns: tuple[str, ...], batch: Batch
) -> Expectation | None:
    """Forecasts a metric from the past batches, or else from all the training rows."""
    facts = gate.detector.encoding.facts
    past = gate.outlook and gate.outlook.expectation(name, columns, batch.name)
    # Stray rows are in no past batch, but do count in all the batches together.
    if metric.needs_past or (past and not batch.is_whole):
        return past or None
    known, rows = (facts.metrics.get(name, {}), facts.rows) if facts else ({}, 0)
    if metric is COPIES and (baseline := gate.detector.calibration and gate.baseline):
        # A small batch has fewer copies than the training rows, unless they lie side by side.
        share = 1 - expected_distinct(baseline.occurrences, batch.rows) / batch.rows
        has_all = not facts or batch.profile.present >= {f.name for f in gate.plan.fields}
        own = known.get("", [0])[0]
        known = {"": [own if has_all and known and batch.rows <= rows else max(share, own), 0]}
        rows = rows or baseline.rows
    if not (rows and known.keys() & set(columns)):
        return None
    values, errors = np.array([known.get(column, (np.nan, np.nan)) for column in columns], float).T
    with np.errstate(all="ignore"):
        values = metric.scale.forward(values)
    errors = np.where(errors > 0, errors, rows**-0.5 * (metric.scale is SHARE))
    none, since = np.zeros(len(columns)), list[str | None]([None] * len(columns))
    spread, doubt, periods = none + np.nan, none, none
    if past:
        spread, doubt, periods = past.spread, past.doubt, past.periods
    return Expectation(values, spread, np.nan_to_num(doubt), periods, errors, values, since)


@np.errstate(all="ignore")
def _statistic(
    gate: Gate,
    metric: Metric,
    name: str,
    columns: tuple[str, ...],
    values: Array,
    errors: Array,
    usual: Expectation,
    batch: Batch,
) -> Statistic | None:
    outlook = gate.outlook
    scale, expected, spread = metric.scale, usual.value, usual.spread
    now = scale.forward(values)
    if outlook and metric in OF_SEGMENTS:
        expected = expected + outlook.shared(name, now[None])
    elif metric is ROWS:
        expected = expected + log((batch.coverage or 1) * (gate.answers.length(batch.name) or 1))
    elif metric in (TOTAL, DISTINCT):  # which only follow where the rows are more or fewer
        more = _surplus(gate, batch)
        expected = expected + (more if metric is TOTAL else min(more, 0))
    false_failures = gate.level() / len(columns)
    noise = sampling_noise(metric, expected, now, errors, usual.sampling_limit, spread)
    if not usual.periods.any():  # the training rows' own figure is unsure too
        noise = np.hypot(noise, usual.sampling_limit)
    elif metric.is_exact:
        noise = np.where(usual.highest > 0, noise, 0)
    learnt = deviations(false_failures, usual.periods) * np.nan_to_num(spread)
    by_sampling = deviations(false_failures) * noise
    reach = np.maximum(learnt, by_sampling)
    if scale is SHARE:  # this batch's sampling noise takes the place of the past batches'
        beyond_sampling = np.sqrt((1 - (usual.sampling_limit / spread) ** 2).clip(0))
        reach = np.hypot(learnt * np.nan_to_num(beyond_sampling), by_sampling)
    if metric is ROWS:
        reach = np.minimum(reach, np.maximum(WIDEST_RATIO, by_sampling))
        reach += log(3) * (batch.coverage != 1)  # the days of a week differ
    below, above = (
        np.maximum(reach, harmless_change(metric, expected, spread, side)) + usual.doubt
        if side in metric.sides
        else np.full(len(columns), np.inf)
        for side in (-1, 1)
    )
    below, above, seasonal = _by_column(gate, metric, columns, usual, values, below, above)
    if scale is SHARE:
        minority_share = 0.5 - np.abs(scale.back(expected) - 0.5)
        values = np.where(minority_share <= metric.rarest, values, np.nan)
    if np.isnan(values + expected).all():
        return None
    ends = -below - seasonal, -below, 0, above, above + seasonal
    bounds = Bounds(*(np.where(np.isinf(end), end, scale.back(expected + end)) for end in ends))
    if metric is ROWS and gate.min_rows is not None:  # which replaces the lower limit
        bounds = bounds._replace(lowest=np.array([-np.inf]), low=np.array([-np.inf]))
    return described(gate, metric, name, columns, values, bounds, usual.since, batch)


def _surplus(gate: Gate, batch: Batch) -> float:
    """The logarithm of a batch's rows over the expected ones."""
    usual = gate.outlook and gate.outlook.expectation(ROWS.name, ("",), batch.name)
    return float(np.nan_to_num(np.log1p(batch.rows) - usual.value[0])) if usual else 0.0


def _by_column(
    gate: Gate,
    metric: Metric,
    columns: tuple[str, ...],
    usual: Expectation,
    values: Array,
    below: Array,
    above: Array,
) -> tuple[Array, Array, Array]:
    """The reaches, and how much further a season may move it, where a column's kind alters them."""
    seasonal, history = np.full(len(columns), metric.seasonal), gate.detector.history
    fields = [gate.plan.by_name.get(column) or Field(column, "", "") for column in columns]
    if metric is GAPS:
        # Cancelled flights lack several values at once, and a storm brings many.
        shares = SHARE.back(usual.value)
        alone = _expectation(gate, ALONE, ALONE.name, columns, Batch("", 1, None, None, {}))
        is_paired = (shares > 0) & (SHARE.back(alone.value) < shares / 2) if alone else False
        below = np.where((shares >= GONE_GAPS) & (values == 0), below, np.inf)
        seasonal = WITH_OTHERS * (is_paired & (values > shares))
    elif metric is TOTAL:  # one that a few rows make up jumps about, and says nothing
        below = above = np.where(
            usual.sampling_limit < STEADY_TOTAL, np.maximum(below, above), np.inf
        )
    elif metric is HOUR_ROWS and np.sum((values == 0) & (usual.value > log(FEWEST_EXPECTED))) < 2:
        seasonal = seasonal + 10 * usual.spread  # where rows come in lumps, one hour may have none
    elif metric is SEGMENT_ROWS:  # a count that never moved has no seasons
        seasonal = seasonal * np.any(usual.spread > 0)
    elif metric.scale is SIZE:
        facts = gate.detector.encoding.facts
        rows = history.usual_rows if history and usual.periods.any() else facts.rows if facts else 0
        effect = USUAL_EFFECT * np.nan_to_num(usual.sampling_limit) * sqrt(rows)
        is_length = metric is not TYPICAL_SIZE
        below = np.maximum(below, effect * (is_length or not history))
        above = np.maximum(
            above, np.maximum(effect * (is_length or not history), COUNTER_DIGIT * is_length)
        )
    if metric.test == "formats":  # a category's new values and its mix have a test of their own
        seasonal = np.where([field.role == "category" for field in fields], np.inf, seasonal)
        if metric.name == "formats: stand-in":
            above = np.where([field.is_code for field in fields], above, np.inf)
    return below, above, seasonal * (1 if history else 2)  # no past shows how far seasons go
