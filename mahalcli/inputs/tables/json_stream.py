"""JSON Lines as they arrive, each turned into a chunk of one row."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import IO, Any

import numpy as np

from mahalcli.arrays import as_objects
from mahalcli.errors import MahalError
from mahalcli.inputs.dataset import Chunk
from mahalcli.inputs.file import as_file, is_pipe, open_pipe
from mahalcli.inputs.opening import check_same_width
from mahalcli.inputs.paths import expand
from mahalcli.inputs.source import Block, Request, Role, Source
from mahalcli.inputs.tables.arrow.categories import category_text
from mahalcli.inputs.tables.arrow.values import block_of
from mahalcli.inputs.tables.cells import digits_epsilon
from mahalcli.inputs.tables.column import Column, Wanted
from mahalcli.inputs.tables.json_records import (
    Record,
    columns_of,
    parse_record,
    unreadable,
    values_at,
)
from mahalcli.inputs.tables.jsonl import absent_column, batch_of
from mahalcli.inputs.tables.lookup import find, with_names
from mahalcli.inputs.tables.table import Shape, Table
from mahalcli.schema import category_code

LONGEST_LINE = 2**24  # bytes
REMEMBERED_LAYOUTS = 256
NAME = "the line"  # in messages


def arriving_lines(argument: str) -> Iterator[bytes]:
    """Those that are not blank. Of one that is too long, only the start is held."""
    for name in expand(argument):
        with open_pipe(name) if is_pipe(name) else as_file(name).open_unpacked() as stream:
            yield from filter(bytes.strip, _lines(stream))


def _lines(stream: IO[bytes]) -> Iterator[bytes]:
    while line := stream.readline(LONGEST_LINE + 1):
        yield line
        while len(line) > LONGEST_LINE and not line.endswith(b"\n"):
            line = stream.readline(LONGEST_LINE + 1)


class LineReader:
    """Columns get their roles as in a file, once for all the lines that have the same keys."""

    def __init__(
        self, request: Request, keeps_gaps: bool, embedded: Callable[[Record], Record]
    ) -> None:
        self._request, self._keeps_gaps, self._embedded = request, keeps_gaps, embedded
        self._record: Record = {}
        self._wanted = lru_cache(REMEMBERED_LAYOUTS)(self._assign_roles)

    def chunk(self, line: bytes, row: int) -> Chunk:
        if len(line) > LONGEST_LINE:
            raise MahalError(f"{NAME} is longer than {LONGEST_LINE // 2**20} MiB, the limit.")
        try:
            record = parse_record(line)
        except (RecursionError, ValueError) as error:
            raise unreadable(NAME, error) from error
        self._record = self._embedded(record)
        texts: dict[float, str]
        wanted, records, texts = self._wanted(tuple(_keys(self._record))), [self._record], {}
        columns = wanted[Role.FEATURES]
        cells = [_plain_cell(values_at(records, c.path)[0], c, texts) for c in columns]
        if None in cells:  # only these pay for pyarrow
            only: Wanted = {Role.FEATURES: columns}
            block = block_of(only, NAME, batch_of(records, only), row)
            features, texts = block[Role.FEATURES], block[Role.TEXTS]
        else:
            features = np.array([cells])
        side: Block = {
            key: as_objects(values_at(records, some[0].path))
            for key, some in wanted.items()
            if key is not Role.FEATURES
        }
        epsilon = (
            0.0 if self._keeps_gaps else digits_epsilon([*map(repr, features[0, :32].tolist())])
        )
        return Chunk(features, side, row, 0, NAME, row, epsilon, texts)

    def _assign_roles(self, keys: tuple[tuple[str, ...], ...]) -> Wanted:
        request = self._request
        columns = columns_of([self._record], request)
        present = with_names(columns, request.feature_names)
        if self._keeps_gaps and present:
            for key in (key for key in request.feature_names if key not in present):
                columns.append(absent_column(len(columns), key, "empty"))
        for key in request.side_keys.values():
            if not find(columns, key):
                columns.append(absent_column(len(columns), key, "other"))
        shape = Shape(None, lambda _: columns, 1, [(1, lambda _: (None, 1))])
        table = Table(NAME, shape, lambda *_: iter(()), Source)
        check_same_width(table.contents(request).features, request, None)
        return next(iter(shape.choices.values())).wanted[""]


def _plain_cell(value: Any, column: Column, texts: dict[float, str]) -> float | None:
    """None for a value that takes more than Python's own types to read."""
    if column.kind == "category" and (value is None or type(value) is str):
        if not (text := category_text(value or "", column)):
            return np.nan
        texts[code := category_code(text)] = text
        return code
    if column.kind != "number" or column.missing:
        return None
    if value is None:
        return np.nan
    if type(value) in (int, float) and abs(value) < 1e300:
        return float(value)
    return None


def _keys(record: Record, path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    for key, value in record.items():
        yield (*path, key)
        if isinstance(value, dict):
            yield from _keys(value, (*path, key))
