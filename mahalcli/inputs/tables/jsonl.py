"""JSON Lines, a block of lines at a time."""

import json
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from mahalcli.errors import MahalError
from mahalcli.inputs.arrays.shapes import check_width
from mahalcli.inputs.file import File, wrong_encoding
from mahalcli.inputs.options import ReadOptions
from mahalcli.inputs.tables.cells import digits_epsilon
from mahalcli.inputs.tables.frames import column_of
from mahalcli.inputs.tables.lines import line_blocks, line_number
from mahalcli.inputs.tables.structure import MAX_NESTING, is_list, leaves, too_deep
from mahalcli.inputs.tables.table import Table

JSON_LINES = "JSON Lines"  # the one layout of all such files, since any keys may come and go
BARE = "embedding"  # the key of a line that is just a list, or null
# Ends the name of a further column that holds another's values as JSON. Arrow would give the
# values of one column the same type, and its records the same keys.
AS_JSON = "\0json"
Record = dict[str, Any]


def open_file(file: File, how: ReadOptions, previous: object) -> Table:
    first = next((r for at, text in line_blocks(file, 2**16) for r in _records(file, text, at)), {})
    values = [values for _, values in leaves(file.name, (), column_of([first]))]
    vectors = [pc.list_flatten(each) for each in values if is_list(each.type)]
    numbers = (x for each in vectors[:1] or values for x in each[:200].to_pylist())
    return Table(
        file.name,
        partial(_batches, file, how.names),
        JSON_LINES,
        rows_estimate=file.size // len(json.dumps(first)),
        is_slow=True,
        has_late_columns=not vectors,
        epsilon=digits_epsilon([repr(x) for x in numbers if isinstance(x, float)]),
    )


def parse_record(line: bytes, where: Callable[[], str]) -> Record:
    try:
        try:
            record = orjson.loads(line)
        except orjson.JSONDecodeError:  # it is the faster, but refuses Python's NaN
            record = json.loads(line.decode("utf-8-sig"))
        if not isinstance(record, dict | list | None):
            raise ValueError("a bare value")
        if line.count(b"{") + line.count(b"[") > MAX_NESTING:
            _check_depth([record])
    except RecursionError:
        raise too_deep(where()) from None
    except UnicodeDecodeError:
        raise wrong_encoding(where()) from None
    except ValueError as error:
        raise MahalError(
            f"{where()} is not a JSON object ({getattr(error, 'msg', error)}).",
            "Fix or remove it. Each line must be one whole JSON object.",
        ) from error
    return record if isinstance(record, dict) else {BARE: record}


def _check_depth(level: list[Any]) -> None:
    for _ in range(MAX_NESTING):
        items = (item for v in level for item in (v.values() if isinstance(v, dict) else v or ()))
        level = [item for item in items if isinstance(item, dict | list)]
    if level:
        raise RecursionError


def _records(file: File, text: bytes, offset: int) -> Iterator[Record]:
    def where() -> str:
        return f"{file.name}: line {line_number(file, offset) + index}"

    for index, line in enumerate(text.split(b"\n")):  # noqa: B007, `where` reads the index
        if line.strip():
            yield parse_record(line, where)


def values_at(records: list[Any], path: Iterable[str]) -> list[Any]:
    for key in path:
        records = [r[0] if isinstance(r, list) and len(r) == 1 else r for r in records]
        records = [record.get(key) if isinstance(record, dict) else None for record in records]
    return records


def _column(values: list[Any]) -> Any:
    """Each key of nested records is typed by itself, so that an odd one spoils no other."""
    inner = [v[0] if isinstance(v, list) and len(v) == 1 else v for v in values]
    keys = list(dict.fromkeys(key for value in inner if isinstance(value, dict) for key in value))
    if not keys:
        return column_of(values)
    is_null = pa.array([not isinstance(value, dict) for value in inner])
    return pa.StructArray.from_arrays(
        [_column(values_at(inner, [k])) for k in keys], keys, mask=is_null
    )


def batch_of(records: list[Record], verbatim: Iterable[str]) -> Any:
    keys = dict.fromkeys(chain.from_iterable(records))
    check_width("A line", len(keys))
    arrays = {}
    for key in keys:
        values = [record.get(key) for record in records]
        is_nested = not {dict, list}.isdisjoint(map(type, values))
        arrays[key] = _column(values) if is_nested else column_of(values)
    for name in verbatim:
        values = values_at(records, [name] if name in keys else name.split("."))
        kinds = set(map(type, values)) - {type(None)}
        if len(kinds) > 1 or kinds & {dict, list}:
            arrays[name + AS_JSON] = pa.array(map(json.dumps, values), pa.string())
    return pa.record_batch(arrays or {BARE: pa.nulls(len(records))})


def _batches(file: File, verbatim: tuple[str, ...], *_: object) -> Iterator[Any]:
    for offset, text in line_blocks(file):
        yield batch_of(list(_records(file, text, offset)), verbatim)
