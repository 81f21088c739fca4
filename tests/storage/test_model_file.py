from pathlib import Path

import numpy as np
import pytest

import mahalcli
from mahalcli import MahalError
from tests import reference
from tests.support import EXPECTED, X, assert_close, y


def arrays_of(path):
    with np.load(path, allow_pickle=False) as archive:
        return dict(archive)


def test_numpy_alone_reproduces_the_scores():
    mahalcli.save(mahalcli.fit(X, np.array(["a", "b", "c"])[y]), "model.bin")
    arrays = arrays_of("model.bin")
    assert arrays["means"].dtype == arrays["precision"].dtype == np.float64
    assert arrays["classes"].tolist() == ["a", "b", "c"]
    assert_close(reference.scores(X, arrays["means"], arrays["precision"]), EXPECTED)
    assert not any(np.isin(X, array).any() for array in arrays.values() if array.dtype == float)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("rows", [300, 8])
def test_a_bare_model_scores(dtype, rows):
    means, precision = (a.astype(dtype) for a in reference.fit(X[:rows], y[:rows], rcond=1e-12))
    np.savez("bare.npz", means=means, precision=precision)
    scores = mahalcli.score(mahalcli.load("bare.npz"), X, per_class=True)
    expected = reference.scores(X, means, precision)
    assert_close(scores.per_class, expected, 1e-4 if dtype == np.float32 else 1e-8)
    assert not scores.calibrated


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 6}, "format version 6.*Upgrade"),
        ({"format_version": None}, "'format_version' is missing"),
        ({"calibration_scores": None}, "'calibration_scores' is missing"),
        ({"precision": np.eye(8)}, "disagree"),
        ({"means": np.full((3, 8), np.nan)}, "'means' holds NaN"),
        ({"counts": np.arange(4)}, "'counts' is int64 of shape"),
        ({"settings": '{"method": "knn"}'}, "Upgrade mahal"),
        ({"classes": np.array([0, 1, None])}, "object array"),
    ],
)
def test_an_altered_model_is_refused(base, changes, message):
    arrays = arrays_of("model.npz") | changes
    np.savez("model.npz", **{key: value for key, value in arrays.items() if value is not None})
    with pytest.raises(MahalError, match=message):
        mahalcli.load("model.npz")


def test_only_force_replaces_a_file_that_is_not_a_model(detector):
    np.savez("precious.npz", X=X)
    with pytest.raises(MahalError, match="force"):
        mahalcli.save(detector, "precious.npz")
    assert list(arrays_of("precious.npz")) == ["X"]
    mahalcli.save(detector, "precious.npz", force=True)
    mahalcli.save(detector, "precious.npz")
    assert [path.name for path in Path().iterdir()] == ["precious.npz"]
