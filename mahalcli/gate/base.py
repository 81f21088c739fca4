"""What a test of the gate is: it gathers counts that add, and turns them into statistics.

No test decides a verdict. `judging.py` does that for all of them, in these steps:

    Statistic   what a test measured on a batch
    Problem     a statistic that is over its limit
    Finding     one test's problems in one batch
    Failure     one problem, across all the batches
    Outcome     one test, across all the batches
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property, lru_cache
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np

from mahalcli.arrays import Array
from mahalcli.gate.answers import Answers
from mahalcli.gate.column_settings import ColumnRule, Orphans
from mahalcli.gate.figures import Axis, Chart
from mahalcli.gate.groups import Group, Search
from mahalcli.gate.outlook import FALSE_FAILURES, Outlook
from mahalcli.gate.profile import BatchMetrics, Plan
from mahalcli.gate.rows import BatchRows
from mahalcli.model.baseline import Baseline
from mahalcli.model.calibration import DEFAULT_ALPHA, DEFAULT_TOLERANCE, Calibration
from mahalcli.model.detector import Detector
from mahalcli.model.table import TableModel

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
    answers: Answers = field(default_factory=Answers)
    window: int | None = None  # of `monitor`, in periods
    # What only `monitor` knows: the rows of all past periods, and those that have no time at all.
    past_rows: Mapping[str, int] = field(default_factory=dict)
    lost_rows: int = 0
    orphans: Orphans | None = None
    reviews_past: bool = False  # whether to tell what is wrong with earlier periods too
    fitted_from: date = date.min  # the first day of the model's rows, where that is known

    @property
    def calibration(self) -> Calibration:
        return self.detector.require_calibration("check")

    @property
    def baseline(self) -> Baseline:
        return cast(Baseline, self.calibration.baseline)

    @property
    def table(self) -> TableModel:
        assert self.detector.table is not None
        return self.detector.table

    @property
    def abilities(self) -> set[str]:
        """The `needs` of tests that this model meets."""
        calibration = self.detector.calibration
        if calibration is None:
            return set()
        return {"calibration", "baseline"} if calibration.baseline else {"calibration"}

    @cached_property
    def plan(self) -> Plan:
        encoder, facts = self.detector.encoding.encoder, self.detector.encoding.facts
        # Where a folder of images lies says nothing of them.
        paths = encoder.column if encoder and encoder.kind == "image" else None
        return Plan.of(self.detector.schema, facts.segments if facts else None, paths)

    @cached_property
    def seen(self) -> dict[str, Array]:
        """The lowest hashes of each column in the training rows."""
        facts = self.detector.encoding.facts
        return {
            name: np.array(own, np.uint64) for name, own in (facts.seen if facts else {}).items()
        }

    @property
    def outlook(self) -> Outlook | None:
        history = self.detector.history
        return _outlook(history, self.answers, self.window) if history else None

    def learnt(self, test: str) -> Any:
        facts = self.detector.encoding.facts
        return facts.learnt.get(test) if facts else None

    def level(self, false_failures: float = FALSE_FAILURES) -> float:
        return false_failures / self.batches

    def usual_share(self, name: str, columns: tuple[str, ...], in_training: Array) -> Array:
        """The median over past batches, which an outlier cannot raise as it does the mean."""
        usual = self.outlook and self.outlook.expectation(name, columns, "")
        return np.fmin(in_training, usual.value.clip(0)) if usual else in_training


_outlook = lru_cache(maxsize=4)(Outlook)


class Bounds(NamedTuple):
    """The limits on a statistic. It warns beyond `low` or `high`, and fails beyond the others."""

    lowest: Array
    low: Array
    expected: Array
    high: Array
    highest: Array


class Batch(NamedTuple):
    """What every test may know of the rows that it measures."""

    name: str
    rows: int
    sample: Any  # `BatchRows` of the valid ones
    profile: Any
    metrics: BatchMetrics
    first_row: int = 0  # from which a reason counts its rows
    coverage: float | None = 1.0  # the share of a usual batch that it should be, if that is known
    earlier: Mapping[int, str] = {}  # the batches of this run so far, by their fingerprints
    is_whole: bool = False  # all the batches together, of which some were tested alone


@dataclass(frozen=True, eq=False)
class Statistic:
    """A value for each of some columns. NaN is not measured. Without `bounds`, larger is worse."""

    name: str  # "test: what". Model files hold past values under it, so its meaning must stay
    values: Array | float
    sampling_limit: Array | float  # which independent rows hardly ever exceed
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
    warning_margin: Array | float = 0.0
    never_fails: bool = False
    is_drift: bool = False  # of a column's distribution, which --allow-drift allows
    is_fixed: bool = False  # past batches do not move its limit
    grows: bool = False  # with the rows of a batch, as evidence does
    ceiling: float = np.inf  # of its values. A limit there could never fail
    bounds: Bounds | None = None  # of a metric
    since: Sequence[str | None] = ()  # for each column, the past batch from which it has been so


def fault(name: str, clause: str, column: str = "", **more: Any) -> Statistic:
    """Makes a statistic for something that is wrong whatever past batches were like."""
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
    """One test of the gate, without state. It owns the metrics that begin with its name."""

    name: ClassVar[str]  # for --skip
    topic: ClassVar[str]  # for people
    title: ClassVar[str] = ""  # the key in `failures`, where that is not its name
    needs: ClassVar[str] = ""  # "calibration" or "baseline", which a model may lack
    all_well: ClassVar[str] = ""
    is_seasonal: ClassVar[bool] = False  # a holiday explains it
    sees_invalid: ClassVar[bool] = False  # rows, as well as the valid ones
    judges_rows: ClassVar[bool] = False  # one by one, and so also those that fit in no batch
    judges_shards: ClassVar[bool] = False  # as well as the batch that they make up
    follows_drift: ClassVar[bool] = False  # as it looks at whole rows
    is_symptom: ClassVar[bool] = False  # of whatever else is wrong in a table's batch

    def applies(self, gate: Gate) -> bool:
        return True

    def gather(self, gate: Gate, rows: BatchRows) -> Counts:
        return {}

    def measure(self, gate: Gate, counts: Counts, batch: Batch) -> Measurement:
        """The statistics beside those of the test's metrics."""
        return Measurement([], self.all_well, tested=False)

    def measure_shard(self, gate: Gate, counts: Counts, batch: Batch) -> Measurement:
        return self.measure(gate, counts, batch)


class Least(tuple[Any, ...]):
    """An example that adds by keeping the lesser of two, such as the one in the earlier row."""

    def __add__(self, other: Any) -> Any:
        return min(self, other, key=lambda example: example[:2])
