import numpy as np
from mahalcli.model.groups.mean_shift import without_itself

from mahalcli.arrays import squared_distances
from tests.support import assert_close


def test_a_members_distance_is_as_if_the_mean_had_been_taken_without_it():
    points = np.random.default_rng(0).standard_normal((7, 5))
    naive = [((p - np.delete(points, i, 0).mean(axis=0)) ** 2).sum() for i, p in enumerate(points)]
    distances = squared_distances(points, points.mean(axis=0, keepdims=True))[0]
    assert_close(distances * without_itself(np.array(7)), naive)
