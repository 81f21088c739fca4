"""The real features that the detection benchmarks use. docs/benchmarks.md describes them."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mahalcli.arrays import Array

MOST_TABLE_ROWS = 5000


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


def embeddings(directory: Path) -> dict[str, DataSet]:
    def archives(name: str) -> list[Array]:
        parts = (np.load(directory / f"{name}/{part}.npz") for part in ("train", "test"))
        return [part[key] for part in parts for key in ("features", "labels")]

    files = "train_features", "train_labels", "test_features", "test_labels", "oos_features"
    clinc = DataSet("clinc150", *(np.load(directory / f"clinc150/{name}.npy") for name in files))
    train, labels, test, test_labels = archives("banking77")
    banking = DataSet("", train, labels, test, test_labels, test[:0]).near("banking77")
    train, labels, test, test_labels = archives("fashion")
    digits = np.load(directory / "fashion/mnist.npz")["features"]
    fashion = DataSet("fashion", train, labels, test, test_labels, digits)
    return {data.name: data for data in (clinc, clinc.near("clinc150 near"), banking, fashion)}


def tables(directory: Path) -> Iterator[tuple[str, Array, Array]]:
    """Each ODDS set's name, rows and which are outliers, shuffled."""
    for path in sorted(directory.glob("odds/*.npz")):
        with np.load(path) as archive:
            order = np.random.default_rng(0).permutation(len(archive["outlier"]))
            yield path.stem, archive["features"][order], archive["outlier"][order]
