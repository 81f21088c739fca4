"""What the metrics gather from rows, for all the batches of a chunk at once. It adds with +."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mahalcli.arrays import FEWEST_BEHIND, Array, members_of
from mahalcli.errors import MahalError, listed
from mahalcli.gate.metrics import (
    COPIES,
    DISTINCT,
    HOUR_ROWS,
    NEVER_SEEN,
    OF_COLUMNS,
    REPEATS,
    ROWS,
    SEEN_BEFORE,
    SEGMENT_MEAN,
    SEGMENT_ROWS,
    SHARE,
    TOTAL,
    ColumnRows,
    Metric,
    series_name,
)
from mahalcli.inputs.dataset import Chunk
from mahalcli.schema import FLAG, Field, Schema
from mahalcli.stats.calendar import DAY
from mahalcli.stats.column_counts import MOST_VALUES
from mahalcli.stats.repeats import Distinct, hashes_together, row_hashes

SKETCHED = 4096  # distinct values of a column that are kept for a batch
MOST_KEYS = 8  # columns on either side of the segments: keys, and the numbers that they split
MOST_SKETCHED_COLUMNS = 60
ALL_COLUMNS = ""  # the name of the sketch of whole rows
# For each series: its columns, their values, and the standard errors on the metric's scale.
BatchMetrics = dict[str, tuple[tuple[str, ...], Array, Array]]


@dataclass(frozen=True)
class Plan:
    """What is measured of a table's columns."""

    fields: tuple[Field, ...] = ()
    keys: tuple[str, ...] = ()  # whose values are segments
    time: str | None = None  # whose hours are segments too

    @classmethod
    def of(
        cls, schema: Schema | None, segments: Sequence[str] | None, skipped: str | None
    ) -> "Plan":
        fields = tuple(f for f in (schema.fields if schema else ()) if f.kind and f.name != skipped)
        known = [f.name for f in fields if f.kind in ("text", "number")]
        if unknown := [name for name in segments or () if name not in known]:
            problem = f"--segments: there is no column {unknown[0]} of texts or numbers."
            raise MahalError(problem, f"Name some of {listed(known, 20)}.")
        found = [
            f for f in fields if f.recurs and f.role != "batch" and (f.kind == "text" or f.is_code)
        ]
        keys = (
            [f.name for f in found if f.form != FLAG][:MOST_KEYS] if segments is None else segments
        )
        time = next((f.name for f in fields if (f.role, f.kind) == ("batch", "time")), None)
        return cls(fields, tuple(keys), time)

    @cached_property
    def by_name(self) -> dict[str, Field]:
        return {field.name: field for field in self.fields}

    @cached_property
    def means(self) -> list[tuple[Metric, Field]]:
        pairs = ((metric, field) for metric in OF_COLUMNS for field in self.fields)
        return [(metric, field) for metric, field in pairs if metric.applies_to(field)]

    @cached_property
    def totals(self) -> list[str]:
        return [field.name for metric, field in self.means if metric is TOTAL][:MOST_KEYS]

    @cached_property
    def codes(self) -> set[str]:
        """The sketches in which a value may be new or seen before."""
        fields = (f for f in self.fields if f.is_code or (f.recurs and f.kind == "text"))
        return {ALL_COLUMNS, *(field.name for field in fields)}

    @cached_property
    def sketched(self) -> list[Field]:
        """Codes and texts first, since a number's repeats say less."""
        fields = (f for f in self.fields if f.kind in ("text", "number") and f.form != FLAG)
        return sorted(fields, key=lambda f: not (f.is_code or f.kind == "text"))[
            :MOST_SKETCHED_COLUMNS
        ]


@dataclass(frozen=True, eq=False)
class BatchProfile:
    rows: int
    sums: Array  # (the plan's means, 3): the rows that count, their sum, and their sum of squares
    sketches: dict[str, Distinct]
    # Under a key and a value: the rows, each total, and the cells in each.
    segments: dict[str, dict[str, Array]]
    present: frozenset[str]  # the columns that the rows have

    def __add__(self, other: "BatchProfile") -> "BatchProfile":
        sketches = dict(self.sketches)
        add_counts(sketches, other.sketches)
        segments = {key: dict(own) for key, own in self.segments.items()}
        for key, more in other.segments.items():
            add_counts(own := segments.setdefault(key, {}), more)
            if len(own) > 2 * MOST_VALUES:
                segments[key] = dict(sorted(own.items(), key=lambda i: -i[1][0])[:MOST_VALUES])
        present = self.present & other.present
        if not (self.rows and other.rows):  # no column is known to be gone from no rows
            present = self.present | other.present
        sketches = {name: sketch.lowest(SKETCHED) for name, sketch in sketches.items()}
        return BatchProfile(
            self.rows + other.rows, self.sums + other.sums, sketches, segments, present
        )

    @classmethod
    def empty(cls, plan: Plan) -> "BatchProfile":
        return cls(0, np.zeros((len(plan.means), 3)), {}, {}, frozenset())


def add_counts(total: dict[Any, Any], more: dict[Any, Any]) -> None:
    for key, value in more.items():
        total[key] = total[key] + value if key in total else value


@np.errstate(all="ignore")
def profiles_of(plan: Plan, chunk: Chunk, batches: Array, wanted: Array) -> dict[int, BatchProfile]:
    """Profiles the rows of each wanted batch. `batches` has each row's batch."""
    present, places = np.unique(batches, return_inverse=True)
    columns, count = chunk.columns, len(present)
    gaps = {name: values.gaps for name, values in columns.items()}
    row_gaps = sum(
        (gaps[f.name] for f in plan.fields if f.name in gaps), np.zeros(len(places), int)
    )
    sums = np.zeros((count, len(plan.means), 3))
    for k, (metric, field) in enumerate(plan.means):
        if (values := columns.get(field.name)) and metric.of_rows and values.kind == field.kind:
            found = metric.of_rows(ColumnRows(values, gaps[field.name], row_gaps))
            is_known = ~np.isnan(found)
            found = np.where(is_known, found, 0.0).clip(-1e150, 1e150, dtype=float)
            sums[:, k] = np.transpose(
                [_sums(places, count, w) for w in (is_known, found, found**2)]
            )
    hashes = {name: values.hashes for name, values in columns.items() if values.kind != "other"}
    sketches = {f.name: (hashes[f.name], ~gaps[f.name]) for f in plan.sketched if f.name in hashes}
    everywhere = np.ones(len(places), bool)
    grain = [f.name for f in plan.fields if f.name in hashes and f.kind == "text" and f.recurs]
    if 1 < len(grain) <= MOST_KEYS:  # which may be unique together, as a store and a product are
        sketches[" with ".join(grain)] = hashes_together(hashes[n] for n in grain), everywhere
    features = [row_hashes(chunk.features)] if chunk.features.size else []
    if features or hashes:
        parts = [*features, *(hashes[name] for name in sorted(hashes))]
        sketches[ALL_COLUMNS] = hashes_together(parts), everywhere
    segments = _segments(plan, columns, places, count)
    profiles, numbers = {}, chunk.numbers
    for k, rows in enumerate(members_of(places)):
        if present[k] in wanted:
            own = {
                name: Distinct.of(values[some], numbers[some]).lowest(SKETCHED)
                for name, (values, is_there) in sketches.items()
                for some in [rows[is_there[rows]]]
            }
            profiles[int(present[k])] = BatchProfile(
                len(rows), sums[k], own, segments[k], frozenset(columns)
            )
    return profiles


def _sums(places: Array, count: int, values: Array) -> Array:
    """Adds up the values of each batch. Most chunks lie within one."""
    return np.bincount(places, values, count) if count > 1 else np.array([values.sum()])


def _segments(
    plan: Plan, columns: dict[str, Any], places: Array, count: int
) -> list[dict[str, dict[str, Array]]]:
    found: list[dict[str, dict[str, Array]]] = [{} for _ in range(count)]
    lacking = np.zeros(len(places))
    totals = np.array(
        [columns[name].numbers if name in columns else lacking for name in plan.totals]
    )
    weights = [lacking + 1, *np.nan_to_num(totals).clip(-1e150, 1e150), *(totals == totals)]
    for key in (key for key in (*plan.keys, plan.time) if key in columns):
        if key == plan.time:
            codes = np.nan_to_num(columns[key].numbers % DAY // 3600, nan=-1).astype(int)
            texts = [f"{hour}:00" for hour in range(24)]
        else:
            codes, texts = columns[key].coded()
        pairs, owners = np.unique((places * len(texts) + codes)[codes >= 0], return_inverse=True)
        table = np.transpose(
            [np.bincount(owners, each[codes >= 0], len(pairs)) for each in weights]
        )
        for pair, sums in zip(pairs.tolist(), table, strict=True):
            found[pair // len(texts)].setdefault(str(key), {})[texts[pair % len(texts)]] = sums
    return found


@np.errstate(all="ignore")
def measured(plan: Plan, profile: BatchProfile, seen: Mapping[str, Array]) -> BatchMetrics:
    """Every metric of a batch. `seen` has the lowest hashes of each column in earlier ones."""
    found: dict[str, dict[str, tuple[float, float]]] = defaultdict(dict)
    found[ROWS.name][""] = profile.rows, 0.0
    count, total, squares = profile.sums.T
    means = total / count
    errors = np.sqrt((squares / count - means**2).clip(0) / count)
    for k, (metric, field) in enumerate(plan.means):
        if count[k] and metric is TOTAL:
            value = total[k] if total[k] >= 0 else np.nan
            found[metric.name][field.name] = value, errors[k] / abs(means[k])
        elif count[k]:
            is_share = metric.scale is SHARE
            value, error = (
                (means[k], count[k] ** -0.5) if is_share else (np.exp(means[k]), errors[k])
            )
            found[metric.name][field.name] = value, error
    for name, sketch in profile.sketches.items():
        one, rows = plan.by_name.get(name), int(sketch.counts.sum())
        if rows and (one is None or name in plan.codes):
            found[(REPEATS if name else COPIES).name][name] = sketch.repeats, rows**-0.5
        if rows and one:
            found[DISTINCT.name][name] = sketch.estimate(SKETCHED), 0.0
        if rows and one and name in seen:
            share, compared = sketch.share_among(seen[name])
            found[SEEN_BEFORE.name][name] = share, compared**-0.5
            found[NEVER_SEEN.name][name] = 1 - share, compared**-0.5
    series: Any = {
        name: (tuple(own), *np.array([*own.values()], float).T) for name, own in found.items()
    }
    for key, own in profile.segments.items():
        sums, no_errors = np.array([*own.values()]).T, np.zeros(len(own))
        rows_name = series_name(HOUR_ROWS if key == plan.time else SEGMENT_ROWS, key)
        series[rows_name] = tuple(own), sums[0], no_errors
        totals, cells = np.split(sums[1:], 2)
        for j, name in enumerate(plan.totals if key != plan.time else ()):
            # The mean, since the rows have a series of their own. Its error is in the same units.
            k, mean = plan.means.index((TOTAL, plan.by_name[name])), totals[j] / cells[j]
            within = (squares[k] - np.nansum(mean * totals[j])) / (count[k] - np.sum(cells[j] > 0))
            error = np.sqrt(np.nan_to_num(within, posinf=0, neginf=0).clip(0) / cells[j])
            error[(error > 0) & (cells[j] < FEWEST_BEHIND)] = np.inf
            positive = np.where(mean >= 0, mean, np.nan)
            series[series_name(SEGMENT_MEAN, key, name)] = tuple(own), positive, error
    return dict(series)
