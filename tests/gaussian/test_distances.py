import numpy as np
import pytest

import mahalcli
from mahalcli.gaussian.leave_one_out import left_out_distances
from tests import reference
from tests.support import X, assert_close, blobs, y


@pytest.mark.parametrize(("dim", "classes"), [(1, 2), (8, 1), (70, 130), (300, 5)])
def test_every_row_and_class_matches_the_definition(dim, classes):
    rows, labels = blobs(2500, dim, classes)
    detector = mahalcli.fit(rows, labels)
    expected = reference.fit_and_score(rows, labels, rows)
    np.testing.assert_allclose(-0.5 * detector.gaussian.distances(rows), expected, rtol=1e-8)
    nearest, distance = detector.gaussian.nearest(rows)
    assert np.array_equal(nearest, expected.argmax(axis=1))
    np.testing.assert_allclose(-0.5 * distance, expected.max(axis=1), rtol=1e-8)


def test_far_apart_classes_do_not_cancel():
    labels = np.arange(300) % 5
    rows = X + np.array([0, 0, 0, 1e7, 1e7 + 5])[labels, None]
    detector = mahalcli.fit(rows, labels)
    expected = reference.scores(rows, detector.means, detector.precision)
    scores = mahalcli.score(detector, rows)
    np.testing.assert_allclose(scores.score, expected.max(axis=1), rtol=1e-8)
    assert np.array_equal(scores.nearest, expected.argmax(axis=1))
    np.testing.assert_allclose(-0.5 * detector.gaussian.distances(rows), expected, rtol=1e-8)


def test_a_class_mean_scores_zero_and_never_more(detector):
    assert mahalcli.score(detector, detector.means).score.tolist() == [0, 0, 0]


def test_a_score_does_not_depend_on_its_neighbours(detector):
    rows = np.vstack([X, 1e150 * X[:3], np.full((1, 8), 1e308)])
    together = mahalcli.score(detector, rows)
    assert_close(together.score[:300], [mahalcli.score(detector, row).score[0] for row in X], 1e-12)
    assert together.ood[300:].all()
    assert np.isfinite(together.score).all()


@pytest.mark.parametrize("offset", [0, 1e6])
def test_float32_is_right_to_about_five_digits(offset):
    rows, labels = blobs(2000, 64)
    detector = mahalcli.fit(rows + offset, labels)
    exact, fast = (mahalcli.score(detector, rows + offset, dtype=t) for t in ("float64", "float32"))
    np.testing.assert_allclose(fast.score, exact.score, rtol=5e-5)
    assert not np.array_equal(fast.score, exact.score)


@pytest.mark.parametrize("covariance", ["empirical", "ledoit-wolf", "oas", "shrunk"])
def test_leave_one_out_equals_brute_force_refits(covariance):
    rows = X[:60] * np.linspace(1, 4, 8)
    labels = np.append(y[:59], 3)  # the last row is a class of its own
    detector = mahalcli.fit(rows, labels, covariance=covariance)
    fast = left_out_distances(detector.gaussian, detector.scorer.moments.counts, rows, labels)
    expected = reference.left_out_scores(rows, labels, covariance)
    np.testing.assert_allclose(-0.5 * fast, expected, rtol=1e-10)
    np.testing.assert_allclose(detector.calibration.scores, np.sort(expected.max(1)), rtol=1e-10)


def test_a_row_that_alone_spans_a_direction_is_infinitely_far():
    detector = mahalcli.fit(np.column_stack([X, np.arange(300) == 7]), y)
    assert np.isinf(detector.calibration.scores).tolist() == [True] + [False] * 299
