"""JSON Lines as they arrive, each turned into a chunk of one row."""

from collections.abc import Iterator
from functools import lru_cache
from typing import IO

from mahalcli.arrays import as_objects
from mahalcli.errors import MahalError
from mahalcli.inputs.dataset import Chunk
from mahalcli.inputs.file import as_file, is_pipe, open_pipe
from mahalcli.inputs.opening import check_same_width
from mahalcli.inputs.paths import expand
from mahalcli.inputs.source import Block, Contents, Request, Role, Source
from mahalcli.inputs.tables.cells import digits_epsilon
from mahalcli.inputs.tables.json_records import (
    Record,
    columns_of,
    parse_record,
    unreadable,
    values_at,
)
from mahalcli.inputs.tables.jsonl import absent_column, record_features
from mahalcli.inputs.tables.lookup import find, with_names
from mahalcli.inputs.tables.table import Table, Wanted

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

    def __init__(self, request: Request, keeps_gaps: bool) -> None:
        self._request, self._keeps_gaps = request, keeps_gaps
        self._record: Record = {}
        self._row = 0
        self._contents = lru_cache(REMEMBERED_LAYOUTS)(self._assign_roles)

    def chunk(self, line: bytes, row: int) -> Chunk:
        if len(line) > LONGEST_LINE:
            raise MahalError(f"{NAME} is longer than {LONGEST_LINE // 2**20} MiB, the limit.")
        try:
            self._record, self._row = parse_record(line), row
        except (RecursionError, ValueError) as error:
            raise unreadable(NAME, error) from error
        read = self._contents(tuple(_keys(self._record))).one_pass
        assert read is not None
        block = next(read(1))
        features, texts = block.pop(Role.FEATURES), block.pop(Role.TEXTS, {})
        epsilon = digits_epsilon([*map(repr, features[0, :32].tolist())])
        return Chunk(features, block, row, 0, NAME, row, epsilon, texts)

    def _assign_roles(self, keys: tuple[tuple[str, ...], ...]) -> Contents:
        request, columns = self._request, columns_of([self._record])
        present = with_names(columns, request.feature_names)
        if self._keeps_gaps and present:
            for key in (key for key in request.feature_names if key not in present):
                columns.append(absent_column(len(columns), key, "empty"))
        for key in request.side_keys.values():
            if not find(columns, key):
                columns.append(absent_column(len(columns), key, "other"))
        contents = Table(NAME, columns, self._read, Source).contents(request)
        check_same_width(contents.features, request, None)
        return contents

    def _read(self, wanted: Wanted, size: int) -> Iterator[Block]:
        records = [self._record]
        side = {
            key: as_objects(values_at(records, columns[0].path))
            for key, columns in wanted.items()
            if key is not Role.FEATURES
        }
        yield record_features(NAME, records, wanted[Role.FEATURES], self._row) | side


def _keys(record: Record, path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    for key, value in record.items():
        yield (*path, key)
        if isinstance(value, dict):
            yield from _keys(value, (*path, key))
