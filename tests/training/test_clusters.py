from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import mahalcli
from mahalcli import MahalError, Threads
from tests.support import apart, run

ROWS, LABELS = apart(3000)


def test_clusters_find_the_classes_whatever_the_columns_units():
    rows = ROWS * np.geomspace(1e-2, 1e2, 32)
    found = mahalcli.score(mahalcli.fit(rows, clusters=6), rows).nearest
    assert adjusted_rand_score(LABELS, found) > 0.99


def test_auto_is_calibrated_repeatable_and_gates():
    np.save("rows.npy", apart(12_000)[0])
    for threads in 1, 2:
        run("fit", "rows.npy", "--clusters=auto", "--method=combined", "-o", f"{threads}.npz")
    assert Path("1.npz").read_bytes() == Path("2.npz").read_bytes()
    model, fresh = mahalcli.load("1.npz"), apart(3000, seed=2)[0]
    assert 0.03 < mahalcli.score(model, fresh, engine=Threads(1)).ood.mean() < 0.07
    assert mahalcli.check(model, fresh, strict=True).passed
    group = mahalcli.discover(model, np.vstack([fresh, apart([6] * 90)[0]])).groups[0]
    assert group.size >= 80 and min(group.rows) >= len(fresh)
    assert "--auto" in run("fit", "rows.npy", "--no-labels").err


def test_update_adds_to_the_nearest_and_merge_keeps_clusters_apart():
    first, second = (mahalcli.fit(rows, clusters=6, store_rows=500) for rows in np.split(ROWS, 2))
    added = np.bincount(mahalcli.score(first, ROWS[1500:]).nearest)
    grown = mahalcli.update(first, ROWS[1500:])
    assert np.array_equal(grown.scorer.moments.counts, first.scorer.moments.counts + added)
    assert np.array_equal(
        mahalcli.merge([first, second]).means, np.vstack([first.means, second.means])
    )


def test_compare_suggests_them():
    result = mahalcli.compare(ROWS, clusters=12, ood=apart([6] * 100)[0])
    assert len(result.results) == 15 and "--clusters 12" in result.results[0].settings.flags


@pytest.mark.parametrize(
    ("clusters", "labels"), [(0, None), ("many", None), (2000, None), (3, LABELS)]
)
def test_refusals(clusters, labels):
    with pytest.raises(MahalError, match="clusters"):
        mahalcli.fit(ROWS, labels, clusters=clusters)
