"""The default for embeddings: narrow domains, near copies, wrong labels and broad new classes."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import normalize

import mahalcli

DIM = 160


def texts(count, seed, domain=0, lean=0.6):
    """Unit rows that share the direction of their domain, with unequal spread."""
    random = np.random.default_rng(seed)
    noise = normalize(random.normal(size=(count, DIM)) * np.linspace(1, 2, DIM))
    return normalize(noise + lean * normalize(np.random.default_rng(domain).normal(size=(1, DIM))))


def stored_cosines(model, row):
    mahalcli.save(model, "model.npz")
    with np.load("model.npz") as arrays:
        wide = [a for a in arrays.values() if a.shape[-1:] == (DIM,) and a.dtype.kind == "f"]
    return normalize(np.vstack(wide)) @ row


@pytest.mark.parametrize("labels", [None, np.arange(900) % 2])
def test_a_narrow_domain_tells_rows_that_lack_its_direction(labels):
    model = mahalcli.fit(texts(900, 1), labels, auto=True)
    scores = mahalcli.score(model, np.vstack([texts(200, 2), texts(200, 3, lean=0)])).score
    assert roc_auc_score(np.arange(400) < 200, scores) > 0.97


@pytest.mark.parametrize(("copies", "noise"), [(5, 0.01), (40, 0), (150, 0.004)])
def test_no_stored_vector_is_a_row_with_many_spellings(copies, noise):
    secret = texts(1, 5, domain=9)[0]
    spellings = secret + np.random.default_rng(0).normal(0, noise, (copies, DIM))
    rows = np.vstack([texts(800, 1), normalize(spellings)])
    assert stored_cosines(mahalcli.fit(rows), secret).max() < 0.8
    grown = mahalcli.update(mahalcli.fit(texts(800, 2)), rows)
    assert stored_cosines(grown, secret).max() < 0.8
    assert grown.describe()["rows"] == 800 + len(rows)


@pytest.mark.parametrize("auto", [False, True])
def test_a_class_of_one_text_in_several_spellings_gets_a_warning(auto):
    spellings = texts(1, 5) + np.random.default_rng(0).normal(0, 0.003, (8, DIM))
    labels = ["a"] * 200 + ["b"] * 200 + ["secret"] * 8
    with pytest.warns(mahalcli.MahalWarning, match="class secret has under 5 distinct rows"):
        mahalcli.fit(np.vstack([texts(400, 1), spellings]), labels, auto=auto)


def test_audit_lists_few_rows_of_classes_that_overlap_and_counts_the_wrong_labels():
    random, labels = np.random.default_rng(0), np.arange(3000) % 5
    rows = random.normal(size=(3000, 20)) + 2.8 * np.eye(20)[labels]
    assert len(mahalcli.audit(rows, labels)) < len(mahalcli.audit(rows, labels, top=3000)) / 4
    labels[:150] = (labels[:150] + random.integers(1, 5, 150)) % 5
    suspects = mahalcli.audit(rows, labels)
    assert 110 < suspects.probably_wrong < 190
    assert np.sum(suspects.row < 150) > 115 and len(suspects) < 330


def test_a_few_rows_teach_a_broad_class():
    def broad(count, seed):
        return normalize(texts(count, seed, lean=0.45) + 0.35 * texts(1, 0, domain=7, lean=9))

    model = mahalcli.fit(texts(900, 1), np.arange(900) % 3, auto=True)
    taught = mahalcli.update(model, broad(12, 2), [3] * 12)
    mahalcli.save(taught, "taught.npz")
    before, after = (
        mahalcli.score(each, broad(400, 3)).ood.mean()
        for each in (model, mahalcli.load("taught.npz"))
    )
    assert before > 0.2 and after < before / 2
    assert mahalcli.score(taught, texts(300, 4, lean=0)).ood.mean() > 0.85
