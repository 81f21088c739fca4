"""From a column as it is stored to its type: numbers, times or texts."""

import re
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from mahalcli.arrays import Array, as_objects
from mahalcli.inputs.tables import times
from mahalcli.inputs.tables.cells import BOOLEANS, MISSING
from mahalcli.inputs.tables.column import BOOLEAN, Column
from mahalcli.inputs.tables.numbers import PLAIN, parse_numbers
from mahalcli.inputs.tables.structure import (
    as_numpy,
    is_bytes,
    is_number,
    is_text,
    matches,
    plain,
    to_floats,
)
from mahalcli.schema import FLAG, PADDED
from mahalcli.stats.calendar import cell_text
from mahalcli.stats.sampling import hashed

GAPS = *MISSING, "nan", "nat"
# A whole number as it is written once it has passed through a float: 7.0, or R's 1e+05.
_WHOLE_FLOAT = r"-?(0|[1-9][0-9]*)\.0+|-?[1-9](\.[0-9]+)?e\+[0-9]{1,2}"
NONE = np.empty(0, int)


class Values(NamedTuple):
    """A typed column of some rows."""

    kind: str  # number, time, text or other
    typed: Any  # floats, timestamps on the wall clock, or a dictionary of texts. Null for a gap
    misfits: dict[int, str]  # the cells that are not of its type, by position. They are null too

    @property
    def numbers(self) -> Array:
        """The cells as floats, with NaN for a gap. Times are seconds."""
        if self.kind == "time":
            return to_floats(self.typed.view(pa.int64())) / 1000
        return to_floats(self.typed)

    @property
    def codes(self) -> Array:
        """Each text's position in the dictionary, or -1."""
        return as_numpy(self.typed.indices.fill_null(-1))

    @property
    def gaps(self) -> Array:
        gaps = as_numpy(self.typed.is_null()).copy()
        gaps[list(self.misfits)] = False
        return gaps

    @property
    def hashes(self) -> Array:
        if self.kind == "text":
            return np.asarray(
                np.append(text_hashes(self.typed.dictionary), np.uint64(0))[self.codes]
            )
        return hashed(
            (np.nan_to_num(self.numbers.astype(np.float64), nan=-1e308) + 0).view(np.uint64)
        )

    def take(self, positions: Array) -> "Values":
        pairs = enumerate(positions.tolist()) if self.misfits else ()
        misfits = {k: self.misfits[row] for k, row in pairs if row in self.misfits}
        return Values(self.kind, self.typed.take(positions), misfits)

    def coded(self) -> tuple[Array, list[str]]:
        """Each cell's position among the distinct ones, or -1, and those as texts."""
        if self.kind == "text":
            return self.codes, self.typed.dictionary.to_pylist()
        distinct, codes = np.unique(numbers := self.numbers, return_inverse=True)
        texts = [cell_text(cell, self.kind == "time") for cell in distinct.tolist()]
        return np.where(np.isnan(numbers), -1, codes), texts

    def written(self) -> tuple[Array, list[str]]:
        """Codes the cells as `coded` does, and gives each misfit a text of its own."""
        codes, texts = self.coded()
        codes = codes.copy()
        codes[list(self.misfits)] = len(texts) + np.arange(len(self.misfits))
        return codes, [*texts, *self.misfits.values()]

    def texts_at(self, positions: Array) -> Array:
        """Spells some cells as a person would. A gap is an empty text."""
        if self.kind == "text":
            return as_objects(
                self.typed.take(positions).dictionary_decode().fill_null("").to_pylist()
            )
        pairs = zip(positions.tolist(), self.numbers[positions].tolist(), strict=True)
        texts = [self.misfits.get(k) or cell_text(cell, self.kind == "time") for k, cell in pairs]
        return as_objects([text * (self.kind != "other") for text in texts])


def typed_values(stored: Any, column: Column) -> Values:
    values = plain(stored)
    if column.kind == "text" and not types.is_nested(values.type):
        return Values("text", texts_of(values, column), {})
    if column.kind not in ("number", "time"):
        return Values("other", pa.array(np.zeros(len(values)), mask=as_numpy(values.is_null())), {})
    found, odd = (seconds_of if column.kind == "time" else numbers_of)(values, column)
    misfits = dict(zip(odd.tolist(), map(str, values.take(odd).to_pylist()), strict=True))
    if column.kind == "number":
        return Values("number", pa.array(found, from_pandas=True), misfits)
    milliseconds = (np.nan_to_num(found).clip(-1e15, 1e15) * 1000).round().astype(np.int64)
    return Values("time", pa.array(milliseconds, pa.timestamp("ms"), mask=np.isnan(found)), misfits)


def _misfits(values: Any, found: Array, column: Column) -> Array:
    """The positions of the cells that gave no value, and are no gaps either."""
    unread = np.flatnonzero(np.isnan(found) & ~as_numpy(pc.is_null(values, nan_is_null=True)))
    if not (unread.size and is_text(values.type)):
        return unread
    words = pa.array([*GAPS, *map(str.lower, column.missing)], values.type)
    cells = pc.utf8_lower(pc.utf8_trim_whitespace(values.take(unread)))
    return np.asarray(unread[~as_numpy(pc.is_in(cells, words))])


def numbers_of(values: Any, column: Column) -> tuple[Array, Array]:
    """Floats with NaN for a gap, and the positions of the cells that are no number."""
    if is_text(values.type):
        return parse_numbers(values, column.form.replace(BOOLEAN, PLAIN), column.missing)
    if not is_number(values.type):
        return (found := np.full(len(values), np.nan)), _misfits(values, found, column)
    found = to_floats(values)
    if column.missing:  # such as -999
        gaps = parse_numbers(pa.array(column.missing), PLAIN, ())[0]
        found = np.where(np.isin(found, gaps), np.nan, found)
    return found, NONE


def seconds_of(values: Any, column: Column) -> tuple[Array, Array]:
    """Gives seconds with NaN for a gap, and the positions of the cells that are no time."""
    found = times.to_seconds(values, column.form, column.zone)
    return found, _misfits(values, found, column)


def texts_of(values: Any, column: Column) -> Any:
    """A dictionary array, with one spelling for what formats write differently."""
    values = values.cast(pa.string()) if values.type == pa.null() else values
    encoded = pc.dictionary_encode(named_codes(values, column))
    texts = as_strings(encoded.dictionary)
    if column.form.startswith(PADDED) and not is_text(values.type):  # a workbook keeps no zeros
        texts = pc.utf8_lpad(texts, int(column.form.removeprefix(PADDED)), "0")
    words = "".join(f"|{re.escape(word)}" for word in column.missing)
    is_odd = matches(texts, rf"\s*(|#N/A{words})\s*|(?i:true|false|-?nan)|{_WHOLE_FLOAT}")
    if not (is_odd.any() or column.form == FLAG):
        return pa.DictionaryArray.from_arrays(encoded.indices, texts)
    is_float = types.is_floating(values.type)
    spelt = [
        None if is_float and text.endswith("nan") else category_text(text, column) or None
        for text in texts.to_pylist()
    ]
    again = pc.dictionary_encode(pa.array(spelt, pa.string()))
    return pa.DictionaryArray.from_arrays(again.indices.take(encoded.indices), again.dictionary)


def category_text(cell: str, column: Column) -> str:
    """Gives a category's one spelling, which is empty for a gap. Most stay as they are."""
    if cell.strip() in ("", "#N/A", *column.missing):
        return ""
    if cell.lower() in BOOLEANS:
        return cell.lower()
    if re.fullmatch(_WHOLE_FLOAT, cell) and (number := Decimal(cell)) == int(number):
        cell = str(int(number))
    if column.form == FLAG:
        return BOOLEANS[int(cell)] if cell in ("0", "1") else "" if cell.lower() in GAPS else cell
    return cell


def named_codes(values: Any, column: Column) -> Any:
    """Codes as the names that the file gives them. One without a name, such as -1, stays."""
    if not column.value_names:
        return values
    codes = pc.index_in(values, pa.array(range(len(column.value_names)), values.type))
    return pc.coalesce(pa.array(column.value_names).take(codes), values.cast(pa.string()))


def as_strings(values: Any) -> Any:
    if is_bytes(values.type):
        return pa.array(map(_text_of_bytes, values.to_pylist()), pa.string())
    if types.is_interval(values.type):
        return pa.array([value and str(value) for value in values.to_pylist()], pa.string())
    if values.type == pa.float16():
        values = values.cast(pa.float32())
    if not getattr(values.type, "tz", None):
        return values.cast(pa.string())
    # Zoned times are written in UTC, since Arrow knows no zones on Windows.
    naive = values.cast(pa.timestamp(values.type.unit)).cast(pa.string())
    return pc.binary_join_element_wise(naive, "Z", "")


def _text_of_bytes(value: bytes | None) -> str | None:
    if value is None:
        return None
    with suppress(UnicodeDecodeError):
        if (text := value.decode()).isprintable():
            return text
    return str(UUID(bytes=value)) if len(value) == 16 else value.hex()


def text_hashes(texts: Any) -> Array:
    """64 bits for each of some strings without nulls. Model files hold these."""
    texts = texts.cast(pa.large_string())
    _, offsets, data = texts.buffers()
    if not (len(texts) and data):
        return np.zeros(len(texts), np.uint64)
    ends = np.frombuffer(offsets, np.int64, len(texts) + 1, 8 * texts.offset)
    places = np.arange(ends[0], ends[-1]) - np.repeat(ends[:-1], np.diff(ends))
    letters = np.frombuffer(data, np.uint8)[ends[0] : ends[-1]]
    sums = np.append(np.uint64(0), hashed(256 * places + letters).cumsum())
    return hashed(np.diff(sums[ends - ends[0]]))
