"""The scores of `--auto`, beside fixed settings and scikit-learn's outlier detectors."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from data_sets import MOST_TABLE_ROWS, NEAR, DataSet, clean, dirty, texts
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler, normalize
from timing import table

import mahalcli
from mahalcli.arrays import Array

Recipes = dict[str, dict[str, Any]]

ONE_GAUSSIAN: dict[str, Any] = {"no_labels": True, "covariance": "oas"}
WITH_LABELS: Recipes = {
    "Textbook": {},
    "`relative`, normalised": {"method": "relative", "normalize": True},
}
WITHOUT_LABELS: Recipes = {"One Gaussian": ONE_GAUSSIAN}
FOR_TABLES: Recipes = {"One Gaussian": ONE_GAUSSIAN}
MINILM = "clinc150", "banking77", "agnews", "sst2", "stance", "xquad"  # share one encoder
FOREIGN = 0.05
LAYERS = [f"layer{number}" for number in (1, 2, 3, 4)]


def auroc(outlier: Array, scores: Array) -> float:
    return 100 * float(roc_auc_score(~outlier, scores))


def neighbours(count: int, train: Array, test: Array | None = None) -> Array:
    """Higher is more ordinary. Without `test`, of the training rows among themselves."""
    scores: Array = -NearestNeighbors(n_neighbors=count).fit(train).kneighbors(test)[0].mean(axis=1)
    return scores


def report(
    title: str, headings: Iterable[str], results: dict[str, list[float]], unit: str = "AUROC in %"
) -> None:
    results["Mean"] = np.nanmean(list(results.values()), axis=0).tolist()
    rows = [
        (name, *(f"{value:.1f}".replace("nan", "") for value in row))
        for name, row in results.items()
    ]
    table(f"{title}: {unit}", " | ".join(["Data", *headings]), rows)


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


def grown(sets: dict[str, DataSet]) -> None:
    """False alarms by class, and after the training rows came in two halves."""
    results = {}
    for data in map(sets.__getitem__, NEAR):
        order = np.random.default_rng(0).permutation(len(data.train))
        halves = [(data.train[some], data.labels[some]) for some in np.array_split(order, 2)]
        found = []
        for auto in False, True:
            first, second = (mahalcli.fit(*half, auto=auto) for half in halves)
            models = mahalcli.update(first, *halves[1]), mahalcli.merge([first, second])
            found += [100 * mahalcli.score(model, data.test).ood.mean() for model in models]
        flagged = mahalcli.score(mahalcli.fit(data.train, data.labels, auto=True), data.test).ood
        classes, sizes = np.unique(data.test_labels, return_counts=True)
        by_class = [100 * flagged[data.test_labels == c].mean() for c in classes[sizes >= 50]]
        results[data.name] = [*found, max(by_class, default=np.nan)]
    headings = ["`update`", "`merge`", "`--auto` `update`", "`--auto` `merge`", "Worst class"]
    report("False alarms", headings, results, "% of clean rows")


def families(sets: dict[str, DataSet], directory: Path) -> None:
    family("Embeddings with labels", sets.values(), WITH_LABELS)
    few = [sets[name].few(3) for name in NEAR if name != "agnews"]
    family("Embeddings with three classes", few, WITH_LABELS)
    far = (data.far() for data in (*map(sets.__getitem__, NEAR), *few))
    family("Embeddings against rows of shuffled columns", far, WITH_LABELS)
    family("Embeddings without labels", sets.values(), WITHOUT_LABELS)
    family("MVTec", clean(directory, "mvtec"), WITHOUT_LABELS)
    family("ODDS", clean(directory, "odds"), FOR_TABLES)


def losses(sets: dict[str, DataSet], directory: Path) -> None:
    """Against each set's own outliers, shuffled columns, and the other sets of its encoder."""
    sets = sets | texts(directory)
    sets |= {f"{name}, 3 classes": sets[name].few(3) for name in NEAR if name != "agnews"}
    results: dict[str, list[float]] = {}
    for name, data in sets.items():
        outliers = [data.ood, data.far().ood]
        if name.startswith(MINILM):
            outliers += [sets[other].test[:600] for other in MINILM if not name.startswith(other)]
        results[name] = []
        for labels in data.labels, None:
            model, found = mahalcli.fit(data.train, labels, auto=True), []
            for outside in outliers:
                rows = np.vstack([data.test, outside])
                is_outlier = np.arange(len(rows)) >= len(data.test)
                theirs = auroc(is_outlier, neighbours(10, normalize(data.train), normalize(rows)))
                found.append((auroc(is_outlier, mahalcli.score(model, rows).score), theirs))
            results[name] += [found[0][0], max(theirs - ours for ours, theirs in found)]
        results[name].append(found[0][1])
    headings = "With labels", "Worst loss", "Without", "Worst loss", "10 neighbours"
    report("Its own outliers, and the worst loss to cosine neighbours", headings, results)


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
        ours = mahalcli.scan(rows).score, mahalcli.scan(rows, auto=False).score
        results[name] = [auroc(outlier, s) for s in (*ours, forest, neighbours(50, scaled))]
    report("Dirty ODDS", ["mahal", "`--no-auto`", "Isolation forest", "50 neighbours"], results)

    results = {}
    for data in sets.values():
        count = round(len(data.test) * FOREIGN / (1 - FOREIGN))
        foreign = np.random.default_rng(0).choice(data.ood, count, replace=False)
        rows = np.vstack([data.test, foreign])
        ours = mahalcli.scan(rows).score, mahalcli.scan(rows, auto=False).score
        outlier = np.arange(len(rows)) >= len(data.test)
        results[data.name] = [auroc(outlier, s) for s in (*ours, neighbours(10, normalize(rows)))]
    report("Embeddings with 5% foreign rows", ["mahal", "`--no-auto`", "10 neighbours"], results)


def verdicts(sets: dict[str, DataSet], directory: Path) -> None:
    """A batch has a tenth of outliers, and its 50 strangest rows get verdicts. Other rows test."""
    results = {}
    for name, data in (sets | texts(directory)).items():
        random, model = np.random.default_rng(0), mahalcli.fit(data.train, data.labels, auto=True)
        inside, outside = random.permutation(data.test), random.permutation(data.ood)
        clean_rows, foreign = min(len(inside) // 3, 450), min(len(outside) // 3, 50)
        batch = np.vstack([inside[:clean_rows], outside[:foreign]])
        top = mahalcli.score(model, batch, top=50).row
        said = pd.DataFrame({"row": top, "verdict": np.where(top < clean_rows, "fine", "bad")})
        rows = np.vstack([inside[clean_rows:], outside[foreign:]])
        outlier = np.arange(len(rows)) >= len(inside) - clean_rows
        found = [
            mahalcli.score(m, rows) for m in (model, mahalcli.update(model, batch, verdicts=said))
        ]
        before, after = (auroc(outlier, scores.score) for scores in found)
        alarms = [100 * scores.ood[~outlier].mean() for scores in found]
        results[name] = [before, after, after - before, *alarms]
    headings = "Before", "After", "Gain", "False alarms before", "And after"
    report("Learning from 50 verdicts", headings, results)


def retrieval(directory: Path) -> None:
    """Fitted on passages and calibrated on 300 questions, against questions on other articles."""
    data = texts(directory)["xquad"]
    asked = np.random.default_rng(0).permutation(data.test)
    held, rows = asked[:300], np.vstack([asked[300:], data.ood])
    outlier, results = np.arange(len(rows)) >= len(asked) - 300, {}
    nearest = {"method": "neighbours", "neighbours": 1, "normalize": True, "store_rows": 100_000}
    recipes: Recipes = {"The default": {}, "The guide's settings": nearest | ONE_GAUSSIAN}
    for name, options in recipes.items():
        flagged = mahalcli.score(
            mahalcli.calibrate(mahalcli.fit(data.train, **options), held), rows
        ).ood
        results[name] = [100 * flagged[outlier].mean(), 100 * flagged[~outlier].mean()]
    best = [(normalize(some) @ normalize(data.train).T).max(axis=1) for some in (held, rows)]
    flagged = best[1] < np.quantile(best[0], 0.05)
    results["The best cosine"] = [100 * flagged[outlier].mean(), 100 * flagged[~outlier].mean()]
    report("A retrieval system's guard", ("Caught", "False alarms"), results, "%")
