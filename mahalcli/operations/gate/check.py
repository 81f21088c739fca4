"""Check: fold the tests over each batch, and pass or fail them."""

from dataclasses import replace
from typing import Unpack

from mahalcli.engines.base import Engine
from mahalcli.engines.threads import Threads
from mahalcli.errors import MahalError, check_choice, check_share, warn
from mahalcli.inputs.dataset import Data, Dataset
from mahalcli.inputs.id_files import Ids
from mahalcli.model.calibration import DEFAULT_ALPHA, DEFAULT_TOLERANCE
from mahalcli.model.detector import Detector
from mahalcli.operations.batch import (
    SCORE_TOO_WELL,
    Names,
    Reading,
    open_batch,
    open_ids,
    request_for,
    side_request,
    split_names,
)
from mahalcli.operations.gate.base import Gate, Tests
from mahalcli.operations.gate.column_settings import ColumnSettings, column_rules, drifting_columns
from mahalcli.operations.gate.duplicates import Duplicates
from mahalcli.operations.gate.gathering import TEST_NAMES, TESTS, Gatherer
from mahalcli.operations.gate.groups import with_ids
from mahalcli.operations.gate.new_groups import NewGroups
from mahalcli.operations.gate.result import WORST_ROWS, CheckResult, Evidence
from mahalcli.operations.gate.row_counts import flagged_rule, most_flagged
from mahalcli.operations.gate.splitting import by_request, split_rows
from mahalcli.operations.gate.verdict import Verdict

MOST_MEMBERS = 20_000  # of groups that are followed through several batches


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
    min_rows: int | None = None,
    by: str | None = None,
    allow_drift: Names = (),
    columns: ColumnSettings | None = None,
    ids: Data | None = None,
    ids_key: str | None = None,
    keep: Names = (),
    engine: Engine | None = None,
    **reading: Unpack[Reading],
) -> CheckResult:
    """Pass or fail a batch, as `mahal check` does.

    `columns` is that table of a settings file, such as {"distance": {"min": 1}}.
    """
    detector.for_scoring()  # refuses a model that cannot score
    gate = Gate(detector, alpha, tolerance, max_rate, max_invalid, min_rows)
    gate = replace(
        gate,
        rules=column_rules(columns or {}),
        may_drift=drifting_columns(detector, split_names(allow_drift), columns or {}),
        usual_rows=detector.history.usual_rows if detector.history else None,
    )
    _check_limits(gate)
    tests = _chosen_tests(gate, strict, split_names(skip))
    engine = engine or Threads()
    asked = side_request(request_for(reading), keep, ids, ids_key)
    ruled = [rule.column for rule in gate.rules if rule.column not in detector.column_names]
    request = by_request(asked._replace(keep=split_names([*asked.keep, *ruled])), by)
    # Splitting by a column takes a pass of its own, and so does following groups across batches.
    are_several = isinstance(features, list | tuple) and len(features) > 1
    single_pass = by is None and not (strict and are_several)
    data = engine.prepare(open_batch(detector, features, request, single_pass=single_pass))
    row_ids = open_ids(ids, ids_key, data)
    # Repeated rows also show where batches overlap, whether or not they are a test.
    gathered = tests + [Duplicates] * (any(t.is_strict for t in tests) and Duplicates not in tests)
    hidden = tuple(name for name in request.keep if name not in asked.keep)
    gatherer = Gatherer(gate, gathered, split_rows(data, by, engine), hidden)
    verdict = Verdict(gatherer, [test.name for test in tests], data, engine).reach()
    detector.provenance.warn_of_training_rows(data.name, verdict.matches, SCORE_TOO_WELL)
    return _result(gate, by, tests, verdict, data, row_ids)


def _check_limits(gate: Gate) -> None:
    check_share("--alpha", gate.alpha)
    gate.calibration.check_resolves(gate.alpha)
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


def _chosen_tests(gate: Gate, strict: bool, skip: tuple[str, ...]) -> Tests:
    for name in skip:
        check_choice("--skip", name, TEST_NAMES)
    if idle := [test.name for test in TESTS if test.name in skip and test.is_strict and not strict]:
        warn(f"--skip has no effect on {', '.join(idle)}, which only --strict runs.")
    has_limit = {
        "rows": gate.min_rows not in (None, 1),
        "flagged": gate.max_rate is not None or gate.tolerance != DEFAULT_TOLERANCE,
    }
    for name in filter(has_limit.get, skip):
        warn(f"The limit given for the test '{name}' has no effect, since --skip leaves it out.")
    tests = [test for test in TESTS if test.name not in skip and test.applies(gate)]
    if not (tests := [test for test in tests if strict or not test.is_strict]):
        raise MahalError("--skip leaves no test to run.", "Leave at least one.")
    if any(test.is_strict for test in tests):
        gate.detector.require_baseline("--strict")
    return tests


def _result(
    gate: Gate, by: str | None, tests: Tests, verdict: Verdict, data: Dataset, ids: Ids | None
) -> CheckResult:
    whole, files = verdict.whole, verdict.files
    worst = verdict.overview.worst_rows(files)
    groups = verdict.groups(MOST_MEMBERS) if NewGroups in tests else []
    if ids:
        groups, names = with_ids(groups, [row.row for row in worst], ids, whole.rows)
        worst = [replace(row, id=name) for row, name in zip(worst, names, strict=True)]
    evidence = Evidence(
        gate,
        by,
        verdict.overview,
        worst,
        list(verdict.failures()),
        list(verdict.failures(allowed=True)),
        verdict.readings(),
        data.shards[0].features.left_out,
        [test.name for test in TESTS if test not in tests and test.applies(gate)],
    )
    return CheckResult(
        whole.rows,
        whole.flagged,
        most_flagged(gate, whole.counted),
        whole.invalid,
        gate.alpha,
        flagged_rule(gate),
        {test.title: verdict.reasons(test.name) for test in tests},
        files,
        worst[:WORST_ROWS],
        verdict.batches,
        [verdict.outcome(test.name) for test in tests],
        groups,
        evidence,
    )
