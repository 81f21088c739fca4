"""Scores of in-distribution rows that the fit did not see, and the p-values that they give."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mahalcli.arrays import Array, members_of
from mahalcli.errors import MahalError, warn
from mahalcli.model.baseline import Baseline
from mahalcli.model.saved import Arrays, Saved
from mahalcli.stats.beta_binomial import flagged_ranks

DEFAULT_ALPHA = 0.05
DEFAULT_TOLERANCE = 0.02  # of `check`, above alpha
CALIBRATION_ROWS = 5000  # that `fit` samples
FEWEST_ROWS = 19  # to resolve the default alpha
CLASS_ALPHA = 0.08  # the share of a class that its lift leaves under the usual threshold
FEWEST_TO_LIFT = 8  # rows of a class


class Records(NamedTuple):
    """What calibration keeps of each of its rows."""

    score: Array  # -inf for a row that would be flagged whatever its score
    distance: Array  # d² to the nearest class
    length: Array  # of the row as it was read
    nearest: Array | None  # class index, where that is known

    def select(self, which: Array | slice) -> "Records":
        nearest = None if self.nearest is None else self.nearest[which]
        return Records(self.score[which], self.distance[which], self.length[which], nearest)


@dataclass(frozen=True, eq=False)
class Calibration:
    records: Records
    kind: str  # "leave-one-out" or "held-out"
    flags_movement: bool = True  # whether a move along a fixed direction is flagged
    baseline: Baseline | None = None
    # For each class, what is added to its rows' scores before they are ranked. A small or a wide
    # class scores lower throughout, and would otherwise be flagged at many times alpha.
    lifts: Array | None = None

    def lifted(self, scores: Array, nearest: Array | None) -> Array:
        return scores if self.lifts is None else scores + self.lifts[nearest]

    @property
    def rows(self) -> int:
        return len(self.records.score)

    @cached_property
    def scores(self) -> Array:
        return np.sort(self.lifted(self.records.score, self.records.nearest))

    @cached_property
    def distances(self) -> Array:
        return np.sort(self.records.distance)

    @cached_property
    def lengths(self) -> Array:
        return np.sort(self.records.length)

    @cached_property
    def finest_alpha(self) -> float:
        """The smallest p-value that a row can get."""
        return float(self.p_values(np.array([-np.inf]))[0])

    @cached_property
    def _p_by_rank(self) -> Array:
        return np.arange(1, self.rows + 2) / (self.rows + 1)

    def p_values(self, scores: Array) -> Array:
        """Gives the p-values of scores that have been lifted."""
        if len(scores) < 64:
            at_or_below = self.scores.searchsorted(scores, "right")
        else:  # searching in order is several times faster than at random
            order, at_or_below = np.argsort(scores), np.empty(len(scores), np.intp)
            at_or_below[order] = self.scores.searchsorted(scores[order], "right")
        return np.asarray(self._p_by_rank[at_or_below])

    def threshold(self, alpha: float) -> float:
        """Scores below this have p <= alpha."""
        return float(self.scores[max(flagged_ranks(self.rows, alpha), 1) - 1])

    def alpha_for_fdr(self, counts: Array, fdr: float) -> float:
        """Benjamini and Hochberg (1995): the largest p with m·p <= fdr · the rows at or below it.

        `counts[k]` of the m rows have p = k/(n + 1). Where there is no such p, it is 0.
        """
        p_values, at_or_below = np.arange(len(counts)) / (self.rows + 1), counts.cumsum()
        rows = int(at_or_below[-1])
        passing = (counts > 0) & (p_values * rows <= fdr * at_or_below * (1 + 1e-12))
        if rows and not passing.any():
            why = (
                f"The lowest p-values among {rows:,} rows are no more than chance gives. Raise "
                "--fdr, calibrate on more rows, or see the strangest rows with --top."
            )
            if at_floor := int(at_or_below[p_values <= self.finest_alpha][-1]):
                why = (
                    f"With {self.rows:,} calibration rows no p-value is under "
                    f"{self.finest_alpha:.2g}. Of these {rows:,} rows, "
                    f"{math.ceil(self.finest_alpha * rows / fdr):,} would have to reach that, and "
                    f"{at_floor:,} do. Run `mahal calibrate` on at least "
                    f"{math.ceil(rows / (fdr * at_floor)):,} rows, raise --fdr, or use --top."
                )
            warn(f"--fdr {fdr:g} flags nothing. {why}")
        return float(p_values[passing].max(initial=0.0))

    def check_resolves(self, alpha: float) -> None:
        if alpha < self.finest_alpha and alpha * (self.rows + 1) >= 1:
            raise MahalError(
                f"--alpha {alpha:g} is too low for this model: {self.finest_alpha:.1%} of its own "
                "calibration rows are flagged whatever their score, as they move along a "
                "direction in which the other rows never vary.",
                "Raise --alpha, or fit with --auto, or without the columns that hardly ever vary.",
            )
        if alpha < self.finest_alpha:
            raise MahalError(
                f"--alpha {alpha:g} is finer than the {self.rows:,} calibration rows can resolve "
                f"({self.finest_alpha:.2g}), so no score could be flagged.",
                f"Raise --alpha, or calibrate on at least {math.ceil(1 / alpha) - 1:,} rows with "
                "`mahal calibrate`, or with --calibration-rows when fitting.",
            )

    def to_arrays(self) -> Arrays:
        records = self.records.select(np.argsort(self.records.score, kind="stable"))
        keys = "scores", "distances", "lengths", "nearest", "kind", "flags_movement", "lifts"
        values = *records, self.kind, self.flags_movement, self.lifts
        arrays = {f"calibration_{key}": value for key, value in zip(keys, values, strict=True)}
        return arrays | (self.baseline.to_arrays() if self.baseline else {})

    @classmethod
    def from_arrays(cls, saved: Saved, columns: int) -> "Calibration":
        scores, nearest = saved.get("calibration_scores", "f", (None,), finite=False), None
        distances, lengths = (
            saved.get(f"calibration_{key}", "f", scores.shape, finite=False)
            for key in ("distances", "lengths")
        )
        if "calibration_nearest" in saved:
            nearest = saved.class_indices("calibration_nearest", len(scores))
        return cls(
            Records(scores, distances, lengths, nearest),
            saved.scalar("calibration_kind", "U"),
            saved.scalar("calibration_flags_movement", "b"),
            Baseline.from_arrays(saved, columns) if "baseline_rows" in saved else None,
            saved.optional("calibration_lifts", "f", (len(saved.values["means"]),)),
        )


def class_lifts(scores: Array, nearest: Array, may_lift: Array, fair: Array) -> Array | None:
    """Raises the scores of classes that score low. `fair` has the usual mix of classes.

    `may_lift` marks the classes that can get one.
    """
    lifts, is_sound = np.zeros(len(may_lift)), scores > -1e300
    if not (may_lift.any() and len(may_lift) > 1 and (fair > -1e300).any()):
        return None
    scores, nearest = scores[is_sound], nearest[is_sound]
    threshold, quartile = np.quantile(fair[fair > -1e300], [DEFAULT_ALPHA, 0.25])
    for members in members_of(nearest):
        if len(members) >= FEWEST_TO_LIFT:
            own = np.sort(scores[members])
            needed = threshold - own[max(flagged_ranks(len(own), CLASS_ALPHA), 1) - 1]
            # The lowest rows may be outliers. The quartile shows if the whole class is low.
            lifts[nearest[members[0]]] = min(needed, 4 * (quartile - own[len(own) // 4]))
    return np.where(may_lift, lifts.clip(0), 0.0)


def from_records(
    records: Records, moved: Array, kind: str, lifts: Array | None = None
) -> Calibration | None:
    """Builds a calibration, or returns None if the rows cannot resolve the default alpha."""
    for flags_movement in (True, False):
        scores = np.where(moved & flags_movement, -np.inf, records.score)
        calibration = Calibration(records._replace(score=scores), kind, flags_movement, None, lifts)
        if calibration.finest_alpha <= DEFAULT_ALPHA:
            if not flags_movement:
                warn(
                    f"{moved.mean():.0%} of in-distribution rows move along a direction that "
                    "never varied in the rest of training, so such a move alone is not flagged."
                )
            return calibration
    return None
