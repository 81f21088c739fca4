"""The columns beside the features: the time that orders the rows, and what the gate watches."""

import re
from dataclasses import replace

import numpy as np

from mahalcli.arrays import Array
from mahalcli.errors import MahalError
from mahalcli.inputs.source import Cells, Request
from mahalcli.inputs.tables import times
from mahalcli.inputs.tables.arrow.values import cells_of
from mahalcli.inputs.tables.column import Column, Wanted
from mahalcli.inputs.tables.lookup import with_names
from mahalcli.schema import FEATURE_ROLES, Schema

FEWEST_DAYS = 5  # over which a column must grow to be a clock
CLOCKWORK = 0.98  # its rank correlation with the day
# Such a date belongs to a person or a product, and says nothing of when the row arrived.
_NO_EVENT = re.compile("birth|dob|born|expir|due", re.IGNORECASE)


def sampled_cells(column: Column) -> Array:
    return np.empty(0) if column.stored is None else cells_of(column.stored, column, {})


def kind_of(column: Column) -> str:
    """As the gate watches it, or "" for what it cannot."""
    if column.time_form:
        return "time" if column.time_form != times.EITHER_FIRST else "text"
    if column.kind == "number":  # a float would round a long id
        is_long = not column.fractional and np.abs(column.sample).max(initial=0) >= 2**53
        return "text" if is_long or column.value_names or column.form[:1] == "?" else "number"
    return "text" if column.kind in ("text", "category") else ""


def _ranks(values: Array) -> Array:
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks: Array = (counts.cumsum() - counts / 2)[places]
    return ranks


def _correlation(first: Array, second: Array) -> float:
    """Of the ranks, where both have a value."""
    both = np.isfinite(first) & np.isfinite(second)
    if both.sum() < 3 or not (np.ptp(first[both]) and np.ptp(second[both])):
        return 0.0
    return abs(float(np.corrcoef(_ranks(first[both]), _ranks(second[both]))[0, 1]))


def time_column(columns: list[Column]) -> Column | None:
    """Of several, the complete one that best orders the rows, and then the first."""

    def merit(column: Column) -> tuple[float, float]:
        seconds = sampled_cells(column)
        order = _correlation(seconds, np.arange(len(seconds), dtype=float))
        return round(float(np.isfinite(seconds).mean()), 1), round(order, 3) if order > 0.5 else 0

    dated = [c for c in columns if c.time_form and not _NO_EVENT.search(c.key)]
    return max(
        (c for c in dated if c.stored is not None and len(c.stored)), key=merit, default=None
    )


def why_tied_to_time(column: Column, seconds: Array) -> str | None:
    """Why every later day would be strange in this column, given the sample's times."""
    if (
        column.kind not in ("number", "text")
        or column.stored is None
        or len(column.stored) != len(seconds)
    ):
        return None
    values, days = sampled_cells(column), seconds // times.DAY
    both = np.isfinite(values) & np.isfinite(days)
    values, days = values[both], days[both]
    if len(np.unique(days)) < FEWEST_DAYS:
        return None
    distinct, firsts, places = np.unique(values, return_index=True, return_inverse=True)
    if column.kind == "text":
        is_of_one_day = len(distinct) >= FEWEST_DAYS and np.mean(days == days[firsts][places]) > 0.9
        return "an identifier: its values do not recur on later days" if is_of_one_day else None
    dates = days.astype(np.int64).view("M8[D]")
    years, months = dates.astype("M8[Y]"), dates.astype("M8[M]")
    parts = years.view(int) + 1970, months.view(int) % 12 + 1, (dates - months).view(int) + 1
    if any(np.array_equal(values, part) for part in (*parts, parts[1] // 3.01 + 1)):
        return "a part of the date"
    if len(distinct) >= FEWEST_DAYS and _correlation(values, days) > CLOCKWORK:
        return "a clock: it only grows with time"
    return None


def _as_kind(column: Column, kind: str, form: str) -> Column:
    if kind == "time":
        return replace(column, time_form=column.time_form or form)
    return replace(column, kind="number" if kind == "number" else "text", time_form="")


def watched_columns(columns: list[Column], schema: Schema, request: Request) -> Wanted:
    """Each is read as the kind that the model knows it by. `schema` is this file's own."""
    fields = (request.schema or Schema(())).by_name
    known = with_names(columns, tuple(fields))
    own = {c.key: c for c in columns if c.key in schema.by_name and c not in known.values()}
    wanted: Wanted = {}
    for key, column in (known | own).items():
        is_feature = column.key in schema.names(*FEATURE_ROLES)
        field = (
            fields[key] if key in fields and fields[key].kind else schema.by_name.get(column.key)
        )
        if field and not is_feature and (field.kind or column.kind in ("number", "text", "empty")):
            wanted[Cells(key)] = [_as_kind(column, field.kind or kind_of(column), field.form)]
    return wanted


def batch_column(name: str, batch: Column | None, request: Request) -> Wanted:
    if batch is None:
        return {}
    if batch.time_form == times.EITHER_FIRST:
        raise MahalError(
            f"{name}: in {batch}, dates such as '{batch.texts[0]}' may have the day or the month "
            "first.",
            "Write them as 2026-03-04, or give rows that include a day over the 12th.",
        )
    field = request.schema.by_name.get(request.by or "") if request.schema else None
    kind = "time" if request.by_time or batch.time_form else kind_of(batch)
    if not (kind or batch.is_blank):
        raise MahalError(
            f"{name}: {batch} holds lists, which cannot name batches.",
            "Give --by a column of dates, numbers or names.",
        )
    form = field.form if field and field.kind == "time" else times.YEAR_FIRST
    return {Cells(request.by or batch.key): [_as_kind(batch, kind, form)]}
