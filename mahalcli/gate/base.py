"""What a test of the gate is: it gathers counts that add, and turns them into statistics.

No test decides a verdict. `judging.py` does that for all of them, in these steps:

    Statistic   what a test measured on a batch
    Problem     a statistic that is over its limit
    Finding     one test's problems in one batch
    Failure     one problem, across all the batches
    Outcome     one test, across all the batches
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from mahalcli.arrays import Array
from mahalcli.gate.column_settings import ColumnRule
from mahalcli.gate.figures import Axis, Chart
from mahalcli.gate.groups import Group, Search
from mahalcli.gate.rows import BatchRows
from mahalcli.model.baseline import Baseline
from mahalcli.model.calibration import DEFAULT_ALPHA, DEFAULT_TOLERANCE, Calibration
from mahalcli.model.detector import Detector
from mahalcli.model.table import TableModel
from mahalcli.schema import FEATURE_ROLES, Field, Schema
from mahalcli.stats.usual_range import UsualRange

Counts = dict[Any, Any]  # each value adds to that of other rows with +
NO_COLUMN = ("",)


@dataclass(frozen=True)
class Gate:
    """A model, with the settings by which batches are judged."""

    detector: Detector
    alpha: float = DEFAULT_ALPHA
    tolerance: float = DEFAULT_TOLERANCE
    max_rate: float | None = None
    max_invalid: float = 0.0
    min_rows: int | None = None  # without it, a batch must be neither empty nor smaller than usual
    strict: bool = False  # whether a warning of changed values fails
    rules: tuple[ColumnRule, ...] = ()
    may_drift: tuple[str, ...] = ()  # columns
    has_names: bool = True  # whether the input names its columns, so that one can be gone
    batches: int = 1  # in this run, which share the chance of a false failure
    is_learning: bool = False  # from past batches, whose statistics are only recorded

    @property
    def calibration(self) -> Calibration:
        return self.detector.require_calibration("check")

    @property
    def baseline(self) -> Baseline:
        assert self.calibration.baseline
        return self.calibration.baseline

    @property
    def table(self) -> TableModel:
        assert self.detector.table is not None
        return self.detector.table

    def watched(self, *kinds: str) -> list[Field]:
        """The model's columns of these kinds that are no features."""
        schema, encoder = self.detector.schema or Schema(()), self.detector.encoding.encoder
        # Where a folder of images lies says nothing of them.
        paths = encoder.column if encoder and encoder.kind == "image" else None
        beside = (f for f in schema.fields if f.role not in FEATURE_ROLES and f.name != paths)
        return [field for field in beside if field.kind in kinds]

    def learnt(self, test: str) -> Any:
        facts = self.detector.encoding.facts
        return facts.learnt.get(test) if facts else None

    def level(self, false_failures: float) -> float:
        return false_failures / self.batches

    def usual(self, name: str, columns: tuple[str, ...], batch: str = "") -> UsualRange | None:
        """Of a statistic in past batches."""
        history = self.detector.history
        return history.usual(name, columns, batch) if history else None

    def usual_share(self, name: str, columns: tuple[str, ...], in_training: Array) -> Array:
        """The median over past batches, which a freak one cannot raise as it does the mean."""
        usual = self.usual(name, columns)
        return np.fmin(in_training, usual.median) if usual else in_training


class Batch(NamedTuple):
    """What every test may know of the rows that it measures."""

    name: str
    rows: int
    sample: BatchRows  # of the valid ones
    first_row: int = 0  # from which a reason counts its rows
    coverage: float | None = 1.0  # the share of a usual batch that it should be, if that is known
    earlier: Mapping[int, str] = {}  # the batches of this run so far, by their fingerprints
    is_whole: bool = False  # all the batches together, of which some were tested alone


@dataclass(frozen=True, eq=False)
class Statistic:
    """A value for each of some columns. Larger is worse, and NaN is not measured."""

    name: str  # "test: what". Model files hold past values under it, so its meaning must stay
    values: Array | float
    chance: Array | float  # the sampling limit, which independent rows hardly ever exceed
    # The clause for a value over its limit. It takes the column's index, and ", usually 1% to 9%"
    # or an empty text.
    describe: Callable[[int, str], str]
    axis: Axis | None = None  # None for a plain fault, which has no trend and learns nothing
    columns: tuple[str, ...] = NO_COLUMN
    chart: Callable[[int], Chart] | None = None
    subject: str = ""  # statistics with one subject tell of one problem. By default, the title
    blames: Callable[[], tuple[str, ...]] = tuple  # the columns that one of no column names
    at_fault: Callable[[int], Array] | None = None  # a mask of the sample
    # A season may explain a change. It is a warning until it lies this much beyond its limit, and
    # as much again as past batches varied. 0 is a fault, which fails at once.
    leeway: Array | float = 0.0
    never_fails: bool = False
    is_drift: bool = False  # of a column's distribution, which --allow-drift allows
    is_fixed: bool = False  # past batches do not move its limit
    is_signed: bool = False  # its sampling limit counts from its usual value, and not from 0
    grows: bool = False  # with the rows of a batch, as evidence does
    widest: float = np.inf  # that a learnt limit lies above the usual, unless past batches did
    ceiling: float = np.inf  # of its values. A limit there could never fail


def fault(name: str, clause: str, column: str = "", **more: Any) -> Statistic:
    """For what is wrong whatever past batches were like."""
    return Statistic(name, 1.0, 0.0, lambda *_: clause, columns=(column,), **more)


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
    """A file in `checks` holds one, under the name TEST. It keeps no state."""

    name: ClassVar[str]  # for --skip
    topic: ClassVar[str]  # for people
    rank: ClassVar[int]  # in a report, where causes come before their symptoms
    title: ClassVar[str] = ""  # the key in `failures`, where that is not its name
    needs: ClassVar[str] = ""  # "baseline" or "facts", which an old model may lack
    sees_invalid: ClassVar[bool] = False  # rows, as well as the valid ones
    judges_rows: ClassVar[bool] = False  # one by one, and so also those that fit in no batch
    judges_shards: ClassVar[bool] = False  # as well as the batch that they make up
    follows_drift: ClassVar[bool] = False  # as it looks at whole rows
    is_symptom: ClassVar[bool] = False  # of whatever else is wrong in a table's batch

    def applies(self, gate: Gate) -> bool:
        return True

    def learn(self, gate: Gate, sample: BatchRows, counts: Counts) -> tuple[Any, dict[str, str]]:
        """What held in training, in JSON's types, and in words under each column.

        `counts` come from `survey`, over all the training rows.
        """
        return None, {}

    def survey(self, gate: Gate, rows: BatchRows) -> Counts:
        return {}

    def gather(self, gate: Gate, rows: BatchRows) -> Counts:
        return {}

    def measure(self, gate: Gate, counts: Counts, batch: Batch) -> Measurement:
        raise NotImplementedError

    def measure_shard(self, gate: Gate, counts: Counts, batch: Batch) -> Measurement:
        return self.measure(gate, counts, batch)


def add_counts(total: Counts, more: Counts) -> None:
    for key, value in more.items():
        total[key] = total[key] + value if key in total else value


class Least(tuple[Any, ...]):
    """An example that adds by keeping the lesser of two, such as the one in the earlier row."""

    def __add__(self, other: Any) -> Any:
        return min(self, other, key=lambda example: example[:2])
