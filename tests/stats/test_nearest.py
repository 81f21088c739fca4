import numpy as np
import pytest
from sklearn.neighbors import NearestNeighbors

from mahalcli.stats.nearest import NearestIndex


@pytest.mark.parametrize("queries", [1, 300])
@pytest.mark.parametrize(("points", "count"), [(7, 7), (100, 5), (3001, 6), (3001, 200)])
def test_it_finds_what_scikit_learn_finds(points, count, queries):
    random = np.random.default_rng(points)
    known, new = (random.normal(size=(n, 12)).astype(np.float32) for n in (points, queries))
    distances, positions = NearestNeighbors(n_neighbors=count).fit(known).kneighbors(new)
    found = NearestIndex(known).query(new, count)
    np.testing.assert_allclose(found[1], distances, rtol=1e-5)
    assert np.mean(found[0] == positions) > 0.999  # ties may swap
