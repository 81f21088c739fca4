"""Fails where a column is gone or has another type. A new column is only a warning."""

from collections import Counter
from typing import ClassVar

import numpy as np

from mahalcli.gate.base import Batch, Counts, Gate, Measurement, fault
from mahalcli.gate.rows import BatchRows
from mahalcli.gate.shares import Kind, Marks, ShareTest


class Schema(ShareTest):
    name, topic, rank = "schema", "Columns and their types", 10
    kinds: ClassVar = {"another type": Kind("has values of another type")}
    sees_invalid = True

    def applies(self, gate: Gate) -> bool:
        schema = gate.detector.schema
        return gate.has_names and schema is not None and not schema.from_archive

    def marks(self, gate: Gate, rows: BatchRows) -> Marks:
        for field in gate.watched("number", "time"):
            if field.name in rows.cells:
                yield "another type", field.name, np.isinf(rows.cells[field.name])

    def verb(self, gate: Gate, kind: str, column: str) -> str:
        assert gate.detector.schema
        return f"is no {gate.detector.schema.by_name[column].kind}"

    def gather(self, gate: Gate, rows: BatchRows) -> Counts:
        assert gate.detector.schema
        # Rows may well come without their label, or without the time that their file's name holds.
        expected = [f.name for f in gate.watched("number", "time", "text") if f.role == "unused"]
        gone = Counter({name: rows.count for name in expected if name not in rows.cells})
        new = Counter(name for name in rows.cells if name not in gate.detector.schema.by_name)
        return super().gather(gate, rows) | {"gone": gone, "new": new}

    def measure(self, gate: Gate, counts: Counts, batch: Batch) -> Measurement:
        found = self.statistics(gate, counts, batch)
        for name in counts.get("gone", ()):
            found.append(fault(f"schema: {name} is gone", f"The column {name} is gone", name))
        for name in counts.get("new", ()):
            clause = f"There is a new column, {name}, which the model does not check"
            found.append(fault(f"schema: {name} is new", clause, name, never_fails=True))
        return Measurement(found, "Every column is there, with its usual type.")


TEST = Schema()
