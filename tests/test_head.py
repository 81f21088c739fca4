import numpy as np
import pytest

import mahalcli
from mahalcli import MahalWarning, NumpyMahalanobisHead
from tests import reference
from tests.support import EXPECTED, X, assert_close, y


@pytest.fixture
def head():
    head = NumpyMahalanobisHead(num_classes=3, feature_dim=8)
    assert head.fit(X, y) is None
    return head


def test_a_new_head_scores_with_zero_means_and_the_identity():
    head = NumpyMahalanobisHead(3, 8)
    assert (head.num_classes, head.feature_dim) == (3, 8)
    assert np.array_equal(head.means, np.zeros((3, 8)))
    assert np.array_equal(head.precision, np.eye(8))
    assert_close(head.score(X), np.repeat(-0.5 * (X**2).sum(axis=1, keepdims=True), 3, axis=1))


def test_fit_gives_the_definition_and_the_commands_numbers(head, detector):
    means, precision = reference.fit(X, y)
    assert_close(head.means, means)
    assert_close(head.precision, precision)
    assert_close(head.score(X), EXPECTED)
    assert np.array_equal(head(X), head.score(X))
    assert_close(head(X), mahalcli.score(detector, X, per_class=True).per_class, 1e-12)


def test_it_takes_array_likes():
    head = NumpyMahalanobisHead(3, 8)
    head.fit(X.tolist(), y.astype(float).tolist())
    assert_close(head(X.tolist()), EXPECTED)
    assert_close(head(X[0]), EXPECTED[:1])
    assert head(np.empty((0, 8))).shape == (0, 3)


@pytest.mark.parametrize("name", reference.ESTIMATORS)
def test_an_estimator_supplies_the_precision(name):
    head = NumpyMahalanobisHead(3, 8)
    head.fit(X, y, covariance_estimator=reference.ESTIMATORS[name]())
    assert_close(head(X), reference.fit_and_score(X, y, X, name))


def test_an_estimator_gets_class_centred_rows_in_float64():
    class Recorder:
        def fit(self, rows):
            self.rows, self.precision_ = rows, 2 * np.eye(8)

    head, recorder = NumpyMahalanobisHead(3, 8), Recorder()
    head.fit(X.astype(np.float32), y, recorder)
    assert recorder.rows.dtype == np.float64
    assert_close(recorder.rows, reference.centre(X.astype(np.float32), y)[1])
    assert np.array_equal(head.precision, 2 * np.eye(8))


def test_assigning_or_editing_the_parameters_changes_the_scores(head):
    head(X)
    head.precision *= 2
    assert_close(head(X), 2 * EXPECTED)
    head.means[0] += 1
    assert_close(head(X), reference.scores(X, head.means, head.precision))
    head.means = np.ones((3, 8))
    head.precision = np.random.default_rng(0).normal(size=(8, 8))  # no precision at all
    assert_close(head(X), reference.scores(X, head.means, head.precision))


def test_rows_with_other_labels_are_left_out():
    head = NumpyMahalanobisHead(3, 8)
    with pytest.warns(MahalWarning, match="Left out 2 rows"):
        head.fit(np.vstack([X, 100 * X[:2]]), [*y, -1, 3])
    assert_close(head(X), EXPECTED)


def test_a_class_without_rows_keeps_a_zero_mean():
    head = NumpyMahalanobisHead(4, 8)
    with pytest.warns(MahalWarning, match="zero mean: 3"):
        head.fit(X, y)
    assert not head.means[3].any()
    assert_close(head(X)[:, :3], EXPECTED)


@pytest.mark.parametrize(
    ("features", "labels", "message"),
    [
        (X, y + 3, "no labelled samples"),
        (X, y.astype(str), "no labelled samples"),
        (X[:0], y[:0], "no labelled samples"),
        (X, y[1:], "do not match"),
        (X[:, 1:], y, r"shape \(N, 8\)"),
        (X * np.nan, y, "Row 0 holds NaN"),
        (X * 1e200, y, "overflow"),
    ],
)
def test_a_refused_fit_leaves_the_head_as_it_was(head, features, labels, message):
    with pytest.raises(ValueError, match=message):
        head.fit(features, labels)
    assert_close(head(X), EXPECTED)


def test_a_rank_deficient_covariance_gives_the_pseudo_inverse():
    head = NumpyMahalanobisHead(3, 8)
    head.fit(X[:7], y[:7])
    assert_close(head.precision, reference.fit(X[:7], y[:7], rcond=1e-12)[1])


def test_rank_zero_is_a_warning_and_a_zero_precision():
    head = NumpyMahalanobisHead(3, 8)
    with pytest.warns(MahalWarning, match="rank 0"):
        head.fit(X[:3], y[:3])
    assert not head.precision.any()
    assert not head(X).any()


def test_an_invalid_row_scores_nan_and_spares_its_neighbours(head):
    rows = X[:3].copy()
    rows[1, 2] = np.inf
    assert np.isnan(head(rows)[1]).all()
    assert_close(head(rows)[::2], EXPECTED[:3:2])


@pytest.mark.filterwarnings("ignore:A class without rows")
def test_partial_fits_equal_one_fit():
    head = NumpyMahalanobisHead(3, 8)
    for part in np.array_split(np.argsort(y), 7):
        head.partial_fit(X[part], y[part])
    assert_close(head(X), EXPECTED)
