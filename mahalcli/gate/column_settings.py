"""The `columns` table of a settings file: rules that rows must keep, and allowed drift."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime
from fnmatch import fnmatchcase
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

from mahalcli.errors import MahalError, listed
from mahalcli.model.detector import Detector

ColumnSettings = Mapping[str, Mapping[str, Any]]
# Under a batch's name and a column: the rows that break its `references`, and one of their keys.
Orphans = dict[tuple[str, str], tuple[int, Any]]


class ColumnRule(NamedTuple):
    column: str
    min: Any = None
    max: Any = None
    allowed: tuple[Any, ...] | None = None
    max_missing: float | None = None
    unique: bool = False
    pattern: str | None = None
    not_before: str | None = None
    references: str = ""  # a column of another table, as in stores.store_id
    skip: tuple[str, ...] = ()  # the tests that leave this column alone

    @property
    def restricts(self) -> bool:
        return self._replace(skip=()) != ColumnRule(self.column)

    def bound(self, kind: str) -> float | None:
        """A time as seconds on the wall clock. A date as the `max` allows all of that day."""
        if (value := getattr(self, kind)) is None or _is_number(value):
            return None if value is None else float(value)
        seconds = datetime.fromisoformat(str(value)).replace(tzinfo=UTC).timestamp()
        if kind == "max" and len(str(value)) == len("2026-03-04"):
            return seconds + 86_399.999
        return seconds


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and value == value


def _parses(parse: Callable[[str], object], value: Any) -> bool:
    with suppress(ValueError, re.error):
        return isinstance(value, str | date) and bool(parse(str(value)))
    return False


def _is_bound(value: Any) -> bool:
    return _is_number(value) or _parses(datetime.fromisoformat, value)


KINDS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "allow_drift": (lambda value: isinstance(value, bool), "true or false"),
    "min": (_is_bound, "a number or a date"),
    "max": (_is_bound, "a number or a date"),
    "allowed": (lambda value: isinstance(value, list | tuple | set), "a list of values"),
    "max_missing": (lambda value: _is_number(value) and 0 <= value <= 1, "a share from 0 to 1"),
    "unique": (lambda value: isinstance(value, bool), "true or false"),
    "pattern": (partial(_parses, re.compile), "a regular expression"),
    "not_before": (lambda value: isinstance(value, str), "the name of another column"),
    "references": (lambda value: isinstance(value, str) and "." in value, "a TABLE.COLUMN"),
    "skip": (lambda value: isinstance(value, list | tuple), "a list of tests"),
}


def column_rules(columns: ColumnSettings) -> tuple[ColumnRule, ...]:
    """Parses the `columns` table of the settings, and checks every key and value."""
    rules = []
    for column, settings in columns.items():
        if not isinstance(settings, Mapping):
            raise MahalError(f"columns.{column} is no table.", f"Give it any of {listed(KINDS)}.")
        for key, value in settings.items():
            if key not in KINDS:
                raise MahalError(f"Unknown key columns.{column}.{key}.", f"Use {listed(KINDS)}.")
            if not KINDS[key][0](value):
                raise MahalError(f"columns.{column}.{key} is {value!r}.", f"Give {KINDS[key][1]}.")
        given = {key: value for key, value in settings.items() if key != "allow_drift"}
        lists: dict[str, Any] = {
            key: tuple(given[key]) for key in ("allowed", "skip") if key in given
        }
        rule = ColumnRule(str(column), **given | lists)
        low, high = rule.bound("min"), rule.bound("max")
        if low is not None and high is not None and low > high:
            raise MahalError(f"columns.{column} has a min above its max.", "Swap them.")
        if given:
            rules.append(rule)
    return tuple(rules)


def drifting_columns(
    detector: Detector, patterns: tuple[str, ...], columns: ColumnSettings
) -> tuple[str, ...]:
    """The columns that --allow-drift or the settings name."""
    patterns += tuple(str(name) for name, given in columns.items() if given.get("allow_drift"))
    features, found = detector.column_names, set[str]()
    known = (
        [*features, *(field.name for field in detector.schema.fields)] if detector.schema else []
    )
    known = known or list(features)
    for pattern in patterns:
        matches = [pattern] if pattern in known else [n for n in known if fnmatchcase(n, pattern)]
        if not matches:
            raise MahalError(
                f"The model has no column {pattern} that could be allowed to drift.",
                f"It has {listed(features)}.",
            )
        found.update(matches)
    return tuple(name for name in dict.fromkeys(known) if name in found)
