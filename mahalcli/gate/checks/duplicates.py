"""Fails where rows that are equal in all columns are clearly more common than usual."""

from math import log, sqrt
from typing import Any

import numpy as np

from mahalcli.gate.base import Batch, Counts, Gate, GateTest, Measurement, Statistic, untested
from mahalcli.gate.figures import Axis
from mahalcli.gate.rows import BatchRows
from mahalcli.stats.repeats import Distinct, expected_distinct

HARMLESS = 0.05  # share of rows, such as retries
DEVIATIONS = 3
FEWEST_ROWS = 20


class Duplicates(GateTest):
    name, topic, rank, needs = "duplicates", "Repeated rows", 70, "baseline"

    def survey(self, gate: Gate, rows: BatchRows) -> Counts:
        return self.gather(gate, rows) if rows.features.size else {}

    def learn(self, gate: Gate, sample: BatchRows, counts: Counts) -> tuple[Any, dict[str, str]]:
        if not counts:
            return None, {}
        # Of a sample of the distinct rows with all their copies, and so true of the whole.
        occurring = np.bincount(counts["distinct"].counts.clip(max=1000), minlength=3)
        return {"occurrences": occurring.tolist(), "columns": sorted(sample.cells)}, {}

    def gather(self, gate: Gate, rows: BatchRows) -> Counts:
        return {"distinct": Distinct.of(rows.hashes(), rows.scores.row)}

    def measure(self, gate: Gate, counts: Counts, batch: Batch) -> Measurement:
        if batch.is_whole:  # batches may well share rows
            return Measurement([], "No batch repeats its own rows too often.")
        if (rows := batch.rows) < FEWEST_ROWS or not counts:
            return untested(f"it takes {FEWEST_ROWS} rows to tell repeats from chance")
        occurring, learnt = gate.baseline.occurrences, gate.learnt(self.name)
        usual = rows - expected_distinct(occurring, rows)
        if learnt and set(learnt["columns"]) <= set(batch.sample.cells):
            occurring = np.array(learnt["occurrences"])
            # Copies may lie side by side, so that a small batch has as many as the whole had.
            overall = rows * (1 - occurring.sum() / (np.arange(len(occurring)) @ occurring))
            usual = max(rows - expected_distinct(occurring, rows), overall)
        variance = min((usual + 1) * (1 + rows / gate.baseline.rows), rows)
        most = int(usual + HARMLESS * rows + (DEVIATIONS + log(gate.batches) / 3) * sqrt(variance))
        seen = counts["distinct"]
        repeats = round(seen.repeats * rows)
        told = f"{repeats:,} of {rows:,} rows ({seen.repeats:.0%}{{}}) repeat an earlier one"
        share = Statistic(
            "duplicates: share",
            seen.repeats,
            most / rows,
            lambda _, usually: f"{told.format(usually)}: {seen.example(batch.first_row)}",
            Axis("Rows that repeat an earlier one"),
            ceiling=(rows - 1) / rows,
        )
        return Measurement([share], f"{told.format('')}.")


TEST = Duplicates()
