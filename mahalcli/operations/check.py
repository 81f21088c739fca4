"""Check: fold the tests over each batch, and pass or fail them."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Unpack

from mahalcli.engines.base import Engine
from mahalcli.engines.threads import Threads
from mahalcli.errors import ChangedSchema, MahalError, check_choice, check_share, listed, warn
from mahalcli.gate.answers import Answers, accepted_changes
from mahalcli.gate.base import Gate, GateTest
from mahalcli.gate.checks import TESTS, flagged, runnable_tests
from mahalcli.gate.column_settings import ColumnSettings, column_rules, drifting_columns
from mahalcli.gate.gathering import Gatherer
from mahalcli.gate.groups import with_ids
from mahalcli.gate.judging import ALLOWED, FAILED, WARNED, Problem
from mahalcli.gate.overview import FileCount, Overview
from mahalcli.gate.periods import as_learnt
from mahalcli.gate.result import BatchResult, CheckResult, Evidence, Failure, Outcome
from mahalcli.gate.splitting import split_rows
from mahalcli.gate.story import with_story
from mahalcli.gate.verdict import Verdict
from mahalcli.inputs.dataset import Data, Dataset
from mahalcli.inputs.id_files import Ids
from mahalcli.inputs.opening import path_arguments
from mahalcli.inputs.options import BY_FILE, BY_NOTHING
from mahalcli.model.calibration import DEFAULT_TOLERANCE
from mahalcli.model.detector import Detector
from mahalcli.operations.batch import (
    SCORE_TOO_WELL,
    Knowing,
    Names,
    Reading,
    by_of,
    check_keywords,
    open_data,
    open_ids,
    split_names,
    wanted_by,
)
from mahalcli.operations.learn import plausible_key, with_given
from mahalcli.text import EXAMPLES

MOST_MEMBERS = 20_000  # of groups that are followed through several batches


class Judging(Reading, Knowing, total=False):
    """The keywords that `check` and `monitor` share."""

    alpha: float
    tolerance: float
    max_rate: float | None
    strict: bool
    skip: Names
    max_invalid: float
    min_rows: int | None
    by: str | None
    allow_drift: Names
    columns: ColumnSettings | None  # that table of a settings file, such as {"km": {"min": 1}}
    accept: Iterable[Mapping[str, Any]]  # its [[accept]] tables
    ids_key: str | None
    keep: Names
    engine: Engine | None


class CheckOptions(Judging, total=False):
    ids: Data | None


def check(detector: Detector, features: Data, **options: Unpack[CheckOptions]) -> CheckResult:
    """Pass or fail a batch, as `mahal check` does."""
    detector.require_calibration("check")
    gate = gate_for(with_given(detector, options), options)
    try:
        return _check(gate, features, options)
    except ChangedSchema as change:
        if not change.columns or "schema" in split_names(options.get("skip", ())):
            raise
        return unreadable(gate, (path_arguments(features) or ["features"])[0], change)


def _check(gate: Gate, features: Data, options: CheckOptions) -> CheckResult:
    detector, engine = gate.detector, options.get("engine") or Threads()
    history, is_asked = detector.history, options.get("by") is not None
    by = options.get("by") or (history.by if history else None)
    check_keywords(options, CheckOptions)
    wanted = wanted_by(options, detector, by=by_of(by or BY_NOTHING, is_optional=not is_asked))
    # Splitting by a column takes a pass of its own, and so does following groups across batches.
    single_pass = not by and len(path_arguments(features) or ()) < 2
    data = open_data(features, None, options, wanted, engine, single_pass)
    row_ids, key = open_ids(options, data), plausible_key(by, data, engine)
    split = split_rows(data, by, key, engine)
    if gate.outlook:
        split = as_learnt(split, gate.outlook, data, is_asked)
    check_ruled_columns(gate, data)
    gate = replace(gate, batches=len(split.names), has_names=has_names(data))
    tests = chosen_tests(gate, split_names(options.get("skip", ())))
    verdict = Verdict(
        Gatherer([gate] * len(split.names), tests, split, wanted.keep), data, engine
    ).run()
    detector.provenance.warn_of_training_rows(data.name, verdict.matches, SCORE_TOO_WELL)
    return result_of(verdict, by if split.key or by == BY_FILE else None, data, row_ids)


def gate_for(detector: Detector, options: Mapping[str, Any]) -> Gate:
    detector.for_scoring()  # refuses a model that cannot score
    keys = "alpha", "tolerance", "max_rate", "max_invalid", "min_rows", "strict"
    columns = options.get("columns") or {}
    facts, fields = detector.encoding.facts, detector.schema.fields if detector.schema else ()
    zone = options.get("timezone") or next((f.zone for f in fields if f.role == "batch"), "")
    accepted = accepted_changes(options.get("accept", ()))
    gate = Gate(
        detector,
        answers=Answers(tuple(facts.holidays if facts else ()), accepted, zone),
        rules=column_rules(columns),
        may_drift=drifting_columns(detector, split_names(options.get("allow_drift", ())), columns),
        **{key: options[key] for key in keys if key in options},
    )
    check_share("--alpha", gate.alpha)
    if detector.calibration:
        detector.calibration.check_resolves(gate.alpha)
    check_share("--max-invalid", gate.max_invalid, closed=True)
    if (gate.min_rows or 0) < 0:
        raise MahalError(f"--min-rows {gate.min_rows} is negative.", "Give 0 or more.")
    if gate.max_rate is not None:
        check_share("--max-rate", gate.max_rate, closed=True)
        if gate.tolerance != DEFAULT_TOLERANCE:
            warn("--tolerance has no effect: --max-rate replaces it.")
    elif not 0 <= gate.tolerance < 1 - gate.alpha:
        raise MahalError(
            f"--tolerance {gate.tolerance:g} is not from 0 to 1 - alpha.", "For 2%, give 0.02."
        )
    return gate


def has_names(data: Dataset) -> bool:
    own = [shard.features.schema for shard in data.shards if shard.features.rows != 0]
    return all(
        s and not s.from_archive and not all(f.name.isdecimal() for f in s.fields) for s in own
    )


def check_ruled_columns(gate: Gate, data: Dataset) -> None:
    known = {*gate.detector.column_names, *gate.plan.by_name}
    accepted = {name for change in gate.answers.accepted for name in change.columns}
    if (
        unknown := accepted - known
    ) and gate.orphans is None:  # a database's other tables may differ
        warn(f"An [[accept]] names {listed(sorted(unknown))}, but there is no such column.")
    names = {
        name
        for rule in gate.rules
        if rule.restricts
        for name in (rule.column, rule.not_before)
        if name
    }
    for shard in (shard for shard in data.shards if shard.features.rows != 0):
        fields = shard.features.schema.fields if shard.features.schema else ()
        own = [f.name for f in fields if shard.table and f.position >= 0]
        if lacking := sorted(names - {*gate.detector.column_names, *own}):
            is_known = gate.detector.schema and lacking[0] in gate.detector.schema.by_name
            raise ChangedSchema(
                f"{shard.features.name}: has no column '{lacking[0]}', which a rule names.",
                f"Correct the rule. It has {listed(own or gate.detector.column_names, 20)}.",
                tuple(lacking) if is_known else (),
            )


def chosen_tests(gate: Gate, skip: tuple[str, ...]) -> list[GateTest]:
    for name in (*skip, *(name for rule in gate.rules for name in rule.skip)):
        check_choice("--skip", name, tuple(test.name for test in TESTS))
    has_limit = {
        "rows": gate.min_rows not in (None, 1),
        "flagged": gate.max_rate is not None or gate.tolerance != DEFAULT_TOLERANCE,
    }
    for name in filter(has_limit.get, skip):
        warn(f"The limit given for the test '{name}' has no effect, since --skip leaves it out.")
    tests, lacking = runnable_tests(gate)
    if lacking := [name for name in lacking if name not in skip]:
        warn(f"A new fit would give this old model the tests {listed(lacking, 20)}.")
    if not (tests := [test for test in tests if test.name not in skip]):
        raise MahalError("--skip leaves no test to run.", "Leave at least one.")
    return tests


def result_of(verdict: Verdict, by: str | None, data: Dataset, ids: Ids | None) -> CheckResult:
    gate, whole, files, tests = verdict.gate, verdict.whole, verdict.files, verdict.tests
    worst, groups = verdict.overview.worst_rows(files), verdict.groups(MOST_MEMBERS)
    if ids:
        groups, names = with_ids(groups, [row.row for row in worst], ids, whole.rows)
        worst = [replace(row, id=name) for row, name in zip(worst, names, strict=True)]
    evidence = Evidence(
        gate=gate,
        by=None if by == BY_NOTHING else by,
        overview=verdict.overview,
        worst=worst,
        failures=list(verdict.failures(FAILED)),
        warnings=list(verdict.failures(WARNED)),
        allowed=list(verdict.failures(ALLOWED)),
        readings=verdict.readings(),
        left_out=data.shards[0].features.left_out,
        skipped=[test.name for test in runnable_tests(gate)[0] if test not in tests],
        sample=whole.sample.rows if whole.sample else None,
        name=data.name,
    )
    most_flagged = verdict.batches[0].max_flagged
    if len(verdict.batches) > 1:
        most_flagged = flagged.most_flagged(gate, whole.counted(gate))
    result = CheckResult(
        rows=whole.rows,
        flagged=whole.flagged,
        max_flagged=most_flagged,
        invalid=whole.invalid,
        alpha=gate.alpha,
        rule=flagged.flagged_rule(gate),
        failures={test.title or test.name: verdict.reasons(test.name) for test in tests},
        files=files,
        worst=worst[:EXAMPLES],
        batches=verdict.batches,
        tests=[verdict.outcome(test.name) for test in tests],
        groups=groups,
        evidence=evidence,
    )
    return with_story(result)


def unreadable(gate: Gate, name: str, change: ChangedSchema) -> CheckResult:
    """Without one of its features no row has a score, so `schema` is the only test that runs."""
    reason, test, clause = change.args[0], TESTS[0], change.args[0].rstrip(".")
    problem = Problem("schema: features", "Features", change.columns, 1.0, clause, None, FAILED)
    failures = [Failure(test, problem, name, [0])]
    result = CheckResult(
        alpha=gate.alpha,
        rule=flagged.flagged_rule(gate),
        failures={test.name: [reason]},
        files=[FileCount(name, 0, 0, 0)],
        batches=[BatchResult(name, 0, 0, 0, [test.name], [])],
        tests=[Outcome(test.name, False, reason, tested=True)],
        evidence=Evidence(gate, None, Overview(), [], failures, [], [], [{}], (), [], None, name),
    )
    return with_story(result)
