from dataclasses import replace

import numpy as np
import pytest

import mahalcli
from mahalcli.gaussian.background import background_of, shortcut_to
from mahalcli.gaussian.distances import Gaussian
from mahalcli.gaussian.leave_one_out import left_out_background
from tests import reference
from tests.support import X, assert_close, y


def overall_covariance(rows, labels, amount, ridge):
    within = reference.centre(rows, labels)[1]
    whole = np.cov(rows.T, bias=True) * len(rows)
    return (whole - amount * within.T @ within + ridge * np.eye(len(whole))) / len(rows)


@pytest.mark.parametrize("covariance", ["empirical", "oas", "graphical-lasso", "min-cov-det"])
def test_it_is_the_shared_covariance_plus_that_of_the_means(covariance):
    model = mahalcli.fit(X, y, method="relative", covariance=covariance)
    overall = np.linalg.inv(np.linalg.inv(model.precision) + np.cov(model.means.T, bias=True))
    rows = 5 * X[:20]
    plain = reference.scores(rows, model.means, model.precision).max(axis=1)
    background = reference.scores(rows, [model.means.mean(axis=0)], overall)[:, 0]
    assert_close(mahalcli.score(model, rows).score, plain - background)


@pytest.mark.parametrize("amount", [0, 0.3])
def test_leaving_a_row_out_equals_a_fit_without_it(amount):
    rows, labels = X[:30], np.r_[y[:29], 3]
    means, within = reference.centre(rows, labels)
    ridge, counts = amount * (within**2).sum() / 8, np.bincount(labels)
    shrunk = ((1 - amount) * within.T @ within + ridge * np.eye(8)) / 30
    shared = Gaussian(means, np.linalg.cholesky(np.linalg.inv(shrunk)), amount)
    expected = []
    for row, rest in enumerate(~np.eye(30, dtype=bool)):
        step = rows[row] - rows[rest].mean(axis=0)
        covariance = overall_covariance(rows[rest], labels[rest], amount, ridge)
        expected.append(step @ np.linalg.solve(covariance, step))
    found = left_out_background(shared, background_of(shared, counts), counts, rows, labels)
    assert_close(found, expected)


@pytest.mark.parametrize(
    ("classes", "apart", "is_taken"),
    [(2, 1, True), (12, 5, True), (12, 1e7, False), (40, 1, False)],
)
def test_the_shortcut_to_the_background_is_exact_or_is_not_taken(classes, apart, is_taken):
    random = np.random.default_rng(0)
    shared = Gaussian(apart * random.normal(size=(classes, 60)), np.tril(random.random((60, 60))))
    background = background_of(shared, random.integers(5, 500, classes))
    shortcut = shortcut_to(background, shared)
    assert bool(shortcut) == is_taken
    if shortcut:
        rows = random.normal(size=(50, 60)) * np.geomspace(0.01, 1e6, 50)[:, None]
        to_classes, overall = shortcut.distances(rows)
        np.testing.assert_allclose(to_classes, shared.distances(rows), rtol=1e-9)
        np.testing.assert_allclose(overall, background.distances(rows)[:, 0], rtol=1e-9)


def test_a_background_that_was_estimated_apart_gets_no_shortcut():
    random = np.random.default_rng(0)
    shared = Gaussian(random.normal(size=(3, 30)), np.eye(30))
    background = background_of(shared, np.array([5, 6, 7]))
    assert shortcut_to(replace(background, factor=0.999 * background.factor), shared) is None
