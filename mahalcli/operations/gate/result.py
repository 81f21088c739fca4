"""What `check` found. Every report is drawn from this."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

from mahalcli.operations.gate.base import Gate
from mahalcli.operations.gate.groups import Group
from mahalcli.operations.gate.judging import Problem, Reading
from mahalcli.operations.gate.overview import FileCount, Overview, WorstRow

WORST_ROWS = 5


@dataclass(frozen=True)
class Batch(FileCount):
    """One argument, or one batch of --by, judged as it would be alone."""

    failed: list[str]  # the names of the tests

    @property
    def passed(self) -> bool:
        return not self.failed


@dataclass(frozen=True)
class Outcome:
    """Of one test, over all the batches."""

    name: str
    passed: bool
    reason: str
    tested: bool


class Failure(NamedTuple):
    """One problem, with every batch that has it."""

    test: str
    worst: Problem  # as it is in the batch where it is greatest
    worst_batch: str
    batches: list[int]  # empty where only all of them together show it


class Evidence(NamedTuple):
    """What the reports draw, beyond the JSON report."""

    gate: Gate
    by: str | None
    overview: Overview
    worst: list[WorstRow]
    failures: list[Failure]
    allowed: list[Failure]  # drift
    readings: list[dict[str, Reading]]  # of each batch, by statistic
    left_out: tuple[str, ...]  # the input's columns that are not features
    skipped: list[str]  # tests


@dataclass(frozen=True)
class CheckResult:
    rows: int
    flagged: int
    max_flagged: int
    invalid: int
    alpha: float
    rule: str  # how `max_flagged` came about
    failures: dict[str, list[str]]  # the reasons under each test's title; empty where it passed
    files: list[FileCount]
    worst: list[WorstRow]
    batches: list[Batch]
    tests: list[Outcome]
    groups: list[Group] = field(compare=False)
    evidence: Evidence = field(repr=False, compare=False)

    @property
    def reasons(self) -> list[str]:
        return [reason for found in self.failures.values() for reason in found]

    @property
    def passed(self) -> bool:
        return not self.reasons

    @property
    def changed_columns(self) -> list[str]:
        """Those that a failed test names. The changed distributions come first, greatest first."""
        ranked = sorted(
            self.evidence.failures, key=lambda f: (f.test != "columns", -f.worst.excess)
        )
        return list(dict.fromkeys(name for failure in ranked for name in failure.worst.columns))

    def without_kept(self) -> "CheckResult":
        """Without the values of the kept columns."""
        worst = [replace(row, kept={}) for row in self.evidence.worst]
        groups = [replace(g, members=replace(g.members, kept={})) for g in self.groups]
        evidence = self.evidence._replace(worst=worst)
        return replace(self, worst=worst[:WORST_ROWS], groups=groups, evidence=evidence)

    def to_dict(self) -> dict[str, Any]:
        """What `mahal check --format json` prints."""
        keys = "passed", "reasons", "rows", "flagged", "max_flagged", "invalid", "alpha", "rule"
        report = {key: getattr(self, key) for key in (*keys, "failures")}
        for key in ("files", "worst", "tests"):
            report[key] = [asdict(item) for item in getattr(self, key)]
        for row in report["worst"]:
            row["class"] = row.pop("label")
        return report | {
            "batches": [asdict(batch) | {"passed": batch.passed} for batch in self.batches],
            "groups": [group.to_dict() for group in self.groups],
            "changed_columns": self.changed_columns,
        }
