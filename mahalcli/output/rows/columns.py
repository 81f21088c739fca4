"""The columns of each kind of row, apart from any file format."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mahalcli.arrays import Array
from mahalcli.model.scores import Scores

if TYPE_CHECKING:
    from mahalcli.operations.audit import Suspects

_VERDICTS = np.array([False, True], dtype=object)


class Column(NamedTuple):
    """Numbers (NaN for none), Python objects, or indices into `options` (-1 for none).

    Two-dimensional values stand for a column per option, each named `name` plus the option.
    """

    name: str
    values: Array
    options: Array | None = None
    is_verdict: bool = False  # its options are true and false, not labels

    @property
    def names(self) -> list[str]:
        if self.values.ndim == 1 or self.options is None:
            return [self.name]
        return [f"{self.name}{option}" for option in self.options.tolist()]

    def separate(self) -> list["Column"]:
        if self.values.ndim == 1:
            return [self]
        return [Column(*pair) for pair in zip(self.names, self.values.T, strict=True)]


def score_columns(scores: Scores) -> list[Column]:
    columns = [Column("row", scores.row)]
    if scores.per_class is not None:
        columns.append(Column("score_", scores.per_class, scores.classes))
    else:
        known = scores.calibrated | scores.ood
        columns += [
            Column("class", scores.nearest, scores.classes),
            Column("score", scores.score),
            Column("p_value", scores.p_value),
            Column("ood", np.where(known, scores.ood, -1), _VERDICTS, is_verdict=True),
        ]
    optional = (
        ("reason", scores.reason, None),
        ("runner_up", scores.runner_up, scores.classes),
        ("top_columns", scores.top_columns, None),
        ("id", scores.id, None),
    )
    return columns + [
        Column(n, values, options) for n, values, options in optional if values is not None
    ]


def audit_columns(suspects: "Suspects") -> list[Column]:
    columns = [
        Column("row", suspects.row),
        Column("label", suspects.given, suspects.classes),
        Column("suggested", suspects.nearest, suspects.classes),
        Column("margin", suspects.margin),
    ]
    return columns if suspects.id is None else [*columns, Column("id", suspects.id)]


def as_text(value: object) -> str:
    if isinstance(value, list):
        return " ".join(map(str, value))
    return "" if value is None else str(value)
