"""What `check` found. Every report is drawn from this."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

from mahalcli.gate.base import Gate, GateTest
from mahalcli.gate.groups import Group
from mahalcli.gate.judging import Figures, Problem
from mahalcli.gate.overview import FileCount, Overview, WorstRow
from mahalcli.gate.rows import BatchRows
from mahalcli.text import EXAMPLES

OF_DELIVERY = "keys", "times: rows", "times: from"


@dataclass(frozen=True)
class BatchResult(FileCount):
    """One argument, or one batch of --by, judged as it would be alone."""

    failed: list[str]  # the names of the tests
    warned: list[str]

    @property
    def passed(self) -> bool:
        return not self.failed


@dataclass(frozen=True)
class Outcome:
    """What one test found, over all the batches."""

    name: str
    passed: bool
    reason: str
    tested: bool
    warned: bool = False


class Failure(NamedTuple):
    """One problem, with every batch that has it."""

    test: GateTest
    worst: Problem  # as it is in the batch where it is greatest
    worst_batch: str
    batches: list[int]  # empty where only all of them together show it
    since: str | None = None  # the batch before these from which it has been so


class Line(NamedTuple):
    """One sentence of a report, with the failure that it tells of."""

    text: str
    failure: Failure
    group: Group | None = None


class Evidence(NamedTuple):
    """What the reports draw, beyond the JSON report."""

    gate: Gate
    by: str | None
    overview: Overview
    worst: list[WorstRow]
    failures: list[Failure]
    warnings: list[Failure]
    allowed: list[Failure]  # drift
    readings: list[dict[str, Figures]]  # of each batch, by statistic
    left_out: tuple[str, ...]  # the input's columns that are not features
    skipped: list[str]  # tests
    sample: BatchRows | None  # of all the rows
    name: str = ""  # of the table or the file
    advice: str = ""
    story: tuple[Line, ...] = ()  # of the failures
    warning_story: tuple[Line, ...] = ()


@dataclass(frozen=True, kw_only=True)
class CheckResult:
    rows: int = 0
    flagged: int = 0
    max_flagged: int = 0
    invalid: int = 0
    alpha: float
    rule: str  # how `max_flagged` came about
    failures: dict[str, list[str]]  # the reasons under each test's title; empty where it passed
    files: list[FileCount]
    worst: list[WorstRow] = field(default_factory=list)
    batches: list[BatchResult]
    tests: list[Outcome]
    groups: list[Group] = field(default_factory=list, compare=False)
    evidence: Evidence = field(repr=False, compare=False)

    @property
    def reasons(self) -> list[str]:
        """A sentence for each problem, the causes first."""
        return [line.text for line in self.evidence.story]

    @property
    def advice(self) -> str:
        """How to answer the first reason, if it is no fault."""
        return self.evidence.advice

    @property
    def warnings(self) -> list[str]:
        return [line.text for line in self.evidence.warning_story]

    @property
    def passed(self) -> bool:
        return not self.evidence.failures

    @property
    def changed_columns(self) -> list[str]:
        """The columns that a failed test names. The most changed distribution comes first."""
        failures = self.evidence.failures
        causes = [f for f in failures if not f.test.is_symptom and f.worst.columns] or failures
        # Rows that came twice repeat their keys, and lost rows are lost from some hours.
        if any(failure.test.name in ("duplicates", "repeated", "rows") for failure in failures):
            causes = [f for f in causes if not f.worst.statistic.startswith(OF_DELIVERY)]
        ranked = sorted(causes, key=lambda f: (f.test.name != "columns", -f.worst.excess))
        return list(dict.fromkeys(name for failure in ranked for name in failure.worst.columns))

    @property
    def name(self) -> str:
        """The name of the table or of the files."""
        return self.evidence.name

    def without_kept(self) -> "CheckResult":
        """Drops the values of the kept columns, which a log should not get."""
        worst = [replace(row, kept={}) for row in self.evidence.worst]
        groups = [replace(g, members=replace(g.members, kept={})) for g in self.groups]
        evidence = self.evidence._replace(worst=worst)
        return replace(self, worst=worst[:EXAMPLES], groups=groups, evidence=evidence)

    def to_dict(self) -> dict[str, Any]:
        """What `mahal check --format json` prints."""
        verdict = "passed", "reasons", "warnings", "advice"
        counts = "rows", "flagged", "max_flagged", "invalid", "alpha", "rule"
        report = {key: getattr(self, key) for key in (*verdict, *counts, "failures")}
        for key in ("files", "worst", "tests"):
            report[key] = [asdict(item) for item in getattr(self, key)]
        for row in report["worst"]:
            row["class"] = row.pop("label")
        return report | {
            "batches": [asdict(batch) | {"passed": batch.passed} for batch in self.batches],
            "groups": [group.to_dict() for group in self.groups],
            "changed_columns": self.changed_columns,
        }


@dataclass(frozen=True)
class DatabaseResult:
    """What `monitor` found in several tables."""

    name: str
    tables: dict[str, CheckResult]  # the worst first
    skipped: dict[str, str]  # the reason for each table that was not judged
    unread: list[str]  # those of the skipped that gave an error

    @property
    def passed(self) -> bool:
        return not self.unread and all(result.passed for result in self.tables.values())

    def to_dict(self) -> dict[str, Any]:
        tables = [{"table": name} | result.to_dict() for name, result in self.tables.items()]
        skipped = [
            {"table": name, "reason": reason, "error": name in self.unread}
            for name, reason in self.skipped.items()
        ]
        return {"passed": self.passed, "tables": tables, "skipped": skipped}
