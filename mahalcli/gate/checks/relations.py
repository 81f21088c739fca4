"""Fails where too many of a column's values contradict the rest of their rows.

Shuffling a column keeps its distribution, so only this test names it.
"""

from collections.abc import Iterable, Iterator
from itertools import combinations, permutations

import numpy as np

from mahalcli.arrays import PAIRED_COLUMNS, Array
from mahalcli.errors import counted
from mahalcli.gate.base import Batch, Counts, Gate, GateTest, Measurement, Statistic, untested
from mahalcli.gate.checks.flagged import SEASONAL_SHARE
from mahalcli.gate.diagnosis import NUMBERS
from mahalcli.gate.figures import Axis, Shares, percent
from mahalcli.gate.rows import BatchRows
from mahalcli.model.baseline import BEYOND_RECORD, MULTIPLES, cells_beyond
from mahalcli.model.blame import blame
from mahalcli.model.cells import cells_of
from mahalcli.schema import Field
from mahalcli.stats.beta_binomial import highest_shares
from mahalcli.stats.sampling import PROBED_ROWS
from mahalcli.training.cell_sample import MOST_BROKEN

FEWEST_ROWS = 50
CENT = 0.0101  # by which a rounded amount may be off
OPERATIONS = {"plus": (np.add, 0), "times": (np.multiply, 1)}  # each with what changes nothing
LEVELS = (*(f"beyond {n} times the ordinary surprise" for n in MULTIPLES), "far beyond the record")
HARMLESS = np.array([0.01, 0.0025, 0.0005, 0, 0])  # share of rows at each level
# Beyond that, before a batch fails. A few wrong rows are for `score` to find.
SEASONAL = np.array([0.1, 0.01, 0.005, 0.005, 0.005])
HARMLESS_RISE = 1.5  # times the usual share


def _tolerance(expected: Array) -> Array:
    """Gives how far a result may be from its formula, through rounding alone."""
    return CENT + 1e-6 * np.abs(expected)


@np.errstate(all="ignore")
def _breaks(formula: list[str], columns: dict[str, Array]) -> Array:
    """Marks the rows that break a formula. A row that lacks one of its values breaks none."""
    result, operation, *operands = formula
    if operation == "not before":
        return np.asarray(columns[result] < columns[operands[0]])
    expected = OPERATIONS[operation][0](*(columns[name] for name in operands))
    return np.asarray(np.abs(columns[result] - expected) > _tolerance(expected))


def _words(formula: list[str]) -> str:
    _, operation, *operands = formula
    if len(operands) == 1:
        return f"never before {operands[0]}"
    return f"always {f' {operation} '.join(operands)}"


@np.errstate(all="ignore")
def _candidates(numbers: dict[str, Array], times: list[str]) -> Iterator[list[str]]:
    yield from ([later, "not before", earlier] for later, earlier in permutations(times, 2))
    names = list(numbers)[:PAIRED_COLUMNS]
    probed = np.array([numbers[name][:PROBED_ROWS] for name in names])
    is_varied = [np.ptp(np.nan_to_num(column)) > 100 * CENT for column in probed]
    for a, b in combinations(range(len(names)), 2):
        for operation, (apply, idle) in OPERATIONS.items():
            if max(np.mean(probed[k] == idle) for k in (a, b)) > 0.9:
                continue
            expected = apply(probed[a], probed[b])
            holds = np.abs(probed - expected) <= _tolerance(expected)
            for c in np.flatnonzero((holds.mean(axis=1) > 0.5) & is_varied).tolist():
                if c not in (a, b):
                    yield [names[c], operation, names[a], names[b]]


def formulas_in(
    columns: dict[str, Array], fields: Iterable[Field]
) -> tuple[list[list[str]], dict[str, str]]:
    """Finds the formulas that hold in a sample, and puts each into words under its result."""
    fields = [field for field in fields if field.name in columns]
    numbers = {f.name: columns[f.name] for f in fields if f.kind == "number" and not f.is_code}
    found = {}
    for formula in _candidates(
        numbers, [f.name for f in fields if f.kind == "time"][:PAIRED_COLUMNS]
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
    name, subject = "relations: formula", "Formula in {}"
    return [Statistic(name, shares, most[0], told, axis, columns, subject=subject)]


def _contradictions(gate: Gate, features: Array) -> Array:
    """A value that `update` taught surprises only because the model has few such rows."""
    table, found = gate.table, cells_of(gate.table, features).contradiction
    for column, code in table.taught:
        j = table.names.index(column)
        found[features[:, j] == code, j] = np.nan
    return found


class Relations(GateTest):
    name, topic, needs = "relations", "Relations between columns", "baseline"
    follows_drift = is_seasonal = True

    def applies(self, gate: Gate) -> bool:
        return bool(gate.detector.table or gate.learnt(self.name))

    def gather(self, gate: Gate, rows: BatchRows) -> Counts:
        counts = broken_formulas(gate, rows)
        if cells := gate.detector.table and gate.baseline.cells:
            surprise = _contradictions(gate, rows.features)
            beyond = cells_beyond(surprise, cells.levels)
            # (2, levels, J): how many are too low, and how many too high
            counts["by side"] = np.array(
                [(beyond & side).sum(axis=1) for side in (surprise < 0, surprise > 0)]
            )
        return counts

    def measure(self, gate: Gate, counts: Counts, batch: Batch) -> Measurement:
        statistics = formula_statistics(gate, counts, batch)
        if (cells := gate.baseline.cells) and "by side" in counts and batch.rows:
            table, by_level = gate.table, counts["by side"].sum(axis=0)
            # A season pushes numbers one way, as headwinds do. A mix-up scatters them.
            by_level[0] = np.where(
                table.is_category, by_level[0], 2 * counts["by side"][:, 0].min(axis=0)
            )
            for k, found in enumerate(by_level):
                statistics.append(_statistic(gate, batch, k, found, cells.beyond[k], by_level.size))
        if not statistics:
            return untested("there are no rows to compare")
        return Measurement(statistics, "The values of each row fit together as usual.")


def _statistic(
    gate: Gate, batch: Batch, k: int, found: Array, trained: Array, tests: int
) -> Statistic:
    name, names, shares = f"relations: {LEVELS[k]}", gate.table.names, found / batch.rows
    known = gate.baseline.rows * (1 if k < len(MULTIPLES) else BEYOND_RECORD**2)
    usual = gate.usual_share(name, names, trained)
    verb = "contradicts" if k < 2 else "plainly contradicts"
    most = (HARMLESS_RISE * usual + HARMLESS[k]).round(4)

    def told(j: int, usually: str) -> str:
        sample, usually = batch.sample, usually or f", usually {percent(usual[j])}"
        worst = np.nan_to_num(np.abs(_contradictions(gate, sample.features)[:, j])).argmax()
        cell = blame(gate.detector, sample.features[[worst]], sample.texts, False)
        example = f"row {sample.scores.row[worst] - batch.first_row}"
        if cell.cell[0] == names[j]:
            example += f", where {cell.sentence[0].removeprefix('few rows are like it; ')}"
        return (
            f"{names[j]} {verb} the rest of its row in {counted(int(found[j]), 'row')} "
            f"({percent(shares[j])}{usually}), such as {example}"
        )

    return Statistic(
        name,
        shares,
        highest_shares(batch.rows, known, most, gate.level() / tests),
        told,
        Axis(f"Rows where {{}} {verb} the rest of the row"),
        names,
        chart=lambda j: Shares(["contradicts its row"], [usual[j]], [shares[j]]),
        subject=NUMBERS,
        warning_margin=np.where(gate.table.is_category, SEASONAL_SHARE, SEASONAL[k]),
    )
