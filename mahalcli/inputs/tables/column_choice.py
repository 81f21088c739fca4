"""Choosing the features and the labels among a table's columns, from its first rows."""

import re
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import pairwise

import numpy as np

from mahalcli.errors import MahalError, listed, warn
from mahalcli.inputs.arrays.shapes import SWAPPED
from mahalcli.inputs.source import OR_NO_LABELS, Request
from mahalcli.inputs.tables.column import Column

LABEL_ID_NAME = re.compile(r"(label|class|target|category)_?(id|idx|index)", re.IGNORECASE)
TOKENS_NAME = re.compile(r"(.*_)?(ids|mask|tokens)", re.IGNORECASE)
SHORT_LIST = 16  # a narrower list beside a wider one may be a box or a position


def choose(
    name: str, columns: list[Column], request: Request, by_name_only: bool = False
) -> tuple[list[Column], Column | None]:
    """The feature columns in the model's order, and the label column if one is wanted.

    `by_name_only` guesses nothing from the numbers: a caller has put them there on purpose.
    """
    label = find(columns, request.labels_key) if request.labels_key is not None else None
    if request.needs_labels and request.labels_key is not None and label is None:
        raise _no_such_column(name, columns, request.labels_key, "--labels-key")
    ids = find(columns, request.ids_key) if request.ids_key is not None else None
    others = [column for column in columns if column is not label and column is not ids]
    if request.features_key is not None:
        features = _by_key(name, others, request.features_key)
    else:
        features = _by_model_names(name, others, request.columns) or _by_content(
            name, others, request, by_name_only
        )
        if label is None and not by_name_only:
            features = _without_unnamed_label(features, columns, request)
        if not by_name_only:
            _warn_of_guesses(name, features, request)
    used = {(column.position, column.path) for column in features}
    unused = [
        column
        for column in others
        if (column.position, column.path) not in used and column.kind != "other"
    ]
    if request.needs_labels and label is None and unused:
        label = choose_label(name, unused, None)
    named = [column for column in unused if column.named_as_label]
    if request.likes_labels and label is None and len(named) == 1:
        label = named[0]
    if request.features_key is None:
        _warn_of_left_out(name, [c for c in unused if c is not label], features[0], request)
    return features, label if request.needs_labels or request.likes_labels else None


def _warn_of_left_out(name: str, unused: list[Column], first: Column, request: Request) -> None:
    unused = [c for c in unused if (c.kind != "empty" or c.name) and c.name not in request.keep]
    if first.kind == "list":  # an embedding column leaves no doubt, unless there is another
        unused = [c for c in unused if c.kind in ("list", "opaque") and not first.named_as_features]
    if [(c.position, c.name, c.kind) for c in unused] == [(0, None, "text")]:
        return  # the word before its vector
    if request.dim is not None:  # labels and ids beside rows to score are no surprise
        unused = [c for c in unused if not (c.named_as_label or c.named_as_id)]
    if unused:
        warn(
            f"{name}: left out as an index, id, label, text or empty: {listed(unused)}. "
            "Choose the feature columns with --features-key."
        )


def _warn_of_guesses(name: str, features: list[Column], request: Request) -> None:
    if request.columns and features[0].name is None and features[0].kind != "list":
        warn(f"{name}: has no header, so its columns were matched to the model's by position.")
    kept = [c for c in features if c.name in request.keep and c.kind == "number"]
    if kept and not request.columns:
        warn(f"{name}: took {listed(kept)} as features too. Choose them with --features-key.")
    whole = [column for column in features if not column.fractional]
    # A constant column is most likely a dead unit, unless it stands where labels do.
    odd = [c for c in whole if len(set(c.sample)) > 1 or c in (features[0], features[-1])]
    if odd and request.dim is None and 2 * len(whole) < len(features):
        warn(
            f"{name}: took {listed(odd)}, of whole numbers, as features. If that is an id or a "
            "label, choose the feature columns with --features-key."
        )


def choose_label(name: str, columns: list[Column], key: str | None) -> Column:
    if key is not None:
        return require_column(name, columns, key, "--labels-key")
    filled = [column for column in columns if column.kind not in ("empty", "other")] or columns
    ids = _id_columns(filled)
    named = [column for column in filled if column.named_as_label]
    named = named or [column for column in filled if LABEL_ID_NAME.fullmatch(column.name or "")]
    possible = [c for c in filled if c not in ids and c.kind != "list" and not c.fractional]
    if len(named) == 1:
        return named[0]
    if not named and len(possible) == 1:
        if len(filled) > 1 or possible[0].position > 0:
            warn(f"{name}: took {possible[0]} as the labels. Choose with --labels-key.")
        return possible[0]
    if len(filled) == 1 and filled[0].position == 0 and not ids:
        return filled[0]
    if not named and (blank := [c for c in columns if c.named_as_label and c.kind == "empty"]):
        return blank[0]  # it may be filled further down, and else reading it says what is missing
    raise MahalError(
        f"{name}: cannot tell which column holds the labels, among {listed(named or filled)}.",
        f"Name it with --labels-key, or give a LABELS file. {SWAPPED}{OR_NO_LABELS}",
    )


def find(columns: list[Column], key: str) -> Column | None:
    """By name, by position from 0, or else by the one name or nested key that is it in any case."""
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
    return MahalError(
        f"{name}: has no column '{key}'. It has {listed(columns, 20)}.",
        f"Name one of them with {flag}.",
    )


def _by_key(name: str, columns: list[Column], key: str) -> list[Column]:
    """A name, or a comma-separated list of names, patterns (f*) and positions (1-768)."""
    chosen = []
    for part in [key] if find(columns, key) else map(str.strip, key.split(",")):
        if column := find(columns, part):
            inside = [c for c in columns if c.path[:-1] == column.path and c.kind == "number"]
            matches = inside if column.kind == "other" and inside else [column]
        elif span := re.fullmatch(r"([0-9]+)-([0-9]+)", part):
            matches = [c for c in columns if int(span[1]) <= c.position <= int(span[2])]
        else:
            matches = [c for c in columns if c.name and fnmatchcase(c.name, part)]
        if not matches:
            raise _no_such_column(name, columns, part, "--features-key")
        chosen += matches
    return list(dict.fromkeys(chosen))


def _by_model_names(
    name: str, columns: list[Column], wanted: tuple[str, ...] | None
) -> list[Column]:
    """Empty where either side has no names to match."""
    by_name = {column.name: column for column in columns}
    if wanted is None or None in by_name:
        return []
    folded = {str(key).lower(): column for key, column in by_name.items()}
    if len(folded) == len(by_name) and len({key.lower() for key in wanted}) == len(wanted):
        by_name |= {key: folded[key.lower()] for key in wanted if key.lower() in folded}
    missing = [key for key in wanted if key not in by_name]
    if missing and any(column.kind == "list" for column in columns):
        return []
    if not missing:
        names = set(wanted)
        _check_unique(name, [column for column in columns if column.name in names])
        return [by_name[key] for key in wanted]
    if len(missing) == len(wanted) and "0" in by_name:  # pandas' default header names nothing
        return []
    raise MahalError(
        f"{name}: lacks the feature columns {listed(repr(key) for key in missing)}.",
        "Rename its columns, or list them in the model's order with --features-key.",
    )


def _check_unique(name: str, columns: list[Column]) -> None:
    names = sorted(column.name for column in columns if column.name)
    if twice := [key for key, following in pairwise(names) if key == following]:
        raise MahalError(f"{name}: two columns are named '{twice[0]}'.", "Rename one of them.")


def _by_content(
    name: str, columns: list[Column], request: Request, by_name_only: bool
) -> list[Column]:
    candidates = [column for column in columns if not column.named_as_label]
    numbers = _plain_numbers(candidates, request, by_name_only)
    if embedding := _embedding(name, candidates, numbers, request.dim):
        return [embedding]
    for column in candidates:
        is_named = column.named_as_features and len(column.name or "") > 1
        if is_named and column.kind == "empty" and request.dim not in (None, len(numbers)):
            return [replace(column, kind="list", width=0, stored_type=None)]  # all are missing
        if column.kind == "nested":
            raise MahalError(
                f"{name}: {column} holds lists of lists, which look like features per token.",
                "Pool them to one vector per row, or choose other columns with --features-key.",
            )
        if column.kind == "opaque" or (is_named and column.kind in ("text", "empty")):
            raise MahalError(
                f"{name}: {column} may hold the features, but its first rows are not lists of "
                "numbers such as [0.1, 0.2].",
                "Save it in that form, or choose other columns with --features-key.",
            )
    if not numbers:
        raise MahalError(f"{name}: has no columns of numbers to use as features.", SWAPPED)
    _check_unique(name, numbers)
    if {column.name for column in numbers} == set(map(str, range(len(numbers)))):
        numbers.sort(key=lambda column: int(column.name or 0))
    return numbers


def _plain_numbers(columns: list[Column], request: Request, by_name_only: bool) -> list[Column]:
    """The numeric columns without the ids. The model's width, if known, settles a guess."""
    numbers = [column for column in columns if column.kind == "number"]
    # Numbers inside a record count where it is named as features, or where there are no others.
    numbers = (
        (
            [c for c in numbers if len(c.path) > 1 and c.named_as_features]
            or [c for c in numbers if len(c.path) <= 1 and not c.named_as_id]
            or [c for c in numbers if not c.named_as_id]
        )
        if not by_name_only or len(numbers) != request.dim
        else numbers
    )
    ids = set() if by_name_only else _id_columns(columns)
    guess = [column for column in numbers if column not in ids]
    unkept = [[c for c in some if c.name not in request.keep] for some in (guess, numbers)]
    return next((some for some in (guess, *unkept, numbers) if len(some) == request.dim), guess)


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
    tokens = [c for c in lists if TOKENS_NAME.fullmatch(c.name or "") and not c.fractional]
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


def _id_columns(columns: list[Column]) -> set[Column]:
    """Those named as ids, those that count up, and the odd column of all-different integers."""
    ids = {column for column in columns if column.named_as_id}
    numbers = [column for column in columns if column.kind == "number" and column not in ids]
    whole = [column for column in numbers if not column.fractional]
    for column in whole:
        # A few small integers can count up by chance, so ask for more than three elsewhere.
        enough = len(column.sample) >= (3 if column.position == 0 else 10)
        # An index starts again where frames were joined.
        if enough and len(columns) > 1 and np.mean(np.diff(column.sample) == 1) > 0.95:
            ids.add(column)
    distinct = [c for c in whole if len(np.unique(c.sample)) == len(c.sample) >= 20]
    if 2 * len(distinct) < len(numbers):
        ids.update(distinct)
    return ids


def _without_unnamed_label(
    features: list[Column], columns: list[Column], request: Request
) -> list[Column]:
    """Set aside a first or last column of whole numbers, where labels are needed or too many."""
    needed = request.needs_labels and not any(column.named_as_label for column in columns)
    if len(features) < 2 or not (needed or request.dim == len(features) - 1):
        return features
    whole = [column for column in (features[0], features[-1]) if not column.fractional]
    return [c for c in features if c is not whole[0]] if len(whole) == 1 else features


def feature_names(features: list[Column]) -> tuple[str, ...] | None:
    """None where the columns have no names of their own."""
    names = tuple(column.name or "" for column in features)
    unnamed = not all(names) or names == tuple(map(str, range(len(names))))
    return None if unnamed or any(column.kind == "list" for column in features) else names
