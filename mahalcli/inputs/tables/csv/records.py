"""Cutting text into whole records. A quoted value may span lines, and a stray quote is refused."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mahalcli.arrays import Array
from mahalcli.errors import MahalError, warn
from mahalcli.inputs.file import File
from mahalcli.inputs.tables.lines import line_blocks, line_ends, line_number

LONGEST_VALUE = 2**25  # bytes, after which a quote that is still open was a stray one
_QUOTE = ord('"')


class StrayQuote(Exception):
    """A quote opens a value at the position `args[0]`, and is not closed at its end."""


class RecordBlock(NamedTuple):
    offset: int
    text: bytes
    ends: Array  # the position after each record that ends in a line break


def _quoted_spans(text: bytes, delimiter: str) -> Array:
    """The positions of each opening quote and its closing one, in turn. The last may stay open."""
    characters = np.frombuffer(b"\n" + text + b"\n", np.uint8)
    quotes = np.flatnonzero(characters == _QUOTE)
    beside = np.r_[characters[quotes[::2] - 1], characters[quotes[1::2] + 1]]
    if np.isin(beside, list(f'{delimiter}"\r\n'.encode())).all():
        return quotes - 1
    # Within a cell that is not quoted, as in 5" disk, a quote is a character like any other.
    edge, found = re.escape(delimiter).encode() + rb"\r\n", []
    for value in re.finditer(rb'(?<![^%s])"[^"]*+(?:""[^"]*+)*+(" *)?' % edge, text):
        if value[1] and text[value.end() : value.end() + 1] not in f"{delimiter}\r\n".encode():
            raise StrayQuote(value.start())
        found += [value.start(), value.start(1)] if value[1] else [value.start()]
    return np.array(found, np.intp)


def without_backslashes(text: bytes, delimiter: str) -> bytes:
    """Spark escapes a quote within a value as \\", where the standard doubles it."""

    def standard(value: re.Match[bytes]) -> bytes:
        return b'"%s"' % re.sub(rb'\\(["\\])', rb"\1", value[1]).replace(b'"', b'""')

    edge = re.escape(delimiter).encode() + rb"\r\n"
    return re.sub(rb'(?s)(?<![^%s])"((?:[^"\\]|\\.)*+)"(?![^%s])' % (edge, edge), standard, text)


def whole_records(text: bytes, delimiter: str, is_last: bool) -> tuple[bytes, Array, bytes]:
    """Whole records as standard CSV, their ends, and the start of a record that is still open."""
    ends = line_ends(text)
    if b'"' not in text:
        return text, ends, b""
    try:
        spans = _quoted_spans(text, delimiter)
        if is_last and len(spans) % 2:
            raise StrayQuote(int(spans[-1]))
    except StrayQuote:
        if b'\\"' not in text:
            raise
        rest = whole_records(re.sub(rb'\\["\\]', b"__", text), delimiter, is_last)[2]
        cut = len(text) - len(rest)
        standard = without_backslashes(text[:cut], delimiter)
        ends = line_ends(standard)
        is_outside = _quoted_spans(standard, delimiter).searchsorted(ends) % 2 == 0
        return standard, ends[is_outside], text[cut:]
    ends = ends[spans.searchsorted(ends) % 2 == 0]
    cut = int(ends[-1:].sum()) if len(spans) % 2 else len(text)
    return text[:cut], ends, text[cut:]


def records_of(
    file: File, delimiter: str | None, start: int = 0, size: int = 0
) -> Iterator[RecordBlock]:
    """Yields blocks of whole records. Without a delimiter, quotes are plain characters."""
    rest, offset = b"", start
    try:
        for _, text in line_blocks(file, size, start):
            if delimiter is None:
                ends = line_ends(text)
            else:
                length = len(rest) + len(text)
                text, ends, rest = whole_records(rest + text, delimiter, len(rest) > LONGEST_VALUE)
            if text:
                yield RecordBlock(offset, text, ends)
            offset += len(text) if delimiter is None else length - len(rest)
        if rest and delimiter:
            yield RecordBlock(offset, *whole_records(rest, delimiter, True)[:2])
    except StrayQuote as stray:
        raise MahalError(
            f"{file.name}: line {line_number(file, offset + stray.args[0])} has a quote that opens "
            "a value and is not closed at its end.",
            'Put quotes around that whole value, and double those within it, as in "say ""hi""".',
        ) from None


def warn_of_swallowed_rows(name: str, block: RecordBlock, delimiter: str, width: int) -> None:
    """Two stray quotes make valid CSV, in which the rows between them are one value."""
    has_breaks = b'"' in block.text and block.text.count(b"\n") > len(block.ends)
    edges = [0, *block.ends.tolist(), len(block.text)] if has_breaks else []
    for lines in (block.text[start:end].splitlines() for start, end in pairwise(edges)):
        widths = (line.count(delimiter.encode()) + 1 for line in lines)
        if len(lines) > 1 and width > 1 and set(widths) == {width}:
            warn(
                f"{name}: a quoted value spans lines that each look like a row, and was read as "
                "one value. If they are rows, remove or double their quotes."
            )
            return
