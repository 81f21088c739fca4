"""How a delimited text file is laid out, judged from its first lines."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice

import numpy as np

from mahalcli.errors import MahalError, warn
from mahalcli.inputs.paths import File
from mahalcli.inputs.source import LABEL_NAMES
from mahalcli.inputs.tables.column_choice import ID_NAME, Column, Kind
from mahalcli.inputs.tables.lines import open_text

SAMPLE_LINES = 200
SAMPLE_CHARACTERS = 2**21
ALIGNED = "  "  # stands for any run of spaces, as in columns padded to one width
DELIMITERS = ("\t", ";", ",", "|", " ")  # the earlier wins a tie: commas also stand in numbers
MISSING = ("", "na", "n/a", "#n/a", "null", "none", "<na>")
BOOLEANS = ("false", "true")
LIST_PUNCTUATION = r"np\.[a-z]+[0-9]+\(|[\[\](),]"  # NumPy 2 prints a scalar as np.float32(0.5)

_NUMBER = re.compile(r"[-+]?(([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[-+]?[0-9]+)?|nan|inf(inity)?)", re.I)
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")

Row = list[str]


@dataclass(frozen=True)
class CsvLayout:
    delimiter: str
    decimal_comma: bool
    skip_lines: int  # before the first row of data
    columns: list[Column]
    has_rows: bool
    line_bytes: int  # a typical row's
    epsilon: float  # of a typical number's digits


def sniff(file: File, key: str | None) -> CsvLayout:
    """`key` is a column name that the user gave, which helps to spot a header of words."""
    lines, whole = _first_lines(file)
    delimiter = max(DELIMITERS, key=lambda candidate: _merit(lines, candidate))
    if _is_aligned(lines, delimiter):
        delimiter = ALIGNED
    records = _records(lines, delimiter)
    records = records if whole else records[:-1] or records  # the last may be cut short
    if not records:
        raise MahalError(f"{file.name}: the file holds only blank lines.", "Export it again.")
    rows = [row for _, row in records]
    width = _usual_width(rows)
    first, header = _find_data(file.name, rows, width, key)
    body = [row for row in rows[first:] if len(row) == width and row != header]
    numbers = [cell for row in body for cell in row[:64] if _NUMBER.fullmatch(cell)]
    return CsvLayout(
        delimiter,
        _has_decimal_commas(file.name, numbers, delimiter),
        records[first - 1][0] if first else 0,
        [
            _column(position, header[position] if header else None, [r[position] for r in body])
            for position in range(width)
        ],
        bool(body),
        sum(map(len, lines)) // len(lines) + 1,
        _epsilon(numbers),
    )


def _first_lines(file: File) -> tuple[list[str], bool]:
    lines: list[str] = []
    characters = 0
    with open_text(file, newline="") as text:
        for line in islice(text, SAMPLE_LINES):
            lines.append(line)
            characters += len(line)
            if characters > SAMPLE_CHARACTERS and len(lines) > 24:
                break
        return lines, not text.read(1)


def _records(lines: list[str], delimiter: str) -> list[tuple[int, Row]]:
    """The rows that are not blank, each with the number of its last line."""
    if delimiter == ALIGNED:
        return [(number, line.split()) for number, line in enumerate(lines, 1) if line.strip()]
    csv.field_size_limit(max(csv.field_size_limit(), 2**30))  # an embedding may be one cell
    reader = csv.reader(lines, delimiter=delimiter)
    rows = ([cell.strip() for cell in row] for row in reader)
    return [(reader.line_num, row) for row in rows if any(row)]


def _usual_width(rows: list[Row]) -> int:
    # Counted from the end, so that a tie goes to the data and not to a title.
    return Counter(len(row) for row in reversed(rows)).most_common(1)[0][0]


def _merit(lines: list[str], delimiter: str) -> tuple[bool, int, int]:
    rows = [row for _, row in _records(lines[:40], delimiter)][-12:]
    if not rows:
        return False, 0, 0
    width = _usual_width(rows)
    cells = [cell for row in rows if len(row) == width for cell in row]
    values = sum(_is_value(cell) * (1 + len(_list_items(cell))) for cell in cells)
    if delimiter in (" ", ALIGNED) and 2 * sum(map(_is_value, cells)) <= len(cells):
        return False, 0, 0  # a sentence, not columns
    if width == 1:  # every delimiter that is absent reads one column; name the comma
        return False, 0, delimiter == ","
    return True, values, len(cells) // width


def _is_aligned(lines: list[str], delimiter: str) -> bool:
    last = "".join(lines[-12:])
    padded = re.search("^ |  ", last, re.MULTILINE) and '"' not in last
    plain = delimiter == " " or not _merit(lines, delimiter)[0]
    return bool(padded and plain and _merit(lines, ALIGNED)[0])


def _list_items(cell: str) -> list[str]:
    if cell[:1] + cell[-1:] not in ("[]", "()"):
        return []
    items = re.sub(LIST_PUNCTUATION, " ", cell).split()
    return items if items and _NUMBER.fullmatch(items[0]) else []


def _is_value(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell) or cell.lower() in BOOLEANS or _list_items(cell))


def _kind(cells: list[str]) -> Kind:
    filled = [cell for cell in cells if cell.lower() not in MISSING]
    if not filled:
        return "empty" if cells else "number"
    # A stray word does not make a column text: it would vanish from the features.
    if 2 * sum(map(_is_value, filled)) < len(filled):
        return "text"
    return "list" if any(map(_list_items, filled[:3])) else "number"


def _find_data(name: str, rows: list[Row], width: int, key: str | None) -> tuple[int, Row | None]:
    """The index of the first row of data, and the header above it if there is one."""
    full = [row for row in rows if len(row) == width]
    later = full[len(full) // 2 :][:20]
    numeric = [j for j in range(width) if _kind([row[j] for row in later]) in ("number", "list")]

    def is_data(row: Row) -> bool:
        is_comment = re.match("#( |$)", row[0]) and 0 in numeric  # #N/A is a cell
        if len(row) != width or is_comment:
            return False
        if not numeric:
            return width == 1 or sum(map(bool, row)) > 1
        filled = [row[j] for j in numeric if row[j]]
        values = sum(_is_value(cell) or cell.lower() in MISSING for cell in filled)
        return 2 * values > len(filled) or (values > 1 and not filled[0].isalpha())

    def is_unfilled(row: Row) -> bool:
        """An id or label whose numbers are all missing."""
        return len(row) == width and not any(row[j] for j in numeric)

    first = next((index for index, row in enumerate(rows) if is_data(row)), len(rows) - 1)
    while first and numeric and is_unfilled(rows[first - 1]):
        first -= 1
    if _is_header(name, rows[first], [row for row in rows[first + 1 :] if len(row) == width], key):
        first += 1
    elif not numeric and len(rows) == 1 and width > 1:
        first = 1
    header = _as_header(rows[first - 1], width) if first else None
    for row in rows[: first - bool(header)]:
        filled = [cell for cell in row if cell]
        if len(filled) > (width > 2) and all(map(_is_value, filled)):
            raise MahalError(
                f"{name}: a row at the top has {len(row)} values, but most rows have {width}.",
                "Make the rows equally long, or remove that line.",
            )
    return first, header


def _is_header(name: str, row: Row, body: list[Row], key: str | None) -> bool:
    """For a row that could be data: pandas numbers its columns, and words may head words."""
    later = [set(cells) for cells in zip(*body, strict=True)] or [set() for _ in row]
    for cell, below in zip(row, later, strict=True):
        is_name = cell == key or cell.lower() in LABEL_NAMES or ID_NAME.fullmatch(cell)
        if is_name and cell not in below and not _is_value(cell):
            return True
    digits = [j for j, cell in enumerate(row) if cell.isascii() and cell.isdigit()]
    numbers = [int(row[j]) for j in digits]
    if not digits or len(set(numbers)) < len(numbers) or sum(map(_is_value, row)) > len(digits):
        return False
    above_floats = sum(bool(later[j]) and not any(map(str.isdigit, later[j])) for j in digits)
    counts_up = numbers[0] <= 1 and numbers == list(range(numbers[0], numbers[0] + len(numbers)))
    if counts_up and (2 * above_floats > len(digits) or (not row[0] and "" not in later[0])):
        return True
    if len(digits) >= 3 and (counts_up or (2 * above_floats > len(digits) and len(body) >= 5)):
        warn(f"{name}: took the first row, of whole numbers, as a header. Name the columns if not.")
        return True
    return False


def _as_header(row: Row, width: int) -> Row | None:
    """None for a title."""
    if row[0].startswith("# "):  # as numpy.savetxt writes it
        row = [row[0][2:].strip(), *row[1:]]
    elif row[0] == "#" and len(row) == width + 1:
        row = row[1:]
    if sum(map(bool, row)) < min(width - 1, 2) or (width == 2 and not row[-1]):
        return None
    if any(_is_value(cell) and not cell.isdigit() for cell in row) and all(map(_is_value, row)):
        return None
    if len(row) == width - 1 > 1:  # R leaves the row names unnamed
        return ["", *row]
    return row if len(row) == width else None


def _column(position: int, name: str | None, cells: list[str]) -> Column:
    kind = _kind(cells)
    width = 1
    if kind == "list":
        cells = next(filter(None, map(_list_items, cells)))
        width = len(cells)
    numbers = [float(cell.replace(",", ".")) for cell in cells if _NUMBER.fullmatch(cell)]
    numbers = numbers or [BOOLEANS.index(c) for c in map(str.lower, cells) if c in BOOLEANS]
    return Column(position, name, kind, np.array(numbers), width, float(np.finfo(float).eps))


def _has_decimal_commas(name: str, numbers: list[str], delimiter: str) -> bool:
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
