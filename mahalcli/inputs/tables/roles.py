"""Giving each column of a table its role and a reason, in the same way for every format.

A flag decides first, then the model's schema, and only then the values.
"""

from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from mahalcli.errors import MahalError, hold_warnings, listed, warn
from mahalcli.inputs.arrays.shapes import SWAPPED
from mahalcli.inputs.options import Wanted
from mahalcli.inputs.source import numbered_layers
from mahalcli.inputs.tables.arrival import grows, is_new_each_day, is_part_of_date, time_column
from mahalcli.inputs.tables.cells import Kind
from mahalcli.inputs.tables.column import INDEX_NAME, MANY_FRACTIONS, Column, is_named
from mahalcli.inputs.tables.guesses import (
    guess_features,
    guess_label,
    named_labels,
    warn_of_guesses,
    why_no_feature,
)
from mahalcli.inputs.tables.lookup import (
    by_position,
    find,
    matching,
    model_columns,
    require_column,
    with_names,
)
from mahalcli.inputs.tables.numbers import EITHER
from mahalcli.inputs.tables.times import EITHER_FIRST
from mahalcli.schema import FLAG, Field, Schema

# The reasons that the code goes by, besides showing them.
EXCLUDED, KNOWN = "named by --exclude", "one of the model's"
GIVEN_LAYER, NUMBERED_LAYER = "named by --layers", "a layer, by its name"
Reasons = dict[Column, tuple[str, str]]  # each one's role and reason


class Roles(NamedTuple):
    """Each column has the kind that it is read as."""

    features: list[Column]  # in the model's order
    label: Column | None
    others: dict[str, Column]  # that the gate looks at, under the model's names
    schema: Schema


def assign_roles(name: str, columns: list[Column], wanted: Wanted) -> Roles:
    if wanted.auto is not None:
        return _assign(name, columns, wanted)
    with hold_warnings() as notes:
        found = _assign(name, columns, wanted._replace(auto=True))
    # Complete numbers with labels are for the textbook method, which takes a flag as a number.
    is_numeric = all(
        c.kind != "text" or c.form == FLAG or not (c.texts or c.is_coded) for c in found.features
    )
    is_plain = is_numeric and not (found.schema.has_gaps or wanted.categories)
    if is_plain and (found.label or wanted.labels == "given"):
        return _assign(name, columns, wanted._replace(auto=False))
    for note in notes:
        warn(note)
    return found


def _assign(name: str, columns: list[Column], wanted: Wanted) -> Roles:
    reasons = _named_by_flags(name, columns, wanted)
    categories = [] if wanted.schema else matching(name, columns, wanted.categories, "--categories")
    time = None if wanted.model else _with_time(name, columns, reasons, categories, wanted)
    # Among so many columns, one that follows the time is part of an embedding all the same.
    clock = time if wanted.auto and len(columns) < MANY_FRACTIONS else None
    chosen, reason = _features(name, columns, reasons, categories, wanted, clock)
    read = dict(zip(chosen, _as_features(name, chosen, categories, wanted), strict=True))
    for column, feature in read.items():
        role = {"list": "vector", "text": "category"}.get(feature.kind, "number")
        why = "named by --categories" if column in categories else reason or _type(column)
        reasons[column] = role, why
    taken, records = {c.path for c in reasons}, {c.path[:-1] for c in columns}
    rest = [column for column in columns if column.path not in taken | records]
    label = next((column for column, (role, _) in reasons.items() if role == "label"), None)
    vectors = [column for column in chosen if column.kind == "list"]
    if label is None and (label := _label(name, rest, bool(vectors), wanted)):
        reasons[label] = "label", "named as labels" if label.named_as_label else "the one choice"
        rest.remove(label)
    reasons |= {column: ("unused", _why_unused(column, vectors, wanted, clock)) for column in rest}
    if wanted.features_key is None:
        _warn_of_left_out(name, rest, vectors, wanted)
    others = _as_known(name, {c: r for c, r in reasons.items() if c not in read}, wanted)
    # In the file's order, except that the features follow each other as they are read.
    following = iter(chosen)
    order = [next(following) if c in read else c for c in sorted(reasons, key=_place)]
    kinds = read | {column: typed for column, (_, typed) in others.items()}
    are_layers = reason in (GIVEN_LAYER, NUMBERED_LAYER)
    schema = Schema(
        tuple(_field(column, kinds.get(column), *reasons[column], time) for column in order),
        wanted.schema.are_layers if wanted.schema and reason == KNOWN else are_layers,
        has_gaps=any(c.kind == "number" and np.isnan(c.sample).any() for c in chosen),
    )
    return Roles(list(read.values()), label, dict(others.values()), schema)


def _place(column: Column) -> tuple[bool, int]:
    return column.position < 0, column.position


def _field(column: Column, read: Column | None, role: str, why: str, time: Column | None) -> Field:
    if read is None or read.kind == "list":
        return Field(column.key, role, why, (read or column).width, column.position)
    is_fleeting = bool(time and role == "unused" and is_new_each_day(column, time))
    return Field(
        column.key,
        role,
        why,
        position=column.position,
        kind=read.kind,
        form=read.form,
        zone=column.zone or column.own_zone if read.kind == "time" else "",
        is_code=column.is_identifier or (is_fleeting and column.kind == "text"),
        is_unique=column.is_unique,
        recurs=column.recurs and not is_fleeting,
        grows=bool(
            time and role == "unused" and (grows(column, time) or is_part_of_date(column, time))
        ),
    )


def _named_by_flags(name: str, columns: list[Column], wanted: Wanted) -> Reasons:
    excluded = [] if wanted.schema else matching(name, columns, wanted.exclude, "--exclude")
    reasons: Reasons = dict.fromkeys(excluded, ("unused", EXCLUDED))
    if ids := find(columns, wanted.ids_key):
        reasons[ids] = "unused", "named by --ids-key"
    if (by := wanted.by) and by.column and (find(columns, by.column) or not by.is_optional):
        reasons[require_column(name, columns, by.column, "--by")] = "batch", "named by --by"
    if wanted.labels_key is not None and wanted.labels == "needed":
        require_column(name, columns, wanted.labels_key, "--labels-key")
    if label := find(columns, wanted.labels_key):
        reasons[label] = "label" if wanted.takes_labels else "unused", "named by --labels-key"
    return reasons


def _with_time(
    name: str, columns: list[Column], reasons: Reasons, categories: list[Column], wanted: Wanted
) -> Column | None:
    """The column of times. Unless --by says otherwise, it gets the role of splitting the rows."""
    if given := [c for c, (role, _) in reasons.items() if role == "batch" and c.kind == "time"]:
        return given[0]
    named = (wanted.features_key or "").split(",")
    free = [c for c in columns if not (c in reasons or c in categories or c.key in named)]
    if (time := time_column(free)) is None or wanted.by:
        return time
    if time.form == EITHER_FIRST:
        warn(f"{name}: {time} is not used to split the rows, since {_either_first(time)}.")
        return None
    others = [column for column in free if column.kind == "time" and column is not time]
    among = f", which orders the rows better than {listed(others)}" if others else ""
    reasons[time] = "batch", f"the column of times{among}"
    return time


def _either_first(column: Column) -> str:
    return f"dates such as '{column.texts[0]}' may have the day or the month first"


def _features(
    name: str,
    columns: list[Column],
    taken: Reasons,
    categories: list[Column],
    wanted: Wanted,
    time: Column | None,
) -> tuple[list[Column], str]:
    """The columns, and the reason unless they were guessed."""
    free = [column for column in columns if column not in taken]
    if (key := wanted.features_key) is not None:
        keys = (key,) if find(free, key) else tuple(map(str.strip, key.split(",")))
        excluded = [column for column in taken if taken[column][1] == EXCLUDED]
        named = matching(name, free + excluded, keys, "--features-key")
        if chosen := [c for c in dict.fromkeys(named + categories) if c not in taken]:
            in_order = list(with_names(chosen, wanted.feature_names).values())
            return in_order if len(in_order) == len(chosen) else chosen, "named by --features-key"
    elif known := model_columns(name, columns, wanted):
        return known, KNOWN
    elif wanted.layers:
        layers = matching(name, free, wanted.layers, "--layers")
        if others := [column for column in layers if column.kind != "list"]:
            raise MahalError(f"{name}: {others[0]} holds no lists.", "Give --layers only vectors.")
        return layers, GIVEN_LAYER
    elif wanted.auto and (numbered := numbered_layers(c.key for c in free if c.kind == "list")):
        return list(with_names(free, numbered).values()), NUMBERED_LAYER
    elif chosen := _guessed(name, free, categories, wanted, time):
        # A lone category is rather texts that are yet to embed, or their labels.
        is_lone = len(chosen) == 1 and chosen[0].kind == "text" and not (categories or wanted.dim)
        if not (wanted.needs_features and is_lone and any(column.is_prose for column in free)):
            return chosen, ""
    if not wanted.needs_features:
        return [], ""
    if not any(len(column.sample) for column in columns):
        raise MahalError(f"{name}: has no rows to use.", "Check the export.")
    if texts := [column for column in free if column.is_prose and column.kind == "text"]:
        raise MahalError(
            f"{name}: has no columns of numbers to use as features, but {texts[0]} holds text.",
            f"To embed it, pass --text {texts[0].key}",
        )
    raise MahalError(
        f"{name}: has no columns of numbers to use as features.",
        f"{SWAPPED} For raw texts, name their column with --text.",
    )


def _guessed(
    name: str, free: list[Column], categories: list[Column], wanted: Wanted, time: Column | None
) -> list[Column]:
    chosen = placed = by_position(free, wanted) or []
    if not (placed and wanted.schema and wanted.schema.has_categories):
        guess = guess_features(name, [c for c in free if c not in categories], wanted, time)
        if not (placed and sum(column.width for column in guess) != wanted.dim):
            chosen = [c for c in free if c in {*guess, *categories}] if categories else guess
        if not wanted.auto:
            warn_of_guesses(name, [column for column in chosen if column not in categories], wanted)
    if wanted.columns and chosen and chosen[0].name is None and chosen[0].kind != "list":
        warn(f"{name}: has no header, so its columns were matched to the model's by position.")
    return chosen


def _as_features(
    name: str, chosen: list[Column], categories: list[Column], wanted: Wanted
) -> list[Column]:
    """Each as a number, a text or a list, whatever type this file happens to give it."""
    fields = wanted.schema.features if wanted.schema else ()
    features = []
    for index, column in enumerate(chosen):
        known = fields[index] if len(fields) == len(chosen) else None
        is_flag = column.is_flag and (len(chosen) < MANY_FRACTIONS or column.is_coded)
        is_code = column.kind == "text" or column.is_coded or is_flag or column.is_identifier
        is_category = column in categories or (wanted.auto and is_code)
        if known.role == "category" if known else is_category:
            form = known.form if known else FLAG if is_flag else column.form
            column = replace(column, kind="text", width=1, form=form)
        elif known and known.role == "vector" and (column.is_blank or not column.width):
            column = replace(column, kind="list", width=known.width)
        elif column.kind == "list":
            column = replace(column, width=column.width or wanted.dim or 0)
        elif column.kind in ("text", "time", "empty"):
            column = replace(column, kind="number", form="")
        elif column.form.startswith(EITHER):
            raise MahalError(
                f"{name}: {column} has numbers such as 1,234 or 1.234, whose mark may be a decimal "
                "one or a thousands separator.",
                "Save the numbers without thousands separators.",
            )
        features.append(column)
    if {column.kind for column in features} >= {"list", "text"}:
        raise MahalError(
            f"{name}: categories cannot be features beside a list of numbers.",
            "Choose either the list or the plain columns with --features-key.",
        )
    return features


def _as_known(name: str, reasons: Reasons, wanted: Wanted) -> dict[Column, tuple[str, Column]]:
    """The other columns that the gate looks at, each under its name and kind in the model."""
    fields = wanted.schema.by_name if wanted.schema else {}
    names = {column: key for key, column in with_names(list(reasons), tuple(fields)).items()}
    found = {}
    for column, (role, why) in reasons.items():
        is_ignored = why == EXCLUDED or column.position < 0 or column.is_index
        is_ignored |= column.name is not None and bool(INDEX_NAME.fullmatch(column.name))
        key, kind, form = names.get(column, column.key), column.kind, column.form
        if role == "batch" and form == EITHER_FIRST:
            raise MahalError(
                f"{name}: in {column}, {_either_first(column)}.",
                "Write them as 2026-03-04, or give rows that include a day over the 12th.",
            )
        if role == "batch" and wanted.by and wanted.by.holds_times:
            kind = "time"
        elif key in fields and fields[key].kind:
            kind = cast(Kind, fields[key].kind)
        elif form.startswith(EITHER) or column.value_names or kind == "empty":
            kind = "text"
        if kind != column.kind:
            form = fields[key].form if key in fields else ""
        if role == "batch" or not is_ignored:
            kind = kind if kind in ("number", "time", "text") else "other"
            found[column] = key, replace(column, kind=kind, form=form)
    return found


def _type(column: Column) -> str:
    if column.kind == "list":
        return "the list of numbers that looks like an embedding"
    if column.is_coded or column.is_flag:
        return "true or false, or coded values"
    is_code = column.kind == "text" or column.is_identifier
    return "text whose values repeat" if is_code else "holds numbers"


def _label(name: str, rest: list[Column], has_vector: bool, wanted: Wanted) -> Column | None:
    """Finds the labels, where they are wanted and no flag names them."""
    rest = [column for column in rest if column.kind != "other"]
    if not (wanted.takes_labels and rest):
        return None
    if wanted.schema and (known := with_names(rest, wanted.schema.names("label"))):
        return next(iter(known.values()))
    if wanted.labels == "needed":
        return guess_label(name, rest)
    named = named_labels(rest)
    if wanted.auto:
        named = [column for column in named if not (column.fractional or column.is_blank)]
        if not has_vector:  # in a plain table, a target may be a price
            named = [c for c in named if c.has_few_values or not is_named(c.name, "target", "y")]
    return named[0] if len(named) == 1 else None


def _why_unused(column: Column, vectors: list[Column], wanted: Wanted, time: Column | None) -> str:
    if wanted.features_key is not None:
        return "not named by --features-key"
    if vectors:
        return "beside the layers" if len(vectors) > 1 else f"beside the embedding {vectors[0]}"
    other = "an identifier" if column.is_whole and not wanted.model else "not among the features"
    return why_no_feature(column, wanted, time) or other


def _warn_of_left_out(
    name: str, unused: list[Column], vectors: list[Column], wanted: Wanted
) -> None:
    """Warns of unused columns that may have been meant as features."""
    expected = {*wanted.keep, *(wanted.schema.by_name if wanted.schema else ())}
    unused = [c for c in unused if c.key not in expected and c.position >= 0 and c.kind != "other"]
    unused = [column for column in unused if column.name or column.kind != "empty"]
    if vectors or (wanted.auto and not wanted.model):
        is_meant = vectors and vectors[0].named_as_features
        unused = [c for c in unused if c.kind in ("list", "opaque", "nested") and not is_meant]
    elif wanted.model:  # labels and ids beside rows to score are no surprise
        unused = [c for c in unused if not (wanted.by or c.named_as_label or c.is_identifier)]
    is_word = [(c.position, c.name, c.kind) for c in unused] == [(0, None, "text")]  # of a vector
    if unused and not is_word:
        has_categories = any(c.kind == "text" and c.has_few_values for c in unused)
        hint = " To take text as categories, pass --auto." * (has_categories and not wanted.model)
        warn(f"{name}: left out {listed(unused)}. Choose the features with --features-key.{hint}")
