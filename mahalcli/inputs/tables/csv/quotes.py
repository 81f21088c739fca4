"""Cutting text into whole records, and telling a quote that opens a value from a stray one.

Text that is valid CSV is never changed. Other text was written by joining cells without quoting
them, or by Spark. There the quotes are rewritten, or a parser would swallow rows up to the next.
"""

import re
from functools import cache
from typing import NamedTuple

from mahalcli.errors import warn

_REST_OF_LINE = re.compile(rb"[^\r\n]*")


class _Patterns(NamedTuple):
    plain: re.Pattern[bytes]  # valid text, as far as each value stays on its line
    harmless: re.Pattern[bytes]  # the same, with quotes that no parser takes as opening a value
    value: re.Pattern[bytes]  # from a quote that opens a cell up to the one that may close it
    close: re.Pattern[bytes]
    by_spark: re.Pattern[bytes]  # a whole value in which a backslash escapes a quote
    cell: re.Pattern[bytes]


@cache
def _patterns(delimiter: str) -> _Patterns:
    d = re.escape(delimiter).encode()
    opening, close = rb'(?<![^%s\r\n])"' % d, rb'"(?= *(?:[%s\r\n]|\Z))' % d
    plain = [rb'[^"]++', opening + rb'[^"\r\n]*+(?:""[^"\r\n]*+)*+' + close]
    harmless = [*plain, rb'(?<=[^%s\r\n])"' % d]
    if delimiter == ",":  # as in: "Yes, please" she said. Parsers agree that it is one cell
        harmless.append(rb'"[^"\r\n,]*+, [^"\r\n]*+"(?!")')
    patterns = (
        *(b"(?:%s)*+" % b"|".join(choices) for choices in (plain, harmless)),
        opening + rb'[^"]*+(?:""[^"]*+)*+',
        close,
        opening + rb'((?:[^"\\]|\\(?s:.))*+)' + close,
        rb"[^%s\r\n]*" % d,
    )
    return _Patterns(*map(re.compile, patterns))


def _end(pattern: re.Pattern[bytes], text: bytes, start: int) -> int:
    found = pattern.match(text, start)
    return found.end() if found else start


def whole_records(
    text: bytes, delimiter: str, is_last: bool, name: str = ""
) -> tuple[bytes, bytes]:
    """Whole records as valid CSV, and the start of a record that is still open.

    With the file's `name`, warns of a value that may be several rows between two stray quotes.
    """
    if b'"' not in text:
        return text, b""
    # Word vectors are separated by spaces, and their words may be quotes.
    if delimiter != " " and (cut := _valid_length(text, delimiter, is_last, name)) is not None:
        return text[:cut], text[cut:]
    if b'\\"' in text:
        standard = _patterns(delimiter).by_spark.sub(_without_backslashes, text)
        if (cut := _valid_length(standard, delimiter, True, name)) is not None:
            return standard, b""
        if not is_last and (
            cut := _valid_length(re.sub(rb'\\["\\]', b"__", text), delimiter, False)
        ):
            return whole_records(text[:cut], delimiter, True, name)[0], text[cut:]
    return _with_stray_quotes_escaped(text, delimiter, is_last)


def _without_backslashes(value: re.Match[bytes]) -> bytes:
    return b'"%s"' % re.sub(rb'\\(["\\])', rb"\1", value[1]).replace(b'"', b'""')


def _valid_length(text: bytes, delimiter: str, is_last: bool, name: str = "") -> int | None:
    """Of the whole records, or None unless all the text is valid."""
    patterns, position, record, is_doubtful = _patterns(delimiter), 0, 0, False
    while (quote := _end(patterns.plain, text, position)) < len(text):
        line = max(text.rfind(b"\n", position, quote), text.rfind(b"\r", position, quote)) + 1
        record = line or record
        end = _end(patterns.value, text, quote)
        if end == len(text) and not is_last:
            break
        if end == quote or not patterns.close.match(text, end):
            return None
        is_doubtful = is_doubtful or _holds_rows(text, record, quote, end, delimiter)
        position = end + 1
    if is_doubtful and name:
        warn(
            f"{name}: a quoted value spans lines that each look like a row, and was read as one "
            "value. If they are rows, remove or double their quotes."
        )
    return record if quote < len(text) else len(text)


def _holds_rows(text: bytes, line: int, quote: int, end: int, delimiter: str) -> bool:
    """True if each line that this value touches has as many cells as its whole record has.

    Its opening quote is then likely a stray one.
    """
    separator, stop = delimiter.encode(), _end(_REST_OF_LINE, text, end)
    cells = text.count(separator, line, quote) + text.count(separator, end, stop)
    lines = filter(bytes.strip, text[line:stop].splitlines())
    return cells > 0 and all(other.count(separator) == cells for other in lines)


def _with_stray_quotes_escaped(text: bytes, delimiter: str, is_last: bool) -> tuple[bytes, bytes]:
    patterns, pieces = _patterns(delimiter), list[bytes]()
    copied = position = record = 0
    while (quote := _end(patterns.harmless, text, position)) < len(text):
        line = max(text.rfind(b"\n", position, quote), text.rfind(b"\r", position, quote)) + 1
        record, end = line or record, _end(patterns.value, text, quote)
        if end == len(text) and not is_last and record >= copied:
            return b"".join([*pieces, text[copied:record]]), text[record:]
        if patterns.close.match(text, end) and not _holds_rows(text, record, quote, end, delimiter):
            position = end + 1
            continue
        position = _end(patterns.cell, text, quote)
        pieces += [text[copied:quote], b'"', text[quote:position].replace(b'"', b'""'), b'"']
        copied = position
    return b"".join([*pieces, text[copied:]]), b""
