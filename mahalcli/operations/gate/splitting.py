"""Which batch each row belongs to: by argument, by file, or by a column's value or period."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from mahalcli.arrays import Array, block_rows
from mahalcli.engines.base import Engine, Pass
from mahalcli.errors import MahalError, warn
from mahalcli.inputs.dataset import Chunk, Dataset
from mahalcli.inputs.source import Request
from mahalcli.text import as_text, shortened

MOST_BATCHES = 2000
BY_FILE = "file"
NO_VALUE = "(missing)"  # the batch of the rows that lack a value in the column
PERIODS = {"hour": "%Y-%m-%dT%H", "day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m"}


class Key(NamedTuple):
    column: str
    period: str | None

    @classmethod
    def of(cls, by: str) -> "Key":
        column, _, period = by.rpartition(":")
        return cls(column, period) if column and period in PERIODS else cls(by, None)

    def names(self, chunk: Chunk) -> tuple[list[str], Array]:
        """The batches that occur in a chunk, and each row's position among them."""
        values = chunk.kept[self.column].tolist()
        try:
            named = {value: self._name(value, chunk.name) for value in dict.fromkeys(values)}
        except TypeError:
            raise MahalError(
                f"{chunk.name}: column {self.column} holds lists, which cannot name batches.",
                "Give --by a column of dates, numbers or names.",
            ) from None
        places = {name: index for index, name in enumerate(dict.fromkeys(named.values()))}
        return list(places), np.array([places[named[value]] for value in values], np.intp)

    def _name(self, value: Any, file: str) -> str:
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if not (text := as_text(value).strip()) or text == "NaT":
            return NO_VALUE
        if self.period is None:
            is_day = isinstance(value, datetime) and value.time() == time()
            return value.date().isoformat() if is_day else text
        try:
            # Digits alone may be a date such as 20260304, but longer ones only look like one.
            if not isinstance(value, date) and text.isdecimal() and len(text) != 8:
                raise ValueError(text)
            moment = datetime.fromisoformat(text.removesuffix(" UTC"))
        except ValueError:
            raise MahalError(
                f"{file}: '{shortened(text, 40)}' in column {self.column} is not a time, so --by "
                f"cannot find its {self.period}.",
                "Store it as a timestamp, or as ISO 8601 text such as 2026-03-04T09:30:00Z.",
            ) from None
        return (moment.astimezone(UTC) if moment.tzinfo else moment).strftime(PERIODS[self.period])


def by_request(request: Request, by: str | None) -> Request:
    """Asking also for the column that splits the rows, which is then no feature."""
    if by is None or by == BY_FILE:
        return request
    column = Key.of(by).column
    return request._replace(by=column, keep=tuple(dict.fromkeys([*request.keep, column])))


@dataclass(frozen=True, eq=False)
class Split:
    names: list[str]  # of the batches, in order
    rows: list[int | None]  # of each, where known before they are read
    of_shard: list[int] | None = None  # each shard's batch, unless a column decides
    key: Key | None = None
    spans: Array | None = None  # with a key, (batches, 2): the first and last row of each

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}

    def batches(self, chunk: Chunk) -> Array:
        """Each row's batch, as an index into `names`."""
        if self.key is None:
            return np.full(len(chunk.features), (self.of_shard or [])[chunk.shard])
        names, places = self.key.names(chunk)
        return np.array([self._places[name] for name in names], np.intp)[places]

    def holds(self, batches: Array, chunk: Chunk) -> Array:
        """A mask of the chunk's rows that are in one of these batches."""
        return np.isin(self.batches(chunk), batches)


def split_rows(data: Dataset, by: str | None, engine: Engine) -> Split:
    """A column takes a pass over the rows of its own, so that they need not be sorted."""
    if by is not None and by != BY_FILE:
        return _by_column(data, by, engine)
    names: list[str] = []
    shards: list[list[int | None]] = []
    of_shard = []
    for shard in data.shards:
        name = shard.features.name if by else shard.argument
        if by or names[-1:] != [name]:
            names.append(name)
            shards.append([])
        shards[-1].append(shard.features.rows)
        of_shard.append(len(names) - 1)
    if by:
        _check_count(len(names), by)
    return Split(names, [None if None in r else sum(filter(None, r)) for r in shards], of_shard)


def _check_count(batches: int, by: str) -> None:
    if batches > MOST_BATCHES:
        raise MahalError(
            f"--by {by} gives more than {MOST_BATCHES:,} batches, which is the limit.",
            "Give fewer rows, or split by a longer period, as in --by COLUMN:day or COLUMN:week.",
        )


def _extents(key: Key, by: str, chunk: Chunk) -> dict[str, tuple[int, int, int]]:
    """The rows of each batch in a chunk, with the numbers of its first and its last."""
    names, places = key.names(chunk)
    _check_count(len(names), by)
    last = np.zeros(len(names), np.int64)
    np.maximum.at(last, places, chunk.numbers)
    _, first, counts = np.unique(places, return_index=True, return_counts=True)
    return dict(zip(names, zip(counts, chunk.start + first, last, strict=True), strict=True))


def _by_column(data: Dataset, by: str, engine: Engine) -> Split:
    key, plan = Key.of(by), Pass("Finding batches", block_rows(data.dim))
    found: dict[str, tuple[int, int, int]] = {}
    for extents in engine.map(partial(_extents, key, by), data, plan):
        for name, (rows, first, last) in extents.items():
            earlier, first, _ = found.get(name, (0, first, last))
            found[name] = earlier + int(rows), first, last
        _check_count(len(found), by)
    found = found or {data.name: (0, 0, 0)}
    names = sorted(found, key=_natural_order)
    if date := _year_last_date(list(found)):
        warn(
            f"--by {by}: dates such as '{shortened(date, 40)}' are not sorted, so the batches "
            "are in the order of their first rows. To have them sorted, write them as 2026-03-04."
        )
        names.sort(key=lambda name: (name == NO_VALUE, found[name][1]))
    spans = np.array([found[name][1:] for name in names])
    return Split(names, [found[name][0] for name in names], None, key, spans)


def _year_last_date(names: list[str]) -> str | None:
    """The first name that is such a date. Beside 1.2.9, which has no year, 1.2.10 is a version."""
    from mahalcli.inputs.tables.cells import YEAR_LAST_DATE  # a check of arrays starts without it

    if any(re.fullmatch(r"[0-9]+\.[0-9]+\.[0-9]", name) for name in names):
        return None
    return next(filter(YEAR_LAST_DATE.match, names), None)


def _natural_order(name: str) -> tuple[bool, float, list[str | int]]:
    """Numbers by their value, also within a name, so that day 9 comes before day 10."""
    number = float(name) if re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", name) else np.inf
    parts = re.split("([0-9]{1,18})", name)
    return name == NO_VALUE, number, [int(p) if k % 2 else p for k, p in enumerate(parts)]
