"""Scripts and models of a released version keep working."""

import json
from pathlib import Path

import numpy as np
import pytest

import mahalcli
from tests.released import record

FORMAT_1 = Path(__file__).with_name("format-1")
PYTHON, COMMANDS, BEHAVIOUR = (
    json.loads((FORMAT_1 / f"{name}.json").read_text())
    for name in ("python", "commands", "behaviour")
)
TODAY = record.interface()


@pytest.mark.parametrize("name", PYTHON)
def test_a_released_call_still_binds(name):
    released, today = PYTHON[name], TODAY["python"][name]
    positional = [parameter for parameter in released if parameter[0] != "*"]
    assert today[: len(positional)] == positional
    assert set(released) <= set(today)
    assert all("=" in parameter for parameter in set(today) - set(released))


@pytest.mark.parametrize("name", COMMANDS)
def test_a_released_command_keeps_its_flags(name):
    released, today = COMMANDS[name], TODAY["commands"][name]
    assert set(released) <= set(today)
    assert released.count("ARGUMENT") == today.count("ARGUMENT")


@pytest.mark.parametrize("name", BEHAVIOUR)
def test_a_model_of_format_1_gives_the_same_scores_and_verdicts(name):
    detector, expected = mahalcli.load(FORMAT_1 / f"{name}.npz"), dict(BEHAVIOUR[name])
    assert detector.describe()["format_version"] == 1
    mahalcli.save(detector, "again.npz")
    expected["score"] = pytest.approx(expected["score"], rel=1e-10)
    assert record.behaviour(detector) == expected
    assert record.behaviour(mahalcli.load("again.npz")) == expected


@pytest.mark.filterwarnings("ignore::mahalcli.MahalWarning")
def test_a_new_fit_gives_what_the_released_one_did():
    for name, detector in record.models():
        if name != "min-cov-det":  # whose released means were not robust
            expected = BEHAVIOUR[name] | {"score": pytest.approx(BEHAVIOUR[name]["score"], 1e-8)}
            assert record.behaviour(detector) == expected


@pytest.mark.parametrize("path", sorted(FORMAT_1.glob("*.npz")), ids=lambda path: path.stem)
def test_a_model_of_format_1_opens_whole(path):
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
