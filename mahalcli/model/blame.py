"""The one cell of a table's row that is most to blame, and what to say of it."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from mahalcli.arrays import Array
from mahalcli.gaussian.conditional import patterns_of
from mahalcli.model.cell_rules import WrongCell
from mahalcli.model.cells import cells_of
from mahalcli.model.detector import Detector
from mahalcli.model.table import TableModel

PLAINLY_WRONG = 3.0  # deviations. A row without such a cell is odd only as a whole
EXTREME = 4.0  # deviations from a column's median
UNEXPLAINED = 0.5  # of a column's variance, at most, where other columns predict it
NEAR_MISS = 5  # an extreme value that is so many times nearer to its prediction is only extreme
SUSPECT = 2.0  # deviations, from which a row's most surprising cells are tried as its fault
RIVAL = 1.5  # deviations, that a second cell must reach for that
MOST_SUSPECTS = 3
ODD_AS_A_WHOLE = "few rows are like it"


class Blame(NamedTuple):
    """For each row, the cell that is most to blame."""

    weights: Array  # (N, J), by which the columns rank
    cell: list[str]
    value: list[Any]
    expected: list[Any]
    sentence: list[str]


def blame(
    detector: Detector,
    rows: Array,
    texts: Mapping[float, str],
    left_out: bool,
    wrong: Iterable[WrongCell] = (),
) -> Blame:
    """Finds each row's most wrong cell. `texts` names the codes that the model lacks."""
    table = detector.table
    assert table is not None
    surprise, expected, contradiction = cells_of(table, rows)
    weights = np.nan_to_num(surprise)
    _rank_best_repair_first(detector, rows, weights, expected)
    _rank_extremes_first(table, rows, weights, expected)
    unseen = table.unseen(rows, left_out)
    weights[unseen] = np.maximum(weights[unseen], PLAINLY_WRONG)
    weights[table.unheard_of(rows, left_out) | np.isinf(rows)] = np.inf
    is_sparse = np.isnan(rows).sum(axis=1, keepdims=True) > table.most_gaps
    weights[is_sparse & np.isnan(rows)] = np.inf
    found = Blame(weights, [], [], [], [])
    known = {**texts, **table.counts.texts}
    for i, j in enumerate(weights.argmax(axis=1).tolist()):
        value, usual = (_plain(table, j, float(x), known) for x in (rows[i, j], expected[i, j]))
        usual = float(f"{usual:.9g}") if isinstance(usual, float) else usual
        found.cell.append(table.names[j])
        found.value.append(value)
        found.expected.append(usual)
        sentence = _sentence(table, j, value, usual, unseen[i, j], left_out)
        gaps = int(np.isnan(rows[i]).sum())
        if gaps > max(table.most_gaps, 1):
            sentence = (
                f"{gaps} of its {len(table.names)} values are missing, such as {table.names[j]}"
            )
        elif table.is_category[j] and contradiction[i, j] < SUSPECT and not unseen[i, j]:
            sentence = f"{ODD_AS_A_WHOLE}; {table.names[j]} is {value}"
        elif weights[i, j] < PLAINLY_WRONG:
            lead = ODD_AS_A_WHOLE
            sentence = f"{lead}; {sentence}" if weights[i, j] > 1 else lead
        found.sentence.append(sentence)
    # A cell that breaks a rule is blamed if that is sure, or very sure beside a far number.
    of_numbers = np.where(table.is_category | np.isnan(rows), 0, weights).max(axis=1, initial=0)
    for cell in wrong:
        needed = 0.8 if of_numbers[cell.row] > 3 * PLAINLY_WRONG else 0.5
        if cell.confidence > needed or found.sentence[cell.row].startswith(ODD_AS_A_WHOLE):
            facts = cell.column, cell.value, cell.expected, cell.reason
            for values, fact in zip(found[1:], facts, strict=True):
                values[cell.row] = fact
    return found


def _rank_best_repair_first(
    detector: Detector, rows: Array, weights: Array, expected: Array
) -> None:
    """A wrong cell makes its relatives surprising too. Only its own repair mends the row.

    So each suspect is set to its expected value in turn, and the prototypes judge the result.
    """
    has_rivals = np.count_nonzero(weights > RIVAL, axis=1) > 1
    some = np.flatnonzero(has_rivals & (weights.max(axis=1, initial=0) > SUSPECT))
    if not (detector.settings.neighbours and detector.reference and some.size):
        return
    suspects = np.argsort(-weights[some], axis=1, kind="stable")[:, :MOST_SUSPECTS]
    merits = np.empty(suspects.shape)
    for rank, columns in enumerate(suspects.T):
        repaired = rows[some].astype(np.float64)
        repaired[np.arange(len(some)), columns] = expected[some, columns]
        oddness = -detector.reference.neighbours.term(detector.points(repaired))
        merits[:, rank] = weights[some, columns] / (oddness + 1e-9) ** 2
    best, first = suspects[np.arange(len(some)), merits.argmax(axis=1)], suspects[:, 0]
    weights[some, best], weights[some, first] = weights[some, first], weights[some, best]


def _rank_extremes_first(table: TableModel, rows: Array, weights: Array, expected: Array) -> None:
    """Several wrong cells can agree with each other, such as three sizes of zero.

    A sound cell then looks wrong. So extreme numbers go first, if the row is sound without them.
    """
    coding = table.coding
    with np.errstate(all="ignore"):
        sizes = np.where(coding.units > 0, np.abs(rows - coding.centres) / coding.units, 0)
    some = np.flatnonzero((sizes > EXTREME).any(axis=1))
    extreme = sizes[some] > EXTREME
    without = cells_of(table, np.where(extreme, np.nan, rows[some]))
    remaining = np.nan_to_num(without.surprise).max(axis=1)
    is_sound = remaining < np.maximum(weights[some].max(axis=1) / 3, PLAINLY_WRONG)
    some, extreme, guess = some[is_sound], extreme[is_sound], without.expected[is_sound]
    lead = np.maximum(weights[some].max(axis=1), PLAINLY_WRONG)
    weights[some] = np.where(extreme, weights[some] + lead[:, None], 0)
    # Where only they predict each other, as on a very long trip, the rest of the row has no say.
    for pattern, alike in patterns_of(extreme):
        places = coding.number_places[pattern[~table.is_category]]
        variances = np.diag(np.linalg.inv(table.precision[places][:, places]))
        is_predicted = variances < UNEXPLAINED * np.diag(table.covariance)[places]
        columns = np.flatnonzero(pattern)[is_predicted]
        expected[some[alike, None], columns] = guess[alike[:, None], columns]


def _plain(table: TableModel, column: int, cell: float, texts: Mapping[float, str]) -> Any:
    if cell != cell:
        return None
    return texts.get(cell, "?") if table.is_category[column] else cell


def _sentence(
    table: TableModel, column: int, value: Any, expected: Any, is_unseen: bool, left_out: bool
) -> str:
    name = table.names[column]
    name = f"column {name}" if name.isdecimal() else name
    if value is None:
        how_often = "hardly ever" if table.counts.missing[column] else "never"
        return f"{name} is missing, which it {how_often} is"
    if not table.is_category[column]:
        if is_unseen:
            return f"{name} is {value:.10g}, and was always {expected:.10g}"
        usual, unit = table.coding.centres[column], table.coding.units[column]
        if abs(value - usual) > max(EXTREME * unit, NEAR_MISS * abs(value - expected)):
            return f"{name} is {value:.10g}, which fits its row but is usually about {usual:.4g}"
        return f"{name} is {value:.10g}, expected about {_rounded(expected, value)}"
    if not is_unseen:
        instead = "" if expected in (value, None) else f", expected {expected}"
        return f"{name} is {value}{instead}"
    seen = "occurs in no other row" if left_out else "was never seen"
    if (known := table.lookalike(column, value)) is None:
        return f"{name} {value} {seen}"
    return (
        f"{name} '{value}' {seen}, but differs from '{known}' only in case, spaces or Unicode form"
    )


def _rounded(expected: float, value: float) -> str:
    """Rounds to three digits, or to as many as it takes to tell it from the value."""
    digits = 3
    while (
        digits < 15 and abs(float(f"{expected:.{digits}g}") - expected) > abs(value - expected) / 10
    ):
        digits += 1
    return f"{float(f'{expected:.{digits}g}'):.15g}"
