"""The features and the labels, where neither a flag nor a model has named them."""

import re
from dataclasses import replace

from mahalcli.arrays import NARROWEST_VECTOR
from mahalcli.errors import MahalError, listed, warn
from mahalcli.inputs.arrays.shapes import SWAPPED
from mahalcli.inputs.options import Wanted
from mahalcli.inputs.partitions import IN_FOLDER
from mahalcli.inputs.source import OR_NO_LABELS
from mahalcli.inputs.tables.arrival import grows, is_new_each_day, is_part_of_date
from mahalcli.inputs.tables.column import MANY_FRACTIONS, Column
from mahalcli.inputs.tables.lookup import check_unique


def why_no_feature(column: Column, wanted: Wanted, time: Column | None = None) -> str | None:
    """The reason to leave out a column of a plain table, or None if it can be a feature."""
    if column.position < 0:
        return IN_FOLDER
    if column.kind == "time" or column.is_time_of_day:
        return "dates or times"
    if column.kind not in ("number", "text", "empty"):
        return f"holds {column.stored_type or 'lists'}, which is no number, text or time"
    if is_named_label(column, wanted):
        return "a label or target, by its name"
    # With a model's width to go by, a column of numbers counts even if it starts with gaps.
    if column.kind == "empty" or (column.is_blank and wanted.dim is None):
        return "has no values"
    is_code = column.kind == "text" or column.is_identifier
    if column.is_identifier and not (wanted.auto and column.has_few_values and column.recurs):
        return "an index" if column.counts_rows or column.is_index else "an identifier"
    if is_code and not column.recurs:
        return "free text"
    if is_code and not wanted.auto:
        return "text, which the textbook method takes only with --categories"
    # Every later day would be strange in these.
    if time and is_code and is_new_each_day(column, time):
        return "an identifier: each day has new values"
    if time and is_part_of_date(column, time):
        return "a part of the date"
    return "a clock: it only grows with time" if time and grows(column, time) else None


def is_named_label(column: Column, wanted: Wanted) -> bool:
    if not (wanted.auto and column.named_as_label):
        return column.named_as_label or _is_label_id(column)
    name = column.key.lower()  # both are also ordinary columns of a table
    return name != "category" and (name != "y" or column.has_few_values)


def _is_label_id(column: Column) -> bool:
    return bool(re.fullmatch("(label|class|target)_?(id|idx|index)", column.key, re.IGNORECASE))


def guess_features(
    name: str, columns: list[Column], wanted: Wanted, time: Column | None
) -> list[Column]:
    """The one list that is clearly an embedding, or else the plain columns."""
    plain = _plain_columns(columns, wanted, time)
    columns = [column for column in columns if not column.named_as_label]
    numbers = [column for column in plain if column.kind == "number"]
    # Beside categories, a list that is not plainly an embedding is just one of a table's columns.
    is_table = len(numbers) < len(plain) and not any(c.named_as_features for c in columns)
    lists = [c for c in columns if not is_table or (c.width >= NARROWEST_VECTOR and c.fractional)]
    if not wanted.categories and (embedding := _embedding(name, lists, numbers, wanted.dim)):
        return [embedding]
    for column in columns:
        is_named = column.named_as_features and len(column.key) > 1
        if is_named and column.kind == "empty" and wanted.dim not in (None, len(numbers)):
            return [replace(column, kind="list", width=0, stored_type=None)]  # all are missing
        if not is_table and column.kind == "nested":
            raise MahalError(
                f"{name}: {column} holds lists of lists, which look like features per token.",
                "Pool them to one vector per row, or choose other columns with --features-key.",
            )
        is_unread = is_named and column.kind in ("text", "empty") and column not in plain
        if is_unread or (not is_table and column.kind == "opaque"):
            raise MahalError(
                f"{name}: {column} may hold the features, but its cells are not lists of "
                "numbers such as [0.1, 0.2].",
                "Save it in that form, or choose other columns with --features-key.",
            )
    check_unique(name, plain)
    if {column.name for column in plain} == set(map(str, range(len(plain)))):
        plain.sort(key=lambda column: int(column.key))
    return plain


def _plain_columns(columns: list[Column], wanted: Wanted, time: Column | None) -> list[Column]:
    usable = [column for column in columns if why_no_feature(column, wanted, time) is None]
    # Values inside a record count where it is named as features, or where there are no others.
    inside = [c for c in usable if len(c.path) > 1 and c.named_as_features]
    guess = inside or [c for c in usable if len(c.path) == 1 or wanted.auto] or usable
    without_ids = [c for c in guess if not (c.is_whole and c.is_unique and len(c.counts) >= 20)]
    fractions = sum(column.fractional for column in guess)
    has_no_names = not any(column.name for column in guess)
    if 2 * fractions > len(guess) and (fractions >= MANY_FRACTIONS or has_no_names):
        guess = without_ids
    # The model's width, where it is known, settles whether a doubtful column is a feature.
    numbers = [c for c in columns if c.kind == "number" and not c.named_as_label]
    choices = guess, without_ids, [c for c in guess if c.name not in wanted.keep], numbers
    return next((some for some in choices if len(some) == wanted.dim), guess)


def _embedding(
    name: str, columns: list[Column], numbers: list[Column], dim: int | None
) -> Column | None:
    """The list column that holds the features, or None where they are in plain columns."""
    lists = [column for column in columns if column.kind == "list"]
    if not any(column.named_as_features for column in lists):
        is_hidden = any(c.named_as_features and c.kind in ("opaque", "nested") for c in columns)
        if is_hidden or len(numbers) == dim:
            return None
    # Beside other numbers, a list of whole numbers may be token ids, and a short one a box.
    fractions = [column for column in lists if column.fractional]
    shortest = min(NARROWEST_VECTOR, max((column.width for column in fractions), default=0))
    choices = (
        [c for c in lists if c.named_as_features and (c.width >= len(numbers) or not c.width)],
        [c for c in lists if dim and c.width in (dim, 0)],
        [c for c in fractions if c.width > 2 * len(numbers) and c.width >= shortest],
        [] if any(c.fractional for c in numbers) else fractions,
        [] if numbers else lists,
    )
    if found := next((choice for choice in choices if len(choice) == 1), None):
        return found[0]
    if lists:
        raise MahalError(
            f"{name}: cannot tell what holds the features, among {listed(lists + numbers)}.",
            "Name the list or the columns with --features-key.",
        )
    return None


def warn_of_guesses(name: str, features: list[Column], wanted: Wanted) -> None:
    """Warns of a feature that may be an id or a label, which the textbook method cannot take."""
    kept = [c for c in features if c.name in wanted.keep and c.kind == "number"]
    if kept and not wanted.columns:
        warn(f"{name}: took {listed(kept)} as features too. Choose them with --features-key.")
    whole = [column for column in features if column.is_whole]
    # A constant column is most likely a dead unit, unless it stands where labels do.
    odd = [c for c in whole if len(c.counts) > 1 or c in (features[0], features[-1])]
    if odd and wanted.dim is None and 2 * len(whole) < len(features):
        warn(
            f"{name}: took {listed(odd)}, of whole numbers, as features. If that is an id or a "
            "label, choose the feature columns with --features-key."
        )


def named_labels(columns: list[Column]) -> list[Column]:
    """The file's own columns come before its folders. A folder y=2026 is a year."""
    named = [c for c in columns if c.named_as_label] or list(filter(_is_label_id, columns))
    own = [column for column in named if column.position >= 0]
    return own or [c for c in named if not (c.key == "y" and (c.filled > 1900).any())]


def guess_label(name: str, columns: list[Column], is_whole_file: bool = False) -> Column:
    """Chooses the labels among the columns that are no features, where there must be some."""
    filled = [column for column in columns if column.kind not in ("empty", "other")] or columns
    if len(named := named_labels(filled) or named_labels(columns)) == 1:
        return named[0]
    own = [column for column in filled if column.position >= 0]
    possible = [c for c in own if not (c.kind == "list" or c.fractional or c.is_identifier)]
    possible = own if is_whole_file and len(own) == 1 else possible
    if not named and len(possible) == 1:
        if len(own) > 1 or possible[0].position > 0:
            warn(f"{name}: took {possible[0]} as the labels. Choose with --labels-key.")
        return possible[0]
    raise MahalError(
        f"{name}: cannot tell which column holds the labels, among {listed(named or filled)}.",
        f"Name it with --labels-key, or give a LABELS file. {SWAPPED}{OR_NO_LABELS}",
    )
