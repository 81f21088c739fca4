"""A fit on the ordinary core of a dirty sample, which judges no row that it contains."""

from dataclasses import dataclass, replace

import numpy as np

from mahalcli.arrays import Array, block_rows, blocks, members_of
from mahalcli.errors import MahalError, counted, warn
from mahalcli.gaussian import shrinkage
from mahalcli.gaussian.moments import Moments
from mahalcli.gaussian.whitening import DEAD_COLUMN, live_columns, typical_deviation
from mahalcli.model.calibration import Calibration, Records
from mahalcli.model.detector import Measured
from mahalcli.model.methods import METHODS
from mahalcli.model.settings import Settings
from mahalcli.stats.repeats import exact_hashes
from mahalcli.stats.sampling import Rows
from mahalcli.training.clusters import ROWS_EACH, automatic_count, find_clusters
from mahalcli.training.covariance import Estimate, estimate
from mahalcli.training.self_calibration import check_leave_one_out, measure_left_out, with_constants
from mahalcli.training.totals import Summary, check_finite, one_class

TRIMMED = 0.3  # of each class is left out of the fit, so that many outliers cannot hide each other
ROUNDS = 2
# Clusters at the edge would go whole, so with clusters less is trimmed, and more often.
WITH_CLUSTERS = 0.06, 5
EMBEDDING_COLUMNS = 128  # from which a row's kind shows in its direction more than in its length
# Clusters fitted to the same rows have absorbed much of their spread, and unevenly.
CLUSTER_SHRINKAGE = 0.5
FEWEST_ROWS = 10
FAR_OFF = 3  # times the typical row's or class's distance from the middle of all rows
GROSS = 6  # times a column's 90% quantile of deviation: about ten standard deviations


@dataclass(frozen=True, eq=False)
class CoreFit:
    fitted: Estimate
    moments: Moments
    hashes: Array  # of the rows in the fit, ascending
    labels: Array

    def measure(self, rows: Array, epsilon: float, per_class: bool) -> Measured:
        """Rows of the core are left out of it, one at a time, and so are their copies."""
        measured = self.fitted.detector.measure(rows, epsilon, per_class)
        hashes = exact_hashes(rows)
        places = np.minimum(self.hashes.searchsorted(hashes), len(self.hashes) - 1)
        inside = self.hashes[places] == hashes
        own = Rows(hashes[inside], rows[inside], self.labels[places[inside]])
        without = measure_left_out(self.fitted, self.moments, own, per_class)
        for values, replacement in zip(measured, without, strict=True):
            if values is not None:
                values[inside] = replacement
        return measured

    def measure_all(self, sample: Rows, epsilon: float) -> Measured:
        size = block_rows(sample.features.shape[1], len(self.moments.counts))
        spans = blocks(len(sample.numbers), size)
        parts = [self.measure(sample.features[span], epsilon, False)[:4] for span in spans]
        return Measured(*map(np.concatenate, zip(*parts, strict=True)))


def fit_core(
    name: str, sample: Rows, classes: Array, settings: Settings, epsilon: float
) -> CoreFit:
    _warn_of_zero_rows(name, sample)
    # Copies of a row count once, or they would vouch for each other and share one middling rank.
    hashes, firsts = np.unique(exact_hashes(sample.features), return_index=True)
    sample = sample.select(firsts)._replace(numbers=hashes)
    if len(sample.numbers) < FEWEST_ROWS:
        raise MahalError(
            f"{name}: {counted(len(hashes), 'distinct row')} cannot show what is ordinary.",
            f"Give at least {FEWEST_ROWS}, and preferably hundreds.",
        )
    trimmed, rounds = WITH_CLUSTERS if settings.clusters else (TRIMMED, ROUNDS)
    plainly, units = _plain_oddness(settings.prepare(sample.features), sample.labels)
    strays = _strays(sample, settings)
    core = _ordinary(plainly, sample.labels, trimmed)
    for _ in range(rounds):
        rows = sample.select(core[~strays[core]])
        if settings.clusters:
            rows = _clustered(rows, settings)
            classes = np.arange(rows.labels.max() + 1)
        fit = _fit(name, rows, classes, settings, epsilon, units)
        measured = fit.measure_all(sample, epsilon)
        oddness = measured.distance
        if not settings.clusters:  # a row that is odd by either measure stays out
            oddness = np.maximum(oddness.argsort().argsort(), plainly.argsort().argsort())
        core = _ordinary(oddness, sample.labels, trimmed)
    if blind := len(units) - fit.fitted.detector.gaussian.rank:
        warn(
            f"{name}: the fit ignores {counted(blind, 'direction')} in which ordinary rows hardly "
            "vary, and so misses outliers there. The default, --covariance oas, sees them."
        )
    inside = np.isin(sample.numbers, fit.hashes)
    detector = with_constants(
        fit.fitted.detector, measured.distance[inside], measured.background[inside]
    )
    scores = detector.to_scores(measured.distance, measured.background)
    # Each row will be ranked among the others, so its own score must not count: drop the lowest,
    # which every row but that one lies above, and nudge the rest clear of rounding.
    order = np.argsort(scores)[1:]
    nudged = scores[order] - 1e-9 * np.abs(scores[order]) * (scores[order] > -1e300)
    records = Records(
        nudged, measured.distance[order], np.zeros(len(order)), measured.nearest[order]
    )
    detector = replace(detector, calibration=Calibration(records, "leave-one-out", False))
    return replace(fit, fitted=fit.fitted._replace(detector=detector))


def _warn_of_zero_rows(name: str, sample: Rows) -> None:
    zeros = sample.numbers[~sample.features.any(axis=1)]
    if zeros.size and sample.features.shape[1] >= EMBEDDING_COLUMNS:
        warn(
            f"{name}: some rows are all zeros, as a failed encoder leaves them, such as row "
            f"{zeros[0]}. They can lie amid the others, and then score as ordinary."
        )


def _strays(sample: Rows, settings: Settings) -> Array:
    """Far-off rows of tiny classes. With no majority to outvote it, each would become its class."""
    strays: Array = np.bincount(sample.labels)[sample.labels] < ROWS_EACH
    if strays.any():
        overall = _plain_oddness(settings.prepare(sample.features), 0 * sample.labels)[0]
        # Where one class has most rows, the typical row says nothing of how far classes lie apart.
        by_class = [np.median(overall[members]) for members in members_of(sample.labels)]
        strays &= overall > FAR_OFF * max(np.median(overall), np.median(by_class))
    return strays


def _plain_oddness(rows: Array, labels: Array) -> tuple[Array, Array]:
    """Distances from the medians, and each column's unit. Outliers cannot bend these."""
    offsets = rows.astype(np.float64)
    for members in members_of(labels):
        offsets[members] -= np.median(offsets[members], axis=0)
    sizes = np.abs(offsets, out=offsets).clip(max=1e150, out=offsets)
    # One gross value must not make its column's unit so large that lesser ones vanish.
    cap = GROSS * np.quantile(sizes, 0.9, axis=0)
    units = np.sqrt(np.mean(np.minimum(sizes, np.where(cap > 0, cap, np.inf)) ** 2, axis=0))
    # A tiny column of an embedding is rounding noise. In a table it may just have other units.
    typical = typical_deviation(units) or 1.0
    least = typical if len(units) >= EMBEDDING_COLUMNS else DEAD_COLUMN * typical
    units = np.where(live_columns(units), units, least)
    return sizes @ (1 / units), units


def _ordinary(oddness: Array, labels: Array, trimmed: float) -> Array:
    """The positions of each class's least odd rows, ascending."""
    ranked = (some[np.argsort(oddness[some], kind="stable")] for some in members_of(labels))
    return np.sort(np.concatenate([own[: len(own) - int(trimmed * len(own))] for own in ranked]))


def _clustered(rows: Rows, settings: Settings) -> Rows:
    """Without the tiny clusters, in which a few outliers would vouch for each other."""
    count = automatic_count(len(rows.labels), per_root=4)
    by_direction = settings.normalize or rows.features.shape[1] >= EMBEDDING_COLUMNS
    labels = find_clusters(rows.features, replace(settings, normalize=by_direction), count)(
        rows.features
    )
    sizes = np.bincount(labels)[labels]
    return rows._replace(labels=labels).select(sizes >= min(ROWS_EACH, np.median(sizes)))


def _fit(
    name: str, rows: Rows, classes: Array, settings: Settings, epsilon: float, units: Array
) -> CoreFit:
    present, labels = np.unique(rows.labels, return_inverse=True)
    if METHODS[settings.method].uses_background and len(present) < 2:
        raise one_class(name, settings.method)
    features, moments = settings.prepare(rows.features), Moments.empty(len(present), len(units))
    moments.add(features, labels)
    check_finite(name, moments)
    fourth: tuple[float, ...] = 0.0, 0.0
    if settings.covariance == "ledoit-wolf":
        centred = ((features - m) / units for m in (moments.means[labels], features.mean(axis=0)))
        fourth = tuple(shrinkage.fourth_moment(c, float(c.var(axis=0).sum())) for c in centred)
    summary = Summary(name, classes[present], moments, rows._replace(labels=labels))
    least = CLUSTER_SHRINKAGE if settings.clusters and settings.covariance == "oas" else 0.0
    fitted = estimate(summary, settings, epsilon, fourth, units, least)
    check_leave_one_out(fitted.detector, moments, "Pass --covariance oas.")
    # A column that is constant in the core alone is no sign of anything.
    fitted = fitted._replace(detector=replace(fitted.detector, fixed=None))
    return CoreFit(fitted, moments, rows.numbers, labels)
