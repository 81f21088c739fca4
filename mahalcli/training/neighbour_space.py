"""Fitting the space in which stored rows are compared, and calibrating distances in it."""

from dataclasses import replace

import numpy as np

from mahalcli.arrays import Array
from mahalcli.gaussian.moments import Moments
from mahalcli.gaussian.shrinkage import shrink
from mahalcli.gaussian.whitening import live_columns
from mahalcli.model.detector import Detector
from mahalcli.model.neighbours import Neighbours, NeighbourSpace
from mahalcli.stats.repeats import exact_hashes
from mahalcli.stats.sampling import Rows, scramble

RIDGE = 0.03  # of a typical column's variance, so that no direction is stretched over 2.4 times
ROWS_PER_COLUMN = 20  # below which the space fits its own rows noticeably better than new ones
FOLDS = 5


def _space(detector: Detector, moments: Moments) -> NeighbourSpace:
    settings, covariance = detector.settings, moments.covariance
    pooled, projection = moments.pooled(), np.zeros_like(covariance)
    for span in settings.spans:
        deviations = np.sqrt(np.diag(pooled.covariance)[span])
        weights = np.ones(len(deviations))  # a table's columns are standardised already
        if settings.normalize:  # an embedding's share one unit
            weights /= np.sqrt(np.diag(covariance)[span].mean()) or 1.0
        elif not settings.table:
            weights = live_columns(deviations) / np.where(deviations > 0, deviations, 1.0)
        scaled = covariance[span, span] * weights * weights[:, None]
        values, vectors = np.linalg.eigh(shrink(scaled, detector.gaussian.shrinkage))
        projection[span, span] = weights[:, None] * vectors * (values.clip(0) + RIDGE) ** -0.25
    return NeighbourSpace(pooled.means[0], projection, settings.spans * settings.normalize)


def with_space(detector: Detector, moments: Moments, stored: Rows) -> Detector:
    """With the stored rows, their space and, if the settings ask, the term of their distances."""
    detector = replace(detector, stored=stored, space=_space(detector, moments))
    if not (settings := detector.settings).neighbours:
        return detector
    points = detector.points(stored.features)
    neighbours = Neighbours(stored.features, points, settings.neighbours, not settings.normalize)
    return replace(detector, neighbours=neighbours)


def left_out_term(detector: Detector, moments: Moments, sample: Rows) -> Array:
    """The neighbours' term of training rows, as if they were new.

    A row is never its own neighbour. With few rows it also shaped the space, and is then measured
    in one that was fitted without its fold.
    """
    assert detector.neighbours and detector.stored
    if moments.rows >= ROWS_PER_COLUMN * len(moments.scatter):
        return detector.neighbours.term(detector.points(sample.features))
    hashes = exact_hashes(sample.features)
    # Twins share a fold. It goes by their position, since a hash would depend on the units.
    _, firsts, twins = np.unique(hashes, return_index=True, return_inverse=True)
    term, folds = np.empty(len(sample.labels)), scramble(firsts[twins]) % FOLDS
    for fold in (folds == index for index in np.unique(folds)):
        centred = detector.prepare(sample.features[fold]) - moments.means[sample.labels[fold]]
        scatter = moments.scatter - centred.T @ centred
        # A gross row was clipped in the moments, and would take more off than it put in.
        is_sound = fold.sum() < moments.rows and np.all(np.diag(scatter) >= -1e-9 * scatter.trace())
        scatter *= moments.rows / max(moments.rows - fold.sum(), 1)
        rest = replace(moments, scatter=scatter) if is_sound else moments
        without = with_space(detector, rest, detector.stored)
        assert without.neighbours
        term[fold] = without.neighbours.term(without.points(sample.features[fold]))
    return term
