"""Telling the titles and the header of a text table from its first row of data."""

import re
from collections import Counter
from itertools import pairwise

import numpy as np

from mahalcli.errors import MahalError, warn
from mahalcli.inputs.options import ReadOptions
from mahalcli.inputs.source import FEATURE_NAMES, LABEL_NAMES
from mahalcli.inputs.tables.cells import (
    MINUS,
    NUMBER,
    are_codes,
    is_missing,
    is_value,
    kind_of,
    list_items,
)
from mahalcli.inputs.tables.column import ID_WORDS, is_named

COUNTED_HEADER = 5  # cells that count up from 0 or 1, from which a row is no coincidence

Row = list[str]


def usual_width(rows: list[Row]) -> int:
    # Counted from the end, so that a tie goes to the data and not to a title.
    return Counter(len(row) for row in reversed(rows)).most_common(1)[0][0]


def counted_rows(rows: list[Row], width: int) -> int | None:
    """word2vec and fastText start with the counts of words and of columns."""
    top = [cell for cell in rows[0] if cell]
    if len(top) != 2 or width < 3 or len(rows) < 2 or not all(c.isdecimal() for c in top):
        return None
    return int(top[0]) if int(top[1]) + 1 == sum(map(bool, rows[1])) else None


def could_be_data(cells: Row, numeric_columns: int) -> bool:
    """Whether a line of the wrong length looks like a row, and not like a title or comment."""
    values = sum(is_value(cell.removeprefix("#").strip()) for cell in cells)
    return values > 0 and 2 * values >= numeric_columns and len(cells) > 1


def find_data(name: str, rows: list[Row], width: int, how: ReadOptions) -> tuple[int, Row | None]:
    """The index of the first row of data, and the header above it if there is one."""
    full = [row for row in rows if len(row) == width and any(row)]
    later = full[len(full) // 2 :][:20]
    kinds = [kind_of([row[j] for row in later]) for j in range(width)]
    numeric = [j for j, kind in enumerate(kinds) if kind in ("number", "list")]
    # A row that has AB 1042 among such whole numbers is no header for that.
    mixed = [j for j in numeric if not all(is_value(r[j]) or is_missing(r[j]) for r in full[1:9])]
    coded = {j for j in mixed if are_codes([row[j] for row in full[1:] if row[j]])}
    numeric = [j for j in numeric if j not in coded]
    lists = [j for j in numeric if kinds[j] == "list"]
    filled = usual_width([[cell for cell in row if cell] for row in later])
    data = (i for i, row in enumerate(rows) if _is_data(row, width, numeric, lists, filled))
    found = next(data, len(rows) - 1)
    first = _with_bad_rows_above(rows, found, width, numeric)
    above = [row for row in rows[:first] if any(row)]
    header = _as_header(above[-1], width) if above else None
    if how.header is False:
        whole = (i for i, row in enumerate(rows) if len(row) == width and row[0][:2] != "# ")
        first, header = min(next(whole, first), first), None
        above = rows[:first]
    elif not (header and numeric):
        index = _header_among_data(name, rows, found, width, numeric, how)
        if index is not None:
            first, header = index + 1, _as_header(rows[index], width) or rows[index]
            above = rows[:first]
    titles = above[: len(above) - bool(header)]
    if header and numeric and titles and _could_head(titles[-1], width):
        header, units = titles.pop(), header
        if _has_texts_of_data(units, rows[first:], numeric):  # a row whose only number is spoilt
            blank_lines = rows[:first][::-1].index(above[-1])
            first, units = first - 1 - blank_lines, []
    elif header and first + 1 < len(rows) and _is_units(rows[first], rows[first + 1 :], numeric):
        first, units = first + 1, rows[first]
    else:
        units = None
    if units:
        warn(
            f"{name}: took '{', '.join(filter(None, units))[:60]}' as a row of units, and no data."
        )
    _check_titles(name, titles, width, numeric)
    if header and above and len(above[-1]) == width - 1 and not any(row[-1] for row in full):
        header = [*header[1:], ""]  # it is not R's row names that are unnamed: rows end in a comma
    return first, header


def _could_head(row: Row, width: int) -> bool:
    return len(row) == width > 1 and all(row[1:]) and not row[0].startswith("#")


def _has_texts_of_data(row: Row, later: list[Row], numeric: list[int]) -> bool:
    """Whether it has a date, an id or a value that recurs, as no row of units does."""
    texts = [j for j, cell in enumerate(row) if j not in numeric and not is_missing(cell)]
    recurs = any(row[j] == other[j] for other in later if len(other) == len(row) for j in texts)
    return recurs or any(character.isdigit() for j in texts for character in row[j])


def _is_units(row: Row, later: list[Row], numeric: list[int]) -> bool:
    """Words above the numbers that never recur, with nothing above the texts."""
    words = [j for j, cell in enumerate(row) if cell and not is_missing(cell)]
    recurs = any(row[j] == other[j] for other in later if len(other) == len(row) for j in words)
    return bool(words) and set(words) <= set(numeric) and not (recurs or any(map(is_value, row)))


def _is_data(
    row: Row, width: int, numeric: list[int], lists: list[int], usually_filled: int
) -> bool:
    if len(row) != width or not any(row):
        return False
    if not numeric:
        return sum(map(bool, row)) >= min(2, usually_filled)
    filled = [row[j] for j in numeric if row[j]]
    values = sum(is_value(cell) or is_missing(cell) for cell in filled)
    if re.match("#( |$)", row[0]) and 0 in numeric:  # #N/A is a cell
        return any(NUMBER.fullmatch(cell) and not cell.isdigit() for cell in filled)
    has_vector = any(not item.isdigit() for j in lists for item in list_items(row[j]))
    return has_vector or 2 * values > len(filled) or (values > 1 and not filled[0].isalpha())


def _with_bad_rows_above(rows: list[Row], first: int, width: int, numeric: list[int]) -> int:
    """A row whose numbers are all missing is a row, and so is whatever stands below a header."""
    while first and numeric and len(row := rows[first - 1]) == width:
        if any(row[j] for j in numeric):
            break
        first -= 1
    possible = [i for i in range(first) if any(rows[i]) and _as_header(rows[i], width)]
    names = set(FEATURE_NAMES) - {"x"}  # which may as well be a value
    known = [i for i in possible if names & {cell.lower() for cell in rows[i]}]
    if heading := known[:1] or possible[-1:]:
        below = [row for row in rows[heading[0] + 1 : first] if any(row)]
        if not all(row[0].startswith("#") for row in below):
            return heading[0] + 1
    return first


def _header_among_data(
    name: str, rows: list[Row], found: int, width: int, numeric: list[int], how: ReadOptions
) -> int | None:
    """The index of a header that looks like data: one of numbers, or of words above words."""
    # Without numbers to go by, a title can pass for the first row.
    for index in range(found, min(found + (1 if numeric else 3), len(rows))):
        if _names_columns(name, rows, index, how):
            return index
    body = [row for row in rows[found + 1 :] if len(row) == width]
    is_alone = not (numeric or body) and width > 1
    is_header = how.header or is_alone or _is_numbered_header(name, rows[found], body)
    if not is_header and _is_scale(rows[found], body, numeric):
        raise _header_or_data(name)
    return found if is_header else None


def _is_scale(row: Row, body: list[Row], numeric: list[int]) -> bool:
    """Whether its numbers ascend and all lie outside their columns, as years above sales do."""
    if len(numeric) < 2 or len(body) < 20 or len(numeric) == len(row):
        return False
    cells = [[own[j] for j in numeric] for own in (row, *body)]
    table = np.array([[c if NUMBER.fullmatch(c) else "nan" for c in own] for own in cells])
    table = np.strings.replace(np.strings.replace(table, ",", "."), MINUS, "-").astype(float)
    top, below = table[0], table[1:]
    is_outside = ~((below <= top).any(axis=0) & (below >= top).any(axis=0))
    return bool((np.diff(top) > 0).all() and is_outside.all())


def _check_titles(name: str, titles: list[Row], width: int, numeric: list[int]) -> None:
    """Refuses a line above the header that could be a row, since it would be lost."""
    for row in titles:
        if could_be_data(row, len(numeric) or width):
            raise MahalError(
                f"{name}: a row at the top has {len(row)} cells, but most rows have {width}, or it "
                "stands above the header.",
                "Make the rows equally long, or remove that line.",
            )


def _names_columns(name: str, rows: list[Row], index: int, how: ReadOptions) -> bool:
    """Whether a row of words or whole numbers names the columns, though it looks like data."""
    row = rows[index]
    later = [other for other in rows[index + 1 :] if len(other) == len(rows[index])]
    if any(is_value(cell) and not cell.isdigit() for cell in row):
        return False
    known = {key.lower() for key in (*how.names, *how.features, *LABEL_NAMES)}
    # A name does not recur in its column, as a value may.
    words = [c for j, c in enumerate(row) if not (is_value(c) or any(o[j] == c for o in later))]
    if not any(
        w.lower() in known or (is_named(w, *ID_WORDS, "index") and w.count(" ") < 2) for w in words
    ):
        repeats = any(2 * len(set(cells)) <= len(cells) for cells in zip(*later, strict=True))
        return repeats and len(words) == len(row) > 1
    digits = [j for j, cell in enumerate(row) if cell.isdecimal()]
    steps = {int(row[k]) - int(row[j]) for j, k in pairwise(digits)}
    is_series = len(steps) < 2 and steps != {0}  # such as 0, 1, 2 or years
    if is_series or how.header or any("." in o[j] or "," in o[j] for o in later for j in digits):
        return True
    raise _header_or_data(name)


def _header_or_data(name: str) -> MahalError:
    return MahalError(
        f"{name}: the first row, of numbers, could be a header or data.",
        "Pass --header or --no-header.",
    )


def _is_numbered_header(name: str, row: Row, body: list[Row]) -> bool:
    """Whether a first row of whole numbers is a header, such as pandas' default 0, 1, 2."""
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
        raise _header_or_data(name)
    return False


def _as_header(row: Row, width: int) -> Row | None:
    """Gives a row as the names of the columns, or None if it is a title."""
    if row[0].startswith("# "):  # as numpy.savetxt writes it
        row = [row[0][2:].strip(), *row[1:]]
    elif row[0] == "#" and len(row) == width + 1:
        row = row[1:]
    elif len(row) == width + 1 and not row[-1]:  # only the header ends in a separator
        row = row[:-1]
    if sum(map(bool, row)) < min(width - 1, 2) or (
        width == 2 and not row[-1] and row[0].lower() not in LABEL_NAMES
    ):
        return None
    if any(is_value(cell) and not cell.isdigit() for cell in row) and all(map(is_value, row)):
        return None
    if len(row) == width - 1 > 1:  # R leaves the row names unnamed
        return ["", *row]
    return row if len(row) == width else None
