"""Fails where a column is missing more often than usual, or its usual gaps are gone."""

from dataclasses import replace
from math import log
from typing import Any, ClassVar

import numpy as np

from mahalcli.gate.base import Batch, Counts, Gate, Statistic
from mahalcli.gate.figures import percent
from mahalcli.gate.rows import BatchRows
from mahalcli.gate.shares import Kind, Marks, ShareTest
from mahalcli.model.baseline import TOGETHER

STORM = 0.4  # the share of rows that may lack a pair of columns, as when flights are cancelled
FEWEST_GONE = 0.05  # the usual share of gaps, from which a batch without any is a sign
FALSE_FAILURES = 1e-6  # of that, were the rows independent


def _partners(gate: Gate) -> dict[str, str]:
    cells, names = gate.baseline.cells, gate.detector.column_names
    return {names[j]: names[k] for j, k in enumerate(cells.partners if cells else ()) if k >= 0}


class Missing(ShareTest):
    name, topic, rank, needs = "missing", "Missing values", 40, "baseline"
    all_well = "No column is missing more often than usual."
    kinds: ClassVar = {
        "without its partner": Kind(
            "is missing without the column that is usually missing with it"
        ),
        "share": Kind("is missing"),
    }

    def applies(self, gate: Gate) -> bool:
        return bool(gate.detector.table or gate.watched("number", "time", "text"))

    def learn(self, gate: Gate, sample: BatchRows, counts: Counts) -> tuple[Any, dict[str, str]]:
        shares = {
            name: float(mask.mean())
            for kind, name, mask in self.marks(gate, sample)
            if kind == "share"
        }
        return None, {
            c: f"missing in {percent(s)}" if s else "never missing" for c, s in shares.items()
        }

    def marks(self, gate: Gate, rows: BatchRows) -> Marks:
        columns = dict(rows.columns(gate.detector)) if gate.detector.table else rows.cells
        labels = gate.detector.schema.names("label") if gate.detector.schema else ()
        gaps = {name: np.isnan(values) for name, values in columns.items() if name not in labels}
        yield from (("share", name, mask) for name, mask in gaps.items())
        for name, partner in _partners(gate).items():
            yield "without its partner", name, gaps[name] & ~gaps[partner]

    def usual_shares(self, gate: Gate, kind: str) -> tuple[dict[str, float], int]:
        known, rows = super().usual_shares(gate, kind)
        if not gate.detector.table:
            return known, rows
        counts = gate.table.counts
        shares = dict(zip(counts.names, counts.missing / counts.rows, strict=True))
        if kind != "share":
            shares = {name: (1 - TOGETHER) * shares[name] for name in _partners(gate)}
        return known | shares, rows or counts.rows

    def verb(self, gate: Gate, kind: str, column: str) -> str:
        if kind == "share":
            return "is missing"
        return f"is missing although {_partners(gate)[column]} is there"

    def statistics(self, gate: Gate, counts: Counts, batch: Batch) -> list[Statistic]:
        if not (found := super().statistics(gate, counts, batch)):
            return found
        *unpaired, share = found
        columns, partners = share.columns, _partners(gate)
        is_paired = np.isin(columns, [*partners, *partners.values()])
        known, known_rows = self.usual_shares(gate, "share")
        usual = gate.usual_share(share.name, columns, np.array([known[c] for c in columns]))
        if past := gate.usual(share.name, columns):
            usual = np.where(past.low > 0, usual, 0)
        # -log of the chance that independent rows have none of half the usual gaps.
        surprise = usual / 2 * min(batch.rows, known_rows) * (np.asarray(share.values) == 0)
        gone = Statistic(
            "missing: none",
            np.where(usual >= FEWEST_GONE, surprise, 0),
            -log(gate.level(FALSE_FAILURES)) / 2,
            lambda j, _: f"{columns[j]} has no gaps, usually {percent(usual[j])}, as if filled in",
            columns=columns,
            subject=share.subject,
        )
        return [*unpaired, replace(share, leeway=STORM * is_paired), gone]


TEST = Missing()
