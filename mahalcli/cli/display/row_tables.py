"""Rows of scores or suspects as a table, and the choice between a table and a file format."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from mahalcli.cli.display.messages import width_of, wrapped
from mahalcli.cli.display.terminal import table_text
from mahalcli.errors import counted
from mahalcli.output.rows.formats import format_for, write_rows
from mahalcli.storage.atomic import STANDARD_OUTPUT, write_text
from mahalcli.storage.columns import Column
from mahalcli.text import MOST_ROWS_SHOWN, NAMED, score_text, visible

TABLE_ROWS = 30


def choose_format(form: str | None, output: str | None) -> str:
    if form is not None:
        return form
    return format_for(output) if output else "table" if os.isatty(1) else "csv"


def rows_shown(top: int | None) -> int:
    return min(top or TABLE_ROWS, MOST_ROWS_SHOWN)


def write_table(columns: list[Column], total: int, output: str | None, notes: list[str]) -> None:
    """Writes the rows in `columns` as a table, and says so if they are fewer than `total`."""
    shown, everything = len(columns[0].values), "--format csv or -o FILE"
    if shown < total:
        count = f"Showing {shown:,} of {counted(total, 'row')}"
        notes = [*notes, f"{count}. For all, use {everything}."]
    parts = []
    for column in columns:
        if column.values.ndim == 2 and not _fits(column):
            parts += _nearest_classes(column)
            count = f"Showing the best {len(parts) // 2} of {column.values.shape[1]:,} classes"
            notes = [*notes, f"{count} for each row. For all, use {everything}."]
        else:
            parts += column.separate()
    numeric = [c.name for c in parts if c.options is None and not c.values.dtype.hasobject]
    flagged = [c.values == 1 for c in parts if c.is_verdict]
    table = table_text(
        [column.name for column in parts],
        [list(row) for row in zip(*map(_cells, parts), strict=True)],
        numeric,
        set(np.flatnonzero(flagged).tolist()),
        descriptor=None if output else 1,
    )
    ending = "".join(f"{visible(note)}\n" for note in notes) if output else wrapped(notes, 1)
    write_text(output or STANDARD_OUTPUT, table + ending)


def _fits(matrix: Column) -> bool:
    if matrix.values.shape[1] <= NAMED:
        return True
    widths = (max(map(len, [c.name, *_cells(c)])) + 2 for c in matrix.separate()[:100])
    return sum(widths) + 8 <= width_of(1) and matrix.values.shape[1] <= 100


def _nearest_classes(matrix: Column) -> list[Column]:
    order = np.argsort(-matrix.values, axis=1, kind="stable")[:, :NAMED]
    scores = np.take_along_axis(matrix.values, order, axis=1)
    order[np.isnan(scores)] = -1
    columns = []
    for rank in range(order.shape[1]):
        columns.append(Column(f"class {rank + 1}", order[:, rank], matrix.options))
        columns.append(Column(f"score {rank + 1}", scores[:, rank]))
    return columns


def _cells(column: Column) -> list[str]:
    if column.options is not None:
        texts = [*map(str, column.options.tolist()), ""]
        return [
            texts[index].lower() if column.is_verdict else texts[index] for index in column.values
        ]
    to_text = score_text if column.values.dtype.kind == "f" else column.to_text
    return [to_text(value) for value in column.values.tolist()]


def write_list(
    rows: Any,
    columns_of: Callable[[Any], list[Column]],
    form: str,
    output: str | None,
    top: int | None,
    note: str,
) -> None:
    """Rows that are all in memory, as a table with a note or else as a file of that form."""
    if form == "table":
        write_table(columns_of(rows.select(slice(rows_shown(top)))), len(rows), output, [note])
    else:
        header = columns_of(rows.select(slice(0)))
        write_rows(output or STANDARD_OUTPUT, form, header, [columns_of(rows)])
