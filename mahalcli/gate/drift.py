"""Rows as they would be, had the columns that are allowed to drift stayed as usual."""

from dataclasses import replace

import numpy as np

from mahalcli.gate.base import Gate
from mahalcli.gate.rows import BatchRows
from mahalcli.model.cells import cells_of
from mahalcli.model.scores import score_rows
from mahalcli.stats.column_profile import Profile
from mahalcli.stats.sampling import sampling_priority


def without_drift(gate: Gate, sample: BatchRows, columns: set[str]) -> BatchRows:
    """A number keeps its rank, and takes the value that that rank usually has."""
    detector, table, rows = gate.detector, gate.detector.table, sample.features.astype(np.float64)
    baseline = gate.calibration.baseline
    for j in np.flatnonzero(np.isin(detector.column_names, list(columns))).tolist():
        present = np.flatnonzero(~np.isnan(rows[:, j]))
        if table and table.is_category[j]:  # the value that the rest of the row suggests
            rows[present, j] = cells_of(table, rows).expected[present, j]
        elif baseline:
            order = present[np.lexsort((sampling_priority(present), rows[present, j]))]
            usual = Profile(*(values[[j]] for values in baseline.profiles[0]))
            rows[order, j] = usual.simulated_rows(len(order))[:, 0]
    scores = replace(
        score_rows(detector, rows, gate.alpha, detector.scorer.epsilon), row=sample.scores.row
    )
    return sample._replace(features=rows, scores=scores)
