"""The tests that need no model. They are their metrics, and a few plain faults."""

from collections.abc import Iterable, Sequence
from itertools import compress
from math import sqrt
from typing import Any

import numpy as np

from mahalcli.arrays import blocks
from mahalcli.errors import counted, listed
from mahalcli.gate.answers import days_of
from mahalcli.gate.base import Batch, Counts, Gate, GateTest, Measurement, Statistic, fault
from mahalcli.gate.figures import figure, rounded
from mahalcli.gate.metrics import COPIES
from mahalcli.gate.profile import ALL_COLUMNS
from mahalcli.stats.calendar import number_of, period_of
from mahalcli.stats.groups import FEWEST_ROWS

LEAK = 0.75  # of the rows that the months before had
COPY_RATIO = 2  # by which such a copy's size may differ


def _note(name: str, clause: str, column: str = "") -> Statistic:
    return fault(name, clause, column, warning_margin=np.inf)


def _span(names: list[str], among: Sequence[str] = ()) -> str:
    places = [among.index(name) for name in names if name in among]
    if len(places) > 2 and places[-1] - places[0] == len(names) - 1:
        return f"from {names[0]} to {names[-1]}"
    return f"in {listed(names, 4)}"


def _window(gate: Gate, names: Iterable[str]) -> list[str]:
    """Keeps those of the past periods that lie in the window of `monitor`."""
    latest = (
        number_of(gate.outlook.history.names[-1]) if gate.outlook and gate.reviews_past else None
    )
    return [
        n for n in names if latest and gate.window and (number_of(n) or 0) > latest - gate.window
    ]


class Schema(GateTest):
    name, topic = "schema", "Columns and their types"
    all_well = "Every column is there, with its usual type."

    def applies(self, gate: Gate) -> bool:
        schema = gate.detector.schema
        return gate.has_names and schema is not None and not schema.from_archive

    def measure(self, gate: Gate, counts: Counts, batch: Batch) -> Measurement:
        assert gate.detector.schema
        found, present = [], batch.profile.present
        # Rows may well come without their label, or without the time that their file's name holds.
        for field in gate.plan.fields if batch.profile.rows else ():
            if field.role == "unused" and field.name not in present:
                clause = f"The column {field.name} is gone"
                found.append(fault(f"schema: {field.name} is gone", clause, field.name))
        for name in sorted(present - gate.detector.schema.by_name.keys()):
            clause = f"There is a new column, {name}, which the model does not check"
            found.append(fault(f"schema: {name} is new", clause, name, never_fails=True))
        return Measurement(found, self.all_well)


class Times(GateTest):
    name, topic = "times", "Times"
    all_well = "The times are plausible."

    def applies(self, gate: Gate) -> bool:
        history = gate.detector.history
        return any(f.kind == "time" for f in gate.plan.fields) or bool(
            history and history.period != "value"
        )

    def measure(self, gate: Gate, counts: Counts, batch: Batch) -> Measurement:
        found, outlook = [], gate.outlook
        if not batch.rows and (period := period_of(batch.name)):
            like = f"{days_of(batch.name)[0]:%A}s" if period == "day" else f"{period}s"  # type: ignore[index]
            found.append(fault("times: no rows", f"There are no rows, though past {like} had some"))
        if gone := _window(gate, filter(outlook.expects, outlook.empty_periods)) if outlook else []:
            found.append(
                _note("times: past", f"The past has a hole: there are no rows {_span(gone)}")
            )
        if gate.lost_rows and gate.reviews_past:
            clause = f"The table has {counted(gate.lost_rows, 'row')} without a plausible time"
            found.append(_note("times: lost", clause))
        return Measurement(found, self.all_well)


class Missing(GateTest):
    name, topic = "missing", "Missing values"
    all_well = "No column is missing more often than usual."

    def applies(self, gate: Gate) -> bool:
        return bool(gate.detector.table or gate.plan.fields)


class Formats(GateTest):
    name, topic = "formats", "Formats"
    all_well = "Codes, texts and numbers have their usual forms."

    def applies(self, gate: Gate) -> bool:
        return any(field.kind in ("text", "number") for field in gate.plan.fields)


class Duplicates(GateTest):
    name, topic = "duplicates", "Repeated rows"
    all_well = "No more rows repeat than usual."

    def measure(self, gate: Gate, counts: Counts, batch: Batch) -> Measurement:
        names = gate.outlook.history.names if gate.outlook else ()
        is_out: Any = (gate.outlook.outliers(COPIES.name) > 0).any(axis=1) if gate.outlook else ()
        if not (doubled := _window(gate, compress(names, is_out))):
            return Measurement([], self.all_well, tested=batch.is_whole and batch.rows > 1)
        clause = f"The past holds rows that came twice, {_span(doubled, names)}"
        return Measurement([_note("duplicates: past", clause)], self.all_well)


class Keys(GateTest):
    name, topic = "keys", "Unique keys"
    all_well = "No key repeats."

    def applies(self, gate: Gate) -> bool:
        return any(field.is_code or field.kind == "text" for field in gate.plan.fields)


class Segments(GateTest):
    name, topic = "segments", "Segments"
    all_well = "Each value of each key has its usual rows and totals."
    is_seasonal = True

    def applies(self, gate: Gate) -> bool:
        return bool(gate.detector.history and gate.plan.keys)


class Rows(GateTest):
    name, title, topic = "rows", "not empty", "Number of rows"
    is_seasonal = True

    def measure(self, gate: Gate, counts: Counts, batch: Batch) -> Measurement:
        has = f"The batch has {counted(batch.rows, 'valid row' if gate.max_invalid else 'row')}"
        if batch.rows < (least := 1 if gate.min_rows is None else gate.min_rows):
            is_empty = not (batch.rows or gate.max_invalid)
            clause = "The batch is empty" if is_empty else f"{has}, but needs {least:,}"
            return Measurement([fault("rows: least", clause)], "")
        found = [self._leak(gate), self._shrunk_copy(gate, batch, has)]
        return Measurement(list(filter(None, found)), f"{has}.")

    def _leak(self, gate: Gate) -> Statistic | None:
        """A slow loss passes from day to day, and shows only against the months before."""
        rows, window = np.array([*gate.past_rows.values()]), gate.window or 0
        stretch, before = max(window // 4, 1), rows[:-window]
        if not gate.reviews_past or len(before) < window:
            return None
        lately, usual = np.median(rows[-stretch:]), np.median(before)
        medians = [np.median(before[span]) for span in blocks(len(before), stretch)]
        if lately >= min(LEAK * usual, usual - 3 * (usual - min(medians)), usual - 3 * sqrt(usual)):
            return None
        now, then = figure(rounded(lately)), figure(rounded(usual))
        clause = f"The rows have dwindled to about {now}, from {then}"
        return _note("rows: leak", f"{clause} up to {[*gate.past_rows][-window - 1]}")

    def _shrunk_copy(self, gate: Gate, batch: Batch, has: str) -> Statistic | None:
        """A table that is overwritten keeps most of its rows, keys and all, and so its size."""
        facts, sketch = gate.detector.encoding.facts, batch.profile.sketches.get(ALL_COLUMNS)
        has_key = any(field.is_code and field.is_unique for field in gate.plan.fields)
        if gate.outlook or gate.min_rows is not None or gate.batches > 1:
            return None
        if not (facts and sketch and has_key and ALL_COLUMNS in gate.seen):
            return None
        share, compared = sketch.share_among(gate.seen[ALL_COLUMNS])
        is_copy = share > 0.5 and compared >= min(FEWEST_ROWS, batch.rows / 20)
        clause = f"{has}, but is a new copy of a table that had {facts.rows:,}"
        has_shrunk = COPY_RATIO * batch.rows < facts.rows
        return fault("rows: copy", clause) if is_copy and has_shrunk else None
