"""Tables with categories and gaps: wrong cells, false alarms, and real errors."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import IsolationForest
from sklearn.impute import SimpleImputer
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from timing import table

import mahalcli
from mahalcli.arrays import Array

TESTED_SHARE = 0.3
MOST_TESTED = 8000
REFERENCE_ROWS = 10_000  # for the peers, as many as mahal samples


def month(directory: Path, number: int) -> Any:
    flights = pd.read_parquet(directory / "tables/flights.parquet")
    return flights[pd.to_datetime(flights["date"]).dt.month == number]


def splits(directory: Path) -> Iterator[tuple[str, Any, Any]]:
    """Each table's name, its training rows and its test rows."""
    frames = {
        "flights of April": month(directory, 4),
        "diamonds": pd.read_csv(directory / "tables/diamonds.csv.gz"),
        "penguins": pd.read_csv(directory / "tables/penguins.csv"),
    }
    for name, frame in frames.items():
        test = frame.sample(frac=TESTED_SHARE, random_state=0)
        yield name, frame.drop(test.index), test[:MOST_TESTED]
    april = frames["flights of April"].sample(MOST_TESTED, random_state=0)
    yield "April, fitted on March", month(directory, 3), april


def spoilt(rows: Any, columns: list[str], are_numbers: bool) -> tuple[Any, Array, Array]:
    """Rows in which one cell has another row's value, with its column and its true value.

    A number counts only if it moved by over a deviation.
    """
    random, parts, names, truths = np.random.default_rng(0), [], [], []
    rows = pd.concat([rows] * max(1000 // len(rows), 1), ignore_index=True)
    chosen = random.choice(columns, len(rows))
    for column in columns:
        own = rows[chosen == column].dropna(subset=column)
        true, other = own[column].to_numpy(), random.choice(rows[column].dropna(), len(own))
        counts = np.abs(other - true) > rows[column].std() if are_numbers else other != true
        parts.append(own.assign(**{column: other})[counts])
        names += [column] * int(counts.sum())
        truths += list(true[counts])
    return pd.concat(parts), np.array(names), np.array(truths)


def encoder(numbers: list[str], categories: list[str]) -> Any:
    """What a user of scikit-learn would write."""
    return make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), numbers),
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), categories),
    )


def roles(model: mahalcli.Detector) -> tuple[list[str], list[str]]:
    assert model.schema
    return list(model.schema.names("number")), list(model.schema.names("category"))


def wrong_cells(directory: Path) -> None:
    detection, cells = [], []
    for name, train, test in splits(directory):
        model = mahalcli.fit(train, auto=True, no_labels=True, by="none")
        numbers, categories = roles(model)
        encode = encoder(numbers, categories).fit(train).transform
        known = encode(train.sample(min(len(train), REFERENCE_ROWS), random_state=0))
        forest = IsolationForest(random_state=0).fit(known)
        index = NearestNeighbors(n_neighbors=5).fit(known)
        wrong_number, column, truth = spoilt(test, numbers, True)
        wrong_category, category, _ = spoilt(test, categories, False)
        frames = test, wrong_number, wrong_category
        ours = [mahalcli.score(model, frame, explain=True) for frame in frames]
        programs = (
            [found.score for found in ours],
            [forest.score_samples(encode(frame)) for frame in frames],
            [-index.kneighbors(encode(frame))[0].mean(axis=1) for frame in frames],
        )
        aurocs = (" / ".join(auroc(clean, bad) for bad in both) for clean, *both in programs)
        detection.append((name, *aurocs))

        clean, found, by_category = ours
        assert by_category.cell is not None
        is_right = found.ood & (found.cell == column)
        expected = np.asarray(found.expected)[is_right].astype(float)
        misses = np.abs(expected - truth[is_right]) / train[numbers].std()[column[is_right]]
        has_gap = test[numbers + categories].isna().any(axis=1).to_numpy()
        cells.append(
            (
                name,
                f"{100 * is_right.sum() / found.ood.sum():.0f}",
                f"{np.median(misses):.2f}",
                f"{100 * np.mean(np.equal(by_category.cell, category)[by_category.ood]):.0f}",
                f"{100 * clean.ood.mean():.1f}",
                f"{100 * clean.ood[has_gap].mean():.1f} of {has_gap.sum()}" if any(has_gap) else "",
            )
        )
    title = "AUROC in % for a wrong number / a wrong category"
    table(title, "Data | mahal | Isolation forest | 5 neighbours", detection)
    headings = (
        "Data | Right number % | Median miss | Right category % | False alarms % | With gaps %"
    )
    table("The cell that flagged rows are blamed on", headings, cells)


def auroc(clean: Array, bad: Array) -> str:
    is_clean = np.arange(len(clean) + len(bad)) < len(clean)
    return f"{100 * roc_auc_score(is_clean, np.concatenate([clean, bad])):.1f}"


def diamonds(directory: Path) -> None:
    path = directory / "tables/diamonds.csv.gz"
    sizes = pd.read_csv(path)[["x", "y", "z"]]
    is_wrong = (sizes == 0) | (sizes > 20)  # millimetres. The largest sound one is under 11
    top = mahalcli.scan(path, auto=True, top=60, explain=True)
    listed = is_wrong.any(axis=1).to_numpy()[top.row]
    blamed = zip(top.row, np.asarray(top.cell), strict=True)
    named = sum(cell in sizes and is_wrong.at[row, cell] for row, cell in blamed)
    print(
        f"\nOf {is_wrong.any(axis=1).sum()} diamonds with a zero or absurd size, {listed.sum()} "
        f"are in scan's top {np.flatnonzero(listed)[-1] + 1}, and {named} with that cell."
    )


def dirt(directory: Path) -> None:
    """A cell is wrong where the dirty table differs from the clean one."""
    lines = []
    for name in "hospital", "flight_times":
        paths = [directory / f"dirty/{name}_{kind}.csv.gz" for kind in ("dirty", "clean")]
        given, right = (pd.read_csv(path, dtype=str, keep_default_na=False) for path in paths)
        right.columns = given.columns
        found = mahalcli.scan(paths[0], top=100, explain=True)
        assert found.cell is not None and found.expected is not None
        cells = list(zip(found.row, found.cell, strict=True))
        is_wrong = [given.at[cell] != right.at[cell] for cell in cells]
        is_mended = [
            right.at[cell] == told for cell, told in zip(cells, found.expected, strict=True)
        ]
        lines.append(
            (name, str(sum(is_wrong)), str(int(np.logical_and(is_wrong, is_mended).sum())))
        )
    table("The top 100 cells of scan", "Table | Really wrong | With the right value", lines)
