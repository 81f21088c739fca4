"""JSON Lines. pyarrow parses; the standard library only looks at first lines and at odd blocks."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from mahalcli.errors import MahalError, warn
from mahalcli.inputs.file import File
from mahalcli.inputs.partitions import path_columns
from mahalcli.inputs.source import Cells, Container, Request, Role, Source
from mahalcli.inputs.tables.arrow.structure import is_list, is_spark_vector
from mahalcli.inputs.tables.arrow.values import AS_JSON, block_of
from mahalcli.inputs.tables.cells import Kind, digits_epsilon
from mahalcli.inputs.tables.column import Column, Wanted
from mahalcli.inputs.tables.column_types import with_settled_forms
from mahalcli.inputs.tables.frames import MISFITS, as_cells
from mahalcli.inputs.tables.json_records import (
    Path,
    Record,
    bad_line,
    columns_of,
    filled_values,
    parse_record,
    parse_records,
    records_with_new_keys,
    values_at,
)
from mahalcli.inputs.tables.lines import (
    BLOCK_BYTES,
    line_blocks,
    line_ends,
    line_number,
    parsed_ahead,
    sampled_records,
)
from mahalcli.inputs.tables.lookup import find
from mahalcli.inputs.tables.table import Shape, Table, sample_rows, shape_like

LAYOUT = "JSON Lines"  # any keys may come and go, so all such files are alike
_BLANK = re.compile(rb"[ \t\r]*(\n|\Z)")
_SCALARS = pa.string(), pa.int64(), pa.bool_(), pa.float64()


def open_file(file: File, request: Request, like: Container | None) -> Container:
    lines = (r for at, text in line_blocks(file, 2**16) for _, r in parse_records(file, text, at))
    first = next(lines, {})
    size = len(json.dumps(first))
    describe = partial(_columns, file.name, request)
    shape = shape_like(like, LAYOUT) or Shape(
        LAYOUT, describe, sample_rows(8 * size), may_omit=True
    )
    shape.files.append((file.size, partial(_sample, file, request)))
    vectors = [value for _, value in filled_values(first) if isinstance(value, list)]
    numbers = [x for value in vectors[:1] for x in value[:200]] or [
        v for _, v in filled_values(first)
    ]
    epsilon = digits_epsilon([repr(value) for value in numbers if isinstance(value, float)])
    source = partial(Source, rows_estimate=file.size // size, text_epsilon=epsilon)
    return Table(file.name, shape, partial(_parse, file), source)


def _sample(file: File, request: Request, count: int) -> tuple[list[Record], int]:
    blocks = ((text, line_ends(text)) for _, text in line_blocks(file))
    lines, total = sampled_records(blocks, count)
    records = []
    for line in filter(bytes.strip, lines):
        with suppress(RecursionError, ValueError):  # reading the file names its line
            records.append(parse_record(line))
    # Writers leave out a key where it is null, so a rare one may be in no sampled line.
    has_vector = any(
        isinstance(v, list) and len(v) > 1 for r in records[:9] for _, v in filled_values(r)
    )
    if total > count and not has_vector:
        records += records_with_new_keys(file, records)
    return records, total


def _columns(name: str, request: Request, parts: list[list[Record]]) -> list[Column]:
    columns = columns_of([record for part in parts for record in part], request)
    for key in request.side_keys.values():
        # Such as an error that few requests have.
        if not (find(columns, key) or key in path_columns(name) or key == request.by):
            warn(f"{name}: its sampled lines have no key '{key}'. It is null where missing.")
            columns.append(absent_column(len(columns), key, "other"))
    return with_settled_forms(columns, request, has_semicolons=False)


def absent_column(position: int, key: str, kind: Kind) -> Column:
    """For a key that writers leave out where it is null."""
    return Column(position, key, kind, path=tuple(key.split(".")), stored_type=pa.null())


def _feature_type(column: Column) -> Any:
    kind = pa.null() if column.stored_type is None else column.stored_type
    if column.kind in ("category", "text"):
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


def _fields(kinds: dict[Path, Any], depth: int = 0) -> Any:
    """The fields that lead to these paths, and no others."""
    groups: dict[str, dict[Path, Any]] = {}
    for path, kind in kinds.items():
        groups.setdefault(path[depth], {})[path] = kind
    fields = []
    for key, group in groups.items():
        path, kind = next(iter(group.items()))
        fields.append(
            (key, pa.struct(_fields(group, depth + 1)) if len(path) > depth + 1 else kind)
        )
    return fields


def _is_converted(key: Any) -> bool:
    """Labels, ids and kept columns are not, and stay the values that they are."""
    return key is Role.FEATURES or isinstance(key, Cells)


def _parse(file: File, wanted: Wanted, size: int) -> Iterator[Any]:
    side = [some[0] for key, some in wanted.items() if not _is_converted(key)]
    # pyarrow would pad or trim records and lists to those of the sample, and round long numbers.
    is_plain = all(column.stored_type in _SCALARS[:3] for column in side)
    kinds = {c.path: _feature_type(c) for key in filter(_is_converted, wanted) for c in wanted[key]}
    kinds |= {column.path: column.stored_type for column in side if is_plain}
    parsing = pyarrow.json.ParseOptions(
        pa.schema(_fields(kinds)), unexpected_field_behavior="ignore"
    )

    def quickly(text: bytes) -> Any:
        if not (is_plain and text[:64].lstrip()[:1] == b"{" and (lines := _plain_lines(text))):
            return None
        reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1)
        with suppress(pa.ArrowInvalid, MahalError):
            table = pyarrow.json.read_json(pa.BufferReader(text), reading, parsing)
            if len(table) == lines:
                batch = table.combine_chunks().to_batches()[0]
                _check_vectors(file.name, wanted, batch)
                return batch
        return None

    threads = pa.cpu_count() if file.size > BLOCK_BYTES else 1
    for offset, text, batch in parsed_ahead(quickly, line_blocks(file), threads):
        yield _line_by_line(file, text, offset, wanted) if batch is None else batch


def _check_vectors(name: str, wanted: Wanted, batch: Any) -> None:
    """Here, where the line of a bad one can still be found."""
    if vectors := [c for c in wanted.get(Role.FEATURES, ()) if c.kind == "list"]:
        block_of({Role.FEATURES: vectors}, name, batch, 0)


def _plain_lines(text: bytes) -> int:
    """How many are not blank, or 0 unless each starts an object. pyarrow does not mind lines."""
    characters = np.frombuffer(text, np.uint8)
    starts = np.flatnonzero(characters[:-1] == ord("\n")) + 1
    others = starts[characters[starts] != ord("{")].tolist()
    are_blank = all(_BLANK.match(text, start) for start in others)
    return (text[:1] == b"{") + len(starts) - len(others) if are_blank else 0


def _line_by_line(file: File, text: bytes, offset: int, wanted: Wanted) -> Any:
    """Several times slower, but it takes values of any type, and can name a bad line."""
    numbered = list(parse_records(file, text, offset))
    batch = batch_of([record for _, record in numbered], wanted)
    try:
        _check_vectors(file.name, wanted, batch)
    except MahalError:
        for index, record in numbered:
            try:
                _check_vectors(file.name, wanted, batch_of([record], wanted))
            except MahalError as error:
                cause = re.sub(
                    "row 0", "it", error.args[0].removeprefix(f"{file.name}: ").rstrip(".")
                )
                where = f"{file.name}: line {line_number(file, offset) + index}"
                raise bad_line(
                    where, f"does not hold features like the others: {cause[:200]}"
                ) from error
        raise
    return batch


def batch_of(records: list[Record], wanted: Wanted) -> Any:
    """With a column for each wanted path."""
    arrays = {}
    for key, column in ((key, c) for key, some in wanted.items() for c in some):
        values = values_at(records, column.path)
        if not _is_converted(key):
            arrays[column.key + AS_JSON] = pa.array(map(json.dumps, values), pa.string())
            continue
        arrays[column.key] = None
        if column.kind not in ("category", "text"):
            with suppress(*MISFITS):
                arrays[column.key] = pa.array(values, _feature_type(column))
        if arrays[column.key] is None:
            arrays[column.key] = as_cells(values)
    return pa.record_batch(arrays)
