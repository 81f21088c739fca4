"""What must hold of every method, for any number of classes."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import mahalcli

pytestmark = pytest.mark.filterwarnings("ignore::mahalcli.MahalWarning")
DIM = 128
any_classes = pytest.mark.parametrize("classes", [2, 3, 5, 30])


def embeddings(rows, classes, seed):
    """As an encoder's: off the origin, with a few strong directions and many weak ones."""
    fixed, random = np.random.default_rng(0), np.random.default_rng(seed)
    mix = fixed.normal(size=(DIM, DIM)) / np.arange(1, DIM + 1)[:, None]
    centres, offset = 1.5 * fixed.normal(size=(classes, DIM)), fixed.normal(size=DIM)
    labels = np.arange(rows) % classes
    return (centres[labels] + random.normal(size=(rows, DIM))) @ mix + offset, labels


def junk(rows):
    random = np.random.default_rng(9)
    noise = rows.mean(axis=0) + rows.std(axis=0) * random.normal(size=(100, DIM))
    return np.vstack([noise, random.permuted(rows, axis=0)[:100], random.normal(size=(100, DIM))])


@any_classes
@pytest.mark.parametrize("rows", [150, 900])
@pytest.mark.parametrize("way", ["labels", "no labels", "layers"])
def test_auto_flags_noise_and_few_clean_rows(classes, rows, way):
    def given(features):
        return dict(zip(["layer1", "layer2"], np.hsplit(features, 2), strict=True))

    wrap = given if way == "layers" else np.asarray
    features, labels = embeddings(rows, classes, 1)
    model = mahalcli.fit(wrap(features), None if way == "no labels" else labels, auto=True)
    assert mahalcli.score(model, wrap(junk(features))).ood.mean() > 0.95
    assert mahalcli.score(model, wrap(embeddings(1000, classes, 2)[0])).ood.mean() < 0.11


@any_classes
def test_a_scan_ranks_noise_first(classes):
    features, labels = embeddings(400, classes, 1)
    features[:3] = junk(features)[::100]
    assert set(mahalcli.scan(features, labels, auto=True, top=3).row) == {0, 1, 2}


@any_classes
@pytest.mark.parametrize("covariance", ["empirical", "oas", "ledoit-wolf", "shrunk"])
@pytest.mark.parametrize("method", ["mahalanobis", "relative", "combined"])
def test_a_row_further_out_never_looks_more_normal(classes, covariance, method):
    features, labels = embeddings(300, classes, 1)
    model = mahalcli.fit(features, labels, method=method, covariance=covariance)
    clean = embeddings(300, classes, 2)[0]
    scores = [mahalcli.score(model, rows).score for rows in (clean, 10 * junk(features))]
    assert roc_auc_score(np.arange(600) < 300, np.concatenate(scores)) > 0.9
