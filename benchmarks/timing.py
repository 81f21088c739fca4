"""Timing whole commands. The process stays small, since a child's peak memory starts from it."""

import compileall
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).absolute().parents[1]
MAHAL = (sys.executable, "-m", "mahalcli")

Command = Sequence[object]


class Run(NamedTuple):
    seconds: float
    mebibytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s" + (f", {self.mebibytes:,.0f} MiB" if self.mebibytes else "")


def run(command: Command, piped: str | None = None) -> Run:
    start = time.perf_counter()
    source = subprocess.Popen(["cat", piped], stdout=subprocess.PIPE) if piped else None
    process = subprocess.Popen(
        list(map(str, command)),
        stdin=source.stdout if source else None,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    )
    messages = process.stderr and process.stderr.read()  # it warns that these are training rows
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if os.waitstatus_to_exitcode(status) not in (
        0,
        int("check" in command or "monitor" in command),
    ):
        raise SystemExit(f"Failed: {command}\n{messages!r}")
    if source:
        source.communicate()
    return Run(seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def best(runs: Sequence[Run]) -> Run:
    return Run(min(run.seconds for run in runs), max(run.mebibytes for run in runs))


def printed(programs: Command, *arguments: object) -> list[float]:
    output = subprocess.check_output(list(map(str, [*programs, *arguments])))
    return [float(word) for word in output.split()]


def table(title: str, headings: str, rows: Sequence[Sequence[object]]) -> None:
    print(f"\n{title}\n\n| {headings} |\n|{'---|' * (headings.count('|') + 1)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def compared(cases: dict[str, Command], repeats: int) -> dict[str, Run]:
    """Interleaved, so that a slow spell of the machine touches them all alike."""
    rounds = [{name: run(command) for name, command in cases.items()} for _ in range(repeats)]
    return {name: best([runs[name] for runs in rounds]) for name in cases}


def ratios(title: str, runs: dict[str, Run], pairs: dict[str, str]) -> None:
    rows = [
        (a, runs[a], b, runs[b], f"{runs[a].seconds / runs[b].seconds:.2f}")
        for a, b in pairs.items()
    ]
    table(title, "Work | Time | Against | Time | Ratio", rows)


def compiled(package: Path) -> None:
    """As pip does on installing. Under PYTHONDONTWRITEBYTECODE each command would do it anew."""
    compileall.compile_dir(package, quiet=1)
