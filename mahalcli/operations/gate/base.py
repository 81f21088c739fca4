"""What a test of the gate is: a small value that takes scores, merges, and gives a finding."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

from mahalcli.arrays import Array
from mahalcli.model.calibration import Baseline, Calibration
from mahalcli.model.detector import Detector
from mahalcli.model.scores import Scores


@dataclass(frozen=True)
class Rules:
    detector: Detector
    alpha: float
    tolerance: float = 0.0
    max_rate: float | None = None
    max_invalid: float = 0.0
    min_rows: int = 1
    first_row: int = 0  # of what is being judged, from which a reason counts its rows

    @property
    def calibration(self) -> Calibration:
        return self.detector.require_calibration("check")

    @property
    def baseline(self) -> Baseline:
        return self.detector.require_baseline("--strict")


class Finding(NamedTuple):
    passed: bool
    reason: str  # one plain sentence, also where it passed
    tested: bool = True
    details: Any = None  # for the reports


def untested(why: str) -> Finding:
    return Finding(True, f"Not tested: {why}.", tested=False)


class GateTest:
    """Holds only what it has gathered, since it travels back from a worker with every chunk."""

    name: ClassVar[str]  # for --skip
    title: ClassVar[str]  # the key in `failures`
    is_strict: ClassVar[bool] = False  # then it sees only the valid rows

    def __init__(self, total: int | None = None) -> None:
        """`total` is the rows that its merged self will see, if known."""

    def add(self, rules: Rules, rows: Array, scores: Scores) -> None:
        raise NotImplementedError

    def merge(self, other: Self) -> None:
        raise NotImplementedError

    def judge(self, rules: Rules) -> Finding:
        """Of rows that should be a random sample of clean ones."""
        raise NotImplementedError

    def judge_together(self, rules: Rules, parts: list[Finding]) -> Finding:
        """Of several such samples, given what was found in each."""
        return self.judge(rules)


class ShardTest(GateTest):
    """Shards are often sorted by class, so most tests cannot judge one. These can."""

    def fault(self, rules: Rules) -> str | None:
        raise NotImplementedError
