import numpy as np
import pytest

import mahalcli
from mahalcli import MahalError, MahalWarning
from tests.support import X, apart, assert_close, blobs, y

pytestmark = pytest.mark.filterwarnings("ignore:The new model has no calibration")

ROWS, LABELS = blobs(900, classes=5)
ROWS = ROWS * np.linspace(1, 4, 8) + 1000
NAMES = np.array(["e", "dd", "c", "bbbb", "a"])[LABELS]
PARTS = np.array_split(np.argsort(LABELS), 3)  # each lacks some classes


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("method", ["mahalanobis", "relative"])
@pytest.mark.parametrize("covariance", ["empirical", "oas", "shrunk"])
def test_update_and_merge_equal_one_fit(covariance, method, normalize):
    options = {"covariance": covariance, "method": method, "normalize": normalize}
    whole = mahalcli.fit(ROWS, NAMES, **options)
    shards = [mahalcli.fit(ROWS[part], NAMES[part], **options) for part in PARTS]
    updated = shards[0]
    for part in PARTS[1:]:
        updated = mahalcli.update(updated, ROWS[part], NAMES[part])
    expected = mahalcli.score(whole, ROWS, per_class=True).per_class
    for grown in updated, mahalcli.merge(shards):
        assert grown.classes.tolist() == ["a", "bbbb", "c", "dd", "e"]
        assert_close(mahalcli.score(grown, ROWS, per_class=True).per_class, expected)
    assert shards[0].scorer.moments.rows == 300


def test_one_row_of_a_new_class_can_be_added(detector):
    grown = mahalcli.update(detector, X[:1] + 50, [-7])
    assert 0.02 < mahalcli.score(grown, blobs(2000)[0]).ood.mean() < 0.09
    assert_close(grown.means, np.vstack([X[0] + 50, detector.means]))
    assert_close(grown.precision, detector.precision * 301 / 300)


@pytest.mark.parametrize(
    ("options", "columns", "message"),
    [
        ({"normalize": True}, 8, "has the settings"),
        ({"covariance": "oas"}, 8, "has the settings"),
        ({}, 7, "has 7 columns, but model 0 has 8"),
        ({"covariance": "ledoit-wolf"}, 8, "cannot merge exactly.*OAS"),
        ({"covariance": "min-cov-det"}, 8, "cannot merge exactly.*OAS"),
    ],
)
def test_unlike_or_inexact_models_are_refused(detector, options, columns, message):
    with pytest.raises(MahalError, match=message):
        mahalcli.merge([detector, mahalcli.fit(X[:, :columns], y, **options)])


@pytest.mark.filterwarnings("ignore:.*count (twice|more than once)")
def test_named_columns_are_merged_by_name():
    for name, order in (("first", "abcdefgh"), ("second", "hgfedcba")):
        rows = X if name == "first" else X[:, ::-1]
        np.savetxt(f"{name}.csv", rows, delimiter=",", header=",".join(order), comments="")
    first, second = (mahalcli.fit(f"{name}.csv", y) for name in ("first", "second"))
    assert_close(mahalcli.merge([first, second]).precision, first.precision)
    assert_close(mahalcli.update(first, "second.csv", y).precision, first.precision)
    unnamed = mahalcli.fit(X, y)
    assert_close(mahalcli.merge([unnamed, first, second]).precision, first.precision)


def test_rows_that_come_again_leave_the_model_as_it_is(detector):
    grown = mahalcli.update(detector, *blobs(200))
    with pytest.warns(MahalWarning, match="in the model already"):
        assert mahalcli.update(grown, *blobs(200)) is grown


@pytest.mark.parametrize("auto", [False, True])
def test_false_alarms_stay_near_alpha_without_stored_rows(auto):
    halves = apart(400, dim=130), apart(900, 2, dim=130)
    first, second = (mahalcli.fit(*half, auto=auto) for half in halves)
    for grown in mahalcli.update(first, *halves[1]), mahalcli.merge([first, second]):
        assert 0.03 < mahalcli.score(grown, apart(4000, 3, dim=130)[0]).ood.mean() < 0.07


def test_relative_models_of_one_class_merge_but_do_not_score():
    with pytest.warns(MahalWarning, match="cannot score until merged"):
        shards = [mahalcli.fit(X[y == c], y[y == c], method="relative") for c in range(3)]
    with pytest.raises(MahalError, match="needs several classes"):
        mahalcli.score(shards[0], X)
    whole = mahalcli.fit(X, y, method="relative")
    assert_close(mahalcli.score(mahalcli.merge(shards), X).score, mahalcli.score(whole, X).score)
