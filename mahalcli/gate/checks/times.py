"""Fails where times are absurd, their hours have shifted, or a period has no rows."""

from typing import Any, ClassVar

import numpy as np

from mahalcli.arrays import Array
from mahalcli.gate.base import Batch, Counts, Gate, Measurement, fault
from mahalcli.gate.rows import BatchRows
from mahalcli.gate.shares import Kind, Marks, ShareTest
from mahalcli.stats.calendar import DAY, moment, period_of

YEAR = 365 * DAY
YEARS_BEFORE, YEARS_AFTER = 10, 50  # the training rows, beyond which a time is absurd
QUIET_SHARE = 0.03  # of the rows, that the quietest hours of the day have together
FEWEST_ROWS = 200  # that show which hours are quiet


def _hours(seconds: Array) -> Array:
    return np.asarray(np.where(np.isfinite(seconds), seconds, 0) % DAY // 3600, int)


class Times(ShareTest):
    name, topic, rank = "times", "Times", 30
    all_well = "The times are plausible."
    kinds: ClassVar = {
        "absurd": Kind("is absurd", harmless=0.0),
        "quiet hours": Kind("is at an hour that hardly ever has rows", harmless=0.1),
    }

    def applies(self, gate: Gate) -> bool:
        history = gate.detector.history
        return bool(gate.watched("time") or (history and history.period != "value"))

    def learn(self, gate: Gate, sample: BatchRows, counts: Counts) -> tuple[Any, dict[str, str]]:
        learnt, words = {}, {}
        for name in (field.name for field in gate.watched("time") if field.name in sample.cells):
            if not (seconds := sample.cells[name][np.isfinite(sample.cells[name])]).size:
                continue
            first, last = (
                np.quantile(seconds, [0.05, 0.95], method="nearest") // YEAR * YEAR
            ).tolist()
            shares = np.bincount(_hours(seconds), minlength=24) / len(seconds)
            order = np.argsort(shares, kind="stable")
            quiet = order[shares[order].cumsum() <= QUIET_SHARE]
            # Rows of a day or two say nothing of the other hours.
            is_known = len(seconds) >= FEWEST_ROWS and np.ptp(seconds) > 2 * DAY
            learnt[name] = {
                "plausible": [
                    first - YEARS_BEFORE * YEAR - (last - first),
                    last + YEARS_AFTER * YEAR,
                ],
                "quiet": sorted(quiet.tolist()) if is_known else [],
            }
            words[name] = "times" if (seconds % DAY).any() else "dates"
        return learnt, words

    def marks(self, gate: Gate, rows: BatchRows) -> Marks:
        for column, learnt in (gate.learnt(self.name) or {}).items():
            if (seconds := rows.cells.get(column)) is not None:
                (first, last), is_time = learnt["plausible"], np.isfinite(seconds)
                yield "absurd", column, is_time & ((seconds < first) | (seconds > last))
                if learnt["quiet"]:
                    yield "quiet hours", column, is_time & np.isin(_hours(seconds), learnt["quiet"])

    def verb(self, gate: Gate, kind: str, column: str) -> str:
        if kind != "absurd":
            return super().verb(gate, kind, column)
        first, last = (
            moment(np.clip(t, -6e10, 2e11)).year
            for t in gate.learnt(self.name)[column]["plausible"]
        )
        return f"is before {first} or after {last}"

    def measure(self, gate: Gate, counts: Counts, batch: Batch) -> Measurement:
        if not batch.rows and (period := period_of(batch.name)):
            clause = f"there are no rows, though every such {period} had some"
            return Measurement([fault("times: no rows", clause)], "")
        history, found = gate.detector.history, self.statistics(gate, counts, batch)
        if history and history.period == "hour":
            found = [statistic for statistic in found if "hours" not in statistic.name]
        return Measurement(found, self.all_well)


TEST = Times()
