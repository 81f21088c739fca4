import numpy as np
import pytest

import mahalcli
from mahalcli import MahalError, MahalWarning
from mahalcli.stats.sampling import Sample, sampling_priority
from tests import reference
from tests.support import X, blobs, y


def test_p_values_and_flags_follow_the_definition(detector):
    scores = mahalcli.score(detector, blobs(500)[0], alpha=0.1)
    assert np.array_equal(
        scores.p_value, reference.p_values(detector.calibration.scores, scores.score)
    )
    assert np.array_equal(scores.ood, scores.p_value <= 0.1)
    assert np.array_equal(scores.ood, scores.score < detector.calibration.threshold(0.1))


def test_a_tie_counts_as_at_or_below():
    rows = blobs(19)[0]
    detector = mahalcli.calibrate(mahalcli.fit(X, y), rows)
    assert sorted(mahalcli.score(detector, rows).p_value) == [k / 20 for k in range(2, 21)]


@pytest.mark.filterwarnings("ignore:scikit-learn's")
@pytest.mark.parametrize("covariance", ["empirical", "oas", "min-cov-det", "graphical-lasso"])
def test_false_alarms_are_near_alpha_with_few_rows(covariance):
    fresh = blobs(2000, 30, seed=99)[0]
    fits = (mahalcli.fit(*blobs(200, 30, seed=s), covariance=covariance) for s in range(8))
    assert 0.01 < np.mean([mahalcli.score(detector, fresh).ood.mean() for detector in fits]) < 0.08


@pytest.mark.parametrize("covariance", ["empirical", "oas"])
def test_directions_that_rcond_cuts_raise_no_false_alarms(covariance):
    scales = np.geomspace(1, 0.1, 100)
    (rows, labels), fresh = blobs(200, 100, 1), blobs(2000, 100, 1, seed=2)[0]
    detector = mahalcli.fit(rows * scales, labels, covariance=covariance, rcond=0.1)
    scores = mahalcli.score(detector, fresh * scales)
    assert detector.gaussian.rank < 60
    assert 0.005 < scores.ood.mean() < 0.12 and not scores.moved.any()


@pytest.mark.parametrize("jitter", [0, 1e-4])
def test_repeated_training_rows_do_not_tighten_the_threshold(jitter):
    (rows, labels), random = blobs(300, 100), np.random.default_rng(0)
    copies = np.tile(rows, (3, 1)) + jitter * random.normal(size=(900, 100))
    detector = mahalcli.fit(copies, np.tile(labels, 3))
    assert mahalcli.score(detector, blobs(1000, 100, seed=2)[0]).ood.mean() < 0.1


def test_a_second_fit_that_lands_elsewhere_does_not_skew_the_calibration(monkeypatch):
    scales = iter([1, 0.5])  # as when MinCovDet settles on other rows
    monkeypatch.setattr(
        "mahalcli.training.sklearn_covariance._min_cov_det",
        lambda rows: (next(scales) * np.eye(8), np.ones(len(rows), bool)),
    )
    detector = mahalcli.fit(*blobs(10_000), covariance="min-cov-det")
    assert 0.035 < mahalcli.score(detector, blobs(5000, seed=2)[0]).ood.mean() < 0.065


@pytest.mark.parametrize(
    ("rows", "dim", "reason"),
    [
        (15, 2, "15 distinct rows is too few.*mahalcli.calibrate"),
        (50, 47, "47 columns.*covariance='oas'"),
    ],
)
def test_fit_succeeds_where_calibration_is_impossible(rows, dim, reason):
    features, labels = blobs(rows, dim)
    with pytest.warns(MahalWarning, match=reason):
        detector = mahalcli.fit(features, labels)
    assert detector.calibration is None
    assert np.isnan(mahalcli.score(detector, features).p_value).all()
    with pytest.raises(MahalError, match="calibrate"):
        mahalcli.score(detector, features, only_ood=True)
    assert mahalcli.calibrate(detector, blobs(100, dim, seed=5)[0]).calibration.rows == 100


def test_shrinkage_calibrates_with_fewer_rows_than_columns():
    detector = mahalcli.fit(*blobs(100, 200), covariance="oas")
    assert mahalcli.score(detector, blobs(1000, 200, seed=2)[0]).ood.mean() < 0.12


def test_an_alpha_that_is_too_fine_is_refused(detector):
    with pytest.raises(MahalError, match=r"finer than the 300 .* at least 999 rows"):
        mahalcli.score(detector, X, alpha=0.001)
    assert mahalcli.score(detector, X[0] + 100, alpha=1 / 301).ood.all()


def test_calibrate_keeps_the_held_out_scores(detector):
    rows = blobs(400)[0]
    expected = np.sort(reference.fit_and_score(X, y, rows).max(axis=1))
    np.testing.assert_allclose(mahalcli.calibrate(detector, rows).calibration.scores, expected)
    with pytest.raises(MahalError, match="18 rows is too few"):
        mahalcli.calibrate(detector, rows[:18])
    with pytest.warns(MahalWarning, match="old calibration flags 100%"):
        mahalcli.calibrate(detector, rows + 50)


@pytest.mark.parametrize("covariance", ["empirical", "oas"])
@pytest.mark.parametrize("extra", [lambda rows: 0 * rows[:, 0], lambda rows: rows.sum(axis=1)])
def test_a_move_along_a_direction_that_never_varied_is_flagged(extra, covariance):
    rows = np.column_stack([X, extra(X)]).astype(np.float32)
    detector = mahalcli.fit(rows, y, covariance=covariance)
    moved = rows + 0.2 * detector.scorer.fixed.basis[:, 0]
    scores = mahalcli.score(detector, moved, explain=True)
    assert scores.ood.all()
    assert set(scores.reason) == {"direction never varied in training"}
    for clean in rows, rows.astype(np.float16), rows.astype(np.float16).astype(np.float32):
        assert not mahalcli.score(detector, clean).moved.any()


def test_such_a_move_leaves_the_score_as_defined():
    detector = mahalcli.fit(np.column_stack([X, 0 * y]), y)
    still, moved = (mahalcli.score(detector, [*X[0], far], explain=True) for far in (0, 1000))
    assert still.score == moved.score
    assert (still.ood[0], moved.ood[0], moved.top_columns[0]) == (False, True, [8])


@pytest.mark.parametrize("total", [None, 50_000])
def test_the_sample_is_the_rows_with_the_lowest_draws(total):
    numbers = np.arange(50_000)
    first, second = Sample(300, total), Sample(300, total)
    for index, part in enumerate(np.array_split(numbers, 41)):
        (first if index % 3 else second).add(part, -part)
    first.merge(second)
    expected = np.sort(np.argsort(sampling_priority(numbers))[:300])
    assert np.array_equal(first.columns(), [expected, -expected])
    assert np.bincount(expected // 10_000).min() > 40
