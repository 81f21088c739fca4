"""The tests that count rows: enough of them, few invalid, and few flagged."""

import math
from collections import Counter
from functools import partial
from typing import Self

import numpy as np

from mahalcli.arrays import Array
from mahalcli.errors import counted, listed
from mahalcli.model.cells import blame
from mahalcli.model.history import BATCH_SIZE
from mahalcli.operations.gate.base import (
    BatchRows,
    Gate,
    GateTest,
    Measurement,
    Statistic,
    fault,
    untested,
)
from mahalcli.operations.gate.figures import Axis
from mahalcli.stats.beta_binomial import most_by_chance
from mahalcli.stats.sampling import Sample

FALSE_FAILURES = 0.01
HARMLESS_SIZES = 0.75, 1.5  # times the usual rows of a batch, however steady past batches were
SIZE_DEVIATIONS = 3.5  # of a Poisson count, on top of that
# Past batches are measured at each of these, since `fit` cannot know the alpha of a later check.
ALPHAS = np.array([0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5])
NAMED_COLUMNS = 5
BLAMED_ROWS = 200


def _count_text(rows: float) -> str:
    return f"{rows:,.0f}"


def _from_logarithm(values: Array) -> Array:
    rows: Array = np.exp(np.abs(values))
    return rows


class EnoughRows(GateTest):
    name, title = "rows", "not empty"
    rows = 0

    def add(self, gate: Gate, rows: BatchRows) -> None:
        self.rows += len(rows.scores)

    def merge(self, other: Self) -> None:
        self.rows += other.rows

    def measure(self, gate: Gate) -> Measurement:
        found = self.measure_together(gate, True)
        if found.statistics or not (gate.usual_rows and self.rows):
            return found
        history, has = gate.detector.history, f"The batch has {counted(self.rows, 'row')}"
        hint = f". The model learnt from batches of --by {history.by}" if history else ""
        if self.rows < 3 * gate.usual_rows:
            hint = ""
        noise, size = SIZE_DEVIATIONS / math.sqrt(gate.usual_rows), math.log(self.rows)
        least, most = (math.log(factor * gate.usual_rows) for factor in HARMLESS_SIZES)
        axis = Axis("Rows", _count_text, _from_logarithm)
        fewer = Statistic(
            f"{BATCH_SIZE} fewer", -size, noise / 2 - least, lambda _, usual: has + usual, axis
        )
        more = Statistic(
            f"{BATCH_SIZE} more", size, most + noise, lambda _, usual: has + usual + hint, axis
        )
        # --min-rows replaces the lower limit.
        return Measurement([fewer, more] if gate.min_rows is None else [more], found.all_well)

    def measure_together(self, gate: Gate, any_tested: bool) -> Measurement:
        has = f"The batch has {counted(self.rows, 'valid row' if gate.max_invalid else 'row')}"
        if self.rows >= (least := 1 if gate.min_rows is None else gate.min_rows):
            return Measurement([], f"{has}.")
        clause = f"{has}, but needs {least:,}"
        is_empty = not (self.rows or gate.max_invalid)
        return Measurement([fault("rows: least", "The batch is empty" if is_empty else clause)], "")


class ValidRows(GateTest):
    name, title = "invalid", "valid rows"
    sees_invalid = True
    rows = invalid = 0
    by_column: Array | int = 0

    def add(self, gate: Gate, rows: BatchRows) -> None:
        self.rows += len(rows.scores)
        if (invalid := rows.scores.invalid).any():
            self.invalid += int(invalid.sum())
            cells = rows.features[invalid]
            is_bad = np.isinf(cells) if gate.detector.table else ~np.isfinite(cells)
            self.by_column = self.by_column + is_bad.sum(axis=0)

    def merge(self, other: Self) -> None:
        self.rows, self.invalid = self.rows + other.rows, self.invalid + other.invalid
        self.by_column = self.by_column + other.by_column

    def measure(self, gate: Gate) -> Measurement:
        what = "infinity" if gate.detector.table else "NaN or infinity"
        clause, odd = f"No row holds {what}", list[str]()
        most = math.floor(gate.max_invalid * self.rows + 1e-9)
        if self.invalid:
            counts, names = np.asarray(self.by_column), gate.detector.column_names
            # Rows that are missing altogether count in every column, and single none out.
            odd = [names[j] for j in np.argsort(-counts, kind="stable") if counts[j] > counts.min()]
            where = [f"column{'s' * (len(odd) > 1)} {listed(odd, NAMED_COLUMNS)}"] * bool(odd)
            where += ["every column"] * bool(counts.min())
            allowed = f"; {most:,} are allowed" if gate.max_invalid else ""
            clause = (
                f"{counted(self.invalid, 'invalid row')} with {what} in "
                f"{' or in '.join(where)}{allowed}"
            )
        share = Statistic(
            "invalid: share",
            self.invalid / max(self.rows, 1),
            most / max(self.rows, 1),
            lambda *_: clause,
            Axis(f"Rows with {what}"),
            blames=tuple(odd[:NAMED_COLUMNS]),
            is_fixed=True,
        )
        return Measurement([share], f"{clause}.")

    def measure_shard(self, gate: Gate) -> Measurement:
        return untested("some are allowed") if gate.max_invalid else self.measure(gate)


def _flagged_name(alpha: float) -> str:
    return f"flagged: per alpha, near {ALPHAS[np.abs(np.log(ALPHAS / alpha)).argmin()]:g}"


def _most_by_chance(gate: Gate, rows: int, alpha: float) -> int:
    return most_by_chance(rows, gate.calibration.rows, alpha + gate.tolerance, FALSE_FAILURES)


def most_flagged(gate: Gate, rows: int) -> int:
    if gate.max_rate is not None:
        return math.floor(gate.max_rate * rows + 1e-9)
    expected = max(rows, 1) * gate.alpha
    chance = np.array([_most_by_chance(gate, rows, gate.alpha) / expected])
    limit = gate.limits(_flagged_name(gate.alpha), chance, rows)[0]
    return min(math.floor(limit * expected + 1e-6), rows)


def flagged_rule(gate: Gate) -> str:
    if gate.max_rate is not None:
        return f"--max-rate {gate.max_rate:g}"
    history = gate.detector.history
    learnt = f", widened by {history.batches:,} past batches" if history else ""
    return (
        f"alpha {gate.alpha:g} plus tolerance {gate.tolerance:g}, at {FALSE_FAILURES:.0%} false "
        f"failures{learnt if history and history.exceeds_chance else ''}"
    )


class FlaggedShare(GateTest):
    name, title = "flagged", "flagged rows"
    rows = flagged = 0
    at_alphas: Array | int = 0

    def __init__(self, total: int | None = None) -> None:
        self.sample = Sample(BLAMED_ROWS)  # of a table's flagged rows

    def add(self, gate: Gate, rows: BatchRows) -> None:
        self.rows += len(rows.scores)
        self.flagged += int(rows.scores.flagged.sum())
        if gate.is_learning:
            self.at_alphas = self.at_alphas + (rows.scores.p_value[:, None] <= ALPHAS).sum(axis=0)
        elif gate.detector.table:
            flagged = rows.scores.flagged
            self.sample.add(rows.scores.row[flagged], rows.features[flagged])

    def merge(self, other: Self) -> None:
        self.rows, self.flagged = self.rows + other.rows, self.flagged + other.flagged
        self.at_alphas = self.at_alphas + other.at_alphas
        self.sample.merge(other.sample)

    def _main_column(self, gate: Gate) -> tuple[str, ...]:
        """Of a table, if one is blamed for many of the flagged rows."""
        if not (sampled := self.sample.columns()):
            return ()
        cells = blame(gate.detector, sampled[1], {}, False).cell
        return tuple(name for name, n in Counter(cells).most_common(1) if 3 * n > len(cells))

    def measure(self, gate: Gate) -> Measurement:
        most = most_flagged(gate, self.rows)
        blames = self._main_column(gate) if self.flagged > most else ()
        mostly = "".join(f". The cell to blame is most often {name}" for name in blames)

        def told(usual: str) -> str:
            return (
                f"rows are flagged: {self.flagged:,} of {self.rows:,} "
                f"({self.flagged / max(self.rows, 1):.1%}{usual}), where {most:,} are allowed"
            )

        counts = [(gate.alpha, self.flagged, most)]
        if gate.is_learning:
            pairs = zip(ALPHAS, np.broadcast_to(self.at_alphas, ALPHAS.shape), strict=True)
            counts = [(a, count, _most_by_chance(gate, self.rows, a)) for a, count in pairs]
        statistics = [
            Statistic(
                _flagged_name(alpha),
                float(count / max(self.rows, 1) / alpha),
                limit / max(self.rows, 1) / alpha,
                lambda _, usual: f"Too many {told(usual)}{mostly}",
                Axis("Rows that are flagged as strange", figure=partial(np.multiply, alpha)),
                blames=blames,
                is_fixed=not gate.is_learning,  # `most_flagged` has widened it already
            )
            for alpha, count, limit in counts
        ]
        return Measurement(statistics, f"Few enough {told('')}.")
