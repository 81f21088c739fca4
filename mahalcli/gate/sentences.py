"""How a report shows a metric: its sentence, its chart, and the rows at fault."""

from functools import partial

import numpy as np

from mahalcli.arrays import Array
from mahalcli.gate.base import Batch, Bounds, Gate, Statistic
from mahalcli.gate.diagnosis import NUMBERS, times_too
from mahalcli.gate.figures import Axis, Shares, rounded
from mahalcli.gate.metrics import (
    COPIES,
    DISTINCT,
    GAPS,
    HOUR_ROWS,
    REPEATS,
    ROWS,
    SEGMENT_MEAN,
    SEGMENT_ROWS,
    SHARE,
    TOTAL,
    TYPICAL_SIZE,
    Metric,
)
from mahalcli.text import LONGEST_VALUE, shortened


def described(
    gate: Gate,
    metric: Metric,
    name: str,
    columns: tuple[str, ...],
    values: Array,
    bounds: Bounds,
    since: list[str | None],
    batch: Batch,
) -> Statistic:
    names = name.split("\t")[1:]
    text, expected = metric.scale.text, bounds.expected

    def subject(column: str) -> str:
        if metric is SEGMENT_MEAN:
            is_one = batch.profile.segments.get(names[0], {}).get(column, [1])[0] == 1
            lead = "" if is_one else "The mean of "
            return f"{lead}{names[1]} in {shortened(column, LONGEST_VALUE)}"
        if metric is HOUR_ROWS:
            return f"The hour from {column}"
        return f"{names[0]} {shortened(column, LONGEST_VALUE)}" if names else column or "The batch"

    def describe(j: int, _: str) -> str:
        said = metric.says.format(text(values[j]))
        if metric is not COPIES:
            said = f"{subject(columns[j])} {said}".replace(" 1 rows", " 1 row")
        if metric is TYPICAL_SIZE and (factor := times_too(values[j] / expected[j])):
            now, before = text(values[j]), text(expected[j])
            return f"{columns[j]} is {factor}: typically {now}, and was {before}"
        if metric in (COPIES, REPEATS):
            example = batch.profile.sketches[columns[j]].example(batch.first_row)
            if values_of_key := batch.profile.segments.get(columns[j]):
                value = max(values_of_key, key=lambda value: values_of_key[value][0])
                example = (
                    f"{shortened(value, LONGEST_VALUE)} has {values_of_key[value][0]:,.0f} rows"
                )
            return f"{said}, usually {text(expected[j])}: {example}"
        if metric.scale is SHARE:
            return f"{said}, usually {text(expected[j])}"
        return f"{said}, expected about {text(rounded(max(expected[j], 0)))}"

    is_of_values = metric.test in ("columns", "categories") and metric is not TOTAL
    topic = NUMBERS if is_of_values else f"{metric.test} of {{}}"
    what = metric.says.replace(" in {} of rows", "").replace("{} of the rows", "Rows that")
    titles = {
        ROWS: "Rows",
        COPIES: what,
        TYPICAL_SIZE: "The typical size of {}",
        TOTAL: "The total of {}",
        DISTINCT: "Distinct values of {}",
        SEGMENT_MEAN: subject("{}") if metric is SEGMENT_MEAN else "",
        HOUR_ROWS: "Rows in the hour from {}",
        SEGMENT_ROWS: f"Rows of {subject('{}')}",
    }
    usual_title = f"Rows where {{}} {what}" if metric.scale is SHARE else "Characters in {}"
    return Statistic(
        name,
        values,
        bounds.high,
        describe,
        Axis(titles.get(metric, usual_title), text),
        columns,
        chart=(lambda j: Shares([what], [expected[j]], [values[j]]))
        if metric.scale is SHARE
        else None,
        subject=f"{names[0]} {{}}" if names else topic,
        blames=lambda: tuple(names[-1:]),
        at_fault=partial(_at_fault, gate, metric, columns, batch)
        if metric.of_rows and metric.scale is SHARE
        else None,
        is_drift=metric.test in ("columns", "categories", "segments"),
        bounds=bounds,
        since=since,
    )


def _at_fault(gate: Gate, metric: Metric, columns: tuple[str, ...], batch: Batch, j: int) -> Array:
    """A mask of the sample, which holds only the features."""
    names, rows = gate.detector.column_names, batch.sample.features
    if columns[j] not in names or not gate.detector.table:
        return np.zeros(len(rows), bool)
    cells = rows[:, names.index(columns[j])]
    masks = {
        GAPS.name: np.isnan(cells),
        "columns: negative": cells < 0,
        "columns: zero": cells == 0,
    }
    return np.asarray(masks.get(metric.name, np.zeros(len(rows), bool)))
