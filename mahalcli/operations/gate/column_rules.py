"""Fails where a row breaks a rule that the settings give for a column."""

from collections import Counter
from typing import Any, Self

import numpy as np

from mahalcli.arrays import Array, as_objects
from mahalcli.errors import counted
from mahalcli.operations.gate.base import BatchRows, Gate, GateTest, Measurement, Statistic
from mahalcli.operations.gate.column_settings import ColumnRule
from mahalcli.operations.gate.figures import Axis, percent
from mahalcli.text import as_text, shortened

LONGEST_VALUE = 40
BREACHES = {
    "min": "is under its minimum of {0.min}",
    "max": "is over its maximum of {0.max}",
    "number": "is not a number",
    "allowed": "has a value that is not allowed",
    "max_missing": "is missing",
}


class ColumnRules(GateTest):
    name = title = "rules"
    sees_invalid = True

    def __init__(self, total: int | None = None) -> None:
        self.rows = 0
        self.counts: Counter[tuple[str, str]] = Counter()  # by column and kind of breach
        self.first: dict[tuple[str, str], tuple[int, str]] = {}  # its row and value

    @classmethod
    def applies(cls, gate: Gate) -> bool:
        return bool(gate.rules)

    def add(self, gate: Gate, rows: BatchRows) -> None:
        self.rows += len(rows.scores)
        for rule in gate.rules:
            values = _values(gate, rows, rule.column)
            for kind, mask in _breaches(rule, values).items():
                if len(found := np.flatnonzero(mask)):
                    value = shortened(as_text(values[found[0]]), LONGEST_VALUE)
                    self._count((rule.column, kind), len(found), (rows.scores.row[found[0]], value))

    def _count(self, key: tuple[str, str], count: int, first: tuple[int, str]) -> None:
        self.counts[key] += count
        self.first[key] = min(first, self.first.get(key, first))

    def merge(self, other: Self) -> None:
        self.rows += other.rows
        for key, count in other.counts.items():
            self._count(key, count, other.first[key])

    def measure(self, gate: Gate) -> Measurement:
        statistics = [
            self._statistic(gate, rule, kind)
            for rule in gate.rules
            for kind in BREACHES
            if getattr(rule, kind, 0) is not None
        ]
        return Measurement(statistics, f"The rules of {counted(len(gate.rules), 'column')} hold.")

    def _statistic(self, gate: Gate, rule: ColumnRule, kind: str) -> Statistic:
        count, breach = self.counts[rule.column, kind], BREACHES[kind].format(rule)
        share, most = count / max(self.rows, 1), rule.max_missing if kind == "max_missing" else 0

        def describe(*_: object) -> str:
            row, value = self.first[rule.column, kind]
            told = f"{rule.column} {breach} in {counted(count, 'row')} ({percent(share)})"
            if kind == "max_missing":
                return f"{told}, where {100 * (most or 0):g}% may be"
            return f"{told}, such as {value} in row {row - gate.first_row}"

        return Statistic(
            f"rules: {rule.column} {kind}",
            share,
            most or 0.0,
            describe,
            Axis(f"Rows where {{}} {breach}"),
            blames=(rule.column,),
            is_fixed=True,
        )


def _values(gate: Gate, rows: BatchRows, column: str) -> Array:
    """Floats for a feature that is a number, and otherwise objects."""
    if column in rows.side:
        return rows.side[column].astype(object)
    j = gate.detector.column_names.index(column)
    values: Array = rows.features[:, j]
    if gate.detector.table and gate.table.is_category[j]:
        return as_objects([rows.texts.get(code) for code in values.tolist()])
    return values if values.dtype.kind == "f" else values.astype(np.float64)


def _number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        return np.nan


def _breaches(rule: ColumnRule, values: Array) -> dict[str, Array]:
    """A mask for each kind of breach. A missing value breaks only `max_missing`."""
    allowed = rule.allowed or ()
    if values.dtype == object:
        texts = as_objects([as_text(value) for value in values])
        numbers, missing = np.array([_number(value) for value in values]), texts == ""
        # A code such as "007" matches as text, and a number such as 7 by its value.
        words = set(map(as_text, allowed))
        is_listed = np.array([text in words for text in texts], bool)
        allowed = tuple(value for value in allowed if not isinstance(value, str))
    else:
        numbers, missing, is_listed = values, np.isnan(values), np.zeros(len(values), bool)
    masks = {} if rule.max_missing is None else {"max_missing": missing}
    with np.errstate(over="ignore"):  # bounds take the column's type, so 0.1 allows a float32's
        if rule.min is not None:
            masks["min"] = numbers < numbers.dtype.type(rule.min)
        if rule.max is not None:
            masks["max"] = numbers > numbers.dtype.type(rule.max)
        if rule.allowed is not None:
            is_listed |= np.isin(numbers, np.array([*map(_number, allowed)], numbers.dtype))
            masks["allowed"] = ~is_listed & ~missing
    if rule.min is not None or rule.max is not None:
        masks["number"] = np.isnan(numbers) & ~missing
    return masks
