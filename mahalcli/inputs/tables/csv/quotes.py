"""Telling a quote that opens a value of several lines from a stray one.

CSV parsers take every quote at the start of a cell as opening a value, and so swallow all the rows
up to the next quote. Here a stray quote is escaped, and a parser then reads it as text.
"""

import re
from functools import cache
from itertools import combinations

from mahalcli.inputs.tables.cells import is_missing, is_value, list_items

_OPENS_LIST = re.compile(rb'"(array\(|tensor\()?[\[({]+\s*[-+]?[0-9.]')
_REST_OF_LINE = re.compile(rb"[^\r\n]*")


@cache
def _patterns(delimiter: str) -> tuple[re.Pattern[bytes], ...]:
    d = re.escape(delimiter).encode()
    inside = rb'[^"%s]*+(?:""[^"%s]*+)*+'
    one_line, any_lines = inside % (rb"\r\n", rb"\r\n"), inside % (b"", b"")
    closes = rb'"(?= *(?:[%s\r\n]|\Z))' % d
    sound = [rb'[^"]++', rb'(?<=[^%s\r\n])"' % d, b'"' + one_line + closes]
    if delimiter == ",":  # as in: "Yes, please" she said. Parsers agree that it is one cell
        sound.append(rb'"[^"\r\n,]*+, [^"\r\n]*+"(?!")')
    cells = rb'(?:^|%s)("%s%s|[^%s]*)' % (d, one_line, closes, d)
    rest_of_cell = rb"[^%s\r\n]*" % d
    patterns = b"(?:%s)*+" % b"|".join(sound), b'"' + any_lines, closes, cells, rest_of_cell
    return tuple(map(re.compile, patterns))


def _marks(line: bytes, cells: re.Pattern[bytes]) -> list[str]:
    """For each cell: f for a fraction, i for an integer, m for missing, t for text, or a list's."""

    def mark(cell: str) -> str:
        if items := list_items(cell):
            return f"list of {len(items)}"
        return (
            "m"
            if is_missing(cell)
            else "t"
            if not is_value(cell)
            else "i"
            if cell.lstrip("-").isdigit()
            else "f"
        )

    return [mark(cell.decode(errors="replace").strip('" ')) for cell in cells.findall(line)]


def _are_alike(one: list[str], other: list[str]) -> bool:
    """Whether both lines hold features, in the same places. Prose has a number or two at most."""
    for marks in one, other:
        if set(marks) <= {*"imt"} and len(marks) - marks.count("t") < 3:
            return False
    fractions, whole = (one, other) if "f" in one else (other, one)
    if len(one) != len(other) or (fractions.count("f") > 1 < whole.count("i") and "f" not in whole):
        return False
    pairs = [{a, b} for a, b in zip(one, other, strict=True) if a != b and "m" not in (a, b)]
    return sum(pair != {"f", "i"} for pair in pairs) <= (len(one) > 2)  # a text may be a number


def _swallows_rows(
    before: bytes, value: bytes, after: bytes | None, cells: re.Pattern[bytes]
) -> bool:
    """A record has its features once. `after` is None where the value has not ended yet."""
    if list_items(value[1:].decode(errors="replace").strip()):
        return False
    lines = [line for line in (before + value + b'"' + (after or b"")).splitlines() if line.strip()]
    if after is None:
        first, *others = (_marks(line, cells) for line in lines[:3])
        return (
            len(others) == 2
            and not _OPENS_LIST.match(value)
            and all(_are_alike(first, o) for o in others)
        )
    width = len(cells.findall(before + b"x" + after))
    rows = [
        marks for line in lines[:8] + lines[8:][-1:] if len(marks := _marks(line, cells)) == width
    ]
    return any(_are_alike(*pair) for pair in combinations(rows, 2))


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
        if is_value_of_lines:
            after = None if is_open else text[end + 1 : end_of(_REST_OF_LINE, end)]
            is_value_of_lines = not _swallows_rows(text[line:quote], text[quote:end], after, cells)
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
