"""The rows of a log by period: how many each has, and those of some periods in a temporary file."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from mahalcli.arrays import Array, block_rows, members_of
from mahalcli.inputs.dataset import Dataset, Shard
from mahalcli.inputs.source import Role
from mahalcli.inputs.tables.structure import with_plain_types
from mahalcli.inputs.tables.table import STAGED_ROWS, Stage, Table
from mahalcli.inputs.tables.typed_table import Selection, TypedTable, side_source
from mahalcli.stats import calendar
from mahalcli.stats.calendar import Span

HOUR = 3600


def placed(seconds: Array, plausible: Span, earlier: float) -> Array:
    """A row whose time is missing or absurd takes that of the row before it, or else after it."""
    seconds = np.append(earlier, seconds)
    is_sound = (seconds >= plausible[0]) & (seconds <= plausible[1])
    places = np.where(is_sound, np.arange(len(seconds)), is_sound.argmax())
    found: Array = np.where(is_sound, seconds, np.nan)[np.maximum.accumulate(places)]
    return found[1:]


class PeriodRows:
    """Takes the rows of these periods from a dataset of tables."""

    def __init__(self, data: Dataset, column: str, period: str, numbers: range, plausible: Span):
        self._like, self._period, stage = data, period, Stage()
        self._parts: dict[int, dict[Selection, list[tuple[int, int]]]] = {}
        self._read, self._shards = stage.read, dict[Selection, Shard]()
        self._rows: Counter[tuple[int, Selection]] = Counter()
        seconds = np.array([np.nan])
        for shard in (shard for shard in data.shards if shard.table):
            table, selection = shard.table
            self._shards.setdefault(selection, shard)
            time = Selection({}, {}, {column: selection.columns[column]})
            for batch in filter(len, table.batches(selection.stored_names, STAGED_ROWS)):
                stamps = time.convert(table.name, batch, 0).columns[column].numbers
                seconds = placed(stamps, plausible, seconds[-1])
                found = calendar.numbered(np.nan_to_num(seconds, nan=-1e11), period) - numbers.start
                wanted = np.flatnonzero((found >= 0) & (found < len(numbers)))
                for rows in (wanted[members] for members in members_of(found[wanted])):
                    number = numbers[found[rows[0]]]
                    place = stage.add(with_plain_types(batch).take(rows))
                    self._parts.setdefault(number, {}).setdefault(selection, []).append(place)
                    self._rows[number, selection] += len(rows)

    def rows(self, number: int) -> int:
        return sum(self._rows[number, selection] for selection in self._parts.get(number, ()))

    def dataset(self, numbers: Iterable[int]) -> Dataset:
        """Makes a dataset in which each of these periods is one argument."""
        shards: list[Shard] = []
        for number in numbers:
            name = calendar.name_of(number, self._period)
            for selection, places in self._parts.get(
                number, {next(iter(self._shards)): []}
            ).items():
                like, rows = self._shards[selection], self._rows[number, selection]
                table = replace(like.table.table, name=name, rows=rows, constants=())
                table = replace(table, read=partial(self._read, places))
                others = {key: side_source(table, key, c) for key, c in selection.side.items()}
                features = replace(like.features, name=name, rows=rows)
                shards.append(
                    Shard(features, others, TypedTable(table, selection), len(shards), name)
                )
        return replace(self._like, shards=tuple(shards), paths=(), files=())


def as_table(data: Dataset) -> Table:
    """Makes a table of named arrays, whose features become one column of vectors."""
    labels = data.schema.names("label") if data.schema else ()

    def read(*_: object) -> Iterator[Any]:
        for chunk in data.chunks(block_rows(data.dim)):
            vectors = pa.FixedSizeListArray.from_arrays(chunk.features.ravel(), data.dim)
            own = chunk.kept | dict.fromkeys(labels, chunk.others.get(Role.LABELS))
            yield pa.record_batch({"features": vectors} | own)

    return Table(data.name, read, "arrays", data.rows)
