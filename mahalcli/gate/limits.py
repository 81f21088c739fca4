"""The one place where a statistic gets its limits: from chance, the past and the calendar."""

from typing import NamedTuple

import numpy as np

from mahalcli.arrays import Array
from mahalcli.gate.base import Gate, Statistic
from mahalcli.gate.figures import Axis
from mahalcli.model.history import BATCH_SIZE

LARGER = 1.5  # times the usual rows, from which a batch is clearly larger


class Limits(NamedTuple):
    warning: Array
    failure: Array


@np.errstate(invalid="ignore")
def limits_of(gate: Gate, statistic: Statistic, batch: str, rows: int) -> Limits:
    """The sampling limits, widened by as much as past batches like this one varied."""
    limit = chance = np.broadcast_to(statistic.chance, len(statistic.columns))
    history, widened = gate.detector.history, np.zeros(len(chance))
    usual = None if statistic.is_fixed else gate.usual(statistic.name, statistic.columns, batch)
    if history and usual and (history.exceeds_chance or statistic.name.startswith(BATCH_SIZE)):
        # A batch that is smaller than usual is noisier. A larger one gets no tighter limit, since
        # more rows of the same day do not average its weather out.
        size, noise = rows / history.usual_rows, np.nan_to_num(chance - usual.chance).clip(min=0)
        learnt = np.minimum(usual.limit, np.maximum(usual.high, usual.median + statistic.widest))
        if statistic.is_signed:
            limit = np.fmax(np.nan_to_num(usual.median) + chance, learnt + noise)
        else:
            learnt = np.fmax(learnt, usual.chance) if size > LARGER else learnt + noise
            limit = np.fmax(chance, learnt * (max(size, 1) if statistic.grows else 1))
        widened = np.nan_to_num(usual.high - usual.median)
    elif statistic.is_signed and statistic.name.startswith(BATCH_SIZE):
        limit = np.full(len(chance), np.inf)  # a size means nothing without a past
    elif statistic.is_drift and gate.detector.table and not history:
        widened = widened + statistic.leeway  # as much again, for days that were never seen apart
    if statistic.never_fails:
        return Limits(limit, np.full(len(limit), np.inf))
    leeway = np.where(statistic.leeway, statistic.leeway + widened, 0.0)
    return Limits(limit, limit if gate.strict else limit + leeway)


def usual_figures(
    gate: Gate, name: str, columns: tuple[str, ...], axis: Axis, batch: str, j: int
) -> tuple[float, float] | None:
    """The range of a statistic in past batches like this one, freaks aside."""
    usual = gate.usual(name, columns, batch)
    if usual is None or np.isnan(usual.high[j]):
        return None
    ends = np.array([usual.low[j], usual.high[j]])
    low, high = sorted(axis.figure(ends.clip(0) if axis.is_share else ends).tolist())
    return low, high


def usually(gate: Gate, statistic: Statistic, batch: str, j: int) -> str:
    axis = statistic.axis
    figures = axis and usual_figures(gate, statistic.name, statistic.columns, axis, batch, j)
    if not (axis and figures):
        return ""
    return f", usually {' to '.join(dict.fromkeys(map(axis.text, figures)))}"
