from pathlib import Path

import numpy as np
import pytest

import mahalcli
from mahalcli import MahalError, MahalWarning, Threads
from tests.support import ROOT, apart

CLEAN, LABELS = apart(1000, seed=2)


@pytest.fixture(scope="module", params=[{}, {"method": "combined", "normalize": True}], ids=str)
def model(request):
    return mahalcli.fit(*apart(4000), **request.param)


def failed(result):
    return {test.name: test.reason for test in result.tests if not test.passed}


def test_clean_batches_pass(model):
    results = [mahalcli.check(model, apart(600, seed)[0], strict=True) for seed in range(10, 50)]
    assert sum(not result.passed for result in results) <= 3
    assert all(test.tested and test.reason for test in results[0].tests)


def test_a_new_class_that_the_flagged_share_misses(model):
    batch = np.vstack([CLEAN, apart([6] * 25, seed=3)[0]])
    result = mahalcli.check(model, batch)
    assert set(failed(result)) == {"groups"}
    assert result.groups[0].size >= 22 and min(result.groups[0].rows) >= 1000
    assert mahalcli.check(model, batch, strict=True, skip=["groups"]).passed


@pytest.mark.parametrize(
    ("change", "word"),
    [
        (lambda column: 0.25, "stuck at 0.25"),
        (lambda column: (column + column.mean()) / 2, "narrowed"),
        (lambda column: column + column.std() / 2, "moved"),
        (lambda column: column * 1000, "widened"),
    ],
)
def test_a_changed_column_is_named_first(model, change, word):
    batch = CLEAN[:500].copy()
    batch[:, 11] = change(batch[:, 11])
    result = mahalcli.check(model, batch, strict=True)
    assert result.changed_columns == ["11"] and word in failed(result)["columns"]


def test_a_model_that_normalises_accepts_rescaled_rows():
    assert mahalcli.check(mahalcli.fit(*apart(4000), normalize=True), 7 * CLEAN, strict=True).passed


def test_a_missing_class_and_a_changed_mix(model):
    assert (
        "class 4 from" in failed(mahalcli.check(model, CLEAN[LABELS != 4], strict=True))["classes"]
    )
    many = mahalcli.fit(*apart(4000, classes=80))
    flooded = apart(np.r_[np.arange(400) % 80, [9] * 300], seed=2, classes=80)[0]
    assert "changed: class 9 from" in failed(mahalcli.check(many, flooded, strict=True))["classes"]


def test_doubled_rows_fail_unless_training_repeats_as_much(model):
    reason = failed(mahalcli.check(model, np.tile(CLEAN[:250], (2, 1)), strict=True))["duplicates"]
    assert "50% of the rows" in reason and "row 250 repeats row 0" in reason
    rows = np.random.default_rng(0).integers(4, size=(12_000, 5))
    discrete = mahalcli.fit(rows[:3000], no_labels=True)
    for batch in rows[3000:3500], rows[3000:]:
        assert mahalcli.check(discrete, batch, strict=True).passed


def test_invalid_rows_name_their_columns_and_may_be_allowed(model):
    batch = CLEAN.copy()
    batch[:100, 5] = np.nan
    assert (
        "100 invalid rows with NaN or infinity in column 5." in mahalcli.check(model, batch).reasons
    )
    allowed = mahalcli.check(model, batch, strict=True, max_invalid=0.1)
    assert allowed.passed and allowed.flagged == mahalcli.check(model, CLEAN[100:]).flagged
    assert set(failed(mahalcli.check(model, batch, max_invalid=0.09))) == {"invalid"}
    assert set(failed(mahalcli.check(model, batch, max_invalid=0.1, min_rows=901))) == {"rows"}


@pytest.mark.parametrize("rows", [0, 1, 8])
def test_a_tiny_batch_says_what_was_not_tested(model, rows):
    untested = [test for test in mahalcli.check(model, CLEAN[:rows]).tests if not test.tested]
    expected = {"groups", "columns", "classes"} | ({"duplicates"} if rows < 2 else set())
    expected |= {"flagged"} if rows == 1 else set()
    assert {test.name for test in untested} == expected
    assert all(test.reason.startswith("Not tested") for test in untested)


def test_format_1_needs_calibrating_for_more():
    from tests.released.record import rows

    old = mahalcli.load(ROOT / "tests/released/format-1/mahalanobis-held-out.npz")
    with pytest.warns(MahalWarning, match="A new fit would give this old model the tests"):
        assert mahalcli.check(old, rows(99, 7)[0]).passed
    with pytest.raises(MahalError, match=r"old model.*calibrate.*fit again"):
        mahalcli.discover(old, rows(99, 7)[0])
    mahalcli.save(mahalcli.calibrate(old, rows(900, 8)[0]), "new.npz")
    assert mahalcli.check(mahalcli.load("new.npz"), rows(500, 9)[0], strict=True).passed


def test_shards_threads_and_saving_change_nothing(model):
    batch = np.vstack([apart(40_000, seed=2)[0], apart([6] * 800, seed=3)[0]])
    batch[:, 3] *= 2
    Path("shards").mkdir()
    for index, part in enumerate(np.array_split(batch, 9)):
        np.save(f"shards/{index}.npy", part)
    mahalcli.save(model, "model.npz")
    whole = mahalcli.check(model, batch, strict=True, engine=Threads(1))
    parts = mahalcli.check(mahalcli.load("model.npz"), "shards", strict=True, engine=Threads(3))
    assert {key: f"shards: {reason}" for key, reason in failed(whole).items()} == failed(parts)
    assert [g.rows for g in whole.groups] == [g.rows for g in parts.groups]
    assert whole.groups[0].size == pytest.approx(800, rel=0.2)


def test_each_argument_is_judged_and_may_not_repeat_another(model):
    for name, rows in {
        "a": CLEAN,
        "b": apart(999, 3)[0],
        "c": 1.3 * CLEAN,
        "d": CLEAN[::-1],
    }.items():
        np.save(f"{name}.npy", rows)
    result = mahalcli.check(model, ["a.npy", "b.npy", "c.npy", "d.npy"], skip="encoder")
    assert [batch.passed for batch in result.batches[:2]] == [True, True]
    assert result.batches[3].failed == ["repeated"]
    assert result.batches[2].passed == model.settings.normalize


def test_a_few_zero_rows_fail_a_small_batch():
    batch = CLEAN[:50] * (np.arange(50) >= 5)[:, None]
    assert "encoder" in failed(mahalcli.check(mahalcli.fit(*apart(200)), batch))


@pytest.mark.parametrize(("rows", "dim"), [(100, 4), (300, 8), (192, 128), (3000, 2)])
def test_few_rows_or_columns_make_up_no_classes(rows, dim):
    models = (mahalcli.fit(*apart(rows, seed, dim, 3)) for seed in range(10, 20))
    found = [mahalcli.discover(model, apart(1500, 99, dim, 3)[0]).groups for model in models]
    assert not any(group.significant for groups in found for group in groups)


def test_a_far_class_shows_among_two_columns():
    rows = apart(1000, 2, dim=2)[0] + 100 * (np.arange(1000) < 40)[:, None] * [1, 0]
    rows[:40] = rows[0] + np.random.default_rng(0).normal(size=(40, 2))
    group = mahalcli.discover(mahalcli.fit(*apart(3000, dim=2)), rows).groups[0]
    assert group.significant and sorted(group.rows) == list(range(40))


def test_a_stuck_column_with_a_large_offset():
    rows = np.random.default_rng(0).uniform(size=(2500, 4)) * 100 + [1.7e9, 0, 0, 0]
    rows[2000:, 0] = 1.7e9 + 50
    model = mahalcli.fit(rows[:2000], np.arange(2000) % 2)
    assert mahalcli.check(model, rows[2000:], strict=True).changed_columns == ["0"]


def test_a_batch_that_is_all_one_new_class(model):
    group = mahalcli.discover(model, apart([6] * 100, seed=3)[0]).groups[0]
    assert group.significant and group.size >= 90 and group.column is None


def test_a_group_that_one_column_makes_names_it():
    batch = CLEAN.copy()
    batch[np.flatnonzero(LABELS == 2)[:60], 7] += 12
    reason = failed(mahalcli.check(mahalcli.fit(*apart(4000)), batch, strict=True))["groups"]
    assert "near class 2" in reason and "mostly in column 7" in reason


def mostly_zero(rows, seed, share=0.06):
    features, labels = apart(rows, seed, dim=8)
    random = np.random.default_rng(seed)
    features[:, 3] = (random.random(rows) < share) * random.gamma(4, 10, rows)
    return features, labels


@pytest.mark.parametrize(
    ("factor", "share", "words"),
    [(0, 0.06, "stuck at 0"), (100, 0.06, "averages 211.9"), (1, 0.4, "is 0 in 59%")],
)
def test_a_column_that_is_mostly_zero(factor, share, words):
    model, batch = mahalcli.fit(*mostly_zero(4000, 1)), mostly_zero(500, 2, share)[0]
    batch[:, 3] *= factor
    result = mahalcli.check(model, batch, strict=True)
    assert result.changed_columns == ["3"] and words in failed(result)["columns"]
    clean = (mostly_zero(500, seed)[0] for seed in range(3, 23))
    assert not any("columns" in failed(mahalcli.check(model, b, strict=True)) for b in clean)


def test_a_rare_class_may_thin_out_but_not_vanish():
    model = mahalcli.fit(*apart(np.r_[np.arange(4850) % 4, [4] * 150]))
    thin, gone = (
        apart(np.r_[np.arange(1000) % 4, np.full(count, 4)], seed=2)[0] for count in (10, 0)
    )
    assert mahalcli.check(model, thin, strict=True).passed
    assert "class 4 from 3.0%" in failed(mahalcli.check(model, gone[:500], strict=True))["classes"]


def test_small_arguments_add_up_and_a_tiny_one_changes_no_verdict(model):
    names = [f"{index}.npy" for index in range(30)]
    for name, part in zip(names, np.array_split(CLEAN[LABELS != 4], 30), strict=True):
        np.save(name, part)
    assert "All files" in failed(mahalcli.check(model, names, strict=True))["classes"]
    for name, rows in {"a": CLEAN, "b": apart(999, 3)[0], "tiny": CLEAN[:5]}.items():
        np.save(f"{name}.npy", rows)
    result = mahalcli.check(model, ["a.npy", "b.npy", "tiny.npy"], strict=True)
    assert result.passed and "tiny.npy: Not tested" in str(result.tests)


def test_rolling_windows_count_no_row_as_several(model):
    names = [f"{start}.npy" for start in range(0, 150, 5)]
    for start, name in zip(range(0, 150, 5), names, strict=True):
        np.save(name, np.random.default_rng(0).permutation(CLEAN)[start : start + 120])
    result = mahalcli.check(model, names, strict=True, skip="flagged")
    assert result.passed and "share rows" in str(result.tests)


def test_two_new_classes_in_a_large_batch_are_both_found():
    result = mahalcli.check(mahalcli.fit(*apart(3000)), apart(np.arange(8000) % 8, seed=2)[0])
    found = [set(np.array(g.rows) % 8) & {6, 7} for g in result.groups if g.significant]
    assert sorted(map(sorted, found)) == [[6], [7]]
