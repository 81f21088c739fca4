"""How much each cell of a table contradicts the rest of its row, and what it should have been."""

from typing import NamedTuple

import numpy as np

from mahalcli.arrays import Array
from mahalcli.gaussian.conditional import fill_gaps, patterns_of
from mahalcli.model.table import TableModel


class Cells(NamedTuple):
    surprise: Array  # (N, J), in deviations. NaN for a gap, and for a value that was never seen
    expected: Array  # (N, J), in the column's own units, or a category's code
    # The surprise, less what a category's value owes to being rare. Negative for a low number.
    contradiction: Array


@np.errstate(all="ignore")
def cells_of(table: TableModel, rows: Array) -> Cells:
    """Predicts each cell. With r = x - μ, a number is x_j - (Pr)_j / P_jj, ± 1/√P_jj."""
    coding, numbers = table.coding, ~table.is_category
    # A new value says nothing of the other cells, and must not get them blamed.
    cells = np.where(table.unseen(rows) | np.isinf(rows), np.nan, rows)
    centred = coding(cells) - table.mean
    filled = fill_gaps(centred, table.precision)
    pulls, places = filled @ table.precision, coding.number_places
    diagonal = _diagonal_given(table.precision, np.isnan(centred), places)
    surprise, expected = np.zeros(rows.shape), np.zeros(rows.shape)
    surprise[:, numbers] = np.abs(pulls[:, places]) / np.sqrt(diagonal)
    standard = filled[:, places] + table.mean[places] - pulls[:, places] / diagonal
    expected[:, numbers] = coding.centres[numbers] + coding.units[numbers] * standard
    expected = np.where(table.never_negative, expected.clip(0), expected)
    contradiction, every_row = np.where(rows < expected, -surprise, surprise), np.arange(len(rows))
    for j, codes in coding.codes.items():
        span, own = coding.spans[j], coding.indicators(j, cells[:, j])
        prior = -2 * np.log(np.maximum(table.mean[span], 1 / table.counts.rows))
        costs = _value_costs(table, span, filled, pulls) + prior
        best = costs.argmin(axis=1)
        excess = costs[every_row, own] - costs[every_row, best]
        surprise[:, j] = np.sqrt(excess)
        contradiction[:, j] = np.sqrt(np.clip(excess - prior[own] + prior[best], 0, excess))
        expected[:, j] = codes[costs[:, :-1].argmin(axis=1)] if len(codes) else np.nan
    surprise[np.isnan(cells)] = contradiction[np.isnan(cells)] = np.nan
    return Cells(surprise, expected, contradiction)


def _diagonal_given(precision: Array, gaps: Array, places: Array) -> Array:
    """Gives P_jj over the columns that each row has. With fewer, a cell is less certain."""
    diagonal = np.tile(np.diag(precision)[places], (len(gaps), 1))
    for pattern, rows in patterns_of(gaps):
        across = precision[pattern]
        lost = across[:, places] * np.linalg.solve(across[:, pattern], across[:, places])
        diagonal[rows] -= lost.sum(axis=0) * ~pattern[places]
    return diagonal


def _value_costs(table: TableModel, span: slice, filled: Array, pulls: Array) -> Array:
    """Gives -2 log P(the rest of the row | value) for each value, up to a constant per row.

    The Gaussian's own opinion of a rare indicator, about 1/share, would make it impossible. So
    that is taken off, and the caller puts the value's share in its place.
    """
    steps = np.eye(span.stop - span.start) - table.mean[span]
    inner, marginal = table.precision[span, span], np.linalg.inv(table.covariance[span, span])
    from_rest = pulls[:, span] - filled[:, span] @ inner
    return np.asarray(2 * from_rest @ steps.T + np.vecdot(steps @ (inner - marginal), steps))
