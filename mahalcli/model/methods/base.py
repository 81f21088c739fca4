"""What a scoring method provides."""

from collections.abc import Callable
from dataclasses import dataclass

from mahalcli.arrays import Array


@dataclass(frozen=True)
class Method:
    """Turns plain class scores, -d²/2, into the scores that users see.

    `score(plain, background, constants)` must rise with `plain`, so that the nearest class is
    also the best one. `background` is the row's score under one Gaussian over all training rows,
    or zero unless `uses_background`. `learn(plain, background)` gives the constants, from the
    leave-one-out scores of the calibration rows; they are saved with the model.
    """

    score: Callable[[Array, Array, Array], Array]
    uses_background: bool = False
    learn: Callable[[Array, Array], Array] | None = None
