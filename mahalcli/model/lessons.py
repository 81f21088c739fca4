"""What `update` taught beyond the Gaussians: directions in which rows fit better, or are bad."""

from typing import NamedTuple

import numpy as np

from mahalcli.arrays import FEWEST_BEHIND, Array, unit_rows
from mahalcli.gaussian.distances import Gaussian
from mahalcli.gaussian.moments import SIMULATED_ROWS, Moments
from mahalcli.model.calibration import DEFAULT_ALPHA
from mahalcli.model.saved import Arrays, Saved
from mahalcli.stats.microaggregation import group_means, near_groups

# In deviations of clean rows along a direction: where its weight starts to count, and counts fully.
RAMP = 1.0, 2.5
# In deviations of clean rows along its direction, a bad kind is taken to lie this far out.
SEPARATION = 2.5
WEIGHT = 0.6  # deviations of the score, for each unit of the log-odds of being bad


class Lessons(NamedTuple):
    """A few rows of a broad kind do not show how far it reaches, but they show where it lies."""

    steps: Array  # (K, D): for each kind, the mean step of its rows from their nearest classes
    weights: Array  # (K,), added to the score of a row that lies well along that step

    @classmethod
    def of_rows(cls, gaussian: Gaussian, prepared: Array, weight: float) -> "Lessons":
        steps = prepared - gaussian.means[gaussian.nearest(prepared)[0]]
        return cls(steps.mean(axis=0)[None], np.array([weight], float))

    @staticmethod
    def join(parts: "list[Lessons]") -> "Lessons | None":
        return Lessons(*map(np.concatenate, zip(*parts, strict=True))) if parts else None

    @np.errstate(all="ignore")
    def adjustments(self, gaussian: Gaussian, prepared: Array, nearest: Array) -> Array:
        axes = gaussian.factor @ unit_rows(self.steps @ gaussian.factor).T
        along = prepared @ axes - (gaussian.means @ axes)[nearest]
        return np.asarray((np.interp(along, RAMP, (0, 1)) * self.weights).max(axis=1))

    def to_arrays(self) -> Arrays:
        return {"lesson_steps": self.steps, "lesson_weights": self.weights}

    @classmethod
    def from_arrays(cls, saved: Saved) -> "Lessons":
        steps = saved.get("lesson_steps", "f", (None, saved.values["means"].shape[1]))
        return cls(steps, saved.get("lesson_weights", "f", (len(steps),)))


class Rejected(NamedTuple):
    """The kinds of row that people called bad. Only the first two fields were taught."""

    bad: Array  # (K, D): of groups of five bad rows, and of each review's bad rows
    fine: Array  # (K, D): for each, the mean of the rows that the same review called fine
    centre: Array = np.empty(0)
    units: Array = np.empty(0)
    axes: Array = np.empty(0)  # (K, D)
    offsets: Array = np.empty(0)
    line: Array = np.empty(0)  # the slope and the offset from log-odds to the score

    @classmethod
    def of_rows(cls, bad: Array, fine: Array, moments: Moments) -> "Rejected":
        """The fine rows were strange too, so what tells the bad ones from them is what counts."""
        centre, units = _centre_and_units(moments)
        groups = near_groups(unit_rows((bad - centre) / units), np.zeros(len(bad), np.intp))
        means = np.vstack([group_means(bad, groups.clip(0)), bad.mean(axis=0)])
        usual = fine.mean(axis=0) if len(fine) >= FEWEST_BEHIND else centre
        return cls(means, np.tile(usual, (len(means), 1)))

    @staticmethod
    def join(parts: "list[Rejected]") -> "Rejected | None":
        return (
            Rejected(*(np.vstack([part[k] for part in parts]) for k in (0, 1))) if parts else None
        )

    def fitted(self, moments: Moments, clean_scores: Array) -> "Rejected":
        """Fits the term to a model, so that as many clean rows are flagged as before."""
        (centre, units), rows = _centre_and_units(moments), moments.simulated(SIMULATED_ROWS)[0]
        axes = (self.bad - self.fine) / units
        cosines = unit_rows((rows - centre) / units) @ axes.T
        spreads = np.maximum(cosines.std(axis=0), 1e-12)
        low, high = np.quantile(clean_scores, [0.16, 0.84])
        standard = axes / spreads[:, None], cosines.mean(axis=0) / spreads
        line = np.array([-WEIGHT * (high - low) / 2, 0.0])
        found = Rejected(self.bad, self.fine, centre, units, *standard, line)
        typical = np.sort(clean_scores)[np.arange(len(rows)) * len(clean_scores) // len(rows)]
        changed = np.random.default_rng(0).permutation(typical) + found.adjustments(rows)
        line[1] = np.quantile(clean_scores, DEFAULT_ALPHA) - np.quantile(changed, DEFAULT_ALPHA)
        return found

    @np.errstate(all="ignore")
    def adjustments(self, prepared: Array) -> Array:
        along = unit_rows((prepared - self.centre) / self.units) @ self.axes.T - self.offsets
        odds = np.exp(SEPARATION * np.nan_to_num(along).clip(max=50) - SEPARATION**2 / 2)
        # Half of the bad rows are taken to be of no kind that was taught.
        return np.asarray(self.line[0] * np.log1p(2 * odds.mean(axis=1)) + self.line[1])

    def to_arrays(self) -> Arrays:
        return {f"rejected_{name}": values for name, values in self._asdict().items()}

    @classmethod
    def from_arrays(cls, saved: Saved) -> "Rejected":
        kinds, dim = saved.get("rejected_bad", "f", (None, saved.values["means"].shape[1])).shape
        shapes = (kinds, dim), (kinds, dim), (dim,), (dim,), (kinds, dim), (kinds,), (2,)
        pairs = zip(cls._fields, shapes, strict=True)
        return cls(*(saved.get(f"rejected_{name}", "f", shape) for name, shape in pairs))


def _centre_and_units(moments: Moments) -> tuple[Array, Array]:
    whole = moments.pooled()
    units = np.sqrt(np.diag(whole.covariance))
    units = np.where(units > 1e-3 * np.median(units), units, np.inf)
    return whole.means[0], units.clip(1e-150, 1e150)
