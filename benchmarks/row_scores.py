"""The scores of `--auto`, beside fixed settings and scikit-learn's outlier detectors."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from data_sets import MOST_TABLE_ROWS, DataSet, clean, dirty
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler, normalize
from speed import table

import mahalcli
from mahalcli.arrays import Array

Recipes = dict[str, dict[str, Any]]

COMBINED: dict[str, Any] = {"method": "combined", "normalize": True}
ONE_GAUSSIAN: dict[str, Any] = {"no_labels": True, "covariance": "oas"}
WITH_LABELS: Recipes = {
    "Default": {},
    "`relative`, normalised": {"method": "relative", "normalize": True},
    "`combined`": {"method": "combined"},
    "`combined`, normalised": COMBINED,
}
WITHOUT_LABELS: Recipes = {
    "One Gaussian": ONE_GAUSSIAN,
    "One, normalised": ONE_GAUSSIAN | {"normalize": True},
    "Clusters, `combined`, normalised": COMBINED | {"clusters": "auto"},
}
FOR_TABLES: Recipes = {
    "One Gaussian": ONE_GAUSSIAN,
    "Clusters": {"clusters": "auto", "covariance": "oas"},
}
FOREIGN = 0.05
LAYERS = [f"layer{number}" for number in (1, 2, 3, 4)]


def auroc(outlier: Array, scores: Array) -> float:
    return 100 * float(roc_auc_score(~outlier, scores))


def neighbours(count: int, train: Array, test: Array | None = None) -> Array:
    """Higher is more ordinary. Without `test`, of the training rows among themselves."""
    scores: Array = -NearestNeighbors(n_neighbors=count).fit(train).kneighbors(test)[0].mean(axis=1)
    return scores


def report(title: str, headings: Iterable[str], results: dict[str, list[float]]) -> None:
    results["Mean"] = np.mean(list(results.values()), axis=0).tolist()
    rows = [(name, *(f"{value:.1f}" for value in row)) for name, row in results.items()]
    table(f"{title}: AUROC in %", " | ".join(["Data", *headings]), rows)


def family(title: str, sets: Iterable[DataSet], recipes: Recipes) -> None:
    """Neighbours get standardised columns of a table, and unit rows of embeddings."""
    results = {}
    for data in sets:
        rows, labels = np.vstack([data.test, data.ood]), data.labels
        outlier = np.arange(len(rows)) >= len(data.test)
        given = labels if recipes is WITH_LABELS else None
        found = [
            mahalcli.score(mahalcli.fit(data.train, given, **options), rows)
            for options in ({"auto": True}, *recipes.values())
        ]
        scale = StandardScaler().fit(data.train).transform if recipes is FOR_TABLES else normalize
        scores = [*(s.score for s in found), neighbours(10, scale(data.train), scale(rows))]
        alarms = 100 * found[0].ood[~outlier].mean()
        results[data.name] = [*(auroc(outlier, one) for one in scores), alarms]
    report(title, ["`--auto`", *recipes, "10 neighbours", "False alarms of `--auto`"], results)


def families(sets: dict[str, DataSet], directory: Path) -> None:
    family("Embeddings with labels", sets.values(), WITH_LABELS)
    family("Embeddings without labels", sets.values(), WITHOUT_LABELS)
    family("MVTec", clean(directory, "mvtec"), WITHOUT_LABELS)
    family("ODDS", clean(directory, "odds"), FOR_TABLES)


def layers(directory: Path) -> None:
    train, test = (dict(np.load(directory / f"cifar10/{part}.npz")) for part in ("train", "test"))
    held = np.unique(train["labels"])[::4]
    is_new, is_known = np.isin(test["labels"], held), ~np.isin(train["labels"], held)

    def some(arrays: Any, rows: Array) -> dict[str, Array]:
        return {name: arrays[name][rows] for name in LAYERS}

    strange = {"new class": some(test, is_new)}
    for name in "noise", "blur", "dark":  # of the first test images
        spoilt = np.load(directory / f"cifar10/{name}.npz")
        strange[name] = some(spoilt, ~is_new[: len(spoilt["layer1"])])
    choices: Recipes = {
        "`--auto`, all four": {"layers": LAYERS},
        "The last": {"features_key": "layer4"},
    }
    results = {name: list[float]() for name in strange}
    for options in choices.values():
        model = mahalcli.fit(some(train, is_known), train["labels"][is_known], auto=True, **options)
        inside = mahalcli.score(model, some(test, ~is_new)).score
        for name, rows in strange.items():
            scores = np.concatenate([inside, mahalcli.score(model, rows).score])
            results[name].append(auroc(np.arange(len(scores)) >= len(inside), scores))
    report("cifar10's layers", choices, results)


def scan(sets: dict[str, DataSet], directory: Path) -> None:
    results = {}
    for name, rows, outlier in dirty(directory, "odds"):
        rows, outlier = rows[:MOST_TABLE_ROWS], outlier[:MOST_TABLE_ROWS]
        scaled = StandardScaler().fit_transform(rows)
        forest = IsolationForest(random_state=0).fit(scaled).score_samples(scaled)
        ours = mahalcli.scan(rows, auto=True).score, mahalcli.scan(rows).score
        results[name] = [auroc(outlier, s) for s in (*ours, forest, neighbours(50, scaled))]
    report("Dirty ODDS", ["`--auto`", "Default", "Isolation forest", "50 neighbours"], results)

    results = {}
    for data in sets.values():
        count = round(len(data.test) * FOREIGN / (1 - FOREIGN))
        foreign = np.random.default_rng(0).choice(data.ood, count, replace=False)
        rows = np.vstack([data.test, foreign])
        ours = mahalcli.scan(rows, auto=True).score, mahalcli.scan(rows).score
        outlier = np.arange(len(rows)) >= len(data.test)
        results[data.name] = [auroc(outlier, s) for s in (*ours, neighbours(10, normalize(rows)))]
    report("Embeddings with 5% foreign rows", ["`--auto`", "Default", "10 neighbours"], results)
