"""Time whole commands against the hardware limit and against other ways of doing the job.

Prints Markdown tables.
"""

import argparse
import contextlib
import os
import platform
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from timing import (
    MAHAL,
    ROOT,
    Command,
    Run,
    best,
    compared,
    compiled,
    printed,
    ratios,
    run,
    table,
)

SHAPES = ((500_000, 768, 100), (200_000, 2048, 1000), (5_000_000, 128, 10))
PROGRAMS = sys.executable, ROOT / "benchmarks/programs.py"
numbers = partial(printed, PROGRAMS)


def generate(stem: str, *shape: int) -> None:
    numbers("generate", stem, *shape)
    os.sync()  # or writing it back would slow the first commands


def fit(stem: str) -> Command:
    return *MAHAL, "fit", f"{stem}.npy", f"{stem}-labels.npy", "-q"


def score(features: str, output: str, *flags: str) -> Command:
    return *MAHAL, "score", features, "-o", output, "-q", *flags


def limits(scale: float, repeats: int) -> None:
    main, single, peers = [], [], []
    for rows, dim, classes in SHAPES:
        rows = round(rows * scale)
        shape = f"{rows:,} x {dim:,}, {classes:,}"
        generate("x", rows, dim, classes)
        commands = {
            "fit": fit("x"),
            "score": score("x.npy", "double.csv"),
            "float32": score("x.npy", "single.csv", "--dtype", "float32"),
        }
        # Interleaved, so that a slow spell of the machine touches the limit and commands alike.
        rates: list[float] = []
        runs: dict[str, list[Run]] = {name: [] for name in commands}
        for _ in range(repeats):
            rates += numbers("product_rate")
            for path in Path().glob("*.csv"):  # the expert's script replaces no file either
                path.unlink()
            for name, command in commands.items():
                runs[name].append(run(command))
        ours = {name: best(timed) for name, timed in runs.items()}
        expert = {
            "fit": run((*PROGRAMS, "expert_fit", "x", "expert.npz")),
            "score": run((*PROGRAMS, "expert_score", "x", "expert.npz", "expert.csv")),
        }
        operations = {"fit": rows * dim**2, "score": rows * (dim**2 + 2 * dim * classes)}
        for name, count in operations.items():
            limit = count / max(rates)
            share = f"{limit / ours[name].seconds:.0%}"
            at = f"{limit:.2f} s at {max(rates) / 1e9:.0f} GFLOP/s"
            main.append((shape, name, ours[name], at, share, expert[name]))
        errors = [
            f"{e:.0e}" for e in numbers("errors", "x", "expert.npz", "double.csv", "single.csv")
        ]
        speed_up = f"{ours['score'].seconds / ours['float32'].seconds:.2f}"
        single.append((shape, ours["float32"], speed_up, *errors))
        for peer, module in (("scikit_learn", "sklearn"), ("pytorch_ood", "pytorch_ood")):
            if find_spec(module):
                seconds = [f"{value:,.0f} s" for value in numbers(peer, "x")]
                peers.append((shape, peer.replace("_", "-"), *seconds))
    shapes = "Rows x columns, classes"
    table("Whole commands", f"{shapes} | Command | mahal | Limit | Share | Expert's script", main)
    table("--dtype float32", f"{shapes} | score | Speed-up | float64 error | float32 error", single)
    table("Peers, all extrapolated from a subsample", f"{shapes} | Peer | fit | score", peers)


def growth(scale: float, repeats: int) -> None:
    sizes = {"small": round(100_000 * scale), "large": round(1_000_000 * scale)}
    for stem, count in sizes.items():
        generate(stem, count, 256, 100)
        numbers("compress", stem)
    cases: dict[str, Callable[[str], Run]] = {
        "fit, .npy": lambda x: run(fit(x)),
        "fit, compressed .npz": lambda x: run((*MAHAL, "fit", f"{x}.npz", "-q")),
        "fit, pipe": lambda x: run((*MAHAL, "fit", "-", f"{x}-labels.npy", "-q"), f"{x}.npy"),
        "score, .npy": lambda x: run(score(f"{x}.npy", "out.csv")),
        "score, compressed .npz": lambda x: run(score(f"{x}.npz", "out.csv")),
        "score, pipe": lambda x: run(score("-", "out.csv"), f"{x}.npy"),
    }
    rows = []
    for name, case in cases.items():
        small, large = (best([case(stem) for _ in range(repeats)]) for stem in sizes)
        rows.append(
            (name, small, large, *(f"{b / a:.2f}" for a, b in zip(small, large, strict=True)))
        )
    counts = " | ".join(f"{count:,} rows" for count in sizes.values())
    table("Ten times the rows, 256 columns", f"Case | {counts} | Time ratio | Memory ratio", rows)


def output(scale: float, repeats: int) -> None:
    rows, classes = round(500_000 * scale), 100
    generate("x", rows, 128, classes)
    run(fit("x"))
    timed = best([run(score("x.npy", "out.csv", "--per-class")) for _ in range(repeats)])
    rate = rows * classes / timed.seconds
    savetxt = max(numbers("savetxt_rate", "out.csv")[0] for _ in range(repeats))
    table(
        f"Per-class CSV, {rows:,} x 128 with {classes} classes, whole command",
        "mahal | Million values a second | savetxt alone | Ratio",
        [(timed, f"{rate / 1e6:.1f}", f"{savetxt / 1e6:.1f}", f"{rate / savetxt:.1f}")],
    )


def start_up(scale: float, repeats: int) -> None:
    rows = []
    for dim, classes in ((384, 150), (768, 100), (2048, 1000)):
        generate("x", 10_000, dim, classes)
        run(fit("x"))
        generate("few", 100, dim, classes)
        commands = score("few.npy", "/dev/stdout"), (sys.executable, "-c", "import numpy")
        pairs = [[run(command).seconds for command in commands] for _ in range(5 * repeats)]
        ours, numpy = map(min, zip(*pairs, strict=True))
        rows.append(
            (f"{dim:,}, {classes:,}", f"{ours:.3f} s", f"{numpy:.3f} s", f"{ours / numpy:.1f}")
        )
    table("Scoring 100 rows", "Columns, classes | mahal | import numpy | Ratio", rows)


def text_files(scale: float, repeats: int) -> None:
    generate("x", rows := round(200_000 * scale), 128, 10)
    numbers("as_tables", "x", "csv", "jsonl")
    cases: dict[str, Command] = {}
    pairs: dict[str, str] = {}
    for suffix, module in (("csv", "csv"), ("jsonl", "json")):
        parse = f"import pyarrow.{module} as m; m.read_{module}('x.{suffix}')"
        cases[f"read_{module}"] = sys.executable, "-c", parse
        cases[f"fit, {suffix}"] = *MAHAL, "fit", f"x.{suffix}", "-q"
        cases[f"score, {suffix}"] = score(f"x.{suffix}", "out.csv")
        pairs |= dict.fromkeys([f"fit, {suffix}", f"score, {suffix}"], f"read_{module}")
    ratios(f"Text of {rows:,} x 128, with its labels", compared(cases, 2 * repeats), pairs)


def row_groups(scale: float, repeats: int) -> None:
    rows = []
    for count in (round(125_000 * scale), round(250_000 * scale)):
        generate("x", count, 768, 100)
        numbers("as_tables", "x", "parquet", "list.parquet")
        fits: dict[str, Command] = {
            k: (*MAHAL, "fit", f"x.{k}", "-q") for k in ("parquet", "list.parquet")
        }
        rows.append((f"{count:,}", *compared(fits | {"npy": fit("x")}, 1).values()))
    table(
        "fit of 768 columns in one Parquet row group", "Rows | As columns | As a list | .npy", rows
    )


def shards(scale: float, repeats: int) -> None:
    count, kinds = round(5000 * scale), ("csv", "parquet", "list.parquet", "npz")
    generate("x", 40 * count, 32, 10)
    numbers("as_tables", "x", *(f"{count}*{kind}" for kind in kinds))
    runs = compared({kind: (*MAHAL, "fit", kind, "-q") for kind in kinds}, repeats)
    ratios(f"fit of {count:,} shards of 40 x 32", runs, dict.fromkeys(kinds[:-1], "npz"))


def few_rows(scale: float, repeats: int) -> None:
    generate("x", 300, dim := round(4096 * scale**0.5), 3)
    runs = [
        (run((*fit("x"), "--covariance=oas")), numbers("eigh_seconds", dim)[0])
        for _ in range(repeats)
    ]
    ours, eigh = best([timed for timed, _ in runs]), min(seconds for _, seconds in runs)
    row = ours, f"{eigh:.2f} s", f"{ours.seconds / eigh:.2f}"
    table(f"fit --covariance oas of 300 x {dim:,}", "mahal | One eigh | Ratio", [row])


def extras(scale: float, repeats: int) -> None:
    generate("x", rows := round(500_000 * scale), 768, 100)
    cases: dict[str, Command] = {
        "fit": fit("x"),
        "score": score("x.npy", "out.csv"),
        "check": (*MAHAL, "check", "x.npy", "-q"),
    }
    pairs = {"check": "score"}
    for name, labels in ("--auto", ["x-labels.npy"]), ("--auto, no labels", []):
        cases[f"fit {name}"] = *MAHAL, "fit", "x.npy", *labels, "--auto", "-o", "auto.npz", "-q"
        cases[f"score {name}"] = score("x.npy", "out.csv", "-m", "auto.npz")
        pairs |= {f"fit {name}": "fit", f"score {name}": "score"}
    ratios(f"{rows:,} x 768", compared(cases, repeats), pairs)


def service(scale: float, repeats: int) -> None:
    rows = []
    for dim, classes in ((128, 10), (384, 150), (768, 100)):
        generate("x", 10_000, dim, classes)
        run(fit("x"))
        ours, bare = numbers("one_row", "x", "model.npz")
        rows.append(
            (
                f"{dim}, {classes}",
                f"{1e6 * ours:.0f} µs",
                f"{1e6 * bare:.0f} µs",
                f"{ours / bare:.1f}",
            )
        )
    table("One row in Python", "Columns, classes | score | NumPy alone | Ratio", rows)


def stream(scale: float, repeats: int) -> None:
    generate("x", 10_000, 384, 150)
    generate("new", 11_000, 384, 150)
    rows = []
    for name, given in {
        "Default": ["x-labels.npy"],
        "--auto": ["x-labels.npy", "--auto"],
        "--auto, no labels": ["--auto"],
    }.items():
        run((*MAHAL, "fit", "x.npy", *given, "-q"))
        medians = (numbers("line_seconds", "new", *flags)[0] for flags in ([], ["--explain"]))
        rows.append((name, *(f"{1000 * seconds:.2f} ms" for seconds in medians)))
    table("score --stream, median for a line of 384 columns", "Model | Plain | --explain", rows)


def main() -> None:
    parts = (
        limits,
        extras,
        text_files,
        row_groups,
        shards,
        few_rows,
        growth,
        output,
        start_up,
        service,
        stream,
    )
    sections: dict[str, Callable[[float, int], None]] = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(sections), default=list(sections))
    parser.add_argument("--scale", type=float, default=1.0, help="share of the rows to use")
    parser.add_argument("--repeats", type=int, default=3, help="report the fastest of this many")
    arguments = parser.parse_args()
    print(
        f"{platform.machine()}, {os.cpu_count()} CPUs, Python {platform.python_version()}, "
        f"NumPy {version('numpy')}, scikit-learn {version('scikit-learn')}"
    )
    if not find_spec("pytorch_ood"):
        print("pytorch-ood is not installed, and is left out.")
    compiled(ROOT / "mahalcli")
    for name in arguments.only:
        with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
            sections[name](arguments.scale, arguments.repeats)


if __name__ == "__main__":
    main()
