"""The one place where a test's statistics become a verdict."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mahalcli.arrays import Array
from mahalcli.operations.gate.base import Gate, GateTest, Measurement, Statistic
from mahalcli.operations.gate.figures import Axis, Chart
from mahalcli.operations.gate.groups import Group, Search


class Problem(NamedTuple):
    """A statistic that is over its limit."""

    statistic: str
    position: int  # among its values
    subject: str  # tells one problem from another, also across batches
    columns: tuple[str, ...]
    excess: float  # the value as a multiple of the limit
    clause: str
    chart: Chart | None


class Reading(NamedTuple):
    """A statistic's figures in one batch, for the trend."""

    axis: Axis
    values: Array
    limits: Array


@dataclass(frozen=True, eq=False)
class Finding:
    """Of one test, on one batch."""

    reason: str  # one plain sentence, also where it passed
    tested: bool = True
    problems: list[Problem] = field(default_factory=list)  # the greatest first
    allowed: list[Problem] = field(default_factory=list)  # drift that does not fail
    readings: dict[str, Reading] = field(default_factory=dict)
    groups: list[Group] = field(default_factory=list)
    search: Search | None = None

    @property
    def passed(self) -> bool:
        return not self.problems


def judge(gate: Gate, test: GateTest, measured: Measurement, rows: int) -> Finding:
    failed: list[Problem] = []
    allowed: list[Problem] = []
    readings = {}
    for statistic in measured.statistics:
        values = np.atleast_1d(statistic.values)
        limits = np.broadcast_to(statistic.chance, values.shape)
        if statistic.axis:
            if not statistic.is_fixed:
                limits = gate.limits(statistic.name, limits, rows, statistic.grows)
            readings[statistic.name] = Reading(statistic.axis, values, limits)
        for j in np.flatnonzero(values > limits).tolist():
            problem = _problem(gate, statistic, j, float(values[j]), float(limits[j]))
            may_drift = statistic.is_drift and problem.columns[0] in gate.may_drift
            (allowed if may_drift else failed).append(problem)
    failed, allowed = _distinct(failed), _distinct(allowed)
    reason = measured.all_well
    if failed:
        reason = test.sentence([problem.clause for problem in failed])
    elif allowed:
        reason = f"Allowed to drift: {GateTest.sentence([problem.clause for problem in allowed])}"
    groups = measured.groups, measured.search
    return Finding(reason, measured.tested, failed, allowed, readings, *groups)


def usual_figures(gate: Gate, name: str, axis: Axis, j: int) -> tuple[float, float] | None:
    """The range of a statistic in past batches, freaks aside."""
    usual = gate.usual(name)
    if usual is None or np.isnan(usual.high[j]):
        return None
    low, high = sorted(axis.figure(np.array([usual.low[j], usual.high[j]])).tolist())
    return low, high


def usually(gate: Gate, name: str, axis: Axis | None, j: int) -> str:
    if not (axis and (figures := usual_figures(gate, name, axis, j))):
        return ""
    return f", usually {' to '.join(dict.fromkeys(map(axis.text, figures)))}"


def _problem(gate: Gate, statistic: Statistic, j: int, value: float, limit: float) -> Problem:
    name, axis = statistic.name, statistic.axis
    is_per_column = isinstance(statistic.values, np.ndarray)
    columns = (gate.detector.column_names[j],) if is_per_column else statistic.blames
    return Problem(
        name,
        j,
        (statistic.subject or axis.title).format(*columns) if axis else name,
        columns,
        1 + (value - limit) / max(abs(limit), 1e-9),
        statistic.describe(j, usually(gate, name, axis, j)),
        statistic.chart(j) if statistic.chart else None,
    )


def _distinct(problems: list[Problem]) -> list[Problem]:
    """One for each subject: the first that its test lists, ranked by the greatest."""
    found: dict[str, Problem] = {}
    for problem in problems:
        first = found.get(problem.subject, problem)
        found[problem.subject] = first._replace(excess=max(first.excess, problem.excess))
    return sorted(found.values(), key=lambda problem: -problem.excess)
