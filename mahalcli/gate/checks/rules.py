"""Fails where a row breaks a rule that the settings give for a column."""

import re
from typing import Any

import numpy as np

from mahalcli.arrays import Array
from mahalcli.errors import counted
from mahalcli.gate.base import Batch, Counts, Gate, GateTest, Least, Measurement, Statistic, fault
from mahalcli.gate.column_settings import ColumnRule
from mahalcli.gate.figures import Axis, percent
from mahalcli.gate.rows import BatchRows
from mahalcli.stats.calendar import cell_text
from mahalcli.stats.repeats import exact_hashes
from mahalcli.text import LONGEST_VALUE, as_text, shortened

BREACHES = {
    "min": "is under its minimum of {0.min}",
    "max": "is over its maximum of {0.max}",
    "number": "cannot be compared with its limits",
    "allowed": "has a value that is not allowed",
    "pattern": "does not match its pattern",
    "not_before": "is before {0.not_before}",
    "max_missing": "is missing",
}


def _number(value: Any) -> float:
    try:
        return float({"true": 1, "false": 0}.get(value, value))
    except (TypeError, ValueError):
        return np.nan


class _Column:
    """A column's cells, both as numbers and as texts."""

    def __init__(self, rows: BatchRows, name: str, gate: Gate) -> None:
        if (values := rows.column(name)) is None:  # of an array, or one of an embedding's
            self.numbers = rows.features[:, gate.detector.column_names.index(name)]
            distinct, codes = np.unique(self.numbers, return_inverse=True)
            self.is_missing = np.isnan(self.numbers)
            self.codes, self.texts = codes, [cell_text(cell, False) for cell in distinct.tolist()]
            self.identities = exact_hashes(self.numbers[:, None])
            return
        (self.codes, texts), self.is_missing = values.coded(), values.gaps
        self.texts, self.identities = [*texts, "a value of another type"], values.hashes
        self.numbers = self.each(_number) if values.kind == "text" else values.numbers

    def each(self, function: Any) -> Array:
        return np.asarray(np.array([function(text) for text in self.texts])[self.codes])


def _breaches(rule: ColumnRule, column: _Column, earlier: _Column | None) -> dict[str, Array]:
    """A mask for each kind of breach. A missing value breaks only `max_missing`."""
    numbers, is_there = column.numbers, ~column.is_missing
    masks = {} if rule.max_missing is None else {"max_missing": column.is_missing}
    with np.errstate(over="ignore"):  # bounds take the column's type, so 0.1 allows a float32's
        for kind, compare in ("min", np.less), ("max", np.greater):
            if (bound := rule.bound(kind)) is not None:
                masks[kind] = compare(numbers, numbers.dtype.type(bound)) & np.isfinite(numbers)
                masks["number"] = ~np.isfinite(numbers) & is_there
        if rule.allowed is not None:
            # A code such as "007" matches as text, and a number such as 7 by its value.
            values = np.array(
                [_number(v) for v in rule.allowed if not isinstance(v, str)], numbers.dtype
            )
            is_listed = column.each(set(map(as_text, rule.allowed)).__contains__)
            masks["allowed"] = ~(is_listed | np.isin(numbers, values)) & is_there
    if rule.pattern is not None:
        matches = re.compile(rule.pattern).fullmatch
        masks["pattern"] = column.each(lambda text: not matches(text)) & is_there
    if earlier is not None:
        masks["not_before"] = numbers < earlier.numbers
    return masks


class Rules(GateTest):
    name, topic = "rules", "Rules"
    sees_invalid = judges_rows = True

    def applies(self, gate: Gate) -> bool:
        return any(rule.restricts for rule in gate.rules)

    def gather(self, gate: Gate, rows: BatchRows) -> Counts:
        counts: Counts = {"rows": rows.count}
        for rule in (rule for rule in gate.rules if rule.restricts and rows.count):
            column = _Column(rows, rule.column, gate)
            earlier = _Column(rows, rule.not_before, gate) if rule.not_before else None
            if rule.unique:  # exact, at 8 bytes a row
                counts[rule.column, "values"] = [column.identities[~column.is_missing]]
            for kind, mask in _breaches(rule, column, earlier).items():
                if len(found := np.flatnonzero(mask)):
                    value = shortened(column.texts[column.codes[found[0]]], LONGEST_VALUE)
                    counts[rule.column, kind] = len(found)
                    counts[rule.column, kind, "first"] = Least((rows.scores.row[found[0]], value))
        return counts

    def measure(self, gate: Gate, counts: Counts, batch: Batch) -> Measurement:
        rules, statistics = [rule for rule in gate.rules if rule.restricts], []
        for rule in rules:
            kinds = [kind for kind in BREACHES if getattr(rule, kind, 0) is not None]
            statistics += [_statistic(rule, kind, counts, batch) for kind in kinds]
            values = np.concatenate(counts.get((rule.column, "values"), [[]]))
            if not batch.is_whole and (repeats := len(values) - len(np.unique(values))):
                clause = f"{rule.column} is not unique: it repeats in {counted(repeats, 'row')}"
                statistics.append(fault(f"rules: {rule.column} unique", clause, rule.column))
            statistics += _references(gate, rule, batch) if rule.references else []
        return Measurement(statistics, f"The rules of {counted(len(rules), 'column')} hold.")


def _references(gate: Gate, rule: ColumnRule, batch: Batch) -> list[Statistic]:
    name, column = f"rules: {rule.column} references", rule.column
    if gate.orphans is None:
        clause = f"The references of {column} were not counted, which takes `monitor` on a database"
        return [fault(name, clause, column, warning_margin=np.inf)]
    if (batch.name, column) not in gate.orphans:
        return []
    count, key = gate.orphans[batch.name, column]
    clause = f"{column} is not in {rule.references} in {counted(count, 'row')}"
    return [fault(name, f"{clause}, such as {shortened(as_text(key), LONGEST_VALUE)}", column)]


def _statistic(rule: ColumnRule, kind: str, counts: Counts, batch: Batch) -> Statistic:
    count, breach = counts.get((rule.column, kind), 0), BREACHES[kind].format(rule)
    share = count / max(counts.get("rows", 0), 1)
    most = rule.max_missing if kind == "max_missing" else 0

    def describe(*_: object) -> str:
        row, value = counts[rule.column, kind, "first"]
        told = f"{rule.column} {breach} in {counted(count, 'row')} ({percent(share)})"
        if kind == "max_missing":
            return f"{told}, where {100 * (most or 0):g}% may be"
        return f"{told}, such as {value} in row {row - batch.first_row}"

    axis = Axis(f"Rows where {{}} {breach}")
    return Statistic(
        f"rules: {rule.column} {kind}",
        share,
        most or 0.0,
        describe,
        axis,
        (rule.column,),
        is_fixed=True,
    )
