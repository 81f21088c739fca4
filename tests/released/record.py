"""Record what a release does, for test_promises.py to hold every later one to.

Run it with that release first on the path. What it wrote for format 1 came from commit 1166bcf,
and is never written again: it stands for the models and scripts that users have.

Usage: record.py DIRECTORY
"""

import inspect
import json
import sys
import warnings
from itertools import product
from pathlib import Path

import numpy as np
from typer.main import get_command

import mahalcli
from mahalcli.cli.app import app


def rows(count, seed):
    random = np.random.RandomState(seed)  # unlike Generator, its stream never changes
    labels = np.arange(count) % 3
    return random.normal(size=(count, 5)) + 3 * np.eye(5)[labels], np.array([*"abc"])[labels]


def batches():
    clean = rows(200, 2)[0]
    return {
        "clean": clean,
        "shifted": clean + 2 * np.eye(5)[4],
        "invalid": np.vstack([clean, np.full(5, np.nan)]),
        "constant": clean[[0] * 50],
        "empty": clean[:0],
    }


def models():
    for method, kind in product(
        ("mahalanobis", "relative", "combined"), ("leave-one-out", "held-out", "none")
    ):
        options = {"method": method, "normalize": method == "combined"}
        options["covariance"] = "oas" if method == "relative" else "empirical"
        detector = mahalcli.fit(*rows(15 if kind == "none" else 120, 0), **options)
        if kind == "held-out":
            detector = mahalcli.calibrate(detector, rows(99, 1)[0])
        yield f"{method}-{kind}", detector
    yield "min-cov-det", mahalcli.fit(*rows(300, 0), covariance="min-cov-det")


def behaviour(detector):
    scores = mahalcli.score(detector, rows(6, 3)[0] * np.arange(1, 7)[:, None] / 2)
    found = {"label": scores.label.tolist(), "score": scores.score.tolist()}
    if detector.calibration:
        found |= {"p_value": scores.p_value.tolist(), "ood": scores.ood.tolist()}
        for name, batch in batches().items():
            result = mahalcli.check(detector, batch)
            failed = [test for test, reasons in result.failures.items() if reasons]
            found[name] = [result.passed, result.flagged, result.max_flagged, *failed]
    return found


def parameters(function):
    """Each as `name=default`, with `*` before those that are keywords only."""
    return [
        "*" * (p.kind is p.KEYWORD_ONLY)
        + p.name
        + ("" if p.default is p.empty else f"={getattr(p.default, '__name__', p.default)!r}")
        for p in inspect.signature(function).parameters.values()
        if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
    ]


def interface():
    public = {name: getattr(mahalcli, name) for name in {*mahalcli.__all__, "Cluster"}}
    head = mahalcli.NumpyMahalanobisHead
    public |= {f"head.{name}": getattr(head, name) for name in ("fit", "partial_fit", "score")}
    made_by_mahal = "Detector", "Scores", "MahalWarning"
    return {
        "python": {n: [] if n in made_by_mahal else parameters(f) for n, f in public.items()},
        "commands": {
            name: [
                flag if flag[0] == "-" else "ARGUMENT"
                for option in command.params
                for flag in option.opts
            ]
            for name, command in get_command(app).commands.items()
        },
    }


def write(path, records):
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in records.items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    directory, expected = Path(sys.argv[1]), {}
    for name, detector in models():
        mahalcli.save(detector, directory / f"{name}.npz")
        expected[name] = behaviour(detector)
    write(directory / "behaviour.json", expected)
    for part, names in interface().items():
        write(directory / f"{part}.json", names)
