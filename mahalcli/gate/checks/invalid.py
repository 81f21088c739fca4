"""Fails where rows hold infinity, or NaN where the model takes no gaps."""

import numpy as np

from mahalcli.errors import counted, listed
from mahalcli.gate.base import Batch, Counts, Gate, GateTest, Measurement, Statistic, untested
from mahalcli.gate.figures import Axis
from mahalcli.gate.rows import BatchRows
from mahalcli.model.explain import why_invalid
from mahalcli.text import EXAMPLES


class Invalid(GateTest):
    name, title, topic = "invalid", "valid rows", "Invalid rows"
    needs = "calibration"
    sees_invalid = judges_rows = judges_shards = True

    def gather(self, gate: Gate, rows: BatchRows) -> Counts:
        cells = rows.features[rows.scores.invalid]
        is_bad = np.isinf(cells) if gate.detector.table else ~np.isfinite(cells)
        return {"rows": rows.count, "invalid": len(cells), "by column": is_bad.sum(axis=0)}

    def measure(self, gate: Gate, counts: Counts, batch: Batch) -> Measurement:
        what = why_invalid(gate.detector)
        rows, invalid = max(counts.get("rows", 0), 1), counts.get("invalid", 0)
        clause, odd, most = f"No row holds {what}", list[str](), int(gate.max_invalid * rows + 1e-9)
        if invalid:
            by_column, names = counts["by column"], gate.detector.column_names
            # Rows that are missing altogether count in every column, and single none out.
            order = np.argsort(-by_column, kind="stable")
            odd = [names[j] for j in order if by_column[j] > by_column.min()]
            where = []
            if odd:
                where.append(f"{'columns' if len(odd) > 1 else 'column'} {listed(odd, EXAMPLES)}")
            if by_column.min():
                where.append("every column")
            allowed = f"; {most:,} are allowed" if gate.max_invalid else ""
            clause = (
                f"{counted(invalid, 'invalid row')} with {what} in {' or in '.join(where)}{allowed}"
            )
        share = Statistic(
            "invalid: share",
            invalid / rows,
            most / rows,
            lambda *_: clause,
            Axis(f"Rows with {what}"),
            blames=lambda: tuple(odd[:EXAMPLES]),
            is_fixed=True,
        )
        return Measurement([share], f"{clause}.")

    def measure_shard(self, gate: Gate, counts: Counts, batch: Batch) -> Measurement:
        if gate.max_invalid:
            return untested("some are allowed")
        return self.measure(gate, counts, batch)
