"""Scripts and models of a released version keep working."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import mahalcli
from tests.released import record, record_format_2, record_format_3, record_format_4
from tests.support import keywords

RELEASES = FORMAT_1, FORMAT_2, FORMAT_3, FORMAT_4 = [
    Path(__file__).with_name(f"format-{n}") for n in (1, 2, 3, 4)
]
BEHAVIOUR = json.loads((FORMAT_1 / "behaviour.json").read_text())
TODAY = record.interface()
# What the formats 1 to 3 held that no score or verdict needs now, or that has another form.
REPLACED = (
    r"contents|format_version|precision|method.*|covariance|normalize|no_labels|rcond|clusters"
    r"|neighbour.*|layers|auto|mahal_version|input_.*|training_hash_chance|schema|encoder"
    r"|calibration_(records|distances|lengths)|baseline_group_shares|stored_(scores|nearest)"
    r"|held_out_.*|table_(columns|usual_surprise)|taught_values|history_(by|batches|columns)"
    r"|history_(statistics|widths)|baseline_cell_partners|facts"
)

pytestmark = pytest.mark.filterwarnings("ignore::mahalcli.MahalWarning")
every_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def recorded(part, release=FORMAT_2):
    return json.loads((release / f"{part}.json").read_text())


@every_release
def test_a_released_call_still_binds(release):
    for name, released in recorded("python", release).items():
        today = [parameter.split("=")[0] for parameter in TODAY["python"][name]]
        names = [parameter.split("=")[0] for parameter in released]
        positional = [parameter for parameter in names if parameter[0] != "*"]
        assert today[: len(positional)] == positional, name
        if by_name := {parameter[1:] for parameter in names if parameter[0] == "*"}:
            assert by_name <= keywords(getattr(mahalcli, name)), name
        assert all("=" in new for new in TODAY["python"][name][len(positional) :]), name


@every_release
def test_a_released_command_keeps_its_flags(release):
    for name, released in recorded("commands", release).items():
        today = TODAY["commands"][name]
        assert set(released) <= set(today), name
        assert released.count("ARGUMENT") == today.count("ARGUMENT"), name


@pytest.mark.parametrize("name", BEHAVIOUR)
def test_a_model_of_format_1_gives_the_same_scores_and_verdicts(name):
    detector = mahalcli.load(FORMAT_1 / f"{name}.npz")
    assert detector.describe()["format_version"] == 1
    mahalcli.save(detector, "again.npz")
    for model in detector, mahalcli.load("again.npz"):
        assert record.behaviour(model) == roughly(BEHAVIOUR[name])


@pytest.mark.parametrize(
    "path",
    sorted(FORMAT_1.parent.glob("*/*.npz")),
    ids=lambda path: f"{path.parent.name}-{path.stem}",
)
def test_a_released_model_opens_whole(path):
    mahalcli.save(mahalcli.load(path), "again.npz")
    with np.load(path) as old, np.load("again.npz") as new:
        for key in (key for key in old.files if not re.fullmatch(REPLACED, key)):
            np.testing.assert_array_equal(old[key], new[key], key)
        for key in {"calibration_distances", "calibration_lengths"} & set(old.files):
            assert np.array_equal(np.sort(old[key]), np.sort(new[key]))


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
        found, expected = record_format_2.behaviour(model), roughly(recorded("behaviour")[name])
        for key in record_format_2.BATCHES:  # there are more tests now, which may fail too
            (*counts, failed, _), (*old_counts, old_failed, _) = found.pop(key), expected.pop(key)
            assert (counts, bool(failed)) == (old_counts, bool(old_failed)), key
        groups, old_groups = found.pop("groups"), expected.pop("groups")
        assert len(groups) == len(old_groups) and all(
            np.quantile(rows, 0.2) >= 360 for rows in groups
        )
        assert found == expected


@pytest.mark.parametrize("name", recorded("behaviour", FORMAT_3))
def test_a_model_of_format_3_gives_the_same_scores_verdicts_and_description(name):
    detector = mahalcli.load(FORMAT_3 / f"{name}.npz")
    assert detector.describe().items() >= recorded("inspect", FORMAT_3)[name].items()
    mahalcli.save(detector, "again.npz")
    expected = recorded("behaviour", FORMAT_3)[name]
    for model in detector, mahalcli.load("again.npz"):
        found = record_format_3.behaviour(name, model)
        assert found == expected | {"score": pytest.approx(expected["score"], abs=1e-4)}


@pytest.mark.parametrize("name", recorded("behaviour", FORMAT_4))
def test_a_model_of_format_4_gives_the_same_scores_verdicts_and_description(name):
    detector = mahalcli.load(FORMAT_4 / f"{name}.npz")
    assert detector.describe().items() >= recorded("inspect", FORMAT_4)[name].items()
    mahalcli.save(detector, "again.npz")
    expected = recorded("behaviour", FORMAT_4)[name]
    for model in detector, mahalcli.load("again.npz"):
        found = record_format_4.behaviour(name, model)
        assert found == expected | {"score": pytest.approx(expected["score"], abs=1e-4)}


def test_a_model_with_the_old_background_says_so():
    with pytest.warns(mahalcli.MahalWarning, match="fit this model again"):
        mahalcli.load(FORMAT_3 / "auto.npz")


@pytest.mark.parametrize("name", recorded("behaviour"))
def test_a_batch_still_needs_one_row_by_default(name):
    detector = mahalcli.load(FORMAT_2 / f"{name}.npz")
    for count in 0, 1, 400:
        batch = record_format_2.rows(record_format_2.LABELS, 5)[:count]
        default = mahalcli.check(detector, batch)
        assert default.tests == mahalcli.check(detector, batch, min_rows=1).tests
        assert next(test.passed for test in default.tests if test.name == "rows") == (count > 0)


def test_json_reports_keep_their_keys():
    today = record_format_2.json_keys()
    for name, keys in recorded("keys").items():
        assert set(keys) <= set(today[name]), name


def test_ordinary_files_are_read_as_they_were():
    for name, arguments in record_format_2.write_ordinary_files().items():
        if name == "label_last.csv":  # whose labels have no name, and so need --no-auto
            continue
        expected = recorded("files")[name]
        expected["means"] = pytest.approx(expected["means"], abs=2e-4)
        assert record_format_2.reading(arguments) == expected, name
