"""The real features that the detection benchmarks use. docs/benchmarks.md describes them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mahalcli.arrays import Array

MOST_TABLE_ROWS = 5000
NEAR = ("clinc150 near", "banking77", "hwu64", "agnews", "fashion near", "cifar10")


@dataclass(frozen=True)
class DataSet:
    name: str
    train: Array
    labels: Array
    test: Array
    test_labels: Array
    ood: Array
    new_classes: tuple[Array, ...] = ()  # the training and test rows of each held-out class

    def near(self, name: str) -> "DataSet":
        """With every fourth class held out, whose test rows are then out of distribution."""
        held = np.unique(self.labels)[::4]
        known, clean = ~np.isin(self.labels, held), ~np.isin(self.test_labels, held)
        new = (
            np.vstack([self.train[self.labels == c], self.test[self.test_labels == c]])
            for c in held
        )
        rows = self.train[known], self.labels[known], self.test[clean], self.test_labels[clean]
        return DataSet(name, *rows, self.test[~clean], tuple(new))

    def few(self, classes: int) -> "DataSet":
        """With only some classes known, as most users have."""
        labels = np.unique(self.labels)
        known = labels[:: max(len(labels) // classes, 1)][:classes]
        train, test = np.isin(self.labels, known), np.isin(self.test_labels, known)
        rows = self.train[train], self.labels[train], self.test[test], self.test_labels[test]
        return DataSet(f"{self.name}, {classes} classes", *rows, self.ood)

    def far(self) -> "DataSet":
        """With junk as the strange rows: training rows whose columns are each shuffled."""
        junk = np.random.default_rng(0).permuted(self.train, axis=0)[:1000]
        return replace(self, ood=junk)


def embeddings(directory: Path) -> dict[str, DataSet]:
    def archives(name: str, key: str = "features") -> DataSet:
        train, test = (np.load(directory / f"{name}/{part}.npz") for part in ("train", "test"))
        digits = np.load(directory / "fashion/mnist.npz")["features"]
        return DataSet(name, train[key], train["labels"], test[key], test["labels"], digits)

    files = "train_features", "train_labels", "test_features", "test_labels", "oos_features"
    clinc = DataSet("clinc150", *(np.load(directory / f"clinc150/{name}.npy") for name in files))
    fashion = archives("fashion")
    texts = map(archives, ("banking77", "hwu64", "agnews"))
    wholes = clinc, *texts, fashion, archives("cifar10", "layer4")
    near = (whole.near(name) for whole, name in zip(wholes, NEAR, strict=True))
    return {data.name: data for data in (clinc, fashion, *near)}


def texts(directory: Path) -> dict[str, DataSet]:
    """Sets of a narrow domain, or with few rows. sst2 marks other texts by negative labels."""
    found = {}
    for name in "sst2", "stance", "xquad":
        with np.load(directory / f"texts/{name}.npz") as archive:
            train, labels, test, truth = (
                archive[f"{part}_{kind}"] for part in ("train", "test") for kind in "xy"
            )
        data = DataSet(name, train, labels, test[truth >= 0], truth[truth >= 0], test[truth < 0])
        found[name] = data if len(data.ood) else data.near(name)
    return found


def dirty(directory: Path, family: str) -> Iterator[tuple[str, Array, Array]]:
    """Each set's name, rows and which are outliers, shuffled. The family is odds or mvtec."""
    for path in sorted(directory.glob(f"{family}/*.npz")):
        with np.load(path) as archive:
            order = np.random.default_rng(0).permutation(len(archive["outlier"]))
            yield path.stem, archive["features"][order], archive["outlier"][order]


def clean(directory: Path, family: str) -> Iterator[DataSet]:
    """With 60% of the inliers for training, and all other rows for testing."""
    for name, rows, outlier in dirty(directory, family):
        inliers = rows[~outlier]
        train, test = np.split(inliers, [min(int(0.6 * len(inliers)), MOST_TABLE_ROWS)])
        yield DataSet(name, train, np.zeros(len(train)), test, np.zeros(len(test)), rows[outlier])
