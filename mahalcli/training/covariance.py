"""From moments to a detector that is not yet calibrated."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from mahalcli.arrays import Array, block_diagonal, block_rows
from mahalcli.engines.base import Engine, Held, Pass
from mahalcli.errors import MahalError
from mahalcli.gaussian import shrinkage
from mahalcli.gaussian.background import background_of
from mahalcli.gaussian.distances import Gaussian
from mahalcli.gaussian.moments import Moments
from mahalcli.gaussian.subspace import fixed_directions, spans_all_it_can
from mahalcli.gaussian.whitening import Whitening, rounding_variance, whiten, whiten_shrunk
from mahalcli.inputs.dataset import Chunk
from mahalcli.model.detector import Detector
from mahalcli.model.scorer import Layer, Scorer
from mahalcli.model.settings import IN_MEMORY, Settings
from mahalcli.training.sklearn_covariance import scikit_learn_gaussian
from mahalcli.training.totals import Summary, Totals, Usable, check_finite
from mahalcli.training.training_set import Training

# Of its variance between classes, for a column that is constant within each. A tenth of its
# deviation tells its values apart, and is still finite for one that lies between them.
TIED_VARIANCE = 0.01
STRAY_SHARE = 0.005  # of the training rows, that may be nearest to a class with another such value


class Estimate(NamedTuple):
    detector: Detector
    # Of every direction that varies, before any shrinkage. None where the rows are so few that
    # they span all that they can.
    empirical: Whitening | None
    layers: tuple[Layer, ...] = ()  # each with its own shrinkage, which leaving a row out needs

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
    fourth: float | None = None,
    units: Array | None = None,
    least_shrinkage: float = 0.0,
) -> Estimate:
    """The Gaussians. scikit-learn's estimators need every row to be in the summary's sample.

    `fourth` comes from `fourth_moment`, or else is estimated from the sample. With `units`,
    shrinkage treats each column as measured in its own.
    """
    if settings.layers:
        return _estimate_layers(summary, settings, epsilon, least_shrinkage)
    moments = summary.moments
    if fourth is None:
        fourth = _sampled_fourth_moment(summary, settings, units)
    fitted = _estimate(summary, settings, epsilon, fourth, units, least_shrinkage)
    if (floor := _floor_for_tied_columns(fitted.detector, summary)) is None:
        return fitted
    raised = summary._replace(moments=replace(moments, scatter=moments.scatter + np.diag(floor)))
    fitted = _estimate(raised, settings, epsilon, fourth, units, least_shrinkage)
    return fitted._replace(detector=fitted.detector.with_scorer(moments=moments))


@np.errstate(all="ignore")
def _floor_for_tied_columns(detector: Detector, summary: Summary) -> Array | None:
    """Scatter for columns of few values that the classes split exactly, if it is needed.

    The distance ignores such a column. Ordinary rows then seem to move along it whenever they
    are nearest to a class with another value, and no move could be flagged.
    """
    moments, rows = summary.moments, summary.sample.features
    between = np.var(moments.means, axis=0) * moments.rows
    tied = np.diag(moments.scatter) < 1e-12 * between
    if detector.settings.table or not (tied.any() and len(rows)):
        return None
    strays = detector.measure(rows[:: len(rows) // 2000 + 1], detector.scorer.epsilon).moved.mean()
    return np.where(tied, TIED_VARIANCE * between, 0) if strays > STRAY_SHARE else None


def _estimate_layers(
    summary: Summary, settings: Settings, epsilon: float, least_shrinkage: float
) -> Estimate:
    """Each layer on its own. Together they are one Gaussian, whose layers are independent."""
    (_, classes, moments, sample, _), layers = summary, []
    for span in settings.spans:
        own = sample._replace(features=sample.features[:, span])
        part = summary._replace(moments=moments.of_columns(span), sample=own)
        alone = replace(settings, layers=())
        fitted = estimate(part, alone, epsilon, least_shrinkage=least_shrinkage).detector
        layers.append(Layer(span, fitted.gaussian, fitted.scorer.background))
    shared = _joined([layer.gaussian for layer in layers])
    backgrounds = [layer.background for layer in layers if layer.background]
    background = _joined(backgrounds) if backgrounds else None
    scorer = Scorer(settings, classes, shared, background, epsilon, moments)
    return Estimate(Detector(scorer), None, tuple(layers))


def _joined(parts: list[Gaussian]) -> Gaussian:
    factor = block_diagonal([part.factor for part in parts])
    means = np.hstack([part.means for part in parts])
    return Gaussian(means, factor, min(part.shrinkage for part in parts))


def _sampled_fourth_moment(summary: Summary, settings: Settings, units: Array | None) -> float:
    if settings.covariance != "ledoit-wolf":
        return 0.0
    moments, (_, stored, labels) = summary.moments, summary.sample
    centred = (settings.prepare(stored) - moments.means[labels]) / (1.0 if units is None else units)
    total = shrinkage.fourth_moment(centred, float(centred.var(axis=0).sum()))
    return total * moments.rows / len(centred)


def _estimate(
    summary: Summary,
    settings: Settings,
    epsilon: float,
    fourth: float,
    units: Array | None,
    least_shrinkage: float,
) -> Estimate:
    name, classes, moments, sample, _ = summary
    shrinks = settings.covariance != "empirical" and settings.rcond is None
    empirical = None
    if not (shrinks and spans_all_it_can(moments, epsilon)):
        empirical = _whiten(moments, settings, epsilon)
    if empirical and not empirical.factor.size:
        raise MahalError(
            f"{name}: the covariance has rank 0: no class's rows differ by more than rounding.",
            "Give several different rows per class. For coarsely rounded ones, try --rcond 1e-12.",
        )

    means, scaled = moments.means, moments
    if units is not None:
        scaled = replace(moments, scatter=moments.scatter / units / units[:, None])
    amount = max(_shrinkage(settings.covariance, scaled, fourth), least_shrinkage)
    if settings.covariance in IN_MEMORY:
        rows = settings.prepare(sample.features)
        means, factor = scikit_learn_gaussian(settings.covariance, rows, sample.labels, means)
    elif amount:
        factor = whiten_shrunk(shrinkage.shrink(scaled, amount), amount, settings.rcond)
        factor = factor if units is None else factor / units[:, None]
    else:
        factor = (empirical or _whiten(moments, settings, epsilon)).factor
    if max(factor.max(), -factor.min()) > 1e150:
        raise MahalError(
            f"{name}: the values are so small that their precision overflows.",
            "Rescale the features, such as with --normalize.",
        )
    shared, background = Gaussian(means, factor, amount), None
    if settings.gaussian_terms.uses_background:
        check_finite(name, moments.pooled())
        background = background_of(shared, moments.counts)
    if empirical and settings.rcond is not None:  # what it cuts off need not be fixed
        by_rule = whiten(moments.covariance, rounding_variance(moments, epsilon))
        empirical = max(empirical, by_rule, key=lambda whitening: whitening.factor.shape[1])
    fixed = fixed_directions(moments, empirical)
    scorer = Scorer(settings, classes, shared, background, epsilon, moments, fixed)
    return Estimate(Detector(scorer), empirical)


def _whiten(moments: Moments, settings: Settings, epsilon: float) -> Whitening:
    return whiten(moments.covariance, rounding_variance(moments, epsilon), settings.rcond)


def _shrinkage(covariance: str, moments: Moments, fourth: float) -> float:
    if covariance == "oas":
        return shrinkage.oas(moments)
    if covariance == "ledoit-wolf":
        return shrinkage.ledoit_wolf(moments, fourth)
    return shrinkage.FIXED_SHRINKAGE if covariance == "shrunk" else 0.0


def fourth_moment(
    training: Training, totals: Held[Totals], settings: Settings, engine: Engine
) -> float | None:
    """Ledoit-Wolf's second pass."""
    if settings.covariance != "ledoit-wolf" or settings.layers or settings.table:
        return None
    work = partial(_fourth_moment, training.usable, settings, *totals.apply(_means_and_variance))
    plan = Pass("Estimating shrinkage", block_rows(training.data.dim))
    return float(sum(engine.map(work, training.data, plan)))


@np.errstate(all="ignore")  # `estimate` refuses what overflows
def _means_and_variance(totals: Totals) -> tuple[Array, float]:
    return totals.moments.means, float(np.trace(totals.moments.covariance))


@np.errstate(all="ignore")
def _fourth_moment(
    usable: Usable, settings: Settings, means: Array, total_variance: float, chunk: Chunk
) -> float:
    rows, _ = usable(chunk)
    centred = settings.prepare(rows.features) - means[rows.labels]
    return shrinkage.fourth_moment(centred, total_variance)
