"""Fails where more rows are flagged than chance and past batches explain."""

from collections import Counter
from dataclasses import replace
from functools import cache, partial

import numpy as np

from mahalcli.gate.base import Batch, Counts, Gate, GateTest, Measurement, Statistic
from mahalcli.gate.figures import Axis
from mahalcli.gate.limits import bounds_of
from mahalcli.gate.rows import BatchRows
from mahalcli.model.blame import blame
from mahalcli.stats.beta_binomial import most_by_chance
from mahalcli.stats.sampling import PROBED_ROWS

FALSE_FAILURES = 0.01
# Past batches are measured at each of these, since `fit` cannot know the alpha of a later check.
ALPHAS = np.array([0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5])
SEASONAL_SHARE = 0.3  # of a table's rows, that a season may add to the flagged ones


def _share(gate: Gate, alpha: float, flagged: int, rows: int) -> Statistic:
    """Measures the flagged share as a multiple of alpha, so that near alphas share a series."""
    if gate.max_rate is None:
        most = most_by_chance(
            rows, gate.calibration.rows, alpha + gate.tolerance, gate.level(FALSE_FAILURES)
        )
    else:
        most = int(gate.max_rate * rows + 1e-9)
    is_seasonal = gate.detector.table and gate.max_rate is None
    return Statistic(
        f"flagged: per alpha, near {ALPHAS[np.abs(np.log(ALPHAS / alpha)).argmin()]:g}",
        flagged / max(rows, 1) / alpha,
        most / max(rows, 1) / alpha,
        lambda *_: "",
        Axis("Rows that are flagged as strange", figure=partial(np.multiply, alpha)),
        warning_margin=SEASONAL_SHARE / alpha if is_seasonal else 0.0,
        is_fixed=gate.max_rate is not None,
        ceiling=(1 - 1e-9) / alpha if gate.max_rate is None else np.inf,
    )


def most_flagged(gate: Gate, rows: int, batch: str = "") -> int:
    if not gate.detector.calibration:
        return rows
    limit = bounds_of(gate, _share(gate, gate.alpha, 0, rows), batch, rows).high[0]
    return int(min(limit * rows * gate.alpha + 1e-6, rows))


def flagged_rule(gate: Gate) -> str:
    if gate.max_rate is not None:
        return f"--max-rate {gate.max_rate:g}"
    rule = f"alpha {gate.alpha:g} plus tolerance {gate.tolerance:g}"
    rule += f", at {FALSE_FAILURES:.0%} false failures"
    if (outlook := gate.outlook) and outlook.exceeds_chance:
        rule += f", widened by {outlook.history.batches:,} past batches"
    return rule


def _main_column(gate: Gate, sample: BatchRows) -> tuple[str, ...]:
    """Names the column of a table that is blamed for over a third of the flagged rows."""
    rows = sample.features[sample.scores.flagged][:PROBED_ROWS]
    cells = blame(gate.detector, rows, {}, False).cell if gate.detector.table and len(rows) else []
    return tuple(name for name, n in Counter(cells).most_common(1) if 3 * n > len(cells))


class Flagged(GateTest):
    name, title, topic = "flagged", "flagged rows", "Strange rows"
    needs = "calibration"
    sees_invalid = follows_drift = is_symptom = is_seasonal = True

    def gather(self, gate: Gate, rows: BatchRows) -> Counts:
        scores = rows.scores.select(~rows.scores.invalid) if gate.max_invalid else rows.scores
        at_alphas = (scores.p_value[:, None] <= ALPHAS).sum(axis=0) if gate.is_learning else 0
        return {"rows": len(scores), "flagged": int(scores.flagged.sum()), "at alphas": at_alphas}

    def measure(self, gate: Gate, counts: Counts, batch: Batch) -> Measurement:
        rows, flagged = counts.get("rows", 0), counts.get("flagged", 0)
        if gate.is_learning:
            pairs = zip(
                ALPHAS, np.broadcast_to(counts.get("at alphas", 0), ALPHAS.shape), strict=True
            )
            return Measurement([_share(gate, alpha, count, rows) for alpha, count in pairs], "")
        blames = cache(partial(_main_column, gate, batch.sample))

        def told(usual: str) -> str:
            return (
                f"rows are flagged: {flagged:,} of {rows:,} ({flagged / max(rows, 1):.1%}{usual}), "
                f"where {most_flagged(gate, rows, batch.name):,} are allowed"
            )

        def too_many(_: int, usual: str) -> str:
            mostly = "".join(f". The cell to blame is most often {name}" for name in blames())
            return f"Too many {told(usual)}{mostly}"

        share = replace(_share(gate, gate.alpha, flagged, rows), describe=too_many, blames=blames)
        return Measurement([share], f"Few enough {told('')}.")
