"""`check` on real days of flights, with limits from past days, beside Evidently."""

from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from data_sets import DataSet
from speed import table
from strict_gate import batches, percent

import mahalcli

STARTS = "2013-04-29", "2013-07-29", "2013-10-15"
OTHER_STARTS = "2013-03-15", "2013-06-14", "2013-08-28", "2013-09-16", "2013-11-10"
CHECKED_DAYS = 30
PLANT_EVERY = 5
RANDOM_DAYS = 14
BATCHES = 40

# Whether a day fails, and the columns that are named.
Judge = Callable[[Any], tuple[bool, list[str]]]


def days_from(flights: Any, start: str, first: int, count: int) -> Any:
    """The flights of `count` days, from the day that is `first` days after `start`."""
    offsets = (pd.to_datetime(flights["date"]) - pd.Timestamp(start)).dt.days
    return flights[offsets.between(first, first + count - 1)]


def spoilt(day: Any, seed: int) -> Iterator[tuple[str, Any, set[str]]]:
    """Each fault's name, the day with it, and the columns of which a report should name one."""
    random, day = np.random.default_rng(seed), day.reset_index(drop=True)
    day = day.astype({"distance": float})
    mixed_up = day["air_time"].to_numpy()[random.permutation(len(day))]
    commonest = day["carrier"] == day["carrier"].value_counts().idxmax()
    replacements = {
        "miles to kilometres": ("distance", 1.609 * day["distance"], 1.0),
        "30% missing": ("air_time", np.nan, 0.3),
        "5% missing": ("distance", np.nan, 0.05),
        "renamed": ("carrier", day["carrier"].where(~commonest, "renamed"), 1.0),
        "5% new": ("carrier", "ZZ", 0.05),
        "shuffled": ("air_time", mixed_up, 1.0),
        "5% shuffled": ("air_time", mixed_up, 0.05),
        "3% times 100": ("distance", 100 * day["distance"], 0.03),
    }
    for name, (column, values, share) in replacements.items():
        is_hit = day.index.isin(random.choice(len(day), round(share * len(day)), replace=False))
        yield name, day.assign(**{column: day[column].where(~is_hit, values)}), {column}
    swap = {"dep_time": "arr_time", "arr_time": "dep_time"}
    yield "swapped", day.rename(columns=swap)[day.columns], set(swap)
    second = day["origin"].value_counts().index[1]
    yield "vanished", day[day["origin"] != second], {"origin"}


def mahal(past: Any, by: str | None = "date") -> Judge:
    model = mahalcli.fit(past, auto=True, by=by)

    def judge(day: Any) -> tuple[bool, list[str]]:
        result = mahalcli.check(model, day, strict=True)
        return not result.passed, result.changed_columns

    return judge


def evidently(past: Any, share: float) -> Judge:
    """With its default test for each column. A day fails if this share of the columns drift."""
    from evidently import Report  # type: ignore[import-not-found,unused-ignore]
    from evidently.presets import DataDriftPreset  # type: ignore[import-not-found,unused-ignore]

    def plain(frame: Any) -> Any:
        texts = dict.fromkeys(("carrier", "origin", "dest"), object)
        return frame.drop(columns=["date", "tailnum"]).astype(texts).reset_index(drop=True)

    reference = plain(past)

    def judge(day: Any) -> tuple[bool, list[str]]:
        metrics = Report([DataDriftPreset()]).run(plain(day), reference).dict()["metrics"]
        # With over 1,000 reference rows its tests are distances, which drift above a threshold.
        columns = [(m["config"], m["value"]) for m in metrics if "column" in m["config"]]
        drifted = [config["column"] for config, value in columns if value >= config["threshold"]]
        return len(drifted) >= max(share * len(columns), 1), drifted

    return judge


def outcomes(flights: Any, start: str, judge: Judge) -> tuple[int, list[tuple[bool, bool]]]:
    """The normal days that fail, and for each planted fault whether it is caught and named."""
    days = [day for _, day in days_from(flights, start, 0, CHECKED_DAYS).groupby("date")]
    passes = [not judge(day)[0] for day in days]
    planted = [
        (fails, fails and bool(columns & set(named)))
        for index in range(0, len(days), PLANT_EVERY)
        if passes[index]
        for _, broken, columns in spoilt(days[index], index)
        for fails, named in [judge(broken)]
    ]
    return passes.count(False), planted


def flight_days(directory: Path) -> None:
    flights = pd.read_parquet(directory / "tables/flights.parquet")
    programs: list[tuple[str, int, Callable[[Any], Judge]]] = [
        ("mahal `--auto --by date`", 28, mahal),
        ("mahal `--auto --by date`", 90, mahal),
        ("mahal `--auto`", 28, lambda past: mahal(past, None)),
    ]
    if find_spec("evidently"):
        programs.append(("Evidently, any column", 28, lambda past: evidently(past, 0)))
        programs.append(("Evidently, half of the columns", 28, lambda past: evidently(past, 0.5)))
    runs = [(*program, STARTS) for program in programs]
    rows = []
    for name, days, fit, starts in [*runs, ("mahal, from other days", 28, mahal, OTHER_STARTS)]:
        found = [outcomes(flights, s, fit(days_from(flights, s, -days, days))) for s in starts]
        planted = [fault for _, faults in found for fault in faults]
        each = " + ".join(str(n) for n, _ in found)
        failed = f"{sum(n for n, _ in found)} of {CHECKED_DAYS * len(starts)} ({each})"
        caught = [percent(column) for column in zip(*planted, strict=True)] or ["", ""]
        rows.append([name, str(days), failed, str(len(planted)), *caught])
    headings = "Program | Past days | Normal days that fail | Faults | % caught | % named"
    table("Normal days of flights", headings, rows)


def random_days(sets: dict[str, DataSet]) -> None:
    """Days that are random samples teach nothing, and must then cost nothing."""
    rows = []
    for data in sets.values():
        days = np.random.default_rng(0).permutation(len(data.train)) % RANDOM_DAYS
        frame = pd.DataFrame({"embedding": list(data.train), "label": data.labels, "day": days})
        for by in (None, "day") if data.new_classes else ():
            model, size = mahalcli.fit(frame, auto=True, by=by), len(frame) // RANDOM_DAYS
            fails = [
                [not mahalcli.check(model, b, strict=True).passed for b in some]
                for some in (batches(data, size, share, BATCHES) for share in (0, 0.02, 0.03, 0.05))
            ]
            rows.append([data.name, "`--by day`" if by else "", str(size), *map(percent, fails)])
    headings = "Data | With | Rows a day | Clean | 2% new | 3% new | 5% new"
    table("Embeddings split into random days: % of batches that fail", headings, rows)
