"""Values that a broken source writes into a table's numbers: one fixed value, such as -999.

The quantiles miss these in a tenth of the rows, and where normal days move a column a lot.
"""

from math import log

import numpy as np

from mahalcli.arrays import Array
from mahalcli.gate.base import Batch, Gate, Statistic
from mahalcli.gate.diagnosis import NUMBERS
from mahalcli.gate.figures import Axis, Shares, percent, two_digits
from mahalcli.stats.beta_binomial import share_gap

HARMLESS_GAP = 0.2  # Cohen's h: from no rows to 1%, or from 10% of them to 17%
SEASONAL_GAP = 0.7  # a tour group may share one price in a fifth of the rows
COMMONEST = Axis("How much commoner one value of {} has become, as Cohen's h", two_digits)


def _most_risen(usual: dict[float, float], now: Array) -> tuple[float, float, float]:
    """The value whose share rose most, with its usual and its present share."""
    # In single precision, so that a float32 copy of a value is that value.
    values, counts = np.unique(now.astype(np.float32), return_counts=True)
    some = np.argsort(-counts, kind="stable")[:20]
    before = np.array([usual.get(value, 0.0) for value in values[some].tolist()])
    k = share_gap(counts[some] / len(now), before).argmax()
    return float(values[some[k]]), float(before[k]), counts[some[k]] / len(now)


@np.errstate(all="ignore")
def sentinel_statistics(
    gate: Gate, batch: Batch, columns: Array, present: Array
) -> list[Statistic]:
    """Measures the rise of each column's commonest value. `present` counts cells without gaps."""
    table, cells, known = gate.table, gate.baseline.cells, gate.baseline.rows
    numbers = np.flatnonzero(~table.is_category & (present > 0)).tolist()
    if not (cells and numbers):
        return []
    names, level = tuple(table.names[j] for j in numbers), gate.level() / len(numbers)
    risen = np.array([_most_risen(cells.numbers[j], columns[j, : present[j]]) for j in numbers])
    noise = np.sqrt(2 * log(1 / level) * (1 / present[numbers] + 1 / known))

    def tell_risen(k: int, _: str) -> str:
        value, before, after = risen[k]
        if after == 1:
            return f"{names[k]} is stuck at {value:.7g}"
        return (
            f"{names[k]} is {value:.7g} in {percent(after)} of rows, usually in {percent(before)}"
        )

    values = batch.sample.features[:, numbers]
    return [
        Statistic(
            "columns: one value",
            share_gap(risen[:, 2], risen[:, 1]),
            HARMLESS_GAP + noise,
            tell_risen,
            COMMONEST,
            names,
            subject=NUMBERS,
            is_drift=True,
            chart=lambda k: Shares([f"{risen[k, 0]:.7g}"], [risen[k, 1]], [risen[k, 2]]),
            at_fault=lambda k: values[:, k].astype(np.float32) == risen[k, 0],
            warning_margin=SEASONAL_GAP,
        ),
    ]
