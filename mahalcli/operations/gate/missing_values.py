"""Fails where a column of a table is missing more often than usual."""

from functools import lru_cache
from typing import Self

import numpy as np

from mahalcli.arrays import Array
from mahalcli.model.detector import Detector
from mahalcli.operations.gate.base import (
    BatchRows,
    Gate,
    Measurement,
    Statistic,
    TableTest,
    untested,
)
from mahalcli.operations.gate.figures import Axis, Shares, percent
from mahalcli.stats.beta_binomial import highest_shares

FALSE_FAILURES = 0.001
HARMLESS = 0.005  # share of rows, on top of the usual one
HARMLESS_RISE = 1.25  # times the usual share
TOGETHER = 0.95  # of one column's gaps, in which another is missing too, for the two to be a pair
FEWEST_GAPS = 20  # that show a pair


@lru_cache(maxsize=1)
def _partners(detector: Detector) -> Array:
    """For each column, another that is nearly always missing where it is, or -1.

    Cancelled flights lack both a departure and an arrival time, and a storm brings many of them.
    Gaps in only one of the two are then a fault, even if they are fewer.
    """
    gaps = np.isnan(detector.stored.features) if detector.stored else np.zeros((1, detector.dim))
    both = gaps.T.astype(np.float64) @ gaps
    own = both.diagonal()
    is_pair = (both >= TOGETHER * own[:, None]) & ~np.eye(len(own), dtype=bool)
    closest = np.where(is_pair, own, np.inf).argmin(axis=1)
    return np.where(is_pair.any(axis=1) & (own >= FEWEST_GAPS), closest, -1)


class MissingValues(TableTest):
    name = title = "missing"
    rows = 0
    counts: Array | int = 0  # (2, columns): all the gaps, and those without their partner

    def add(self, gate: Gate, rows: BatchRows) -> None:
        gaps, partners = np.isnan(rows.features), _partners(gate.detector)
        self.rows += len(gaps)
        self.counts = self.counts + np.sum([gaps, gaps & ~gaps[:, partners]], axis=1)

    def merge(self, other: Self) -> None:
        self.rows, self.counts = self.rows + other.rows, self.counts + other.counts

    def measure(self, gate: Gate) -> Measurement:
        if not self.rows:
            return untested("there are no rows")
        table, partners = gate.table, _partners(gate.detector)
        shares, alone = np.asarray(self.counts) / self.rows
        usual = gate.usual_share("missing: share", table.missing / table.rows)

        def chance(rates: Array) -> Array:
            most = HARMLESS_RISE * rates + HARMLESS
            return highest_shares(self.rows, table.rows, most, FALSE_FAILURES / len(rates))

        def told(j: int, usually: str) -> str:
            usually = usually or f", usually {percent(usual[j])}"
            return f"{table.names[j]} is missing in {percent(shares[j])} of rows{usually}"

        def told_alone(j: int, usually: str) -> str:
            return (
                f"{table.names[j]} is missing in {percent(shares[j])} of rows, and in "
                f"{percent(alone[j])} although {table.names[partners[j]]} is there"
                f"{usually or ', which is rare'}"
            )

        def chart(j: int) -> Shares:
            return Shares(["missing"], [usual[j]], [shares[j]])

        axis = Axis("Rows where {} is missing")
        overall = Statistic("missing: share", shares, chance(usual), told, axis, chart)
        unpaired = Statistic(
            "missing: without its partner",
            np.where(partners >= 0, alone, np.nan),
            chance((1 - TOGETHER) * usual),
            told_alone,
            axis._replace(detail=", but not the column that is usually missing with it"),
            chart,
        )
        return Measurement([overall, unpaired], "No column is missing more often than usual.")
