"""Periods of time, their names, and the patterns by which like periods resemble each other."""

import re
from collections.abc import Mapping
from datetime import datetime, timedelta
from functools import lru_cache

import numpy as np

from mahalcli.arrays import Array

PERIODS = {"hour": "%Y-%m-%dT%H", "day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m"}
DAY = 86_400
_SECONDS = {"hour": 3600, "day": DAY, "week": 7 * DAY}
_FIRST_MONDAY = 4 * DAY  # after 1970 began
_EPOCH = datetime(1970, 1, 1)
_NAMES = {"hour": r"-\d\d-\d\dT\d\d", "day": r"-\d\d-\d\d", "week": r"-W\d\d", "month": r"-\d\d"}
YEARS_BEFORE, YEARS_AFTER = 10, 50
Span = tuple[float, float]  # of seconds on the wall clock
CYCLES = {"hour": 24, "day": 7, "week": 1, "month": 1}  # periods until the calendar repeats


def numbered(seconds: Array, period: str) -> Array:
    """The number of the period that holds each finite time."""
    if period == "month":
        return seconds.astype(np.int64).view("M8[s]").astype("M8[M]").view(np.int64)
    return np.asarray((seconds - _FIRST_MONDAY) // _SECONDS[period], np.int64)


def start_of(number: int, period: str) -> float:
    if period == "month":
        return float(np.datetime64(int(number), "M").astype("M8[s]").astype(np.int64))
    return float(number * _SECONDS[period] + _FIRST_MONDAY)


def span_of(name: str) -> Span | None:
    """When the period of this name starts and stops. None if the name is no period's."""
    number, period = number_of(name), period_of(name)
    if number is None or period is None:
        return None
    return start_of(number, period), start_of(number + 1, period)


def moment(seconds: float) -> datetime:
    return _EPOCH + timedelta(seconds=seconds)


def name_of(number: int, period: str) -> str:
    return moment(start_of(number, period)).strftime(PERIODS[period])


def period_of(name: str) -> str | None:
    return next((p for p, form in _NAMES.items() if re.fullmatch(rf"\d{{4}}{form}", name)), None)


@lru_cache(maxsize=4096)
def number_of(name: str) -> int | None:
    if (period := period_of(name)) is None:
        return None
    try:
        start = datetime.strptime(f"{name} 1", f"{PERIODS[period]} %u")
    except ValueError:
        return None
    return int(numbered(np.array([(start - _EPOCH).total_seconds()]), period)[0])


@lru_cache(maxsize=4096)
def places_in_calendar(name: str) -> tuple[int, int, int]:
    """Gives a period's hour, weekday and day of the month, or -1. A month's last day is 0."""
    period, number = period_of(name), number_of(name)
    if number is None or period not in ("hour", "day"):
        return -1, -1, -1
    start = moment(start_of(number, period))
    is_last = (start + timedelta(days=1)).day == 1
    return start.hour if period == "hour" else -1, start.weekday(), 0 if is_last else start.day


def cell_text(cell: float, is_time: bool) -> str:
    """A number or a time as a person would write it. Empty for NaN."""
    if not np.isfinite(cell):
        return str(cell) if cell == cell else ""
    if is_time and abs(cell) < 6e10:
        return moment(cell).isoformat().removesuffix("T00:00:00")
    return str(int(cell)) if cell == int(cell) and abs(cell) < 1e16 else f"{cell:.7g}"


def rows_by_period(hours: Mapping[int, int], period: str) -> dict[int, int]:
    """Adds up the rows of each hour since 1970 into periods, which are in order."""
    numbers, places = np.unique(numbered(3600.0 * np.array([*hours]), period), return_inverse=True)
    rows = np.bincount(places, [*hours.values()], len(numbers)).astype(int)
    return dict(zip(numbers.tolist(), rows.tolist(), strict=True))


def plausible_span(first: float, last: float) -> Span:
    """Around the times of most rows. Beyond it, a time is absurd."""
    return first - YEARS_BEFORE * 365 * DAY, last + YEARS_AFTER * 365 * DAY
