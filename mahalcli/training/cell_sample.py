"""A sample of a table's cells as texts, from which its rules are learnt."""

from collections import Counter
from functools import partial
from typing import Self

import numpy as np

from mahalcli.arrays import FEWEST_BEHIND, PAIRED_COLUMNS, block_rows
from mahalcli.engines.base import Engine, Pass
from mahalcli.inputs.dataset import Chunk, Dataset
from mahalcli.model.cell_rules import ODD_SHARE, CellRules, cell_rules_of
from mahalcli.model.detector import Detector
from mahalcli.schema import Schema
from mahalcli.stats.sampling import Sample

SAMPLED_CELLS = 200_000
MOST_BROKEN = (
    0.002  # share of training rows that may break a rule, since each becomes a false alarm
)


class CellSample:
    def __init__(self, schema: Schema | None, for_model: bool, rows: int | None) -> None:
        """A model holds the texts of its categories only, and only those of several rows."""
        fields = [f for f in (schema.fields if schema else ()) if f.role not in ("batch", "label")]
        numbers = [f for f in fields if f.kind == "number" and f.recurs and not for_model]
        chosen = [*(field for field in fields if field.kind == "text"), *numbers][:PAIRED_COLUMNS]
        self.fields, self._for_model = {field.name: field for field in chosen}, for_model
        self._sample = Sample(SAMPLED_CELLS // max(len(chosen), 10), rows)
        self._words, self._rows = Counter[tuple[str, str]](), 0

    def add(self, chunk: Chunk) -> None:
        places, columns = self._sample.candidates(chunk.numbers), chunk.columns
        gaps = np.full(len(places), "", object)
        cells = (
            columns[name].texts_at(places) if name in columns else gaps for name in self.fields
        )
        self._sample.add(chunk.numbers[places], *cells)
        words = Counter(misfit[1:] for misfit in chunk.misfits)
        self._words.update({word: count for word, count in words.items() if count > 1})
        self._rows += len(chunk.features)

    def merge(self, other: Self) -> None:
        self._sample.merge(other._sample)
        self._words.update(other._words)
        self._rows += other._rows

    def rules(self) -> CellRules:
        columns = dict(zip(self.fields, self._sample.columns()[1:], strict=True))
        limits = (FEWEST_BEHIND, MOST_BROKEN) if self._for_model else (3, 1.0)
        rules = cell_rules_of(columns, self.fields, *limits)
        for (name, word), count in self._words.items():
            if count >= max(ODD_SHARE * self._rows, FEWEST_BEHIND):
                rules.gap_words.setdefault(name, []).append(word)
        return rules


def with_cell_rules(detector: Detector, data: Dataset, engine: Engine, for_model: bool) -> Detector:
    if not (detector.table and data.schema):
        return detector
    start = partial(CellSample, data.schema, for_model, data.rows)
    plan = Pass("Learning the spellings", block_rows(data.dim))
    rules = engine.fold(start, data.with_columns(start().fields), plan).apply(CellSample.rules)
    return detector.with_encoding(cell_rules=rules)
