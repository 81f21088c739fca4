"""Judging each batch as soon as it has been read, so that memory stays flat, and then all."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from mahalcli.engines.base import Engine
from mahalcli.errors import listed
from mahalcli.gate.base import Batch, Counts, Gate, GateTest, Measurement, untested
from mahalcli.gate.checks import flagged, repeated
from mahalcli.gate.drift import without_drift
from mahalcli.gate.gathering import ChunkTally, Gatherer, Tally
from mahalcli.gate.groups import Group
from mahalcli.gate.judging import ALLOWED, FAILED, WARNED, Figures, Finding, judge
from mahalcli.gate.overview import FileCount, Overview
from mahalcli.gate.profile import ALL_COLUMNS, SKETCHED, BatchProfile, measured
from mahalcli.gate.result import BatchResult, Failure, Outcome
from mahalcli.gate.series import metric_statistics
from mahalcli.gate.splitting import NO_VALUE
from mahalcli.gate.timeline import followed, merged, with_counts
from mahalcli.inputs.dataset import Dataset
from mahalcli.model.provenance import TrainingMatches
from mahalcli.model.search import MOST_GROUPS
from mahalcli.stats.calendar import period_of

OVERLAP = 0.1  # of the distinct rows, that are in several batches where those overlap
FOLLOWED_BATCHES = 4  # whose groups are looked for in all the other batches too


class BatchFinding(NamedTuple):
    batch: int | None  # None for all of them together
    name: str  # of the batch, or of the file to blame
    finding: Finding


def batch_of(gatherer: Gatherer, gate: Gate, name: str, tally: Tally, data: Dataset) -> Batch:
    sample = tally.sample.rows if tally.sample else gatherer.scored(gate, data.empty_chunk())
    profile = tally.profile or BatchProfile.empty(gate.plan)
    metrics = measured(gate.plan, profile, gate.seen) if gatherer.profiles else {}
    coverage = gatherer.split.coverage.get(name, 1.0)
    return Batch(name, tally.counted(gate), sample, profile, metrics, coverage=coverage)


NO_PAST = "there is nothing to compare"


def measurement(gate: Gate, test: GateTest, counts: Counts, batch: Batch) -> Measurement:
    """The test's own statistics if the model allows them, and then those of its metrics."""
    can_run = not test.needs or test.needs in gate.abilities
    own = test.measure(gate, counts, batch) if can_run else Measurement([], test.all_well, False)
    if not (more := metric_statistics(gate, test.name, batch)):
        is_plain = own.tested or own.all_well.startswith("Not tested")
        return own if is_plain else untested(NO_PAST)
    all_well = own.all_well if own.tested else test.all_well
    return replace(own, statistics=own.statistics + more, all_well=all_well, tested=True)


class Verdict:
    def __init__(self, gatherer: Gatherer, data: Dataset, engine: Engine) -> None:
        self._gatherer, self._data, self._engine = gatherer, data, engine
        self._split, self.gate, self.tests = gatherer.split, gatherer.gates[-1], gatherer.tests
        self._has_one_model = all(gate is self.gate for gate in gatherer.gates)
        self.whole, self.overview, self.matches = Tally(), Overview(), TrainingMatches()
        self.findings: dict[str, list[BatchFinding]] = {test.name: [] for test in self.tests}
        self._batches: dict[int, BatchResult] = {}
        self._files = [Tally() for _ in data.shards]
        self._fingerprints: dict[int, str] = {}
        self._distinct_rows = 0.0  # summed over the batches

    def run(self) -> Self:
        """Read all the rows, and judge each batch and then all together."""
        for read in self._gatherer.tallies(self._data, self._engine):
            if isinstance(read, ChunkTally):
                self.overview.merge(read.overview)
                self.matches = self.matches.plus(read.matches)
                for shard, tally in read.shards.items():
                    self._files[shard].add(tally)
            else:
                self._judge_batch(*read)
        for found in self.findings.values():
            found.sort(key=lambda one: one.batch or 0)
        if (len(self._batches) > 1 or self._split.names == [NO_VALUE]) and self._has_one_model:
            self._judge_together()
        return self

    def _judge_batch(self, index: int, tally: Tally) -> None:
        name = self._split.names[index]
        of_shard = self._split.of_shard
        gate = self._gatherer.gates[index]
        batch = batch_of(self._gatherer, gate, name, tally, self._data)
        batch = batch._replace(
            first_row=self.whole.rows if of_shard else 0, earlier=self._fingerprints
        )
        tests = self.tests
        if name == NO_VALUE:
            tests = [test for test in tests if test.judges_rows]
        elif not tally.rows and period_of(name):  # which should have had rows
            tests = [test for test in tests if test.name == "times"]
        findings = self._judged(gate, tests, tally, batch)
        shards = [s for s in self._data.shards if of_shard and of_shard[s.index] == index]
        failed, warned = [], []
        for test in tests:
            faults = []
            for shard in shards:
                if counts := self._files[shard.index].counts.get(test.name):
                    own = judge(gate, test, test.measure_shard(gate, counts, batch), batch)
                    if not own.passed:
                        faults.append(BatchFinding(index, shard.features.name, own))
            self.findings[test.name] += faults or [BatchFinding(index, name, findings[test.name])]
            if faults or not findings[test.name].passed:
                failed.append(test.name)
            elif findings[test.name].at(WARNED):
                warned.append(test.name)
        self._batches[index] = BatchResult(
            **vars(self._count(gate, name, tally)), failed=failed, warned=warned
        )
        self._fingerprints.setdefault(repeated.fingerprint(tally.counts.get("repeated", {})), name)
        self._distinct_rows += _distinct_rows(tally)
        self.whole.add(
            tally if self._has_one_model else replace(tally, counts={}, sample=None, profile=None)
        )
        if len(self._split.names) > 1:
            self._forget_weak_groups()

    def _judge_together(self) -> None:
        name = "All batches" if self._split.key else "All files"
        batch = batch_of(self._gatherer, self.gate, name, self.whole, self._data)
        batch = batch._replace(coverage=None)
        share_rows = self._distinct_rows > (1 + OVERLAP) * _distinct_rows(self.whole)
        overlap = share_rows and not self._split.key
        tested = {
            test
            for test in self.tests
            if any(one.finding.tested for one in self.findings[test.name])
        }
        for is_tested in True, False:
            tests = [test for test in self.tests if (test in tested) == is_tested]
            # To a test that no single batch could run, all the rows are one ordinary batch.
            found = self._judged(self.gate, tests, self.whole, batch._replace(is_whole=is_tested))
            for test in tests:
                if overlap and is_tested and test.needs != "calibration" and not test.judges_rows:
                    found[test.name] = Finding(
                        "The batches share rows, so each was judged on its own."
                    )
                self.findings[test.name].append(BatchFinding(None, name, found[test.name]))

    def _judged(
        self, gate: Gate, tests: list[GateTest], tally: Tally, batch: Batch
    ) -> dict[str, Finding]:
        def finding(test: GateTest, tally: Tally, batch: Batch) -> Finding:
            found = measurement(gate, test, tally.counts.get(test.name, {}), batch)
            return judge(gate, test, found, batch)

        findings = {test.name: finding(test, tally, batch) for test in tests}
        drifted = {p.columns[0] for found in findings.values() for p in found.at(ALLOWED)}
        if batch.is_whole:  # drift in some batches may be too faint in all, and still form groups
            drifted |= {failure.worst.columns[0] for failure in self.failures(ALLOWED)}
        if "columns" not in self.findings:  # without it to tell, they are taken to have drifted
            drifted = set(gate.may_drift)
        drifted &= set(gate.detector.column_names)
        suspects = [t for t in tests if t.follows_drift and findings[t.name].problems]
        if drifted and suspects and batch.sample.count:
            steady = without_drift(gate, batch.sample, drifted)
            twin = Tally.of(gate, suspects, steady)
            as_usual = batch._replace(rows=steady.count, sample=steady)
            for test in suspects:
                if not finding(test, twin, as_usual).problems:
                    told = f"Put down to drift in {listed(sorted(drifted))}, which is allowed"
                    findings[test.name] = Finding(f"{told}: {findings[test.name].reason}")
        return findings

    def _forget_weak_groups(self) -> None:
        """Groups hold rows, so only those of the clearest batches stay."""
        found = self.findings.get("groups", [])
        holding = [k for k, one in enumerate(found) if one.finding.search]
        clear = [k for k in holding if found[k].finding.problems]
        clear.sort(key=lambda k: -found[k].finding.problems[0].excess)
        for k in set(holding) - set(clear[:MOST_GROUPS]):
            found[k] = found[k]._replace(finding=replace(found[k].finding, groups=[], search=None))

    def _count(self, gate: Gate, name: str, tally: Tally) -> FileCount:
        return FileCount(
            name, tally.rows, tally.flagged, flagged.most_flagged(gate, tally.counted(gate), name)
        )

    @property
    def batches(self) -> list[BatchResult]:
        return [self._batches[index] for index in sorted(self._batches)]

    @property
    def files(self) -> list[FileCount]:
        pairs = zip(self._data.shards, self._files, strict=True)
        return [self._count(self.gate, shard.features.name, tally) for shard, tally in pairs]

    def readings(self) -> list[dict[str, Figures]]:
        readings: list[dict[str, Figures]] = [{} for _ in self._batches]
        for one in (one for found in self.findings.values() for one in found):
            if one.batch is not None:
                readings[one.batch] |= one.finding.readings
        return readings

    def _named(self, one: BatchFinding) -> str:
        is_one = len(self._files) == 1 and len(self._batches) == 1
        return one.finding.reason if is_one else f"{one.name}: {one.finding.reason}"

    def _at(self, test: str, level: str) -> list[BatchFinding]:
        """All the batches together are blamed only where none of them is."""
        found = [one for one in self.findings[test] if one.finding.at(level)]
        return [one for one in found if one.batch is not None] or found

    def reasons(self, test: str) -> list[str]:
        return [self._named(one) for one in self._at(test, FAILED)]

    def outcome(self, test: str) -> Outcome:
        failed = self._at(test, FAILED)
        if found := failed or self._at(test, WARNED):
            found.sort(key=lambda one: -one.finding.problems[0].excess)
            told = [self._named(found[0])]
            if lesser := sorted(found[1:], key=lambda one: one.batch or 0):
                told.append(f"Also in {listed(one.name for one in lesser)}.")
            return Outcome(test, not failed, " ".join(told), tested=True, warned=not failed)
        if not self.findings[test]:
            return Outcome(test, True, "Not tested: there are no rows.", tested=False)
        last = self.findings[test][-1].finding
        gaps = [self._named(one) for one in self.findings[test] if not one.finding.tested]
        reason = f"{last.reason} {gaps[0]}" if gaps and last.tested else last.reason
        return Outcome(test, True, reason, last.tested)

    def failures(self, level: str) -> Iterator[Failure]:
        """Each problem once."""
        for test in self.tests:
            found: dict[str, Failure] = {}
            for batch, name, finding in self._at(test.name, level):
                for problem in finding.at(level):
                    known = found.setdefault(
                        problem.subject, Failure(test, problem, name, [], problem.since)
                    )
                    if batch is not None and batch not in known.batches[-1:]:
                        known.batches.append(batch)
                    worst = known.worst
                    if (problem.is_diagnosed, problem.excess) > (worst.is_diagnosed, worst.excess):
                        found[problem.subject] = known._replace(worst=problem, worst_batch=name)
            yield from found.values()

    def groups(self, most_members: int | None) -> list[Group]:
        """Gives the groups of all the rows, and those that only one batch shows clearly.

        Beyond about `most_members`, the members are a sample and the counts are estimates.
        """
        parts, whole = list(self.findings.get("groups", ())), Finding("")
        if parts and (len(self._batches) == 1 or parts[-1].batch is None):
            whole = parts.pop().finding
        parts = [one for one in parts if one.finding.groups]
        parts.sort(key=lambda one: -one.finding.groups[0].strength)
        leading = [whole, *(one.finding for one in parts[:FOLLOWED_BATCHES])]
        searches = [finding.search for finding in leading if finding.search and finding.groups]
        sampled = any(group.size > len(group.rows) for group in whole.groups)
        if not searches or (len(self._batches) == 1 and (most_members or not sampled)):
            return whole.groups
        members = sum(
            g.size for finding in (whole, *(one.finding for one in parts)) for g in finding.groups
        )
        share = min((most_members or members) / members, 1)
        found = followed(self._gatherer, self._data, self._engine, searches, share)
        overall = found.pop(0) if whole.groups else []
        names, sizes = self._split.names, np.array([batch.rows for batch in self.batches])
        for one in parts[FOLLOWED_BATCHES:]:
            is_own = np.arange(len(names)) == one.batch
            found.append(
                [with_counts(g, names, g.size * is_own, sizes) for g in one.finding.groups]
            )
        return merged(overall, [group for some in found for group in some])[:MOST_GROUPS]


def _distinct_rows(tally: Tally) -> float:
    distinct = tally.profile and tally.profile.sketches.get(ALL_COLUMNS)
    return distinct.estimate(SKETCHED) if distinct else 0
