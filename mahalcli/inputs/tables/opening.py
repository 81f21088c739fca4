"""From tables to their features and side columns: one sample, one schema, and then each file."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mahalcli.arrays import EMBEDDING_COLUMNS, Array
from mahalcli.errors import hold_warnings, warn
from mahalcli.inputs.arrays.shapes import check_width, from_one_hot
from mahalcli.inputs.opening import Opened
from mahalcli.inputs.options import Expected, ReadOptions, Wanted
from mahalcli.inputs.partitions import columns_in_path
from mahalcli.inputs.source import Contents, Role, SideKey, Source, choose_ids, flag_for
from mahalcli.inputs.tables.column import Column
from mahalcli.inputs.tables.column_types import columns_of, merged, with_one_date_order
from mahalcli.inputs.tables.guesses import guess_label
from mahalcli.inputs.tables.jsonl import JSON_LINES
from mahalcli.inputs.tables.lookup import find, require_column
from mahalcli.inputs.tables.roles import assign_roles
from mahalcli.inputs.tables.sampling import sample_of
from mahalcli.inputs.tables.table import STAGED_ROWS, Stage, Table
from mahalcli.inputs.tables.typed_table import Selection, TypedTable, side_source, source_of
from mahalcli.schema import Schema, have_own_names
from mahalcli.text import as_text


class Tables:
    """All the tables of an input. Those of one layout share their sample and their columns."""

    def __init__(
        self, inputs: list[Opened], how: ReadOptions, wanted: Wanted, stages: bool
    ) -> None:
        self._how, self._found = how, dict[Any, tuple[Selection, dict[str, Any]]]()
        self.schema: Schema | None = None  # of all the tables together, where they differ
        stage, self._tables = Stage(), dict[int, Table]()
        for index, (argument, name, table, _) in enumerate(inputs):
            if isinstance(table, Table):
                is_kept = table.is_slow and (stages or (table.has_late_columns and wanted.model))
                table = stage.keep(table) if is_kept and not table.is_staged else table
                in_path = columns_in_path(name, argument, _names(table), wanted)
                if table.rows != 0 or len(inputs) == 1:
                    self._tables[index] = replace(table, constants=tuple(in_path.items()))
        groups: dict[Any, list[Table]] = {}
        for table in self._tables.values():
            groups.setdefault(_layout(table), []).append(table)
        self._columns = {}
        for layout, some in groups.items():
            # A model says what the columns are, so for a single pass the first rows will do.
            only_first = bool(wanted.model and not (stages or some[0].is_staged))
            self._columns[layout] = columns_of(some[0], sample_of(some, only_first), how, wanted)
        self._columns = with_one_date_order(self._columns)

    def has_rows(self, index: int) -> bool:
        return index in self._tables

    def expected(self, wanted: Wanted) -> Expected | None:
        """Gives the features that tables of several layouts have when judged together."""
        if len(self._columns) < 2:
            return None
        name = next(iter(self._tables.values())).name
        facts = self._select(name, merged(list(self._columns.values())), wanted)[1]
        self.schema = facts["schema"]
        return Expected(facts["dim"], facts["columns"], self.schema)

    def contents(self, index: int, wanted: Wanted) -> Contents:
        table = self._tables[index]
        if (layout := _layout(table)) not in self._found:
            columns = self._columns[layout]
            if table.layout == JSON_LINES:
                columns = with_absent(table.name, columns, wanted.side_keys.values())
            self._found[layout] = self._select(table.name, columns, wanted)
        selection, facts = self._found[layout]
        others = {key: side_source(table, key, column) for key, column in selection.side.items()}
        features = source_of(table, Role.FEATURES, selection, **facts)
        return Contents(features, others, TypedTable(table, selection))

    def _select(
        self, name: str, columns: list[Column], wanted: Wanted
    ) -> tuple[Selection, dict[str, Any]]:
        roles = assign_roles(name, columns, wanted)
        side: dict[SideKey, Column] = {
            key: require_column(name, columns, column, flag_for(key))
            for key, column in wanted.side_keys.items()
        }
        if label := roles.label:  # a model without a schema has the codes as its classes
            has_codes = wanted.dim and not wanted.schema
            side[Role.LABELS] = replace(label, value_names=()) if has_codes else label
        dim = sum(column.width for column in roles.features)
        check_width(name, dim or 1)
        names = _feature_names(roles.features, wanted)
        keys = names or [str(position) for position in range(len(roles.features))]
        features = dict(zip(keys, roles.features, strict=True))
        # An embedding's columns mean nothing one by one.
        is_plain = names and (dim < EMBEDDING_COLUMNS or have_own_names(names))
        every = (features if is_plain or roles.schema.has_categories else {}) | roles.others
        selection = Selection(*(_without_samples(each) for each in (features, side, every)))
        return selection, {
            "dim": dim,
            "columns": names,
            "epsilon": max((column.epsilon for column in roles.features), default=0.0),
            "schema": replace(roles.schema, reading=self._how.remembered),
        }


def _names(table: Table) -> Iterator[str]:
    """Yields the names of the columns, and reads the table only if they are asked for."""
    with hold_warnings():
        names = table.header or next(table.batches(None, 1, skims=True)).schema.names
    yield from filter(None, names)


def _layout(table: Table) -> Any:
    return table.layout, *(name for name, _ in table.constants)


def _without_samples(columns: dict[Any, Column]) -> dict[Any, Column]:
    """A worker need not be sent them."""
    return {key: column.without_sample for key, column in columns.items()}


def _feature_names(features: list[Column], wanted: Wanted) -> tuple[str, ...] | None:
    """Names the features. Returns None if they have no names, unless a category needs one."""
    names, kinds = tuple(c.key for c in features), {c.kind for c in features}
    has_names = all(c.name for c in features) and names != tuple(map(str, range(len(names))))
    if "list" in kinds or not (has_names or "text" in kinds):
        return None
    return wanted.columns if wanted.columns and len(wanted.columns) == len(names) else names


def with_absent(name: str, columns: list[Column], keys: Iterable[str]) -> list[Column]:
    """Writers of JSON leave out a key where it is null, such as an error that few requests have."""
    absent = [key for key in keys if not find(columns, key)]
    for key in absent:
        warn(f"{name}: its sampled lines have no key '{key}'. It is null where missing.")
    paths = enumerate((tuple(key.split(".")) for key in absent), len(columns))
    return columns + [Column(at, ".".join(path), path, "empty") for at, path in paths]


def own_columns(table: Table, how: ReadOptions) -> list[Column]:
    """Types the columns of a table that is no shard of the features."""
    return columns_of(table, sample_of([table], only_first_rows=True), how, Wanted())


def cell_texts(table: Table, how: ReadOptions) -> dict[str, list[str]]:
    """All of a small table, under its columns' names in lower case. A gap is an empty text."""
    found = {}
    for column in own_columns(table, how):
        blocks = side_source(table, column.key, column).read(STAGED_ROWS, 0)
        cells = (cell for block in blocks for cell in block.tolist())
        found[column.key.lower()] = ["" if c != c else as_text(c).strip() for c in cells]
    return found


def labels_in(table: Table, how: ReadOptions, key: str | None) -> Source:
    columns = own_columns(table, how)
    if key is not None:
        column = require_column(table.name, columns, key, "--labels-key")
        return side_source(table, Role.LABELS, column)
    flags = {c.key: c for c in columns if not c.is_identifier}
    if len(flags) > 1 and all(
        c.is_whole and np.isin(c.sample, (0, 1)).all() for c in flags.values()
    ):
        numbers = source_of(table, Role.FEATURES, Selection(flags, {}, {}), from_text=False)
        return replace(numbers, read=partial(_from_one_hot, numbers))
    return side_source(table, Role.LABELS, guess_label(table.name, columns, is_whole_file=True))


def _from_one_hot(numbers: Source, size: int, start: int) -> Iterator[Array]:
    for block in numbers.read(size, start):
        yield from_one_hot(numbers.name, block, start)
        start += len(block)


def ids_in(table: Table, how: ReadOptions, key: str | None) -> Source:
    columns = own_columns(table, how)
    if key is None:
        plain = [c for c in columns if c.kind in ("number", "text", "time")]
        key = choose_ids(
            table.name, [c.key for c in plain if not c.fractional] or [c.key for c in plain]
        )
    return side_source(table, Role.IDS, require_column(table.name, columns, key, "--ids-key"))
