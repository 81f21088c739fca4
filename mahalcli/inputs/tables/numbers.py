"""One rule for numbers in text: thousands, decimal commas, currency, per cent and brackets."""

import re
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mahalcli.arrays import Array
from mahalcli.inputs.tables.cells import (
    BOOLEANS,
    CURRENCY,
    FORMATTED_NUMBER,
    MINUS,
    MISSING,
    NUMBER,
)
from mahalcli.inputs.tables.structure import as_numpy, matches, with_nulls

# A column's form is its decimal mark, and then any currency. PLAIN is as Python prints numbers.
PLAIN, POINT, COMMA, EITHER = "", ".", ",", "?"
_FORMATTING = f"{CURRENCY}|[-+()%'\u2019 \u00a0\u202f]"
_VALID = {
    mark: rf"([1-9][0-9]{{0,2}}(\{other}[0-9]{{2,3}})*\{other}[0-9]{{3}}|[0-9]*)(\{mark}[0-9]*)?"
    for mark, other in ((POINT, COMMA), (COMMA, POINT))
}


def _bare(cell: str) -> str:
    return re.sub(_FORMATTING, "", re.sub("e[-+]?[0-9]+$", "", cell.lower().replace(MINUS, "")))


def number_form(cells: list[str]) -> str:
    """EITHER where every cell with a separator reads both ways, as 1,234 does."""
    numbers = [cell for cell in cells if re.search("[0-9]", cell)]
    is_plain = all(NUMBER.fullmatch(cell) and "," not in cell for cell in numbers)
    if is_plain and not all(re.fullmatch(r"-?[1-9][0-9]{0,2}(\.[0-9]{3})?|0", c) for c in numbers):
        return PLAIN
    bare = [_bare(cell) for cell in numbers]
    currency = min(
        (found for c in numbers for found in re.findall(CURRENCY, c.lower())), default=""
    )
    point, comma = (
        sum(bool(re.fullmatch(_VALID[m], cell)) for cell in bare) for m in (POINT, COMMA)
    )
    marked = [cell for cell in bare if not cell.isdigit()]
    if point != comma:
        return (POINT if point > comma else COMMA) + currency
    if not marked:
        return PLAIN if is_plain else POINT + currency
    # A program that writes three decimals, a last 0 included, never writes 950 without any.
    has_whole = any(cell.isdigit() and 0 < int(cell) < 1000 for cell in bare)
    if "," in marked[0] and (has_whole or currency in ("$", "£", "¥")):
        return POINT + currency
    if has_whole and any(cell.endswith("0") for cell in marked):
        return COMMA + currency
    return EITHER + currency


def settled_form(form: str, cells: list[str], evident: set[str], has_semicolons: bool) -> str:
    """Settles what 1,234 means by the `evident` decimal marks of other columns or the model."""
    if not form.startswith(EITHER):
        return form
    if len(evident) == 1:
        return min(evident) + form[1:]
    has_commas = any("," in cell for cell in cells)
    return form if has_commas or has_semicolons or evident else POINT + form[1:]


def parse_numbers(cells: Any, form: str, missing: tuple[str, ...]) -> tuple[Array, Array]:
    """The values, with NaN for a gap, and the positions of the cells that are no number."""
    if missing:
        is_own = pc.is_in(pc.utf8_trim_whitespace(cells), pa.array(missing, cells.type))
        cells = with_nulls(cells, is_own)
    if form in (PLAIN, POINT):
        with suppress(pa.ArrowInvalid):
            filled = with_nulls(cells, pc.is_in(cells, pa.array(["", "NA"], cells.type)))
            return as_numpy(pc.cast(filled, pa.float64())), np.empty(0, int)
    cells = pc.replace_substring(pc.utf8_lower(pc.utf8_trim_whitespace(cells)), MINUS, "-")
    spelled = pc.index_in(cells, pa.array([*MISSING, *BOOLEANS], cells.type))
    meanings = pa.array(["nan"] * len(MISSING) + ["0", "1"], cells.type)
    cells = pc.fill_null(pc.coalesce(meanings.take(spelled), cells), "nan")
    mark = COMMA if form.startswith(COMMA) else POINT
    plain = rf"[-+]?(([0-9]+\{mark}?[0-9]*|\{mark}[0-9]+)(e[-+]?[0-9]+)?|nan|inf|infinity)"
    is_plain = matches(cells, plain)
    values = _floats(pc.replace_substring(cells, mark, "."), is_plain)
    others = np.flatnonzero(~is_plain)
    if not others.size:
        return values, others
    values[others], is_sound = _without_formatting(cells.take(others), mark, form)
    return values, others[~is_sound]


def _floats(cells: Any, is_sound: Array) -> Array:
    return as_numpy(pc.cast(pc.if_else(pa.array(is_sound), cells, "nan"), pa.float64())).copy()


def _without_formatting(cells: Any, mark: str, form: str) -> tuple[Array, Array]:
    bare = pc.replace_substring_regex(cells, _FORMATTING, "")
    is_sound = matches(cells, FORMATTED_NUMBER) & matches(bare, _VALID[mark])
    is_sound &= matches(cells, r"[^()]*|[^()]*\([^()]*\)")
    if form in (PLAIN, EITHER):  # nothing has shown what a comma means here
        is_sound &= ~matches(bare, "[0-9]{1,3},[0-9]{3}")
    if currency := form[1:]:  # euros and dollars do not compare
        is_sound &= ~matches(pc.replace_substring(cells, currency, ""), f".*({CURRENCY}).*")
    digits = pc.replace_substring(bare, POINT if mark == COMMA else COMMA, "")
    values = _floats(pc.replace_substring(digits, mark, "."), is_sound)
    values[matches(cells, ".*[-(].*")] *= -1
    values[matches(cells, ".*%.*")] /= 100
    return values, is_sound
