"""The scoring methods, which turn plain class scores, -d²/2, into the scores that users see."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mahalcli.arrays import Array


@dataclass(frozen=True)
class Method:
    """`score(plain, background, constants)` must rise with `plain`, so that the nearest class is
    also the best one. `background` is the row's score under one Gaussian over all training rows,
    or zero unless `uses_background`. `learn(plain, background)` gives the constants, from the
    leave-one-out scores of the calibration rows; they are saved with the model.
    """

    score: Callable[[Array, Array, Array], Array]
    uses_background: bool = False
    learn: Callable[[Array, Array], Array] | None = None


def _plain(plain: Array, background: Array, constants: Array) -> Array:
    """Lee et al., NeurIPS 2018."""
    return plain


def _relative(plain: Array, background: Array, constants: Array) -> Array:
    """Ren et al. 2021."""
    relative: Array = plain - background
    return relative


def _combined(plain: Array, background: Array, constants: Array) -> Array:
    """Plain plus relative, each standardised by its leave-one-out mean and deviation."""
    parts = zip((plain, plain - background), constants, strict=True)
    first, second = ((part - mean) / deviation for part, (mean, deviation) in parts)
    total: Array = first + second
    return total


def _standardisation(plain: Array, background: Array) -> Array:
    """(mean, deviation) of each part. Without rows to learn from, the parts are just added."""
    if len(plain) < 2:
        return np.array([[0.0, 1.0], [0.0, 1.0]])
    return np.array([[part.mean(), part.std() or 1.0] for part in (plain, plain - background)])


METHODS = {
    "combined": Method(_combined, uses_background=True, learn=_standardisation),
    "mahalanobis": Method(_plain),
    "relative": Method(_relative, uses_background=True),
}
