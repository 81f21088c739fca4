"""Splitting one log into batches, and telling since when something is there."""

import numpy as np
import pandas as pd
import pytest

import mahalcli
from mahalcli import MahalError, MahalWarning
from mahalcli.gate import gathering, splitting
from tests.gate.tables import failed
from tests.support import apart

NEW_ROWS = [0, 0, 1, 0, 6, 15, 30, 40]


def frame(rows, **columns):
    return pd.DataFrame({"embedding": list(rows), **columns})


@pytest.fixture(scope="module")
def model():
    return mahalcli.fit(*apart(4000))


@pytest.fixture(scope="module")
def requests():
    labels = np.concatenate([np.r_[np.arange(400) % 6, [6] * new] for new in NEW_ROWS]).astype(int)
    days = np.repeat([f"2026-03-0{k + 1}" for k in range(8)], np.add(NEW_ROWS, 400))
    texts = np.where(labels == 6, "book me a taxi", "something known")
    return frame(apart(labels, seed=2)[0], day=days, text=texts)


def test_a_group_is_followed_through_the_batches(model, requests):
    result = mahalcli.check(model, requests, strict=True, by="day", keep="text")
    for group in result.groups[0], mahalcli.discover(model, requests, by="day").groups[0]:
        facts = group.to_dict()
        assert facts["first_seen"] == "2026-03-05" and "day" not in facts["examples"][0]
        assert list(facts["by_batch"].values()) == pytest.approx(NEW_ROWS, abs=3)
    headline = mahalcli.markdown_report(result).splitlines()[2]
    assert headline.startswith("**A new kind of row, like 'book me a taxi', since 2026-03-05")


def test_unsorted_rows_give_the_same_verdicts_in_bounded_passes(model, requests, monkeypatch):
    expected = mahalcli.check(model, requests, strict=True, by="day").batches
    monkeypatch.setattr(gathering, "OPEN_BYTES", 500_000)
    shuffled = requests.sample(frac=1, random_state=0)
    assert mahalcli.check(model, shuffled, strict=True, by="day").batches == expected
    assert [batch.file for batch in expected] == sorted(set(requests.day))


@pytest.mark.parametrize(
    ("values", "by", "names"),
    [
        (["2026-03-04T23:30:00-05:00", "2026-03-05 10:00"], "t:day", ["2026-03-04", "2026-03-05"]),
        (pd.to_datetime(["2026-03-04 09:30", None]), "t:hour", ["2026-03-04T09", "(missing)"]),
        (pd.to_datetime(["2027-01-01", "2027-01-04"]), "t:week", ["2026-W53", "2027-W01"]),
        ([20260304, 20260404], "t:month", ["2026-03", "2026-04"]),
        (pd.to_datetime(["2026-03-05", "2026-03-04"]), "t", ["2026-03-04", "2026-03-05"]),
        (["day 10", "day 9"], "t", ["day 9", "day 10"]),
    ],
)
def test_the_names_of_batches(model, values, by, names):
    result = mahalcli.check(model, frame(apart(2, 5)[0], t=values), by=by)
    assert [batch.file for batch in result.batches] == names


def test_what_cannot_be_split_is_refused(model, monkeypatch):
    rows = frame(apart(30, 5)[0], t=np.arange(30))
    with pytest.raises(MahalError, match="is not a time"):
        mahalcli.check(model, rows, by="t:day")
    monkeypatch.setattr(splitting, "MOST_BATCHES", 20)
    with pytest.raises(MahalError, match="more than 20 batches"):
        mahalcli.check(model, rows, by="t")
    assert mahalcli.check(model, rows[:0], by="t").reasons == ["The batch is empty."]


def test_random_days_leave_the_limits_as_they_were(model):
    rows, labels = apart(4000)
    learnt = mahalcli.fit(frame(rows, label=labels, day=np.arange(4000) % 8), by="day")
    batch = apart(np.r_[np.arange(485) % 6, [6] * 15], seed=3)[0]
    with_history, without = (mahalcli.check(m, batch, strict=True) for m in (learnt, model))
    assert learnt.history.batches == 8 and with_history.reasons == without.reasons != []


def test_a_rescaled_batch_holds_no_new_class(model):
    with pytest.warns(MahalWarning, match="2 times as long as usual"):
        found = mahalcli.discover(model, 2 * apart(1000, seed=2)[0])
    assert not any(group.significant for group in found.groups)


def test_a_taught_class_may_be_absent_until_the_next_calibration():
    model = mahalcli.update(mahalcli.fit(*apart(3000), store_rows=3000), *apart([6] * 200, seed=3))
    clean = apart(1000, seed=2)[0]
    assert "classes" not in failed(mahalcli.check(model, clean, strict=True))
    model = mahalcli.calibrate(model, apart(np.arange(2000) % 7, seed=4)[0])
    assert "class 6" in failed(mahalcli.check(model, clean, strict=True))["classes"]


def test_overlapping_windows_are_seen_without_the_duplicates_test(model):
    rows, names = apart(150, seed=2)[0], [f"{start}.npy" for start in range(30)]
    for start, name in enumerate(names):
        np.save(name, rows[start : start + 120])
    result = mahalcli.check(model, names, strict=True, skip="duplicates,flagged")
    assert result.passed and "duplicates" not in result.failures


@pytest.mark.parametrize(
    ("usual", "now", "words"),
    [
        ((0.21, 0.005), (0.027, 0.0003), "is about 7.8 times too small"),
        ((2e-9, 1e-10), (3e-9, 1e-10), "is about 1.5 times too large"),
    ],
)
def test_the_greater_change_of_a_column_is_told_whatever_its_unit(usual, now, words):
    random = np.random.default_rng(0)
    past, batch = (random.normal([0, 0, m], [1, 1, s], (2000, 3)) for m, s in (usual, now))
    result = mahalcli.check(mahalcli.fit(past, no_labels=True), batch, strict=True, skip="classes")
    assert f"column 2 {words}" in failed(result)["columns"]
