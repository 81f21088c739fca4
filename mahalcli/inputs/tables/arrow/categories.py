"""From a column of any plain type to category codes."""

import re
from contextlib import suppress
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mahalcli.arrays import Array
from mahalcli.errors import MahalError
from mahalcli.inputs.tables.arrow.structure import as_numpy, is_bytes, plain
from mahalcli.inputs.tables.cells import BOOLEANS, MISSING
from mahalcli.inputs.tables.column import Column
from mahalcli.schema import FLAG, category_code

GAPS = *MISSING, "nan"
# A whole number as it is written once it has passed through a float: 7.0, or R's 1e+05.
_WHOLE_FLOAT = re.compile(r"-?(0|[1-9][0-9]*)\.0+|-?[1-9](\.[0-9]+)?e\+[0-9]{1,2}")


def category_text(cell: str, column: Column) -> str:
    """One spelling for what formats write differently. All else keeps its text, as 007 does."""
    if cell.strip() in ("", "#N/A", *column.missing):
        return ""
    if cell.lower() in BOOLEANS:
        return cell.lower()
    if _WHOLE_FLOAT.fullmatch(cell) and (number := Decimal(cell)) == int(number):
        cell = str(int(number))
    if column.form == FLAG:
        return BOOLEANS[int(cell)] if cell in ("0", "1") else "" if cell.lower() in GAPS else cell
    return cell


def text_of_bytes(value: bytes | None) -> str:
    if value is None:
        return ""
    with suppress(UnicodeDecodeError):
        if (text := value.decode()).isprintable():
            return text
    return str(UUID(bytes=value)) if len(value) == 16 else value.hex()


def as_text(values: Any) -> list[str]:
    """Empty for what is null or NaN."""
    if is_bytes(values.type):
        return [text_of_bytes(value) for value in values.to_pylist()]
    gaps = ("nan", "-nan", None) if pa.types.is_floating(values.type) else (None,)
    return ["" if cell in gaps else cell for cell in values.cast(pa.string()).to_pylist()]


def category_codes(name: str, values: Any, column: Column, texts: dict[float, str]) -> Array:
    """(n, 1), with NaN where missing. Each code's text is added to `texts`."""
    if pa.types.is_nested((values := plain(values)).type):
        raise MahalError(f"{name}: {column} holds lists, not a category.", "Give one value a row.")
    encoded = pc.dictionary_encode(values, null_encoding="encode")
    found = [category_text(cell, column) for cell in as_text(encoded.dictionary)]
    codes = [category_code(text) if text else np.nan for text in found]
    texts.update((code, text) for code, text in zip(codes, found, strict=True) if text)
    return np.array(codes).take(as_numpy(encoded.indices))[:, None]
