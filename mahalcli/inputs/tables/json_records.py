"""The records of JSON Lines as Python sees them, and the columns that their keys make."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from mahalcli.arrays import MAX_COLUMNS
from mahalcli.errors import MahalError
from mahalcli.inputs.file import File, wrong_encoding
from mahalcli.inputs.source import Request
from mahalcli.inputs.tables.arrow.structure import MAX_NESTING, too_deep
from mahalcli.inputs.tables.column import Column
from mahalcli.inputs.tables.column_types import text_column, typed_column
from mahalcli.inputs.tables.frames import MISFITS, as_cells
from mahalcli.inputs.tables.lines import line_blocks, line_number

BARE = "embedding"  # the key of a line that is just a list, or null

Record = dict[str, Any]
Path = tuple[str, ...]  # of keys, through nested records


def bad_line(where: str, problem: str) -> MahalError:
    return MahalError(
        f"{where} {problem}.",
        "Fix or remove it. Each line must be one whole JSON object, laid out like the first.",
    )


def parse_record(line: bytes) -> Record:
    """Raises RecursionError for nesting past the limit, and otherwise ValueError."""
    record = json.loads(line.decode("utf-8-sig"))
    if not isinstance(record, dict | list | None):
        raise ValueError("a bare value")
    if line.count(b"{") + line.count(b"[") > MAX_NESTING:
        _check_depth([record])
    return record if isinstance(record, dict) else {BARE: record}


def unreadable(where: str, error: Exception) -> MahalError:
    """For what `parse_record` raised."""
    if isinstance(error, RecursionError):
        return too_deep(where)
    if isinstance(error, UnicodeDecodeError):
        return wrong_encoding(where)
    return bad_line(where, f"is not a JSON object ({getattr(error, 'msg', error)})")


def parse_records(file: File, text: bytes, offset: int) -> Iterator[tuple[int, Record]]:
    """Each with its line's index in the text, which begins at this offset in the file."""
    for index, line in enumerate(text.split(b"\n")):
        if not line.strip():
            continue
        try:
            record = parse_record(line)
        except (RecursionError, ValueError) as error:
            where = f"{file.name}: line {line_number(file, offset) + index}"
            raise unreadable(where, error) from error
        yield index, record


def _check_depth(level: list[Any]) -> None:
    for _ in range(MAX_NESTING):
        items = (item for v in level for item in (v.values() if isinstance(v, dict) else v or ()))
        level = [item for item in items if isinstance(item, dict | list)]
    if level:
        raise RecursionError


def filled_values(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Each value in a record that is neither null nor empty, with the keys that lead to it."""
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict):
        value = value[0]
    if isinstance(value, dict):
        for key, item in value.items():
            yield from filled_values(item, (*path, key))
    elif value is not None and value != []:
        yield path, value


def records_with_new_keys(file: File, first: list[Record]) -> Iterator[Record]:
    """Each record of the file that gives some key its first value."""
    known = {path for record in first for path, _ in filled_values(record)}
    for offset, text in line_blocks(file):
        if _has_only_keys(text, {key for path in known for key in path}):
            continue
        for _, record in parse_records(file, text, offset):
            if new := {path for path, _ in filled_values(record)} - known:
                known |= new
                yield record
            if len(known) > MAX_COLUMNS:
                return


def _has_only_keys(text: bytes, keys: Iterable[str]) -> bool:
    """Or others that are null. A regular expression tells that far sooner than a parser."""
    names = "|".join(re.escape(json.dumps(key)) for key in keys) or '""'
    string = r'"(?:[^"\\]|\\.)*"'
    pattern = rf'\A(?:[^"]|(?:{names})\s*:|{string}\s*(?:[,\]}}]|:\s*null))*\z'
    with suppress(pa.ArrowException):
        is_object = text.lstrip()[:1] == b"{"
        return is_object and bool(pc.match_substring_regex(pa.scalar(text), pattern).as_py())
    return False


def values_at(records: list[Any], path: Path) -> list[Any]:
    for key in path:
        records = [r[0] if isinstance(r, list) and len(r) == 1 else r for r in records]
        records = [record.get(key) if isinstance(record, dict) else None for record in records]
    return records


def columns_of(records: list[Record], request: Request) -> list[Column]:
    def found(path: Path, position: int, parents: list[Any]) -> Iterator[Column]:
        name, values = ".".join(path), values_at(parents, path[-1:])
        inner = [v[0] if isinstance(v, list) and len(v) == 1 else v for v in values]
        keys = dict.fromkeys(key for value in inner if isinstance(value, dict) for key in value)
        if keys and not {"type", "values"} <= set(keys) <= {"type", "size", "indices", "values"}:
            in_list = any(isinstance(value, list) for value in values)
            stand_in = pa.list_(pa.null()) if in_list else pa.null()
            yield Column(position, name, "other", path=path, stored_type=stand_in)
            for key in keys:
                yield from found((*path, key), position, values)
            return
        try:
            yield typed_column(position, path, pa.array(values), request)
        except MISFITS:  # mixed types, such as Spark's "NaN" among numbers
            yield replace(text_column(position, name, as_cells(values), request), path=path)

    keys = dict.fromkeys(key for record in records for key in record)
    return [c for position, key in enumerate(keys) for c in found((key,), position, records)]
