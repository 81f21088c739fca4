import numpy as np
import pytest
from scipy.stats import betabinom

import mahalcli
from mahalcli.stats.beta_binomial import beta_binomial_quantile
from tests import reference
from tests.support import blobs

CLEAN = blobs(500, 32, seed=2)[0]


@pytest.fixture(scope="module")
def model():
    return mahalcli.fit(*blobs(3000, 32))


@pytest.mark.parametrize("rows", [0, 1, 20, 500, 600_000])
@pytest.mark.parametrize(("a", "b"), [(1, 19), (210, 2791), (2500, 2501)])
def test_the_quantile_is_scipys(rows, a, b):
    cumulative = np.cumsum(betabinom.pmf(np.arange(rows + 1), rows, a, b))
    assert beta_binomial_quantile(0.99, rows, a, b) == np.searchsorted(cumulative, 0.99)


def test_the_limit_is_the_beta_binomial_at_alpha_plus_tolerance(model):
    q = int(np.ceil(3001 * (1 - 0.07)))
    result = mahalcli.check(model, CLEAN)
    assert (result.passed, result.rows, result.reasons) == (True, 500, [])
    assert result.max_flagged == betabinom.ppf(0.99, 500, 3001 - q, q)
    assert result.flagged == mahalcli.score(model, CLEAN).ood.sum()


def test_clean_batches_rarely_fail_even_with_a_small_calibration(model):
    def passes(seed):
        rows = blobs(1100, 32, seed=seed)[0]
        return mahalcli.check(mahalcli.calibrate(model, rows[:100]), rows[100:], tolerance=0).passed

    assert sum(not passes(seed) for seed in range(10, 110)) <= 3


def test_max_rate_is_a_plain_limit(model):
    flagged = mahalcli.check(model, CLEAN).flagged
    assert mahalcli.check(model, CLEAN, max_rate=flagged / 500).passed
    assert not mahalcli.check(model, CLEAN, max_rate=(flagged - 1) / 500).passed


@pytest.mark.parametrize(
    ("batch", "reason"),
    [
        (np.vstack([CLEAN[100:], 2 * CLEAN[:100]]), "Too many rows are flagged"),
        (np.vstack([CLEAN, np.full(32, np.nan)]), "1 invalid row with NaN"),
        (CLEAN[:0], "The batch is empty"),
        (reference.unit(CLEAN), "500 of 500 rows have unit length"),
        (0 * CLEAN, "500 of 500 rows are all zeros"),
        (0 * CLEAN[:1], "1 of 1 rows are all zeros"),
        (np.tile(CLEAN[0], (500, 1)), "rows are the same"),
        (np.vstack([np.tile(CLEAN[0], (499, 1)), CLEAN[1]]), "rows are the same"),
        (CLEAN[0] + CLEAN / 5000, "rows are the same"),
        (CLEAN / 100, "under half as long"),
        (3 + blobs(500, 32, 1)[0] / 2, "implausibly close"),
    ],
)
def test_each_kind_of_bad_batch_has_its_reason(model, batch, reason):
    result = mahalcli.check(model, batch)
    assert not result.passed
    assert reason in result.reasons[-1]
    assert len(result.reasons) == 1 or "Too many" in reason


@pytest.mark.parametrize(("scale", "reason"), [(0.1, "half as long"), (0.7, "shorter than")])
def test_scaled_rows_fail_even_if_training_held_a_zero_row(scale, reason):
    rows = np.random.default_rng(0).normal(size=(3500, 200))
    rows[0] = 0
    lengths = np.r_[np.ones(190), np.full(10, 0.01)]
    model = mahalcli.fit(rows[:3000] * lengths, no_labels=True)
    # The last columns keep the distances ordinary, and add nothing to the lengths.
    batch = rows[3000:] * lengths * np.r_[np.full(190, scale), np.full(10, 3.3)]
    assert any(reason in found for found in mahalcli.check(model, batch).reasons)


def test_unit_rows_pass_a_model_that_expects_them():
    rows, labels = blobs(3000, 32)
    for model in (
        mahalcli.fit(rows, labels, normalize=True),
        mahalcli.fit(reference.unit(rows), labels),
    ):
        assert mahalcli.check(model, reference.unit(CLEAN)).passed


def test_a_bad_file_cannot_hide_among_good_ones(model):
    np.save("good.npy", blobs(20_000, 32, seed=3)[0])
    np.save("bad.npy", 2 * CLEAN[:100])
    result = mahalcli.check(model, ["good.npy", "bad.npy"])
    assert result.flagged <= result.max_flagged
    assert {reason.split(",")[0] for reason in result.reasons} == {"In bad.npy"}
    assert {(row.file, row.row - row.file_row) for row in result.worst} == {("bad.npy", 20_000)}
