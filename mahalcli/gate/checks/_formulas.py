"""Relations that held exactly: sums, products, and the order of two times."""

from collections.abc import Iterable, Iterator
from itertools import combinations, permutations

import numpy as np

from mahalcli.arrays import Array
from mahalcli.gate.base import Batch, Counts, Gate, Statistic
from mahalcli.gate.figures import Axis, percent
from mahalcli.gate.rows import BatchRows
from mahalcli.schema import Field
from mahalcli.stats.beta_binomial import highest_shares
from mahalcli.training.cell_sample import MOST_BROKEN

PROBED_ROWS = 100
MOST_COLUMNS = 40  # among which sums and products are looked for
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


def formulas_in(
    columns: dict[str, Array], fields: Iterable[Field]
) -> tuple[list[list[str]], dict[str, str]]:
    """Those that held in a sample of numbers and seconds, and each in words under its result."""
    fields = [field for field in fields if field.name in columns]
    numbers = {f.name: columns[f.name] for f in fields if f.kind == "number" and not f.is_code}
    found = {}
    for formula in _candidates(
        numbers, [f.name for f in fields if f.kind == "time"][:MOST_COLUMNS]
    ):
        filled = (
            np.isfinite([columns[name] for name in formula[:1] + formula[2:]]).all(axis=0).sum()
        )
        if filled >= FEWEST_ROWS and _breaks(formula, columns).sum() <= MOST_BROKEN * filled:
            found[formula[0]] = formula
    return list(found.values()), {name: _words(formula) for name, formula in found.items()}


def broken_formulas(gate: Gate, rows: BatchRows) -> Counts:
    counts = Counts()
    for formula in gate.learnt("relations") or ():
        columns = {name: rows.column(name) for name in formula[:1] + formula[2:]}
        if all(columns.values()):
            breaks = _breaks(formula, {name: values.numbers for name, values in columns.items()})
            counts["formula", formula[0]] = int(breaks.sum())
    return counts


def formula_statistics(gate: Gate, counts: Counts, batch: Batch) -> list[Statistic]:
    formulas = {f[0]: f for f in gate.learnt("relations") or () if ("formula", f[0]) in counts}
    if not (formulas and batch.rows and (facts := gate.detector.encoding.facts)):
        return []
    columns = tuple(formulas)
    shares = np.array([counts["formula", column] for column in columns]) / batch.rows

    def told(j: int, usually: str) -> str:
        what = _words(formulas[columns[j]]).replace("never", "is", 1).replace("always", "is not", 1)
        return f"{columns[j]} {what} in {percent(shares[j])} of rows{usually or ', usually 0%'}"

    most = highest_shares(
        batch.rows, facts.rows, np.array([MOST_BROKEN]), gate.level() / len(columns)
    )
    axis = Axis("Rows where {} breaks its formula")
    return [
        Statistic(
            "relations: formula", shares, most[0], told, axis, columns, subject="Formula in {}"
        )
    ]
