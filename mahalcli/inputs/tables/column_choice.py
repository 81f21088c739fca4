"""Choosing the features and the labels among a table's columns, from its first rows."""

import re
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import pairwise
from typing import Literal

import numpy as np

from mahalcli.arrays import Array
from mahalcli.errors import MahalError, listed, warn
from mahalcli.inputs.arrays.shapes import SWAPPED
from mahalcli.inputs.source import FEATURE_NAMES, LABEL_NAMES, Request

INDEX_NAME = re.compile(r"|unnamed: ?\d+.*|__index_level_\d+__", re.IGNORECASE)
ID_NAME = re.compile(
    r"(?i:(.*[_ .-])?(id|ids|idx|index|uid|uuid)|row_?(id|nr|num|number)?|key|#|level_\d)"
    r"|.*[a-z](Id|ID)"
)
LABEL_ID_NAME = re.compile(r"(label|class|target|category)_?(id|idx|index)", re.IGNORECASE)

Kind = Literal["number", "list", "nested", "text", "empty"]


@dataclass(frozen=True, eq=False)
class Column:
    position: int
    name: str | None  # None in a table without a header
    kind: Kind
    sample: Array = field(default_factory=lambda: np.empty(0))  # its first values, if numbers
    width: int = 1  # of a list
    epsilon: float = 0.0
    is_index: bool = False  # by the file's own account

    def __str__(self) -> str:
        return f"'{self.name}'" if self.name else f"column {self.position}"

    @property
    def fractional(self) -> bool:
        return bool((self.sample[np.isfinite(self.sample)] % 1).any())

    @property
    def named_as_label(self) -> bool:
        # A fractional `y` is a coordinate.
        name = (self.name or "").lower()
        return name in LABEL_NAMES and not (name == "y" and self.fractional)

    @property
    def named_as_id(self) -> bool:
        if self.name is None:
            return False
        whole_id = ID_NAME.fullmatch(self.name) and not self.fractional and self.kind != "list"
        return self.is_index or bool(INDEX_NAME.fullmatch(self.name) or whole_id)


def choose(
    name: str, columns: list[Column], request: Request
) -> tuple[list[Column], Column | None]:
    """The feature columns in the model's order, and the label column if one is needed."""
    label = find(columns, request.labels_key) if request.labels_key is not None else None
    if request.needs_labels and request.labels_key is not None and label is None:
        raise _no_such_column(name, columns, request.labels_key, "--labels-key")
    others = [column for column in columns if column is not label]
    if request.features_key is not None:
        features = _by_key(name, others, request.features_key)
    else:
        features = _by_model_names(name, others, request.columns) or _by_content(name, others)
        if label is None:
            features = _without_unnamed_label(features, columns, request)
        _warn_of_guesses(name, features, request)
    used = set(features)
    unused = [column for column in others if column not in used]
    if request.needs_labels and label is None and unused:
        label = choose_label(name, unused, None)
    named = [column for column in unused if column.named_as_label]
    if request.likes_labels and label is None and len(named) == 1:
        label = named[0]
    unexpected = [c for c in unused if c is not label and (c.kind != "empty" or c.name)]
    if request.dim is not None:  # labels and ids beside rows to score are no surprise
        unexpected = [c for c in unexpected if not (c.named_as_label or c.named_as_id)]
    if unexpected and request.features_key is None:
        warn(
            f"{name}: left out as an index, id, label, text or empty: {listed(unexpected)}. "
            "Choose the feature columns with --features-key."
        )
    return features, label if request.needs_labels or request.likes_labels else None


def _warn_of_guesses(name: str, features: list[Column], request: Request) -> None:
    if request.columns and features[0].name is None and features[0].kind != "list":
        warn(f"{name}: has no header, so its columns were matched to the model's by position.")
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
        if (column := find(columns, key)) is None:
            raise _no_such_column(name, columns, key, "--labels-key")
        return column
    filled = [column for column in columns if column.kind != "empty"] or columns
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
    raise MahalError(
        f"{name}: cannot tell which column holds the labels, among {listed(named or filled)}.",
        f"Name it with --labels-key, give a LABELS file, or pass --no-labels. {SWAPPED}",
    )


def find(columns: list[Column], key: str) -> Column | None:
    """By name, or else by position from 0."""
    named = [column for column in columns if column.name == key]
    return next(iter(named or [c for c in columns if str(c.position) == key]), None)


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
            matches = [column]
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
    if wanted is None or None in by_name or any(column.kind == "list" for column in columns):
        return []
    missing = [key for key in wanted if key not in by_name]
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


def _by_content(name: str, columns: list[Column]) -> list[Column]:
    candidates = [column for column in columns if not column.named_as_label]
    if lists := [column for column in candidates if column.kind == "list"]:
        usual = [column for column in lists if (column.name or "").lower() in FEATURE_NAMES]
        # Beside columns of fractions, a list of whole numbers may be token ids or a box.
        rivals = [column for column in candidates if column.kind == "number" and column.fractional]
        fractional = [column for column in lists if column.fractional]
        for choice in (usual, fractional, lists if len(rivals) < 2 else []):
            if len(choice) == 1:
                return choice
        raise MahalError(
            f"{name}: cannot tell what holds the features, among {listed(lists + rivals)}.",
            "Name the list or the columns with --features-key.",
        )
    if nested := [column for column in candidates if column.kind == "nested"]:
        raise MahalError(
            f"{name}: {nested[0]} holds lists of lists, which look like features per token.",
            "Pool them to one vector per row, or choose other columns with --features-key.",
        )
    ids = _id_columns(candidates)
    features = [column for column in candidates if column.kind == "number" and column not in ids]
    if not features:
        raise MahalError(f"{name}: has no columns of numbers to use as features.", SWAPPED)
    _check_unique(name, features)
    if {column.name for column in features} == set(map(str, range(len(features)))):
        features.sort(key=lambda column: int(column.name or 0))
    return features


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
