"""Tests of the kind "the share of rows for which this holds", written once."""

from collections.abc import Iterator
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from mahalcli.arrays import Array
from mahalcli.gate.base import Batch, Counts, Gate, GateTest, Measurement, Statistic, untested
from mahalcli.gate.figures import Axis, Shares, percent
from mahalcli.gate.rows import BatchRows
from mahalcli.stats.beta_binomial import highest_shares

FALSE_FAILURES = 0.0005  # of each kind
HARMLESS_RISE = 1.5  # times the usual share
Marks = Iterator[tuple[str, str, Array]]  # a kind, a column, and the rows of that kind


class Kind(NamedTuple):
    verb: str  # follows the column's name
    harmless: float = 0.005  # share of rows, on top of the usual one
    commonest: float = 1.0  # usual share, beyond which such rows are no sign of anything


class ShareTest(GateTest):
    kinds: ClassVar[dict[str, Kind]]
    all_well: ClassVar[str]
    needs = "facts"

    def marks(self, gate: Gate, rows: BatchRows) -> Marks:
        raise NotImplementedError

    def gather(self, gate: Gate, rows: BatchRows) -> Counts:
        found = self.marks(gate, rows)
        return {(kind, column): np.array([mask.sum(), len(mask)]) for kind, column, mask in found}

    def usual_shares(self, gate: Gate, kind: str) -> tuple[dict[str, float], int]:
        """In training, with the number of rows that they come from."""
        facts = gate.detector.encoding.facts
        return (facts.shares.get(f"{self.name}: {kind}", {}), facts.rows) if facts else ({}, 0)

    def measure(self, gate: Gate, counts: Counts, batch: Batch) -> Measurement:
        found = self.statistics(gate, counts, batch)
        if found:
            return Measurement(found, self.all_well)
        return untested("the rows have no such column")

    def statistics(self, gate: Gate, counts: Counts, batch: Batch) -> list[Statistic]:
        found = (self.statistic(gate, kind, counts, batch) for kind in self.kinds)
        return [statistic for statistic in found if statistic]

    def statistic(self, gate: Gate, kind: str, counts: Counts, batch: Batch) -> Statistic | None:
        known, known_rows = self.usual_shares(gate, kind)
        verb, harmless, commonest = self.kinds[kind]
        columns = tuple(
            c for c, share in known.items() if share <= commonest and (kind, c) in counts
        )
        if not (columns and batch.rows):
            return None
        name, (found, rows) = f"{self.name}: {kind}", np.array([counts[kind, c] for c in columns]).T
        shares, trained = found / rows.clip(1), np.array([known[column] for column in columns])
        usual = gate.usual_share(name, columns, trained)
        level = gate.level(FALSE_FAILURES) / len(columns)
        # Stray rows are in no past batch, but do count in all the batches together.
        most = HARMLESS_RISE * (trained if batch.is_whole else usual) + harmless

        def told(j: int, usually: str) -> str:
            usually = usually or f", usually {percent(usual[j])}"
            what = self.verb(gate, kind, columns[j])
            return f"{columns[j]} {what} in {percent(shares[j])} of rows{usually}"

        return Statistic(
            name,
            shares,
            highest_shares(batch.rows, known_rows, most, level),
            told,
            Axis(f"Rows where {{}} {verb}"),
            columns,
            chart=lambda j: Shares([kind], [usual[j]], [shares[j]]),
            subject=f"{self.topic} in {{}}",
            at_fault=partial(self._at_fault, gate, batch.sample, kind, columns),
            ceiling=1.0,
        )

    def verb(self, gate: Gate, kind: str, column: str) -> str:
        return self.kinds[kind].verb

    def _at_fault(
        self, gate: Gate, sample: BatchRows, kind: str, columns: tuple[str, ...], j: int
    ) -> Array:
        masks = (
            mask
            for k, column, mask in self.marks(gate, sample)
            if (k, column) == (kind, columns[j])
        )
        return next(masks, np.zeros(sample.count, bool))
