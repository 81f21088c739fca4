"""One rule for times. Each becomes seconds on the wall clock of its own zone, or of a given one."""

import re
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from mahalcli.arrays import Array
from mahalcli.errors import MahalError
from mahalcli.inputs.tables.structure import as_numpy, is_text, matches, to_floats, with_nulls
from mahalcli.stats.calendar import DAY

# A column's form is one of these, a unit since 1970, or "period:" and a frequency of pandas.
YEAR_FIRST, DAY_FIRST, MONTH_FIRST, EITHER_FIRST, DIGITS = "ymd", "dmy", "mdy", "?my", "yyyymmdd"
JULIAN, JULIAN_1970 = "julian", 2_440_587.5  # SQLite's count of days
UNITS = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = f"(?:{'|'.join(_MONTHS)})[a-z]*"
_TIME = (
    rf"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?P<a>\d{{1,4}}|{_MONTH})(?:st|nd|rd|th)?"
    rf"[-/. ]+(?P<b>\d{{1,4}}|{_MONTH})(?:st|nd|rd|th)?(?:[-/., ]+(?P<c>\d{{1,4}}))?"
    r"(?:[t :,]+(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r" ?(?P<half>[ap]m)? ?(?P<zone>z|utc|gmt|[-+]\d\d(?::?\d\d)?)?(?: ?[a-z]{3,4}|\[.*\])?)?$"
)
_VERSION = r"(\d\.\d+|\d+\.\d)\.\d\d?|\d+ \d+( \d+)?"  # such as 1.2.10
CLOCK = re.compile(r"([0-9]+ days?,? )?[0-9]{1,2}:[0-9]{2}.*|[0-9]{4}-?[QW][0-9]{1,2}")
_MONTHS_IN = {"M": 1, "Q": 3, "Y": 12, "A": 12}
_SECONDS_IN = {"W": 7 * DAY, "D": DAY, "h": 3600, "H": 3600, "min": 60, "T": 60, "s": 1, "S": 1}


def zone_named(name: str) -> tzinfo:
    from zoneinfo import ZoneInfo

    try:
        if re.fullmatch("[-+][0-9:]+", name):
            return datetime.strptime(name, "%z").tzinfo or UTC
        return UTC if name.upper() == "UTC" else ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise MahalError(
            f"The time zone {name} is unknown.", "Give --timezone a name such as Europe/Berlin."
        ) from None


def on_the_wall(seconds: Array, zone: str | None) -> Array:
    """Converts UTC seconds to a zone's wall clock. Offsets change only on a half hour."""
    if not zone or (found := zone_named(zone)) is UTC:
        return seconds
    halves, places = np.unique(np.nan_to_num(seconds).clip(DAY, 4e9) // 1800, return_inverse=True)
    shifts = [datetime.fromtimestamp(1800 * half, found).utcoffset() for half in halves.tolist()]
    offsets = np.array([shift.total_seconds() if shift else 0 for shift in shifts])
    return np.asarray(seconds + offsets[places])


def _midnights(year: Array, month: Array, day: Array) -> Array:
    """Gives the seconds at which each day starts, or NaN if there is no such day."""
    is_sound = (year >= 1) & (month >= 1) & (month <= 12) & (day >= 1)
    months = np.where(is_sound, (year - 1970) * 12 + month - 1, 0).astype(np.int64).view("M8[M]")
    first, following = (m.astype("M8[D]").astype(np.int64) for m in (months, months + 1))
    return np.where(is_sound & (first + day <= following), (first + day - 1) * DAY, np.nan)


def _from_text(cells: Any, order: str, zone: str | None) -> Array:
    with suppress(pa.ArrowInvalid):  # ISO times without a zone, which Arrow reads far quicker
        return to_seconds(cells.cast(pa.timestamp("us")), order, zone)
    cells = pc.utf8_lower(pc.utf8_trim_whitespace(cells))
    parts = pc.extract_regex(cells, _TIME)

    def number(key: str) -> Array:
        part = pc.replace_substring(pc.struct_field(parts, key), ",", ".")
        month = pc.index_in(pc.utf8_slice_codeunits(part, 0, 3), pa.array(_MONTHS, part.type))
        digits = with_nulls(part, ~matches(part, "[0-9.]+"))
        return np.asarray(np.fmax(to_floats(digits.cast(pa.float64())), to_floats(month) + 1))

    def has(key: str, pattern: str) -> Array:
        return matches(pc.struct_field(parts, key), pattern)

    a, b, c = map(number, "abc")
    is_year_first, is_month_only = has("a", r"\d{4}"), has("a", _MONTH) & has("b", r"\d{4}")
    is_month_first = has("a", _MONTH) | ((order == MONTH_FIRST) & ~has("b", _MONTH))
    year = np.where(has("c", r"\d\d"), c + np.where(c < 69, 2000, 1900), c)
    year = np.select([is_year_first, is_month_only, has("c", r"\d{2}|\d{4}")], [a, b, year], np.nan)
    month = np.where(is_month_first & ~is_year_first, a, b)
    day = np.select(
        [is_year_first, is_month_only, is_month_first], [np.nan_to_num(c, nan=1), 1, b], a
    )
    hour, minute, second = (np.nan_to_num(number(key)) for key in ("hour", "minute", "second"))
    hour = np.where(has("half", ".m"), hour % 12 + 12 * has("half", "pm"), hour)
    seconds = _midnights(year, month, day) + 3600 * hour + 60 * minute + second
    seconds[matches(cells, _VERSION) | (hour > 24) | (minute > 59)] = np.nan
    if not zone:
        return np.asarray(seconds)
    written = pc.dictionary_encode(pc.fill_null(pc.struct_field(parts, "zone"), ""))
    distinct = np.array(list(map(_offset, written.dictionary.to_pylist())))
    offsets = distinct[as_numpy(written.indices)]
    return np.where(np.isnan(offsets), seconds, on_the_wall(seconds - offsets, zone))


def _offset(text: str) -> float:
    if not text or text.isalpha():
        return 0.0 if text else np.nan
    digits = text[1:].replace(":", "").ljust(4, "0")
    return float(f"{text[0]}{3600 * int(digits[:2]) + 60 * int(digits[2:])}")


def _from_numbers(numbers: Array, form: str, zone: str | None) -> Array:
    if form == DIGITS:
        return _midnights(numbers // 10_000, numbers // 100 % 100, numbers % 100)
    if form == JULIAN:
        return np.round((numbers - JULIAN_1970) * DAY)
    if form in UNITS:
        return on_the_wall(numbers / UNITS[form], zone)
    frequency = form.partition(":")[2].partition("-")[0]
    if frequency[:1] in _MONTHS_IN:
        months = numbers * _MONTHS_IN[frequency[0]]
        return _midnights(1970 + months // 12, months % 12 + 1, np.ones(len(numbers)))
    # pandas' first week began on 22 December 1969.
    return numbers * _SECONDS_IN.get(frequency, np.nan) - (10 * DAY if frequency == "W" else 0)


def zone_of(values: Any, form: str) -> str:
    """The zone or the offset that these times carry, the last one deciding, or ""."""
    if form in UNITS or not is_text(values.type):
        return "UTC" if form in UNITS else getattr(values.type, "tz", None) or ""
    last = values.drop_null()[-1:].to_pylist()
    found = re.match(_TIME, "".join(last).strip().lower())
    offset = (found and found["zone"]) or ""
    return "UTC" if offset.isalpha() else offset.ljust(5, "0") if offset else ""


def to_seconds(values: Any, form: str, zone: str | None) -> Array:
    """Converts times of any form to seconds, with NaN for a gap and for what is no time."""
    kind = values.type
    if types.is_timestamp(kind):
        seconds = to_floats(values.view(pa.int64())) / UNITS[kind.unit]
        return on_the_wall(seconds, kind.tz and (zone or kind.tz))
    if types.is_date(kind):
        return to_floats(values.cast(pa.date32()).view(pa.int32())) * DAY
    if not is_text(kind):
        is_number = types.is_integer(kind) or types.is_floating(kind)
        if is_number:
            return _from_numbers(to_floats(values), form, zone)
        return np.full(len(values), np.nan)
    encoded = pc.dictionary_encode(values, null_encoding="encode")
    cells = encoded.dictionary
    if form in (DIGITS, JULIAN, *UNITS):
        digits = with_nulls(cells, ~matches(cells, r"[0-9]+(\.[0-9]*)?"))
        seconds = _from_numbers(to_floats(digits.cast(pa.float64())), form, zone)
    else:
        seconds = _from_text(cells, form, zone)
    return seconds.take(as_numpy(encoded.indices))


def text_form(cells: Any) -> str:
    """How most of these texts are times, or "". The whole column settles day and month."""
    if 2 * matches(pc.utf8_lower(cells[:: len(cells) // 200 + 1]), _TIME[1:-1]).mean() <= 1:
        return ""
    distinct = pc.unique(cells)
    day_first, month_first = (
        _from_text(distinct, order, None) for order in (DAY_FIRST, MONTH_FIRST)
    )
    by_day, by_month = (int(np.isfinite(found).sum()) for found in (day_first, month_first))
    if 2 * max(by_day, by_month) <= len(distinct):
        return ""
    if by_day != by_month:
        return DAY_FIRST if by_day > by_month else MONTH_FIRST
    if np.array_equal(day_first, month_first, equal_nan=True):
        return YEAR_FIRST
    return DAY_FIRST if matches(distinct, r"\d+\.\d+\..*").all() else EITHER_FIRST


def numeric_form(numbers: Array) -> str:
    """How most of these numbers are times between 1990 and 2100, or "" if they are not."""
    for form in DIGITS, *UNITS, JULIAN:
        seconds = _from_numbers(numbers, form, None)
        if 2 * np.sum((seconds > 6.3e8) & (seconds < 4.1e9)) > len(numbers):
            return form
    return ""


def seconds_of_texts(texts: list[str], zone: str | None) -> Array:
    """Converts a few texts, such as folders' names, to seconds. What is no time is infinite."""
    cells = pa.array(texts, pa.string())
    digits = np.array([float(text) for text in texts if text.isdecimal()])
    seconds = to_seconds(cells, numeric_form(digits) or text_form(cells) or YEAR_FIRST, zone)
    return np.where(np.isnan(seconds) & ~np.isin(texts, ("", "NaT")), np.inf, seconds)
