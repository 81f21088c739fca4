"""Fails where a batch is one that the model has learnt, or another in the same run."""

import numpy as np

from mahalcli.gate.base import Batch, Counts, Gate, GateTest, Measurement, fault
from mahalcli.gate.rows import BatchRows
from mahalcli.stats.repeats import row_hashes

USUALLY_NEW = 0.8  # share of past batches, below which one that comes again is no fault
FEWEST_ROWS = 10  # fewer may be equal by chance


def fingerprint(counts: Counts) -> int:
    """Hashes a batch's features in any order. Times and ids are left out: they may be new."""
    return int(counts["sum"] % 2**64) if counts.get("rows", 0) >= FEWEST_ROWS else 0


class Repeated(GateTest):
    name, topic = "repeated", "Batches delivered twice"
    sees_invalid = True

    def gather(self, gate: Gate, rows: BatchRows) -> Counts:
        return {
            "sum": int(row_hashes(rows.features).sum()),
            "rows": rows.count * bool(rows.features.size),
        }

    def measure(self, gate: Gate, counts: Counts, batch: Batch) -> Measurement:
        known = {gate.learnt(self.name): "those that the model was fitted on"}
        if history := gate.detector.history:
            prints = history.fingerprints[history.fingerprints != 0]
            if len(set(prints.tolist())) < USUALLY_NEW * len(prints):  # as in a daily snapshot
                return Measurement([], "Batches often equal an earlier one.")
            for name, key in zip(history.names, history.fingerprints.tolist(), strict=True):
                known[key] = f"those of {name}, which the model has learnt"
        known |= {key: f"those of {name}" for key, name in batch.earlier.items()}
        if (own := fingerprint(counts)) and own in known and not batch.is_whole:
            # Checking the training rows is the first thing that a newcomer tries.
            warning_margin = np.inf if own == gate.learnt(self.name) and not history else 0.0
            clause = f"The rows are {known[own]}"
            return Measurement(
                [fault("repeated: batch", clause, warning_margin=warning_margin)], ""
            )
        return Measurement([], "No batch was delivered before.")
