"""Known answers on real features. Skipped unless they are in ../shared/data."""

import io

import numpy as np
import pytest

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
