"""One column of a table: its name, its type, and what a sample of its values shows."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from mahalcli.arrays import Array
from mahalcli.errors import ChangedSchema, MahalError
from mahalcli.inputs.source import FEATURE_NAMES, LABEL_NAMES, Key
from mahalcli.inputs.tables.cells import Kind

INDEX_NAME = re.compile(r"|unnamed: ?\d+.*|__index_level_\d+__", re.IGNORECASE)
ID_NAME = re.compile(
    r"(?i:(.*[_ .-])?(id|ids|idx|index|uid|uuid)|row_?(id|nr|num|number)?|key|#|level_\d)"
    r"|.*[a-z](Id|ID)"
)
TIME_NAME = re.compile(r"(.*[_ .])?(date|day|time|timestamp|datetime|ts|at)", re.IGNORECASE)
RAREST_CATEGORY = 1 / 500  # the share of rows that a typical row's value has, at least
FEWEST_RECURRING = 4  # rows with that value. An order may well have three lines


def draws_for(start: int, rows: int) -> Array:
    """A seeded draw from 0 to 1 for each of these rows. The lowest make up a table's sample."""
    return np.random.default_rng(start).random(rows)


@dataclass(frozen=True, eq=False)
class Column:
    position: int
    name: str | None  # None in a table without a header
    kind: Kind
    sample: Array = field(default_factory=lambda: np.empty(0))  # of its values, if numbers
    width: int = 1  # of a list; 0 if none has been seen
    epsilon: float = 0.0
    path: tuple[str, ...] = ()  # through nested records, which `name` joins with dots
    stored_type: Any = None
    texts: tuple[str, ...] = ()  # of its values, if text
    is_index: bool = False  # by the file's own account
    is_coded: bool = False  # numbers that stand for categories: booleans, or a dictionary's
    value_names: tuple[str, ...] = ()  # what the file says that the codes 0, 1, ... stand for
    form: str = ""  # of its numbers
    time_form: str = ""  # of its times, if it holds any
    is_duration: bool = False  # or times of day, or another kind of time that is no date
    missing: tuple[str, ...] = ()  # the file's own words for a gap
    zone: str | None = None  # in which days begin, unless that is each time's own
    stored_as: str = ""  # its name among the parsed rows, unless that is the start of its path
    stored: Any = None  # the sample, row by row as it was parsed
    had_gaps: bool = False  # in a sample that it no longer holds
    total: int = 0  # rows in the whole input, roughly

    @property
    def for_reading(self) -> "Column":
        """Without its sample, which a worker need not be sent."""
        return replace(self, sample=np.empty(0), texts=(), stored=None, had_gaps=self.has_gaps)

    @property
    def has_gaps(self) -> bool:
        return self.stored is not None and np.isfinite(self.sample).sum() < len(self.stored)

    @cached_property
    def is_flag(self) -> bool:
        if self.kind != "number" or self.fractional or self.value_names:
            return False
        values = set(np.unique(self.sample).tolist())
        return values == {0, 1} or (
            self.is_coded and values < {0, 1} and "dict" not in str(self.stored_type)
        )

    def __str__(self) -> str:
        return f"'{self.name}'" if self.name else f"column {self.position}"

    @property
    def key(self) -> str:
        """What a flag or a schema calls it."""
        return self.name or str(self.position)

    @property
    def place(self) -> tuple[int, tuple[str, ...]]:
        return self.position, self.path

    @cached_property
    def fractional(self) -> bool:
        return bool((self.sample[np.isfinite(self.sample)] % 1).any())

    @cached_property
    def is_blank(self) -> bool:
        is_plain = self.kind in ("number", "text", "empty")
        return is_plain and not self.texts and bool(np.isnan(self.sample).all())

    @property
    def is_categorical(self) -> bool:
        return self.kind == "text" or self.is_coded

    @cached_property
    def is_mostly_distinct(self) -> bool:
        """A category's values recur, and those of an identifier or of free text mostly do not."""
        values = self.texts or self.sample.tolist()
        counts, rows = Counter(values), len(values)
        least = max(2, min(FEWEST_RECURRING, rows / 50), RAREST_CATEGORY * rows)
        return rows > 1 and 2 * sum(count for count in counts.values() if count >= least) < rows

    @property
    def is_prose(self) -> bool:
        spaced = sum(" " in text for text in self.texts)
        return 2 * spaced > len(self.texts) and not self.is_time

    @property
    def is_time(self) -> bool:
        return bool(self.time_form) or self.is_duration

    @cached_property
    def looks_like_index(self) -> bool:
        """Whole numbers that count the rows, in any order."""
        rows = len(self.sample)
        # A few small integers can count up by chance.
        if self.kind != "number" or self.fractional or rows < (3 if self.position == 0 else 10):
            return False
        values, counts = np.unique(self.sample, return_counts=True)
        span = values[-1] - values[0] + 1
        if len(values) == rows:
            return bool(
                0.7 * self.total <= span <= (1.05 if rows >= self.total else 1.3) * self.total
            )
        # An index restarts where frames were joined.
        return bool(span == len(values) >= 50 and values[0] <= 1 and (np.diff(counts) <= 0).all())

    @cached_property
    def is_distinct_integers(self) -> bool:
        """As ids are, but also incomes."""
        is_whole = self.kind == "number" and not self.fractional
        return is_whole and len(np.unique(self.sample)) == len(self.sample) >= 20

    @property
    def has_few_values(self) -> bool:
        """As classes have, where the name leaves it open whether these are classes."""
        is_plain = self.kind in ("number", "text") and not (self.is_blank or self.is_time)
        values = self.texts or self.sample.tolist()
        return is_plain and not self.fractional and 2 * len(set(values)) <= max(len(values), 2)

    @cached_property
    def named_as_label(self) -> bool:
        # A fractional `y` is a coordinate.
        name = (self.name or "").lower()
        return name in LABEL_NAMES and not (name == "y" and self.fractional)

    @cached_property
    def named_as_features(self) -> bool:
        parts = self.path or (self.name or "",)
        return any(part.lower() in (*FEATURE_NAMES, "vector") for part in parts)

    @cached_property
    def named_as_id(self) -> bool:
        if self.name is None:
            return False
        whole_id = ID_NAME.fullmatch(self.name) and not self.fractional and self.kind != "list"
        return self.is_index or bool(INDEX_NAME.fullmatch(self.name) or whole_id)


Wanted = dict[Key, list[Column]]  # one column each, except for the features


def not_numbers(name: str, column: Column) -> MahalError:
    return ChangedSchema(
        f"{name}: {column} holds no plain numbers.",
        "Convert it, or choose other columns with --features-key.",
        (column.key,),
    )
