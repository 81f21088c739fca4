"""Judging each batch as soon as it has been read, so that memory stays flat, and then all."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from mahalcli.engines.base import Engine
from mahalcli.errors import listed, warn
from mahalcli.inputs.dataset import Dataset
from mahalcli.model.groups.search import MOST_GROUPS
from mahalcli.model.provenance import TrainingMatches
from mahalcli.operations.gate.base import Gate, GateTest, Measurement, Tests
from mahalcli.operations.gate.duplicates import Duplicates
from mahalcli.operations.gate.encoder_faults import EncoderFaults
from mahalcli.operations.gate.gathering import ChunkTally, Gatherer, Tally
from mahalcli.operations.gate.groups import Group
from mahalcli.operations.gate.judging import Finding, Reading, judge
from mahalcli.operations.gate.new_groups import NewGroups
from mahalcli.operations.gate.overview import FileCount, Overview
from mahalcli.operations.gate.result import Batch, Failure, Outcome
from mahalcli.operations.gate.row_counts import ValidRows, most_flagged
from mahalcli.operations.gate.splitting import NO_VALUE
from mahalcli.operations.gate.timeline import followed, merged, with_counts

TOLD_REASONS = 3
OVERLAP = 1.1  # batches overlap if a distinct row is in more of them than this, on average
FOLLOWED_BATCHES = 4  # whose groups are looked for in all the other batches too
CHARTED = 12  # problems of one test in one batch


class BatchFinding(NamedTuple):
    batch: int | None  # None for all of them together
    name: str  # of the batch, or of the file to blame
    finding: Finding


class Verdict:
    def __init__(
        self, gatherer: Gatherer, judged: list[str], data: Dataset, engine: Engine
    ) -> None:
        """`judged` names those of the gatherer's tests that count."""
        self._gatherer, self._data, self._engine = gatherer, data, engine
        self._gate, self._split = gatherer.gate, gatherer.split
        self.whole, self.overview, self.matches = (
            Tally(gatherer.tests),
            Overview(),
            TrainingMatches(),
        )
        self.findings: dict[str, list[BatchFinding]] = {name: [] for name in judged}
        self._batches: dict[int, Batch] = {}
        self._distinct_rows = 0.0  # summed over the batches
        of_shards: Tests = [test for test in gatherer.tests if test in (ValidRows, EncoderFaults)]
        self._files = [Tally([] if self._split.key else of_shards) for _ in data.shards]

    def reach(self) -> Self:
        """Read all the rows, and judge each batch and then all together."""
        for read in self._gatherer.tallies(self._data, self._engine):
            if isinstance(read, ChunkTally):
                self.overview.merge(read.overview)
                self.matches = self.matches.plus(read.matches)
                for tally in read.batches.values():
                    self._files[read.shard].merge(tally)
            else:
                self._judge_batch(*read)
        for found in self.findings.values():
            found.sort(key=lambda one: one.batch or 0)
        if len(self._batches) > 1:
            self._judge_together()
        return self

    def _judge_batch(self, index: int, tally: Tally) -> None:
        name, of_shard = self._split.names[index], self._split.of_shard
        gate = replace(self._gate, first_row=self.whole.rows if of_shard else 0)
        if name == NO_VALUE:  # stray rows, which are no batch of the usual size
            gate = replace(gate, usual_rows=None)
        shards = [
            shard for shard in self._data.shards if of_shard and of_shard[shard.index] == index
        ]
        failed = []
        for key, finding in self._judged(gate, tally, together=False).items():
            faults = [
                BatchFinding(index, shard.features.name, fault)
                for shard in shards
                if (test := self._files[shard.index].tests.get(key))
                and not (fault := judge(gate, test, test.measure_shard(gate), tally.rows)).passed
            ]
            self.findings[key] += faults or [BatchFinding(index, name, finding)]
            failed += [key] * bool(faults or not finding.passed)
        self._batches[index] = Batch(**vars(self._count(name, tally)), failed=failed)
        self._distinct_rows += _distinct_rows(tally)
        if len(self._split.names) == 1:
            self.whole = tally
        else:
            self.whole.merge(tally)
            self._forget_weak_groups()

    def _judge_together(self) -> None:
        name = "All batches" if self._split.key else "All files"
        for key, finding in self._judged(self._gate, self.whole, together=True).items():
            self.findings[key].append(BatchFinding(None, name, finding))

    def _judged(self, gate: Gate, tally: Tally, together: bool) -> dict[str, Finding]:
        overlap = together and not self._split.key
        overlap &= self._distinct_rows > OVERLAP * _distinct_rows(tally)

        def finding(test: GateTest) -> Finding:
            any_tested = together and any(one.finding.tested for one in self.findings[test.name])
            if overlap and test.is_strict and any_tested:
                measured = Measurement([], "The batches share rows, so each was judged on its own.")
            else:
                measured = (
                    test.measure_together(gate, any_tested) if together else test.measure(gate)
                )
            found = judge(gate, test, measured, tally.rows)
            plain = [problem._replace(chart=None) for problem in found.problems[CHARTED:]]
            return replace(found, problems=found.problems[:CHARTED] + plain)

        findings = {key: finding(tally.tests[key]) for key in self.findings}
        # Without `columns` to tell, the columns that may drift are taken to have done so.
        drifted = {p.columns[0] for found in findings.values() for p in found.allowed}
        if together:  # drift in some batches may be too faint in all of them, and still form groups
            drifted |= {failure.worst.columns[0] for failure in self.failures(allowed=True)}
        if drifted or "columns" not in findings:
            for key, twin in tally.without_drift.items():
                if key in findings and not findings[key].passed and finding(twin).passed:
                    told = f"Put down to drift in {listed(sorted(drifted) or gate.may_drift)}"
                    findings[key] = Finding(f"{told}, which is allowed: {findings[key].reason}")
        return findings

    def _forget_weak_groups(self) -> None:
        """Groups hold rows, so only those of the clearest batches stay."""
        found = self.findings.get(NewGroups.name, [])
        holding = [k for k, one in enumerate(found) if one.finding.search]
        failed = [k for k in holding if not found[k].finding.passed]
        failed.sort(key=lambda k: -found[k].finding.problems[0].excess)
        for k in set(holding) - set(failed[:MOST_GROUPS]):
            found[k] = found[k]._replace(finding=replace(found[k].finding, groups=[], search=None))

    def _count(self, name: str, tally: Tally) -> FileCount:
        return FileCount(name, tally.rows, tally.flagged, most_flagged(self._gate, tally.counted))

    @property
    def batches(self) -> list[Batch]:
        return [self._batches[index] for index in sorted(self._batches)]

    @property
    def files(self) -> list[FileCount]:
        pairs = zip(self._data.shards, self._files, strict=True)
        return [self._count(shard.features.name, tally) for shard, tally in pairs]

    def readings(self) -> list[dict[str, Reading]]:
        readings: list[dict[str, Reading]] = [{} for _ in self._batches]
        for one in (one for found in self.findings.values() for one in found):
            if one.batch is not None:
                readings[one.batch] |= one.finding.readings
        return readings

    def _named(self, one: BatchFinding) -> str:
        is_one = len(self._files) == 1 and len(self._batches) == 1
        return one.finding.reason if is_one else f"{one.name}: {one.finding.reason}"

    def _failed(self, test: str) -> list[BatchFinding]:
        """All the batches together are blamed only where none of them is."""
        failed = [one for one in self.findings[test] if not one.finding.passed]
        return [one for one in failed if one.batch is not None] or failed

    def reasons(self, test: str) -> list[str]:
        return [self._named(one) for one in self._failed(test)]

    def outcome(self, test: str) -> Outcome:
        if failed := self._failed(test):
            failed.sort(key=lambda one: -one.finding.problems[0].excess)
            told = [self._named(one) for one in failed[:TOLD_REASONS]]
            if lesser := sorted(failed[TOLD_REASONS:], key=lambda one: one.batch or 0):
                told.append(f"It also failed, by less, in {listed(one.name for one in lesser)}.")
            return Outcome(test, False, " ".join(told), True)
        last = self.findings[test][-1].finding
        gaps = [self._named(one) for one in self.findings[test] if not one.finding.tested]
        if gaps:
            warn(f"{test}: {gaps[0]}")
        reason = f"{last.reason} {gaps[0]}" if gaps and last.tested else last.reason
        return Outcome(test, True, reason, last.tested)

    def failures(self, allowed: bool = False) -> Iterator[Failure]:
        """Each problem once. With `allowed`, the drift that did not fail."""
        for test, every in self.findings.items():
            found: dict[str, Failure] = {}
            for batch, name, finding in every if allowed else self._failed(test):
                for problem in finding.allowed if allowed else finding.problems:
                    known = found.setdefault(problem.subject, Failure(test, problem, name, []))
                    if batch is not None and batch not in known.batches[-1:]:
                        known.batches.append(batch)
                    if batch is not None and problem.excess > known.worst.excess:
                        found[problem.subject] = known._replace(worst=problem, worst_batch=name)
            yield from found.values()

    def groups(self, most_members: int | None) -> list[Group]:
        """Those of all the rows, and those that only one batch shows clearly.

        Beyond about `most_members`, the members are a sample and the counts are estimates.
        """
        *parts, (_, _, whole) = self.findings[NewGroups.name]
        parts = [one for one in parts if one.finding.groups]
        parts.sort(key=lambda one: -one.finding.groups[0].strength)
        leading = [whole, *(one.finding for one in parts[:FOLLOWED_BATCHES])]
        searches = [finding.search for finding in leading if finding.search and finding.groups]
        sampled = any(group.size > len(group.rows) for group in whole.groups)
        if not searches or (len(self._batches) == 1 and (most_members or not sampled)):
            return whole.groups
        members = sum(group.size for group in whole.groups)
        members += sum(g.size for one in parts for g in one.finding.groups)
        share = min((most_members or members) / members, 1)
        found = followed(self._gatherer, self._data, self._engine, searches, share)
        groups = found.pop(0) if whole.groups else []
        names, sizes = self._split.names, np.array([batch.rows for batch in self.batches])
        for one in parts[FOLLOWED_BATCHES:]:
            is_own = np.arange(len(names)) == one.batch
            found.append(
                [with_counts(g, names, g.size * is_own, sizes) for g in one.finding.groups]
            )
        return merged(groups, [group for some in found for group in some])[:MOST_GROUPS]


def _distinct_rows(tally: Tally) -> float:
    """0 where they are not counted."""
    test = tally.tests.get(Duplicates.name)
    return test.distinct.estimate if isinstance(test, Duplicates) else 0
