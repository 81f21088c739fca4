"""Scripts and models of a released version keep working."""

import json
from pathlib import Path

import numpy as np
import pytest

import mahalcli
from tests.released import record, record_format_2

FORMAT_1, FORMAT_2 = (Path(__file__).with_name(f"format-{version}") for version in (1, 2))
BEHAVIOUR = json.loads((FORMAT_1 / "behaviour.json").read_text())
TODAY = record.interface()
# Defaults that are spelt anew. Each needs a test that it means the same on released models.
RESPELT = {"check": {"*min_rows=1": "*min_rows=None"}}

pytestmark = pytest.mark.filterwarnings("ignore::mahalcli.MahalWarning")
every_release = pytest.mark.parametrize("release", [FORMAT_1, FORMAT_2], ids=lambda path: path.name)


def recorded(part, release=FORMAT_2):
    return json.loads((release / f"{part}.json").read_text())


@every_release
def test_a_released_call_still_binds(release):
    for name, released in recorded("python", release).items():
        today = TODAY["python"][name]
        released = [RESPELT.get(name, {}).get(parameter, parameter) for parameter in released]
        positional = [parameter for parameter in released if parameter[0] != "*"]
        assert today[: len(positional)] == positional, name
        assert set(released) <= set(today), name
        assert all("=" in parameter for parameter in set(today) - set(released)), name


@every_release
def test_a_released_command_keeps_its_flags(release):
    for name, released in recorded("commands", release).items():
        today = TODAY["commands"][name]
        assert set(released) <= set(today), name
        assert released.count("ARGUMENT") == today.count("ARGUMENT"), name


@pytest.mark.parametrize("name", BEHAVIOUR)
def test_a_model_of_format_1_gives_the_same_scores_and_verdicts(name):
    detector, expected = mahalcli.load(FORMAT_1 / f"{name}.npz"), dict(BEHAVIOUR[name])
    assert detector.describe()["format_version"] == 1
    mahalcli.save(detector, "again.npz")
    expected["score"] = pytest.approx(expected["score"], rel=1e-10)
    assert record.behaviour(detector) == expected
    assert record.behaviour(mahalcli.load("again.npz")) == expected


def test_a_new_fit_gives_what_the_released_one_did():
    for name, detector in record.models():
        if name != "min-cov-det":  # whose released means were not robust
            expected = BEHAVIOUR[name] | {"score": pytest.approx(BEHAVIOUR[name]["score"], 1e-8)}
            assert record.behaviour(detector) == expected


@pytest.mark.parametrize(
    "path",
    sorted(FORMAT_1.parent.glob("*/*.npz")),
    ids=lambda path: f"{path.parent.name}-{path.stem}",
)
def test_a_released_model_opens_whole(path):
    mahalcli.save(mahalcli.load(path), "again.npz")
    with np.load(path) as old, np.load("again.npz") as new:
        for key in set(old.files) - {"contents", "format_version", "precision"}:
            assert np.array_equal(old[key], new[key]), key


def test_a_model_of_format_1_keeps_its_names_and_its_fixed_direction():
    detector = mahalcli.load(FORMAT_1 / "named-columns.npz")
    scores = mahalcli.score(detector, [[1, 2, 3, 0], [9, -4, 1, 0], [1, 2, 3, 0.5]])
    assert scores.label.tolist() == ["dog", "cat", "dog"]
    assert scores.score == pytest.approx([-0.7566426, -8.3415847, -2.69191838])
    assert scores.ood.tolist() == [False, True, True]


def roughly(expected):
    return expected | {"score": pytest.approx(expected["score"], rel=1e-8)}


@pytest.mark.parametrize("name", recorded("behaviour"))
def test_a_model_of_format_2_gives_the_same_scores_verdicts_and_groups(name):
    detector = mahalcli.load(FORMAT_2 / f"{name}.npz")
    assert detector.describe()["format_version"] == 2
    mahalcli.save(detector, "again.npz")
    for model in detector, mahalcli.load("again.npz"):
        assert record_format_2.behaviour(model) == roughly(recorded("behaviour")[name])


@pytest.mark.parametrize("name", recorded("behaviour"))
def test_a_batch_still_needs_one_row_by_default(name):
    detector = mahalcli.load(FORMAT_2 / f"{name}.npz")
    for count in 0, 1, 400:
        batch = record_format_2.rows(record_format_2.LABELS, 5)[:count]
        default = mahalcli.check(detector, batch)
        assert default.tests == mahalcli.check(detector, batch, min_rows=1).tests
        assert next(test.passed for test in default.tests if test.name == "rows") == (count > 0)


def test_a_new_fit_gives_what_format_2_did():
    for name, detector in record_format_2.models():
        assert record_format_2.behaviour(detector) == roughly(recorded("behaviour")[name]), name


def test_scan_gives_what_it_did():
    for name, (rows, scores) in record_format_2.scans().items():
        assert [rows, pytest.approx(scores, abs=1e-5)] == recorded("scans")[name]


def test_json_reports_keep_their_keys():
    today = record_format_2.json_keys()
    for name, keys in recorded("keys").items():
        assert set(keys) <= set(today[name]), name


def test_ordinary_files_are_read_as_they_were():
    for name, arguments in record_format_2.write_ordinary_files().items():
        expected = recorded("files")[name]
        expected["means"] = pytest.approx(expected["means"], abs=2e-4)
        assert record_format_2.reading(arguments) == expected, name
