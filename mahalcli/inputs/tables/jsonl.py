"""JSON Lines. pyarrow parses; the standard library only looks at first lines and at odd blocks."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from mahalcli.arrays import Array, as_objects
from mahalcli.errors import MahalError, warn
from mahalcli.inputs.arrays.shapes import from_one_hot
from mahalcli.inputs.file import File
from mahalcli.inputs.partitions import path_columns
from mahalcli.inputs.source import Block, Container, Key, Request, Role, Source
from mahalcli.inputs.tables.arrow.memory import MISFITS, as_cells
from mahalcli.inputs.tables.arrow.structure import is_list, is_spark_vector
from mahalcli.inputs.tables.arrow.values import block_of, features_of
from mahalcli.inputs.tables.cells import Kind, digits_epsilon
from mahalcli.inputs.tables.column import SAMPLE_ROWS, Column
from mahalcli.inputs.tables.guesses import SHORT_LIST
from mahalcli.inputs.tables.json_records import (
    Path,
    Record,
    bad_line,
    columns_of,
    filled_values,
    parse_records,
    records_with_new_keys,
    values_at,
)
from mahalcli.inputs.tables.lines import BLOCK_BYTES, line_blocks, line_number, parsed_ahead
from mahalcli.inputs.tables.lookup import find, with_names
from mahalcli.inputs.tables.table import Reader, Table, Wanted

_BLANK = re.compile(rb"[ \t\r]*(\n|\Z)")
_SCALARS = pa.string(), pa.int64(), pa.bool_(), pa.float64()


def open_file(file: File, request: Request, like: Container | None) -> Container:
    lines = (r for at, text in line_blocks(file, 2**18) for _, r in parse_records(file, text, at))
    first = next(lines, {})
    source = partial(Source, rows_estimate=file.size // len(json.dumps(first)))
    if isinstance(like, Table) and like.layout == list(first):
        source = partial(source, text_epsilon=_epsilon(like.columns))
        return replace(like, name=file.name, read=_reader(file, like.columns), source=source)
    records = [first, *islice(lines, SAMPLE_ROWS - 1)]
    columns = columns_of(records)
    if not _are_enough(columns, request):
        # Writers leave out a key where it is null, and a log may open with failed requests.
        early = {column.path for column in columns if column.kind != "empty"}
        for record in records_with_new_keys(file, records):
            records.append(record)
            if any(isinstance(v, list) for _, v in filled_values(record)) and _are_enough(
                columns_of(records), request
            ):
                break
        columns = [
            replace(c, kind="empty", sample=np.empty(0), texts=())
            if c.path not in early and c.kind in ("number", "text")
            else c
            for c in columns_of(records)
            if c.path in early or c.kind != "list" or _is_embedding(c) or request.dim or not early
        ]
    if request.auto and isinstance(like, Table) and isinstance(like.layout, list):
        # An earlier shard has the key, so here it is left out because it is null in every row.
        own = {column.path for column in columns}
        absent = [c for c in like.columns if c.path not in own and c.name in request.feature_names]
        columns += [replace(c, position=at) for at, c in enumerate(absent, len(columns))]
    for key in request.side_keys.values():
        # Such as an error that few requests have.
        if not (find(columns, key) or key in path_columns(file.name) or key == request.by):
            warn(f"{file.name}: its first lines have no key '{key}'. It is null where missing.")
            columns.append(absent_column(len(columns), key, "other"))
    source = partial(source, text_epsilon=_epsilon(columns))
    return Table(file.name, columns, _reader(file, columns), source, list(first))


def absent_column(position: int, key: str, kind: Kind) -> Column:
    """For a key that writers leave out where it is null."""
    return Column(position, key, kind, path=tuple(key.split(".")), stored_type=pa.null())


def _epsilon(columns: list[Column]) -> float:
    lists = [column for column in columns if column.kind == "list" and column.fractional]
    numbers = [c.sample[:200] for c in lists or columns[:64] if c.fractional]
    return digits_epsilon([repr(value) for sample in numbers for value in sample.tolist()])


def _is_embedding(column: Column) -> bool:
    is_likely = column.named_as_features or (column.width >= SHORT_LIST and column.fractional)
    return column.kind == "list" and column.width > 0 and is_likely


def _are_enough(columns: list[Column], request: Request) -> bool:
    """Whether these show all that will be read, so that later lines need no search for keys."""
    filled = [column for column in columns if column.kind != "empty" and column.width]
    if not all(find(filled, key) for key in (request.by, request.labels_key) if key):
        return False
    if request.wants_labels and any(c.named_as_label and c.kind == "empty" for c in columns):
        return False
    names = request.feature_names
    is_known = bool(names) and len(with_names(filled, names)) == len(names)
    return is_known or any(map(_is_embedding, filled))


def _reader(file: File, columns: list[Column]) -> Reader:
    records = (column for column in columns if column.kind == "other")
    return partial(_read, file, {c.path for c in records if is_list(c.stored_type)})


def _feature_type(column: Column) -> Any:
    kind = pa.null() if column.stored_type is None else column.stored_type
    if column.kind == "category":
        return kind if kind in _SCALARS else pa.string()
    if is_spark_vector(kind):
        lists = [(name, pa.list_(pa.float64())) for name in ("indices", "values")]
        return pa.struct([("type", pa.int64()), ("size", pa.int64()), *lists])
    return _as_floats(pa.list_(kind) if kind == pa.null() and column.kind == "list" else kind)


def _as_floats(kind: Any) -> Any:
    """A later line may hold 0.5 where the first ones held 0 and 1."""
    if is_list(kind):
        return pa.list_(_as_floats(kind.value_type))
    return kind if kind in (pa.bool_(), pa.string()) else pa.float64()


def _fields(kinds: dict[Path, Any], in_lists: set[Path], depth: int = 0) -> Any:
    """The fields that lead to these paths, and no others."""
    groups: dict[str, dict[Path, Any]] = {}
    for path, kind in kinds.items():
        groups.setdefault(path[depth], {})[path] = kind
    fields = []
    for key, group in groups.items():
        path, kind = next(iter(group.items()))
        if len(path) > depth + 1:
            kind = pa.struct(_fields(group, in_lists, depth + 1))
            kind = pa.list_(kind) if path[: depth + 1] in in_lists else kind
        fields.append((key, kind))
    return fields


def _read(file: File, in_lists: set[Path], wanted: Wanted, size: int) -> Iterator[Block]:
    side = {key: columns[0] for key, columns in wanted.items() if key is not Role.FEATURES}
    kinds = {column.path: _feature_type(column) for column in wanted.get(Role.FEATURES, [])}
    # pyarrow would pad or trim records and lists to those of the first lines.
    is_plain = all(
        c.stored_type in _SCALARS and kinds.setdefault(c.path, c.stored_type) == c.stored_type
        for c in side.values()
    )
    schema = pa.schema(_fields(kinds, in_lists))
    parsing = pyarrow.json.ParseOptions(schema, unexpected_field_behavior="ignore")
    floats = [key for key, column in side.items() if column.stored_type == pa.float64()]

    def quickly(text: bytes) -> Block | None:
        if not (is_plain and text[:64].lstrip()[:1] == b"{" and (lines := _plain_lines(text))):
            return None
        reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1)
        with suppress(pa.ArrowInvalid, MahalError):
            if (
                len(table := pyarrow.json.read_json(pa.BufferReader(text), reading, parsing))
                == lines
            ):
                block = block_of(file.name, table.combine_chunks().to_batches()[0], wanted, 0)
                # A whole number this large may have been rounded on its way to a float.
                if not any((np.abs(block[key].astype(float)) >= 2**53).any() for key in floats):
                    return block
        return None

    start = 0
    threads = pa.cpu_count() if file.size > BLOCK_BYTES else 1
    for offset, text, found in parsed_ahead(quickly, line_blocks(file), threads):
        if block := found or _line_by_line(file, text, offset, wanted, start):
            start += len(block[next(iter(wanted))])
            yield block


def _plain_lines(text: bytes) -> int:
    """How many are not blank, or 0 unless each starts an object. pyarrow does not mind lines."""
    characters = np.frombuffer(text, np.uint8)
    starts = np.flatnonzero(characters[:-1] == ord("\n")) + 1
    others = starts[characters[starts] != ord("{")].tolist()
    are_blank = all(_BLANK.match(text, start) for start in others)
    return (text[:1] == b"{") + len(starts) - len(others) if are_blank else 0


def _line_by_line(file: File, text: bytes, offset: int, wanted: Wanted, start: int) -> Block:
    """Several times slower, but it takes values of any type, and can name a bad line."""
    numbered = list(parse_records(file, text, offset))
    records, block = [record for _, record in numbered], Block()
    for key, columns in wanted.items() if records else ():
        if key is not Role.FEATURES:
            block[key] = _side(file, key, values_at(records, columns[0].path), start)
            continue
        try:
            block |= record_features(file.name, records, columns, start)
        except MahalError:
            for row, (index, record) in enumerate(numbered, start):
                try:
                    record_features(file.name, [record], columns, row)
                except MahalError as error:
                    cause = error.args[0].removeprefix(f"{file.name}: ").rstrip(".")
                    problem = f"does not hold features like the first lines: {cause[:200]}"
                    where = f"{file.name}: line {line_number(file, offset) + index}"
                    raise bad_line(where, problem) from error
            raise
    return block


def record_features(name: str, records: list[Record], columns: list[Column], start: int) -> Block:
    if all(column.kind == "number" for column in columns):  # without a call to pyarrow for each
        cells = [values_at(records, column.path) for column in columns]
        if all(type(cell) is float for values in cells for cell in values):
            return {Role.FEATURES: np.array(cells).T.copy()}

    def array(column: Column) -> Any:
        values = values_at(records, column.path)
        with suppress(*MISFITS):
            if column.kind != "category":
                return pa.array(values, _feature_type(column))
        return as_cells(values)

    return features_of(name, map(array, columns), columns, start)


def _side(file: File, key: Key, values: list[Any], start: int) -> Array:
    if key is Role.LABELS and any(isinstance(value, list | dict) for value in values):
        with suppress(ValueError, TypeError):
            rows = np.array(values, float).reshape(len(values), -1)
            return rows[:, 0] if rows.shape[1] == 1 else from_one_hot(file.name, rows, start)
        raise MahalError(
            f"{file.name}: a label in or after row {start} is a list or an object.",
            "Give one integer or text per row, or a one-hot list.",
        )
    return as_objects(values)
