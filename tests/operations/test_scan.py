import numpy as np
import pytest

import mahalcli
from mahalcli import MahalError, MahalWarning
from mahalcli.operations import scan as module
from mahalcli.stats.repeats import exact_hashes
from tests import reference
from tests.support import ROOT, X, apart, assert_close, run, y


def test_gross_outliers_come_first_with_fewer_rows_than_columns():
    random = np.random.default_rng(0)
    for count in 500, 200:
        rows = random.normal(size=(count, 384)) / np.arange(1, 385) ** 0.7
        rows[:5] = random.normal(size=(5, 384))
        np.save("rows.npy", rows)
        result = run("scan", "rows.npy", "--top=5")
        assert sorted(result.column("row", int)) == [0, 1, 2, 3, 4]
        assert set(result.column("ood")) == {"true"}


def test_outliers_do_not_hide_each_other():
    rows = apart([0] * 500)[0]
    rows[:60] = rows[0] + 3  # sixty copies
    rows[60, 5], rows[61, 5] = 1e9, 60
    found = mahalcli.scan(rows, top=62)
    assert set(found.row) == set(range(62)) and found.ood.all()


def test_no_row_is_judged_by_a_fit_that_contains_it(monkeypatch):
    fits = []

    def recorded(*given, fit=module.fit_core, **options):
        fits.append(fit(*given, **options))
        return fits[0]

    monkeypatch.setattr(module, "fit_core", recorded)
    found = mahalcli.scan(X, y, covariance="empirical", per_class=True)
    core = np.isin(exact_hashes(X), fits[0].rows.numbers)
    expected = reference.fit_and_score(X[core], y[core], X)
    expected[core] = reference.left_out_scores(X[core], y[core])
    assert_close(found.per_class, expected)
    assert np.array_equal(np.sort(found.p_value), np.arange(1, 301) / 300)


def test_labels_in_the_file_are_used_and_invalid_rows_keep_their_place():
    rows, labels = apart(600)
    rows[3], rows[9, 0] = 2 * rows[3], np.nan
    np.savez("rows.npz", features=rows, labels=labels)
    with pytest.warns(MahalWarning, match="1 row with NaN"):
        found = mahalcli.scan("rows.npz")
    assert len(found) == 600 and found.ood[[3, 9]].all()
    assert set(run("scan", "rows.npz", "--no-labels").column("class")) == {"0", ""}


def test_clusters_find_a_row_between_the_others():
    random = np.random.default_rng(0)
    rows = random.normal(size=(1500, 4)) + 12 * random.choice([-1, 1], (1500, 2)).repeat(2, axis=1)
    rows[0] = 0
    assert (
        mahalcli.scan(rows, clusters="auto").ood[0] and not mahalcli.scan(rows, auto=False).ood[0]
    )


def test_beyond_the_sample_a_rare_class_is_still_known(monkeypatch):
    monkeypatch.setattr(module, "SCANNED_ROWS", 400)
    rows, labels = apart(np.r_[np.arange(30_000) % 2, [2] * 20])
    found = mahalcli.scan(rows, labels)
    assert set(found.label[-20:]) == {2} and 0.02 < found.ood.mean() < 0.09


def test_too_few_rows_are_refused():
    with pytest.raises(MahalError, match="5 distinct rows"):
        mahalcli.scan(X[:5])


@pytest.mark.parametrize("odd_labels", [[0, 1, 2, 3, 4], [200, 201, 202, 203, 204], [200] * 5])
def test_outliers_in_tiny_classes_do_not_hide_each_other(odd_labels):
    rows, labels = apart(np.arange(450) % 150, classes=150)
    rows[:5], labels[:5] = 20 + rows[:5] / 100, odd_labels
    assert set(mahalcli.scan(rows, labels, top=5).row) == set(range(5))


def test_rare_classes_beside_a_huge_one_are_no_outliers():
    random, labels = np.random.default_rng(0), np.r_[[0] * 1000, np.repeat(np.arange(1, 9), 9)]
    rows = 4 * random.normal(size=(9, 16))[labels] + random.normal(size=(len(labels), 16))
    rows[:10] += 2 * random.normal(size=(10, 16))
    flagged = mahalcli.scan(rows, labels).ood
    assert flagged[:10].all() and flagged[1000:].mean() < 0.2


def test_a_small_column_of_a_table_counts_beside_huge_ones():
    rows = np.random.default_rng(0).normal(size=(500, 6)) * [1e7, 1e7, 1e7, 1e7, 1, 1]
    rows[7, 5] = 1000
    assert mahalcli.scan(rows, top=1).row == [7]


def test_a_row_of_zeros_is_flagged_though_it_lies_amid_the_others():
    rows = np.random.default_rng(0).normal(size=(700, 128))
    model, rows[9] = mahalcli.fit(rows[100:]), 0
    for found in mahalcli.scan(rows, explain=True), mahalcli.score(model, rows[:50], explain=True):
        assert found.ood[9] and found.reason[9] == "all zeros"
        assert found.lowest(1).row[0] == 9


def test_what_the_scores_cannot_show_gets_a_warning():
    with pytest.warns(MahalWarning, match="ignores 1 direction"):
        mahalcli.scan(X * (np.arange(8) > 0), covariance="empirical", auto=False)


def test_a_measurement_is_no_key_to_look_a_value_up_by():
    reasons = mahalcli.scan(ROOT / "sample_data/march.csv", explain=True).reason
    assert [reason for reason in reasons if "in other rows where km" in reason] == []
