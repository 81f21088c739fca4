"""The `columns` table of a settings file: rules that rows must keep, and allowed drift."""

from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from numbers import Real
from typing import Any, NamedTuple

from mahalcli.errors import MahalError, listed
from mahalcli.model.detector import Detector

ColumnSettings = Mapping[str, Mapping[str, Any]]


class ColumnRule(NamedTuple):
    column: str
    min: float | None = None
    max: float | None = None
    allowed: tuple[Any, ...] | None = None
    max_missing: float | None = None


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and value == value


KINDS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "allow_drift": (lambda value: isinstance(value, bool), "true or false"),
    "min": (_is_number, "a number"),
    "max": (_is_number, "a number"),
    "allowed": (lambda value: isinstance(value, list | tuple | set), "a list of values"),
    "max_missing": (lambda value: _is_number(value) and 0 <= value <= 1, "a share from 0 to 1"),
}


def column_rules(columns: ColumnSettings) -> tuple[ColumnRule, ...]:
    """Also checks every key and value."""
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
        if given.get("min", -float("inf")) > given.get("max", float("inf")):
            raise MahalError(f"columns.{column} has a min above its max.", "Swap them.")
        if "allowed" in given:
            given["allowed"] = tuple(given["allowed"])
        rules += [ColumnRule(str(column), **given)] * bool(given)
    return tuple(rules)


def drifting_columns(
    detector: Detector, patterns: tuple[str, ...], columns: ColumnSettings
) -> tuple[str, ...]:
    """The features that --allow-drift or the settings name."""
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
    return tuple(name for name in features if name in found)
