"""Giving each chunk's rows to the tests of their batch, and adding up what those gathered."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from mahalcli.arrays import Array, members_of
from mahalcli.engines.base import Engine
from mahalcli.gate.base import Counts, Gate, GateTest
from mahalcli.gate.overview import Overview
from mahalcli.gate.profile import BatchProfile, add_counts, profiles_of
from mahalcli.gate.rows import SAMPLE_ROWS, BatchRows, RowSample
from mahalcli.gate.splitting import Split
from mahalcli.inputs.dataset import Chunk, Dataset
from mahalcli.model.provenance import TrainingMatches
from mahalcli.training.passes import score_chunk, scoring_pass, with_side

OPEN_BYTES = 128 * 2**20  # for the samples of the batches that are being read at one time


@dataclass
class Tally:
    """All that the tests gathered from some rows: of a chunk, a file, a batch or all batches."""

    counts: dict[str, Counts] = field(default_factory=dict)  # under each test's name
    sample: RowSample | None = None
    profile: BatchProfile | None = None
    rows: int = 0
    invalid: int = 0
    flagged: int = 0  # without the invalid rows that --max-invalid allows

    @classmethod
    def of(cls, gate: Gate, tests: Sequence[GateTest], rows: BatchRows) -> "Tally":
        invalid = rows.scores.invalid
        valid = rows.select(~invalid) if invalid.any() else rows
        counts = {t.name: t.gather(gate, rows if t.sees_invalid else valid) for t in tests}
        flagged = (valid if gate.max_invalid else rows).scores.flagged
        return cls(counts, None, None, rows.count, int(invalid.sum()), int(flagged.sum()))

    def counted(self, gate: Gate) -> int:
        return self.rows - self.invalid if gate.max_invalid else self.rows

    def add(self, other: "Tally") -> None:
        self.rows, self.invalid = self.rows + other.rows, self.invalid + other.invalid
        self.flagged += other.flagged
        for name, counts in other.counts.items():
            add_counts(self.counts.setdefault(name, {}), counts)
        if self.sample and other.sample:
            self.sample += other.sample
        self.sample = self.sample or other.sample
        both = self.profile and other.profile and self.profile + other.profile
        self.profile = both or self.profile or other.profile


class ChunkTally(NamedTuple):
    first_shard: int
    batches: dict[int, Tally]
    shards: dict[int, Tally]
    overview: Overview
    matches: TrainingMatches


@dataclass(frozen=True)
class Gatherer:
    """Scores the rows of a dataset, and gathers them by batch."""

    gates: Sequence[Gate]  # for each batch. Past batches each have a model that never saw them
    tests: list[GateTest]
    split: Split
    shown: tuple[str, ...] = ()  # the kept columns that the user asked for
    profiles: bool = True  # whether the metrics are gathered too

    def tallies(
        self, data: Dataset, engine: Engine, wanted: Array | None = None
    ) -> Iterator[ChunkTally | tuple[int, Tally]]:
        """Each chunk's tally, and each wanted batch's as soon as its last row has been read."""
        split = self.split
        plan = scoring_pass(self.gates[0].detector, "Checking")
        wanted = np.arange(len(split.names)) if wanted is None else wanted
        light, data = self.for_workers(), data.with_columns()
        for some in self._passes(wanted, data.dim):
            waiting = {index: Tally() for index in some.tolist()}
            for chunk in engine.map(partial(light._tally, some), data, plan):
                if split.of_shard:  # shards come in order, but may be of unknown length
                    for index in [i for i in waiting if i < split.of_shard[chunk.first_shard]]:
                        yield index, waiting.pop(index)
                yield chunk
                for index, tally in chunk.batches.items():
                    waiting[index].add(tally)
                    if split.key and waiting[index].rows == split.rows[index]:
                        yield index, waiting.pop(index)
            while waiting:
                yield (index := next(iter(waiting))), waiting.pop(index)

    def for_workers(self) -> "Gatherer":
        light = {
            id(gate): replace(
                gate, detector=replace(gate.detector.for_scoring(searches=True), history=None)
            )
            for gate in {id(gate): gate for gate in self.gates}.values()
        }
        return replace(self, gates=[light[id(gate)] for gate in self.gates])

    def _passes(self, wanted: Array, dim: int) -> list[Array]:
        """Unsorted batches are all open at once, so they take turns where memory would grow."""
        if not self.split.key:
            return [wanted]
        rows, first, last = np.array(
            [self.split.extents[self.split.names[i]][:3] for i in wanted]
        ).T
        sizes = np.minimum(rows, 2 * SAMPLE_ROWS) * (dim + 16) * 8
        peak = max(sizes[(first <= row) & (row <= last)].sum() for row in first)
        count = min(int(peak // OPEN_BYTES) + 1, len(wanted))
        return [wanted[start::count] for start in range(count)]

    def scored(self, gate: Gate, chunk: Chunk, places: Array | slice = slice(None)) -> BatchRows:
        """Scores some of a chunk's rows, and keeps their columns for the tests."""
        if not gate.detector.dim:  # it is judged without a model
            chunk = chunk._replace(features=chunk.features[:, :0], misfits=())
        # Without the columns, no rule of cells applies. The gate has its own tests for those.
        some = chunk._replace(columns={}).some_rows(places)
        scores = score_chunk(gate.detector, some, gate.alpha)
        scores = with_side(replace(scores, row=chunk.numbers[places]), chunk)
        kept = {name: values for name, values in scores.kept.items() if name in self.shown}
        positions = np.arange(len(chunk.features))[places]
        return BatchRows(
            some.features, replace(scores, kept=kept), chunk.texts, chunk.columns, positions
        )

    def _tally(self, wanted: Array, chunk: Chunk) -> ChunkTally:
        found = ChunkTally(chunk.shard, {}, {}, Overview(), TrainingMatches())
        batches = self.split.batches(chunk)
        present = np.intersect1d(batches, wanted).tolist()
        profiles = profiles_of(self.gates[0].plan, chunk, batches, wanted) if self.profiles else {}
        for gate in {id(self.gates[index]): self.gates[index] for index in present}.values():
            is_own = np.isin(batches, [index for index in present if self.gates[index] is gate])
            places = slice(None) if is_own.all() else np.flatnonzero(is_own)
            rows = self.scored(gate, chunk, places)
            for index, own in _parts(rows, batches[places]):
                found.batches[index] = tally = Tally.of(gate, self.tests, own)
                tally.profile = profiles.get(index)
                valid = own.select(~own.scores.invalid) if tally.invalid else own
                tally.sample = RowSample(
                    valid, total=None if tally.invalid else self.split.rows[index]
                )
            if gate.is_learning:
                continue
            # For tables, run only row-level tests on each file.
            tests = [test for test in self.tests if test.judges_shards and not self.split.key]
            tests = [test for test in tests if test.judges_rows or not gate.detector.table]
            for shard, own in _parts(rows, chunk.shard_of_rows[places]):
                found.shards.setdefault(shard, Tally()).add(Tally.of(gate, tests, own))
            found.overview.add(gate, rows)
            matches = gate.detector.provenance.training_matches(rows.features)
            found = found._replace(matches=found.matches.plus(matches))
        return found


def _parts(rows: BatchRows, keys: Array) -> Iterator[tuple[int, BatchRows]]:
    for members in members_of(keys):
        yield int(keys[members[0]]), rows if len(members) == len(keys) else rows.select(members)
