import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.stats import false_discovery_control

import mahalcli
from mahalcli import MahalWarning
from tests.support import X, apart, assert_close, blobs, npy_bytes, run, y


@pytest.mark.parametrize("fdr", [0.05, 0.2])
def test_fdr_is_benjamini_hochberg(fdr):
    model = mahalcli.fit(*apart(3000))
    rows = np.vstack([apart(40_000, seed=2)[0], 1.25 * apart(5000, seed=3)[0]])
    scores = mahalcli.score(model, rows, fdr=fdr)
    assert np.array_equal(scores.ood, false_discovery_control(scores.p_value) <= fdr)
    assert scores.ood[:40_000].sum() < 1.2 * fdr * scores.ood.sum()


def test_fdr_says_why_it_flags_nothing_and_reads_a_pipe(base):
    rows = blobs(2000)[0]
    rows[0] += 50
    result = run("score", "-", "--fdr=0.1", "--only-ood", stdin=npy_bytes(rows))
    assert not result.rows and "flags nothing" in result.err and "mahal calibrate" in result.err


def test_the_summary_counts_the_expected_false_alarms(base):
    np.save("rows.npy", np.vstack([blobs(900)[0], X[:100] + 50]))
    assert "about 50 are expected false alarms" in run("score", "rows.npy", "-o", "out.csv").err


def test_a_moved_rows_p_value_and_rank_agree_with_its_verdict():
    model = mahalcli.fit(np.column_stack([X, 0 * y]), y)
    rows = np.column_stack([blobs(100)[0], np.zeros(100)])
    rows[9] = *model.means[0, :8], 1e6
    top = mahalcli.score(model, rows, top=100)
    assert top.row[0] == mahalcli.check(model, rows).worst[0].row == 9
    assert top.p_value[0] == 1 / 301 and (np.diff(top.p_value) >= 0).all()


@pytest.mark.parametrize("mask", [0xFFFFE000, 0xFFFF0000], ids=["float16", "bfloat16"])
def test_rounding_before_pooling_is_no_move(mask):
    random = np.random.default_rng(0)
    tokens = random.normal(size=(3000, 1, 64)) + random.normal(size=(3000, 8, 64))
    tokens = ((tokens - tokens.mean(-1, keepdims=True)) / tokens.std(-1, keepdims=True)).astype(
        "f4"
    )
    model = mahalcli.fit(tokens[:2000].mean(1), no_labels=True)
    rounded = ((tokens[2000:].view("u4") + (2**32 - mask) // 2) & mask).view("f4").mean(1)
    assert not mahalcli.score(model, rounded).moved.any()
    assert mahalcli.score(model, rounded + 0.01).moved.all()


def test_training_rows_are_recognised_and_others_are_not():
    rows, labels = blobs(60_000)
    mahalcli.save(mahalcli.fit(rows, labels), "model.npz")
    model = mahalcli.load("model.npz")
    for call in mahalcli.score, mahalcli.check, mahalcli.calibrate:
        with pytest.warns(MahalWarning, match="the model's training rows"):
            call(model, rows[:3000].astype(np.float32))
    discrete = np.random.default_rng(0).integers(6, size=(8000, 5))
    with warnings.catch_warnings(action="error"):
        mahalcli.score(model, blobs(3000, seed=2)[0])
        mahalcli.score(mahalcli.fit(discrete[:1000], no_labels=True), discrete[1000:])


def test_verdicts_without_calibration_warn():
    with pytest.warns(MahalWarning, match="no calibration"):
        scores = mahalcli.score(mahalcli.fit(X[:15], y[:15]), X + 100)
    with pytest.warns(MahalWarning, match="false for every valid row"):
        assert not scores.ood.any()


@pytest.mark.parametrize("options", [{}, {"method": "combined", "normalize": True}])
def test_single_rows_from_several_threads_equal_the_batch(options):
    model, rows = mahalcli.fit(X, y, **options), blobs(200)[0]
    with ThreadPoolExecutor(8) as pool:
        singles = mahalcli.Scores.join(list(pool.map(lambda r: mahalcli.score(model, r), rows)))
    batch = mahalcli.score(model, rows)
    assert_close(singles.score, batch.score, 1e-11)
    for field in "label", "p_value", "ood":
        assert np.array_equal(getattr(singles, field), getattr(batch, field))
    with pytest.warns(MahalWarning, match="1 row with NaN"):
        assert mahalcli.score(model, np.full(8, np.nan)).ood.all()


def test_eval_shows_false_alarms_by_class(base, detector):
    rows, labels = blobs(900)
    rows[labels == 1] += np.eye(8)[0] * 3
    flagged = mahalcli.score(detector, rows).ood
    np.savez("test.npz", features=rows, labels=labels)
    found = run("eval", "test.npz", "X.npy", "--format=json").json["false_alarms_by_class"]
    assert found[0] == {
        "class": 1,
        "rows": (labels == 1).sum(),
        "flagged": flagged[labels == 1].mean(),
    }
    assert "False alarms by class" in run("eval", "test.npz", "X.npy").out
