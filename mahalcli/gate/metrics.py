"""The metrics: figures of a column, or of all rows, that need no model and that add over chunks.

Most are the mean of something that each row has, so a new kind of fault is one more entry here.
The part of a name before the colon is its test. Model files hold past values under these names.
"""

from collections.abc import Callable
from functools import partial
from math import log
from typing import Any, NamedTuple

import numpy as np

from mahalcli.arrays import Array
from mahalcli.gate.figures import figure, percent
from mahalcli.model.cell_rules import FORMS, has_form
from mahalcli.schema import Field
from mahalcli.stats.beta_binomial import share_angle
from mahalcli.stats.calendar import DAY


class Scale(NamedTuple):
    """The scale on which a metric is forecast, since its noise is about even there."""

    forward: Callable[[Array], Array]
    back: Callable[[Array], Array]
    text: Callable[[float], str]


def _to_share(angles: Array) -> Array:
    return np.asarray(np.sin(np.clip(angles, 0, np.pi) / 2) ** 2)


SHARE = Scale(share_angle, _to_share, percent)
COUNT = Scale(np.log1p, np.expm1, figure)
SIZE = Scale(np.log, np.exp, figure)  # its rows give logarithms, so that it is a geometric mean
RISE, FALL, BOTH = (1,), (-1,), (-1, 1)
EVERY_KIND = "number", "time", "text", "other"


class ColumnRows(NamedTuple):
    """A column of some rows, with what a metric may need to know of the rest."""

    values: Any  # typed `Values`
    gaps: Array
    row_gaps: Array  # how many columns each row lacks


class Metric(NamedTuple):
    name: str
    says: str  # follows the column's name. {} stands for the figure
    kinds: tuple[str, ...] = ()  # of the columns that have it
    of_rows: Callable[[ColumnRows], Array] | None = None  # NaN for a row that does not count
    scale: Scale = SHARE
    sides: tuple[int, ...] = RISE
    harmless: float = 0.005  # a change that is never told: a share of rows, or a logarithm
    seasonal: float = 0.0  # a further change on its scale, up to which it only warns
    # The usual share of such rows or of the others, beyond which it says nothing.
    rarest: float = 1.0
    of_measures: bool = False  # only, and not of codes or counters
    needs_past: bool = False  # since it depends on the number of rows
    is_exact: bool = False  # where it was always 0, chance explains nothing

    def __reduce__(self) -> tuple[Any, ...]:
        return metric_of, (self.name,)  # so that a worker has the very same one

    @property
    def test(self) -> str:
        return self.name.partition(":")[0]

    def applies_to(self, field: Field) -> bool:
        is_measure = not (field.is_code or field.grows)
        is_label = field.role == "label" and self.test == "missing"  # which may come later
        return field.kind in self.kinds and not is_label and (is_measure or not self.of_measures)


def _misfits(cells: ColumnRows) -> Array:
    return np.isin(np.arange(len(cells.gaps)), list(cells.values.misfits))


def _texts(function: Callable[[Any], Array]) -> Callable[[ColumnRows], Array]:
    """Makes a metric's `of_rows` from a function of a column's distinct texts."""
    return lambda cells: np.append(function(cells.values.typed.dictionary), np.nan)[
        cells.values.codes
    ]


def _form(name: str) -> Metric:
    says, of_rows = f"{FORMS[name][0]} in {{}} of rows", _texts(partial(has_form, name=name))
    return Metric(f"formats: {name}", says, ("text",), of_rows, SHARE, BOTH, 0.03, rarest=0.05)


def _lengths(texts: Any) -> Array:
    import pyarrow.compute as pc

    return np.asarray(pc.utf8_length(texts).to_numpy(False))


def _longer(least: int) -> Metric:
    """Texts that are cut off lose these rows, while their mean length may hardly move."""
    says = f"has over {least} characters in {{}} of rows"
    of_rows = _texts(lambda texts: _lengths(texts) > least)
    return Metric(f"formats: over {least}", says, ("text",), of_rows, SHARE, FALL, harmless=0.03)


def _numbers(function: Callable[[Array], Array]) -> Callable[[ColumnRows], Array]:
    def of_rows(cells: ColumnRows) -> Array:
        values = cells.values.numbers
        return np.where(np.isfinite(values), function(values), np.nan)

    return of_rows


def _log_sizes(values: Array) -> Array:
    return np.where(values != 0, np.log(np.abs(values), dtype=np.float64), np.nan)


def _hours(first: int) -> Metric:
    length, start = HOURS_TOGETHER * 3600, first * 3600
    of_rows = _numbers(lambda seconds: (seconds.astype(np.int64) - start) % DAY < length)
    says = f"is from {first}:00 to {first + HOURS_TOGETHER}:00 in {{}} of rows"
    return Metric(
        f"times: from {first} h", says, ("time",), of_rows, harmless=0.1, seasonal=0.5, rarest=0.02
    )


def _of_numbers(name: str, says: str, function: Callable[[Array], Array], **more: Any) -> Metric:
    return Metric(name, says, ("number",), _numbers(function), **more)


HOURS_TOGETHER = 3
GAPS = Metric(
    "missing: share", "is missing in {} of rows", EVERY_KIND, lambda c: c.gaps, sides=BOTH
)
ALONE = Metric(
    "missing: alone",
    "is the only missing value in {} of rows",
    EVERY_KIND,
    lambda cells: cells.gaps & (cells.row_gaps == 1),
)
TYPICAL_SIZE = _of_numbers(
    "columns: size",
    "is typically {}",
    _log_sizes,
    scale=SIZE,
    sides=BOTH,
    harmless=log(1.25),
    seasonal=log(1.3),
    of_measures=True,
)
TOTAL = _of_numbers(
    "columns: total",
    "adds up to {}",
    np.asarray,
    scale=COUNT,
    sides=BOTH,
    harmless=log(1.5),
    seasonal=log(2),
    of_measures=True,
    needs_past=True,
)
OF_COLUMNS = (
    Metric(
        "schema: another type",
        "has a value of another type in {} of rows",
        ("number", "time"),
        _misfits,
    ),
    Metric(
        "times: absurd",
        "is absurd in {} of rows",
        ("time",),
        _numbers(lambda seconds: (seconds < DAY * 366) | (seconds > 4.1e9)),  # to 1970, from 2100
        harmless=0.0,
        rarest=0.02,
    ),
    *map(_hours, range(0, 24, HOURS_TOGETHER)),
    Metric(
        "times: midnight",
        "has no time of day in {} of rows",
        ("time",),
        _numbers(lambda s: s % DAY == 0),
        harmless=0.1,
        rarest=0.1,
    ),
    GAPS,
    ALONE,
    *map(_form, FORMS),
    *map(_longer, (25, 50, 100, 255)),
    Metric(
        "formats: length",
        "has about {} characters",
        ("text",),
        _texts(lambda texts: np.log(_lengths(texts))),
        SIZE,
        BOTH,
        0.03,
    ),
    _of_numbers("formats: stand-in", "is 0 or less in {} of rows", lambda x: x <= 0, rarest=0.001),
    _of_numbers(
        "formats: decimals",
        "has decimals in {} of rows",
        lambda x: np.abs(x - x.round()) > 1e-6,
        sides=BOTH,
        harmless=0.1,
        seasonal=0.8,
        of_measures=True,
    ),
    _of_numbers(
        "columns: negative",
        "is negative in {} of rows",
        lambda x: x < 0,
        harmless=0.002,
        seasonal=0.1,
        rarest=0.001,
        of_measures=True,
    ),
    _of_numbers(
        "columns: zero",
        "is 0 in {} of rows",
        lambda x: x == 0,
        harmless=0.05,
        seasonal=0.5,
        of_measures=True,
    ),
    TYPICAL_SIZE,
    TOTAL,
)
# These come from the counts of rows, and from samples of the distinct values.
ROWS = Metric(
    "rows: count", "has {} rows", scale=COUNT, sides=BOTH, harmless=log(4 / 3), needs_past=True
)
COPIES = Metric("duplicates: share", "{} of the rows repeat an earlier one", harmless=0.05)
REPEATS = Metric(
    "keys: repeats", "repeats in {} of rows", harmless=0.002, rarest=0.0005, is_exact=True
)
SEEN_BEFORE = Metric(
    "keys: seen before",
    "was seen in earlier batches in {} of rows",
    harmless=0.05,
    rarest=0.01,
    needs_past=True,
)
NEVER_SEEN = Metric(
    "categories: never seen",
    "has a value that was never seen in {} of rows",
    harmless=0.2,
    seasonal=0.5,
    needs_past=True,
)
DISTINCT = Metric(
    "categories: distinct",
    "has {} distinct values",
    scale=COUNT,
    sides=FALL,
    harmless=log(2),
    seasonal=log(2),
    needs_past=True,
)
# And these are followed for each value of a key.
SEGMENT_ROWS = Metric(
    "segments: rows",
    "has {} rows",
    scale=COUNT,
    sides=BOTH,
    harmless=log(1.5),
    seasonal=log(2),
    needs_past=True,
)
SEGMENT_MEAN = SEGMENT_ROWS._replace(name="segments: mean", says="is {}")
HOUR_ROWS = SEGMENT_ROWS._replace(name="times: rows")
_OTHERS = (
    ROWS,
    COPIES,
    REPEATS,
    SEEN_BEFORE,
    NEVER_SEEN,
    DISTINCT,
    SEGMENT_ROWS,
    SEGMENT_MEAN,
    HOUR_ROWS,
)
METRICS = {metric.name: metric for metric in (*OF_COLUMNS, *_OTHERS)}
OF_SEGMENTS = SEGMENT_ROWS, SEGMENT_MEAN, HOUR_ROWS


def series_name(metric: Metric, *columns: str) -> str:
    """A segment's series is named after its key, and after the number that it adds up."""
    return "\t".join((metric.name, *columns))


def metric_of(series: str) -> Metric | None:
    return METRICS.get(series.partition("\t")[0])
