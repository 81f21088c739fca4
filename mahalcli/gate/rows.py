"""Some rows of a batch, with all that the tests may look at."""

from typing import Any, NamedTuple

import numpy as np

from mahalcli.arrays import Array
from mahalcli.model.scores import Scores
from mahalcli.stats.sampling import drawn, sampling_priority

SAMPLE_ROWS = 6000  # of a batch. The search for new classes takes time with their square


class BatchRows(NamedTuple):
    features: Array  # as they were read
    scores: Any  # `Scores`
    texts: dict[float, str]  # of the category codes among them
    # A table's typed columns, and these rows' positions in them. A sample has none.
    columns: dict[str, Any] = {}  # noqa: RUF012, never changed
    places: Array = np.empty(0, int)

    @property
    def count(self) -> int:  # type: ignore[override]
        return len(self.features)

    def select(self, which: Array | slice) -> "BatchRows":
        places = self.places[which] if self.columns else self.places
        return self._replace(
            features=self.features[which], scores=self.scores.select(which), places=places
        )

    def column(self, name: str) -> Any:
        """Gives a column's typed `Values` in these rows, or None if there is no such column."""
        return self.columns[name].take(self.places) if name in self.columns else None


class RowSample:
    """The rows with the lowest draws, whatever the order in which they come."""

    def __init__(self, rows: BatchRows, total: int | None = None) -> None:
        if total and total > 2 * SAMPLE_ROWS:  # most have no real chance of being kept
            rows = rows.select(sampling_priority(rows.scores.row) < 1.2 * SAMPLE_ROWS / total)
        self._parts = [_trimmed(BatchRows(*rows[:3]))]

    def __iadd__(self, other: "RowSample") -> "RowSample":
        self._parts = self._parts + other._parts
        if sum(part.count for part in self._parts) > 2 * SAMPLE_ROWS:
            self._parts = [self.rows]
        return self

    @property
    def rows(self) -> BatchRows:
        if len(parts := self._parts) > 1:
            features = np.concatenate([part.features for part in parts])
            scores = Scores.join([part.scores for part in parts])
            texts = {code: text for part in parts for code, text in part.texts.items()}
            self._parts = [_trimmed(BatchRows(features, scores, texts))]
        return self._parts[0]


def _trimmed(rows: BatchRows) -> BatchRows:
    rows = rows.select(drawn(rows.scores.row, SAMPLE_ROWS))
    if len(rows.texts) < 1000:
        return rows
    codes = np.intersect1d(rows.features, list(rows.texts)).tolist()
    return rows._replace(texts={code: rows.texts[code] for code in codes})
