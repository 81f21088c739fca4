"""Which batch each row belongs to: by argument, by file, or by a column's value or period."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from mahalcli.arrays import Array, block_rows
from mahalcli.engines.base import Engine, Pass
from mahalcli.errors import MahalError
from mahalcli.gate.profile import add_counts
from mahalcli.inputs.dataset import Chunk, Dataset
from mahalcli.inputs.options import BY_FILE, BY_NOTHING
from mahalcli.inputs.source import natural_order
from mahalcli.stats import calendar
from mahalcli.text import as_text, shortened

MOST_BATCHES = 2000
NO_VALUE = "(missing)"  # the batch of the rows that lack a value, or have an absurd time
ANY_TIME = -3e10, 2.5e11  # the seconds from the year 1019 to 9892


class Key(NamedTuple):
    column: str
    period: str | None
    holds_times: bool = False
    plausible: tuple[float, float] = ANY_TIME
    zone: str | None = None

    @classmethod
    def of(cls, by: str) -> "Key":
        column, _, period = by.rpartition(":")
        return cls(column, period, True) if column and period in calendar.PERIODS else cls(by, None)

    def cells(self, chunk: Chunk) -> tuple[Array, dict[Any, str]]:
        """Seconds, numbers, or codes with their texts. An array has come along as it is."""
        if (column := chunk.columns.get(self.column)) and column.kind == "text":
            known = dict(enumerate(column.typed.dictionary.to_pylist()))
            return np.where(column.codes < 0, np.nan, column.codes), known
        if column:
            seconds = column.numbers.copy()
            seconds[list(column.misfits)] = np.inf
            return seconds, {}
        values = chunk.kept[self.column].tolist()
        texts = [
            as_text(int(v) if isinstance(v, float) and v.is_integer() else v).strip()
            for v in values
        ]
        distinct, places = np.unique(texts, return_inverse=True)
        if not self.period:
            codes = np.where(np.isin(distinct, ("", "NaT")), np.nan, np.arange(len(distinct)) + 0.5)
            return codes[places], dict(zip(codes.tolist(), distinct.tolist(), strict=True))
        from mahalcli.inputs.tables.times import seconds_of_texts

        return seconds_of_texts(distinct.tolist(), self.zone)[places], {}

    def names(self, chunk: Chunk) -> tuple[list[str], Array]:
        """The batches that occur in a chunk, and each row's position among them."""
        cells, texts = self.cells(chunk)
        is_time = self.holds_times and (self.period or self.column in chunk.columns)
        if self.period and len(cells) and np.isinf(cells).all():
            raise MahalError(
                f"{chunk.name}: column {self.column} is not a time, so --by cannot find its "
                f"{self.period}.",
                "Store it as a timestamp, or as text such as 2026-03-04T09:30:00Z.",
            )
        if is_time:
            cells = np.where(
                (cells >= self.plausible[0]) & (cells <= self.plausible[1]), cells, np.nan
            )
        if self.period:
            cells = np.where(
                np.isnan(cells), np.nan, calendar.numbered(np.nan_to_num(cells), self.period)
            )
        distinct, places = np.unique(np.where(np.isinf(cells), np.nan, cells), return_inverse=True)
        check_count(len(distinct), self.column)
        return [self._name(value, texts, bool(is_time)) for value in distinct.tolist()], places

    def _name(self, value: float, texts: dict[Any, str], is_time: bool) -> str:
        if value != value:
            return NO_VALUE
        if self.period:
            return calendar.name_of(int(value), self.period)
        if is_time:
            return calendar.moment(value).isoformat().removesuffix("T00:00:00")
        return shortened(texts.get(value) or str(int(value) if value.is_integer() else value), 200)


def key_for(by: str | None, data: Dataset) -> Key | None:
    """Finds the column that splits the rows into batches, if there is one."""
    fields = [s.features.schema for s in data.shards if s.features.rows != 0] or [data.schema]
    found = [
        next((f for f in schema.fields if f.role == "batch"), None) if schema else None
        for schema in fields
    ]
    if by in (None, BY_FILE, BY_NOTHING) or not (field := found[0]) or None in found:
        return None
    assert by and fields[0]
    key = Key.of(by)
    carried = next((shard.table.selection.columns for shard in data.shards if shard.table), ())
    return key._replace(
        column=next((n for n in carried if n.lower() == field.name.lower()), field.name),
        holds_times=key.holds_times or field.kind == "time",
        zone=dict(fields[0].reading).get("timezone"),
    )


class Extent(NamedTuple):
    """A batch's size, its first and last row numbers, and its earliest and latest time."""

    rows: int
    first: int
    last: int
    earliest: float
    latest: float

    def __add__(self, other: object) -> "Extent":
        assert isinstance(other, Extent)
        first, earliest = min(self.first, other.first), min(self.earliest, other.earliest)
        last, latest = max(self.last, other.last), max(self.latest, other.latest)
        return Extent(self.rows + other.rows, first, last, earliest, latest)


@dataclass(frozen=True, eq=False)
class Split:
    names: list[str]  # of the batches, in order
    rows: list[int | None]  # of each, where known before they are read
    of_shard: list[int] | None = None  # each shard's batch, unless a column decides
    key: Key | None = None
    extents: dict[str, Extent] = field(default_factory=dict)  # with a key
    joined: dict[str, str] = field(default_factory=dict)  # periods that count to another batch
    coverage: dict[str, float | None] = field(default_factory=dict)  # where it is not 1

    @cached_property
    def _places(self) -> dict[str, int]:
        places = {name: index for index, name in enumerate(self.names)}
        return places | {name: places[batch] for name, batch in self.joined.items()}

    def batches(self, chunk: Chunk) -> Array:
        """Each row's batch, as an index into `names`."""
        if self.key is None:
            return np.array(self.of_shard)[chunk.shard_of_rows]
        names, places = self.key.names(chunk)
        return np.array([self._places[name] for name in names], np.intp)[places]

    def with_extents(self, found: dict[str, Extent]) -> "Split":
        names = sorted(found, key=_in_order)
        return replace(self, names=names, rows=[found[name].rows for name in names], extents=found)


def split_rows(data: Dataset, by: str | None, key: Key | None, engine: Engine) -> Split:
    """A column takes a pass over the rows of its own, so that they need not be sorted."""
    if key is None:
        return split_by_files(data, by == BY_FILE)
    found: dict[str, Extent] = {}
    plan = Pass("Finding batches", block_rows(data.dim))
    for extents in engine.map(partial(extents_of, key), data.only_column(key.column), plan):
        add_counts(found, extents)
        check_count(len(found), key.column)
    return Split([], [], None, key).with_extents(found) if found else split_by_files(data, False)


def split_by_files(data: Dataset, each_file: bool) -> Split:
    """Makes a batch of each file, or else of each argument."""
    names: list[str] = []
    shards: list[list[int | None]] = []
    of_shard = []
    for shard in data.shards:
        name = shard.features.name if each_file else shard.argument
        if each_file or names[-1:] != [name]:
            names.append(name)
            shards.append([])
        shards[-1].append(shard.features.rows)
        of_shard.append(len(names) - 1)
    if each_file:
        check_count(len(names), BY_FILE)
    return Split(names, [None if None in r else sum(filter(None, r)) for r in shards], of_shard)


def check_count(batches: int, by: str) -> None:
    if batches > MOST_BATCHES:
        raise MahalError(
            f"--by {by} gives more than {MOST_BATCHES:,} batches, which is the limit.",
            "Give fewer rows, or split by a longer period, as in --by COLUMN:day or COLUMN:week.",
        )


def extents_of(key: Key, chunk: Chunk) -> dict[str, Extent]:
    names, places = key.names(chunk)
    order, sizes = np.argsort(places, kind="stable"), np.bincount(places)
    starts, times = sizes.cumsum() - sizes, np.nan_to_num(key.cells(chunk)[0])[order]
    numbers = chunk.numbers[order]
    folds = (
        fold.reduceat(values, starts).tolist()
        for values in (numbers, times)
        for fold in (np.minimum, np.maximum)
    )
    first, last, earliest, latest = folds
    return dict(zip(names, map(Extent, sizes.tolist(), first, last, earliest, latest), strict=True))


def _in_order(name: str) -> tuple[bool, float, object]:
    """Numbers by their value, also within a name, so that day 9 comes before day 10."""
    number = float(name) if re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", name) else np.inf
    return name == NO_VALUE, number, natural_order(name)


def as_one(data: Dataset) -> Split:
    return Split([data.name], [data.rows], [0] * len(data.shards))
