"""The commands that write or describe a model."""

import re
from pathlib import Path

import numpy as np
import pytest

import mahalcli
from mahalcli.model.settings import COVARIANCES
from tests import reference
from tests.support import EXPECTED, X, assert_close, blobs, refusal, run, y

pytestmark = pytest.mark.usefixtures("base")


def scores_of(model):
    return mahalcli.score(mahalcli.load(model), X, per_class=True).per_class


def test_fit_writes_a_model_and_a_summary():
    Path("model.npz").unlink()
    result = run("fit", "X.npy", "y.npy")
    assert not result.data
    for fact in ("rows +300", "columns +8", "classes +3", "rank +8", "Next: mahal score"):
        assert re.search(fact, result.err)
    assert_close(scores_of("model.npz"), EXPECTED)
    assert run("fit", "X.npy", "y.npy", "-q").err == ""


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_fit_with_each_covariance(covariance):
    run("fit", "X.npy", "y.npy", "--covariance", covariance, "-o", "other")
    assert_close(scores_of("other"), reference.fit_and_score(X, y, X, covariance))
    assert mahalcli.load("other").calibration


def test_fit_stores_its_settings_and_inspect_shows_them():
    run("fit", "X.npy", "y.npy", "--method=relative", "--normalize", "--ignore-label=2")
    expected = {"format_version": 2, "rows": 200, "dim": 8, "rank": 8, "classes": [0, 1]}
    expected |= {"method": "relative", "covariance": "empirical", "normalize": True}
    expected |= {"calibration_rows": 200}
    assert expected.items() <= run("inspect", "--format=json").json.items()
    assert "relative, on normalised rows" in run("inspect").out


def test_fit_replaces_another_file_only_by_force():
    Path("notes").write_text("mine")
    assert "--force" in refusal("fit", "X.npy", "y.npy", "-o", "notes")
    assert Path("notes").read_text() == "mine"
    run("fit", "X.npy", "y.npy", "-o", "notes", "--force")
    assert_close(scores_of("notes"), EXPECTED)


def test_fit_on_too_few_rows_says_why_there_are_no_verdicts():
    np.savez("few.npz", X[:10], y[:10])
    assert "--covariance oas" in run("fit", "few.npz", "-q").err
    row = run("score", "X.npy").rows[0]
    assert (row["p_value"], row["ood"]) == ("", "")
    assert run("score", "X.npy", "--format=jsonl").lines[0]["ood"] is None
    assert "mahal calibrate" in refusal("check", "X.npy")
    assert "mahal calibrate" in refusal("score", "X.npy", "--only-ood")


def test_calibrate_in_place_or_to_another_file():
    held = blobs(99)[0]
    np.save("held.npy", held)
    run("calibrate", "held.npy", "-o", "other.npz")
    assert mahalcli.load("model.npz").calibration.rows == 300
    run("calibrate", "held.npy")
    calibration = reference.fit_and_score(X, y, held).max(axis=1)
    for model in "model.npz", "other.npz":
        found = run("score", "X.npy", "-m", model).column("p_value", float)
        assert_close(found, reference.p_values(calibration, EXPECTED.max(axis=1)))


def test_update_and_merge_equal_one_fit_and_drop_the_calibration():
    first = (y == 0) | ((y == 1) & (np.arange(300) < 100))
    for name, rows in {"a": first, "b": ~first}.items():
        np.savez(f"{name}-rows.npz", X[rows], y[rows])
        run("fit", f"{name}-rows.npz", "-o", f"{name}.npz")
    merged = run("merge", "a.npz", "b.npz", "-o", "merged.npz", "-q")
    updated = run("update", "b-rows.npz", "-m", "a.npz", "-q")
    for result, model in (merged, "merged.npz"), (updated, "a.npz"):
        assert "mahal calibrate" in result.err
        assert mahalcli.load(model).calibration is None
        assert_close(scores_of(model), EXPECTED)


def test_models_that_cannot_grow_are_refused():
    mahalcli.save(mahalcli.fit(X, y, covariance="ledoit-wolf"), "lw.npz")
    mahalcli.save(mahalcli.fit(X, y, normalize=True), "unit.npz")
    assert "--covariance oas" in refusal("update", "X.npy", "y.npy", "-m", "lw.npz")
    assert "unit.npz has the settings" in refusal("merge", "model.npz", "unit.npz", "-o", "m.npz")
    assert not Path("m.npz").exists()
