"""The dialect of a delimited text file, and where its rows begin, from its first lines."""

import csv
import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from mahalcli.errors import MahalError
from mahalcli.inputs.file import File, wrong_encoding
from mahalcli.inputs.options import ReadOptions
from mahalcli.inputs.tables.cells import NUMBER, digits_epsilon, is_value, kind_of, list_items
from mahalcli.inputs.tables.column import MANY_FRACTIONS
from mahalcli.inputs.tables.csv.header import Row, counted_rows, find_data, usual_width
from mahalcli.inputs.tables.csv.records import StrayQuote, whole_records
from mahalcli.inputs.tables.lines import line_blocks

FIRST_LINES = 200
SAMPLE_BYTES = 2**21
ALIGNED = "  "  # stands for any run of spaces, as in columns padded to one width
# The earlier wins a tie, since commas also stand in numbers. The first is Hive's.
DELIMITERS = ("\x01", "\t", ";", ",", "|", " ")
_FRACTION = re.compile(r"-?(0\.[0-9]+|[0-9]+\.([0-9]{1,2}|[0-9]{4,}))(e[-+]?[0-9]+)?")  # not 1.234
SPELLED_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True, eq=False)
class CsvLayout:
    delimiter: str
    has_quotes: bool  # word vectors have none: their words may be quotes
    preamble: bytes  # all before the first row of data
    header: Row | None
    is_numeric: list[bool]  # for each column, going by the first lines
    fractions: list[int]  # the columns of plain fractions, if there are as many as an embedding has
    line_bytes: int  # a typical row's
    epsilon: float  # of a typical number's digits
    is_padded: bool  # with a space after every separator
    quotes_text: bool  # as R does, so that NA without quotes is a missing value and not a word
    has_blank_gaps: bool  # as one column of numbers has, unless blank lines space its rows
    stated_rows: int | None  # by the first line of word2vec and fastText files

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CsvLayout) and hash(self) == hash(other)

    def __hash__(self) -> int:
        return hash((self.delimiter, self.width, *(self.header or ())))

    @property
    def width(self) -> int:
        return len(self.is_numeric)

    def cells(self, record: bytes, file: File) -> Row:
        found = _records(record.splitlines(True), self.delimiter, file, self.has_quotes)
        return found[0][1] if found else []

    def fits(self, file: File) -> bool:
        """Whether another shard starts the same way."""
        text = next(line_blocks(file, len(self.preamble) + 2 * self.line_bytes), (0, b""))[1]
        if not text.startswith(self.preamble):
            return False
        if self.header:
            return True
        row = self.cells(b"".join(text[len(self.preamble) :].splitlines()[:1]), file)
        may_be_header = all(map(str.isdigit, row))
        return list(map(is_value, row)) == self.is_numeric and not may_be_header


def sniff(file: File, how: ReadOptions) -> CsvLayout:
    lines = _first_lines(file)
    delimiter = _delimiter(file, lines, how.delimiter)
    has_quotes = delimiter != ALIGNED and (delimiter != " " or all(b'"' in x for x in lines[:9]))
    records = _records(lines, delimiter, file, has_quotes)
    if not any(any(row) for _, row in records):
        raise MahalError(f"{file.name}: the file holds only blank lines.", "Export it again.")
    rows = [row for _, row in records]
    width = usual_width([row for row in rows if any(row)])
    stated_rows = counted_rows(rows, width)
    skipped = int(stated_rows is not None)
    first, header = find_data(file.name, rows[skipped:], width, how)
    first += skipped
    body = [row for row in rows[first:] if len(row) == width and any(row) and row != header]
    numbers = [cell for row in body for cell in row[:64] if NUMBER.fullmatch(cell)]
    items = [item for row in body[:20] for cell in row[:64] for item in list_items(cell)]
    preamble = b"".join(lines[: records[first - 1][0] if first else 0])
    text, separator = b"".join(lines)[len(preamble) :], delimiter.encode()
    is_quoted = preamble.rstrip().endswith(b'"') and preamble.count(b'"') >= 2 * width - 2
    columns = [[row[j] for row in body[:20]] for j in range(width)]
    named = {name.lower() for name in how.names}
    fractions = [
        j
        for j, cells in enumerate(columns)
        if any(map(_FRACTION.fullmatch, cells)) and all(map(NUMBER.fullmatch, cells))
        if not named & {str(j), header[j].lower() if header else ""}
    ]
    is_numeric = [kind_of(cells) in ("number", "list") for cells in columns]
    is_spaced = len(records) > 2 and all(b[0] - a[0] == 2 for a, b in pairwise(records[first:]))
    return CsvLayout(
        delimiter=delimiter,
        has_quotes=has_quotes,
        preamble=preamble,
        header=header,
        is_numeric=is_numeric,
        fractions=fractions if len(fractions) >= MANY_FRACTIONS else [],
        line_bytes=sum(map(len, lines)) // len(lines) + 1,
        epsilon=digits_epsilon(items or numbers),
        is_padded=text.count(separator + b" ") == text.count(separator) > 0,
        quotes_text=is_quoted and b'"' in text,
        has_blank_gaps=is_numeric == [True] and not is_spaced,
        stated_rows=stated_rows,
    )


def _first_lines(file: File) -> list[bytes]:
    lines: list[bytes] = []
    for offset, text in line_blocks(file, 2**17):
        lines += text.splitlines(keepends=True)
        if len(lines) > FIRST_LINES or (offset > SAMPLE_BYTES and len(lines) > 24):
            return lines[:FIRST_LINES]
    return lines


def _delimiter(file: File, lines: list[bytes], given: str | None) -> str:
    delimiter = SPELLED_DELIMITERS.get(given or "", given)
    if delimiter is None:
        delimiter = max(DELIMITERS, key=lambda candidate: _fit_of(file, lines, candidate))
    elif len(delimiter.encode()) != 1 or delimiter in '"\r\n':
        raise MahalError(f"'{given}' cannot be the --delimiter.", "Give one character, or tab.")
    last = b"".join(lines[-12:])
    padded = re.search(b"^ |  ", last, re.MULTILINE) and b'"' not in last
    if padded and (delimiter == " " or not (given or _fit_of(file, lines, delimiter).splits)):
        return ALIGNED if _fit_of(file, lines, ALIGNED).splits else delimiter
    return delimiter


def _records(
    lines: list[bytes], delimiter: str, file: File, has_quotes: bool
) -> list[tuple[int, Row]]:
    """The rows that are not blank lines, each with the number of its last line."""
    text = b"".join(lines)
    if has_quotes:
        with suppress(StrayQuote):  # reading the file names its line
            text = whole_records(text, delimiter, False)[0] or text
    try:
        decoded = [line.decode() for line in text.splitlines(keepends=True)]
    except UnicodeDecodeError as error:
        raise wrong_encoding(file.name) from error
    if delimiter == ALIGNED:
        return [(number, line.split()) for number, line in enumerate(decoded, 1) if line.strip()]
    csv.field_size_limit(max(csv.field_size_limit(), 2**30))  # an embedding may be one cell
    reader = csv.reader(decoded, delimiter=delimiter, quoting=0 if has_quotes else csv.QUOTE_NONE)
    rows = ([cell.strip() for cell in row] for row in reader)
    return [
        (reader.line_num, row)
        for row in rows
        if any(row) or decoded[reader.line_num - 1].strip(" \r\n")
    ]


class DelimiterFit(NamedTuple):
    """The larger is the better. A header outweighs numbers, which may hold separators."""

    splits: bool = False
    has_header: bool = False
    values: int = 0
    full_rows: int = 0


def _fit_of(file: File, lines: list[bytes], delimiter: str) -> DelimiterFit:
    if delimiter.encode()[:1] not in b"".join(lines[:40]):
        return DelimiterFit(full_rows=int(delimiter == ","))  # one column: name the comma
    records = _records(lines[:40], delimiter, file, delimiter not in (" ", ALIGNED))
    rows = [row for _, row in records if any(row)][-12:]
    width = usual_width(rows) if rows else 1
    cells = [cell for row in rows if len(row) == width for cell in row]
    is_prose = delimiter in (" ", ALIGNED) and 2 * sum(map(is_value, cells)) <= len(cells)
    if width == 1 or is_prose:
        return DelimiterFit(full_rows=int(delimiter == ","))
    values = sum(is_value(cell) * (1 + len(list_items(cell))) for cell in cells)
    top = next(row for _, row in records if any(row))
    has_header = len(top) == width and all(top[1:]) and not any(map(is_value, top))
    return DelimiterFit(True, has_header and bool(values), values, len(cells) // width)
