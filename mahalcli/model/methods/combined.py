"""score = plain + relative, each standardised by its leave-one-out mean and deviation."""

import numpy as np

from mahalcli.arrays import Array
from mahalcli.model.methods import relative
from mahalcli.model.methods.base import Method


def _parts(plain: Array, background: Array) -> tuple[Array, Array]:
    return plain, relative.score(plain, background, np.empty(0))


def learn(plain: Array, background: Array) -> Array:
    """(mean, deviation) of each part. Without rows to learn from, the parts are just added."""
    if len(plain) < 2:
        return np.array([[0.0, 1.0], [0.0, 1.0]])
    return np.array([[part.mean(), part.std() or 1.0] for part in _parts(plain, background)])


def score(plain: Array, background: Array, constants: Array) -> Array:
    parts = zip(_parts(plain, background), constants, strict=True)
    first, second = ((part - mean) / deviation for part, (mean, deviation) in parts)
    total: Array = first + second
    return total


METHOD = Method(score, uses_background=True, learn=learn)
