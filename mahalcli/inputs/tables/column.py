"""One column of a table, as its first rows show it."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from mahalcli.arrays import Array
from mahalcli.inputs.source import FEATURE_NAMES, LABEL_NAMES
from mahalcli.inputs.tables.cells import BOOLEANS, MINUS, NUMBER, Kind, kind_of, list_items

SAMPLE_ROWS = 200
INDEX_NAME = re.compile(r"|unnamed: ?\d+.*|__index_level_\d+__", re.IGNORECASE)
ID_NAME = re.compile(
    r"(?i:(.*[_ .-])?(id|ids|idx|index|uid|uuid)|row_?(id|nr|num|number)?|key|#|level_\d)"
    r"|.*[a-z](Id|ID)"
)


@dataclass(frozen=True, eq=False)
class Column:
    position: int
    name: str | None  # None in a table without a header
    kind: Kind
    sample: Array = field(default_factory=lambda: np.empty(0))  # its first values, if numbers
    width: int = 1  # of a list; 0 if none has been seen
    epsilon: float = 0.0
    is_index: bool = False  # by the file's own account
    path: tuple[str, ...] = ()  # through nested records, which `name` joins with dots
    stored_type: Any = None

    def __str__(self) -> str:
        return f"'{self.name}'" if self.name else f"column {self.position}"

    @cached_property
    def fractional(self) -> bool:
        return bool((self.sample[np.isfinite(self.sample)] % 1).any())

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


def text_column(position: int, name: str | None, cells: list[str]) -> Column:
    kind, width = kind_of(cells), 1
    if kind == "list":
        cells = next(filter(None, map(list_items, cells)))
        width = len(cells)
    numbers = [c.replace(",", ".").replace(MINUS, "-") for c in cells if NUMBER.fullmatch(c)]
    values = [*map(float, numbers)] or [
        BOOLEANS.index(c) for c in map(str.lower, cells) if c in BOOLEANS
    ]
    if kind == "number" and not values and cells:
        values = [0.5]  # they are fractions, in a dress that reading will refuse
    return Column(position, name, kind, np.array(values), width, float(np.finfo(float).eps))
