"""Relations that held exactly: sums, products, and the order of two times."""

from collections.abc import Iterator
from itertools import combinations, permutations
from typing import Any, ClassVar

import numpy as np

from mahalcli.arrays import Array
from mahalcli.gate.base import Counts, Gate
from mahalcli.gate.rows import BatchRows
from mahalcli.gate.shares import Kind, Marks, ShareTest

PROBED_ROWS = 100
MOST_COLUMNS = 40  # among which sums and products are looked for
MOST_BROKEN = 0.002  # share of training rows
FEWEST_ROWS = 50
CENT = 0.0101  # by which a rounded amount may be off
OPERATIONS = {"plus": (np.add, 0), "times": (np.multiply, 1)}  # each with what changes nothing


@np.errstate(all="ignore")
def _breaks(formula: list[str], columns: dict[str, Array]) -> Array:
    """A row that lacks one of the values does not."""
    result, operation, *operands = formula
    if operation == "not before":
        return np.asarray(columns[result] < columns[operands[0]])
    expected = OPERATIONS[operation][0](*(columns[name] for name in operands))
    return np.asarray(np.abs(columns[result] - expected) > CENT + 1e-6 * np.abs(expected))


def _words(formula: list[str]) -> str:
    _, operation, *operands = formula
    if len(operands) == 1:
        return f"never before {operands[0]}"
    return f"always {f' {operation} '.join(operands)}"


@np.errstate(all="ignore")
def _candidates(numbers: dict[str, Array], times: list[str]) -> Iterator[list[str]]:
    yield from ([later, "not before", earlier] for later, earlier in permutations(times, 2))
    names = list(numbers)[:MOST_COLUMNS]
    probed = np.array([numbers[name][:PROBED_ROWS] for name in names])
    is_varied = [np.ptp(np.nan_to_num(column)) > 100 * CENT for column in probed]
    for a, b in combinations(range(len(names)), 2):
        for operation, (apply, idle) in OPERATIONS.items():
            if max(np.mean(probed[k] == idle) for k in (a, b)) > 0.9:
                continue
            expected = apply(probed[a], probed[b])
            holds = np.abs(probed - expected) <= CENT + 1e-6 * np.abs(expected)
            for c in np.flatnonzero((holds.mean(axis=1) > 0.5) & is_varied).tolist():
                if c not in (a, b):
                    yield [names[c], operation, names[a], names[b]]


class Formulas(ShareTest):
    name, topic = "relations", "Formula"
    kinds: ClassVar = {"formula": Kind("breaks its formula", harmless=0.002)}

    def learn(self, gate: Gate, sample: BatchRows, counts: Counts) -> tuple[Any, dict[str, str]]:
        if not (schema := gate.detector.schema) or sample.count < FEWEST_ROWS:
            return [], {}
        columns = dict(sample.columns(gate.detector))
        fields = [field for field in schema.fields if field.name in columns]
        numbers = {f.name: columns[f.name] for f in fields if f.kind == "number" and not f.is_code}
        found = {}
        for formula in _candidates(numbers, [f.name for f in fields if f.kind == "time"]):
            filled = np.isfinite([columns[name] for name in formula[:1] + formula[2:]]).all(axis=0)
            if (
                filled.sum() >= FEWEST_ROWS
                and _breaks(formula, columns).sum() <= MOST_BROKEN * filled.sum()
            ):
                found[formula[0]] = formula
        return list(found.values()), {name: _words(formula) for name, formula in found.items()}

    def marks(self, gate: Gate, rows: BatchRows) -> Marks:
        columns = dict(rows.columns(gate.detector))
        for formula in gate.learnt(self.name) or ():
            if all(name in columns for name in formula[:1] + formula[2:]):
                yield "formula", formula[0], _breaks(formula, columns)

    def usual_shares(self, gate: Gate, kind: str) -> tuple[dict[str, float], int]:
        results = [formula[0] for formula in gate.learnt(self.name) or ()]
        return dict.fromkeys(results, 0.0), super().usual_shares(gate, kind)[1]

    def verb(self, gate: Gate, kind: str, column: str) -> str:
        formula = next(each for each in gate.learnt(self.name) if each[0] == column)
        return _words(formula).replace("never", "is", 1).replace("always", "is not", 1)
