"""Scores of in-distribution rows that the fit did not see, and the p-values that they give."""

import math
from dataclasses import dataclass

import numpy as np

from mahalcli.arrays import Array
from mahalcli.errors import MahalError, warn

DEFAULT_ALPHA = 0.05
DEFAULT_TOLERANCE = 0.02  # of `check`, above alpha
CALIBRATION_ROWS = 5000  # that `fit` samples
FEWEST_ROWS = 19  # to resolve the default alpha


@dataclass(frozen=True, eq=False)
class Calibration:
    """Each array is sorted on its own."""

    scores: Array  # -inf for a row that would be flagged whatever its score
    distances: Array  # d² to the nearest class
    lengths: Array  # of the rows as they were stored
    kind: str  # "leave-one-out" or "held-out"
    flags_movement: bool = True  # whether a move along a fixed direction is flagged

    @property
    def rows(self) -> int:
        return len(self.scores)

    @property
    def finest_alpha(self) -> float:
        """The smallest p-value that a finite score can get."""
        return (1 + int(np.searchsorted(self.scores, -np.inf, side="right"))) / (self.rows + 1)

    def p_values(self, scores: Array) -> Array:
        # Searching in order is several times faster than at random.
        order = np.argsort(scores)
        at_or_below = np.empty(len(scores))
        at_or_below[order] = np.searchsorted(self.scores, scores[order], side="right")
        return (1 + at_or_below) / (self.rows + 1)

    def threshold(self, alpha: float) -> float:
        """Scores below this have p <= alpha."""
        return float(self.scores[flagged_ranks(self.rows, alpha) - 1])

    def check_resolves(self, alpha: float) -> None:
        if alpha < self.finest_alpha:
            raise MahalError(
                f"--alpha {alpha:g} is finer than the {self.rows:,} calibration rows can resolve "
                f"({self.finest_alpha:.2g}), so no score could be flagged.",
                f"Raise --alpha, or calibrate on at least {math.ceil(1 / alpha) - 1:,} rows with "
                "`mahal calibrate` or `mahal fit --calibration-rows`.",
            )


def flagged_ranks(rows: int, alpha: float) -> int:
    """How many of the rows + 1 places among the calibration scores have p <= alpha."""
    return min(math.floor((rows + 1) * alpha + 1e-9), rows)


def check_alpha(alpha: float) -> None:
    if not 0 < alpha < 1:
        raise MahalError(f"--alpha {alpha:g} is not between 0 and 1.", "For 5%, give 0.05.")


def from_rows(
    scores: Array, distances: Array, lengths: Array, moved: Array, kind: str
) -> Calibration | None:
    """None where the rows cannot resolve the default alpha."""
    for flags_movement in (True, False):
        kept = np.where(moved, -np.inf, scores) if flags_movement else scores
        calibration = Calibration(
            np.sort(kept), np.sort(distances), np.sort(lengths), kind, flags_movement
        )
        if calibration.finest_alpha <= DEFAULT_ALPHA:
            if not flags_movement:
                warn(
                    f"{moved.mean():.0%} of in-distribution rows move along a direction that "
                    "never varied in the rest of training, so such a move alone is not flagged."
                )
            return calibration
    return None
