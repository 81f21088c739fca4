"""The columns of each kind of row."""

from typing import TYPE_CHECKING, Any

import numpy as np

from mahalcli.model.scores import RowArrays, Scores
from mahalcli.storage.columns import Column, with_kept

if TYPE_CHECKING:
    from mahalcli.operations.audit import Suspects
    from mahalcli.operations.discover import Discovery
    from mahalcli.operations.duplicates import Copies

_VERDICTS = np.array([False, True], dtype=object)


def score_columns(scores: Scores, stored_types: dict[str, Any] | None = None) -> list[Column]:
    columns = [Column("row", scores.row)]
    if scores.per_class is not None:
        columns.append(Column("score_", scores.per_class, scores.classes))
    else:
        known = scores.calibrated | scores.flagged
        columns += [
            Column("class", scores.nearest, scores.classes),
            Column("score", scores.score),
            Column("p_value", scores.p_value, denominator=scores.p_denominator),
            Column("ood", np.where(known, scores.flagged, -1), _VERDICTS, is_verdict=True),
        ]
    if (
        scores.reason is not None
        and scores.runner_up is not None
        and scores.top_columns is not None
    ):
        columns += [
            Column("reason", scores.reason),
            Column("runner_up", scores.runner_up, scores.classes),
            Column("top_columns", scores.top_columns, to_text=_column_names),
        ]
    for name in ("cell", "value", "expected", "layer"):
        if (values := getattr(scores, name)) is not None:
            columns.append(Column(name, values))
    if scores.neighbours is not None:
        columns.append(Column("neighbours", scores.neighbours, to_text=_column_names))
    return _with_side(columns, scores, stored_types or {})


def _column_names(names: list[Any]) -> str:
    texts = list(map(str, names))
    return (", " if any(" " in text for text in texts) else " ").join(texts)


def audit_columns(suspects: "Suspects") -> list[Column]:
    columns = [
        Column("row", suspects.row),
        Column("label", suspects.given, suspects.classes),
        Column("suggested", suspects.nearest, suspects.classes),
        Column("margin", suspects.margin),
    ]
    return _with_side(columns, suspects, suspects.stored_types)


def copy_columns(copies: "Copies") -> list[Column]:
    columns = [Column(name, getattr(copies, name)) for name in ("row", "copy_of", "similarity")]
    return _with_side(columns, copies, {})


def member_columns(discovery: "Discovery") -> list[Column]:
    """Group by group, the most typical rows first."""
    groups = discovery.groups
    if not groups:
        return [Column("row", np.empty(0, int)), Column("group", np.empty(0, int))]
    members = type(groups[0].members).join([group.members for group in groups])
    numbers = np.repeat([group.group for group in groups], [len(g.members) for g in groups])
    columns = [Column("row", members.row), Column("group", numbers)]
    return _with_side(columns, members, discovery.stored_types)


def _with_side(columns: list[Column], rows: RowArrays, types: dict[str, Any]) -> list[Column]:
    if rows.id is not None:
        columns.append(Column("id", rows.id))
    return with_kept(columns, rows.kept, types)
