"""What all tables have in common: columns to choose from, and a reader of the chosen ones."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress, islice
from typing import Any

import numpy as np

from mahalcli.arrays import Array
from mahalcli.errors import MahalError
from mahalcli.inputs.arrays.shapes import check_width, from_one_hot
from mahalcli.inputs.source import Block, Contents, Key, Request, Role, Source, choose_ids, flag_for
from mahalcli.inputs.tables.cells import is_missing
from mahalcli.inputs.tables.column import Column, text_column
from mahalcli.inputs.tables.guesses import guess_label
from mahalcli.inputs.tables.lookup import require_column
from mahalcli.inputs.tables.roles import Assignment, assign_roles
from mahalcli.text import as_text

CATEGORY_ROWS = 1000  # in which a column's values must repeat for it to be a category
FEWEST_VALUES = 20  # by which to judge a column that is mostly empty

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
    is_typed: bool = False  # whether the columns' types hold for every row
    # Shared by such shards, since choosing takes longer than reading a small one.
    choices: dict[Request, Assignment] = field(default_factory=dict)

    def contents(self, request: Request) -> Contents:
        if request.is_shard and self.source(self.name, None).rows == 0:
            return Contents(self._source(Role.FEATURES, []))
        if request not in self.choices:
            is_guess = request.auto and request.dim is None
            columns = self._looked_further() if is_guess else self.columns
            self.choices[request] = assign_roles(self.name, columns, request)
        chosen, label, schema = self.choices[request]
        if label and request.dim and not request.schema:  # such a model has the codes as classes
            label = replace(label, value_names=())
        dim = sum(column.width for column in chosen)
        check_width(self.name, dim)
        wanted: Wanted = {Role.LABELS: [label]} if label else {}
        for key, name in request.side_keys.items():
            wanted[key] = [require_column(self.name, self.columns, name, flag_for(key))]
        epsilon = max(column.epsilon for column in chosen)
        names = _feature_names(chosen, request)
        return Contents(
            self._source(
                Role.FEATURES, chosen, dim=dim, columns=names, epsilon=epsilon, schema=schema
            ),
            {key: self._values(key, columns[0]) for key, columns in wanted.items()},
            partial(self.read, {Role.FEATURES: chosen} | wanted),
        )

    def with_partition_columns(self, values: dict[str, str]) -> "Table":
        """With columns that hold one value, which the file leaves to its folder's name."""
        numbered = enumerate(values.items(), 1 + max(column.position for column in self.columns))
        constants = {Column(at, key, "text", texts=(text,)): text for at, (key, text) in numbered}
        read = partial(
            _read_with_partition_columns,
            self.name,
            self.read,
            {c.position: t for c, t in constants.items()},
        )
        return replace(self, columns=[*self.columns, *constants], read=read, choices={})

    def _looked_further(self) -> list[Column]:
        """Telling categories from identifiers takes more rows than telling text from numbers."""
        unsure = [c for c in self.columns if c.kind in ("text", "number", "empty")]
        unsure = [c for c in unsure if (c.kind == "text" or c.is_blank) and c.name != ""]
        found = self._first_cells(unsure, CATEGORY_ROWS)
        found |= self._first_cells([c for c in unsure if len(found[c]) < FEWEST_VALUES], None)

        def renewed(column: Column) -> Column:
            if column.kind == "text":
                return replace(column, texts=tuple(found[column]))
            seen = text_column(column.position, column.name, found[column])
            return replace(seen, path=column.path, stored_type=column.stored_type)

        return [renewed(column) if found.get(column) else column for column in self.columns]

    def _first_cells(self, columns: list[Column], rows: int | None) -> dict[Column, list[str]]:
        """What is not missing in the first rows, or in as many as it takes to find a few."""
        found: dict[Column, list[str]] = {column: [] for column in columns}
        wanted: Wanted = {str(index): [column] for index, column in enumerate(columns)}
        for block in self.read(wanted, rows or 2**14) if columns else ():
            for key, (column,) in wanted.items():
                values = [value for value in block[key][:rows] if value is not None]
                cells = (cell for v in values if not is_missing(cell := as_text(v).strip()))
                found[column] += islice(cells, CATEGORY_ROWS - len(found[column]))
            rows = rows and max(rows - len(block["0"]), 0)
            if rows == 0 or (rows is None and min(map(len, found.values())) >= FEWEST_VALUES):
                break
        return found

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
        return self.source(self.name, partial(_read_one, self.read, key, chosen), **facts)

    def _values(self, key: Key, column: Column) -> Source:
        if key is Role.LABELS and column.kind in ("nested", "other"):
            raise MahalError(
                f"{self.name}: {column} does not hold one label per row.",
                "Name a column of integers or text with --labels-key.",
            )
        hint = "" if column.name else "If the first line is a header, name it with --labels-key."
        return self._source(key, [column], length_hint=hint, stored_type=self.stored_type(column))

    def stored_type(self, column: Column) -> Any:
        """None for a record or a list that may hold more further on than its first values do."""
        is_plain = str(column.stored_type) in ("int64", "double", "bool", "string")
        return column.stored_type if self.is_typed or is_plain else None


def _feature_names(features: list[Column], request: Request) -> tuple[str, ...] | None:
    """None where the columns have no names of their own, unless a category needs one."""
    names = tuple(column.key for column in features)
    kinds = {column.kind for column in features}
    is_named = all(c.name for c in features) and names != tuple(map(str, range(len(names))))
    if "list" in kinds or not (is_named or "category" in kinds):
        return None
    return request.columns if request.columns and len(request.columns) == len(names) else names


def _read_with_partition_columns(
    name: str, read: Reader, constants: dict[int, str], wanted: Wanted, size: int
) -> Iterator[Block]:
    from mahalcli.inputs.tables.arrow.memory import as_cells
    from mahalcli.inputs.tables.arrow.values import features_of

    features = wanted.get(Role.FEATURES, [])
    is_own = np.array([column.position not in constants for column in features])
    if is_own.all():
        yield from read(wanted, size)
        return
    fixed, own = list(compress(features, ~is_own)), list(compress(features, is_own))
    if not own or any(column.width != 1 for column in own):
        raise MahalError(f"{name}: a folder's name can be a feature only beside plain columns.")
    row = features_of(name, (as_cells([constants[c.position]]) for c in fixed), fixed, 0)
    for block in read(wanted | {Role.FEATURES: own}, size):
        rows = np.empty((len(block[Role.FEATURES]), len(features)))
        rows[:, is_own], rows[:, ~is_own] = block[Role.FEATURES], row[Role.FEATURES]
        yield block | {Role.FEATURES: rows, Role.TEXTS: block.get(Role.TEXTS, {}) | row[Role.TEXTS]}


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
