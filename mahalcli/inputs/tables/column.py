"""One column of a table: its name, its type, and what its first values show."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from mahalcli.arrays import Array
from mahalcli.inputs.source import FEATURE_NAMES, LABEL_NAMES
from mahalcli.inputs.tables import cells
from mahalcli.inputs.tables.cells import BOOLEANS, MINUS, NUMBER, Kind

SAMPLE_ROWS = 200
INDEX_NAME = re.compile(r"|unnamed: ?\d+.*|__index_level_\d+__", re.IGNORECASE)
ID_NAME = re.compile(
    r"(?i:(.*[_ .-])?(id|ids|idx|index|uid|uuid)|row_?(id|nr|num|number)?|key|#|level_\d)"
    r"|.*[a-z](Id|ID)"
)
TIME_NAME = re.compile(r"(.*[_ .])?(date|day|time|timestamp|datetime|ts|at)", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Column:
    position: int
    name: str | None  # None in a table without a header
    kind: Kind
    sample: Array = field(default_factory=lambda: np.empty(0))  # its first values, if numbers
    width: int = 1  # of a list; 0 if none has been seen
    epsilon: float = 0.0
    path: tuple[str, ...] = ()  # through nested records, which `name` joins with dots
    stored_type: Any = None
    texts: tuple[str, ...] = ()  # its first values, if text
    is_index: bool = False  # by the file's own account
    is_coded: bool = False  # numbers that stand for categories: booleans, or a dictionary's
    value_names: tuple[str, ...] = ()  # what the file says that the codes 0, 1, ... stand for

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
        """A category's values repeat, and those of an identifier or of free text mostly do not."""
        values = self.texts or self.sample.tolist()
        return 2 * len(set(values)) > len(values) > 1

    @property
    def is_prose(self) -> bool:
        spaced = sum(" " in text for text in self.texts)
        return 2 * spaced > len(self.texts) and not self.is_time

    @cached_property
    def is_time(self) -> bool:
        if self.kind == "number":  # counted from 1970, or written as 20260304
            is_large = TIME_NAME.fullmatch(self.key) and not (self.sample < 10**7).any()
            return bool(is_large) and not self.is_blank
        if str(self.stored_type).startswith(("date", "time", "duration")):
            return True
        some = self.texts[:20]
        return 2 * sum(bool(cells.TIME.fullmatch(text)) for text in some) > len(some)

    @cached_property
    def looks_like_index(self) -> bool:
        """Whole numbers that count up."""
        if self.kind != "number" or self.fractional:
            return False
        rows, is_first = len(self.sample), self.position == 0
        # A few small integers can count up by chance, and an index restarts where frames join.
        return rows >= (3 if is_first else 10) and bool(np.mean(np.diff(self.sample) == 1) > 0.95)

    @cached_property
    def is_distinct_integers(self) -> bool:
        """As ids are, but also incomes."""
        is_whole = self.kind == "number" and not self.fractional
        return is_whole and len(np.unique(self.sample)) == len(self.sample) >= 20

    @property
    def has_few_values(self) -> bool:
        """As classes have, where the name leaves it open whether these are classes."""
        is_plain = self.kind in ("number", "text") and not (self.is_blank or self.is_time)
        return is_plain and not (self.fractional or self.is_mostly_distinct)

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


def text_column(position: int, name: str | None, first: list[str]) -> Column:
    """From cells of text, which may spell numbers or lists."""
    kind, width = cells.kind_of(first), 1
    filled = [cell for cell in first if not cells.is_missing(cell)]
    if kind == "text" or (kind == "number" and cells.are_codes(filled)):
        return Column(position, name, "text", texts=tuple(filled))
    if kind == "list":
        filled = next(filter(None, map(cells.list_items, filled)))
        width = len(filled)
    numbers = [c.replace(",", ".").replace(MINUS, "-") for c in filled if NUMBER.fullmatch(c)]
    truths = [] if numbers else [BOOLEANS.index(c) for c in map(str.lower, filled) if c in BOOLEANS]
    values = [*map(float, numbers)] or truths
    if kind in ("number", "opaque") and not values and filled:
        values = [0.5]  # they are fractions, in a form that reading will refuse
    epsilon = float(np.finfo(float).eps)
    return Column(position, name, kind, np.array(values), width, epsilon, is_coded=bool(truths))
