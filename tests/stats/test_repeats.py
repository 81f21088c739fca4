import numpy as np
import pytest

from mahalcli.stats.repeats import Distinct, expected_distinct, occurrences, row_hashes


def test_hashes_never_change_since_models_hold_them():
    assert row_hashes(np.array([[1.0, -2.5, 0.0]])).tolist() == [8293687811186571627]


def test_copies_in_other_types_hash_alike_and_other_rows_do_not():
    signs = np.unique(np.random.default_rng(0).choice([-1, 1], (50_000, 24)), axis=0)
    hashes = row_hashes(signs.astype(np.int8))
    assert len(np.unique(hashes)) == len(signs)
    assert np.array_equal(hashes, row_hashes(np.asfortranarray(signs, np.float64)))
    assert row_hashes(np.array([[0.0]])) == row_hashes(np.array([[-0.0]]))


@pytest.mark.parametrize(("values", "error"), [(3000, 0), (200_000, 0.03)])
def test_merged_parts_count_as_the_whole_does(values, error):
    rows = np.random.default_rng(0).integers(values, size=(300_000, 1))
    hashes, numbers = row_hashes(rows), np.arange(len(rows))
    parts = [Distinct.of(hashes[part], part) for part in np.array_split(numbers, 7)]
    merged = sum(parts[1:], parts[0])
    assert np.array_equal(merged.counts, Distinct.of(hashes, numbers).counts)
    assert merged.lowest(2**14).estimate(2**14) == pytest.approx(len(np.unique(rows)), rel=error)


@pytest.mark.parametrize("rows", [100, 2000, 30_000])
def test_the_expected_distinct_rows_are_right_or_a_little_low(rows):
    random = np.random.default_rng(0)
    sample, batch = (random.integers(5000, size=size) for size in (2000, rows))
    assert 0.75 < expected_distinct(occurrences(sample), rows) / len(np.unique(batch)) < 1.03
