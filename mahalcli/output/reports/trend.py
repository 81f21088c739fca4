"""Charts of what failed, batch by batch, against its limit and its usual range."""

import re
from collections.abc import Callable
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from mahalcli.arrays import Array
from mahalcli.gate.base import NO_COLUMN
from mahalcli.gate.figures import percent
from mahalcli.gate.groups import Group
from mahalcli.gate.limits import usual_figures
from mahalcli.gate.result import CheckResult, Line
from mahalcli.gate.story import LONGEST_EXAMPLE, batch_rows, example_parts
from mahalcli.text import shortened, visible

MOST_TRENDS = 4
MOST_BARS = 400  # the latest
MOST_NAMES = 16  # under one chart


class Bar(NamedTuple):
    height: float  # percent of the chart
    limit: float | None
    is_over: bool
    hint: str


class Trend(NamedTuple):
    title: str
    bars: list[Bar]
    names: list[str]  # empty for the bars that have no room for one
    ticks: list[tuple[float, str]]
    band: list[float] | None  # the usual range
    usual: str
    over: str  # what a red bar means


def trends(result: CheckResult, lines: list[Line]) -> list[Trend]:
    """Of the first problems of the story, or else of the flagged share."""
    if len(result.batches) < 2:
        return []
    found = [
        _of_group(result, line.group)
        if line.group and line.group.by_batch
        else _of_statistic(result, worst.statistic, worst.columns)
        for line in lines[: 2 * MOST_TRENDS]
        for worst in [line.failure.worst]
    ]
    if not any(found):
        flagged = [name for name in result.evidence.readings[0] if name.startswith("flagged")]
        found = [_of_statistic(result, name, ()) for name in flagged]
    return [trend for trend in found if trend][:MOST_TRENDS]


def _of_group(result: CheckResult, group: Group) -> Trend:
    rows = batch_rows(result)
    shares = np.array([count / max(rows[name], 1) for name, count in group.by_batch.items()])
    is_present = np.arange(len(rows)) >= list(rows).index(group.first_seen or "")
    example, no_limits = group.examples[0], np.full(len(rows), np.nan)
    like = f"like '{shortened(example_parts(example)[0], LONGEST_EXAMPLE)}'"
    title = f"Rows {like if len(example) > 1 else 'of the new kind'} (group {group.group})"
    trend = _trend(title, list(rows), shares, no_limits, is_present & (shares > 0), percent, None)
    return trend._replace(over="since it was first clearly present")


def _of_statistic(result: CheckResult, name: str, columns: tuple[str, ...]) -> Trend | None:
    readings = [batch.get(name) for batch in result.evidence.readings]
    if not (first := next(filter(None, readings), None)):
        return None
    axis = first.axis
    column = columns[0] if columns and first.columns != NO_COLUMN else ""
    places = [r.columns.index(column) if r and column in r.columns else None for r in readings]
    pairs = [
        (np.nan, np.nan) if j is None or not r else (r.values[j], r.limits[j])
        for r, j in zip(readings, places, strict=True)
    ]
    values, limits = np.array(pairs).T
    return _trend(
        axis.title.replace("{}", column),
        [batch.file for batch in result.batches],
        axis.figure(values),
        axis.figure(limits),
        values > limits,
        axis.text,
        usual_figures(result.evidence.gate, name, (column,), axis, "", 0),
    )


def _trend(
    title: str,
    names: list[str],
    values: Array,
    limits: Array,
    is_over: Array,
    text: Callable[[float], str],
    usual: tuple[float, float] | None,
) -> Trend:
    names, values, limits = names[-MOST_BARS:], values[-MOST_BARS:], limits[-MOST_BARS:]
    # One tiny batch with a vast limit must not flatten the others.
    finite = limits[np.isfinite(limits)]
    marks = [*values[np.isfinite(values)], *np.sort(finite)[len(finite) // 2 :][:1], *(usual or ())]
    top = 1.12 * max(marks, default=0) or 1.0

    def place(value: float) -> float:
        return round(100 * float(np.clip(np.nan_to_num(value / top), 0, 1)), 2)

    bars = [
        Bar(
            place(value),
            place(limit) if limit <= top else None,
            bool(over),
            f"{name}: {text(value) if np.isfinite(value) else 'not tested'}",
        )
        for name, value, limit, over in zip(
            names, values, limits, is_over[-MOST_BARS:], strict=True
        )
    ]
    steps = 10.0 ** np.floor(np.log10(top / 4)) * np.array([1, 2, 5, 10])
    ticks = [(place(v), text(v)) for v in np.arange(0, top, steps[top / steps <= 4][0]).tolist()]
    band = usual and [place(end) for end in usual]
    told = " to ".join(dict.fromkeys(map(text, usual or ())))
    return Trend(title, bars, _short_names(names), ticks, band or None, told, "beyond the limit")


def _shared_start(names: list[str]) -> int:
    """The length of the whole words that they all begin with."""
    shared = takewhile(lambda letters: len(set(letters)) == 1, zip(*names, strict=False))
    return len(re.sub(r"[^\W_]*$", "", "".join(letters[0] for letters in shared)))


def _short_names(names: list[str]) -> list[str]:
    """Day after day, file names differ in a few characters. A date keeps its month."""
    names, every = list(map(visible, names)), -(-len(names) // MOST_NAMES)
    start = _shared_start(names)
    if re.match("[0-9]{4}-", names[0]):
        start = min(start, len("2026-"))
    end = _shared_start([name[start:][::-1] for name in names])
    short = [shortened(name[start : len(name) - end], 14) for name in names]
    return [name if index % every == 0 else "" for index, name in enumerate(short)]
