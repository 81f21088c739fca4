"""What the gate measured on past batches, which tells how much normal batches vary."""

import json
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mahalcli.arrays import Array
from mahalcli.errors import counted, listed
from mahalcli.model.saved import Arrays, Saved
from mahalcli.stats import calendar
from mahalcli.stats.usual_range import UsualRange, usual_range

ENOUGH_BATCHES = 14  # two of each weekday
BY_CHANCE = 0.05  # share of random samples that may exceed one sampling limit or another
BATCH_SIZE = "rows:"  # begins the names of the statistics that count a batch's rows
FEWEST_EXPECTED = 10  # rows in a usual batch, for one without any to be no chance


class Series(NamedTuple):
    """One statistic in each batch. NaN where it was not measured."""

    columns: tuple[str, ...]  # ("",) for a statistic of no column
    values: Array  # (batches, columns)
    chance: Array  # the sampling limit of each value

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
    # The names and fingerprints of further batches, which were too broken to learn from.
    set_aside: dict[str, int] = field(default_factory=dict)
    _usual: dict[object, tuple[UsualRange, list[dict[int, Array]]]] = field(
        default_factory=dict, init=False
    )

    @property
    def batches(self) -> int:
        return len(self.names)

    @property
    def period(self) -> str:
        return calendar.period_of(self.names[0]) or "value"

    @property
    def deliveries(self) -> dict[str, int]:
        """The fingerprint of every batch that came."""
        return dict(zip(self.names, self.fingerprints.tolist(), strict=True)) | self.set_aside

    @cached_property
    def usual_rows(self) -> float:
        return float(np.sort(self.rows)[self.batches // 2])

    @cached_property
    def _places(self) -> Array:
        return np.array([calendar.places_in_calendar(name) for name in self.names]).T

    def usual(self, statistic: str, columns: tuple[str, ...], batch: str = "") -> UsualRange | None:
        """For a batch of this name, where the past shows that its like differ from the others."""
        if statistic not in self.series:
            return None
        if (key := (statistic, columns)) not in self._usual:
            _, values, chance = self.series[statistic].aligned(columns)
            patterns = []
            for places in self._places:
                patterns.append(calendar.offsets_by(places, values))
                if patterns[-1]:
                    values = values - [patterns[-1].get(k, np.zeros(len(columns))) for k in places]
            self._usual[key] = usual_range(values, chance), patterns
        usual, patterns = self._usual[key]
        places = zip(patterns, calendar.places_in_calendar(batch), strict=True)
        offset = sum(pattern.get(place, 0.0) for pattern, place in places)
        if calendar.period_of(batch) is None:  # it may be like any of them
            highest = (np.max([*p.values()], axis=0).clip(0) for p in patterns if p)
            return usual._replace(limit=usual.limit + (top := sum(highest)), high=usual.high + top)
        return usual.shifted(offset)

    @cached_property
    def exceeds_chance(self) -> bool:
        """Whether batches differed by more than random samples of one population would."""
        of_rows = (s for name, s in self.series.items() if not name.startswith(BATCH_SIZE))
        beyond = [(series.values > series.chance).any(axis=1) for series in of_rows]
        return bool(np.any(beyond, axis=0).sum() > max(BY_CHANCE * self.batches, 1))

    def expects(self, name: str) -> bool:
        """Whether every past period like this one had rows."""
        if calendar.period_of(name) != self.period or self.usual_rows < FEWEST_EXPECTED:
            return False
        return calendar.places_in_calendar(name)[:2] not in self._idle_places

    @cached_property
    def _idle_places(self) -> set[tuple[int, ...]]:
        numbers = {n for n in map(calendar.number_of, self.deliveries) if n is not None}
        span = range(min(numbers), min(max(numbers), min(numbers) + 10 * len(numbers)))
        idle = (calendar.name_of(n, self.period) for n in span if n not in numbers)
        return {calendar.places_in_calendar(name)[:2] for name in idle}

    def standing_out(self) -> dict[str, list[str]]:
        """The freak batches, each with the columns or tests concerned."""
        found: dict[int, dict[str, None]] = {}
        for name, series in self.series.items():
            usual = self.usual(name, series.columns)
            assert usual
            for batch, j in zip(*np.nonzero(usual.freaks), strict=True):
                found.setdefault(batch, {})[series.columns[j] or name.partition(":")[0]] = None
        ranked = sorted(found, key=lambda batch: (-len(found[batch]), batch))
        return {self.names[batch]: list(found[batch]) for batch in ranked}

    def summary(self) -> list[str]:
        lines = [
            f"{self.batches:,} by {self.by}, from {self.names[0]} to {self.names[-1]}, of about "
            f"{counted(round(self.usual_rows), 'row')} each"
        ]
        if self.batches < ENOUGH_BATCHES:
            lines.append(f"so few give wide limits: {ENOUGH_BATCHES} or more are better")
        if odd := self.standing_out():
            told = listed((f"{name} ({listed(what, 2)})" for name, what in odd.items()), 3)
            lines.append(f"these stand out, and do not widen the limits: {told}")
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
            "history_chance": np.hstack([series.chance for series in self.series.values()]),
        }

    @classmethod
    def from_arrays(cls, saved: Saved) -> "History":
        with saved.parsing("history") as about:
            names, statistics = tuple(about["batches"]), about["statistics"]
            ends = np.cumsum([len(columns) for columns in statistics.values()])
            values, chance = (
                np.hsplit(saved.get(key, "f", (len(names), ends[-1]), has_gaps=True), ends[:-1])
                for key in ("history_values", "history_chance")
            )
            series = map(Series, map(tuple, statistics.values()), values, chance)
            return cls(
                about["by"],
                names,
                saved.get("history_rows", "i", (len(names),)),
                saved.get("history_fingerprints", "u", (len(names),)),
                dict(zip(statistics, series, strict=True)),
            )
