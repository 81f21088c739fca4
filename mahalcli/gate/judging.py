"""The one place where a test's statistics become a verdict."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mahalcli.arrays import Array
from mahalcli.gate.base import Batch, Bounds, Gate, GateTest, Measurement, Statistic
from mahalcli.gate.diagnosis import NUMBERS, diagnosis, where
from mahalcli.gate.figures import Axis, Chart
from mahalcli.gate.groups import Group, Search
from mahalcli.gate.limits import bounds_of, usually
from mahalcli.gate.outlook import owners
from mahalcli.text import LISTED, NAMED

_OF_PRESENCE = "times: no rows", "times: rows", "times: from"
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
    column: str = ""  # of its statistic, which for a segment is the key's value
    since: str | None = None  # the past batch from which it has been so


class Figures(NamedTuple):
    """A statistic's figures in one batch, for the trend."""

    axis: Axis
    columns: tuple[str, ...]
    values: Array
    bounds: Bounds


@dataclass(frozen=True, eq=False)
class Finding:
    """What one test found in one batch."""

    reason: str  # one plain sentence, also where it passed
    tested: bool = True
    problems: list[Problem] = field(default_factory=list)  # the greatest first
    readings: dict[str, Figures] = field(default_factory=dict)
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
    bounds: Bounds


def judge(gate: Gate, test: GateTest, measured: Measurement, batch: Batch) -> Finding:
    skipped = {rule.column for rule in gate.rules if test.name in rule.skip}
    over: dict[str, _Excess] = {}  # by subject: the first that its test lists, at the worst level
    starts: dict[str, str] = {}
    readings, can_fail = {}, not measured.statistics
    for statistic in measured.statistics:
        about = [owners(statistic.name, column) for column in statistic.columns]
        values = np.where([skipped.isdisjoint(own) for own in about], statistic.values, np.nan)
        bounds = bounds_of(gate, statistic, batch.name, batch.rows)
        can_fail |= bool((bounds.high < statistic.ceiling).any() or statistic.bounds)
        if statistic.axis:
            readings[statistic.name] = Figures(statistic.axis, statistic.columns, values, bounds)
        for j in np.flatnonzero((values > bounds.high) | (values < bounds.low)).tolist():
            is_far = not bounds.lowest[j] <= values[j] <= bounds.highest[j]
            level = _level(gate, test, statistic, about[j], batch.name, is_far)
            limit = bounds.high[j] if values[j] > bounds.high[j] else bounds.low[j]
            ends = sorted([abs(values[j]), abs(limit)])
            size = 1 + abs(values[j] - limit) / max(ends[0], ends[1] / 1000, 1e-9)
            found = _Excess(statistic, j, float(size), level, bounds)
            first = over.setdefault(subject := _subject(statistic, j), found)
            first = found if level == FAILED != first.level else first
            over[subject] = first._replace(size=max(over[subject].size, found.size))
            if statistic.since and (start := statistic.since[j]):
                starts[subject] = min(start, starts.get(subject, start))
    if not can_fail and batch.rows:
        reason = "Not tested: its limit is so wide that no batch could fail."
        return Finding(reason, tested=False, readings=readings)
    ranked = sorted(over.items(), key=lambda pair: (pair[1].level != FAILED, -pair[1].size))
    problems = [
        _problem(gate, batch, subject, excess, rank < LISTED)._replace(since=starts.get(subject))
        for rank, (subject, excess) in enumerate(ranked)
    ]
    reason = measured.all_well
    for level, lead in (ALLOWED, "Allowed to drift: "), (WARNED, ""), (FAILED, ""):
        if clauses := [problem.clause for problem in problems if problem.level == level]:
            more = f"; and {len(clauses) - NAMED:,} more" if len(clauses) > NAMED else ""
            reason = f"{lead}{'; '.join(clauses[:NAMED])}{more}."
    return Finding(reason, measured.tested, problems, readings, measured.groups, measured.search)


def _level(
    gate: Gate, test: GateTest, statistic: Statistic, columns: list[str], batch: str, is_far: bool
) -> str:
    """Whether a value beyond its bounds fails, warns or is allowed."""
    answers, history = gate.answers, gate.detector.history
    accepted = answers.excuses(batch)
    for change in answers.changes(batch):
        # The series take a change in from its first batch on, and the model only with a new fit.
        is_learnt = history and change in answers.changes(history.names[-1])
        if not is_learnt or (not statistic.bounds and change.since > gate.fitted_from):
            accepted += (
                [change] if not is_learnt or statistic.is_drift or test.follows_drift else []
            )
    is_accepted = test.name != "rules" and any(change.covers(columns) for change in accepted)
    if is_accepted or (statistic.is_drift and set(columns) & set(gate.may_drift)):
        return ALLOWED
    is_seasonal = test.is_seasonal or statistic.is_drift or statistic.name.startswith(_OF_PRESENCE)
    if statistic.never_fails or (is_seasonal and answers.is_holiday(batch)):
        return WARNED
    return FAILED if is_far or gate.strict else WARNED


def _subject(statistic: Statistic, j: int) -> str:
    title = statistic.subject or (statistic.axis.title if statistic.axis else statistic.name)
    return title.replace("{}", statistic.columns[j])


def _problem(gate: Gate, batch: Batch, subject: str, excess: _Excess, is_detailed: bool) -> Problem:
    statistic, j, size, level, bounds = excess
    column, diagnosed = statistic.columns[j], None
    if is_detailed and statistic.subject == NUMBERS and not statistic.at_fault:
        diagnosed = diagnosis(gate.detector, batch.sample, column)
    clause = diagnosed or statistic.describe(j, usually(statistic, bounds, j))
    if is_detailed and statistic.at_fault:
        clause += where(gate.detector, batch.sample, statistic.at_fault(j), column)
    columns = statistic.blames() or tuple(filter(None, [column]))
    chart = statistic.chart(j) if statistic.chart and is_detailed else None
    return Problem(
        statistic.name, subject, columns, size, clause, chart, level, bool(diagnosed), column
    )
