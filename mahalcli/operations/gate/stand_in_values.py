"""Values that a broken source writes into a table's numbers: one fixed value, or a wrong sign.

The quantiles miss these in a tenth of the rows, and where normal days move a column a lot.
"""

from math import log, sqrt

import numpy as np

from mahalcli.arrays import Array
from mahalcli.operations.gate.base import Gate, Statistic
from mahalcli.operations.gate.figures import Axis, Shares, percent, two_digits
from mahalcli.stats.beta_binomial import highest_shares, share_gap

FALSE_FAILURES = 0.001  # of each statistic
HARMLESS_GAP = 0.2  # Cohen's h: from no rows to 1%, or from 10% of them to 17%
HARMLESS_NEGATIVE = 0.002  # share of rows, such as a rare refund
COMMONEST = Axis("How much commoner one value of {} has become, as Cohen's h", two_digits)
NEGATIVE = Axis("Rows where {} is negative")


def _most_risen(usual: Array, now: Array) -> tuple[float, float, float]:
    """The value whose share rose most, with its usual and its present share. Both are sorted."""
    # In single precision, so that a float32 copy of a value is that value.
    usual = usual.astype(np.float32)
    values, counts = np.unique(now.astype(np.float32), return_counts=True)
    before = (usual.searchsorted(values, "right") - usual.searchsorted(values)) / len(usual)
    k = share_gap(counts / len(now), before).argmax()
    return float(values[k]), float(before[k]), counts[k] / len(now)


@np.errstate(all="ignore")
def stand_in_statistics(gate: Gate, rows: Array, subject: str) -> list[Statistic]:
    """Of a sample of the batch, against the clean rows that the model holds."""
    clean, names = gate.baseline.held_out or gate.detector.stored, gate.table.names
    assert clean is not None
    numbers = np.flatnonzero(~gate.table.is_category).tolist()
    level = FALSE_FAILURES / len(numbers)
    gaps, gap_limits, negative, negative_limits = np.full((4, len(names)), np.nan)
    risen: dict[int, tuple[float, float, float]] = {}
    for j in numbers:
        usual, now = (np.sort(c[~np.isnan(c)]) for c in (clean.features[:, j], rows[:, j]))
        if not (len(usual) and len(now)):
            continue
        _, before, after = risen[j] = _most_risen(usual, now)
        noise = sqrt(2 * log(1 / level) * (1 / len(now) + 1 / len(usual)))
        gaps[j], gap_limits[j] = share_gap(after, before), HARMLESS_GAP + noise
        if usual[0] >= 0:
            most = highest_shares(len(now), len(usual), np.array([HARMLESS_NEGATIVE]), level)
            negative[j], negative_limits[j] = np.mean(now < 0), most[0]

    def tell_risen(j: int, _: str) -> str:
        value, before, after = risen[j]
        if after == 1:
            return f"column {names[j]} is stuck at {value:.7g}"
        return (
            f"column {names[j]} is {value:.7g} in {percent(after)} of rows, "
            f"usually in {percent(before)}"
        )

    def tell_negative(j: int, usually: str) -> str:
        share = percent(negative[j])
        return f"column {names[j]} is negative in {share} of rows{usually or ', usually in none'}"

    return [
        Statistic(
            "columns: one value",
            gaps,
            gap_limits,
            tell_risen,
            COMMONEST,
            lambda j: Shares([f"{risen[j][0]:.7g}"], [risen[j][1]], [risen[j][2]]),
            subject,
            is_drift=True,
        ),
        Statistic(
            "columns: negative",
            negative,
            negative_limits,
            tell_negative,
            NEGATIVE,
            lambda j: Shares(["negative"], [0.0], [negative[j]]),
            subject,
            is_drift=True,
        ),
    ]
