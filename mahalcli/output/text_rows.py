"""Rows as CSV or JSON Lines.

orjson formats whole arrays, in the shortest digits that read back exactly. What is left for
Python is to interleave lists, a column at a time.
"""

import json
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
import orjson

from mahalcli.arrays import Array
from mahalcli.files.atomic import Output
from mahalcli.output.columns import Column, as_text
from mahalcli.text import csv_cell, visible


class _Cells:
    """Encodes a column's cells. Each label is encoded once for the whole file."""

    def __init__(self, encode: Callable[[object], bytes], null: bytes) -> None:
        self._encode, self._null = encode, null
        self._options: dict[str, Array] = {}

    def __call__(self, column: Column) -> list[bytes]:
        values = column.values
        if values.dtype.hasobject:
            return [self._encode(value) for value in values]
        if column.options is not None and values.ndim == 1:
            if column.name not in self._options:
                encode = orjson.dumps if column.is_verdict else self._encode
                options = [*map(encode, column.options.tolist()), self._null]
                self._options[column.name] = np.array(options, dtype=object)
            cells: list[bytes] = self._options[column.name][values].tolist()
            return cells
        text = orjson.dumps(np.ascontiguousarray(values), option=orjson.OPT_SERIALIZE_NUMPY)
        if np.isnan(values).any():
            text = text.replace(b"null", self._null)
        return text[1:-1].split(b",") if values.ndim == 1 else text[2:-2].split(b"],[")


def _lines(before: list[bytes], cells: list[list[bytes]], end: bytes) -> bytes:
    """Every line is before[0], a cell, before[1], a cell, and so on, then `end`."""
    line = [piece for text in before for piece in (text, b"")] + [end]
    pieces = line * len(cells[0])
    for index, column in enumerate(cells):
        pieces[2 * index + 1 :: len(line)] = column
    return b"".join(pieces)


def _csv_text(on_terminal: bool, value: object) -> bytes:
    text = visible(as_text(value)) if on_terminal else as_text(value)
    return csv_cell(text).encode(errors="backslashreplace")


def write_csv(output: Output, header: list[Column], batches: Iterable[list[Column]]) -> None:
    encode = partial(_csv_text, output.isatty())
    cells = _Cells(encode, b"")
    # Held back until there are rows, so that input that fails at once leaves no output.
    names = b",".join(encode(name) for column in header for name in column.names) + b"\n"
    commas = [b""] + [b","] * (len(header) - 1)
    for columns in batches:
        output.write(names)
        names = b""
        if len(columns[0].values):
            output.write(_lines(commas, [cells(column) for column in columns], b"\n"))
    output.write(names)


def _json_text(value: object) -> bytes:
    # ASCII escapes keep every character exact, and every control away from the terminal.
    return json.dumps(None if value != value else value).encode()


def write_jsonl(output: Output, header: list[Column], batches: Iterable[list[Column]]) -> None:
    cells = _Cells(_json_text, b"null")
    keys = [b"," + _json_text(name) + b":" for column in header for name in column.names]
    keys[0] = b"{" + keys[0][1:]
    for columns in batches:
        if len(columns[0].values):
            single = [cells(part) for column in columns for part in column.separate()]
            output.write(_lines(keys, single, b"}\n"))
