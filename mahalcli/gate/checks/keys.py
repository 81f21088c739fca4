"""Fails where a column that was unique now repeats."""

from typing import Any

import numpy as np

from mahalcli.errors import listed
from mahalcli.gate.base import Batch, Counts, Gate, GateTest, Measurement, Statistic, untested
from mahalcli.gate.figures import Axis, percent
from mahalcli.gate.rows import BatchRows
from mahalcli.stats.beta_binomial import highest_shares
from mahalcli.stats.repeats import Distinct, exact_hashes

FEWEST_ROWS = 100  # that show a column to be unique
HARMLESS = 0.002  # share of rows
FALSE_FAILURES = 0.0005


def _distinct(rows: BatchRows, columns: list[str]) -> Counts:
    found = {}
    for name in filter(rows.cells.__contains__, columns):
        is_there = np.isfinite(values := rows.cells[name])
        found[name] = Distinct.of(exact_hashes(values[is_there, None]), rows.scores.row[is_there])
    return found


class Keys(GateTest):
    name, topic, rank, needs = "keys", "Unique keys", 80, "facts"

    def applies(self, gate: Gate) -> bool:
        return bool(gate.learnt(self.name))

    def survey(self, gate: Gate, rows: BatchRows) -> Counts:
        # Sentences and measurements are distinct only by chance.
        fields = [f for f in gate.watched("text", "number") if f.is_code]
        return _distinct(rows, [field.name for field in fields])

    def learn(self, gate: Gate, sample: BatchRows, counts: Counts) -> tuple[Any, dict[str, str]]:
        unique = {
            name: len(seen.counts)
            for name, seen in counts.items()
            if len(seen.counts) >= FEWEST_ROWS and seen.repeats < HARMLESS / 4
        }
        return unique, dict.fromkeys(unique, "unique")

    def gather(self, gate: Gate, rows: BatchRows) -> Counts:
        return _distinct(rows, list(gate.learnt(self.name)))

    def measure(self, gate: Gate, counts: Counts, batch: Batch) -> Measurement:
        if batch.is_whole:  # a later batch may well hold an earlier one's keys
            return Measurement([], "No batch repeats a key.")
        if not (columns := tuple(counts)) or not batch.rows:
            return untested("the rows have no key")
        shares = np.array([seen.repeats for seen in counts.values()])
        known = min(gate.learnt(self.name).values())
        most = highest_shares(batch.rows, known, np.array([HARMLESS]), gate.level(FALSE_FAILURES))

        def told(j: int, _: str) -> str:
            example = counts[columns[j]].example(batch.first_row)
            share = percent(shares[j])
            return f"{columns[j]} was unique, and now repeats in {share} of rows: {example}"

        repeats = Statistic(
            "keys: repeats", shares, most[0], told, Axis("Rows where {} repeats"), columns
        )
        return Measurement([repeats], f"No key repeats: {listed(columns)}.")


TEST = Keys()
