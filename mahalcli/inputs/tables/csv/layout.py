"""How a delimited text file is laid out, judged from its first lines."""

import csv
import re
from dataclasses import dataclass

from mahalcli.errors import MahalError
from mahalcli.inputs.file import File, not_utf8
from mahalcli.inputs.source import Request
from mahalcli.inputs.tables.cells import NUMBER, digits_epsilon, is_value, list_items
from mahalcli.inputs.tables.column import SAMPLE_ROWS, Column, text_column
from mahalcli.inputs.tables.csv.header import Row, counted_rows, find_data, usual_width
from mahalcli.inputs.tables.csv.quotes import whole_records
from mahalcli.inputs.tables.lines import line_blocks

SAMPLE_BYTES = 2**21
ALIGNED = "  "  # stands for any run of spaces, as in columns padded to one width
# The earlier wins a tie, since commas also stand in numbers. The first is Hive's.
DELIMITERS = ("\x01", "\t", ";", ",", "|", " ")
SPELLED_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " "}

_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")


@dataclass(frozen=True)
class CsvLayout:
    delimiter: str
    decimal_comma: bool
    preamble: bytes  # all before the first row of data
    start: int  # that row's offset
    header: Row | None
    columns: list[Column]
    line_bytes: int  # a typical row's
    epsilon: float  # of a typical number's digits
    is_spaced: bool  # with a blank line after every row
    is_padded: bool  # with a space after every separator
    quotes_text: bool  # as R does, so that NA without quotes is a missing value and not a word
    stated_rows: int | None  # by the first line of word2vec and fastText files

    @property
    def numeric_columns(self) -> int:
        return sum(column.kind in ("number", "list") for column in self.columns)

    def fits(self, file: File) -> bool:
        """Whether another shard starts the same way."""
        offset, text = next(line_blocks(file, len(self.preamble) + 1), (0, b""))
        if not text.startswith(self.preamble) or offset + len(self.preamble) != self.start:
            return False
        if self.header:
            return True
        records = _records(text[len(self.preamble) :].splitlines(True)[:1], self.delimiter, file)
        row = records[0][1] if records else []
        kinds = [column.kind in ("number", "list") for column in self.columns]
        return [is_value(cell) for cell in row] == kinds and not all(map(str.isdigit, row))


def sniff(file: File, request: Request) -> CsvLayout:
    offset, lines, whole = _first_lines(file)
    delimiter = _delimiter(file, lines, request.delimiter)
    records = _records(lines, delimiter, file, whole)
    if not any(any(row) for _, row in records):
        raise MahalError(f"{file.name}: the file holds only blank lines.", "Export it again.")
    rows = [row for _, row in records]
    width = usual_width([row for row in rows if any(row)])
    stated_rows = counted_rows(rows, width)
    skipped = int(stated_rows is not None)
    first, header = find_data(file.name, rows[skipped:], width, request)
    first += skipped
    body = [row for row in rows[first:] if len(row) == width and any(row) and row != header]
    numbers = [cell for row in body for cell in row[:64] if NUMBER.fullmatch(cell)]
    items = [item for row in body[:20] for cell in row[:64] for item in list_items(cell)]
    preamble = b"".join(lines[: records[first - 1][0] if first else 0])
    below = lines[len(preamble.splitlines()) :]
    text, separator = b"".join(below), delimiter.encode()
    columns = [
        text_column(j, header[j] if header else None, [row[j] for row in body])
        for j in range(width)
    ]
    return CsvLayout(
        delimiter,
        _has_decimal_commas(file.name, numbers),
        preamble,
        offset + len(preamble),
        header,
        columns,
        sum(map(len, lines)) // len(lines) + 1,
        digits_epsilon(items or numbers),
        _is_double_spaced(below),
        text.count(separator + b" ") == text.count(separator) > 0,
        preamble.rstrip().endswith(b'"') and preamble.count(b'"') >= 2 * width - 2 and b'"' in text,
        stated_rows,
    )


def _is_double_spaced(lines: list[bytes]) -> bool:
    pattern = "".join("x" if line.strip() else " " for line in lines).strip()
    return pattern.count("x") > 2 and "xx" not in pattern and "  " not in pattern


def _first_lines(file: File) -> tuple[int, list[bytes], bool]:
    """Their offset, and whether they are the whole file."""
    lines: list[bytes] = []
    start = None
    for offset, text in line_blocks(file, 2**17):
        start = offset if start is None else start
        lines += text.splitlines(keepends=True)
        if len(lines) > SAMPLE_ROWS or (offset > SAMPLE_BYTES and len(lines) > 24):
            return start, lines[:SAMPLE_ROWS], False
    return start or 0, lines, True


def _delimiter(file: File, lines: list[bytes], given: str | None) -> str:
    delimiter = SPELLED_DELIMITERS.get(given or "", given)
    if delimiter is None:
        delimiter = max(DELIMITERS, key=lambda candidate: _merit(file, lines, candidate))
    elif len(delimiter.encode()) != 1 or delimiter in '"\r\n':
        raise MahalError(f"'{given}' cannot be the --delimiter.", "Give one character, or tab.")
    last = b"".join(lines[-12:])
    padded = re.search(b"^ |  ", last, re.MULTILINE) and b'"' not in last
    if padded and (delimiter == " " or not (given or _merit(file, lines, delimiter)[0])):
        return ALIGNED if _merit(file, lines, ALIGNED)[0] else delimiter
    return delimiter


def _records(
    lines: list[bytes], delimiter: str, file: File, whole: bool = True
) -> list[tuple[int, Row]]:
    """The rows that are not blank lines, each with the number of its last line."""
    text = b"".join(lines)
    if delimiter != ALIGNED:
        text = whole_records(text, delimiter, whole)[0] or whole_records(text, delimiter, True)[0]
    try:
        decoded = [line.decode() for line in text.splitlines(keepends=True)]
    except UnicodeDecodeError as error:
        raise not_utf8(file.name) from error
    if delimiter == ALIGNED:
        return [(number, line.split()) for number, line in enumerate(decoded, 1) if line.strip()]
    csv.field_size_limit(max(csv.field_size_limit(), 2**30))  # an embedding may be one cell
    reader = csv.reader(decoded, delimiter=delimiter)
    rows = ([cell.strip() for cell in row] for row in reader)
    return [
        (reader.line_num, row)
        for row in rows
        if any(row) or decoded[reader.line_num - 1].strip(" \r\n")
    ]


def _merit(file: File, lines: list[bytes], delimiter: str) -> tuple[bool, bool, int, int]:
    records = _records(lines[:40], delimiter, file, len(lines) <= 40)
    rows = [row for _, row in records if any(row)][-12:]
    if not rows:
        return False, False, 0, 0
    width = usual_width(rows)
    cells = [cell for row in rows if len(row) == width for cell in row]
    values = sum(is_value(cell) * (1 + len(list_items(cell))) for cell in cells)
    if delimiter in (" ", ALIGNED) and 2 * sum(map(is_value, cells)) <= len(cells):
        return False, False, 0, 0  # a sentence, not columns
    if width == 1:  # every delimiter that is absent reads one column; name the comma
        return False, False, 0, delimiter == ","
    # A header that fits outweighs numbers, which one cell may hold with a separator of its own.
    top = next(row for _, row in records if any(row))
    return (
        True,
        len(top) == width and all(top[1:]) and not any(map(is_value, top)) and bool(values),
        values,
        len(cells) // width,
    )


def _has_decimal_commas(name: str, numbers: list[str]) -> bool:
    commas = [cell for cell in numbers if "," in cell]
    if commas and all(map(_THOUSANDS.fullmatch, commas)):
        raise MahalError(
            f"{name}: '{commas[0]}' may have a decimal comma or a thousands separator.",
            "Save the numbers with a decimal point and no separators.",
        )
    return len(commas) > sum("." in cell for cell in numbers)
