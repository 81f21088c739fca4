"""Every covariance with every method, against scikit-learn and the definitions."""

import numpy as np
import pytest
from sklearn.covariance import graphical_lasso

import mahalcli
from mahalcli import MahalError, MahalWarning, Threads
from mahalcli.gaussian.lasso import sparse_precision
from mahalcli.model.settings import CLOSED_FORM, COVARIANCES
from mahalcli.training.sklearn_covariance import warn_of_cost
from tests import reference
from tests.support import X, assert_close, blobs, y

MIX = np.eye(8) + np.tri(8) / 8
ROWS = (X - 2 * y[:, None]) @ MIX  # correlated, so that shrinkage is partial
TEST = blobs(50)[0]


@pytest.mark.filterwarnings("ignore:scikit-learn's")
@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("method", ["mahalanobis", "relative", "combined"])
@pytest.mark.parametrize("covariance", COVARIANCES)
def test_scores_match_the_definition_after_a_save(covariance, method, normalize):
    fitted = mahalcli.fit(ROWS, y, covariance=covariance, method=method, normalize=normalize)
    mahalcli.save(fitted, "model.npz")
    detector = mahalcli.load("model.npz")
    rows, test = (reference.unit(ROWS), reference.unit(TEST)) if normalize else (ROWS, TEST)
    expected = plain = reference.fit_and_score(rows, y, test, covariance)
    if method != "mahalanobis":
        means, precision = reference.fit(rows, y, covariance)
        overall = np.linalg.inv(np.linalg.inv(precision) + np.cov(means.T, ddof=0))
        expected = relative = plain - reference.scores(test, [means.mean(axis=0)], overall)
    if method == "combined":
        (mean, deviation), (relative_mean, relative_deviation) = detector.scorer.term_scales
        expected = (plain - mean) / deviation + (relative - relative_mean) / relative_deviation
    per_class = mahalcli.score(detector, TEST, per_class=True).per_class
    assert_close(per_class, expected, 1e-7)
    assert np.array_equal(per_class.max(axis=1), mahalcli.score(detector, TEST).score)
    fresh, labels = blobs(200)
    assert mahalcli.check(detector, (fresh - 2 * labels[:, None]) @ MIX).passed


def test_relative_and_combined_calibrate_on_brute_force_refits():
    rows, labels, covariance = ROWS[:60], y[:60], "empirical"
    plain = reference.left_out_scores(rows, labels, covariance).max(axis=1)
    relative = plain - reference.left_out_scores(rows, 0 * labels, covariance)[:, 0]
    combined = sum((part - part.mean()) / part.std() for part in (plain, relative))
    for method, expected in (("relative", relative), ("combined", combined)):
        detector = mahalcli.fit(rows, labels, covariance=covariance, method=method)
        assert_close(detector.calibration.scores, np.sort(expected))


@pytest.mark.parametrize("covariance", CLOSED_FORM)
def test_chunks_threads_and_row_order_do_not_matter(covariance):
    rows, labels = blobs(40_000)
    rows *= np.linspace(1, 4, 8)
    expected = reference.fit(rows, labels, covariance)[1]
    one, three = (
        mahalcli.fit(rows, labels, covariance=covariance, engine=Threads(n)) for n in (1, 3)
    )
    by_class = np.argsort(labels)
    for detector in (
        one,
        three,
        mahalcli.fit(rows[by_class], labels[by_class], covariance=covariance),
    ):
        assert_close(detector.precision, expected)
    assert one.calibration.rows == 5000
    assert_close(one.calibration.scores, three.calibration.scores)


@pytest.mark.parametrize("covariance", ["oas", "ledoit-wolf"])
def test_shrinkage_of_a_covariance_that_is_its_own_target(covariance):
    detector = mahalcli.fit(X[:, :1], y, covariance=covariance)
    assert_close(detector.precision, reference.fit(X[:, :1], y)[1])


@pytest.mark.filterwarnings("ignore:scikit-learn's")
def test_the_graphical_lasso_copes_with_strongly_correlated_columns():
    rows = X @ (np.eye(8) + np.tri(8) / 4)
    detector = mahalcli.fit(rows, no_labels=True, covariance="graphical-lasso")
    # At the optimum, the fitted covariance is within the penalty of the empirical one.
    assert np.abs(np.linalg.inv(detector.precision) - np.cov(rows.T, ddof=0)).max() < 0.02


def test_no_labels_fits_one_gaussian():
    detector = mahalcli.fit(X, no_labels=True)
    assert_close(
        mahalcli.score(detector, TEST).score, reference.fit_and_score(X, 0 * y, TEST)[:, 0]
    )
    with pytest.raises(MahalError, match="needs several classes"):
        mahalcli.fit(X, no_labels=True, method="relative")


def test_a_zero_row_can_be_normalised():
    detector = mahalcli.fit(X, y, normalize=True)
    expected = reference.fit_and_score(reference.unit(X), y, np.zeros((1, 8)))
    assert_close(mahalcli.score(detector, np.zeros(8)).score, expected.max(axis=1))


@pytest.mark.parametrize("covariance", ["min-cov-det", "graphical-lasso"])
def test_scikit_learns_estimators_say_their_cost_on_large_input(covariance):
    with pytest.warns(MahalWarning, match=r"500,000 rows in memory, about 14,648 MiB.*oas"):
        warn_of_cost(covariance, 500_000, 768)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariance": "diagonal"}, "not a choice for `covariance`"),
        ({"method": "knn"}, "not a choice for `method`"),
        ({"rcond": float("nan")}, "out of range"),
        ({"rcond": 0.1, "covariance": "min-cov-det"}, "does not apply"),
        ({"calibration_rows": 5}, "at least 19"),
        ({"no_labels": True}, "together with labels"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(MahalError, match=message):
        mahalcli.fit(X, y, **options)


@pytest.mark.parametrize("scale", [1, 1e-5])
@pytest.mark.parametrize("share", [0.01, 0.1])
def test_min_cov_det_ignores_gross_outliers(share, scale):
    rows, labels = blobs(1500)
    dirty = rows + 1000 * (np.arange(1500) < share * 1500)[:, None] * np.eye(8)[0]
    detector = mahalcli.fit(scale * dirty, labels, covariance="min-cov-det")
    assert np.abs(detector.means / scale - 3 * np.arange(3)[:, None]).max() < 0.25
    fresh = blobs(2000, seed=2)[0]
    assert 0.01 < mahalcli.score(detector, scale * fresh).ood.mean() < 0.1
    assert mahalcli.score(detector, scale * (fresh + 8 * np.eye(8)[0])).ood.mean() > 0.99


def test_the_lasso_fallback_is_scikit_learns_solution():
    covariance = np.cov(ROWS.T)
    expected = graphical_lasso(covariance, 0.05, tol=1e-10, enet_tol=1e-12, max_iter=1000)[1]
    np.testing.assert_allclose(sparse_precision(covariance, 0.05), expected, atol=1e-4)


def test_shrinkage_with_fewer_rows_than_columns_needs_no_eigenvectors(monkeypatch):
    rows, labels = blobs(60, 200)
    expected = reference.fit(rows, labels, "oas")[1]
    monkeypatch.setattr("mahalcli.gaussian.whitening._whiten_by_eigenvalues", None)
    assert_close(mahalcli.fit(rows, labels, covariance="oas").precision, expected)


def test_settings_of_any_truthy_type_load_again():
    mahalcli.save(
        mahalcli.fit(X, normalize=1, no_labels=np.True_, rcond=np.float32(0)), "model.npz"
    )
    assert mahalcli.load("model.npz").describe()["normalize"] is True
