import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mahalcli.gaussian.moments import Moments, Workspace
from tests import reference
from tests.support import X, assert_close, blobs, y


def moments_of(rows, labels, classes=3, size=64):
    moments = Moments.empty(classes, rows.shape[1])
    for start in range(0, len(rows), size):
        moments.add(rows[start : start + size], labels[start : start + size])
    return moments


def assert_matches(moments, rows, labels, rtol=1e-10):
    means, centred = reference.centre(rows, labels)
    assert np.array_equal(moments.counts, np.bincount(labels, minlength=len(moments.counts)))
    assert_close(moments.means[moments.counts > 0], means, rtol)
    assert_close(moments.scatter, centred.T @ centred, rtol)


@given(st.integers(0, 2**16), st.sampled_from([1, 3, 40, 300]), st.integers(1, 400), st.data())
def test_merged_equals_sequential_equals_numpy(seed, classes, size, data):
    rows, labels = blobs(400, 5, classes, seed)
    split = data.draw(st.integers(0, 400))
    merged = moments_of(rows[:split], labels[:split], classes, size)
    merged.merge(moments_of(rows[split:], labels[split:], classes, size))
    assert_matches(merged, rows, labels, 1e-8)
    assert_matches(moments_of(rows, labels, classes, size), rows, labels, 1e-8)


@pytest.mark.parametrize("dtype", [np.float16, np.uint8, np.int8])
def test_narrow_types_do_not_overflow(dtype):
    rows = (8 * X + 30).astype(dtype)
    assert_matches(moments_of(rows, y), rows, y)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_large_common_offset_costs_no_accuracy(dtype):
    rows = (X + 1e6).astype(dtype)
    centred = reference.centre(rows.astype(np.float64) - 1e6, y)[1]
    np.testing.assert_allclose(moments_of(rows, y).scatter, centred.T @ centred, atol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_column_that_is_constant_in_each_class_has_exactly_no_variance(dtype):
    rows = np.column_stack([X, 0.1 + y / 7]).astype(dtype)
    assert not moments_of(rows, y, size=37).scatter[-1].any()


def test_pooling_gives_the_moments_of_one_class():
    assert_matches(moments_of(X, y).pooled(), X, 0 * y)


def test_a_reused_workspace_and_small_blocks_change_nothing(monkeypatch):
    monkeypatch.setattr("mahalcli.gaussian.moments.IN_CACHE", 100)
    rows, labels = blobs(1000, classes=40)
    moments, space = Moments.empty(40, 8), Workspace()
    for part in np.split(np.arange(1000), [100, 700, 703]):
        moments.add(rows[part], labels[part], space)
    centred = rows - np.array([rows[labels == c].mean(axis=0) for c in range(40)])[labels]
    assert_close(moments.scatter, centred.T @ centred)
    assert len(pickle.dumps(space)) < 200
