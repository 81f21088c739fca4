from pathlib import Path

import numpy as np
import pytest

import mahalcli
from mahalcli import MahalWarning
from tests.support import apart, assert_close, refusal, run

BATCH, LABELS = apart(np.r_[np.arange(900) % 6, [6] * 60, [7] * 30], seed=2)


@pytest.fixture(autouse=True)
def files():
    np.savez("batch.npz", features=BATCH, text=[f"kind {label}" for label in LABELS])
    mahalcli.save(mahalcli.fit(*apart(4000), store_rows=2000), "model.npz")


def test_each_new_class_is_a_group_with_its_texts():
    groups = run("discover", "batch.npz", "--keep=text", "--format=json").json["groups"]
    assert [(g["group"], g["size"], g["significant"]) for g in groups[:2]] == [
        (1, pytest.approx(60, abs=4), True),
        (2, pytest.approx(30, abs=4), True),
    ]
    assert [set(LABELS[group["rows"]]) for group in groups if group["significant"]] == [{6}, {7}]
    assert groups[1]["examples"][0] == {"row": groups[1]["rows"][0], "text": "kind 7"}
    assert run("discover", "batch.npz", "--ids-key=text", "-o", "rows.csv").out.count("kind 6") == 5
    assert Path("rows.csv").read_text().startswith(f"row,group,id\n{groups[0]['rows'][0]},1,kind 6")


def test_a_clean_batch_has_nothing():
    np.save("clean.npy", BATCH[:900])
    assert run("discover", "clean.npy").out.startswith("Nothing new")
    assert "no group is significant" in run("discover", "clean.npy", "-o", "new.npz").err
    with pytest.warns(MahalWarning, match="not searched"):
        assert not mahalcli.discover(mahalcli.load("model.npz"), BATCH[:5]).searched


def test_members_beyond_the_sample_are_found():
    rows = apart(np.r_[np.arange(30_000) % 6, [6] * 500], seed=2)[0]
    group = mahalcli.discover(mahalcli.load("model.npz"), rows).groups[0]
    assert len(group.rows) == group.size >= 475 and min(group.rows) >= 30_000


@pytest.mark.parametrize(
    "flags", [["--method=combined", "--normalize"], ["--clusters=6"], ["--no-labels"]]
)
def test_the_loop_teaches_a_class_and_keeps_the_flags_valid(flags):
    np.savez("train.npz", *apart(4000))
    run("fit", "train.npz", "--store-rows=3000", *flags)
    run("discover", "batch.npz", "-o", "new.npz", "--name", "1=lost_card")
    assert "classes      1." not in run("update", "new.npz").err
    model = mahalcli.load("model.npz")
    assert 0.03 < mahalcli.score(model, apart(5000, seed=4)[0]).ood.mean() < 0.07
    taught = mahalcli.score(model, apart([6] * 200, seed=5)[0])
    assert set(taught.label) == {"lost_card"} and taught.ood.mean() < 0.3


def test_default_names_are_free_and_numbers_stay_numbers():
    run("discover", "batch.npz", "-o", "new.npz", "--name=2=17")
    assert set(np.load("new.npz")["labels"].tolist()) == {17}
    rows, labels = apart(4000)
    model = mahalcli.fit(rows, np.char.add("new_", labels.astype(str)))
    assert mahalcli.discover(model, BATCH).labels() == {1: "new_6", 2: "new_7"}
    assert "no group 9" in refusal("discover", "batch.npz", "-o", "new.npz", "--name=9=x")
    assert "Add -o new.npz" in refusal("discover", "batch.npz", "--name=1=x")
    assert "is a model" in refusal("discover", "batch.npz", "-o", "model.npz")


@pytest.mark.parametrize("method", ["mahalanobis", "combined"])
def test_with_stored_rows_update_and_merge_calibrate_as_one_fit_does(method):
    rows, labels = apart(3000)
    options = {"method": method, "store_rows": 1000, "calibration_rows": 1000}
    whole, first = (mahalcli.fit(rows[:n], labels[:n], **options) for n in (3000, 2000))
    updated = mahalcli.update(first, rows[2000:], labels[2000:])
    assert_close(updated.calibration.scores, whole.calibration.scores)
    merged = mahalcli.merge([first, mahalcli.fit(rows[2000:], labels[2000:], **options)])
    assert merged.describe()["stored_rows"] == 1000
    assert 0.03 < mahalcli.score(merged, apart(5000, seed=4)[0]).ood.mean() < 0.07


def test_merged_shards_do_not_all_store_the_same_positions():
    labels = np.arange(300) // 3  # every shard is sorted by class
    shards = (apart(labels, seed, classes=100) for seed in range(20))
    merged = mahalcli.merge(mahalcli.fit(*shard, store_rows=300) for shard in shards)
    assert len(merged.stored.rows.labels) == 300 and len(set(merged.stored.rows.labels)) > 85


def test_lumps_that_few_training_rows_could_not_show_are_no_classes():
    rates = np.random.default_rng(0).gamma(0.3, 1, (4, 40)) + 0.01
    found = 0
    for random in map(np.random.default_rng, range(20)):
        labels = random.integers(4, size=700)
        rows = random.poisson(rates[labels]).astype(float)
        groups = mahalcli.discover(mahalcli.fit(rows[:200], labels[:200]), rows[200:]).groups
        found += any(group.significant for group in groups)
    assert found <= 2
