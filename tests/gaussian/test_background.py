import numpy as np
import pytest

import mahalcli
from mahalcli.gaussian.background import background_of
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
