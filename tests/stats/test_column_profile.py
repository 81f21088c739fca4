import numpy as np
from scipy.stats import ks_2samp

from mahalcli.stats.column_profile import distances, profile_of, sorted_columns


def departures(before, after, bounds):
    return np.max([d / b for d, b in zip(distances(before, after), bounds, strict=True)], axis=0)


def test_the_distance_is_scipys_to_within_a_quantile():
    random = np.random.default_rng(0)
    before, after = random.normal(size=(3000, 4)), random.normal(size=(700, 4))
    after = after * [1, 1, 0.5, 1] + [0, 0.5, 0, 0]
    before[:, 3], after[:, 3] = before[:, 3] > 0, after[:, 3] > 1  # all ties
    profile = profile_of(before)
    found = departures(profile, profile.of(sorted_columns(after)), (1, np.inf))
    np.testing.assert_allclose(found, ks_2samp(before, after).statistic, atol=0.02)


def test_a_copy_in_another_type_is_no_change():
    rows = np.random.default_rng(0).choice([0.1, 0.7, 1000.3], (500, 3))
    profile = profile_of(rows)
    assert not departures(
        profile, profile.of(sorted_columns(rows.astype(np.float32))), (1, 1)
    ).any()
