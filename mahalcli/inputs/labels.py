"""From labels as they are stored to classes: which occur, and what each is called."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np

from mahalcli.arrays import MAX_CLASSES, Array
from mahalcli.errors import MahalError, counted, listed, warn
from mahalcli.inputs.arrays.shapes import SWAPPED
from mahalcli.inputs.dataset import Chunk, Dataset, Shard, unequal
from mahalcli.inputs.source import OR_NO_LABELS, Role
from mahalcli.text import as_text

Label = int | str  # bool is an int
LEFT_OUT = -1  # the class index of a row that is ignored or has no label

# Strict, since 007, +1 and 1e2 are names that must print as they were given.
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]*)?([eE][-+][0-9]{1,2})?")
_MISSING = ("nan", "na", "n/a", "#n/a", "null", "none", "<na>")
_BLOCK = 2**16


@dataclass(frozen=True, eq=False)
class Labelling:
    classes: Array  # sorted
    indices: dict[Any, int]  # from a stored value to its class
    rows: int | None  # that have a class
    counts: Array | None = None  # of each class
    by_features: Callable[[Array], Array] | None = None  # for clusters, in place of stored labels
    by_row: dict[int, int] | None = None  # the classes of the only rows that take part

    def of(self, chunk: Chunk) -> Array:
        """Each row's class index, or LEFT_OUT."""
        if self.by_row is not None:
            return np.array([self.by_row.get(row, LEFT_OUT) for row in chunk.numbers.tolist()], int)
        if self.by_features:
            return self.by_features(chunk.features)
        if (stored := chunk.others.get(Role.LABELS)) is None:
            return np.zeros(len(chunk.features), np.intp)
        if stored.dtype.kind in "UO":
            return self._lookup(stored)
        if stored.dtype.kind in "iu":
            low, high = int(stored.min()), int(stored.max())
            if low >= 0 and high < len(stored):  # the usual case needs no sorting
                return self._lookup(np.arange(high + 1)).take(stored.astype(np.intp))
        values = np.unique(stored)
        return np.asarray(self._lookup(values)[np.searchsorted(values, stored)])

    def _lookup(self, values: Array) -> Array:
        return np.array([self.indices.get(value, LEFT_OUT) for value in values.tolist()], np.intp)


def one_class(data: Dataset) -> Labelling:
    return Labelling(np.array([0]), {}, data.rows)


def _blocks(shard: Shard) -> Iterator[Array]:
    assert shard.labels is not None
    cursor = shard.labels.cursor(_BLOCK, shard.labels_offset or 0)
    left = None if shard.labels_offset is None else shard.features.rows
    while len(block := cursor.take(_BLOCK if left is None else min(left, _BLOCK))):
        yield block
        left = None if left is None else left - len(block)


def _values(block: Array) -> list[Any]:
    """Lists the labels with None for NaN, which equals nothing and so cannot be counted."""
    return [None if value != value else value for value in block.tolist()]


def survey(shard: Shard) -> Counter[Any]:
    """How often each stored value occurs in a shard's labels."""
    if shard.labels is None and shard.features.rows == 0:
        return Counter()
    if shard.labels is None:
        raise MahalError(
            f"{shard.features.name}: holds no labels.",
            f"Give a LABELS file after it, or name their column with --labels-key.{OR_NO_LABELS}",
        )
    seen: Counter[Any] = Counter()
    for block in _blocks(shard):
        if block.dtype.kind in "UO":
            seen.update(block.tolist())
        else:
            values, counts = np.unique(block, return_counts=True)
            seen.update(dict(zip(_values(values), counts.tolist(), strict=True)))
        check_class_limit(shard.labels.name, len(seen))
    if shard.features.rows not in (None, seen.total()):
        raise unequal(shard.features.name, shard.features.rows or 0, shard.labels, seen.total())
    return seen


def check_class_limit(name: str, classes: int) -> None:
    if classes > MAX_CLASSES:
        raise MahalError(
            f"{name}: over {MAX_CLASSES:,} distinct labels, which is the limit on classes.",
            f"Check that these are classes and not ids or measurements.{OR_NO_LABELS}",
        )


def find_classes(
    data: Dataset, surveys: list[Counter[Any]], ignore: Iterable[Label], drop_invalid: bool
) -> Labelling:
    seen: Counter[Any] = Counter()
    for counts in surveys:
        seen.update(counts)
    filled = [shard for shard in data.shards if shard.features.rows != 0]
    sources = [shard.labels for shard in filled if shard.labels]
    name = sources[0].name
    ignored = _ignored(name, seen, ignore)
    values = [value for value in seen if value not in ignored]
    meanings = _meanings(values, any(source.from_text for source in sources))

    if fractional := [value for value in values if isinstance(meanings[value], float)]:
        raise MahalError(
            f"{_where(data, fractional)} has the fractional label {fractional[0]}.",
            f"Labels are classes: whole numbers or text. {SWAPPED}",
        )
    if missing := [value for value in values if meanings[value] is None]:
        if not drop_invalid:
            raise MahalError(
                f"{_where(data, missing)} has a missing label.",
                "Fill it in, or leave such rows out with --drop-invalid.",
            )
        warn(f"{name}: dropped {counted(sum(seen[v] for v in missing), 'row')} with no label.")

    known = [value for value in values if meanings[value] is not None]
    classes, positions = sorted_classes([meanings[value] for value in known])
    check_class_limit(name, len(classes))
    _warn_of_slips(name, [str(label) for label in classes.tolist()])
    indices = dict(zip(known, positions.tolist(), strict=True))
    sizes = np.bincount(positions, [seen[value] for value in known], len(classes)).astype(int)
    return Labelling(classes, indices, int(sizes.sum()), sizes)


def _warn_of_slips(name: str, labels: list[str]) -> None:
    alike: dict[str, list[str]] = {}
    for label in labels:
        if label != "none" and label.lower() in ("-1", *_MISSING):
            warn(
                f"{name}: the label {label} is a class like any other. If it means "
                f"'unlabelled', pass --ignore-label {label}."
            )
        plain = unicodedata.normalize("NFKC", label).casefold().strip().rstrip(".")
        alike.setdefault(plain, []).append(ascii(label))
    if groups := [" and ".join(group) for group in alike.values() if len(group) > 1]:
        warn(f"{name}: these labels look alike, but are separate classes: {listed(groups, 3)}.")


def sorted_classes(labels: list[Any]) -> tuple[Array, Array]:
    """The distinct labels in order, and each label's place. One text label makes all text."""
    if any(isinstance(label, str) or not -(2**63) <= label < 2**63 for label in labels):
        labels = [str(label) for label in labels]
    classes, positions = np.unique(np.array(labels), return_inverse=True)
    return classes, positions


def _as_number(value: Any) -> int | float | None:
    """An int where the value is whole, and None where it is no finite number."""
    if isinstance(value, str):
        value = Decimal(value) if _NUMBER.fullmatch(value) else None
    if value is None or isinstance(value, int):
        return value
    if abs(value) == float("inf"):
        return None
    return int(value) if value == int(value) else float(value)


def _meanings(values: list[Any], from_text: bool) -> dict[Any, Any]:
    """Each stored value's label; None where it is missing, and a float where fractional."""
    texts = [value for value in values if isinstance(value, str) and value]
    spelled = [text for text in texts if text.lower() not in _MISSING]
    # Among words, 'none' is a class. Among numbers, it is a gap.
    numbers = from_text and bool(spelled) and all(map(_NUMBER.fullmatch, spelled))
    return {
        value: (value or None) if isinstance(value, str) and not numbers else _as_number(value)
        for value in values
    }


def label_among(classes: Array, value: Any) -> Any:
    """A stored or typed value as a label of the kind that these classes are. None for a gap."""
    known = {str(label).lower(): label for label in classes.tolist()}
    if classes.dtype.kind == "U" or value is None or value != value:
        return (as_text(value) or None) if value == value else None
    return known.get(str(value).lower(), _meanings([value], True)[value])


def _ignored(name: str, seen: Counter[Any], ignore: Iterable[Label]) -> set[Any]:
    ignored = set()
    for label in map(str, ignore):
        number = _as_number(label)
        matches = {
            value
            for value in seen
            if str("nan" if value is None else value) == label
            or (number is not None and _as_number(value) == number)
        }
        if not matches:
            warn(f"{name}: no row has the label '{label}' given to --ignore-label.")
        ignored |= matches
    return ignored


def _where(data: Dataset, values: list[Any]) -> str:
    """The first row with one of these values. Only errors pay for this second look."""
    for shard in (shard for shard in data.shards if shard.labels):
        stored = (value for block in _blocks(shard) for value in _values(block))
        row = next((row for row, value in enumerate(stored) if value == values[0]), None)
        if row is not None and shard.labels:
            return f"{shard.labels.name}: row {row + (shard.labels_offset or 0)}"
    return f"{data.name}: a row"


def positions_in(classes: Array, others: Array) -> Array:
    """Finds each of `others` in `classes`, or gives LEFT_OUT. 3 and "3" are the same label."""
    position: dict[Any, int] = {label: index for index, label in enumerate(classes.tolist())}
    position |= {str(label): index for label, index in position.items()}
    found = [position.get(label, position.get(str(label), LEFT_OUT)) for label in others.tolist()]
    return np.array([*found, LEFT_OUT])  # so that LEFT_OUT, as an index, finds itself
