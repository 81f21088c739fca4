"""Real tables cut into periods, and the faults that are planted in one of those."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd


class Table(NamedTuple):
    time: str
    period: str  # as pandas names it
    code: str = "key"
    text: str | None = None
    gappy: str | None = None

    def times(self, rows: Any) -> Any:
        return pd.to_datetime(rows[self.time], utc=True).dt.tz_localize(None)


TABLES = {
    "flights": Table("date", "D", "tailnum"),
    "retail": Table("InvoiceDate", "D", "StockCode", "Description", "CustomerID"),
    "hotel": Table("arrival_date", "W"),
}

Fault = tuple[str, Any, set[str]]  # its name, the spoilt rows, and the columns to name one of


def whole_periods(directory: Path, name: str) -> list[Any]:
    """In order, and with a unique key as a warehouse would add it."""
    rows, table = pd.read_parquet(directory / f"tables/{name}.parquet"), TABLES[name]
    times = table.times(rows)
    rows["key"] = times.rank(method="first").map("K{:07.0f}".format)
    groups = rows.groupby(times.dt.to_period(table.period))
    return [part.reset_index(drop=True) for _, part in groups][1:-1]


def _hit(rows: Any, share: float, random: np.random.Generator) -> Any:
    chosen = random.choice(len(rows), int(np.ceil(share * len(rows))), replace=False)
    return rows.index.isin(chosen)


def of_delivery(rows: Any, earlier: Any, table: Table, seed: int) -> Iterator[Fault]:
    random, times = np.random.default_rng(seed), pd.to_datetime(rows[table.time])

    def stored(values: Any) -> Any:
        return values if rows[table.time].dtype.kind == "M" else values.dt.strftime("%Y-%m-%d")

    yield "nine tenths gone", rows[_hit(rows, 0.1, random)], set()
    yield "every row twice", pd.concat([rows, rows]), set()
    yield "a tenth twice", pd.concat([rows, rows[_hit(rows, 0.1, random)]]), set()
    yield "delivered again", earlier, set()
    yield "a column dropped", rows.drop(columns=table.code), {table.code}
    replacements = {
        "keys reused": ("key", np.roll(rows["key"].to_numpy(), 1), 0.05),
        "codes emptied": (table.code, None, 0.3),
        "codes cut short": (table.code, rows[table.code].str[:3], 0.3),
        "times emptied": (table.time, None, 0.3),
        "times of 1970": (
            table.time,
            stored(times - (times - pd.Timestamp(0, tz=times.dt.tz))),
            0.1,
        ),
    }
    if times.dt.hour.any():
        moved = times.dt.normalize() + pd.to_timedelta((times.dt.hour + 8) % 24, "h")
        replacements["another time zone"] = table.time, moved, 1
    if table.text:
        replacements["text recased"] = table.text, rows[table.text].str.swapcase(), 1
        replacements["text garbled"] = table.text, rows[table.text].str.replace(" ", "Â\xa0"), 0.3
    if table.gappy:
        replacements["gaps became 0"] = table.gappy, rows[table.gappy].fillna(0), 1
    yield from _replaced(rows, replacements, random)


def _replaced(rows: Any, changes: dict[str, Any], random: np.random.Generator) -> Iterator[Fault]:
    for name, (column, values, share) in changes.items():
        spoilt = rows.assign(**{column: rows[column].where(~_hit(rows, share, random), values)})
        if not spoilt.equals(rows):
            yield name, spoilt, {column}


def of_values(day: Any, seed: int) -> Iterator[Fault]:
    """In a day of flights."""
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
    yield from _replaced(day, replacements, random)
    swap = {"dep_time": "arr_time", "arr_time": "dep_time"}
    yield "swapped", day.rename(columns=swap)[day.columns], set(swap)
    second = day["origin"].value_counts().index[1]
    yield "vanished", day[day["origin"] != second], {"origin"}


def of_totals(log: Any, key: str, value: str, seed: int) -> Iterator[Fault]:
    """In the last day of a table with a row for each day and key. A report should name the key."""
    random, is_last = np.random.default_rng(seed), log["date"] == log["date"].max()
    ranked = log[is_last].sort_values(value, ascending=False)[key].tolist()
    largest, other = ranked[0], ranked[random.integers(1, len(ranked) // 2)]
    is_other = is_last & (log[key] == other)

    def times(rows: Any, factor: float) -> Any:
        return log.assign(**{value: np.where(rows, log[value] * factor, log[value]).astype(int)})

    yield "the largest at 0", times(is_last & (log[key] == largest), 0), {largest}
    yield "one at a tenth", times(is_other, 0.1), {other}
    yield "one tenfold", times(is_other, 10), {other}
    yield "one gone", log[~is_other], {other}
    yield "one twice", pd.concat([log, times(is_other, 1.01)[is_other]]), {other}
    yield "all at a third", times(is_last, 1 / 3), set()
    values = log[value].to_numpy().copy()
    values[is_last] = random.permutation(values[is_last])
    yield "values under other keys", log.assign(**{value: values}), set()
