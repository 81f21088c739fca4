"""Measure verdicts and detection on real features, with fixed seeds. Prints Markdown tables.

docs/benchmarks.md says what the data directory holds.
"""

import argparse
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from typing import Any

import embedding_gate
import numpy as np
import row_scores
import table_gate
import tables
from data_sets import DataSet, embeddings
from sklearn.exceptions import ConvergenceWarning
from timing import MAHAL, best, run, table

import mahalcli
from mahalcli.arrays import Array, unit_rows

DRAWS = 10
BATCHES = 1000
BATCH_ROWS = 500
FLIPS = 450


def false_alarms(sets: tuple[DataSet, ...]) -> None:
    multiples, rows, shifts = (2, 3, 5, 10, 20), [], []
    for data, covariance in product(sets, ("empirical", "oas")):
        cells = []
        for size in (*(n * data.train.shape[1] for n in multiples), len(data.train)):
            rates = []
            for seed in range(DRAWS):
                drawn = np.random.default_rng(seed).permutation(len(data.train))[:size]
                model = mahalcli.fit(data.train[drawn], data.labels[drawn], covariance=covariance)
                copies = data.test, data.test.astype(np.float16)
                rates.append([mahalcli.score(model, copy).ood.mean() for copy in copies])
            cells.append(f"{100 * np.mean(rates, axis=0)[0]:.1f}")
            shifts.append(np.abs(np.diff(rates)).max())
        rows.append((data.name, covariance, *cells))
    sizes = " | ".join(f"{n} D" for n in multiples)
    title = f"% of test rows flagged at alpha 0.05, by training rows, mean of {DRAWS} draws"
    table(title, f"Data | Covariance | {sizes} | All", rows)
    print(
        f"\nA float16 copy of the test rows moved no draw by over {100 * max(shifts):.2f} points."
    )


def batches(data: DataSet, ood_share: float, count: int = BATCHES) -> Iterator[Array]:
    random, strangers = np.random.default_rng(0), round(ood_share * BATCH_ROWS)
    for _ in range(count):
        clean = random.choice(data.test, BATCH_ROWS - strangers, replace=False)
        yield np.vstack([clean, random.choice(data.ood, strangers, replace=False)])


def gate(data: DataSet, validation: Array) -> None:
    settings: dict[str, dict[str, Any]] = {
        "default": {},
        "relative, normalised": {"method": "relative", "normalize": True},
    }
    models = [
        mahalcli.calibrate(mahalcli.fit(data.train, data.labels, **options), validation)
        for options in settings.values()
    ]
    cases = {f"{share:.0%} out of scope": batches(data, share) for share in (0, 0.05, 0.1, 0.2)}
    cases |= {
        "unit length, in scope": map(unit_rows, batches(data, 0, 100)),
        "unit length, out of scope": map(unit_rows, batches(data, 1, 100)),
        "all zeros": map(np.zeros_like, batches(data, 0, 100)),
        "one constant vector": (batch[[0] * BATCH_ROWS] for batch in batches(data, 0, 100)),
    }
    rows = []
    for name, case in cases.items():
        failed = [[not mahalcli.check(model, batch).passed for model in models] for batch in case]
        rows.append((name, len(failed), *(f"{100 * p:.1f}" for p in np.mean(failed, axis=0))))
    title = f"% of {BATCH_ROWS}-row {data.name} batches that fail, calibrated on validation rows"
    table(title, f"Batch | Batches | {' | '.join(settings)}", rows)


def methods(sets: tuple[DataSet, ...]) -> None:
    cells: dict[tuple[str, str], list[str]] = {}
    for data in sets:
        ranked = mahalcli.compare(data.train, data.labels, test=data.test, ood=data.ood).results
        for settings, metrics, _ in ranked:
            if settings.covariance == "empirical":
                key = settings.method, "yes" if settings.normalize else "no"
                cell = f"{100 * metrics.auroc:.2f} / {100 * metrics.fpr95:.1f}"
                cells.setdefault(key, []).append(cell)
    names = " | ".join(data.name for data in sets)
    rows = [(*key, *cells[key]) for key in sorted(cells)]
    table("AUROC / FPR95 in %", f"Method | Normalised | {names}", rows)


def audit(data: DataSet) -> None:
    classes, labels = np.unique(data.labels, return_inverse=True)
    shares = []
    for seed in range(DRAWS):
        random, wrong = np.random.default_rng(seed), labels.copy()
        flipped = random.choice(len(labels), FLIPS, replace=False)
        wrong[flipped] = (labels[flipped] + random.integers(1, len(classes), FLIPS)) % len(classes)
        shares.append(np.isin(mahalcli.audit(data.train, wrong, top=FLIPS).row, flipped).mean())
    print(
        f"\nWith {FLIPS} {data.name} labels flipped, {np.mean(shares):.1%} of audit's top {FLIPS} "
        f"are flipped ones (mean of {DRAWS} draws; the lowest is {min(shares):.1%})."
    )


def cost_of_compare(directory: Path) -> None:
    training = directory / "train_features.npy", directory / "train_labels.npy"
    test, ood = directory / "test_features.npy", directory / "oos_features.npy"
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["MAHAL_MODEL"] = model = f"{scratch}/model.npz"
        commands = [
            ("fit", *training, "-o", model),
            ("eval", test, ood),
            ("compare", *training, "--test", test, "--ood", ood),
        ]
        fit, evaluate, compare = (
            best([run((*MAHAL, *command, "-q")) for _ in range(3)]).seconds for command in commands
        )
    print(
        f"\ncompare takes {compare:.2f} s, {compare / (fit + evaluate):.1f} times fit "
        f"({fit:.2f} s) plus eval ({evaluate:.2f} s)."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), metavar="DIRECTORY")
    parser.add_argument("--only", nargs="+", metavar="PART", help="the parts to run, by name")
    arguments = parser.parse_args()
    if not (directory := arguments.data).is_dir():
        parser.error(f"{directory} is not a directory")
    warnings.simplefilter("ignore", mahalcli.MahalWarning)
    warnings.simplefilter("ignore", ConvergenceWarning)  # of the domain classifier
    sets = embeddings(directory)
    text, both = sets["clinc150"], (sets["clinc150"], sets["fashion"])
    parts: dict[str, Callable[[], None]] = {
        "methods": lambda: methods(both),
        "false_alarms": lambda: false_alarms(both),
        "gate": lambda: gate(text, np.load(directory / "clinc150/val_features.npy")),
        "clean": lambda: embedding_gate.clean(sets),
        "new_classes": lambda: embedding_gate.new_classes(sets),
        "few_rows": lambda: embedding_gate.few_rows(sets),
        "faults": lambda: embedding_gate.faults(sets),
        "loop": lambda: embedding_gate.loop(sets),
        "families": lambda: row_scores.families(sets, directory),
        "losses": lambda: row_scores.losses(sets, directory),
        "grown": lambda: row_scores.grown(sets),
        "layers": lambda: row_scores.layers(directory),
        "scan": lambda: row_scores.scan(sets, directory),
        "cells": lambda: tables.wrong_cells(directory),
        "diamonds": lambda: tables.diamonds(directory),
        "deliveries": lambda: table_gate.deliveries(directory),
        "flight_days": lambda: table_gate.flight_days(directory),
        "monitor": lambda: table_gate.monitor(directory),
        "totals": lambda: table_gate.totals(directory),
        "dirt": lambda: tables.dirt(directory),
        "verdicts": lambda: row_scores.verdicts(sets, directory),
        "retrieval": lambda: row_scores.retrieval(directory),
        "audit": lambda: audit(text),
        "compare": lambda: cost_of_compare(directory / "clinc150"),
    }
    if unknown := set(arguments.only or ()) - set(parts):
        parser.error(f"no part {', '.join(unknown)}. Choose from {', '.join(parts)}")
    for name in arguments.only or parts:
        parts[name]()


if __name__ == "__main__":
    main()
