"""What the gate measured on past batches, which tells how much normal batches vary."""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mahalcli.arrays import Array
from mahalcli.errors import counted
from mahalcli.model.saved import Arrays, Saved
from mahalcli.stats import calendar

ENOUGH_BATCHES = 14  # two of each weekday


class Series(NamedTuple):
    """One statistic in each batch. NaN where it was not measured."""

    columns: tuple[str, ...]  # ("",) for a statistic of no column
    values: Array  # (batches, columns)
    sampling_limit: Array  # the sampling limit of each value or, for a metric, its standard error

    def aligned(self, columns: tuple[str, ...]) -> "Series":
        if columns == self.columns:
            return self
        place = {name: j for j, name in enumerate(self.columns)}
        order = [place.get(name, -1) for name in columns]
        padded = (np.pad(t, ((0, 0), (0, 1)), constant_values=np.nan) for t in self[1:])
        return Series(columns, *(table[:, order] for table in padded))


@dataclass(frozen=True, eq=False)
class History:
    by: str  # how the rows were split, as for --by
    names: tuple[str, ...]  # of the batches
    rows: Array  # in each
    fingerprints: Array  # of each one's rows, or 0
    series: dict[str, Series]

    @property
    def batches(self) -> int:
        return len(self.names)

    @property
    def period(self) -> str:
        return calendar.period_of(self.names[0]) or "value"

    @cached_property
    def usual_rows(self) -> float:
        return float(np.sort(self.rows)[self.batches // 2])

    def select(self, batches: list[int]) -> "History":
        series = {
            n: Series(s.columns, s.values[batches], s.sampling_limit[batches])
            for n, s in self.series.items()
        }
        names = tuple(self.names[k] for k in batches)
        return History(self.by, names, self.rows[batches], self.fingerprints[batches], series)

    def with_series(self, other: "History") -> "History":
        """Adds the series that were measured on some of these batches."""
        places = {name: k for k, name in enumerate(other.names)}
        order, series = [places.get(name, -1) for name in self.names], dict(self.series)
        for name, (columns, *tables) in other.series.items():
            padded = (np.pad(t, ((0, 1), (0, 0)), constant_values=np.nan) for t in tables)
            series[name] = Series(columns, *(table[order] for table in padded))
        return replace(self, series=series)

    def summary(self) -> list[str]:
        lines = [
            f"{self.batches:,} by {self.by}, from {self.names[0]} to {self.names[-1]}, of about "
            f"{counted(round(self.usual_rows), 'row')} each"
        ]
        if self.batches < ENOUGH_BATCHES:
            lines.append(f"so few give wide limits: {ENOUGH_BATCHES} or more are better")
        return lines

    def __add__(self, other: "History") -> "History":
        series = {}
        for name in self.series | other.series:
            columns = tuple(
                dict.fromkeys(c for h in (self, other) for c in h._series(name).columns)
            )
            _, *ours = self._series(name).aligned(columns)
            _, *theirs = other._series(name).aligned(columns)
            series[name] = Series(columns, *map(np.vstack, zip(ours, theirs, strict=True)))
        rows, prints = np.r_[self.rows, other.rows], np.r_[self.fingerprints, other.fingerprints]
        return replace(
            self, names=self.names + other.names, rows=rows, fingerprints=prints, series=series
        )

    def _series(self, name: str) -> Series:
        return self.series.get(name) or Series((), *np.empty((2, self.batches, 0)))

    def to_arrays(self) -> Arrays:
        statistics = {name: series.columns for name, series in self.series.items()}
        return {
            "history": json.dumps({"by": self.by, "batches": self.names, "statistics": statistics}),
            "history_rows": self.rows,
            "history_fingerprints": self.fingerprints,
            "history_values": np.hstack([series.values for series in self.series.values()]),
            "history_chance": np.hstack([series.sampling_limit for series in self.series.values()]),
        }

    @classmethod
    def from_arrays(cls, saved: Saved) -> "History":
        with saved.parsing("history") as about:
            names, statistics = tuple(about["batches"]), about["statistics"]
            ends = np.cumsum([len(columns) for columns in statistics.values()])
            values, sampled = (
                np.hsplit(saved.get(key, "f", (len(names), ends[-1]), has_gaps=True), ends[:-1])
                for key in ("history_values", "history_chance")
            )
            series = map(Series, map(tuple, statistics.values()), values, sampled)
            rows = saved.get("history_rows", "i", (len(names),))
            prints = saved.get("history_fingerprints", "u", (len(names),))
            return cls(about["by"], names, rows, prints, dict(zip(statistics, series, strict=True)))
