"""eval, compare and audit, through their Python calls."""

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

import mahalcli
from mahalcli import MahalError, MahalWarning
from mahalcli.stats.metrics import intervals, metrics
from tests import reference
from tests.gate.tables import deliveries, log
from tests.support import X, assert_close, blobs, y

INSIDE, INSIDE_LABELS = blobs(400)
OUTSIDE = blobs(200, seed=2)[0] + np.arange(8) / 3


def test_metrics_follow_their_definitions(detector):
    scored = [reference.fit_and_score(X, y, rows) for rows in (INSIDE, OUTSIDE)]
    inside, outside = (scores.max(axis=1) for scores in scored)
    truth, both = np.arange(600) >= 400, -np.concatenate([inside, outside])
    evaluation = mahalcli.evaluate(detector, INSIDE, [OUTSIDE, INSIDE], labels=INSIDE_LABELS)
    assert evaluation.results[0].metrics == pytest.approx(
        (
            roc_auc_score(truth, both),
            average_precision_score(truth, both),
            np.mean(outside >= np.sort(inside)[20]),
            np.mean(inside <= np.sort(outside)[189]),
        )
    )
    assert evaluation.results[1].metrics.auroc == pytest.approx(0.5)
    assert evaluation.accuracy == np.mean(scored[0].argmax(axis=1) == INSIDE_LABELS)
    assert evaluation.results[0].rows.flagged == mahalcli.score(detector, OUTSIDE).ood.mean()


def test_intervals_match_a_plain_bootstrap():
    random = np.random.default_rng(0)
    inside, outside = random.normal(1, size=5000), random.normal(size=300)
    draws = [metrics(random.choice(inside, 5000), random.choice(outside, 300)) for _ in range(300)]
    expected = np.quantile(draws, [0.025, 0.975], axis=0).T
    found = np.array(list(intervals(inside, outside).values()))
    assert (np.abs(found - expected) < 0.2 * np.diff(expected)).all()


def test_compare_gives_what_fit_and_eval_would():
    results = mahalcli.compare(X, y, test=INSIDE, ood=OUTSIDE).results
    assert len({result.settings for result in results}) == 15
    assert sorted(results, key=lambda result: -result.metrics.auroc) == results
    for settings, found, _ in results:
        scores = [
            mahalcli.score(mahalcli.fit(X, y, **vars(settings)), r) for r in (INSIDE, OUTSIDE)
        ]
        assert found == pytest.approx(metrics(scores[0].score, scores[1].score))


def test_compare_holds_out_rows_and_classes_and_says_so():
    labels = np.arange(1000) % 10
    rows = blobs(1000, 12, 1)[0] + 30 * np.eye(10, 12)[labels]
    with pytest.warns(MahalWarning, match="2 classes held out of the fit stood in"):
        comparison = mahalcli.compare(rows, labels)
    assert (comparison.ood_rows, comparison.held_out_rows) == (200, True)
    assert 120 < comparison.test_rows < 200
    assert comparison.results[0].metrics.auroc == 1
    with pytest.warns(MahalWarning, match="stood in"):
        assert mahalcli.compare(rows, labels, test=rows, test_labels=labels).test_rows == 800


def test_compare_without_labels_ranks_the_plain_method():
    results = mahalcli.compare(X, ood=OUTSIDE, no_labels=True).results
    assert sorted(r.settings.method for r in results) == ["mahalanobis"] * 4 + ["neighbours"] * 3
    assert "--auto --no-labels" in [result.flags for result in results]
    with pytest.raises(MahalError, match="with `ood`"):
        mahalcli.compare(X, no_labels=True)


def test_compare_takes_a_table_with_categories_and_gaps():
    strange = deliveries(9).assign(km=lambda rows: 3 * rows.km)
    results = mahalcli.compare(log(range(4)), ood=strange).results
    assert len(results) == 3 and results[0].metrics.auroc > 0.95


def test_compare_puts_what_cannot_be_calibrated_last():
    rows, labels = blobs(30, 40)
    results = mahalcli.compare(rows, labels, test=blobs(99, 40, seed=2)[0], ood=9 * rows).results
    assert [result.calibrates for result in results] == [True] * 9 + [False] * 6


@pytest.mark.parametrize("covariance", ["empirical", "ledoit-wolf"])
def test_audit_lists_flipped_labels_by_their_leave_one_out_margin(covariance):
    flipped = [4, 50, 123, 299]
    labels = y.copy()
    labels[flipped] = (y[flipped] + 1) % 3
    suspects = mahalcli.audit(X, labels, covariance=covariance, ids=np.arange(300) + 1000)
    scores = reference.left_out_scores(X, labels, covariance)
    margins = scores.max(axis=1) - scores[np.arange(300), labels]
    assert suspects.row.tolist() == np.argsort(-margins)[: np.count_nonzero(margins)].tolist()
    assert_close(suspects.margin, margins[suspects.row])
    assert set(flipped) <= set(suspects.row)
    assert suspects.suggested[0] == y[suspects.row[0]] != suspects.label[0]
    assert np.array_equal(suspects.id, suspects.row + 1000)
    top = mahalcli.audit(X, labels, covariance=covariance, top=2)
    assert np.array_equal(top.row, suspects.row[:2])
