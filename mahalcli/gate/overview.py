"""What the reports show of all the rows: their scores, their classes and the worst of them."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from mahalcli.arrays import Array, as_objects
from mahalcli.gate.base import Gate
from mahalcli.gate.rows import BatchRows
from mahalcli.model.explain import explain, reasons
from mahalcli.model.scores import Scores
from mahalcli.stats.sampling import HISTOGRAM_ROWS, Sample
from mahalcli.text import LISTED


@dataclass(frozen=True)
class WorstRow:
    file: str
    row: int  # across all inputs
    file_row: int
    label: Any
    score: float | None
    p_value: float | None
    reason: str
    id: Any = None
    kept: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class FileCount:
    file: str
    rows: int
    flagged: int
    max_flagged: int  # that it would be allowed on its own


class Overview:
    """What the reports show of all the rows, whichever tests run."""

    def __init__(self) -> None:
        self.by_class: Array | int = 0  # (2, C): rows and flagged rows
        self.scores = Sample(HISTOGRAM_ROWS)
        self.worst: list[Scores] = []

    def add(self, gate: Gate, scored: BatchRows) -> None:
        if gate.max_invalid:
            scored = scored.select(~scored.scores.invalid)
        scores = scored.scores
        valid = ~scores.invalid
        nearest = scores.nearest[valid], scores.nearest[valid & scores.flagged]
        counts = [np.bincount(some, minlength=len(scores.classes)) for some in nearest]
        self._count(np.array(counts))
        self.scores.add(scores.row[valid], scores.score[valid])
        flagged = np.flatnonzero(scores.flagged)
        worst = scored.select(flagged[scores.select(flagged).strangest(LISTED)])
        if gate.detector.table and len(worst.scores):
            why = explain(gate.detector, worst.scores, worst.features, worst.texts).reason
        else:
            why = reasons(gate.detector, worst.scores, worst.features)
        labels = as_objects(worst.scores.label.tolist())
        self._keep_worst([replace(worst.scores, reason=why, lift=None, value=labels)])

    def merge(self, other: Self) -> None:
        self._count(other.by_class)
        self.scores.merge(other.scores)
        self._keep_worst(other.worst)

    def _count(self, by_class: Array | int) -> None:
        # The models of several periods may differ in their classes.
        is_alike = np.shape(by_class) == np.shape(self.by_class) or not np.ndim(self.by_class)
        self.by_class = self.by_class + by_class if is_alike else self.by_class

    def _keep_worst(self, more: list[Scores]) -> None:
        if any(map(len, more)):
            rows = Scores.join(self.worst + more)
            self.worst = [rows.select(rows.strangest(LISTED))]

    def worst_rows(self, files: list[FileCount]) -> list[WorstRow]:
        starts, found = np.cumsum([0, *(file.rows for file in files)]), []
        for worst in self.worst:
            ids = [None] * len(worst) if worst.id is None else worst.id.tolist()
            labels, why = np.asarray(worst.value), np.asarray(worst.reason)
            for k, row in enumerate(worst.row.tolist()):
                file = int(starts.searchsorted(row, "right")) - 1
                numbers = float(worst.score[k]), float(worst.p_value[k])
                score, p_value = (None if math.isnan(number) else number for number in numbers)
                kept = {name: values[k] for name, values in worst.kept.items()}
                where = files[file].file, row, row - int(starts[file])
                found.append(WorstRow(*where, labels[k], score, p_value, why[k], ids[k], kept))
        return found
