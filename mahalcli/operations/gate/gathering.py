"""Giving each chunk's rows to the tests of their batch, and merging what those gathered."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from mahalcli.arrays import Array, members_of
from mahalcli.engines.base import Engine
from mahalcli.inputs.dataset import Chunk, Dataset
from mahalcli.model.cells import signed_surprise
from mahalcli.model.provenance import TrainingMatches
from mahalcli.operations.batch import score_chunk, scoring_pass, with_side
from mahalcli.operations.gate.base import BatchRows, Gate, GateTest, Tests
from mahalcli.operations.gate.categories import Categories
from mahalcli.operations.gate.changed_columns import SAMPLE_ROWS, ChangedColumns
from mahalcli.operations.gate.class_mix import ClassMix
from mahalcli.operations.gate.column_rules import ColumnRules
from mahalcli.operations.gate.drift import without_drift
from mahalcli.operations.gate.duplicates import Duplicates
from mahalcli.operations.gate.encoder_faults import EncoderFaults
from mahalcli.operations.gate.missing_values import MissingValues
from mahalcli.operations.gate.new_groups import NewGroups
from mahalcli.operations.gate.overview import Overview
from mahalcli.operations.gate.relations import Relations
from mahalcli.operations.gate.row_counts import EnoughRows, FlaggedShare, ValidRows
from mahalcli.operations.gate.splitting import Split

TESTS: Tests = [EnoughRows, ValidRows, FlaggedShare, EncoderFaults]
TESTS += [NewGroups, ChangedColumns, ClassMix, Duplicates]
TESTS += [MissingValues, Categories, Relations, ColumnRules]
TEST_NAMES = tuple(test.name for test in TESTS)
# These look at whole rows, so a column that drifts can fail them too.
FOLLOW_DRIFT: Tests = [FlaggedShare, EncoderFaults, NewGroups, ClassMix, Relations]
OPEN_BYTES = 128 * 2**20  # for the samples of the batches that are being read at one time


class Tally:
    """All that the tests gathered from some rows: of a chunk, a file, a batch or all batches."""

    def __init__(self, tests: Tests, total: int | None = None) -> None:
        self.tests = {test.name: test(total) for test in tests}
        # The same, of the rows with the columns that may drift set to their expected values.
        self.without_drift: dict[str, GateTest] = {}
        self.rows, self.invalid = 0, 0
        self.counted, self.flagged = 0, 0  # without the invalid rows that --max-invalid allows

    def add(self, gate: Gate, rows: BatchRows) -> None:
        invalid = rows.scores.invalid
        valid = rows.select(~invalid) if invalid.any() else rows
        counted = valid if gate.max_invalid else rows
        self.rows, self.invalid = self.rows + len(invalid), self.invalid + int(invalid.sum())
        self.counted += len(counted.scores)
        self.flagged += int(counted.scores.flagged.sum())
        for test in self.tests.values():
            test.add(gate, rows if test.sees_invalid else valid if test.is_strict else counted)

    def merge(self, other: "Tally") -> None:
        self.rows, self.invalid = self.rows + other.rows, self.invalid + other.invalid
        self.counted, self.flagged = self.counted + other.counted, self.flagged + other.flagged
        for name, test in self.tests.items():
            test.merge(other.tests[name])
            if theirs := other.without_drift.get(name):
                self.without_drift.setdefault(name, type(test)()).merge(theirs)


class ChunkTally(NamedTuple):
    shard: int
    batches: dict[int, Tally]
    overview: Overview
    matches: TrainingMatches


@dataclass(frozen=True)
class Gatherer:
    """Scores the rows of a dataset, and gathers them by batch."""

    gate: Gate
    tests: Tests
    split: Split
    hidden: tuple[str, ...] = ()  # kept columns that only the gate asked for

    def tallies(
        self, data: Dataset, engine: Engine, wanted: Array | None = None
    ) -> Iterator[ChunkTally | tuple[int, Tally]]:
        """Each chunk's tally, and each wanted batch's as soon as its last row has been read."""
        split, plan = self.split, scoring_pass(self.gate.detector, "Checking")
        wanted = np.arange(len(split.names)) if wanted is None else wanted
        light = self.for_workers()
        for some in self._passes(wanted, data.dim):
            waiting = {index: Tally(self.tests) for index in some.tolist()}
            for chunk in engine.map(partial(light._tally, some), data, plan):
                if split.of_shard:  # shards come in order, but may be of unknown length
                    for index in [i for i in waiting if i < split.of_shard[chunk.shard]]:
                        yield index, waiting.pop(index)
                yield chunk
                for index, tally in chunk.batches.items():
                    waiting[index].merge(tally)
                    if split.key and waiting[index].rows == split.rows[index]:
                        yield index, waiting.pop(index)
            while waiting:
                yield (index := next(iter(waiting))), waiting.pop(index)

    def for_workers(self) -> "Gatherer":
        detector = replace(self.gate.detector.for_scoring(), history=None)
        return replace(self, gate=replace(self.gate, detector=detector))

    def _passes(self, wanted: Array, dim: int) -> list[Array]:
        """Unsorted batches are all open at once, so they take turns where memory would grow."""
        if self.split.spans is None or not any(test.is_strict for test in self.tests):
            return [wanted]
        # Two tests keep a sample, and so may their twins for allowed drift.
        sampled = np.minimum(np.array(self.split.rows)[wanted], 1.25 * SAMPLE_ROWS)
        sizes = sampled * (dim + 8) * 8 * (2 + bool(self.gate.may_drift))
        first, last = self.split.spans[wanted].T
        peak = max(sizes[(first <= row) & (row <= last)].sum() for row in first)
        count = min(int(peak // OPEN_BYTES) + 1, len(wanted))
        return [wanted[start::count] for start in range(count)]

    def scored(self, chunk: Chunk, places: Array | slice = slice(None)) -> BatchRows:
        """Some of a chunk's rows."""
        gate, features = self.gate, chunk.features[places]
        scores = score_chunk(gate.detector, chunk._replace(features=features), gate.alpha)
        scores = with_side(replace(scores, row=chunk.numbers[places]), chunk)
        side = {r.column: scores.kept[r.column] for r in gate.rules if r.column in scores.kept}
        kept = {name: values for name, values in scores.kept.items() if name not in self.hidden}
        surprise = signed_surprise(gate.table, features) if Relations in self.tests else None
        return BatchRows(features, replace(scores, kept=kept), chunk.texts, side, surprise)

    def _tally(self, wanted: Array, chunk: Chunk) -> ChunkTally:
        gate, batches = self.gate, self.split.batches(chunk)
        is_wanted = np.isin(batches, wanted)
        if not is_wanted.any():
            return ChunkTally(chunk.shard, {}, Overview(), TrainingMatches())
        places = slice(None) if is_wanted.all() else np.flatnonzero(is_wanted)
        rows, batches = self.scored(chunk, places), batches[places]
        tallies = self._by_batch(self.tests, rows, batches)
        if gate.may_drift:
            steady = chunk._replace(features=without_drift(gate, chunk.features, chunk.numbers))
            tests = [test for test in self.tests if test in FOLLOW_DRIFT]
            for index, twin in self._by_batch(tests, self.scored(steady, places), batches).items():
                tallies[index].without_drift = twin.tests
        overview = Overview(self.split.rows[batches[0]] if len(tallies) == 1 else None)
        if not gate.is_learning:
            overview.add(gate, rows, with_rows=NewGroups in self.tests)
        matches = gate.detector.provenance.training_matches(rows.features)
        return ChunkTally(chunk.shard, tallies, overview, matches)

    def _by_batch(self, tests: Tests, rows: BatchRows, batches: Array) -> dict[int, Tally]:
        tallies = {}
        for members in members_of(batches):
            index = int(batches[members[0]])
            tallies[index] = Tally(tests, self.split.rows[index])
            own = rows if len(members) == len(batches) else rows.select(members)
            tallies[index].add(self.gate, own)
        return tallies
