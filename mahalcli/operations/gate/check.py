"""Check: fold the tests over each argument, and pass or fail the batch."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby

import numpy as np

from mahalcli.engines.base import Engine
from mahalcli.engines.threads import Threads
from mahalcli.errors import MahalError, check_choice, check_share, warn
from mahalcli.inputs.dataset import Data, Dataset, Shard
from mahalcli.inputs.id_files import Ids
from mahalcli.inputs.source import Request
from mahalcli.model.calibration import DEFAULT_ALPHA, DEFAULT_TOLERANCE
from mahalcli.model.detector import Detector
from mahalcli.model.provenance import Sightings
from mahalcli.operations.batch import (
    SCORE_TOO_WELL,
    Names,
    open_batch,
    open_ids,
    scoring_pass,
    side_request,
    split_names,
)
from mahalcli.operations.gate.base import Finding, GateTest, Rules, ShardTest
from mahalcli.operations.gate.changed_columns import ColumnChange
from mahalcli.operations.gate.gathering import TEST_NAMES, TESTS, Kinds, Look, Seen, look
from mahalcli.operations.gate.new_groups import Group, renumbered, with_ids
from mahalcli.operations.gate.result import (
    WORST_ROWS,
    Batch,
    CheckResult,
    Evidence,
    FileCount,
    Outcome,
    Overview,
)
from mahalcli.operations.gate.row_counts import flagged_rule

TOGETHER = "All files"
TOLD_REASONS = 3
OVERLAP = 1.1  # arguments for each distinct row, from which they are no independent samples


def check(
    detector: Detector,
    features: Data,
    *,
    alpha: float = DEFAULT_ALPHA,
    tolerance: float = DEFAULT_TOLERANCE,
    max_rate: float | None = None,
    strict: bool = False,
    skip: Names = (),
    max_invalid: float = 0.0,
    min_rows: int = 1,
    ids: Data | None = None,
    ids_key: str | None = None,
    keep: Names = (),
    features_key: str | None = None,
    delimiter: str | None = None,
    header: bool | None = None,
    engine: Engine | None = None,
) -> CheckResult:
    """Pass or fail a batch, as `mahal check` does."""
    rules = Rules(detector.for_scoring(), alpha, tolerance, max_rate, max_invalid, min_rows)
    _check_rules(rules)
    kinds = _chosen_tests(detector, strict, split_names(skip))
    limits = {
        "rows": min_rows != 1,
        "flagged": max_rate is not None or tolerance != DEFAULT_TOLERANCE,
    }
    for name in set(split_names(skip)) & {test for test, is_set in limits.items() if is_set}:
        warn(f"The limit given for the test '{name}' has no effect, since --skip leaves it out.")
    engine = engine or Threads()
    request = side_request(Request(features_key, None, delimiter, header), keep, ids, ids_key)
    data = engine.prepare(open_batch(detector, features, request))
    row_ids = open_ids(ids, ids_key, data)

    arguments = [tuple(shards) for _, shards in groupby(data.shards, lambda shard: shard.argument)]
    totals = [total for shards in arguments for total in [Dataset(shards).rows] * len(shards)]
    work, plan = partial(look, rules, kinds, totals), scoring_pass(detector, "Checking")
    verdict = _Verdict(rules, kinds, data, engine.map(work, data, plan))
    for shards in arguments:
        verdict.judge_argument(shards)
    return verdict.result(row_ids)


def _check_rules(rules: Rules) -> None:
    check_share("--alpha", rules.alpha)
    rules.calibration.check_resolves(rules.alpha)
    check_share("--max-invalid", rules.max_invalid, closed=True)
    if rules.min_rows < 0:
        raise MahalError(f"--min-rows {rules.min_rows} is negative.", "Give 0 or more.")
    if rules.max_rate is not None:
        check_share("--max-rate", rules.max_rate, closed=True)
        if rules.tolerance != DEFAULT_TOLERANCE:
            warn("--tolerance has no effect: --max-rate replaces it.")
    elif not 0 <= rules.tolerance < 1 - rules.alpha:
        raise MahalError(
            f"--tolerance {rules.tolerance:g} is not from 0 to 1 - alpha.", "For 2%, give 0.02."
        )


def _chosen_tests(detector: Detector, strict: bool, skip: tuple[str, ...]) -> Kinds:
    for name in skip:
        check_choice("--skip", name, TEST_NAMES)
    if idle := [kind.name for kind in TESTS if kind.name in skip and kind.is_strict and not strict]:
        warn(f"--skip has no effect on {', '.join(idle)}, which only --strict runs.")
    kinds = [kind for kind in TESTS if kind.name not in skip and (strict or not kind.is_strict)]
    if not kinds:
        raise MahalError("--skip leaves no test to run.", "Leave at least one.")
    if any(kind.is_strict for kind in kinds):
        detector.require_baseline("--strict")
    return kinds


class _Verdict:
    """Judges each file and argument as soon as it has been read, so that memory stays flat."""

    def __init__(self, rules: Rules, kinds: Kinds, data: Dataset, looks: Iterable[Look]) -> None:
        self._rules, self._kinds, self._data = rules, kinds, data
        self._looks = iter(looks)
        self._next = next(self._looks, None)
        self._whole, self._overview, self._sightings = Seen(kinds), Overview(), Sightings()
        self._files: list[FileCount] = []
        self._batches: list[Batch] = []
        self._distinct_rows = 0.0  # summed over the arguments
        self._findings: dict[str, list[tuple[str, Finding]]] = {kind.name: [] for kind in kinds}

    def _seen_in(self, shard: Shard) -> Iterator[Seen]:
        while (found := self._next) and found.shard == shard.index:
            self._overview.merge(found.overview)
            self._sightings = self._sightings.plus(found.sightings)
            yield found.seen
            self._next = next(self._looks, None)

    def judge_argument(self, shards: tuple[Shard, ...]) -> None:
        rules = replace(self._rules, first_row=self._whole.rows)
        name, argument = shards[0].argument, Seen(self._kinds)
        faults: dict[str, list[tuple[str, Finding]]] = {}
        for shard in shards:
            file = Seen([kind for kind in self._kinds if issubclass(kind, ShardTest)])
            for seen in self._seen_in(shard):
                file.merge(seen)
                argument.merge(seen)
            self._files.append(file.count(shard.features.name, rules))
            for key, test in file.tests.items():
                if isinstance(test, ShardTest) and (fault := test.fault(rules)):
                    faults.setdefault(key, []).append((shard.features.name, Finding(False, fault)))
        failed = []
        for key, test in argument.tests.items():
            found = faults.get(key) or [(name, test.judge(rules))]
            self._findings[key] += found
            failed += [] if found[0][1].passed else [key]
        self._batches.append(Batch(**vars(argument.count(name, rules)), failed=failed))
        self._distinct_rows += argument.distinct_rows
        if len(shards) == len(self._data.shards):
            self._whole = argument
        else:
            self._whole.merge(argument)

    def result(self, ids: Ids | None) -> CheckResult:
        rules, whole, data = self._rules, self._whole, self._data
        rules.detector.provenance.warn_of_training_rows(data.name, self._sightings, SCORE_TOO_WELL)
        if len(self._batches) > 1:
            for key, test in whole.tests.items():
                self._findings[key].append((TOGETHER, self._together(test)))
        failures = {kind.title: self._reasons(kind.name) for kind in self._kinds}
        tests = [self._outcome(kind.name, failures[kind.title]) for kind in self._kinds]
        worst, groups = self._overview.worst_rows(self._files), self._groups()
        if ids:
            groups, names = with_ids(groups, [row.row for row in worst], ids, whole.rows)
            worst = [replace(row, id=name) for row, name in zip(worst, names, strict=True)]
        skipped = [name for name in TEST_NAMES if name not in whole.tests]
        left_out, changes = data.shards[0].features.left_out, self._changes()
        evidence = Evidence(rules.detector, self._overview, worst, changes, left_out, skipped)
        total = whole.count(TOGETHER, rules)
        return CheckResult(
            whole.rows,
            total.flagged,
            total.max_flagged,
            whole.invalid,
            rules.alpha,
            flagged_rule(rules),
            failures,
            self._files,
            worst[:WORST_ROWS],
            self._batches,
            tests,
            groups,
            evidence,
        )

    def _together(self, test: GateTest) -> Finding:
        parts = [finding for _, finding in self._findings[test.name]]
        overlap = self._distinct_rows > OVERLAP * self._whole.distinct_rows
        if overlap and test.is_strict and any(part.tested for part in parts):
            return Finding(True, "The batches share rows, so each was judged on its own.")
        return test.judge_together(self._rules, parts)

    def _named(self, name: str, finding: Finding) -> str:
        return f"{name}: {finding.reason}" if len(self._files) > 1 else finding.reason

    def _reasons(self, test: str) -> list[str]:
        """The batch as a whole is blamed only where none of its parts is."""
        failed = [(name, found) for name, found in self._findings[test] if not found.passed]
        if len(failed) > 1 and len(self._batches) > 1 and not self._findings[test][-1][1].passed:
            failed.pop()
        return [self._named(*pair) for pair in failed]

    def _outcome(self, test: str, reasons: list[str]) -> Outcome:
        if reasons:
            more = len(reasons) - TOLD_REASONS
            told = reasons[:TOLD_REASONS] + [f"{more:,} more failed too."] * (more > 0)
            return Outcome(test, False, " ".join(told), True)
        last = self._findings[test][-1][1]
        gaps = [self._named(*pair) for pair in self._findings[test] if not pair[1].tested]
        if gaps:
            warn(f"{test}: {gaps[0]}")
        reason = f"{last.reason} {gaps[0]}" if gaps and last.tested else last.reason
        return Outcome(test, True, reason, last.tested)

    def _groups(self) -> list[Group]:
        """The whole batch's, and those that only one argument shows clearly."""
        found = [finding.details or [] for _, finding in self._findings.get("groups", [])]
        groups = found.pop() if found else []
        for group in (group for some in found for group in some if group.significant):
            alike = [g for g in groups if np.isin(g.members.row, group.members.row).any()]
            if not any(other.significant for other in alike):
                groups = [*(other for other in groups if other not in alike), group]
        return renumbered(groups)

    def _changes(self) -> list[ColumnChange]:
        found = (c for _, f in self._findings.get("columns", []) for c in f.details or [])
        changes: dict[str, ColumnChange] = {}
        for change in sorted(found, key=lambda change: -change.departure):
            changes.setdefault(change.name, change)
        return list(changes.values())
