"""The rank rule, on inputs that defeat a plain pseudo-inverse."""

import numpy as np
import pytest

import mahalcli
from mahalcli.gaussian.triangular import triangular_inverse, triangular_product, triangular_square
from tests import reference
from tests.support import EXPECTED, X, assert_close, blobs, y

pytestmark = pytest.mark.filterwarnings("ignore:The model has no calibration")


def per_class(detector, rows):
    return mahalcli.score(detector, rows, per_class=True).per_class


def layer_norm(rows, seed):
    random = np.random.default_rng(seed)
    labels = random.integers(3, size=rows)
    values = random.normal(size=(rows, 32)) + np.random.default_rng(0).normal(size=(3, 32))[labels]
    values = (values - values.mean(axis=1, keepdims=True)) / values.std(axis=1, keepdims=True)
    return (values * np.linspace(0.5, 2, 32) + 3).astype(np.float32), labels


def test_layer_norm_loses_its_direction_of_rounding_noise():
    rows, labels = layer_norm(3000, 1)
    test = layer_norm(2000, 2)[0]
    detector = mahalcli.fit(rows, labels)
    assert detector.gaussian.rank == 31
    assert_close(per_class(mahalcli.fit(rows[::-1], labels[::-1]), test), per_class(detector, test))
    flagged = [mahalcli.score(detector, test.astype(t)).ood.mean() for t in ("f4", "f2")]
    assert 0.03 < flagged[0] < 0.08
    assert abs(flagged[0] - flagged[1]) < 0.01


def test_one_hot_columns_give_no_positive_score():
    rows = np.hstack([X, np.eye(5)[np.random.default_rng(1).integers(5, size=300)]])
    detector = mahalcli.fit(rows, y)
    assert detector.gaussian.rank == 12
    probes = np.random.default_rng(2).normal(size=(50, 13))
    expected = reference.scores(probes, *reference.fit(rows, y, rcond=1e-12))
    assert_close(per_class(detector, probes), expected)


def test_one_huge_column_does_not_hide_the_others():
    rows = X * [1e9, 1, 1, 1, 1, 1, 1, 1]
    assert_close(per_class(mahalcli.fit(rows, y), rows), EXPECTED)


@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_the_unit_does_not_matter(scale):
    assert_close(per_class(mahalcli.fit(X * scale, y), X * scale), EXPECTED)


def test_a_tiny_column_is_noise_only_where_the_others_share_one_unit():
    wide = np.random.default_rng(0).normal(size=(300, 40)) * np.r_[1e-7, np.ones(39)]
    assert mahalcli.fit(wide, y).describe()["rank"] == 39
    assert mahalcli.fit(wide, y, rcond=1e-15).describe()["rank"] == 40
    assert mahalcli.fit(wide[:, :8], y).describe()["rank"] == 8


def test_rcond_is_a_plain_eigenvalue_cutoff():
    rows = X * np.logspace(0, 3, 8)
    detector = mahalcli.fit(rows, y, rcond=1e-3)
    assert detector.gaussian.rank == 4
    assert_close(detector.precision, reference.fit(rows, y, rcond=1e-3)[1])


def test_fewer_rows_than_columns_give_the_moore_penrose_inverse():
    rows, labels = blobs(30, dim=100)
    rows *= np.logspace(0, 1, 100)
    detector = mahalcli.fit(rows, labels)
    assert detector.gaussian.rank == 27
    assert_close(detector.precision, reference.fit(rows, labels, rcond=1e-12)[1], 1e-7)


def test_rank_zero_is_refused():
    with pytest.raises(mahalcli.MahalError, match="rank 0"):
        mahalcli.fit(X[y], y)


@pytest.mark.parametrize(("dim", "rank"), [(1, 1), (130, 130), (300, 211), (1100, 1100)])
def test_triangular_routines_equal_the_general_ones(dim, rank):
    random = np.random.default_rng(0)
    lower = np.tril(random.normal(size=(dim, dim))) + dim * np.eye(dim)
    rows = random.normal(size=(7, dim))
    assert_close(triangular_product(rows, lower[:, :rank]), rows @ lower[:, :rank])
    assert_close(triangular_square(lower[:, :rank]), lower[:, :rank] @ lower[:, :rank].T)
    assert_close(triangular_inverse(lower.copy()), np.linalg.inv(lower))
