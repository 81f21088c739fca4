"""JSON Lines as they arrive, each turned into a chunk of one row."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import IO, Any

import numpy as np

from mahalcli.arrays import as_objects
from mahalcli.errors import MahalError, hold_warnings
from mahalcli.inputs.dataset import Chunk
from mahalcli.inputs.file import as_file, is_pipe, open_pipe
from mahalcli.inputs.opening import Opened, check_same_width
from mahalcli.inputs.options import ReadOptions, Wanted
from mahalcli.inputs.paths import expand
from mahalcli.inputs.tables.cells import digits_epsilon
from mahalcli.inputs.tables.column import Column
from mahalcli.inputs.tables.jsonl import JSON_LINES, Record, batch_of, parse_record, values_at
from mahalcli.inputs.tables.opening import Tables
from mahalcli.inputs.tables.table import Table
from mahalcli.inputs.tables.typed_table import Selection
from mahalcli.inputs.tables.values import category_text
from mahalcli.schema import category_code

LONGEST_LINE = 2**24  # bytes
REMEMBERED_LAYOUTS = 256
NAME = "the line"  # in messages


def arriving_lines(argument: str) -> Iterator[bytes]:
    """Yields the lines that are not blank. Of one that is too long, only the start is held."""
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
        self,
        how: ReadOptions,
        wanted: Wanted,
        keeps_gaps: bool,
        embedded: Callable[[Record], Record],
    ) -> None:
        self._how, self._wanted, self._keeps_gaps = how, wanted, keeps_gaps
        self._embedded, self._record = embedded, Record()
        self._selection = lru_cache(REMEMBERED_LAYOUTS)(self._select)

    def chunk(self, line: bytes, row: int) -> Chunk:
        if len(line) > LONGEST_LINE:
            raise MahalError(f"{NAME} is longer than {LONGEST_LINE // 2**20} MiB, the limit.")
        self._record = self._embedded(parse_record(line, lambda: NAME))
        selection, records = self._selection(tuple(_keys(self._record))), [self._record]
        side = {key: as_objects(values_at(records, c.path)) for key, c in selection.side.items()}
        chunk = Chunk(np.empty(0), side, row, 0, NAME, row, 0.0, {})
        columns = selection.features.values()
        cells = [_plain_cell(values_at(records, c.path)[0], c, chunk.texts) for c in columns]
        if None in cells:  # only these pay for Arrow
            found = Selection(selection.features, {}, {}).convert(NAME, batch_of(records, ()), row)
            chunk = chunk._replace(
                features=found.features, texts=found.texts, misfits=found.misfits
            )
        else:
            chunk = chunk._replace(features=np.array([cells]))
        digits = [] if self._keeps_gaps else [*map(repr, chunk.features[0, :32].tolist())]
        return chunk._replace(epsilon=digits_epsilon(digits))

    def _select(self, keys: tuple[tuple[str, ...], ...]) -> Selection:
        wanted, found = self._wanted, {".".join(path).lower() for path in keys}
        absent = [key for key in wanted.feature_names if key.lower() not in found]
        if not self._keeps_gaps or len(absent) == len(wanted.feature_names):
            absent = []
        batch = batch_of([self._record | dict.fromkeys(absent)], ())
        table = Table(NAME, lambda *_: iter([batch]), JSON_LINES, rows=1)
        with hold_warnings():
            contents = Tables([Opened("", "", table)], self._how, wanted, False).contents(0, wanted)
        check_same_width(contents.features, wanted, None)
        selection: Selection = contents.table.selection
        return selection


def _plain_cell(value: Any, column: Column, texts: dict[float, str]) -> float | None:
    """Reads a cell without Arrow. Returns None for a value that takes more than that."""
    if column.kind == "text" and (value is None or type(value) is str):
        if not (text := category_text(value or "", column)):
            return np.nan
        texts[code := category_code(text)] = text
        return code
    if column.kind != "number" or column.missing:
        return None
    if value is None:
        return np.nan
    return float(value) if type(value) in (int, float) and abs(value) < 1e300 else None


def _keys(record: Record, path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    for key, value in record.items():
        yield (*path, key)
        if isinstance(value, dict):
            yield from _keys(value, (*path, key))
