"""How a delimited text file is laid out, judged from its first lines."""

import csv
import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from mahalcli.errors import MahalError, warn
from mahalcli.inputs.file import File, not_utf8
from mahalcli.inputs.source import FEATURE_NAMES, LABEL_NAMES, Request
from mahalcli.inputs.tables.cells import NUMBER, is_missing, is_value, kind_of, list_items
from mahalcli.inputs.tables.column import ID_NAME, SAMPLE_ROWS, Column, text_column
from mahalcli.inputs.tables.csv_quotes import mend_quotes
from mahalcli.inputs.tables.lines import line_blocks

SAMPLE_BYTES = 2**21
ALIGNED = "  "  # stands for any run of spaces, as in columns padded to one width
DELIMITERS = ("\t", ";", ",", "|", " ")  # the earlier wins a tie: commas also stand in numbers
SPELLED_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " "}
COUNTED_HEADER = 5  # cells that count up from 0 or 1, from which a row is no coincidence

_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")

Row = list[str]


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
    width = _usual_width([row for row in rows if any(row)])
    stated_rows = _stated_rows(rows, width)
    skipped = int(stated_rows is not None)
    first, header = _find_data(file.name, rows[skipped:], width, request)
    first += skipped
    body = [row for row in rows[first:] if len(row) == width and any(row) and row != header]
    numbers = [cell for row in body for cell in row[:64] if NUMBER.fullmatch(cell)]
    preamble = b"".join(lines[: records[first - 1][0] if first else 0])
    return CsvLayout(
        delimiter,
        _has_decimal_commas(file.name, numbers),
        preamble,
        offset + len(preamble),
        header,
        [text_column(j, header[j] if header else None, [r[j] for r in body]) for j in range(width)],
        sum(map(len, lines)) // len(lines) + 1,
        _epsilon(numbers),
        _is_double_spaced(lines[preamble.count(b"\n") :]),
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
        text = mend_quotes(text, delimiter, whole)[0] or mend_quotes(text, delimiter, True)[0]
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


def _usual_width(rows: list[Row]) -> int:
    # Counted from the end, so that a tie goes to the data and not to a title.
    return Counter(len(row) for row in reversed(rows)).most_common(1)[0][0]


def _merit(file: File, lines: list[bytes], delimiter: str) -> tuple[bool, bool, int, int]:
    records = _records(lines[:40], delimiter, file, len(lines) <= 40)
    rows = [row for _, row in records if any(row)][-12:]
    if not rows:
        return False, False, 0, 0
    width = _usual_width(rows)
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


def _stated_rows(rows: list[Row], width: int) -> int | None:
    """word2vec and fastText start with the counts of words and of columns."""
    top = [cell for cell in rows[0] if cell]
    if len(top) != 2 or width < 3 or len(rows) < 2 or not all(c.isdecimal() for c in top):
        return None
    return int(top[0]) if int(top[1]) + 1 == sum(map(bool, rows[1])) else None


def could_be_data(cells: Row, numeric_columns: int) -> bool:
    """For a line of the wrong length, which is otherwise a title or a comment."""
    values = sum(is_value(cell.removeprefix("#").strip()) for cell in cells)
    return values > 0 and 2 * values >= numeric_columns and len(cells) > 1


def _find_data(name: str, rows: list[Row], width: int, request: Request) -> tuple[int, Row | None]:
    """The index of the first row of data, and the header above it if there is one."""
    full = [row for row in rows if len(row) == width and any(row)]
    later = full[len(full) // 2 :][:20]
    numeric = [j for j in range(width) if kind_of([row[j] for row in later]) in ("number", "list")]

    usually_filled = _usual_width([[cell for cell in row if cell] for row in later])

    def is_data(row: Row) -> bool:
        if len(row) != width or not any(row):
            return False
        if not numeric:
            return sum(map(bool, row)) >= min(2, usually_filled)
        filled = [row[j] for j in numeric if row[j]]
        values = sum(is_value(cell) or is_missing(cell) for cell in filled)
        if re.match("#( |$)", row[0]) and 0 in numeric:  # #N/A is a cell
            return any(NUMBER.fullmatch(cell) and not cell.isdigit() for cell in filled)
        return 2 * values > len(filled) or (values > 1 and not filled[0].isalpha())

    def is_unfilled(row: Row) -> bool:
        """Its numbers are all missing."""
        return len(row) == width and not any(row[j] for j in numeric)

    first = next((index for index, row in enumerate(rows) if is_data(row)), len(rows) - 1)
    found = first
    while first and numeric and is_unfilled(rows[first - 1]):
        first -= 1
    # Whatever stands below a header is a row, even if it is a bad one.
    possible = [
        index for index in range(first) if any(rows[index]) and _as_header(rows[index], width)
    ]
    known = [i for i in possible if {cell.lower() for cell in rows[i]} & {*FEATURE_NAMES} - {"x"}]
    if heading := known[:1] or possible[-1:]:
        below = [row for row in rows[heading[0] + 1 : first] if any(row)]
        if not all(row[0].startswith("#") for row in below):
            first = heading[0] + 1
    above = [row for row in rows[:first] if any(row)]
    header = _as_header(above[-1], width) if above else None
    # Without numbers to go by, a title can pass for the first row.
    top = next(
        (i for i in range(found, min(found + 3, len(rows))) if _names_a_column(rows, i, request)),
        None,
    )
    if request.header is False:
        whole = (
            i for i, row in enumerate(rows) if len(row) == width and not row[0].startswith("# ")
        )
        first, header = min(next(whole, first), first), None
        above = rows[:first]
    elif not header or not numeric:
        body = [row for row in rows[found + 1 :] if len(row) == width]
        if top is not None and (top == found or not numeric):
            found = top
        is_alone = not (numeric or body) and width > 1
        if (
            request.header
            or top == found
            or is_alone
            or _is_numbered_header(name, rows[found], body)
        ):
            above, header, first = (
                [*rows[: found + 1]],
                _as_header(rows[found], width) or rows[found],
                found + 1,
            )
    for row in above[: len(above) - bool(header)]:
        if could_be_data(row, len(numeric) or width):
            raise MahalError(
                f"{name}: a row at the top has {len(row)} cells, but most rows have {width}, or it "
                "stands above the header.",
                "Make the rows equally long, or remove that line.",
            )
        if (
            numeric
            and len(row) == width > 1
            and all(row[1:])
            and header
            and not row[0].startswith("#")
        ):
            raise MahalError(
                f"{name}: two rows of words stand above the numbers: '{row[-1][:40]}' and "
                f"'{header[-1][:40]}'.",
                "Leave one row of column names. In a row of data, write NaN for what is missing.",
            )
    return first, header


def _names_a_column(rows: list[Row], index: int, request: Request) -> bool:
    """Words may head words. A row with a fraction in it is data, whatever its words."""
    row, later = rows[index], rows[index + 1 :]
    if any(is_value(cell) and not cell.isdigit() for cell in row):
        return False
    given = {key.lower() for key in (request.labels_key, request.ids_key) if key}
    for j, cell in enumerate(row):
        is_name = cell.lower() in (*given, *LABEL_NAMES) or ID_NAME.fullmatch(cell)
        if is_name and not is_value(cell) and all(other[j : j + 1] != [cell] for other in later):
            return True
    return False


def _is_numbered_header(name: str, row: Row, body: list[Row]) -> bool:
    """For a first row of whole numbers, as pandas names its columns by default."""
    later = [set(cells) for cells in zip(*body, strict=True)] or [set() for _ in row]
    digits = [j for j, cell in enumerate(row) if cell.isascii() and cell.isdigit()]
    numbers = [int(row[j]) for j in digits]
    if not digits or len(set(numbers)) < len(numbers) or sum(map(is_value, row)) > len(digits):
        return False
    above_floats = sum(bool(later[j]) and not any(map(str.isdigit, later[j])) for j in digits)
    mostly_floats = 2 * above_floats > len(digits)
    counts_up = numbers[0] <= 1 and numbers == list(range(numbers[0], numbers[0] + len(numbers)))
    if counts_up and (mostly_floats or (not row[0] and "" not in later[0])):
        return True
    if counts_up and len(digits) >= COUNTED_HEADER:
        warn(f"{name}: took the first row, which counts up, as a header. If not, pass --no-header.")
        return True
    if len(digits) >= 3 and (counts_up or (mostly_floats and len(body) >= 5)):
        raise MahalError(
            f"{name}: the first row, of whole numbers, could be a header or data.",
            "Pass --header or --no-header.",
        )
    return False


def _as_header(row: Row, width: int) -> Row | None:
    """None for a title."""
    if row[0].startswith("# "):  # as numpy.savetxt writes it
        row = [row[0][2:].strip(), *row[1:]]
    elif row[0] == "#" and len(row) == width + 1:
        row = row[1:]
    if sum(map(bool, row)) < min(width - 1, 2) or (
        width == 2 and not row[-1] and row[0].lower() not in LABEL_NAMES
    ):
        return None
    if any(is_value(cell) and not cell.isdigit() for cell in row) and all(map(is_value, row)):
        return None
    if len(row) == width - 1 > 1:  # R leaves the row names unnamed
        return ["", *row]
    return row if len(row) == width else None


def _has_decimal_commas(name: str, numbers: list[str]) -> bool:
    commas = [cell for cell in numbers if "," in cell]
    if commas and all(map(_THOUSANDS.fullmatch, commas)):
        raise MahalError(
            f"{name}: '{commas[0]}' may have a decimal comma or a thousands separator.",
            "Save the numbers with a decimal point and no separators.",
        )
    return len(commas) > sum("." in cell for cell in numbers)


def _epsilon(numbers: list[str]) -> float:
    mantissas = [re.split("[eE]", cell)[0] for cell in numbers[:2000] if re.search("[.,]", cell)]
    digits = [len(re.sub("[^0-9]", "", mantissa).lstrip("0")) for mantissa in mantissas]
    digits = [count for count in digits if count]
    return min(10.0 ** (1 - float(np.median(digits))), 1e-2) if digits else 0.0
