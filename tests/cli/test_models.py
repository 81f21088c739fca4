"""The commands that write or describe a model."""

import re
import subprocess
import zipfile
from pathlib import Path
from subprocess import PIPE

import numpy as np
import pytest

import mahalcli
from mahalcli.model.settings import COVARIANCES
from tests import reference
from tests.support import EXPECTED, MAHAL, X, assert_close, blobs, npy_bytes, refusal, run, y

pytestmark = pytest.mark.usefixtures("base")


def scores_of(model):
    return mahalcli.score(mahalcli.load(model), X, per_class=True).per_class


def test_fit_writes_a_model_and_a_summary():
    Path("model.npz").unlink()
    result = run("fit", "X.npy", "y.npy")
    assert not result.data
    for fact in (
        "rows +300",
        "columns +8",
        "classes +3",
        "rank +8",
        "--auto usually",
        "Next: mahal score",
    ):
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
    expected = {"format_version": 5, "rows": 200, "dim": 8, "rank": 8, "classes": [0, 1]}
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


def test_update_and_merge_equal_one_fit_and_keep_their_verdicts():
    first = (y == 0) | ((y == 1) & (np.arange(300) < 100))
    for name, rows in {"a": first, "b": ~first}.items():
        np.savez(f"{name}-rows.npz", X[rows], y[rows])
        run("fit", f"{name}-rows.npz", "-o", f"{name}.npz")
    merged = run("merge", "a.npz", "b.npz", "-o", "merged.npz", "-q")
    updated = run("update", "b-rows.npz", "-m", "a.npz", "-q")
    for result, model in (merged, "merged.npz"), (updated, "a.npz"):
        assert result.err == ""
        assert 0.02 < mahalcli.score(mahalcli.load(model), blobs(2000)[0]).ood.mean() < 0.09
        assert_close(scores_of(model), EXPECTED)


def test_models_that_cannot_grow_are_refused():
    mahalcli.save(mahalcli.fit(X, y, covariance="ledoit-wolf"), "lw.npz")
    mahalcli.save(mahalcli.fit(X, y, normalize=True), "unit.npz")
    assert "--covariance oas" in refusal("update", "X.npy", "y.npy", "-m", "lw.npz")
    assert "unit.npz has the settings" in refusal("merge", "model.npz", "unit.npz", "-o", "m.npz")
    assert not Path("m.npz").exists()


def test_a_model_says_what_made_it_and_holds_no_date():
    Path("data").mkdir()
    for name, rows in {"a": slice(100), "b": slice(100, 300)}.items():
        np.savez(f"data/{name}.npz", X[rows], y[rows])
    run("fit", "data", "--store-rows=50")
    about = run("inspect", "--format=json").json
    assert about["inputs"] == [{"file": "a.npz", "rows": 100}, {"file": "b.npz", "rows": 200}]
    assert (about["mahal_version"], about["stored_rows"]) == (mahalcli.__version__, 50)
    assert {member.date_time[0] for member in zipfile.ZipFile("model.npz").infolist()} == {1980}


@pytest.mark.parametrize("command", ["update - y.npy", "calibrate -"])
def test_a_change_made_meanwhile_is_not_lost(command):
    rows = npy_bytes(blobs(300)[0], *[X[:0]] * 3000)  # more than a pipe holds
    with subprocess.Popen([*MAHAL, *command.split()], stdin=PIPE, stderr=PIPE) as slow:
        slow.stdin.write(rows)  # returns once it is reading, and so has loaded the model
        np.save("more.npy", X + 0.1)
        run("update", "more.npy", "y.npy")
        message = slow.communicate()[1]
    assert slow.returncode == 2 and b"changed it meanwhile" in message
    assert mahalcli.load("model.npz").scorer.moments.rows == 600
    assert not list(Path().glob(".*"))


def test_merging_into_the_directory_twice_doubles_nothing():
    Path("parts").mkdir()
    for seed in 1, 2, 3:
        mahalcli.save(
            mahalcli.fit(*blobs(100, seed=seed)), f"parts/{seed}.npz" if seed < 3 else "3.npz"
        )
    run("merge", "parts", "-o", "parts/all.npz")
    for again in ["parts"], Path("parts").iterdir():
        assert "among the models" in refusal("merge", *again, "-o", "parts/all.npz")
    run("merge", "parts/all.npz", "3.npz", "-o", "parts/all.npz")
    assert mahalcli.load("parts/all.npz").scorer.moments.rows == 300


def test_the_suggested_command_reads_the_model_just_saved():
    assert "NEW_ROWS -m model.npz" in run("fit", "X.npy", "y.npy", env={"MAHAL_MODEL": "other"}).err


def test_no_option_is_ignored_in_silence():
    np.savez("two.npz", a=X, b=X + 1)
    assert "only the last" in run("score", "two.npz", "--features-key", "a", "--features-key=b").err
    assert "written as CSV" in run("score", "X.npy", "-o", "report.html").err
    assert "no row numbers" in run("score", "X.npy", "--only-ood", "-o", "out.npy").err
    assert "--no-labels" not in refusal("audit", "X.npy")
