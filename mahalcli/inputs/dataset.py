"""A dataset: shards of features, each with its labels and side columns, read as chunks."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import accumulate, chain, count, groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mahalcli.arrays import Array, block_rows
from mahalcli.errors import ChangedSchema, MahalError, counted
from mahalcli.inputs.file import File
from mahalcli.inputs.source import Contents, Misfit, Role, SideKey, Source
from mahalcli.schema import EncoderRecord, Schema

PathLike = str | os.PathLike[str]
Data = PathLike | Sequence[PathLike] | ArrayLike | Mapping[str, ArrayLike]


class Chunk(NamedTuple):
    features: Array
    others: dict[SideKey, Array]  # labels as they are stored, ids, and kept columns
    start: int  # the first row's number across all inputs
    shard: int  # of the first row
    name: str  # of that file
    offset: int  # the first row's number in that file
    epsilon: float  # how coarsely the features may have been rounded
    texts: dict[float, str] = {}  # of the category codes in it  # noqa: RUF012, never changed
    columns: dict[str, Any] = {}  # a table's typed `Values`, if they were asked for  # noqa: RUF012
    misfits: tuple[Misfit, ...] = ()  # among the features, where they are NaN
    files: tuple[tuple[int, str, int], ...] = ()  # index, name and rows of small shards it joins

    @property
    def numbers(self) -> Array:
        return np.arange(self.start, self.start + len(self.features))

    @property
    def kept(self) -> dict[str, Array]:
        return {key: values for key, values in self.others.items() if isinstance(key, str)}

    @property
    def shard_of_rows(self) -> Array:
        indices, _, rows = zip(*self.files or [(self.shard, "", len(self.features))], strict=True)
        return np.repeat(indices, rows)

    def some_rows(self, places: Array | slice) -> "Chunk":
        """Keeps the features, the misfits and the columns of only these rows."""
        if isinstance(places, slice):
            return self
        ranks = dict(zip(places.tolist(), count())) if self.misfits else {}
        misfits = tuple(m._replace(row=ranks[m.row]) for m in self.misfits if m.row in ranks)
        columns = {name: values.take(places) for name, values in self.columns.items()}
        return self._replace(features=self.features[places], misfits=misfits, columns=columns)

    def where(self, position: int) -> str:
        """The file and the row, for a message."""
        name, offset = self.name, self.offset
        for _, name, rows in self.files:  # noqa: B007, the last one counts
            if position < rows:
                break
            position, offset = position - rows, 0
        return f"{name}: row {offset + position}"

    def refuse_misfits(self) -> None:
        """Refuses a word among the numbers, for a model that takes no gaps."""
        for row, column, text in self.misfits[:1]:
            raise ChangedSchema(
                f"{self.where(row)}, '{column}': '{text[:60]}' is not a number like the others.",
                "If it means a gap, name it with --missing. If the column holds codes, name it in "
                "--categories when fitting.",
                (column,),
            )


class Piece(NamedTuple):
    """Rows of one shard as they are stored, with the labels or ids from other files."""

    shard: "Shard"
    offset: int
    rows: Any  # a matrix, or an Arrow batch
    others: dict[SideKey, Array]


@dataclass(frozen=True)
class Shard(Contents):
    index: int = 0
    argument: str = ""  # the file, directory or glob that it came from
    # Its first row in a labels file that has a header, or that serves several shards.
    labels_offset: int | None = None

    @property
    def labels(self) -> Source | None:
        return self.others.get(Role.LABELS)


@dataclass(frozen=True)
class Dataset:
    shards: tuple[Shard, ...]
    paths: tuple[str, ...] = ()  # of every file read; none for arrays in memory
    files: tuple[File, ...] = ()
    # A part of a larger dataset knows where it begins, and may cover a range of one shard.
    start: int = 0
    span: tuple[int, int] | None = None
    schema: Schema | None = None
    encoder: EncoderRecord | None = None
    is_raw: bool = False  # whether the user gave texts or images
    # The typed columns that a table's chunks carry, or None for all.
    carried: frozenset[str] | None = frozenset()
    has_features: bool = True

    @property
    def side(self) -> dict[SideKey, Source]:
        """The ids and the kept columns, as the first shard with rows has them."""
        filled = (shard for shard in self.shards if shard.features.rows != 0)
        others = next(filled, self.shards[0]).others
        return {key: source for key, source in others.items() if key is not Role.LABELS}

    @property
    def stored_types(self) -> dict[str, Any]:
        """The type of each kept column on which all the shards agree."""
        filled = [shard.others for shard in self.shards if shard.features.rows != 0]
        return {
            key: source.stored_type
            for key, source in self.side.items()
            if isinstance(key, str)
            and all(o[key].stored_type == source.stored_type for o in filled)
        }

    def empty_chunk(self) -> Chunk:
        side = {key: np.empty(0, object) for key in self.side}
        return Chunk(np.empty((0, self.dim)), side, 0, 0, "", 0, 0.0)

    def check_unchanged(self) -> None:
        for file in self.files:
            file.check_unchanged()

    @property
    def name(self) -> str:
        return ", ".join(dict.fromkeys(shard.argument for shard in self.shards))

    @property
    def dim(self) -> int:
        return self.shards[0].features.dim

    @property
    def columns(self) -> tuple[str, ...] | None:
        return self.shards[0].features.columns

    @property
    def epsilon(self) -> float:
        return max(shard.features.epsilon for shard in self.shards)

    @property
    def rows(self) -> int | None:
        if self.span:
            return self.span[1] - self.span[0]
        counts = [shard.features.rows for shard in self.shards]
        return None if None in counts else sum(filter(None, counts))

    @property
    def rows_estimate(self) -> int:
        sources = (shard.features for shard in self.shards)
        return self.rows or sum(source.rows or source.rows_estimate or 0 for source in sources)

    def with_columns(self, names: Iterable[str] | None = None) -> "Dataset":
        """Lets the chunks also carry these columns of a table, or else all of them."""
        return replace(self, carried=None if names is None else frozenset(names))

    def only_column(self, name: str) -> "Dataset":
        return replace(self, carried=frozenset([name]), has_features=False)

    def with_rows(self, counts: Sequence[int]) -> "Dataset":
        """Records the length of each shard."""
        shards = zip(self.shards, counts, strict=True)
        known = (replace(s, features=replace(s.features, rows=rows)) for s, rows in shards)
        return replace(self, shards=tuple(known))

    def counted(self) -> "Dataset":
        """Finds each shard's length, by reading those whose headers do not give it."""
        return self.with_rows([count_rows(shard.features) for shard in self.shards])

    def by_shard(self) -> list["Dataset"]:
        """Makes a dataset of each shard. Row numbers are right once the lengths are known."""
        starts = accumulate((shard.features.rows or 0 for shard in self.shards), initial=self.start)
        part = replace(self, paths=(), files=())
        pairs = zip(self.shards, starts, strict=False)
        return [replace(part, shards=(shard,), start=start) for shard, start in pairs]

    def chunks(self, size: int) -> Iterator[Chunk]:
        return (convert() for convert, _ in self.pending_chunks(size))

    def pending_chunks(self, size: int) -> Iterator[tuple[Callable[[], Chunk], int]]:
        """A function that gives each chunk, for any thread to call, and the chunk's rows.

        Small tables that are alike are joined, which saves most of their cost.
        """
        start, rows, waiting = self.start, 0, list[Piece]()
        needed = cache(self._needed)
        pieces = (p for s in self.shards for p in _pieces(s, needed, size, self.span))
        for piece in chain(pieces, [None]):
            if waiting and not (
                piece and rows + len(piece.rows) <= size and _joins(waiting[0], piece)
            ):
                table = waiting[0].shard.table
                yield partial(_chunk, waiting, table and needed(table.selection), start), rows
                start, rows, waiting = start + rows, 0, []
            if piece and piece.shard.table:
                waiting.append(piece)
                rows += len(piece.rows)
            elif piece:
                yield partial(_chunk, [piece], None, start), len(piece.rows)
                start += len(piece.rows)

    def _needed(self, selection: Any) -> Any:
        every = selection.columns
        columns = (
            every if self.carried is None else {k: every[k] for k in self.carried & every.keys()}
        )
        parts: dict[str, Any] = {} if self.has_features else {"features": {}, "side": {}}
        return replace(selection, columns=columns, **parts)


def _joins(first: Piece, other: Piece) -> bool:
    is_alike = other.shard.table and other.shard.table.selection is first.shard.table.selection
    return bool(is_alike and other.rows.schema.equals(first.rows.schema))


def _chunk(pieces: list[Piece], selection: Any, start: int) -> Chunk:
    shard, offset, rows, others = pieces[0]
    source = shard.features
    epsilon = max(source.epsilon, source.text_epsilon)
    chunk = Chunk(rows, others, start, shard.index, source.name, offset, epsilon)
    if selection is None:
        return chunk
    from mahalcli.inputs.tables.structure import one_batch

    try:
        found = selection.convert(source.name, one_batch([piece.rows for piece in pieces]), offset)
    except MahalError:
        for piece in pieces:  # one by one, which names the right file
            selection.convert(piece.shard.features.name, piece.rows, piece.offset)
        raise
    others = {key: np.concatenate([piece.others[key] for piece in pieces]) for key in others}
    runs = groupby(pieces, lambda piece: (piece.shard.index, piece.shard.features.name))
    files = tuple((*file, sum(len(piece.rows) for piece in run)) for file, run in runs)
    return chunk._replace(**found._asdict() | {"others": found.others | others}, files=files)


def _stored_rows(
    shard: Shard, needed: Any, size: int, first: int, stop: int | None
) -> Iterator[Any]:
    if shard.table:
        table, selection = shard.table
        for batch in table.batches(needed(selection).stored_names, size):
            yield from (batch.slice(at, size) for at in range(0, len(batch), size))
        return
    cursor = shard.features.cursor(size, first)
    while len(rows := cursor.take(size if stop is None else min(size, stop - first))):
        yield rows
        first += len(rows)


def _pieces(shard: Shard, needed: Any, size: int, span: tuple[int, int] | None) -> Iterator[Piece]:
    source, (offset, stop) = shard.features, span or (0, None)
    # A cursor opens its file only when it is first asked.
    cursors = {
        key: other.cursor(size, offset + ((key is Role.LABELS and shard.labels_offset) or 0))
        for key, other in shard.others.items()
        if not (shard.table and key in shard.table.selection.side)
    }
    found = _stored_rows(shard, needed, size, offset, stop) if source.rows != 0 else iter(())
    for rows in found:
        others = {key: cursor.take(len(rows)) for key, cursor in cursors.items()}
        for key in (key for key, values in others.items() if len(values) < len(rows)):
            total = offset + len(rows) + sum(map(len, found))
            raise unequal(source.name, total, shard.others[key], offset + len(others[key]))
        yield Piece(shard, offset, rows, others)
        offset += len(rows)
    if (labels := cursors.get(Role.LABELS)) and span is None and shard.labels_offset is None:
        spare = sum(iter(lambda: len(labels.take(size)), 0))
        if spare:
            raise unequal(source.name, offset, shard.others[Role.LABELS], offset + spare)


def unequal(name: str, rows: int, labels: Source, count: int) -> MahalError:
    return MahalError(
        f"{name} has {counted(rows, 'row')}, but {labels.name} has {counted(count, 'label')}.",
        f"Give one label per row, in the same order. {labels.length_hint}".strip(),
    )


def count_rows(source: Source) -> int:
    if source.rows is not None:
        return source.rows
    return sum(len(block) for block in source.read(block_rows(source.dim), 0))
