"""What the gate learns from training rows: what holds of each column, and how batches vary."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from operator import add
from typing import NamedTuple, Self

import numpy as np

from mahalcli.arrays import Array, block_rows
from mahalcli.engines.base import Engine, Pass
from mahalcli.engines.threads import Threads
from mahalcli.errors import MahalError, hold_warnings, warn
from mahalcli.gate.base import Counts, Gate, GateTest, Statistic, add_counts
from mahalcli.gate.checks import TESTS, repeated
from mahalcli.gate.gathering import ChunkTally, Gatherer
from mahalcli.gate.periods import covered
from mahalcli.gate.rows import BatchRows, RowSample, cells_of_chunk
from mahalcli.gate.shares import ShareTest
from mahalcli.gate.splitting import NO_VALUE, Split
from mahalcli.gate.verdict import batch_of
from mahalcli.inputs.dataset import Chunk, Dataset, count_rows
from mahalcli.model.detector import Detector
from mahalcli.model.facts import Facts
from mahalcli.model.history import History, Series
from mahalcli.model.scores import RowArrays
from mahalcli.stats.sampling import Rows, Sample
from mahalcli.stats.usual_range import FEWEST_BATCHES
from mahalcli.training.totals import Usable

# Neighbouring batches resemble each other, and future ones will have no neighbours in the model.
# So each fold is a stretch of them.
FOLDS = 4
FACT_ROWS = 10_000
FOLD_ROWS = 6000  # of which each fold's model leaves a quarter out

Refit = Callable[[Rows, dict[float, str]], Detector]  # from some rows, and the texts of their codes


def runnable_tests(gate: Gate) -> tuple[list[GateTest], list[str]]:
    """Also the names of those that a new fit would add to an old model."""
    has = {"": True, "baseline": gate.calibration.baseline, "facts": gate.detector.encoding.facts}
    schema = gate.detector.schema
    lacks_facts = schema and not schema.from_archive and gate.detector.provenance.format_version < 4
    lacking = [t.name for t in TESTS if not has[t.needs] and (t.needs == "baseline" or lacks_facts)]
    return [test for test in TESTS if has[test.needs] and test.applies(gate)], lacking


@dataclass
class _Survey:
    gate: Gate
    total: int | None
    sample: RowSample | None = None
    counts: dict[str, Counts] = field(default_factory=dict)

    def add(self, chunk: Chunk) -> None:
        numbers = RowArrays(self.gate.detector.classes, chunk.numbers)
        rows = BatchRows(chunk.features, numbers, *cells_of_chunk(self.gate.detector, chunk))
        counts = {test.name: test.survey(self.gate, rows) for test in TESTS}
        self.merge(replace(self, sample=RowSample(rows, FACT_ROWS, self.total), counts=counts))

    def merge(self, other: Self) -> None:
        for name, counts in other.counts.items():
            add_counts(self.counts.setdefault(name, {}), counts)
        if self.sample and other.sample:
            self.sample += other.sample
        self.sample = self.sample or other.sample

    def facts(self) -> Facts | None:
        if not self.sample:
            return None
        sample = self.sample.rows
        facts = Facts(sample.count)
        gate = replace(self.gate, detector=self.gate.detector.with_encoding(facts=facts))
        # In the order in which a reader would say them.
        for test in sorted(TESTS, key=lambda test: test.name != "keys"):
            facts.learnt[test.name], words = test.learn(gate, sample, self.counts[test.name])
            for column, told in words.items():
                facts.words.setdefault(column, []).append(told)
            for kind, column, mask in (
                test.marks(gate, sample) if isinstance(test, ShareTest) else ()
            ):
                facts.shares.setdefault(f"{test.name}: {kind}", {})[column] = float(mask.mean())
        return facts


def with_facts(detector: Detector, data: Dataset, engine: Engine) -> Detector:
    """Of a table. An embedding is not read for them."""
    calibration, schema = detector.calibration, detector.schema
    is_plain = bool(detector.table or detector.columns) and not detector.is_of_embedding
    if not (calibration and calibration.baseline and schema and not schema.from_archive):
        return detector
    if not (
        is_plain or any(shard.table and shard.table.selection.columns for shard in data.shards)
    ):
        return detector.with_encoding(facts=Facts(0))
    start = partial(_Survey, Gate(replace(detector.for_scoring(), reference=None)), data.rows)
    plan = Pass("Learning the columns", block_rows(data.dim))
    survey = engine.fold(start, replace(data.with_columns(), has_features=is_plain), plan)
    return detector.with_encoding(facts=survey.apply(_Survey.facts))


class Past(NamedTuple):
    """One batch, measured against a model that never saw it."""

    history: History  # of this batch alone
    statistics: list[Statistic]


def measured(
    gatherer: Gatherer, by: str, data: Dataset, engine: Engine, wanted: Array
) -> Iterator[Past]:
    for found in gatherer.tallies(data, engine, wanted):
        if isinstance(found, ChunkTally):
            continue
        index, tally = found
        gate, name = gatherer.gates[index], gatherer.split.names[index]
        batch = batch_of(gatherer, gate, name, tally, data)
        every = [
            s
            for t in gatherer.tests
            for s in t.measure(gate, tally.counts.get(t.name, {}), batch).statistics
        ]
        # Without their sentences, which hold on to the batch's rows.
        plain = [
            replace(s, describe=_nothing, chart=None, at_fault=None, blames=tuple) for s in every
        ]
        series = {
            s.name: Series(
                s.columns, *(np.broadcast_to(v, (1, len(s.columns))) for v in (s.values, s.chance))
            )
            for s in plain
            if s.axis and not s.is_fixed
        }
        prints = np.array([repeated.fingerprint(tally.counts.get("repeated", {}))], np.uint64)
        yield Past(History(by, (name,), np.array([tally.rows]), prints, series), plain)


def _nothing(*_: object) -> str:
    return ""


def history_of(past: list[Past]) -> History:
    parts = [each.history for each in past]
    while len(parts) > 1:  # in pairs, which takes less time than one by one
        parts = [reduce(add, parts[k : k + 2]) for k in range(0, len(parts), 2)]
    return parts[0]


def learning_gate(detector: Detector) -> Gate:
    return Gate(replace(detector, history=None), max_invalid=1.0, is_learning=True)


def learn_past(
    detector: Detector,
    data: Dataset,
    usable: Usable,
    split: Split,
    by: str,
    engine: Engine,
    refit: Refit,
) -> list[Past]:
    """In the order of the batches. Empty, with a warning, where there are too few."""
    if None in split.rows:  # of files whose headers do not give a length
        split = replace(split, rows=[count_rows(shard.features) for shard in data.shards])
    past = [k for k, name in enumerate(split.names) if split.rows[k] and name != NO_VALUE]
    for end in (0, -1) if split.key and len(past) > FEWEST_BATCHES + 1 else ():
        name = split.names[past[end]]
        if covered(name, split.extents[name], end == 0, end == -1) < 1:
            del past[end]
    if len(past) < FEWEST_BATCHES or detector.calibration is None:
        few = f"too few batches ({len(past)})" if len(past) < FEWEST_BATCHES else "too few rows"
        warn(
            f"--by {by} gives {few} to learn from, so the gate's limits assume independent rows. "
            f"It takes {FEWEST_BATCHES} batches, and a few dozen are better."
        )
        return []
    sample, texts = Sample(FOLD_ROWS), dict[float, str]()
    plan = Pass("Sampling", block_rows(data.dim))
    for some, found in engine.map(
        partial(_sampled, usable, split, bool(detector.table)), data.with_columns(), plan
    ):
        sample.merge(some)
        texts |= found
    *columns, batches = sample.columns()
    gates, wanted = [learning_gate(detector)] * len(split.names), []
    folds = np.array_split(past, FOLDS)
    others = (Rows(*columns).select(~np.isin(batches, fold)) for fold in folds)
    judge = partial(_gate_of, refit, texts)
    judges: Iterable[Gate | None] = map(judge, others)
    if isinstance(engine, Threads) and detector.table:  # whose models are small
        judges = engine.each(judge, list(others))
    for fold, gate in zip(folds, judges, strict=True):
        if gate:
            gates = [gate if k in fold else other for k, other in enumerate(gates)]
            wanted += fold.tolist()
    if not wanted:
        warn(f"--by {by} leaves too few rows to judge a batch by the others, and learnt nothing.")
        return []
    gatherer = Gatherer(gates, runnable_tests(gates[wanted[0]])[0], split)
    found_past = measured(gatherer, by, data, engine, np.array(wanted))
    places = {name: index for index, name in enumerate(split.names)}
    return sorted(found_past, key=lambda each: places[each.history.names[0]])


def _gate_of(refit: Refit, texts: dict[float, str], rows: Rows) -> Gate | None:
    """None where these rows are too few."""
    with suppress(MahalError), hold_warnings():  # the fit on all the rows has given them
        model = refit(rows, texts)
        if model.calibration and model.calibration.baseline:
            return learning_gate(model)
    return None


def _sampled(
    usable: Usable, split: Split, is_table: bool, chunk: Chunk
) -> tuple[Sample, dict[float, str]]:
    rows = replace(usable, drop_invalid=True, keeps_gaps=is_table)(chunk)[0]
    sample = Sample(FOLD_ROWS)
    sample.add(*rows, split.batches(chunk)[rows.numbers - chunk.start])
    return sample, chunk.texts if is_table and len(chunk.texts) < FACT_ROWS else {}
