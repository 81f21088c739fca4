"""Guessing the features and the labels from a table's names and a sample of its values.

Each guess here is made only where neither a flag nor a model has said which columns to use.
"""

import re
from dataclasses import replace

import numpy as np

from mahalcli.errors import MahalError, listed, warn
from mahalcli.inputs.arrays.shapes import SWAPPED
from mahalcli.inputs.source import OR_NO_LABELS, Request
from mahalcli.inputs.tables.column import Column
from mahalcli.inputs.tables.lookup import check_unique

LABEL_ID_NAME = re.compile(r"(label|class|target|category)_?(id|idx|index)", re.IGNORECASE)
TOKENS_NAME = re.compile(r"(.*_)?(ids|mask|tokens)", re.IGNORECASE)
SHORT_LIST = 16  # a narrower list beside a wider one may be a box or a position
EMBEDDING_COLUMNS = 32  # of fractions, beside which a column of distinct integers is an id


def why_no_feature(column: Column, request: Request) -> str | None:
    """The reason to leave out a column of a plain table, or None if it can be a feature."""
    if column.kind not in ("number", "text", "empty"):
        return "holds lists or records"
    if column.named_as_id:
        return "an index or identifier, by its name"
    if is_named_label(column, request):
        return "a label or target, by its name"
    if column.is_time and (request.auto or column.kind == "text" or ":" in column.time_form):
        return "dates or times"
    # With a model's width to go by, a column of numbers counts even if it starts with gaps.
    if column.kind == "empty" or (column.is_blank and request.dim is None):
        return "has no values"
    if column.kind == "number":
        return "an index or identifier, by its values" if column.looks_like_index else None
    if column.is_mostly_distinct:
        return "free text" if column.is_prose else "an identifier: its values seldom recur"
    return None if request.auto else "text, which the textbook method takes only with --categories"


def is_named_label(column: Column, request: Request) -> bool:
    if not (request.auto and column.named_as_label):
        return column.named_as_label
    name = column.key.lower()  # both are also ordinary columns of a table
    return name != "category" and (name != "y" or column.has_few_values)


def guess_features(name: str, columns: list[Column], request: Request) -> list[Column]:
    """The one list that is clearly an embedding, or else the plain columns."""
    plain = _plain_columns(columns, request)
    columns = [column for column in columns if not column.named_as_label]
    numbers = [column for column in plain if column.kind == "number"]
    if not request.categories and (embedding := _embedding(name, columns, numbers, request.dim)):
        return [embedding]
    for column in columns:
        is_named = column.named_as_features and len(column.key) > 1
        if is_named and column.kind == "empty" and request.dim not in (None, len(numbers)):
            return [replace(column, kind="list", width=0, stored_type=None)]  # all are missing
        if column.kind == "nested":
            raise MahalError(
                f"{name}: {column} holds lists of lists, which look like features per token.",
                "Pool them to one vector per row, or choose other columns with --features-key.",
            )
        is_unread = is_named and column.kind in ("text", "empty") and column not in plain
        if column.kind == "opaque" or is_unread:
            raise MahalError(
                f"{name}: {column} may hold the features, but its cells are not lists of "
                "numbers such as [0.1, 0.2].",
                "Save it in that form, or choose other columns with --features-key.",
            )
    check_unique(name, plain)
    if {column.name for column in plain} == set(map(str, range(len(plain)))):
        plain.sort(key=lambda column: int(column.key))
    return _without_unnamed_label(plain, request)


def _plain_columns(columns: list[Column], request: Request) -> list[Column]:
    usable = [column for column in columns if why_no_feature(column, request) is None]
    # Values inside a record count where it is named as features, or where there are no others.
    inside = [c for c in usable if len(c.path) > 1 and c.named_as_features]
    guess = inside or [c for c in usable if len(c.path) <= 1 or request.auto] or usable
    numbers = [c for c in columns if c.kind == "number" and not c.named_as_label]
    unnamed = [column for column in numbers if not column.named_as_id]
    guess = guess or [column for column in unnamed if not column.is_time]  # there are no others
    without_ids = [column for column in guess if not column.is_distinct_integers]
    fractions = sum(column.fractional for column in guess)
    has_no_names = not any(column.name for column in guess)
    if 2 * fractions > len(guess) and (fractions >= EMBEDDING_COLUMNS or has_no_names):
        guess = without_ids
    # The model's width, where it is known, settles whether a doubtful column is a feature.
    unkept = [[c for c in some if c.name not in request.keep] for some in (guess, unnamed)]
    return next(
        (some for some in (guess, without_ids, *unkept, unnamed) if len(some) == request.dim), guess
    )


def _embedding(
    name: str, columns: list[Column], numbers: list[Column], dim: int | None
) -> Column | None:
    """The list column that holds the features, or None where they are in plain columns."""
    lists = [column for column in columns if column.kind == "list"]
    usual = [column for column in lists if column.named_as_features]
    if not usual and any(c.named_as_features and c.kind in ("opaque", "nested") for c in columns):
        return None
    fitting = [column for column in usual or lists if column.width in (dim, 0)]
    if not lists or (len(numbers) == dim and not fitting and not usual):
        return None
    tokens = [c for c in lists if TOKENS_NAME.fullmatch(c.key) and not c.fractional]
    widest = max((column.width for column in lists if column not in tokens), default=1)
    # Beside other numbers, a list of whole numbers may be token ids, and a short one a box.
    wide = [c for c in lists if c.width > 2 * len(numbers) and c.width >= min(SHORT_LIST, widest)]
    fractions = sum(column.fractional for column in numbers)
    choices = (
        [column for column in usual if column.width >= len(numbers) or not column.width],
        fitting if dim and len(numbers) != dim else [],
        [column for column in wide if column.fractional],
        wide if len(lists) == 1 and fractions < 2 else [],
    )
    for choice in choices:
        if len(choice) == 1:
            return choice[0]
    raise MahalError(
        f"{name}: cannot tell what holds the features, among {listed(lists + numbers)}.",
        "Name the list or the columns with --features-key.",
    )


def _without_unnamed_label(features: list[Column], request: Request) -> list[Column]:
    """Set aside a first or last column of whole numbers, where labels are needed or too many."""
    if len(features) < 2 or not (request.needs_labels or request.dim == len(features) - 1):
        return features
    whole = [c for c in (features[0], features[-1]) if c.kind == "number" and not c.fractional]
    return [c for c in features if c is not whole[0]] if len(whole) == 1 else features


def warn_of_guesses(name: str, features: list[Column], request: Request) -> None:
    kept = [c for c in features if c.name in request.keep and c.kind == "number"]
    if kept and not (request.columns or request.auto):
        warn(f"{name}: took {listed(kept)} as features too. Choose them with --features-key.")
    whole = [c for c in features if c.kind == "number" and not c.fractional]
    # A constant column is most likely a dead unit, unless it stands where labels do.
    odd = [c for c in whole if len(np.unique(c.sample)) > 1 or c in (features[0], features[-1])]
    if odd and request.dim is None and 2 * len(whole) < len(features) and not request.auto:
        warn(
            f"{name}: took {listed(odd)}, of whole numbers, as features. If that is an id or a "
            "label, choose the feature columns with --features-key."
        )


def guess_label(name: str, columns: list[Column]) -> Column:
    """Among the columns that are no features."""
    filled = [column for column in columns if column.kind not in ("empty", "other")] or columns
    named = [column for column in filled if column.named_as_label]
    named = named or [column for column in filled if LABEL_ID_NAME.fullmatch(column.key)]
    ids = [c for c in filled if len(filled) > 1 and (c.looks_like_index or c.is_distinct_integers)]
    others = [column for column in filled if not (column.named_as_id or column in ids)]
    possible = [column for column in others if column.kind != "list" and not column.fractional]
    if len(named) == 1:
        return named[0]
    if not named and len(possible) == 1:
        if len(filled) > 1 or possible[0].position > 0:
            warn(f"{name}: took {possible[0]} as the labels. Choose with --labels-key.")
        return possible[0]
    if len(filled) == len(others) == 1 and filled[0].position == 0:
        return filled[0]
    if not named and (blank := [c for c in columns if c.named_as_label and c.kind == "empty"]):
        return blank[0]  # it may be filled further down, and else reading it says what is missing
    raise MahalError(
        f"{name}: cannot tell which column holds the labels, among {listed(named or filled)}.",
        f"Name it with --labels-key, or give a LABELS file. {SWAPPED}{OR_NO_LABELS}",
    )
