"""Time the work on tables and on raw texts. Prints Markdown tables.

`postgres` needs the server of tests/with_postgres, and `texts` the extra `embed`.
"""

import argparse
import contextlib
import os
import sys
import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from timing import (
    MAHAL,
    ROOT,
    Command,
    Run,
    compared,
    compiled,
    printed,
    ratios,
    run,
)

SERVER = os.environ.get("MAHAL_TEST_POSTGRES", "")
PROGRAMS = sys.executable, ROOT / "benchmarks/table_programs.py"
numbers = partial(printed, PROGRAMS)


def flights(data: Path, repeats: int) -> None:
    numbers("flight_files", data / "tables/flights.parquet")
    own: dict[str, Command] = {
        "fit of 56 days": ("fit", "56.parquet"),
        "scan of 56 days": ("scan", "56.parquet", "-o", "out.csv"),
        "score of 100,000 rows": ("score", "100000.parquet", "-o", "out.csv"),
        "check of a day": ("check", "day.parquet"),
        "check of 56 days": ("check", "next.parquet"),
        "--stream of 5,000 lines": ("score", "5000.jsonl", "--stream"),
    }
    runs = compared({name: (*MAHAL, *command, "-q") for name, command in own.items()}, repeats)
    runs["isolation forest"] = Run(numbers("forest_seconds", "56.parquet", "100000.parquet")[0], 0)
    ratios("Flights", runs, dict.fromkeys(own, "isolation forest"))


def monitor(data: Path, repeats: int) -> None:
    numbers("flight_files", path := data / "tables/flights.parquet")
    numbers("ten_years", path)
    run((*MAHAL, "fit", "56.parquet", "-q"))
    cases: dict[str, Command] = {
        "check of a day": (*MAHAL, "check", "day.parquet", "-q"),
        "a year": (*MAHAL, "monitor", path, "--now=2014-01-01", "-q"),
        "ten years": (*MAHAL, "monitor", "ten.parquet", "--now=2014-01-01", "-q"),
        "--last 40": (*MAHAL, "monitor", path, "--now=2014-01-01", "--last=40", "-q"),
    }
    pairs = {"a year": "check of a day", "ten years": "a year", "--last 40": "a year"}
    ratios("monitor of flights", compared(cases, repeats), pairs)


def small_files(data: Path, repeats: int) -> None:
    numbers("flight_files", data / "tables/flights.parquet")
    run((*MAHAL, "fit", "56.parquet", "-q"))
    numbers("small_files", "next.parquet", 1000)
    cases: dict[str, Command] = {
        name: (*MAHAL, "check", name, "-q")
        for name in ("csv", "one.csv", "parquet", "next.parquet")
    }
    pairs = {"csv": "one.csv", "parquet": "next.parquet"}
    ratios("check of 56 days of flights in 1,000 files", compared(cases, repeats), pairs)


def wide(data: Path, repeats: int) -> None:
    cases: dict[str, Command] = {}
    for columns in 30, 300:
        numbers("mixed_table", f"{columns}.parquet", 20_000, columns)
        cases[f"{columns} columns"] = *MAHAL, "fit", f"{columns}.parquet", "-q"
    ratios("fit of 20,000 mixed rows", compared(cases, repeats), {"300 columns": "30 columns"})


def postgres(data: Path, repeats: int) -> None:
    if not SERVER:
        print("\nPostgreSQL is left out, since MAHAL_TEST_POSTGRES is not set.")
        return
    numbers("flight_files", path := data / "tables/flights.parquet")
    numbers("million_rows", path, SERVER)
    run((*MAHAL, "fit", "56.parquet", "-q"))
    cases: dict[str, Command] = {
        "fetch": (*PROGRAMS, "fetch", SERVER),
        "Parquet": (*MAHAL, "score", "million.parquet", "-o", "out.csv", "-q"),
        "PostgreSQL": (*MAHAL, "score", SERVER, "--query=million", "-o", "out.csv", "-q"),
    }
    runs, both = compared(cases, repeats), "ADBC's fetch plus score of Parquet"
    runs[both] = Run(runs["fetch"].seconds + runs["Parquet"].seconds, 0)
    ratios("score of a million flights", runs, {"PostgreSQL": both})


def texts(data: Path, repeats: int) -> None:
    if not find_spec("sentence_transformers"):
        print("\nRaw texts are left out, since the extra `embed` is not installed.")
        return
    names = "score of one text", "encode of one", "score of a file", "encode of all"
    seconds = numbers("text_seconds", data / "clinc150/test_texts.txt", repeats)
    runs = {name: Run(value, 0) for name, value in zip(names, seconds, strict=True)}
    ratios("100 single texts, and a file", runs, dict(zip(names[::2], names[1::2], strict=True)))


def main() -> None:
    parts = {p.__name__: p for p in (flights, monitor, small_files, wide, postgres, texts)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), metavar="DIRECTORY")
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    parser.add_argument("--repeats", type=int, default=3, help="report the fastest of this many")
    arguments = parser.parse_args()
    data = arguments.data.absolute()
    compiled(ROOT / "mahalcli")
    for name in arguments.only:
        with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
            parts[name](data, arguments.repeats)


if __name__ == "__main__":
    main()
