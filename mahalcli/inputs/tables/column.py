"""One column of a table: its name, its type, and what a sample of its values shows."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from mahalcli.arrays import Array
from mahalcli.inputs.source import FEATURE_NAMES, LABEL_NAMES
from mahalcli.inputs.tables.cells import Kind
from mahalcli.inputs.tables.numbers import EITHER
from mahalcli.inputs.tables.times import CLOCK

INDEX_NAME = re.compile(r"|unnamed: ?\d+.*|__index_level_\d+__|level_\d|#", re.IGNORECASE)
ID_WORDS = "id", "ids", "uid", "uuid", "key", "rowid"
RAREST_CATEGORY = 1 / 500  # the share of rows that a typical row's value has, at least
FEWEST_RECURRING = 4  # rows with that value. An order may well have three lines
BOOLEAN = "boolean"  # the form of numbers that are stored as true and false
MANY_FRACTIONS = 32  # columns, from which a table is rather an embedding


def words_of(name: str) -> list[str]:
    """Both order_date and orderDate are "order" and "date"."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", name)]


def is_named(name: str | None, *last_words: str) -> bool:
    return any(word in last_words for word in words_of(name or "")[-1:])


@dataclass(frozen=True, eq=False)
class Column:
    position: int  # -1 for one that the file's path holds
    name: str | None  # None in a table without a header
    path: tuple[str, ...]  # its name among the batches' columns, and then through nested records
    kind: Kind
    form: str = ""  # of its numbers, times or codes
    width: int = 1  # of a list; 0 if none has been seen
    epsilon: float = 0.0
    stored_type: Any = None
    is_written: bool = False  # as text, so that digits are numbers
    is_index: bool = False  # by the file's own account
    is_coded: bool = False  # numbers that stand for categories: booleans, or a dictionary's
    value_names: tuple[str, ...] = ()  # what the file says that the codes 0, 1, ... stand for
    missing: tuple[str, ...] = ()  # the file's own words for a gap
    zone: str = ""  # in which its days begin. Without one, each time's own clock counts
    own_zone: str = ""  # that its latest times carry
    # The sample. Numbers, seconds or a number for each distinct text, with NaN for a gap.
    sample: Array = field(default_factory=lambda: np.empty(0))
    texts: tuple[str, ...] = ()  # some of the sample's
    total: int = 0  # rows in the whole input, roughly

    def __str__(self) -> str:
        return f"'{self.name}'" if self.name else f"column {self.position}"

    @property
    def key(self) -> str:
        """What a flag or a schema calls it."""
        return self.name or str(self.position)

    @property
    def without_sample(self) -> "Column":
        return replace(self, sample=np.empty(0), texts=())

    @cached_property
    def filled(self) -> Array:
        return np.asarray(self.sample[np.isfinite(self.sample)])

    @cached_property
    def counts(self) -> Array:
        """How often each distinct value was sampled, in the order of the values."""
        return np.unique(self.filled, return_counts=True)[1]

    @cached_property
    def fractional(self) -> bool:
        is_unsettled = self.kind == "number" and self.form.startswith(EITHER)
        return is_unsettled or (self.kind in ("number", "list") and bool((self.filled % 1).any()))

    @property
    def is_whole(self) -> bool:
        return self.kind == "number" and not self.fractional

    @property
    def is_blank(self) -> bool:
        return self.kind in ("number", "text", "empty") and not (self.filled.size or self.form)

    @property
    def is_flag(self) -> bool:
        is_binary = self.is_whole and np.isin(self.filled, (0, 1)).all() and not self.value_names
        return bool(is_binary and (len(self.counts) == 2 or self.form == BOOLEAN))

    @property
    def is_unique(self) -> bool:
        return len(self.counts) == len(self.filled) > 1

    @property
    def recurs(self) -> bool:
        """A category's values do, and those of an identifier or of free text mostly do not."""
        rows = len(self.filled)
        least = max(2, min(FEWEST_RECURRING, rows / 50), RAREST_CATEGORY * rows)
        return rows < 2 or bool(2 * self.counts[self.counts >= least].sum() >= rows)

    @property
    def is_prose(self) -> bool:
        return 2 * sum(" " in text for text in self.texts) > len(self.texts)

    @property
    def is_time_of_day(self) -> bool:
        """Whether it holds times that fall on no day, such as 09:30, a duration or 2026-Q1."""
        return 2 * sum(bool(CLOCK.fullmatch(text)) for text in self.texts) > len(self.texts)

    @cached_property
    def counts_rows(self) -> bool:
        """Whole numbers that count the rows, in any order."""
        rows = len(self.filled)
        # A few small integers can count up by chance.
        if not self.is_whole or rows < (3 if self.position == 0 else 10):
            return False
        span = np.ptp(self.filled) + 1
        if self.is_unique:
            return bool(0.7 <= span / max(self.total, 1) <= (1.05 if rows >= self.total else 1.3))
        # An index restarts where frames were joined.
        is_dense = span == len(self.counts) >= 50 and self.filled.min() <= 1
        return bool(is_dense and (np.diff(self.counts) <= 0).all())

    @cached_property
    def is_identifier(self) -> bool:
        """Whole numbers may name things or measure them. Only there does the name decide."""
        if self.is_index or (self.name is not None and INDEX_NAME.fullmatch(self.name)):
            return True
        if self.kind == "text":
            return not (self.recurs or self.is_prose or self.is_time_of_day)
        words = (*ID_WORDS, "index", "idx", "row") if self.is_unique else ID_WORDS
        return self.counts_rows or (self.is_whole and is_named(self.name, *words))

    @property
    def has_few_values(self) -> bool:
        """Whether its values are few and plain, as those of classes are."""
        is_plain = (self.is_whole or self.kind == "text") and not self.is_blank
        return is_plain and 2 * len(self.counts) <= max(len(self.filled), 2)

    @property
    def named_as_label(self) -> bool:
        name = (self.name or "").lower()
        return name in LABEL_NAMES and not (name == "y" and self.fractional)  # a coordinate

    @property
    def named_as_features(self) -> bool:
        parts = (self.name or "").lower().split(".")
        return any(part in (*FEATURE_NAMES, "vector") for part in parts)
