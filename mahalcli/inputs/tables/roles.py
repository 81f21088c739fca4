"""Giving each column of a table its role and a reason, in the same way for every format.

A flag decides first, then the model's schema, and only then a guess.
"""

import re
from dataclasses import replace
from typing import NamedTuple

from mahalcli.arrays import EMBEDDING_COLUMNS
from mahalcli.errors import MahalError, hold_warnings, listed, warn
from mahalcli.inputs.arrays.shapes import SWAPPED
from mahalcli.inputs.source import Request, numbered_layers
from mahalcli.inputs.tables import guesses, watched
from mahalcli.inputs.tables.column import INDEX_NAME, Column
from mahalcli.inputs.tables.left_out import warn_of_left_out, why_unused
from mahalcli.inputs.tables.lookup import (
    by_position,
    find,
    matching,
    model_columns,
    require_column,
    with_names,
)
from mahalcli.inputs.tables.times import EITHER_FIRST
from mahalcli.schema import FEATURE_ROLES, FLAG, Field, Schema

EXCLUDED = "named by --exclude"
MAY_BE_NUMBERS = re.compile("target|y$", re.IGNORECASE)  # though named as labels are
Roles = dict[Column, tuple[str, str]]  # each one's role and reason


class Assignment(NamedTuple):
    features: list[Column]  # in the model's order, each with the kind that it is read as
    label: Column | None
    batch: Column | None  # that splits the rows
    schema: Schema


def assign_roles(name: str, columns: list[Column], request: Request) -> Assignment:
    if request.auto is not None:
        return _assign(name, columns, request)
    with hold_warnings() as notes:
        found = _assign(name, columns, request._replace(auto=True))
    # Complete numbers with labels are for the textbook method, which takes a flag as a number.
    is_numeric = all(c.kind == "number" or c.form == FLAG for c in found.features)
    is_plain = is_numeric and not (found.schema.has_gaps or request.categories)
    if is_plain and (found.label or request.has_labels):
        return _assign(name, columns, request._replace(auto=False))
    for note in notes:
        warn(note)
    return found


def _assign(name: str, columns: list[Column], request: Request) -> Assignment:
    roles = _named_by_flags(name, columns, request)
    if request.dim is None:
        roles |= _tied_to_time(name, columns, roles, request)
    named_categories = (
        [] if request.schema else matching(name, columns, request.categories, "--categories")
    )
    chosen, reason, are_layers = _features(name, columns, roles, named_categories, request)
    features = _as_read(name, chosen, named_categories, request)
    for stored, column in zip(chosen, features, strict=True):
        role = "vector" if column.kind == "list" else column.kind
        roles[stored] = (
            role,
            "named by --categories" if stored in named_categories else reason or _type(stored),
        )

    taken = {column.place for column in roles}
    rest = [column for column in columns if column.place not in taken]
    label = next((column for column, (role, _) in roles.items() if role == "label"), None)
    if label is None and (found := _label(name, rest, features[0].kind == "list", request)):
        label, roles[found[0]] = found[0], ("label", found[1])
    records = {column.path[:-1] for column in columns}  # their fields are listed instead
    rest = [c for c in rest if c is not label and not (c.path and c.path in records)]
    roles |= {c: ("unused", why_unused(c, features[0], reason, request)) for c in rest}
    if request.features_key is None:
        warn_of_left_out(name, {c: roles[c][1] for c in rest}, features[0], request)

    # In the file's order, except that the features follow each other as they are read.
    following, used = iter(zip(chosen, features, strict=True)), set(chosen)
    order = sorted(roles, key=lambda column: column.position)
    pairs = (next(following) if column in used else (column, column) for column in order)
    fields = tuple(_field(read, *roles[c]) for c, read in pairs)
    has_gaps = any(column.kind == "number" and column.has_gaps for column in chosen)
    batch = next((column for column, (role, _) in roles.items() if role == "batch"), None)
    schema = Schema(fields, are_layers, has_gaps=has_gaps, reading=request.remembered)
    return Assignment(features, label, batch, schema)


def _field(column: Column, role: str, reason: str) -> Field:
    kind = "number" if role == "number" else watched.kind_of(column)
    if reason == EXCLUDED or column.is_index or INDEX_NAME.fullmatch(column.name or ""):
        kind = kind if role in FEATURE_ROLES else ""
    form = column.time_form if kind == "time" else column.form
    return Field(column.key, role, reason, column.width, column.position, kind, form)


def _tied_to_time(name: str, columns: list[Column], taken: Roles, request: Request) -> Roles:
    """The column of times, and those that are no features since they only follow it."""
    free = [column for column in columns if column not in taken]
    named = {*request.categories, *(request.features_key or "").split(",")}
    free = [c for c in free if c.key not in named]
    candidates = [c for c in free if request.auto or c.kind == "text"]
    given = next((c for c in taken if taken[c][0] == "batch" and c.time_form), None)
    if (time := given or watched.time_column(candidates)) is None:
        return {}
    roles: Roles = {}
    if request.finds_time and request.by is None:
        others = [c for c in candidates if c.time_form and c is not time]
        if time.time_form == EITHER_FIRST:
            warn(
                f"{name}: {time} is not used to split the rows, since dates such as "
                f"'{time.texts[0]}' may have the day or the month first."
            )
            return {}
        among = f", which orders the rows better than {listed(others)}" if others else ""
        roles[time] = "batch", f"the column of times{among}"
    if request.auto and request.features_key is None and len(free) < EMBEDDING_COLUMNS:
        seconds = watched.sampled_cells(time)
        for column in (c for c in free if guesses.why_no_feature(c, request) is None):
            if reason := watched.why_tied_to_time(column, seconds):
                roles[column] = "unused", reason
    return roles


def _named_by_flags(name: str, columns: list[Column], request: Request) -> Roles:
    excluded = [] if request.schema else matching(name, columns, request.exclude, "--exclude")
    roles: Roles = dict.fromkeys(excluded, ("unused", EXCLUDED))
    if ids := find(columns, request.ids_key):
        roles[ids] = "unused", "named by --ids-key"
    if request.by is not None:
        roles[require_column(name, columns, request.by, "--by")] = "batch", "named by --by"
    if request.labels_key is not None and request.needs_labels:
        require_column(name, columns, request.labels_key, "--labels-key")
    if label := find(columns, request.labels_key):
        roles[label] = "label" if request.wants_labels else "unused", "named by --labels-key"
    return roles


def _features(
    name: str, columns: list[Column], taken: Roles, named_categories: list[Column], request: Request
) -> tuple[list[Column], str, bool]:
    """The columns, the reason unless they were guessed, and whether they are layers."""
    free = [column for column in columns if column not in taken]
    if (key := request.features_key) is not None:
        keys = (key,) if find(free, key) else tuple(map(str.strip, key.split(",")))
        excluded = [c for c in taken if taken[c][1] == EXCLUDED]
        named = matching(name, free + excluded, keys, "--features-key")
        chosen = _in_model_order(
            [c for c in dict.fromkeys(named + named_categories) if c not in taken], request
        )
        if chosen:
            return chosen, "named by --features-key", False
    elif known := model_columns(name, columns, request):
        return known, "one of the model's", bool(request.schema and request.schema.are_layers)
    elif request.layers:
        layers = matching(name, free, request.layers, "--layers")
        if others := [column for column in layers if column.kind != "list"]:
            raise MahalError(f"{name}: {others[0]} holds no lists.", "Give --layers only vectors.")
        return layers, "named by --layers", True
    elif request.auto and (numbered := numbered_layers(c.key for c in free if c.kind == "list")):
        return list(with_names(free, numbered).values()), "a layer, by its name", True
    elif chosen := _guessed(name, free, named_categories, request):
        # A lone category is rather texts that are yet to embed, or their labels.
        is_lone = (
            len(chosen) == 1 and chosen[0].kind == "text" and not (named_categories or request.dim)
        )
        if not (is_lone and any(column.is_prose for column in free)):
            return chosen, "", False
    if texts := [column for column in free if column.is_prose]:
        raise MahalError(
            f"{name}: has no columns of numbers to use as features, but {texts[0]} holds text.",
            f"To embed it, pass --text {texts[0].key}",
        )
    raise MahalError(
        f"{name}: has no columns of numbers to use as features.",
        f"{SWAPPED} For raw texts, name their column with --text.",
    )


def _guessed(
    name: str, free: list[Column], named_categories: list[Column], request: Request
) -> list[Column]:
    placed = by_position(free, request)
    if placed and request.schema and request.schema.has_categories:
        chosen = placed
    else:
        # A column that is named as labels leaves no need to look for them among the numbers.
        has_label = request.labels_key is not None or any(c.named_as_label for c in free)
        wish = request._replace(needs_labels=request.needs_labels and not has_label)
        chosen = guesses.guess_features(name, [c for c in free if c not in named_categories], wish)
        if named_categories:
            both = {*chosen, *named_categories}
            chosen = [column for column in free if column in both]
        if placed and sum(column.width for column in chosen) != request.dim:
            chosen = placed
        guesses.warn_of_guesses(name, [c for c in chosen if c not in named_categories], request)
    if request.columns and chosen and chosen[0].name is None and chosen[0].kind != "list":
        warn(f"{name}: has no header, so its columns were matched to the model's by position.")
    return chosen


def _in_model_order(chosen: list[Column], request: Request) -> list[Column]:
    found = with_names(chosen, request.feature_names)
    return list(found.values()) if len(found) == len(chosen) else chosen


def _as_read(
    name: str, chosen: list[Column], named_categories: list[Column], request: Request
) -> list[Column]:
    """Each as a number, a category or a list, whatever type this file happens to give it."""
    fields = request.schema.features if request.schema else ()
    features = []
    for index, column in enumerate(chosen):
        field = fields[index] if len(fields) == len(chosen) else None
        is_flag = column.is_flag and (len(chosen) < EMBEDDING_COLUMNS or column.is_coded)
        is_category = column in named_categories or (
            request.auto and (column.is_categorical or is_flag)
        )
        if (field.role == "category" if field else is_category) and column.kind != "other":
            form = field.form if field else FLAG if is_flag else ""
            column = replace(column, kind="category", width=1, form=form)
        elif field and field.role == "vector" and (column.is_blank or not column.width):
            column = replace(column, kind="list", width=field.width)
        elif column.kind == "list":
            column = replace(column, width=column.width or request.dim or 0)
        elif column.kind in ("text", "empty"):
            column = replace(column, kind="number")
        features.append(column)
    kinds = {column.kind for column in features}
    if kinds >= {"list", "category"}:
        raise MahalError(
            f"{name}: categories cannot be features beside a list of numbers.",
            "Choose either the list or the plain columns with --features-key.",
        )
    return features


def _type(column: Column) -> str:
    if column.kind == "list":
        return "the list of numbers that looks like an embedding"
    if column.is_coded or column.is_flag:
        return "true or false, or coded values"
    return "text whose values repeat" if column.kind == "text" else "holds numbers"


def _label(
    name: str, rest: list[Column], has_vector: bool, request: Request
) -> tuple[Column, str] | None:
    """With the reason, where labels are wanted and no flag names them."""
    rest = [column for column in rest if column.kind != "other"]
    if not (request.wants_labels and rest):
        return None
    if request.schema and (known := with_names(rest, request.schema.names("label"))):
        return next(iter(known.values())), "the model's labels"
    if request.needs_labels:
        label = guesses.guess_label(name, rest)
        return label, "named as labels" if label.named_as_label else "the one possible column"
    named = [column for column in rest if column.named_as_label]
    named = named or [c for c in rest if guesses.LABEL_ID_NAME.fullmatch(c.key)]
    if request.auto:
        named = [c for c in named if not (c.fractional or c.is_blank)]
        if not has_vector:  # in a plain table, a target may be a price
            named = [c for c in named if c.has_few_values or not MAY_BE_NUMBERS.match(c.key)]
    return (named[0], "named as labels") if len(named) == 1 else None
