"""What all tables have in common: columns to choose from, and a reader of the chosen ones."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from mahalcli.arrays import Array
from mahalcli.errors import MahalError
from mahalcli.inputs.arrays.shapes import check_width, from_one_hot
from mahalcli.inputs.source import Block, Contents, Key, Request, Role, Source, choose_ids, flag_for
from mahalcli.inputs.tables.column import Column
from mahalcli.inputs.tables.column_choice import choose, choose_label, feature_names, require_column

Wanted = dict[Key, list[Column]]  # one column each, except for the features
# (wanted, block size hint) -> blocks. They may hold the features alone, if that is cheaper.
Reader = Callable[[Wanted, int], Iterator[Block]]


@dataclass(frozen=True)
class Table:
    name: str
    columns: list[Column]
    read: Reader
    source: Callable[..., Source]  # Source, with what the format knows filled in
    layout: Any = None  # the reader's own, by which it knows a shard that is laid out alike
    by_name_only: bool = False
    is_typed: bool = False  # whether the columns' types hold for every row
    # Shared by such shards, since choosing takes longer than reading a small one.
    choices: dict[Request, tuple[list[Column], Column | None]] = field(default_factory=dict)

    def contents(self, request: Request) -> Contents:
        if request.is_shard and self.source(self.name, None).rows == 0:
            return Contents(self._source(Role.FEATURES, []))
        if request not in self.choices:
            self.choices[request] = choose(self.name, self.columns, request, self.by_name_only)
        chosen, label = self.choices[request]
        if not chosen[0].width:  # a list column without rows has no width of its own
            chosen = [replace(chosen[0], width=request.dim or 0), *chosen[1:]]
        dim = sum(column.width for column in chosen)
        check_width(self.name, dim)
        names = feature_names(chosen)
        if request.columns and names and names != request.columns:
            by_name = {name.lower(): column for name, column in zip(names, chosen, strict=True)}
            if set(names) == set(request.columns):
                by_name = dict(zip(names, chosen, strict=True))
            keys = [key if key in by_name else key.lower() for key in request.columns]
            if sorted(keys) == sorted(by_name):
                chosen, names = [by_name[key] for key in keys], request.columns
        wanted: Wanted = {Role.LABELS: [label]} if label else {}
        for key, name in request.side_keys.items():
            wanted[key] = [require_column(self.name, self.columns, name, flag_for(key))]
        epsilon = max(column.epsilon for column in chosen)
        used = {column.position for column in chosen}
        unused = (c for c in self.columns if c.position not in used and len(c.path) < 2)
        left_out = tuple(column.name for column in unused if column.name)
        return Contents(
            self._source(
                Role.FEATURES, chosen, dim=dim, columns=names, epsilon=epsilon, left_out=left_out
            ),
            {key: self._values(key, columns[0]) for key, columns in wanted.items()},
            partial(self.read, {Role.FEATURES: chosen} | wanted),
        )

    def labels(self, key: str | None) -> Source:
        columns = [column for column in self.columns if not column.named_as_id]
        if key is None and _is_one_hot(columns):
            numbers = self._source(Role.FEATURES, columns)
            return replace(numbers, read=partial(_one_hot_labels, numbers), from_text=False)
        return self._values(Role.LABELS, choose_label(self.name, self.columns, key))

    def ids(self, key: str | None) -> Source:
        if key is None:
            plain = [c for c in self.columns if c.kind in ("number", "text")]
            plain = [c for c in plain if not c.fractional] or plain
            key = choose_ids(self.name, [column.name or str(column.position) for column in plain])
        return self._values(Role.IDS, require_column(self.name, self.columns, key, "--ids-key"))

    def keys(self) -> list[str]:
        return [column.name for column in self.columns if column.name]

    def _source(self, key: Key, chosen: list[Column], **facts: Any) -> Source:
        return self.source(self.name, partial(_read_one, self.read, key, chosen), **facts)

    def _values(self, key: Key, column: Column) -> Source:
        if key is Role.LABELS and column.kind in ("nested", "other"):
            raise MahalError(
                f"{self.name}: {column} does not hold one label per row.",
                "Name a column of integers or text with --labels-key.",
            )
        hint = "" if column.name else "If the first line is a header, name it with --labels-key."
        # A record or a list may have more in it further on, which its first type would drop.
        is_plain = str(column.stored_type) in ("int64", "double", "bool", "string")
        return self._source(
            key,
            [column],
            length_hint=hint,
            stored_type=column.stored_type if self.is_typed or is_plain else None,
        )


def _read_one(
    read: Reader, key: Key, columns: list[Column], size: int, start: int
) -> Iterator[Array]:
    return (block[key] for block in read({key: columns}, size)) if columns else iter(())


def _is_one_hot(columns: list[Column]) -> bool:
    samples = [column.sample for column in columns]
    if len(samples) < 2 or {len(sample) for sample in samples} != {len(samples[0])} - {0}:
        return False
    return bool(np.isin(samples, (0, 1)).all() and (np.sum(samples, axis=0) == 1).all())


def _one_hot_labels(numbers: Source, size: int, start: int) -> Iterator[Array]:
    for block in numbers.read(size, start):
        yield from_one_hot(numbers.name, block, start)
        start += len(block)


def ragged(name: str, row: int, length: int, column: Column) -> MahalError:
    return MahalError(
        f"{name}: row {row} has {length} values in {column}, but the first has {column.width}.",
        "Give every row a vector of the same length.",
    )


def not_numbers(name: str, column: Column) -> MahalError:
    return MahalError(
        f"{name}: {column} holds no plain numbers.",
        "Convert it, or choose other columns with --features-key.",
    )
