"""What a test of the gate is: a small value that takes rows, merges, and measures statistics.

No test decides a verdict. `judging.py` does that for all of them, in these steps:

    Statistic   what a test measured on a batch
    Problem     a statistic that is over its limit
    Finding     one test's problems in one batch
    Failure     one problem, across all the batches
    Outcome     one test, across all the batches
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, Self

import numpy as np

from mahalcli.arrays import Array
from mahalcli.model.calibration import Baseline, Calibration
from mahalcli.model.detector import Detector
from mahalcli.model.history import BATCH_SIZE
from mahalcli.model.scores import Scores
from mahalcli.model.table import TableModel
from mahalcli.operations.gate.column_settings import ColumnRule
from mahalcli.operations.gate.figures import Axis, Chart
from mahalcli.operations.gate.groups import Group, Search
from mahalcli.stats.usual_range import UsualRange

LARGER = 1.5  # times the usual rows, from which a batch is clearly larger
DESCRIBED = 3  # problems in one sentence


@dataclass(frozen=True)
class Gate:
    """A model, with the settings by which batches are judged."""

    detector: Detector
    alpha: float
    tolerance: float = 0.0
    max_rate: float | None = None
    max_invalid: float = 0.0
    min_rows: int | None = None  # without it, a batch must be neither empty nor smaller than usual
    rules: tuple[ColumnRule, ...] = ()
    may_drift: tuple[str, ...] = ()  # columns
    usual_rows: float | None = None  # of a batch, if past batches tell
    is_learning: bool = False  # from past batches, whose statistics are only recorded
    first_row: int = 0  # of what is being judged, from which a reason counts its rows

    @property
    def calibration(self) -> Calibration:
        return self.detector.require_calibration("check")

    @property
    def baseline(self) -> Baseline:
        return self.detector.require_baseline("--strict")

    @property
    def table(self) -> TableModel:
        assert self.detector.table is not None
        return self.detector.table

    def usual(self, name: str) -> UsualRange | None:
        """Of a statistic in past batches."""
        return self.detector.history.usual.get(name) if self.detector.history else None

    def usual_share(self, name: str, in_training: Array) -> Array:
        """The median over past batches, which a freak one cannot raise as it does the mean."""
        usual = self.usual(name)
        return np.fmin(in_training, usual.median) if usual else in_training

    def limits(self, name: str, chance: Array, rows: int, grows: bool = False) -> Array:
        """A statistic's sampling limits, widened by as much as past batches varied."""
        history, usual = self.detector.history, self.usual(name)
        if not (history and usual and (history.exceeds_chance or name.startswith(BATCH_SIZE))):
            return chance
        # A batch that is smaller than usual is noisier. A larger one gets no tighter limit, since
        # more rows of the same day do not average its weather out.
        with np.errstate(invalid="ignore"):
            noise = np.nan_to_num(chance - usual.chance).clip(min=0)
        size = rows / history.usual_rows
        learnt = np.fmax(usual.limit, usual.chance) if size > LARGER else usual.limit + noise
        limits: Array = np.fmax(chance, learnt * (max(size, 1) if grows else 1))
        return limits


class BatchRows(NamedTuple):
    features: Array  # as they were read
    scores: Scores
    texts: dict[float, str]  # of the category codes
    side: dict[str, Array]  # columns that are no features, for the rules
    surprise: Array | None = None  # signed, of each cell of a table given the rest of its row

    def select(self, which: Array) -> "BatchRows":
        side = {name: values[which] for name, values in self.side.items()}
        surprise = None if self.surprise is None else self.surprise[which]
        return BatchRows(
            self.features[which], self.scores.select(which), self.texts, side, surprise
        )


@dataclass(frozen=True, eq=False)
class Statistic:
    """One value, or one for each column. Larger is worse, and NaN is not measured."""

    name: str  # "test: what". Model files hold past values under it, so its meaning must stay
    values: Array | float
    chance: Array | float  # the sampling limit, which independent rows hardly ever exceed
    # The clause for a value over its limit. It takes the column's index, and ", usually 1% to 9%"
    # or an empty text.
    describe: Callable[[int, str], str]
    axis: Axis | None = None  # None for a plain fault, which has no trend and learns nothing
    chart: Callable[[int], Chart] | None = None
    # Statistics with one subject tell of one problem. Unless it is given, it is the title.
    subject: str = ""
    blames: tuple[str, ...] = ()  # the columns that a single value names
    is_drift: bool = False  # of a column's distribution, which --allow-drift allows
    is_fixed: bool = False  # past batches do not move its limit
    grows: bool = False  # with the rows of a batch, as evidence does


def fault(name: str, clause: str, blames: tuple[str, ...] = ()) -> Statistic:
    """For what is wrong whatever past batches were like."""
    return Statistic(name, 1.0, 0.0, lambda *_: clause, blames=blames)


@dataclass(frozen=True, eq=False)
class Measurement:
    statistics: list[Statistic]
    all_well: str  # the sentence where none is over its limit
    tested: bool = True
    groups: list[Group] = field(default_factory=list)
    search: Search | None = None  # that found the groups


def untested(why: str) -> Measurement:
    return Measurement([], f"Not tested: {why}.", tested=False)


class GateTest:
    """Holds only what it has gathered, since it travels back from a worker with every chunk."""

    name: ClassVar[str]  # for --skip
    title: ClassVar[str]  # the key in `failures`
    is_strict: ClassVar[bool] = False  # then it sees only the valid rows
    sees_invalid: ClassVar[bool] = False  # also where --max-invalid allows them

    def __init__(self, total: int | None = None) -> None:
        """`total` is the rows that its merged self will see, if known."""

    @classmethod
    def applies(cls, gate: Gate) -> bool:
        return True

    def add(self, gate: Gate, rows: BatchRows) -> None:
        raise NotImplementedError

    def merge(self, other: Self) -> None:
        raise NotImplementedError

    def measure(self, gate: Gate) -> Measurement:
        """Of one batch."""
        raise NotImplementedError

    def measure_together(self, gate: Gate, any_tested: bool) -> Measurement:
        """Of several batches, each of which was measured alone too."""
        return self.measure(gate)

    def measure_shard(self, gate: Gate) -> Measurement:
        """Shards are often sorted by class, so most tests cannot tell anything from one."""
        return untested("it is a shard")

    @staticmethod
    def sentence(clauses: list[str]) -> str:
        more = f"; and {len(clauses) - DESCRIBED:,} more" if len(clauses) > DESCRIBED else ""
        return f"{'; '.join(clauses[:DESCRIBED])}{more}."


class TableTest(GateTest):
    """For a model that takes categories and missing values."""

    is_strict = True

    @classmethod
    def applies(cls, gate: Gate) -> bool:
        return gate.detector.table is not None


Tests = list[type[GateTest]]
