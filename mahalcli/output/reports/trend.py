"""Charts of what failed, batch by batch, against its expected range."""

import re
from collections.abc import Callable
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from mahalcli.arrays import Array
from mahalcli.gate.figures import percent
from mahalcli.gate.groups import Group
from mahalcli.gate.metrics import ROWS, TYPICAL_SIZE, metric_of
from mahalcli.gate.result import CheckResult, Line
from mahalcli.gate.story import LONGEST_EXAMPLE, batch_rows, example_parts
from mahalcli.text import shortened, visible

MOST_TRENDS = 4
MOST_BARS = 400  # the latest
MOST_NAMES = 16  # under one chart


class Bar(NamedTuple):
    height: float  # percent of the chart
    band: tuple[float, float] | None  # the expected range
    is_over: bool
    hint: str


class Trend(NamedTuple):
    title: str
    bars: list[Bar]
    names: list[str]  # empty for the bars that have no room for one
    ticks: list[tuple[float, str]]
    over: str  # what a red bar means


def trends(result: CheckResult, lines: list[Line]) -> list[Trend]:
    """Charts the first problems of the report, and then the number of rows."""
    if len(result.batches) < 2:
        return []
    found = [_of_line(result, line) for line in lines[: 2 * MOST_TRENDS]]
    found.append(_of_statistic(result, ROWS.name, ""))
    if not any(found):
        flagged = [name for name in result.evidence.readings[0] if name.startswith("flagged")]
        found = [_of_statistic(result, name, "") for name in flagged]
    return list({trend.title: trend for trend in found if trend}.values())[:MOST_TRENDS]


def _of_line(result: CheckResult, line: Line) -> Trend | None:
    if line.group and line.group.by_batch:
        return _of_group(result, line.group)
    worst = line.failure.worst
    own = _of_statistic(result, worst.statistic, worst.column)
    # A number's typical size is in its own units, which a distance between distributions is not.
    if worst.statistic.startswith("columns") and not metric_of(worst.statistic):
        return _of_statistic(result, TYPICAL_SIZE.name, worst.column) or own
    return own


def _of_group(result: CheckResult, group: Group) -> Trend:
    rows = batch_rows(result)
    shares = np.array([count / max(rows[name], 1) for name, count in group.by_batch.items()])
    is_present = np.arange(len(rows)) >= list(rows).index(group.first_seen or "")
    example, figures = group.examples[0], np.array([shares, shares * np.nan, shares * np.nan])
    like = f"like '{shortened(example_parts(example)[0], LONGEST_EXAMPLE)}'"
    title = f"Rows {like if len(example) > 1 else 'of the new kind'} (group {group.group})"
    trend = _trend(title, list(rows), figures, is_present & (shares > 0), percent)
    return trend._replace(over="since it was first clearly present")


def _of_statistic(result: CheckResult, name: str, column: str) -> Trend | None:
    readings = [batch.get(name) for batch in result.evidence.readings]
    table, axis = np.full((len(readings), 3), np.nan), None
    for k, reading in enumerate(readings):
        if reading and column in reading.columns:
            j, axis = reading.columns.index(column), reading.axis
            table[k] = reading.values[j], reading.bounds.low[j], reading.bounds.high[j]
    if axis is None:
        return None
    values, lows, highs = table.T
    names, is_over = [batch.file for batch in result.batches], (values < lows) | (values > highs)
    figures = np.array([axis.figure(each.clip(0)) for each in table.T])
    return _trend(axis.title.replace("{}", column), names, figures, is_over, axis.text)


def _trend(
    title: str, names: list[str], figures: Array, is_over: Array, text: Callable[[float], str]
) -> Trend:
    """Draws a chart. `figures` has the values, and then both ends of their expected ranges."""
    names, (values, lows, highs) = names[-MOST_BARS:], figures[:, -MOST_BARS:]
    # One tiny batch with a vast limit must not flatten the others.
    finite = np.sort(highs[np.isfinite(highs)])
    top = 1.12 * max([*values[np.isfinite(values)], *finite[len(finite) // 2 :][:1], 0]) or 1.0

    def place(value: float) -> float:
        return round(100 * float(np.clip(np.nan_to_num(value / top), 0, 1)), 2)

    bars = []
    for k, over in enumerate(is_over[-MOST_BARS:].tolist()):
        band = None if np.isnan(highs[k]) else (place(lows[k]), place(highs[k]))
        told = text(values[k]) if np.isfinite(values[k]) else "not tested"
        bars.append(Bar(place(values[k]), band, over, f"{names[k]}: {told}"))
    steps = 10.0 ** np.floor(np.log10(top / 4)) * np.array([1, 2, 5, 10])
    ticks = [(place(v), text(v)) for v in np.arange(0, top, steps[top / steps <= 4][0]).tolist()]
    return Trend(title, bars, _short_names(names), ticks, "outside the expected range")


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
