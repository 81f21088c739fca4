"""What `update` taught beyond the Gaussians: directions in which rows fit better."""

from typing import NamedTuple

import numpy as np

from mahalcli.arrays import Array
from mahalcli.gaussian.distances import Gaussian
from mahalcli.gaussian.normalize import unit_rows
from mahalcli.model.saved import Arrays, Saved

# In deviations of clean rows along a direction: where its weight starts to count, and counts fully.
RAMP = 1.0, 2.5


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
