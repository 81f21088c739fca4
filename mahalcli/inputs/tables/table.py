"""What all tables have in common: rows that Arrow parses, and columns typed from a sample."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mahalcli.arrays import Array
from mahalcli.errors import MahalError
from mahalcli.inputs.arrays.shapes import check_width, from_one_hot
from mahalcli.inputs.source import (
    Contents,
    Key,
    OnePass,
    Request,
    Role,
    Source,
    choose_ids,
    flag_for,
)
from mahalcli.inputs.tables.arrow.values import block_of
from mahalcli.inputs.tables.column import Column, Wanted
from mahalcli.inputs.tables.guesses import guess_label
from mahalcli.inputs.tables.lookup import require_column
from mahalcli.inputs.tables.roles import assign_roles
from mahalcli.inputs.tables.watched import batch_column, sampled_cells, watched_columns

SAMPLE_ROWS = 10_000
SAMPLE_BYTES = 2**23
FEWEST_SAMPLED = 200  # rows, however wide
SAMPLED_FILES = 200

Parser = Callable[[Wanted, int], Iterator[Any]]  # (wanted, block size hint) -> record batches
Sampler = Callable[[int], tuple[Any, int]]  # (rows) -> the format's own sample, and all the rows


def sample_rows(row_bytes: float) -> int:
    return int(np.clip(SAMPLE_BYTES // max(row_bytes, 1), FEWEST_SAMPLED, SAMPLE_ROWS))


class Choice(NamedTuple):
    wanted: dict[str, Wanted]  # for each of the passes of `Contents`, and under "" the usual one
    converters: dict[str, Any]
    facts: dict[str, Any]  # of the features


@dataclass(eq=False)
class Shape:
    """Shared by shards that are laid out alike, whose columns are typed together."""

    layout: Any  # the format's own, by which it knows such a shard
    describe: Callable[[list[Any]], list[Column]]  # from the files' samples
    rows: int  # to sample
    files: list[tuple[int, Sampler]] = field(default_factory=list)  # each with its size
    may_omit: bool = False  # whether a column that is all null may be left out, as in JSON
    # Choosing columns takes longer than reading a small shard.
    choices: dict[Any, Choice] = field(default_factory=dict)

    @cached_property
    def columns(self) -> list[Column]:
        step = 1 if self.may_omit else -(-len(self.files) // SAMPLED_FILES)
        files, whole = self.files[::step], sum(size for size, _ in self.files)
        sampled = max(sum(size for size, _ in files), 1)
        # Twice a fair share, so that an input of fewer rows is sampled whole.
        share = min(len(files), 2) * self.rows / sampled
        found = [sample(max(int(share * size), 2)) for size, sample in files]
        total = round(sum(rows for _, rows in found) * whole / sampled)
        return [replace(c, total=total) for c in self.describe([part for part, _ in found])]


@dataclass(frozen=True)
class Table:
    name: str
    shape: Shape
    parse: Parser
    source: Callable[..., Source]  # Source, with what the format knows filled in
    is_typed: bool = False  # whether the columns' types hold for every row
    constants: tuple[tuple[str, str], ...] = ()  # columns that the file leaves to its path

    @property
    def columns(self) -> list[Column]:
        own = self.shape.columns
        numbered = enumerate(self.constants, 1 + max((c.position for c in own), default=0))
        return own + [
            Column(at, key, "text", texts=(text,), path=(key,)) for at, (key, text) in numbered
        ]

    def contents(self, request: Request) -> Contents:
        if request.is_shard and self.source(self.name, None).rows == 0:
            return Contents(self._source(Role.FEATURES, []))
        key = request, tuple(name for name, _ in self.constants)
        if key not in self.shape.choices:
            self.shape.choices[key] = self._choose(request)
        choice = self.shape.choices[key]
        wanted, facts = choice.wanted[""], choice.facts
        others: dict[Key, Source] = {
            key: self._values(key, columns[0])
            for key, columns in wanted.items()
            if isinstance(key, str) or key in (Role.LABELS, Role.IDS)
        }
        features = self._source(Role.FEATURES, wanted[Role.FEATURES], **facts)
        passes = {
            k: OnePass(self._parser(w), choice.converters[k]) for k, w in choice.wanted.items()
        }
        return Contents(features, others, passes.pop(""), passes)

    def _choose(self, request: Request) -> Choice:
        chosen, label, batch, schema = assign_roles(self.name, self.columns, request)
        if label and request.dim and not request.schema:  # such a model has the codes as classes
            label = replace(label, value_names=())
        dim = sum(column.width for column in chosen)
        check_width(self.name, dim)
        wanted: Wanted = {Role.FEATURES: chosen}
        if label:
            wanted[Role.LABELS] = [label]
        for key, name in request.side_keys.items():
            wanted[key] = [require_column(self.name, self.columns, name, flag_for(key))]
        facts = {
            "dim": dim,
            "columns": _feature_names(chosen, request),
            "epsilon": max(column.epsilon for column in chosen),
            "schema": schema,
            "times": sampled_cells(batch) if batch and batch.time_form else None,
        }
        batches = batch_column(self.name, batch, request)
        watched = (
            watched_columns(self.columns, schema, request) | batches if request.watches else {}
        )
        passes = {"": wanted | batches, "batches": batches, "watched": watched}
        passes["watching"] = watched and wanted | watched
        light = {
            name: {key: [column.for_reading for column in some] for key, some in each.items()}
            for name, each in passes.items()
            if each
        }
        return Choice(light, {name: partial(block_of, each) for name, each in light.items()}, facts)

    def with_partition_columns(self, values: dict[str, str]) -> "Table":
        return replace(self, constants=tuple(values.items()))

    def _parser(self, wanted: Wanted) -> Callable[[int], Iterator[Any]]:
        if not self.constants:
            return partial(self.parse, wanted)
        return partial(_with_constants, self.parse, dict(self.constants), wanted)

    def one_pass(self, wanted: Wanted) -> OnePass:
        return OnePass(self._parser(wanted), partial(block_of, wanted))

    def labels(self, key: str | None) -> Source:
        columns = [column for column in self.columns if not column.named_as_id]
        if key is None and _is_one_hot(columns):
            numbers = self._source(Role.FEATURES, columns)
            return replace(numbers, read=partial(_one_hot_labels, numbers), from_text=False)
        if key is None:
            return self._values(Role.LABELS, guess_label(self.name, self.columns))
        return self._values(
            Role.LABELS, require_column(self.name, self.columns, key, "--labels-key")
        )

    def ids(self, key: str | None) -> Source:
        if key is None:
            plain = [c for c in self.columns if c.kind in ("number", "text")]
            plain = [c for c in plain if not c.fractional] or plain
            key = choose_ids(self.name, [column.key for column in plain])
        return self._values(Role.IDS, require_column(self.name, self.columns, key, "--ids-key"))

    def keys(self) -> list[str]:
        return [column.name for column in self.columns if column.name]

    def possible_labels(self) -> list[str]:
        return [column.key for column in self.columns if column.has_few_values]

    def _source(self, key: Key, chosen: list[Column], **facts: Any) -> Source:
        read = partial(_read_one, self.name, self.one_pass({key: chosen}) if chosen else None, key)
        return self.source(self.name, read, **facts)

    def _values(self, key: Key, column: Column) -> Source:
        if key is Role.LABELS and column.kind in ("nested", "other"):
            raise MahalError(
                f"{self.name}: {column} does not hold one label per row.",
                "Name a column of integers or text with --labels-key.",
            )
        hint = "" if column.name else "If the first line is a header, name it with --labels-key."
        return self._source(key, [column], length_hint=hint, stored_type=self.stored_type(column))

    def stored_type(self, column: Column) -> Any:
        """None for a record or a list that may hold more elsewhere than its sample does."""
        is_plain = str(column.stored_type) in ("int64", "double", "bool", "string")
        return column.stored_type if self.is_typed or is_plain else None


def shape_like(like: Any, layout: Any) -> Shape | None:
    """That of the shard before, if it has this layout."""
    is_alike = isinstance(like, Table) and type(like.shape.layout) is type(layout)
    return like.shape if is_alike and like.shape.layout == layout else None


def together(tables: list[Table], added: tuple[str, ...]) -> Table:
    """The first, with the samples of all, so that its roles suit every shard.

    `added` are columns that the table has, though an older file may lack them.
    """
    shapes = list(dict.fromkeys(table.shape for table in tables))
    columns = {column.key: column for column in shapes[0].columns}
    for column in (column for shape in shapes[1:] for column in shape.columns):
        if column.key in columns:
            columns[column.key] = _of_both(columns[column.key], column)
        elif column.key in added:
            columns[column.key] = replace(column, position=len(columns))
    shape = replace(shapes[0], choices={})
    vars(shape)["columns"] = list(columns.values())
    return replace(tables[0], shape=shape, constants=())


def _of_both(first: Column, second: Column) -> Column:
    if first.kind != second.kind:  # text holds any value, and a blank column says nothing
        return max(first, second, key=lambda column: (not column.is_blank, column.kind == "text"))
    is_alike = first.stored is not None and second.stored is not None
    is_alike = is_alike and first.stored.type == second.stored.type
    return replace(
        first,
        sample=np.r_[first.sample, second.sample],
        texts=first.texts + second.texts,
        stored=pa.concat_arrays([first.stored, second.stored]) if is_alike else first.stored,
        total=first.total + second.total,
    )


def _feature_names(features: list[Column], request: Request) -> tuple[str, ...] | None:
    """None where the columns have no names of their own, unless a category needs one."""
    names = tuple(column.key for column in features)
    kinds = {column.kind for column in features}
    is_named = all(c.name for c in features) and names != tuple(map(str, range(len(names))))
    if "list" in kinds or not (is_named or "category" in kinds):
        return None
    return request.columns if request.columns and len(request.columns) == len(names) else names


def _with_constants(
    parse: Parser, values: dict[str, str], wanted: Wanted, size: int
) -> Iterator[Any]:
    own = {key: [c for c in some if c.key not in values] for key, some in wanted.items()}
    for batch in parse({key: some for key, some in own.items() if some}, size):
        for name, text in values.items():
            batch = batch.append_column(name, pa.repeat(text, len(batch)))
        yield batch


def _read_one(name: str, read: OnePass | None, key: Key, size: int, start: int) -> Iterator[Array]:
    return (block[key] for block in read.blocks(name, size)) if read else iter(())


def _is_one_hot(columns: list[Column]) -> bool:
    samples = [column.sample for column in columns]
    if len(samples) < 2 or {len(sample) for sample in samples} != {len(samples[0])} - {0}:
        return False
    return bool(np.isin(samples, (0, 1)).all() and (np.sum(samples, axis=0) == 1).all())


def _one_hot_labels(numbers: Source, size: int, start: int) -> Iterator[Array]:
    for block in numbers.read(size, start):
        yield from_one_hot(numbers.name, block, start)
        start += len(block)
