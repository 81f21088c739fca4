"""Rows as CSV or JSON Lines.

orjson formats whole arrays, in the shortest digits that read back exactly. What is left is to
interleave the columns.
"""

import json
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import orjson
from numpy.lib.stride_tricks import sliding_window_view

from mahalcli.arrays import Array
from mahalcli.storage.atomic import Output
from mahalcli.storage.columns import Column
from mahalcli.text import as_text, csv_cell, json_ready, visible

MOST_PACKED_COLUMNS = 8
FILL = 0xFF  # pads cells to one width, since UTF-8 never uses this byte
LONGEST_NUMBER = 32


class _Lines:
    """Every line is before[0], a cell, before[1], a cell, and so on, then `end`."""

    def __init__(
        self, before: list[bytes], end: bytes, encode: Callable[..., bytes], null: bytes
    ) -> None:
        self._before, self._end, self._encode, self._null = before, end, encode, null
        self._options: dict[str, Array] = {}  # each label is encoded once for the whole file

    def __call__(self, columns: list[Column]) -> bytes | Array:
        is_short = (c.values.ndim == 1 and not c.values.dtype.hasobject for c in columns)
        if len(columns) <= MOST_PACKED_COLUMNS and all(is_short):
            return join_packed(self._before, [self._packed(c) for c in columns], self._end)
        line = [piece for text in self._before for piece in (text, b"")] + [self._end]
        pieces = line * len(columns[0].values)
        for index, column in enumerate(columns):
            pieces[2 * index + 1 :: len(line)] = self._cells(column)
        return b"".join(pieces)

    def _packed(self, column: Column) -> Array:
        if column.options is not None:
            return self._chosen(column, pack_texts)
        if not 0 < (steps := column.denominator) < len(column.values):
            return pack_numbers(self._numbers(column.values))
        # There are fewer possible values than rows, so each is formatted once for the whole file.
        if column.name not in self._options:
            possible = np.append(np.arange(steps + 1) / steps, np.nan)
            self._options[column.name] = pack_numbers(self._numbers(possible))
        places = np.fmin(column.values * steps + 0.5, steps + 1)  # NaN goes to the last
        return np.asarray(self._options[column.name].take(places.astype(np.intp)))

    def _cells(self, column: Column) -> list[bytes]:
        if column.values.dtype.hasobject:
            return [self._encode(value, column.to_text) for value in column.values]
        if column.values.ndim == 2:
            return self._numbers(column.values).split(b"],[")
        if column.options is None:
            return self._numbers(column.values).split(b",")
        return list(self._chosen(column, partial(np.array, dtype=object)))

    def _numbers(self, values: Array) -> bytes:
        text = orjson.dumps(np.ascontiguousarray(values), option=orjson.OPT_SERIALIZE_NUMPY)
        text = text[values.ndim : -values.ndim]
        return text.replace(b"null", self._null) if np.isnan(values).any() else text

    def _chosen(self, column: Column, as_array: Callable[[list[bytes]], Array]) -> Array:
        assert column.options is not None
        if column.name not in self._options:
            encode = orjson.dumps if column.is_verdict else self._encode
            texts = [*map(encode, column.options.tolist()), self._null]
            self._options[column.name] = as_array(texts)
        return self._options[column.name].take(column.values)


def _csv_text(on_terminal: bool, value: object, to_text: Callable[[Any], str] = as_text) -> bytes:
    text = visible(to_text(value)) if on_terminal else to_text(value)
    return csv_cell(text).encode(errors="backslashreplace")


def write_csv(output: Output, header: list[Column], batches: Iterable[list[Column]]) -> None:
    encode = partial(_csv_text, output.isatty())
    lines = _Lines([b""] + [b","] * (len(header) - 1), b"\n", encode, b"")
    # Held back until there are rows, so that input that fails at once leaves no output.
    names = b",".join(encode(name) for column in header for name in column.names) + b"\n"
    for columns in batches:
        output.write(names)
        names = b""
        if len(columns[0].values):
            output.write(lines(columns))
    output.write(names)


def _json_text(value: object, to_text: object = None) -> bytes:
    # ASCII escapes keep every character exact, and every control away from the terminal.
    return json.dumps(json_ready(value)).encode()


def write_jsonl(output: Output, header: list[Column], batches: Iterable[list[Column]]) -> None:
    keys = [b"," + _json_text(name) + b":" for column in header for name in column.names]
    lines = _Lines([b"{" + keys[0][1:], *keys[1:]], b"}\n", _json_text, b"null")
    for columns in batches:
        if len(columns[0].values):
            output.write(lines([part for column in columns for part in column.separate()]))


def pack_texts(texts: list[bytes]) -> Array:
    width = max(1, *map(len, texts))
    return np.array([text.ljust(width, bytes([FILL])) for text in texts], f"V{width}")


def pack_numbers(listed: bytes) -> Array:
    """The cells of a text such as b"1.5,,-20"."""
    text = np.frombuffer(listed + b"," + bytes(LONGEST_NUMBER), np.uint8)
    ends = np.flatnonzero(text == ord(","))
    starts = np.concatenate([[0], ends[:-1] + 1])
    lengths = ends - starts
    width = max(int(lengths.max()), 1)
    cells: Array = sliding_window_view(text, width).view(f"V{width}")[:, 0][starts]
    # Each window runs on into the following numbers. Row k of `covers` hides all but k bytes.
    covers = np.triu(np.full((width + 1, width), FILL, np.uint8))
    characters = cells.view(np.uint8)
    characters |= covers.take(lengths, axis=0).ravel()
    return cells


def join_packed(before: list[bytes], cells: list[Array], end: bytes) -> Array:
    """Joins columns of equally wide cells into lines, and takes their filling out.

    Joining Python objects would hold the GIL, which stalls the scoring threads.
    """
    blanks = [text + bytes(column.itemsize) for text, column in zip(before, cells, strict=True)]
    lines = np.tile(np.frombuffer(b"".join(blanks) + end, np.uint8), (len(cells[0]), 1))
    stop = 0
    for blank, column in zip(blanks, cells, strict=True):
        stop += len(blank)
        lines[:, stop - column.itemsize : stop].view(column.dtype)[:, 0] = column
    characters = lines.ravel()
    return np.asarray(characters[characters != FILL])
