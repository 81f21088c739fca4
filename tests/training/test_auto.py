"""`--auto`, `--neighbours` and `--layers`."""

import numpy as np
import pandas as pd
import pytest

import mahalcli
from mahalcli import MahalWarning
from tests.support import apart, assert_close, run

WIDE = 128
ROWS, LABELS = apart(1500, dim=WIDE)
NEW = apart(2000, seed=2, dim=WIDE)[0]


@pytest.fixture(scope="module")
def model():
    return mahalcli.fit(ROWS, LABELS, auto=True)


def with_new_class(seed, count=40):
    labels = np.r_[np.arange(1000 - count) % 6, [6] * count]
    return apart(labels, seed=seed, dim=WIDE)[0]


@pytest.mark.parametrize(
    ("rows", "labels", "why", "method", "neighbours"),
    [
        (ROWS, LABELS, "embeddings with labels, in many rows", "combined", 5),
        (ROWS, None, "embeddings with no labels, in many rows", "combined", 5),
        (ROWS[:300], LABELS[:300], "embeddings with labels, in few rows", "combined", 5),
        (ROWS[:300], None, "embeddings with no labels, in few rows", "mahalanobis", 5),
        (ROWS[:, :9], None, "a table (it has only 9 columns)", "neighbours", 5),
        (ROWS * np.geomspace(1, 1e4, WIDE), None, "unlike spreads", "neighbours", 5),
        (ROWS.round(), None, "few distinct values", "neighbours", 5),
    ],
)
def test_the_rule(rows, labels, why, method, neighbours):
    facts = mahalcli.fit(rows, labels, auto=True).describe()
    assert why in facts["auto_reason"] and facts["calibration"] and not facts["stored_rows"]
    assert (facts["method"], facts["neighbours"]) == (method, neighbours)


def test_the_command_says_what_it_chose_and_a_given_setting_wins():
    np.savez("train.npz", features=ROWS, labels=LABELS)
    said = run("fit", "train.npz", "--auto", "--method=mahalanobis", "--no-normalize").err
    assert "embeddings with labels" in said and "1,500" in said
    settings = mahalcli.load("model.npz").settings
    assert (settings.method, settings.normalize, settings.covariance) == (
        "mahalanobis",
        False,
        "oas",
    )


@pytest.mark.parametrize("copies", [1, 2])
@pytest.mark.parametrize("labels", [LABELS, None])
def test_false_alarms_are_near_alpha_also_with_twins(labels, copies):
    labels = None if labels is None else np.repeat(labels, copies)
    fitted = mahalcli.fit(np.repeat(ROWS, copies, axis=0), labels, auto=True, neighbours=5)
    assert 0.025 < mahalcli.score(fitted, NEW).ood.mean() < 0.085


def test_explain_names_the_nearest_stored_rows():
    near = ROWS[[7, 1200]] + 0.01
    by_number = mahalcli.fit(ROWS, LABELS, neighbours=3, store_rows=2000)
    assert [n[0] for n in mahalcli.score(by_number, near, explain=True).neighbours] == [7, 1200]
    ids = [f"id{number}" for number in range(len(ROWS))]
    mahalcli.save(mahalcli.fit(ROWS, LABELS, neighbours=3, store_rows=2000, ids=ids), "model.npz")
    found = mahalcli.score(mahalcli.load("model.npz"), near, explain=True).neighbours
    assert [names[0] for names in found] == ["id7", "id1200"]


def test_layers_have_gaussians_of_their_own():
    def split(rows):
        return {"early": rows[:, :8], "late": 100 * rows[:, 8:40]}

    strange = split(NEW[:50].copy())
    strange["early"][0] += 9
    strange["late"][1] += 900
    mahalcli.save(mahalcli.fit(split(ROWS), LABELS, layers=["early", "late"]), "model.npz")
    found = mahalcli.score(mahalcli.load("model.npz"), strange, explain=True, per_class=True)
    assert found.ood[:2].all() and found.layer[:2].tolist() == ["early", "late"]
    each = (mahalcli.fit(rows, LABELS) for rows in split(ROWS).values())
    distances = sum(m.gaussian.distances(r) for m, r in zip(each, strange.values(), strict=True))
    assert_close(found.distance, distances.min(axis=1))


def test_update_and_merge_give_the_model_of_one_fit(model):
    halves = [(ROWS[half], LABELS[half]) for half in (slice(750), slice(750, None))]
    first, second = (mahalcli.fit(*half, auto=True) for half in halves)
    expected = mahalcli.score(model, NEW)
    for pooled in mahalcli.update(first, *halves[1]), mahalcli.merge([first, second]):
        found = mahalcli.score(pooled, NEW)
        assert_close(found.distance, expected.distance, 1e-6)
        assert np.mean(found.ood == expected.ood) > 0.98
        assert mahalcli.check(pooled, with_new_class(3)).failures["groups"]


def test_a_new_class_is_found_taught_and_then_not_missed(model):
    result = mahalcli.check(model, with_new_class(3), strict=True)
    (group,) = (group for group in result.groups if group.significant)
    assert (
        not result.passed and len(group.rows) >= 30 and np.mean(np.array(group.rows) >= 960) > 0.9
    )
    members = mahalcli.discover(model, with_new_class(3)).groups[0].members.features
    taught = mahalcli.update(model, members, [6] * len(members))
    assert mahalcli.check(taught, NEW, strict=True).passed
    recalibrated = mahalcli.calibrate(taught, with_new_class(4, 150))
    assert mahalcli.check(recalibrated, NEW, strict=True).failures["classes"]


def test_clean_batches_pass(model):
    batches = (apart(1000, seed=seed, dim=WIDE)[0] for seed in range(10, 30))
    assert sum(mahalcli.check(model, batch, strict=True).passed for batch in batches) >= 19


def test_settings_that_the_data_defeats_get_a_warning():
    frame = pd.DataFrame(ROWS[:, :3] * [1e6, 1, 1e-3], columns=["price", "age", "rate"])
    with pytest.warns(MahalWarning, match="hardly sees .*rate.*auto"):
        mahalcli.fit(frame, no_labels=True, covariance="oas")
    with pytest.warns(MahalWarning, match="clusters mostly split noise"):
        mahalcli.fit(ROWS[:100], clusters=3, covariance="oas")


@pytest.mark.parametrize("options", [{"clusters": "auto"}, {"auto": True}])
def test_scan_ignores_the_order_of_columns_and_finds_a_gross_cell(options):
    rows = ROWS[:600, :6].copy()
    flags = (mahalcli.scan(some, **options).ood for some in (rows, rows[:, ::-1]))
    assert np.mean(next(flags) != next(flags)) < 0.004
    rows[17, 2] = 1e11
    assert mahalcli.scan(rows, top=1, **options).row.tolist() == [17]
