"""From moments to a detector that is not yet calibrated."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from mahalcli.arrays import Array, block_rows
from mahalcli.engines.base import Engine, Held, Pass
from mahalcli.errors import MahalError
from mahalcli.gaussian import shrinkage
from mahalcli.gaussian.distances import Gaussian
from mahalcli.gaussian.moments import Moments
from mahalcli.gaussian.subspace import fixed_directions, spans_all_it_can
from mahalcli.gaussian.whitening import (
    Whitening,
    rounding_variance,
    whiten,
    whiten_shrunk,
)
from mahalcli.inputs.dataset import Chunk
from mahalcli.model.detector import Detector
from mahalcli.model.methods import METHODS
from mahalcli.model.settings import IN_MEMORY, Settings
from mahalcli.training.sklearn_covariance import scikit_learn_gaussian
from mahalcli.training.totals import Summary, Totals, Usable, check_finite
from mahalcli.training.training_set import Training


class Estimate(NamedTuple):
    detector: Detector
    # Of every direction that varies, before any shrinkage. None where the rows are so few that
    # they span all that they can.
    empirical: Whitening | None

    @property
    def truncated(self) -> bool:
        """Whether `rcond` has cut off directions that do vary."""
        gaussian = self.detector.gaussian
        if self.empirical is None:
            return False
        dim, rank = self.empirical.factor.shape
        return bool(gaussian.rank < (dim if gaussian.shrinkage else rank))


def estimate(
    summary: Summary,
    settings: Settings,
    epsilon: float,
    fourth: tuple[float, ...] = (0.0, 0.0),
    units: Array | None = None,
    least_shrinkage: float = 0.0,
) -> Estimate:
    """`fourth` comes from `fourth_moments`. scikit-learn's estimators need every row sampled.

    With `units`, shrinkage treats each column as measured in its own.
    """
    name, classes, moments, sample = summary
    method = METHODS[settings.method]
    shrinks = settings.covariance != "empirical" and settings.rcond is None
    empirical = None
    if not (shrinks and spans_all_it_can(moments, epsilon)):
        empirical = _whiten(moments, settings, epsilon)
    if empirical and not empirical.factor.size:
        raise MahalError(
            f"{name}: the covariance has rank 0: no class's rows differ by more than rounding.",
            "Give several different rows per class. For coarsely rounded ones, try --rcond 1e-12.",
        )

    def gaussian(
        moments: Moments, labels: Array, fourth: float, plain: Whitening | None
    ) -> Gaussian:
        means, scaled = moments.means, moments
        if units is not None:
            scaled = replace(moments, scatter=moments.scatter / units / units[:, None])
        amount = max(_shrinkage(settings.covariance, scaled, fourth), least_shrinkage)
        if settings.covariance in IN_MEMORY:
            rows = settings.prepare(sample.features)
            means, factor = scikit_learn_gaussian(settings.covariance, rows, labels, means)
        elif amount:
            shrunk = shrinkage.shrink(scaled.covariance, amount)
            factor = whiten_shrunk(shrunk, amount, settings.rcond)
            factor = factor if units is None else factor / units[:, None]
        else:
            factor = (plain or _whiten(moments, settings, epsilon)).factor
        if max(factor.max(), -factor.min()) > 1e150:
            raise MahalError(
                f"{name}: the values are so small that their precision overflows.",
                "Rescale the features, such as with --normalize.",
            )
        return Gaussian(means, factor, amount)

    background = None
    if method.uses_background:
        check_finite(name, pooled := moments.pooled())
        background = gaussian(pooled, np.zeros_like(sample.labels), fourth[1], None)
    shared = gaussian(moments, sample.labels, fourth[0], empirical)
    if empirical and settings.rcond is not None:  # what it cuts off need not be fixed
        by_rule = whiten(moments.covariance, rounding_variance(moments, epsilon))
        empirical = max(empirical, by_rule, key=lambda whitening: whitening.factor.shape[1])
    detector = Detector(
        settings,
        classes,
        shared,
        background,
        epsilon=epsilon,
        moments=moments,
        fixed=fixed_directions(moments, empirical),
    )
    return Estimate(detector, empirical)


def _whiten(moments: Moments, settings: Settings, epsilon: float) -> Whitening:
    return whiten(moments.covariance, rounding_variance(moments, epsilon), settings.rcond)


def _shrinkage(covariance: str, moments: Moments, fourth: float) -> float:
    if covariance == "oas":
        return shrinkage.oas(moments)
    if covariance == "ledoit-wolf":
        return shrinkage.ledoit_wolf(moments, fourth)
    return shrinkage.FIXED_SHRINKAGE if covariance == "shrunk" else 0.0


def fourth_moments(
    training: Training, totals: Held[Totals], settings: Settings, engine: Engine
) -> tuple[float, ...]:
    """Ledoit-Wolf's second pass, about the class means and about the overall mean."""
    if settings.covariance != "ledoit-wolf":
        return 0.0, 0.0
    work = partial(_fourth_moments, training.usable, settings, totals.apply(_centres))
    plan = Pass("Estimating shrinkage", block_rows(training.data.dim))
    return tuple(sum(engine.map(work, training.data, plan), np.zeros(2)).tolist())


@np.errstate(all="ignore")  # `estimate` refuses what overflows
def _centres(totals: Totals) -> list[tuple[Array, float]]:
    """The means and tr Σ of the classes, and of all rows as one class."""
    both = (totals.moments, totals.moments.pooled()) if totals.moments.rows else ()
    return [(moments.means, float(np.trace(moments.covariance))) for moments in both]


@np.errstate(all="ignore")
def _fourth_moments(
    usable: Usable, settings: Settings, centres: list[tuple[Array, float]], chunk: Chunk
) -> Array:
    rows, _ = usable(chunk)
    features, sums = settings.prepare(rows.features), np.zeros(2)
    if centres:
        (means, within), (mean, overall) = centres
        sums[0] = shrinkage.fourth_moment(features - means[rows.labels], within)
        if METHODS[settings.method].uses_background:
            sums[1] = shrinkage.fourth_moment(features - mean, overall)
    return sums
