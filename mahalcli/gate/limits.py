"""The bounds of a statistic that only a model can measure: from chance, and from its forecast."""

import numpy as np

from mahalcli.gate.base import Bounds, Gate, Statistic
from mahalcli.stats.forecast import deviations

LARGER = 1.5  # times the usual rows, from which a batch is clearly larger


@np.errstate(invalid="ignore")
def bounds_of(gate: Gate, statistic: Statistic, batch: str, rows: int) -> Bounds:
    """The sampling limits, widened by as much as past batches like this one varied."""
    if statistic.bounds:
        return statistic.bounds
    limit = sampled = np.broadcast_to(statistic.sampling_limit, len(statistic.columns))
    outlook, widened, expected = gate.outlook, np.zeros(len(sampled)), np.full(len(sampled), np.nan)
    usual = outlook and outlook.expectation(statistic.name, statistic.columns, batch)
    if outlook and usual and not statistic.is_fixed:
        expected = usual.value
        # A batch that is smaller than usual is noisier. A larger one gets no tighter limit, since
        # more rows of the same day do not average its weather out.
        size = rows / outlook.history.usual_rows
        noise = np.nan_to_num(sampled - usual.sampling_limit).clip(0)
        learnt = expected + usual.doubt + deviations(gate.level(), usual.periods) * usual.spread
        learnt = np.fmax(learnt, usual.sampling_limit) if size > LARGER else learnt + noise
        if outlook.exceeds_chance:
            limit = np.fmax(sampled, learnt * (max(size, 1) if statistic.grows else 1))
            widened = np.nan_to_num(2 * usual.spread)
    elif statistic.is_drift and gate.detector.table and not outlook:
        widened = (
            widened + statistic.warning_margin
        )  # as much again, for days that were never seen apart
    highest = limit + np.where(statistic.warning_margin, statistic.warning_margin + widened, 0.0)
    no_limit = np.full(len(sampled), -np.inf)
    return Bounds(no_limit, no_limit, expected, limit, highest)


def usually(statistic: Statistic, bounds: Bounds, j: int) -> str:
    axis, expected = statistic.axis, bounds.expected[j : j + 1]
    if axis is None or np.isnan(expected[0]):
        return ""
    return f", usually about {axis.text(float(axis.figure(expected.clip(0))[0]))}"
