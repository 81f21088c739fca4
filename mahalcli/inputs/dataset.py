"""A dataset: shards of features, each with its labels and side columns, read as chunks."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mahalcli.arrays import Array, block_rows, blocks
from mahalcli.errors import MahalError, counted
from mahalcli.inputs.file import File
from mahalcli.inputs.source import Block, Cells, Contents, Key, Role, Source
from mahalcli.schema import EncoderRecord, Schema

PathLike = str | os.PathLike[str]
Data = PathLike | Sequence[PathLike] | ArrayLike | Mapping[str, ArrayLike]


class Chunk(NamedTuple):
    features: Array
    others: Block  # labels as they are stored, ids, and kept columns
    start: int  # the first row's number across all inputs
    shard: int
    name: str  # of the file
    offset: int  # the first row's number in that file
    epsilon: float  # how coarsely the features may have been rounded
    texts: dict[float, str] = {}  # of the category codes in it  # noqa: RUF012, never changed
    shards: Array | None = None  # of each row, where several small ones were joined

    @property
    def numbers(self) -> Array:
        return np.arange(self.start, self.start + len(self.features))

    @property
    def kept(self) -> dict[str, Array]:
        return {key: values for key, values in self.others.items() if isinstance(key, str)}

    @property
    def cells(self) -> dict[str, Array]:
        return {key.name: values for key, values in self.others.items() if isinstance(key, Cells)}

    @property
    def shard_of_rows(self) -> Array:
        return np.full(len(self.features), self.shard) if self.shards is None else self.shards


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

    @property
    def side(self) -> dict[Key, Source]:
        """The ids and the kept columns, as the first shard with rows has them."""
        filled = (shard for shard in self.shards if shard.features.rows != 0)
        others = next(filled, self.shards[0]).others
        return {key: source for key, source in others.items() if key is not Role.LABELS}

    @property
    def stored_types(self) -> dict[str, Any]:
        """Of the kept columns whose type all the shards agree on."""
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

    @property
    def sampled_times(self) -> Array:
        """Of the column that splits the rows. Shards that are alike share one sample."""
        samples = (shard.features.times for shard in self.shards)
        distinct = {id(times): times for times in samples if times is not None}
        return np.concatenate([np.empty(0), *distinct.values()])

    def reading(self, columns: str) -> "Dataset":
        """By one of the `passes` of a table, for the shards that have it."""
        shards = (replace(s, one_pass=s.passes.get(columns, s.one_pass)) for s in self.shards)
        return replace(self, shards=tuple(shards))

    def with_rows(self, counts: Sequence[int]) -> "Dataset":
        """With each shard's length known."""
        shards = zip(self.shards, counts, strict=True)
        known = (replace(s, features=replace(s.features, rows=rows)) for s, rows in shards)
        return replace(self, shards=tuple(known))

    def counted(self) -> "Dataset":
        """As `with_rows`, reading the shards whose headers do not give a length."""
        return self.with_rows([count_rows(shard.features) for shard in self.shards])

    def by_shard(self) -> list["Dataset"]:
        """One part per shard. Their row numbers are right once the lengths are known."""
        starts = accumulate((shard.features.rows or 0 for shard in self.shards), initial=self.start)
        part = Dataset((), schema=self.schema, encoder=self.encoder)
        pairs = zip(self.shards, starts, strict=False)
        return [replace(part, shards=(shard,), start=start) for shard, start in pairs]

    def chunks(self, size: int, joins: bool = False) -> Iterator[Chunk]:
        """With `joins`, a chunk may hold several small shards, which saves most of their cost."""
        start = self.start
        for run in _runs(self.shards, size) if joins else ([shard] for shard in self.shards):
            joined = _joined_chunk(run, start) if len(run) > 1 else None
            for shard in run[:1] if joined else run:
                for chunk in [joined] if joined else _shard_chunks(shard, size, start, self.span):
                    yield chunk
                    start += len(chunk.features)


def _runs(shards: Sequence[Shard], size: int) -> Iterator[list[Shard]]:
    """Of shards that are converted alike, and that together have about `size` rows at most."""
    run: list[Shard] = []
    rows, earlier = 0, None
    for shard in shards:
        own = shard.features.rows or shard.features.rows_estimate or 0
        is_whole = shard.labels is None and not shard.features.name.endswith(".gz")
        convert = (
            shard.one_pass.convert if shard.one_pass and shard.one_pass.joins and is_whole else None
        )
        if run and (convert is None or convert is not earlier or rows + own > size):
            yield run
            run, rows = [], 0
        run.append(shard)
        rows, earlier = rows + own, convert
    if run:
        yield run


def _joined_chunk(run: list[Shard], start: int) -> Chunk | None:
    """None where they must be read one by one, which also names the file of a bad value."""
    import pyarrow as pa

    first, source = run[0], run[0].features
    assert first.one_pass
    parsed = [list(shard.one_pass.parse(2**20)) for shard in run if shard.one_pass]
    counts = [sum(map(len, batches)) for batches in parsed]
    try:
        table = pa.Table.from_batches([batch for batches in parsed for batch in batches])
        block = first.one_pass.convert(source.name, table.combine_chunks().to_batches()[0], 0)
    except (ValueError, IndexError):
        return None
    for key in first.others.keys() - block.keys():  # such as partitions
        parts = (s.others[key].cursor(n or 1).take(n) for s, n in zip(run, counts, strict=True))
        block[key] = np.concatenate(list(parts))
    rows, texts = block.pop(Role.FEATURES), block.pop(Role.TEXTS)
    shards = np.repeat([shard.index for shard in run], counts)
    epsilon = max(source.epsilon, source.text_epsilon)
    return Chunk(rows, block, start, first.index, source.name, 0, epsilon, texts, shards)


def _feature_blocks(shard: Shard, size: int, first: int, stop: int | None) -> Iterator[Block]:
    if shard.one_pass:
        for block in shard.one_pass.blocks(shard.features.name, size):
            texts = {Role.TEXTS: block.pop(Role.TEXTS, {})}
            for span in blocks(len(block[Role.FEATURES]), size):
                yield {key: values[span] for key, values in block.items()} | texts
        return
    cursor = shard.features.cursor(size, first)
    while len(rows := cursor.take(size if stop is None else min(size, stop - first))):
        yield {Role.FEATURES: rows}
        first += len(rows)


def _shard_chunks(
    shard: Shard, size: int, start: int, span: tuple[int, int] | None
) -> Iterator[Chunk]:
    source = shard.features
    first, stop = span or (0, None)
    epsilon, offset = max(source.epsilon, source.text_epsilon), first
    # A cursor opens its file only when it is first asked.
    cursors = {
        key: other.cursor(size, first + ((key is Role.LABELS and shard.labels_offset) or 0))
        for key, other in shard.others.items()
    }
    found = _feature_blocks(shard, size, first, stop) if source.rows != 0 else iter(())
    for block in found:
        rows, texts = block.pop(Role.FEATURES), block.pop(Role.TEXTS, {})
        cursors = {key: cursor for key, cursor in cursors.items() if key not in block}
        for key, cursor in cursors.items():
            block[key] = cursor.take(len(rows))
            if len(block[key]) < len(rows):
                total = offset + len(rows) + sum(len(rest[Role.FEATURES]) for rest in found)
                raise unequal(source.name, total, shard.others[key], offset + len(block[key]))
        number = start + offset - first
        yield Chunk(rows, block, number, shard.index, source.name, offset, epsilon, texts)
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
