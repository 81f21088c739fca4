"""Check: pass or fail a batch."""

import math
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from mahalcli.engines.base import Engine
from mahalcli.engines.threads import Threads
from mahalcli.errors import MahalError, counted
from mahalcli.gaussian.normalize import row_lengths
from mahalcli.inputs.dataset import Chunk, Data
from mahalcli.inputs.ids import Ids
from mahalcli.model.calibration import (
    DEFAULT_ALPHA,
    DEFAULT_TOLERANCE,
    Calibration,
    check_alpha,
)
from mahalcli.model.detector import Detector
from mahalcli.model.explain import reasons
from mahalcli.model.scores import for_scoring, score_chunk, scoring_pass
from mahalcli.operations.gate.encoder_faults import Signs
from mahalcli.stats.beta_binomial import most_flagged

FALSE_FAILURES = 0.01
PART_FALSE_FAILURES = 0.001  # shared by all the arguments, when there are several
WORST_ROWS = 5


@dataclass(frozen=True)
class WorstRow:
    file: str
    row: int  # across all inputs
    file_row: int
    label: Any
    score: float | None
    p_value: float | None
    reason: str
    id: Any = None


@dataclass(frozen=True)
class FileCount:
    file: str
    rows: int
    flagged: int


@dataclass(frozen=True)
class CheckResult:
    rows: int
    flagged: int
    max_flagged: int
    invalid: int
    alpha: float
    rule: str  # how `max_flagged` came about
    failures: dict[str, list[str]]  # the reasons under each test's name; empty where it passed
    files: list[FileCount]
    worst: list[WorstRow]

    @property
    def reasons(self) -> list[str]:
        return [reason for found in self.failures.values() for reason in found]

    @property
    def passed(self) -> bool:
        return not self.reasons

    def to_dict(self) -> dict[str, Any]:
        """What `mahal check --format json` prints."""
        report = {"passed": self.passed, "reasons": self.reasons, **asdict(self)}
        for row in report["worst"]:
            row["class"] = row.pop("label")
        return report


@dataclass
class _Seen:
    rows: int = 0
    flagged: int = 0
    invalid: int = 0
    signs: Signs = field(default_factory=Signs)
    worst: list[WorstRow] = field(default_factory=list)

    def merge(self, other: "_Seen") -> None:
        self.rows += other.rows
        self.flagged += other.flagged
        self.invalid += other.invalid
        self.signs.merge(other.signs)
        self.worst = sorted(self.worst + other.worst, key=_badness)[:WORST_ROWS]


def _badness(row: WorstRow) -> tuple[float, int]:
    return -math.inf if row.score is None else row.score, row.row


def _total(parts: Iterable[_Seen]) -> _Seen:
    total = _Seen()
    for part in parts:
        total.merge(part)
    return total


def _look(detector: Detector, alpha: float, chunk: Chunk) -> tuple[int, _Seen]:
    scores = score_chunk(detector, chunk, alpha)
    signs = Signs.of(scores, row_lengths(chunk.features), detector.require_calibration("check"))
    flagged = scores.select(scores.ood)
    order = np.argsort(np.where(flagged.invalid, -np.inf, flagged.score), kind="stable")
    worst = flagged.select(order[:WORST_ROWS])
    columns = worst.row, worst.label, worst.score, worst.p_value, reasons(worst)
    rows = [
        WorstRow(
            chunk.name,
            row,
            row - chunk.start + chunk.offset,
            label,
            _or_none(score),
            _or_none(p),
            why,
        )
        for row, label, score, p, why in zip(*(column.tolist() for column in columns), strict=True)
    ]
    return chunk.shard, _Seen(len(scores), len(flagged), int(scores.invalid.sum()), signs, rows)


def _or_none(value: float) -> float | None:
    return None if math.isnan(value) else value


@dataclass(frozen=True)
class _Limit:
    calibration: Calibration
    rate: float
    plain: bool

    def of(self, rows: int, false_failures: float) -> int:
        if self.plain:
            return math.floor(self.rate * rows + 1e-9)
        return most_flagged(rows, self.calibration.rows, self.rate, false_failures)

    def exceeded(self, seen: _Seen, false_failures: float) -> str | None:
        if seen.flagged <= (most := self.of(seen.rows, false_failures)):
            return None
        return (
            f"Too many rows are flagged: {seen.flagged:,} of {seen.rows:,} "
            f"({seen.flagged / seen.rows:.1%}), where {most:,} are allowed."
        )


def check(
    detector: Detector,
    features: Data,
    *,
    alpha: float = DEFAULT_ALPHA,
    tolerance: float = DEFAULT_TOLERANCE,
    max_rate: float | None = None,
    ids: Data | None = None,
    ids_key: str | None = None,
    features_key: str | None = None,
    engine: Engine | None = None,
) -> CheckResult:
    """Pass or fail a batch, as `mahal check` does."""
    check_alpha(alpha)
    calibration = detector.require_calibration("check")
    calibration.check_resolves(alpha)
    if max_rate is not None and not 0 <= max_rate <= 1:
        raise MahalError(f"--max-rate {max_rate:g} is not from 0 to 1.", "For 10%, give 0.1.")
    if max_rate is None and not 0 <= tolerance < 1 - alpha:
        raise MahalError(
            f"--tolerance {tolerance:g} is not from 0 to 1 - alpha.", "For 2%, give 0.02."
        )
    engine = engine or Threads()
    data = engine.prepare(detector.open(features, features_key))
    row_ids = None if ids is None else Ids(ids, ids_key, data.rows)

    by_shard = [_Seen() for _ in data.shards]
    work = partial(_look, for_scoring(detector), alpha)
    for shard, seen in engine.map(work, data, scoring_pass(detector, "Checking")):
        by_shard[shard].merge(seen)
    total = _total(by_shard)
    files = [(shard.features.name, by_shard[shard.index]) for shard in data.shards]
    arguments: dict[str, _Seen] = {}
    for part in data.shards:
        arguments.setdefault(part.argument, _Seen()).merge(by_shard[part.index])

    limit = _Limit(
        calibration, alpha + tolerance if max_rate is None else max_rate, max_rate is not None
    )
    rule = (
        f"alpha {alpha:g} plus tolerance {tolerance:g}, at {FALSE_FAILURES:.0%} false failures"
        if max_rate is None
        else f"--max-rate {max_rate:g}"
    )
    return CheckResult(
        total.rows,
        total.flagged,
        limit.of(total.rows, FALSE_FAILURES),
        total.invalid,
        alpha,
        rule,
        _failures(detector.settings.normalize, limit, total, list(arguments.items()), files),
        [FileCount(name, seen.rows, seen.flagged) for name, seen in files],
        _with_ids(total, row_ids),
    )


def _failures(
    normalize: bool,
    limit: _Limit,
    total: _Seen,
    arguments: list[tuple[str, _Seen]],
    files: list[tuple[str, _Seen]],
) -> dict[str, list[str]]:
    """Judge the whole batch, and also its parts, so that a bad file cannot hide among good ones.

    Shards are often sorted by class, so tests that assume a random sample stop at the arguments.
    """

    def named(parts: list[tuple[str, _Seen]], test: Callable[[_Seen], str | None]) -> list[str]:
        found = [(name, test(seen)) for name, seen in parts]
        return [
            f"{name}: {reason}" if len(files) > 1 else reason for name, reason in found if reason
        ]

    def invalid(seen: _Seen) -> str | None:
        reason = f"{counted(seen.invalid, 'invalid row')} with NaN or infinity."
        return reason if seen.invalid else None

    def broken(seen: _Seen) -> str | None:
        return seen.signs.broken_encoder(limit.calibration, normalize)

    whole = [("All files" if len(arguments) > 1 else arguments[0][0], total)]
    too_many = named(whole, partial(limit.exceeded, false_failures=FALSE_FAILURES))
    if len(arguments) > 1:
        each = PART_FALSE_FAILURES / len(arguments)
        too_many += named(arguments, partial(limit.exceeded, false_failures=each))
    return {
        "not empty": named(arguments, lambda seen: None if seen.rows else "The batch is empty."),
        "valid rows": named(files, invalid),
        "flagged rows": too_many,
        "plausible encoder": named(files, broken)
        or named(whole, broken)
        or named(arguments, lambda seen: seen.signs.too_close(limit.calibration, normalize)),
    }


def _with_ids(total: _Seen, ids: Ids | None) -> list[WorstRow]:
    if ids is None:
        return total.worst
    found = ids.at(np.array([row.row for row in total.worst], int), total.rows)
    return [replace(row, id=name) for row, name in zip(total.worst, found, strict=True)]
