"""`scan --duplicates`: the rows that copy an earlier one, or one of another file."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from mahalcli.arrays import EMBEDDING_COLUMNS, Array, block_rows
from mahalcli.engines.base import Pass
from mahalcli.engines.threads import Threads
from mahalcli.errors import MahalError
from mahalcli.inputs.dataset import Chunk, Data
from mahalcli.inputs.options import By, Expected, Wanted
from mahalcli.model.scores import RowArrays
from mahalcli.operations.batch import open_data, open_ids
from mahalcli.operations.fit import wanted_for_fit
from mahalcli.schema import Schema, have_own_names
from mahalcli.stats.families import copies_among
from mahalcli.stats.repeats import exact_hashes, hashes_together
from mahalcli.training.passes import with_side

MOST_ROWS = 500_000  # of both files, since the time grows with their square


@dataclass(frozen=True, eq=False)
class Copies(RowArrays):
    copy_of: Array  # an earlier row, or a row of the other file
    similarity: Array  # 1 for an exact copy


def duplicates(features: Data, labels: Data | None, options: Mapping[str, Any]) -> Copies:
    engine, wanted = options.get("engine") or Threads(), wanted_for_fit({"auto": True, **options})
    wanted = wanted._replace(labels="if found", by=By(None), needs_features=False)
    files = [data := open_data(features, labels, options, wanted, engine)]
    if (against := options.get("against")) is not None:
        model = Expected(data.dim, data.columns, data.schema, data.encoder)
        files.insert(0, open_data(against, None, options, Wanted(model=model, auto=True), engine))
    if (rows := sum(each.rows_estimate for each in files)) > MOST_ROWS:
        raise MahalError(
            f"--duplicates compares up to {MOST_ROWS:,} rows, and got about {rows:,}.",
            "Split them, such as by class.",
        )
    schema, row_ids = data.schema or Schema(()), open_ids(options, data)
    is_embedding = bool(data.encoder or schema.names("vector")) or (
        data.dim >= EMBEDDING_COLUMNS
        and not (schema.has_categories or have_own_names(data.columns))
    )
    # A copy may have a key and a label of its own. What else is no number must be equal.
    equal = [f for f in schema.fields if f.role in ("category", "unused") and f.kind]
    names = [f.name for f in equal if not (is_embedding or (f.is_code and not f.recurs) or f.grows)]
    is_number = ~np.isin(data.columns or [""] * data.dim, schema.names("category"))
    work, plan = partial(_compared, names, is_number), Pass("Reading", block_rows(data.dim))
    parts = [list(engine.map(work, each.with_columns(names), plan)) for each in files]
    first = sum(len(keys) for _, keys, _ in parts[0]) if against is not None else None
    sides = RowArrays.join(
        [side for *_, side in parts[-1]] or [_compared(names, is_number, data.empty_chunk())[2]]
    )
    points, keys = (np.concatenate([part[k] for own in parts for part in own]) for k in (0, 1))
    del parts
    with engine.progress("Comparing", 0):
        copy_of, similarity = (
            each[first:] for each in copies_among(points, keys, first, is_embedding)
        )
    found = Copies(sides.classes, sides.row, copy_of, similarity, id=sides.id, kept=sides.kept)
    found = found.select(np.flatnonzero(copy_of >= 0))
    if top := options.get("top"):
        found = found.select(np.argsort(-found.similarity, kind="stable")[:top])
    return replace(found, id=row_ids.at(found.row, len(sides))) if row_ids else found


def _compared(names: list[str], is_number: Array, chunk: Chunk) -> tuple[Array, Array, RowArrays]:
    """The numbers, a hash of all that must be equal, and what is shown of each row."""
    numbers = chunk.features[:, is_number]
    is_gap = ~np.isfinite(numbers)
    hashes = [chunk.columns[name].hashes for name in names if name in chunk.columns]
    keys = hashes_together([exact_hashes(is_gap), *hashes])
    # Single precision would make long whole numbers equal, but halves an embedding's memory.
    kind = np.float32 if numbers.shape[1] >= EMBEDDING_COLUMNS else np.float64
    shown = with_side(RowArrays(np.empty(0), chunk.numbers), chunk)
    return np.where(is_gap, 0, numbers).astype(kind), keys, shown
