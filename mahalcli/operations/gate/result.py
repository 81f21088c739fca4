"""What `check` found. Every report is drawn from this."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from mahalcli.arrays import Array
from mahalcli.model.detector import Detector
from mahalcli.model.explain import reasons
from mahalcli.model.scores import Scores
from mahalcli.operations.gate.changed_columns import ColumnChange
from mahalcli.operations.gate.new_groups import Group
from mahalcli.stats.sampling import Sample

WORST_ROWS = 5
REPORTED_ROWS = 10  # in the HTML report
SAMPLED_SCORES = 20_000
MAPPED_ROWS = 1000


@dataclass(frozen=True)
class WorstRow:
    file: str
    row: int  # across all inputs
    file_row: int
    label: Any
    score: float | None
    p_value: float | None
    reason: str
    id: Any = None
    kept: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class FileCount:
    file: str
    rows: int
    flagged: int
    max_flagged: int  # that it would be allowed on its own


@dataclass(frozen=True)
class Batch(FileCount):
    """One argument, judged as it would be alone."""

    failed: list[str]  # the names of the tests

    @property
    def passed(self) -> bool:
        return not self.failed


@dataclass(frozen=True)
class Outcome:
    """Of one test, over all the arguments."""

    name: str
    passed: bool
    reason: str
    tested: bool


class Overview:
    """What the reports show of all the rows, whichever tests run."""

    def __init__(self, total: int | None = None) -> None:
        self.by_class: Array | int = 0  # (2, C): rows and flagged rows
        self.scores, self.rows = Sample(SAMPLED_SCORES, total), Sample(MAPPED_ROWS, total)
        self.worst: list[Scores] = []

    def add(self, rows: Array, scores: Scores, with_rows: bool) -> None:
        valid = ~scores.invalid
        nearest = scores.nearest[valid], scores.nearest[valid & scores.flagged]
        counts = [np.bincount(some, minlength=len(scores.classes)) for some in nearest]
        self.by_class = self.by_class + np.array(counts)
        self.scores.add(scores.row[valid], scores.score[valid])
        if with_rows:
            self.rows.add(scores.row, rows, valid, scores.flagged)
        self._keep_worst([scores.select(scores.flagged)])

    def merge(self, other: Self) -> None:
        self.by_class = self.by_class + other.by_class
        self.scores.merge(other.scores)
        self.rows.merge(other.rows)
        self._keep_worst(other.worst)

    def _keep_worst(self, more: list[Scores]) -> None:
        if any(map(len, more)):
            rows = Scores.join(self.worst + more)
            order = np.lexsort((rows.row, rows.score, rows.standing, ~rows.invalid))
            self.worst = [rows.select(order[:REPORTED_ROWS])]

    def worst_rows(self, files: list[FileCount]) -> list[WorstRow]:
        starts, found = np.cumsum([0, *(file.rows for file in files)]), []
        for worst in self.worst:
            ids = [None] * len(worst) if worst.id is None else worst.id.tolist()
            labels, why = worst.label, reasons(worst)
            for k, row in enumerate(worst.row.tolist()):
                file = int(starts.searchsorted(row, "right")) - 1
                numbers = float(worst.score[k]), float(worst.p_value[k])
                score, p_value = (None if math.isnan(number) else number for number in numbers)
                kept = {name: values[k] for name, values in worst.kept.items()}
                where = files[file].file, row, row - int(starts[file])
                found.append(WorstRow(*where, labels[k], score, p_value, why[k], ids[k], kept))
        return found


class Evidence(NamedTuple):
    """What the HTML report draws, beyond the JSON report."""

    detector: Detector
    overview: Overview
    worst: list[WorstRow]
    changes: list[ColumnChange]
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
        return [change.name for change in self.evidence.changes]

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
