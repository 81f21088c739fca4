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
from mahalcli.inputs.file import File, not_utf8
from mahalcli.inputs.paths import path_columns
from mahalcli.inputs.source import Block, Container, Key, Request, Role, Source
from mahalcli.inputs.tables.arrow.columns import describe
from mahalcli.inputs.tables.arrow.structure import is_list, is_spark_vector
from mahalcli.inputs.tables.arrow.values import block_of
from mahalcli.inputs.tables.column import SAMPLE_ROWS, Column
from mahalcli.inputs.tables.column_choice import SHORT_LIST, find
from mahalcli.inputs.tables.lines import BLOCK_BYTES, line_blocks, line_number, parsed_ahead
from mahalcli.inputs.tables.table import Reader, Table, Wanted

LOOK_AHEAD = 1000  # lines, for a key that has been null so far
PROBES = 128
BARE = "embedding"  # the key of a line that is just a list, or null
_BLANK = re.compile(rb"[ \t\r]*(\n|\Z)")
_SCALARS = pa.string(), pa.int64(), pa.bool_()


def _bad_line(file: File, number: int, problem: str) -> MahalError:
    return MahalError(
        f"{file.name}: line {number} {problem}.",
        "Fix or remove it. Each line must be one whole JSON object, laid out like the first.",
    )


def _record(line: bytes) -> dict[str, Any]:
    """Raises ValueError."""
    try:
        record = json.loads(line.decode("utf-8-sig"))
    except RecursionError as error:
        raise ValueError("nested too deeply") from error
    if not isinstance(record, dict | list | None):
        raise ValueError("a bare value")
    return record if isinstance(record, dict) else {BARE: record}


def _records(file: File, text: bytes, offset: int) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each with its line's index in the text, which begins at this offset in the file."""
    for index, line in enumerate(text.split(b"\n")):
        try:
            if line.strip():
                yield index, _record(line)
        except UnicodeDecodeError as error:
            raise not_utf8(f"{file.name}, line {line_number(file, offset) + index}") from error
        except ValueError as error:
            problem = f"is not a JSON object ({getattr(error, 'msg', error)})"
            raise _bad_line(file, line_number(file, offset) + index, problem) from error


def open_file(file: File, request: Request, like: Container | None) -> Container:
    lines = (r for at, text in line_blocks(file, 2**18) for _, r in _records(file, text, at))
    first = next(lines, {})
    source = partial(Source, rows_estimate=file.size // len(json.dumps(first)))
    if isinstance(like, Table) and like.layout == list(first):
        return replace(like, name=file.name, read=_reader(file, like.columns), source=source)
    records = [first, *islice(lines, SAMPLE_ROWS - 1)]
    columns = _columns(records)
    if request.features_key is None and not any(column.kind == "list" for column in columns):
        late = list(_probes(file))
        lists = (column for column in _columns(late) if column.kind == "list")
        if any(column.named_as_features or column.width >= SHORT_LIST for column in lists):
            columns = _columns(records := records + late)
    # A log may open with failed requests, which say nothing of the embedding.
    while any(column.kind == "empty" for column in columns) or not _has_features(columns):
        filled = {key for record in records for key, value in record.items() if value}
        patience = LOOK_AHEAD * (1 if _has_features(columns) else 100)
        later = (r for r in islice(lines, patience) if any(r[key] for key in r.keys() - filled))
        if (record := next(later, None)) is None:
            break
        columns = _columns(records := [*records, record])
    for key in request.side_keys.values():
        # Such as an error that few requests have.
        if not find(columns, key) and key not in path_columns(file.name):
            warn(
                f"{file.name}: its first lines have no key '{key}'. It is null where it is missing."
            )
            columns.append(
                Column(
                    len(columns), key, "other", path=tuple(key.split(".")), stored_type=pa.null()
                )
            )
    return Table(file.name, columns, _reader(file, columns), source, list(first))


def _probes(file: File) -> Iterator[dict[str, Any]]:
    """A line now and then from further on, where the embedding may first appear."""
    for offset, text in islice(line_blocks(file, 2**18), PROBES):
        start = text.rstrip().rfind(b"\n") + 1
        yield from (record for _, record in _records(file, text[start:], offset + start))


def _has_features(columns: list[Column]) -> bool:
    is_awaited = any(column.named_as_features and column.kind == "empty" for column in columns)
    return not is_awaited and any(c.width and (c.kind == "list" or c.fractional) for c in columns)


def _values(records: list[Any], path: tuple[str, ...]) -> list[Any]:
    for key in path:
        records = [r[0] if isinstance(r, list) and len(r) == 1 else r for r in records]
        records = [record.get(key) if isinstance(record, dict) else None for record in records]
    return records


def _columns(records: list[dict[str, Any]]) -> list[Column]:
    def found(path: tuple[str, ...], position: int) -> Iterator[Column]:
        values = _values(records, path)
        inner = [v[0] if isinstance(v, list) and len(v) == 1 else v for v in values]
        keys = dict.fromkeys(key for value in inner if isinstance(value, dict) for key in value)
        array = _as_arrow(values)
        if keys and not is_spark_vector(array.type):
            in_list = any(isinstance(value, list) for value in values)
            stand_in = pa.list_(pa.null()) if in_list else pa.null()
            yield Column(position, ".".join(path), "other", path=path, stored_type=stand_in)
            for key in keys:
                yield from found((*path, key), position)
        else:
            yield describe(position, path, array)

    keys = dict.fromkeys(key for record in records for key in record)
    return [column for position, key in enumerate(keys) for column in found((key,), position)]


def _as_arrow(values: list[Any]) -> Any:
    """Of the usual type, where there are several. Reading then names the line that differs."""
    with suppress(pa.ArrowException, OverflowError, UnicodeError):
        return pa.array(values)
    kinds = [float if type(value) is int else type(value) for value in values if value is not None]
    usual, alike = max(set(kinds), key=kinds.count), []
    for value in values:
        with suppress(pa.ArrowException, OverflowError, UnicodeError):
            if type(value) in (usual, int if usual is float else usual):
                alike.append(pa.array([value]))
    fitting = [array for array in alike if array.type == alike[-1].type]
    return pa.concat_arrays(fitting) if fitting else pa.array(["text"])


def _reader(file: File, columns: list[Column]) -> Reader:
    records = (column for column in columns if column.kind == "other")
    return partial(_read, file, {c.path for c in records if is_list(c.stored_type)})


def _as_floats(kind: Any) -> Any:
    """A later line may hold 0.5 where the first ones held 0 and 1."""
    if kind in (None, pa.list_(pa.null())):  # a list that the first lines lack
        return pa.list_(pa.float64())
    if is_list(kind):
        return pa.list_(_as_floats(kind.value_type))
    if is_spark_vector(kind):
        lists = [(name, pa.list_(pa.float64())) for name in ("indices", "values")]
        return pa.struct([("type", pa.int64()), ("size", pa.int64()), *lists])
    return kind if kind in (pa.bool_(), pa.string()) else pa.float64()


def _schema(
    kinds: dict[tuple[str, ...], Any], in_lists: set[tuple[str, ...]], depth: int = 0
) -> Any:
    """The fields that lead to these paths, and no others."""
    groups: dict[str, dict[tuple[str, ...], Any]] = {}
    for path, kind in kinds.items():
        groups.setdefault(path[depth], {})[path] = kind
    fields = []
    for key, group in groups.items():
        path, kind = next(iter(group.items()))
        if len(path) > depth + 1:
            kind = pa.struct(_schema(group, in_lists, depth + 1))
            kind = pa.list_(kind) if path[: depth + 1] in in_lists else kind
        fields.append((key, kind))
    return fields


def _read(file: File, in_lists: set[tuple[str, ...]], wanted: Wanted, size: int) -> Iterator[Block]:
    features = wanted.get(Role.FEATURES, [])
    side: dict[Key, Column] = {
        key: columns[0] for key, columns in wanted.items() if key is not Role.FEATURES
    }
    numeric = {column.path: _as_floats(column.stored_type) for column in features}
    fields = _schema(numeric, in_lists)
    # pyarrow would pad or trim records and lists to those of the first lines.
    is_plain = all(
        c.stored_type in (*_SCALARS, pa.float64())
        and numeric.get(c.path, c.stored_type) == c.stored_type
        for c in side.values()
    )
    all_fields = (
        _schema(numeric | {c.path: c.stored_type for c in side.values()}, in_lists)
        if is_plain
        else None
    )

    def quickly(text: bytes) -> Block | None:
        if not all_fields or text[:64].lstrip()[:1] != b"{":
            return None
        lines = _plain_lines(text)
        reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1)
        parsing = pyarrow.json.ParseOptions(
            pa.schema(all_fields), unexpected_field_behavior="ignore"
        )
        with suppress(pa.ArrowInvalid, MahalError):
            if (
                lines
                and len(table := pyarrow.json.read_json(pa.BufferReader(text), reading, parsing))
                == lines
            ):
                return block_of(file.name, table.combine_chunks().to_batches()[0], wanted, 0)
        return None

    start = 0
    threads = pa.cpu_count() if file.size > BLOCK_BYTES else 1
    for offset, text, found in parsed_ahead(quickly, line_blocks(file), threads):
        for block in (
            [found] if found else _line_by_line(file, text, offset, fields, features, side, start)
        ):
            start += len(next(iter(block.values())))
            yield block


def _plain_lines(text: bytes) -> int:
    """How many are not blank, or 0 unless each starts an object. pyarrow does not mind lines."""
    characters = np.frombuffer(text, np.uint8)
    starts = np.flatnonzero(characters[:-1] == ord("\n")) + 1
    others = starts[characters[starts] != ord("{")].tolist()
    are_blank = all(_BLANK.match(text, start) for start in others)
    return (text[:1] == b"{") + len(starts) - len(others) if are_blank else 0


def _line_by_line(
    file: File,
    text: bytes,
    offset: int,
    fields: Any,
    features: list[Column],
    side: dict[Key, Column],
    start: int,
) -> Iterator[Block]:
    """Several times slower, but it takes side values of any type, and can name a bad line."""
    numbered = list(_records(file, text, offset))
    records = [record for _, record in numbered]
    if not records:
        return
    block: Block = {
        key: _side(file, key, _values(records, c.path), start) for key, c in side.items()
    }

    def numbers(some: list[dict[str, Any]], row: int) -> Array:
        batch = pa.RecordBatch.from_pylist(some, pa.schema(fields))
        wanted: Wanted = {Role.FEATURES: features}
        return block_of(file.name, batch, wanted, row)[Role.FEATURES]

    errors = pa.ArrowException, MahalError, OverflowError, TypeError, UnicodeError
    try:
        yield block | ({Role.FEATURES: numbers(records, start)} if features else {})
    except errors:
        for row, (index, record) in enumerate(numbered, start):
            try:
                numbers([record], row)
            except errors as error:
                cause = error.args[0].removeprefix(f"{file.name}: ").rstrip(".")
                problem = f"does not hold features like the first lines: {cause[:200]}"
                raise _bad_line(file, line_number(file, offset) + index, problem) from error
        raise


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
