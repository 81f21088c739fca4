"""Finding the columns that a flag or a model names."""

import re
from fnmatch import fnmatchcase

from mahalcli.errors import ChangedSchema, MahalError, listed, warn
from mahalcli.inputs.options import Wanted
from mahalcli.inputs.source import natural_order
from mahalcli.inputs.tables.column import Column


def find(columns: list[Column], key: str | None) -> Column | None:
    """Finds a column by name, by position from 0, or by its name in another case."""
    if key is None:
        return None
    named = [column for column in columns if column.name == key]
    if exact := named or [column for column in columns if str(column.position) == key]:
        return exact[0]
    alike = [column for column in columns if (column.name or "").lower() == key.lower()]
    alike = alike or [column for column in columns if column.path[-1:] == (key,)]
    return alike[0] if len(alike) == 1 else None


def require_column(name: str, columns: list[Column], key: str, flag: str) -> Column:
    if (column := find(columns, key)) is None:
        raise _no_such_column(name, columns, key, flag)
    return column


def _no_such_column(name: str, columns: list[Column], key: str, flag: str) -> MahalError:
    flags = "--keep, --by or a rule" if flag == "--keep" else flag
    return MahalError(
        f"{name}: has no column '{key}'. It has {listed(columns, 20)}.",
        f"Name one of them with {flags}.",
    )


def matching(name: str, columns: list[Column], keys: tuple[str, ...], flag: str) -> list[Column]:
    """Finds columns by name, pattern (f*) or range (1-768). A record stands for its fields."""
    chosen = []
    for key in keys:
        if column := find(columns, key):
            depth = len(column.path)
            inside = [c for c in columns if len(c.path) > depth and c.path[:depth] == column.path]
            if flag == "--features-key":
                inside = [c for c in inside if len(c.path) == depth + 1 and c.kind == "number"]
            matches = inside if column.kind == "other" and inside else [column]
        elif span := re.fullmatch(r"([0-9]+)-([0-9]+)", key):
            matches = [c for c in columns if int(span[1]) <= c.position <= int(span[2])]
        else:
            matches = [c for c in columns if c.name and fnmatchcase(c.name, key)]
            if flag == "--layers":
                matches.sort(key=lambda column: natural_order(column.key))
        if not matches:
            raise _no_such_column(name, columns, key, flag)
        chosen += matches
    return list(dict.fromkeys(chosen))


def with_names(columns: list[Column], names: tuple[str, ...]) -> dict[str, Column]:
    """Finds the columns with these names. Letter case counts only where it tells two apart."""
    found = {column.name: column for column in columns}
    folded = {str(key).lower(): column for key, column in found.items()}
    if len(folded) == len(found) and len({key.lower() for key in names}) == len(names):
        return {key: folded[key.lower()] for key in names if key.lower() in folded}
    return {key: found[key] for key in names if key in found}


def model_columns(name: str, columns: list[Column], wanted: Wanted) -> list[Column] | None:
    """The model's features, by name. None where the model or the file has no names to match."""
    names, schema = wanted.feature_names, wanted.schema
    if not names or all(column.name is None or column.position < 0 for column in columns):
        return None
    found = with_names(columns, names)
    if len(found) == len(names):
        taken = set(names)
        check_unique(name, [column for column in columns if column.name in taken])
        return list(found.values())
    if schema and schema.from_archive and len(names) == 1:
        return None  # an array's name says nothing of what a table calls it
    if not found and not (schema and schema.has_categories):
        if any(column.name == "0" for column in columns):  # pandas' default header names nothing
            return None
        if vector := _same_vector(columns, wanted):
            if wanted.columns and vector[0].kind == "list":
                warn(f"{name}: matched {vector[0]} to the model's columns by position.")
            return vector if vector[0].kind == "list" else None
    gone = tuple(key for key in names if key not in found)
    raise ChangedSchema(
        f"{name}: lacks the feature columns {listed(map(repr, gone))}.",
        "Rename its columns, or list them in the model's order with --features-key.",
        gone if found else (),  # with none of them, it is rather the wrong file
    )


def _same_vector(columns: list[Column], wanted: Wanted) -> list[Column]:
    """What plainly is the whole vector in another form: a list named as features, or its items.

    A column that the model saw at its fit, and did not use, never stands in.
    """
    known = {field.name for field in wanted.schema.fields} if wanted.schema else set()
    new = [column for column in columns if column.name not in known]
    lists = [c for c in new if c.kind == "list" and c.width in (wanted.dim, 0)]
    if wanted.schema:
        lists = [column for column in lists if column.named_as_features]
    if lists or wanted.columns:
        return lists if len(lists) == 1 else []
    numbers = [column for column in new if column.kind == "number"]
    return numbers if len(numbers) >= (wanted.dim or 0) else []


def by_position(columns: list[Column], wanted: Wanted) -> list[Column] | None:
    """Matches a file without a header to the model, if it has the right number of columns."""
    columns = [column for column in columns if column.position >= 0]
    if wanted.schema is None or any(column.name for column in columns):
        return None
    features = wanted.schema.features
    if len(columns) == len(features):
        return columns
    at = {column.position: column for column in columns}
    is_alike = set(at) == {field.position for field in wanted.schema.fields}
    return [at[field.position] for field in features] if is_alike else None


def check_unique(name: str, columns: list[Column]) -> None:
    seen = set()
    for column in (column for column in columns if column.name):
        if column.name in seen:
            raise MahalError(f"{name}: two columns are named {column}.", "Rename one of them.")
        seen.add(column.name)
