"""What people know and the rows do not: holidays, and changes that were accepted."""

from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from mahalcli.errors import MahalError
from mahalcli.stats import calendar


class Accepted(NamedTuple):
    since: date
    until: date | None = None  # with it, those days were odd. Without, they are the new normal
    columns: tuple[str, ...] = ()  # all, if empty

    def covers(self, columns: list[str]) -> bool:
        return not self.columns or any(column in self.columns for column in columns)


def accepted_changes(entries: Iterable[Mapping[str, Any]]) -> tuple[Accepted, ...]:
    """Parses the [[accept]] tables of a settings file."""
    found = []
    for entry in [entries] if isinstance(entries, Mapping) else entries:
        try:
            if unknown := entry.keys() - {"since", "until", "columns", "why"}:
                raise ValueError(f"it has the unknown key {min(unknown)}")
            days = (entry.get(key) for key in ("since", "until"))
            since, until = (day and date.fromisoformat(str(day)[:10]) for day in days)
            if not since or (until and until < since):
                raise ValueError("it has no day `since`, or one after `until`")
        except (ValueError, AttributeError) as error:
            raise MahalError(
                f"An [[accept]] cannot be read: {error}.",
                'Write it as since = 2026-02-11, with any of until, columns = ["shop"] and why.',
            ) from None
        columns = entry.get("columns", ())
        found.append(
            Accepted(since, until, (columns,) if isinstance(columns, str) else tuple(columns))
        )
    return tuple(found)


@cache
def _holidays_of(where: str) -> Container[date]:
    with suppress(ValueError):
        return {date.fromisoformat(where)}
    import holidays

    country, _, region = where.upper().partition("-")
    try:
        return holidays.country_holidays(country, subdiv=region or None)
    except NotImplementedError:
        raise MahalError(
            f"--holidays {where} is no country, region or date.",
            "Give a code such as GB or US-NY, or a date such as 2026-12-24.",
        ) from None


def days_of(batch: str) -> tuple[date, date] | None:
    """The first and the last day of a period."""
    span = calendar.span_of(batch)
    return span and (calendar.moment(span[0]).date(), calendar.moment(span[1] - 1).date())


@dataclass(frozen=True)
class Answers:
    holidays: tuple[str, ...] = ()
    accepted: tuple[Accepted, ...] = ()
    zone: str = ""  # of the rows, whose clocks may change

    def __post_init__(self) -> None:
        for where in self.holidays:
            _holidays_of(where)

    def is_holiday(self, batch: str) -> bool:
        """A week or a month is none."""
        first, last = days_of(batch) or (date.min, date.max)
        return first == last and any(first in _holidays_of(where) for where in self.holidays)

    def excuses(self, batch: str) -> list[Accepted]:
        """The accepted spans of odd days that a batch lies in."""
        first, last = days_of(batch) or (date.max, date.min)
        return [a for a in self.accepted if a.until and a.since <= last and first <= a.until]

    def changes(self, batch: str) -> list[Accepted]:
        """The lasting changes up to a batch. One without a date is taken to be the latest."""
        last = (days_of(batch) or (date.max, date.max))[1]
        return [a for a in self.accepted if not a.until and a.since <= last]

    def length(self, batch: str) -> float:
        """Gives a period's length as a multiple of the usual. A change of the clocks alters it."""
        start, stop = calendar.span_of(batch) or (0, np.inf)
        if not self.zone or stop - start > calendar.DAY:
            return 1.0
        instants = np.arange(start - calendar.DAY, stop + calendar.DAY, 1800)
        wall = import_module("mahalcli.inputs.tables.times").on_the_wall(instants, self.zone)
        return float(np.sum((wall >= start) & (wall < stop)) * 1800 / (stop - start))
