"""`check` and `monitor` on real periods of tables, beside the schema that pandera infers."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from planted import TABLES, Fault, of_delivery, of_totals, of_values, whole_periods
from timing import table

import mahalcli

STARTS = "2013-04-29", "2013-07-29", "2013-10-15"
OTHER_STARTS = "2013-03-15", "2013-06-14", "2013-08-28", "2013-09-16", "2013-11-10"
SPANS = {"D": (28, 14), "W": (12, 4)}  # the periods that are learnt, and then checked
REPLAYED = 40
HEADINGS = "Normal periods that fail | Faults | % caught | % named | Missed"

Verdict = tuple[bool, list[str]]  # whether the rows fail, and the columns that are named
Judge = Callable[[Any], Verdict]


@dataclass
class Tally:
    normal: list[bool] = field(default_factory=list)
    caught: list[bool] = field(default_factory=list)
    named: list[bool] = field(default_factory=list)
    missed: Counter[str] = field(default_factory=Counter)

    def plant(self, faults: Iterable[Fault], judge: Judge) -> None:
        for name, rows, columns in faults:
            fails, named = judge(rows)
            self.caught.append(fails)
            self.missed[name] += not fails
            if columns:
                self.named.append(fails and bool(columns & set(named)))

    def cells(self) -> list[str]:
        failed = f"{sum(self.normal)} of {len(self.normal)} ({np.mean(self.normal):.0%})"
        shares = [
            f"{100 * np.mean(some):.0f}" if some else "" for some in (self.caught, self.named)
        ]
        missed = ", ".join(f"{name} ({n})" for name, n in (+self.missed).most_common(4))
        return [failed, str(len(self.caught)), *shares, missed]


def _verdict(run: Callable[[], Any]) -> Verdict:
    try:
        result = run()
    except mahalcli.MahalError:  # a refusal stops a pipeline too
        return True, []
    return not result.passed, result.changed_columns


def mahal(past: Any, strict: bool = False) -> Judge:
    model = mahalcli.fit(past)
    return lambda rows: _verdict(partial(mahalcli.check, model, rows, strict=strict))


def without_date(past: Any) -> Judge:
    judge = mahal(past.drop(columns="date"))
    return lambda rows: judge(rows.drop(columns="date"))


def pandera(past: Any) -> Judge:
    """Without the inferred limits of times and of the index, which every later row would break."""
    import pandera.pandas as pa

    schema = pa.infer_schema(past)
    schema.index = None
    times = [name for name in past if past[name].dtype.kind == "M"]
    schema = schema.update_columns({name: {"checks": []} for name in times})

    def judge(rows: Any) -> Verdict:
        try:
            schema.validate(rows, lazy=True)
        except pa.errors.SchemaErrors as errors:
            cases = errors.failure_cases
            return True, [*cases["column"], *map(str, cases["failure_case"])]
        return False, []

    return judge


PEERS = {"pandera": pandera} if find_spec("pandera") else {}


def deliveries(directory: Path) -> None:
    lines = []
    for name, about in TABLES.items():
        periods, (learnt, checked) = whole_periods(directory, name), SPANS[about.period]
        for program, fit in {"mahal": mahal, **PEERS}.items():
            tally = Tally()
            for start in range(learnt, learnt + 9 * checked, 3 * checked):
                judge = fit(pd.concat(periods[start - learnt : start], ignore_index=True))
                span = periods[start : start + checked]
                fails = [judge(rows)[0] for rows in span]
                tally.normal += fails
                for k in np.flatnonzero(~np.array(fails))[:2]:
                    tally.plant(of_delivery(span[k], periods[start - 1], about, k), judge)
            lines.append([name, program, *tally.cells()])
    table("Faults of delivery", f"Table | Program | {HEADINGS}", lines)


def days_from(flights: Any, start: str, first: int, count: int) -> Any:
    """The flights of `count` days, from the day that is `first` days after `start`."""
    offsets = (pd.to_datetime(flights["date"]) - pd.Timestamp(start)).dt.days
    return flights[offsets.between(first, first + count - 1)].reset_index(drop=True)


def flight_days(directory: Path) -> None:
    flights, lines = pd.read_parquet(directory / "tables/flights.parquet"), []
    programs: list[tuple[str, Callable[[Any], Judge], tuple[str, ...]]] = [
        ("mahal", mahal, STARTS),
        ("mahal `--strict`", partial(mahal, strict=True), STARTS),
        ("mahal, without the date", without_date, STARTS),
        *((name, fit, STARTS) for name, fit in PEERS.items()),
        ("mahal, from five other days", mahal, OTHER_STARTS),
    ]
    for program, fit, starts in programs:
        tally = Tally()
        for start in starts:
            judge = fit(days_from(flights, start, -28, 28))
            for k, (_, day) in enumerate(days_from(flights, start, 0, 30).groupby("date")):
                tally.normal.append(judge(day)[0])
                if k % 5 == 0 and not tally.normal[-1]:
                    tally.plant(of_values(day, k), judge)
        lines.append([program, *tally.cells()])
    table("Faults of values, in days of flights", f"Program | {HEADINGS}", lines)


def monitor(directory: Path) -> None:
    """Faults are planted in two periods that passed: the first and the last."""
    lines = []
    for name, about in TABLES.items():
        periods = whole_periods(directory, name)[:160]
        ends = [about.times(rows).max().to_period(about.period) + 1 for rows in periods]

        # The hotel's rows arrive by the day, but its faults are planted in whole weeks.
        known = {"retail": {"holidays": "GB-ENG"}, "hotel": {"by": f"{about.time}:week"}}.get(
            name, {}
        )

        def judged(
            last: int,
            rows: Any,
            replayed: int = 1,
            periods: Any = periods,
            ends: Any = ends,
            known: Any = known,
        ) -> Any:
            log = pd.concat([*periods[:last], rows], ignore_index=True)
            return mahalcli.monitor(log, now=str(ends[last].start_time), last=replayed, **known)

        batches = judged(len(periods) - 1, periods[-1], REPLAYED).batches
        normal = [not batch.passed for batch in batches]
        tallies = {"delivery": Tally(normal), "values": Tally(normal)}
        passed = np.flatnonzero(~np.array(normal)) + len(periods) - len(batches)
        for k in passed[[0, -1]].tolist():

            def judge(rows: Any, k: int = k) -> Verdict:
                return _verdict(partial(judged, k, rows))

            tallies["delivery"].plant(of_delivery(periods[k], periods[k - 1], about, k), judge)
            if name == "flights":
                tallies["values"].plant(of_values(periods[k], k), judge)
        lines += [[name, kind, *tally.cells()] for kind, tally in tallies.items() if tally.caught]
    table(f"monitor, over the last {REPLAYED} periods", f"Table | Faults of | {HEADINGS}", lines)


def totals(directory: Path) -> None:
    """Tables with a row for each day and key. Every fifteenth day that passes gets the faults."""
    lines = []
    for name, key, value in ("births", "state", "births"), ("stations", "station", "riders"):
        log = pd.read_parquet(directory / f"tables/{name}.parquet")
        days = pd.to_datetime(log["date"])

        def judge(rows: Any, last: int = 1) -> Any:
            now = pd.Timestamp(rows["date"].max()) + pd.Timedelta(days=1)
            return mahalcli.monitor(rows, now=str(now), last=last)

        def verdict(rows: Any, keys: Any = frozenset(log[key])) -> Verdict:
            result = judge(rows)
            return not result.passed, [k for k in keys if f" {k} " in " ".join(result.reasons)]

        batches = judge(log, REPLAYED).batches
        tally = Tally([not batch.passed for batch in batches])
        for k, batch in enumerate([batch for batch in batches if batch.passed][::15]):
            tally.plant(of_totals(log[days <= batch.file], key, value, k), verdict)
        lines.append([name, *tally.cells()])
    table(f"Totals by key, over the last {REPLAYED} days", f"Table | {HEADINGS}", lines)
