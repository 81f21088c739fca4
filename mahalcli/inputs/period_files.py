"""The rows of some periods, read once and then kept in a temporary file for each period."""

import pickle
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mahalcli.arrays import Array, members_of
from mahalcli.inputs.dataset import Chunk, Dataset, Shard
from mahalcli.inputs.source import Block, Cells, OnePass, Role
from mahalcli.schema import texts_among

Wanted = Callable[[Array], Array]  # from the rows' times to a mask


def only_rows_at(data: Dataset, column: str, is_wanted: Wanted) -> Dataset:
    """A table's other rows are then dropped before anything but their time is converted."""

    def narrowed(shard: Shard) -> Shard:
        if not (shard.one_pass and "batches" in shard.passes):
            return shard
        times = partial(shard.passes["batches"].convert, shard.features.name)
        parse = partial(_filtered, shard.one_pass.parse, times, Cells(column), is_wanted)
        return replace(shard, one_pass=shard.one_pass._replace(parse=parse))

    return replace(data, shards=tuple(map(narrowed, data.shards)))


def _filtered(parse: Any, times: Any, key: Cells, is_wanted: Wanted, size: int) -> Iterator[Any]:
    for batch in filter(len, parse(4 * size)):
        if (kept := is_wanted(times(batch, 0)[key])).any():
            yield batch if kept.all() else batch.take(np.flatnonzero(kept))


class _Stored(NamedTuple):
    block: Block

    def __len__(self) -> int:
        return len(self.block[Role.FEATURES])


class PeriodFiles:
    def __init__(self, folder: Path, like: Dataset) -> None:
        self._folder, self._like = folder, like
        self._model = next((s for s in like.shards if s.features.rows != 0), like.shards[0])
        self.rows: Counter[int] = Counter()  # by the period's number

    def add(self, chunk: Chunk, periods: Array, is_wanted: Array) -> None:
        places = np.flatnonzero(is_wanted)
        for members in members_of(periods[places] - periods[places].min()) if len(places) else ():
            rows, number = places[members], int(periods[places[members[0]]])
            block = {key: values[rows] for key, values in chunk.others.items()}
            block[Role.FEATURES] = features = chunk.features[rows]
            cells = (values for key, values in block.items() if isinstance(key, Cells))
            texts = texts_among(chunk.texts, features, cells)
            with (self._folder / str(number)).open("ab") as file:
                pickle.dump(block | {Role.TEXTS: texts}, file)
            self.rows[number] += len(rows)

    def dataset(self, names: dict[int, str]) -> Dataset:
        """With a shard for each of these periods."""
        shards = [self._shard(index, *pair) for index, pair in enumerate(names.items())]
        return replace(self._like, shards=tuple(shards), paths=(), files=())

    def _shard(self, index: int, number: int, name: str) -> Shard:
        model, rows = self._model, self.rows[number]
        read = OnePass(partial(_blocks, self._folder / str(number), rows), _as_it_is, joins=False)

        def source(key: Any, like: Any) -> Any:
            values = partial(_values, read, key)
            return replace(like, name=name, read=values, rows=rows, seekable=False)

        others = {key: source(key, like) for key, like in model.others.items()}
        passes = dict.fromkeys(model.passes, read)
        return Shard(source(Role.FEATURES, model.features), others, read, passes, index, name)


def _blocks(path: Path, rows: int, size: int) -> Iterator[_Stored]:
    if rows:
        with path.open("rb") as file:
            while file.peek(1):
                yield _Stored(pickle.load(file))  # written just now, in a folder of our own


def _as_it_is(name: str, stored: _Stored, start: int) -> Block:
    return dict(stored.block)


def _values(read: OnePass, key: Any, size: int, start: int) -> Iterator[Array]:
    return (block[key] for block in read.blocks("", size))
