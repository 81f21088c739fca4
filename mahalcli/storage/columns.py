"""A column of rows to write, apart from any file format."""

from collections.abc import Callable
from typing import Any, NamedTuple

from mahalcli.arrays import Array
from mahalcli.errors import warn
from mahalcli.text import as_text


class Column(NamedTuple):
    """Numbers (NaN for none), Python objects, or indices into `options` (-1 for none).

    Two-dimensional values stand for a column per option, each named `name` plus the option.
    Without options they are vectors, which only Parquet takes.
    """

    name: str
    values: Array
    options: Array | None = None
    is_verdict: bool = False  # its options are true and false, not labels
    stored_type: Any = None  # of a kept column
    to_text: Callable[[Any], str] = as_text
    denominator: int = 0  # if all the values are fractions of it, from 0 to 1

    @property
    def names(self) -> list[str]:
        if self.values.ndim == 1 or self.options is None:
            return [self.name]
        return [f"{self.name}{option}" for option in self.options.tolist()]

    def separate(self) -> list["Column"]:
        if self.values.ndim == 1 or self.options is None:
            return [self]
        return [Column(*pair) for pair in zip(self.names, self.values.T, strict=True)]


def with_kept(columns: list[Column], kept: dict[str, Array], types: dict[str, Any]) -> list[Column]:
    taken = {name for column in columns for name in column.names} if kept else set()
    for name, values in kept.items():
        free = name
        while free in taken or (free != name and free in kept):
            free = f"input_{free}"
        if free != name:
            warn(
                f"The kept column '{name}' is written as '{free}', since mahal's own has its name."
            )
        columns.append(Column(free, values, stored_type=types.get(name)))
    return columns
