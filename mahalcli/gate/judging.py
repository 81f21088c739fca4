"""The one place where a test's statistics become a verdict."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mahalcli.arrays import Array
from mahalcli.gate.base import NO_COLUMN, Batch, Gate, GateTest, Measurement, Statistic
from mahalcli.gate.diagnosis import NUMBERS, diagnosis, where
from mahalcli.gate.figures import Axis, Chart
from mahalcli.gate.groups import Group, Search
from mahalcli.gate.limits import limits_of, usually

DESCRIBED = 3  # problems in one sentence
DIAGNOSED = 12  # problems of one test in one batch, which also get a chart
FAILED, WARNED, ALLOWED = "failed", "warned", "allowed"  # the last is drift


class Problem(NamedTuple):
    """A statistic that is over its limit."""

    statistic: str
    subject: str  # tells one problem from another, also across batches
    columns: tuple[str, ...]
    excess: float  # the value as a multiple of the limit
    clause: str
    chart: Chart | None
    level: str  # FAILED, WARNED or ALLOWED
    is_diagnosed: bool = False  # whether the clause gives a factor or an offset


class Reading(NamedTuple):
    """A statistic's figures in one batch, for the trend."""

    axis: Axis
    columns: tuple[str, ...]
    values: Array
    limits: Array


@dataclass(frozen=True, eq=False)
class Finding:
    """Of one test, on one batch."""

    reason: str  # one plain sentence, also where it passed
    tested: bool = True
    problems: list[Problem] = field(default_factory=list)  # the greatest first
    readings: dict[str, Reading] = field(default_factory=dict)
    groups: list[Group] = field(default_factory=list)
    search: Search | None = None

    @property
    def passed(self) -> bool:
        return not self.at(FAILED)

    def at(self, level: str) -> list[Problem]:
        return [problem for problem in self.problems if problem.level == level]


class _Excess(NamedTuple):
    statistic: Statistic
    position: int
    size: float
    level: str


def judge(gate: Gate, test: GateTest, measured: Measurement, batch: Batch) -> Finding:
    skipped = [rule.column for rule in gate.rules if test.name in rule.skip]
    over: dict[str, _Excess] = {}  # by subject: the first that its test lists, at the worst level
    readings, can_fail = {}, not measured.statistics
    for statistic in measured.statistics:
        values = np.where(np.isin(statistic.columns, skipped), np.nan, statistic.values)
        warning, failure = limits_of(gate, statistic, batch.name, batch.rows)
        can_fail |= bool((warning < statistic.ceiling).any())
        if statistic.axis:
            readings[statistic.name] = Reading(statistic.axis, statistic.columns, values, warning)
        for j in np.flatnonzero(values > warning).tolist():
            level = FAILED if values[j] > failure[j] else WARNED
            if statistic.is_drift and statistic.columns[j] in gate.may_drift:
                level = ALLOWED
            size = 1 + (values[j] - warning[j]) / max(abs(warning[j]), 1e-9)
            found = _Excess(statistic, j, float(size), level)
            first = over.setdefault(subject := _subject(statistic, j), found)
            first = found if level == FAILED != first.level else first
            over[subject] = first._replace(size=max(over[subject].size, found.size))
    if not can_fail and batch.rows:
        reason = "Not tested: its limit is so wide that no batch could fail."
        return Finding(reason, tested=False, readings=readings)
    ranked = sorted(over.items(), key=lambda pair: (pair[1].level != FAILED, -pair[1].size))
    problems = [
        _problem(gate, batch, subject, excess, is_detailed=rank < DIAGNOSED)
        for rank, (subject, excess) in enumerate(ranked)
    ]
    reason = measured.all_well
    for level, lead in (ALLOWED, "Allowed to drift: "), (WARNED, "Warning: "), (FAILED, ""):
        if clauses := [problem.clause for problem in problems if problem.level == level]:
            more = f"; and {len(clauses) - DESCRIBED:,} more" if len(clauses) > DESCRIBED else ""
            reason = f"{lead}{'; '.join(clauses[:DESCRIBED])}{more}."
    return Finding(reason, measured.tested, problems, readings, measured.groups, measured.search)


def _subject(statistic: Statistic, j: int) -> str:
    title = statistic.subject or (statistic.axis.title if statistic.axis else statistic.name)
    return title.replace("{}", statistic.columns[j])


def _problem(gate: Gate, batch: Batch, subject: str, excess: _Excess, is_detailed: bool) -> Problem:
    statistic, j, size, level = excess
    column, diagnosed = statistic.columns[j], None
    if is_detailed and statistic.subject == NUMBERS and not statistic.at_fault:
        diagnosed = diagnosis(gate.detector, batch.sample, column)
    clause = diagnosed or statistic.describe(j, usually(gate, statistic, batch.name, j))
    if is_detailed and statistic.at_fault:
        clause += where(gate.detector, batch.sample, statistic.at_fault(j), column)
    columns = statistic.blames() if statistic.columns == NO_COLUMN else (column,)
    chart = statistic.chart(j) if statistic.chart and is_detailed else None
    return Problem(statistic.name, subject, columns, size, clause, chart, level, bool(diagnosed))
