"""Some rows of a batch, with all that the tests may look at."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from mahalcli.arrays import Array
from mahalcli.inputs.dataset import Chunk
from mahalcli.model.detector import Detector
from mahalcli.schema import category_code
from mahalcli.stats.repeats import exact_hashes, row_hashes
from mahalcli.stats.sampling import drawn, lottery, scramble

SAMPLE_ROWS = 6000  # of a batch. The search for new classes takes time with their square


class BatchRows(NamedTuple):
    features: Array  # as they were read
    scores: Any  # `Scores`, or only `RowArrays` where facts are being learnt
    cells: dict[str, Array]  # of the columns that are no features, as `Cells` describes them
    texts: dict[float, str]  # of the codes in both

    @property
    def count(self) -> int:  # type: ignore[override]
        return len(self.features)

    def select(self, which: Array | slice) -> "BatchRows":
        cells = {name: values[which] for name, values in self.cells.items()}
        return BatchRows(self.features[which], self.scores.select(which), cells, self.texts)

    def columns(self, detector: Detector) -> Iterator[tuple[str, Array]]:
        """Every plain column. An embedding's are none."""
        if detector.columns or detector.table:
            yield from zip(detector.column_names, self.features.T, strict=False)
        yield from self.cells.items()

    def hashes(self) -> Array:
        """Equal only for rows that are equal in all columns."""
        hashes = (
            row_hashes(self.features) if self.features.size else np.zeros(self.count, np.uint64)
        )
        for name in sorted(self.cells):
            hashes = scramble(hashes + exact_hashes(self.cells[name][:, None]))
        return hashes


class RowSample:
    """The rows with the lowest draws, whatever the order in which they come."""

    def __init__(self, rows: BatchRows, size: int = SAMPLE_ROWS, total: int | None = None) -> None:
        if total and total > 2 * size:  # most have no real chance of being kept
            rows = rows.select(lottery(rows.scores.row) < 1.2 * size / total)
        self._size, self._parts = size, [_trimmed(rows, size)]

    def __iadd__(self, other: "RowSample") -> "RowSample":
        self._parts = self._parts + other._parts
        if sum(part.count for part in self._parts) > 2 * self._size:
            self._parts = [self.rows]
        return self

    @property
    def rows(self) -> BatchRows:
        if len(parts := self._parts) > 1:
            cells = {
                name: np.concatenate([p.cells.get(name, np.full(p.count, np.nan)) for p in parts])
                for name in dict.fromkeys(name for part in parts for name in part.cells)
            }
            features = np.concatenate([part.features for part in parts])
            scores = type(parts[0].scores).join([part.scores for part in parts])
            texts = {code: text for part in parts for code, text in part.texts.items()}
            self._parts = [_trimmed(BatchRows(features, scores, cells, texts), self._size)]
        return self._parts[0]


def _trimmed(rows: BatchRows, size: int) -> BatchRows:
    rows = rows.select(drawn(rows.scores.row, size))
    if len(rows.texts) < 1000:
        return rows
    return rows._replace(texts=texts_among(rows.texts, rows.features, rows.cells.values()))


def cells_of_chunk(detector: Detector, chunk: Chunk) -> tuple[dict[str, Array], dict[float, str]]:
    """The columns that are no features as floats, and the texts of all codes."""
    cells, texts = {}, dict(chunk.texts)
    features = set(detector.columns or ())
    for name, values in chunk.columns.items():
        if name in features or values.kind == "other":
            continue
        if values.kind == "text":
            known = values.typed.dictionary.to_pylist()
            codes = list(map(category_code, known))
            texts.update(zip(codes, known, strict=True))
            cells[name] = np.array([*codes, np.nan])[values.codes]
        else:
            cells[name] = values.numbers.astype(np.float64)
            cells[name][list(values.misfits)] = np.inf
    return cells, texts


def texts_among(texts: dict[float, str], rows: Array, cells: Iterable[Array]) -> dict[float, str]:
    codes = np.unique(np.concatenate([rows[rows > 2**20], *cells])).tolist()
    return {code: texts[code] for code in codes if code in texts}
