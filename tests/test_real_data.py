"""Known answers on real features. Skipped unless they are in ../shared/data."""

import io

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score

import mahalcli
from tests import reference
from tests.support import ROOT, assert_close, run

DATA = ROOT.parent / "shared" / "data"
pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="../shared/data is absent")

FILES = {  # training, test and OOD
    "clinc150": (
        ["train_features.npy", "train_labels.npy"],
        "test_features.npy",
        "oos_features.npy",
    ),
    "fashion": (["train.npz"], "test.npz", "mnist.npz"),
}


def paths(name):
    training, test, ood = FILES[name]
    return [DATA / name / file for file in training], DATA / name / test, DATA / name / ood


def arrays(*files):
    loaded = [np.load(file) for file in files]
    return loaded if files[0].suffix == ".npy" else [loaded[0]["features"], loaded[0]["labels"]]


@pytest.mark.parametrize(
    ("name", "covariance", "rank", "classes", "scores"),
    [
        ("clinc150", "empirical", 381, ["translate"] * 2, [-423.156595, -260.255456]),
        ("clinc150", "ledoit-wolf", 384, ["translate"] * 2, [-402.747920, -251.055341]),
        ("clinc150", "oas", 384, ["translate"] * 2, [-405.405399, -252.255364]),
        ("fashion", "empirical", 70, ["9", "2"], [-18.3319618, -61.2696164]),
        ("fashion", "ledoit-wolf", 128, ["9", "2"], [-18.2686899, -61.1640805]),
        ("fashion", "oas", 128, ["9", "2"], [-18.2800632, -61.1868577]),
    ],
)
def test_known_scores_and_the_definition(name, covariance, rank, classes, scores):
    training, test, _ = paths(name)
    run("fit", *training, "--covariance", covariance)
    assert mahalcli.load("model.npz").gaussian.rank == rank
    result = run("score", test)
    assert result.column("class")[:2] == classes
    assert_close(result.column("score", float)[:2], scores)
    assert 0.03 <= np.mean(np.array(result.column("ood")) == "true") <= 0.08
    found = np.load(io.BytesIO(run("score", test, "--per-class", "--format=npy").data))
    assert_close(found, reference.fit_and_score(*arrays(*training), arrays(test)[0], covariance))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [(92.73, 39.5), (98.66, 4.6)]),
        ({"covariance": "ledoit-wolf"}, [(92.83, 39.0), (98.70, 4.6)]),
        ({"normalize": True}, [(94.39, 30.2), (97.78, 10.5)]),
        ({"method": "relative"}, [(97.22, 14.7), (95.76, 18.9)]),
        ({"method": "relative", "normalize": True}, [(97.23, 11.7), (95.82, 18.9)]),
    ],
)
def test_known_detection_figures(options, expected):
    for name, (auroc, fpr95) in zip(FILES, expected, strict=True):
        training, test, ood = paths(name)
        found = mahalcli.evaluate(mahalcli.fit(*training, **options), test, ood).results[0].metrics
        assert 100 * found.auroc == pytest.approx(auroc, abs=0.02)
        assert 100 * found.fpr95 == pytest.approx(fpr95, abs=0.2)


@pytest.mark.parametrize("name", FILES)
def test_the_combined_method_is_good_on_both(name):
    training, test, ood = paths(name)
    detector = mahalcli.fit(*training, method="combined", normalize=True)
    assert mahalcli.evaluate(detector, test, ood).results[0].metrics.auroc >= 0.965


@pytest.mark.parametrize("name", FILES)
def test_half_precision_rows_get_the_same_verdicts(name):
    training, test, _ = paths(name)
    detector, rows = mahalcli.fit(*training), arrays(test)[0]
    full, half = (mahalcli.score(detector, rows.astype(dtype)).ood for dtype in ("f4", "f2"))
    assert np.mean(full != half) < 0.002


def auroc(detector, inside, outside):
    return mahalcli.evaluate(detector, inside, outside).results[0].metrics.auroc


@pytest.mark.parametrize(("name", "least"), [("clinc150", 0.965), ("fashion", 0.97)])
def test_auto_detects_well_at_the_promised_false_alarms(name, least):
    training, test, ood = paths(name)
    detector = mahalcli.fit(*training, auto=True)
    assert auroc(detector, test, ood) >= least
    assert 0.03 <= mahalcli.score(detector, test).ood.mean() <= 0.08


def test_auto_without_labels_on_few_wide_rows():
    with np.load(DATA / "mvtec/bottle.npz") as archive:
        good, broken = (archive["features"][archive["outlier"] == bad] for bad in (False, True))
    assert auroc(mahalcli.fit(good[::2], auto=True), good[1::2], broken) >= 0.95


def test_scan_auto_is_ahead_of_an_isolation_forest():
    with np.load(DATA / "odds/letter.npz") as archive:
        rows, inlier = archive["features"], ~archive["outlier"]
    forest = IsolationForest(random_state=0).fit(rows).score_samples(rows)
    ours = mahalcli.scan(rows, auto=True).score
    assert roc_auc_score(inlier, ours) > roc_auc_score(inlier, forest) + 0.1


def test_a_new_intent_fails_and_passes_once_it_is_taught():
    (train, labels), (test, test_labels) = (
        arrays(DATA / f"banking77/{part}.npz") for part in ("train", "test")
    )
    new, random = np.unique(labels)[0], np.random.default_rng(0)
    detector = mahalcli.fit(train[labels != new], labels[labels != new], auto=True)
    clean = random.choice(test[test_labels != new], 1000, replace=False)
    assert mahalcli.check(detector, clean, strict=True).passed
    group = mahalcli.discover(detector, np.vstack([clean, train[labels == new][:50]])).groups[0]
    assert group.significant and np.mean(group.members.row >= 1000) >= 0.85
    taught = mahalcli.update(detector, group.members.features, [new] * len(group.members.row))
    assert mahalcli.check(taught, clean, strict=True).passed


def test_layers_see_noise_that_the_last_one_misses():
    train, test, noise = (DATA / f"cifar10/{part}.npz" for part in ("train", "test", "noise"))
    layers = mahalcli.fit(train, auto=True, layers=["layer1", "layer2", "layer3", "layer4"])
    last = mahalcli.fit(train, auto=True, features_key="layer4")
    assert auroc(layers, test, noise) > auroc(last, test, noise) + 0.05


def test_scan_finds_the_diamonds_without_a_size():
    path = DATA / "tables/diamonds.csv.gz"
    sizes = pd.read_csv(path)[["x", "y", "z"]]
    is_wrong = (sizes == 0) | (sizes > 20)
    top = mahalcli.scan(path, auto=True, top=60, explain=True)
    named = [
        cell in sizes and is_wrong.at[row, cell]
        for row, cell in zip(top.row, top.cell, strict=True)
    ]
    assert sum(named) == is_wrong.any(axis=1).sum() == 23


def test_a_batch_that_outgrows_the_training_rows_makes_up_no_class():
    features, labels = arrays(*paths("clinc150")[0])
    verdicts = []
    for seed in range(8):
        random = np.random.default_rng(seed)
        new, *known = random.choice(np.unique(labels), 31, replace=False)
        rows = random.permutation(np.flatnonzero(np.isin(labels, known)))
        model, clean = mahalcli.fit(features[rows[:600]], labels[rows[:600]]), features[rows[600:]]
        mixed = np.vstack([clean[:900], features[labels == new]])
        verdicts.append([mahalcli.check(model, batch).passed for batch in (clean, mixed)])
    assert verdicts == [[True, False]] * 8
