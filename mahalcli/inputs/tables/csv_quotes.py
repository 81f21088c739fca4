"""Telling a quote that opens a value of several lines from a stray one.

CSV parsers take every quote at the start of a cell as opening a value, and so swallow all the rows
up to the next quote. Here a stray quote is escaped, and a parser then reads it as text.
"""

import re
from functools import cache
from itertools import pairwise

from mahalcli.inputs.tables.cells import is_missing, is_value

_OPENS_LIST = re.compile(rb'"(array\(|tensor\()?[\[({]+\s*[-+]?[0-9.]')


@cache
def _patterns(delimiter: str) -> tuple[re.Pattern[bytes], ...]:
    d = re.escape(delimiter).encode()
    inside = rb'[^"%s]*+(?:""[^"%s]*+)*+'
    one_line, any_lines = inside % (rb"\r\n", rb"\r\n"), inside % (b"", b"")
    closes = rb'"(?= *(?:[%s\r\n]|\Z))' % d
    sound = [rb'[^"]++', rb'(?<=[^%s\r\n])"' % d, b'"' + one_line + closes]
    if delimiter == ",":  # as in: "Yes, please" she said. Parsers agree that it is one cell
        sound.append(rb'"[^"\r\n,]*+, [^"\r\n]*+"')
    cells = rb'(?:^|%s)("%s%s|[^%s]*)' % (d, one_line, closes, d)
    rest_of_cell = rb"[^%s\r\n]*" % d
    patterns = b"(?:%s)*+" % b"|".join(sound), b'"' + any_lines, closes, cells, rest_of_cell
    return tuple(map(re.compile, patterns))


def _are_rows(first: bytes, second: bytes, cells: re.Pattern[bytes]) -> bool:
    """Whether two lines have as many cells, and mostly their numbers in the same places."""
    one, other = (
        [cell.decode(errors="replace").strip('" ') for cell in cells.findall(line)]
        for line in (first, second)
    )
    if len(one) != len(other) or len(one) < 2:
        return False
    below = [b for a, b in zip(one, other, strict=True) if is_value(a)]
    return 2 * sum(is_value(cell) or is_missing(cell) for cell in below) > len(below)


def mend_quotes(text: bytes, delimiter: str, is_last: bool) -> tuple[bytes, bytes]:
    """Whole records with stray quotes escaped, and the start of a record that is still open."""
    if b'"' not in text:
        return text, b""
    sound, opened, closes, cells, rest_of_cell = _patterns(delimiter)
    pieces: list[bytes] = []
    copied = position = 0
    record, spanned = 0, 0  # where the record starts, and where its last long value ended
    escapes, grown = 0, 0  # the bytes that escaping has added: so far, and before the record

    def end_of(pattern: re.Pattern[bytes], start: int) -> int:
        found = pattern.match(text, start)
        return found.end() if found else start

    while (quote := end_of(sound, position)) < len(text):
        line = max(text.rfind(b"\n", 0, quote), text.rfind(b"\r", position, quote)) + 1
        if line >= spanned and line > record:
            record, grown = line, escapes
        end = end_of(opened, quote)
        is_open = end == len(text) and not is_last
        is_value_of_lines = is_open or bool(closes.match(text, end))
        if is_value_of_lines and not _OPENS_LIST.match(text, quote):
            span = text[line : end + 1] + text[end + 1 : end + 2**20].partition(b"\n")[0]
            lines = [piece for piece in span.splitlines() if piece.strip()] or [b""]
            pairs = [*pairwise(lines[:2]), *((lines[-1], inner) for inner in lines[1:-1][:3])]
            pairs = pairs[:1] if is_open else pairs
            is_value_of_lines = not any(_are_rows(*pair, cells) for pair in pairs)
        if is_value_of_lines and is_open:
            mended = b"".join([*pieces, text[copied:]])
            cut = record + grown
            return mended[:cut], mended[cut:]
        if is_value_of_lines:
            position = spanned = end + 1
        else:
            position = end_of(rest_of_cell, quote)
            pieces += [text[copied:quote], b'"', text[quote:position].replace(b'"', b'""'), b'"']
            copied, escapes = position, escapes + 2 + text.count(b'"', quote, position)
    return b"".join([*pieces, text[copied:]]), b""
