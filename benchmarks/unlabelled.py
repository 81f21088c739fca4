"""`fit --clusters` and `scan`, beside scikit-learn's outlier detectors."""

from pathlib import Path
from typing import Any

import numpy as np
from data_sets import MOST_TABLE_ROWS, DataSet, tables
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import LocalOutlierFactor, NearestNeighbors
from sklearn.preprocessing import StandardScaler, normalize
from speed import table

import mahalcli
from mahalcli.arrays import Array

PEERS = "10 neighbours | Isolation forest | Local outlier factor"
TEXT: dict[str, Any] = {"clusters": "auto", "method": "combined", "normalize": True}
FOREIGN = 0.05


def peers(train: Array, test: Array | None = None) -> list[Array]:
    """Higher is more ordinary. Without `test`, of the training rows among themselves."""
    factor = LocalOutlierFactor(novelty=test is not None).fit(train)
    return [
        -NearestNeighbors(n_neighbors=10).fit(train).kneighbors(test)[0].mean(axis=1),
        IsolationForest(random_state=0).fit(train).score_samples(train if test is None else test),
        factor.negative_outlier_factor_ if test is None else factor.score_samples(test),
    ]


def report(title: str, headings: str, results: dict[str, tuple[Array, list[Array]]]) -> None:
    aurocs = {
        name: [100 * roc_auc_score(~outlier, scores) for scores in found]
        for name, (outlier, found) in results.items()
    }
    aurocs["Mean"] = np.mean(list(aurocs.values()), axis=0).tolist()
    rows = [(name, *(f"{value:.1f}" for value in row)) for name, row in aurocs.items()]
    table(f"{title}: AUROC in %", f"Data | {headings}", rows)


def clusters(sets: dict[str, DataSet], directory: Path) -> None:
    results, alarms = {}, []
    for data in sets.values():
        rows = np.vstack([data.test, data.ood])
        models = (
            mahalcli.fit(data.train, **TEXT),
            mahalcli.fit(data.train, no_labels=True, normalize=True),
        )
        found = [mahalcli.score(model, rows) for model in models]
        alarms.append(f"{found[0].ood[: len(data.test)].mean():.1%}")
        others = peers(normalize(data.train), normalize(rows))
        results[data.name] = (
            np.arange(len(rows)) >= len(data.test),
            [s.score for s in found] + others,
        )
    report("Embeddings without labels, normalised", f"Clusters | One Gaussian | {PEERS}", results)
    print(f"\nWith clusters, {', '.join(alarms)} of the clean rows are flagged.")

    results = {}
    for name, rows, outlier in tables(directory):
        inliers = np.flatnonzero(~outlier)
        train = np.isin(
            np.arange(len(rows)), inliers[: min(int(0.6 * len(inliers)), MOST_TABLE_ROWS)]
        )
        models = (
            mahalcli.fit(rows[train], clusters="auto", covariance="oas"),
            mahalcli.fit(rows[train], no_labels=True, covariance="oas"),
        )
        scaled = StandardScaler().fit(rows[train]).transform(rows)
        ours = [mahalcli.score(model, rows[~train]).score for model in models]
        results[name] = outlier[~train], ours + peers(scaled[train], scaled[~train])
    report("Tables, fitted on clean rows", f"Clusters | One Gaussian | {PEERS}", results)


def scan(sets: dict[str, DataSet], directory: Path) -> None:
    results = {}
    for name, rows, outlier in tables(directory):
        rows, outlier = rows[:MOST_TABLE_ROWS], outlier[:MOST_TABLE_ROWS]
        ours = [mahalcli.scan(rows).score, mahalcli.scan(rows, clusters="auto").score]
        results[name] = outlier, ours + peers(StandardScaler().fit_transform(rows))
    report("Dirty tables", f"scan | --clusters | {PEERS}", results)

    results = {}
    for data in sets.values():
        count = round(len(data.test) * FOREIGN / (1 - FOREIGN))
        rows = np.vstack(
            [data.test, np.random.default_rng(0).choice(data.ood, count, replace=False)]
        )
        settings: list[dict[str, Any]] = [
            {},
            {"clusters": "auto"},
            {"clusters": "auto", "normalize": True},
        ]
        ours = [mahalcli.scan(rows, **options).score for options in settings]
        others = peers(rows)
        others.insert(1, peers(normalize(rows))[0])
        results[data.name] = np.arange(len(rows)) >= len(data.test), ours + others
    headings = PEERS.replace(" |", " | by cosine |", 1)
    report(
        "Embeddings with 5% foreign rows",
        f"scan | --clusters | and --normalize | {headings}",
        results,
    )
