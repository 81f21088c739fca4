"""The space in which rows are compared with prototypes."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from mahalcli.arrays import Array, block_diagonal, block_rows, blocks, unit_rows
from mahalcli.gaussian.moments import Moments
from mahalcli.gaussian.whitening import live_columns
from mahalcli.model.settings import Settings

FARTHEST = 1e12  # absurd values stay far away, but within what float32 can square
RIDGE = 0.03  # of a typical column's variance, so that no direction is stretched over 2.4 times
MOST_DIRECTIONS = 384  # beyond these leading ones, an embedding adds only noise to a distance


@dataclass(frozen=True, eq=False)
class Space:
    """Half-whitened rows: centred, and multiplied by Σ^(-1/4) where whitening uses Σ^(-1/2).

    Plain distances miss a broken relation between columns, and whitened ones drown in noise.
    """

    centre: Array  # (D,)
    projection: Array  # (D, K)
    unit_widths: tuple[int, ...]  # of the parts that get unit length, to compare by cosine

    @cached_property
    def _factor(self) -> Array:
        """Wide rows take half the time in the precision that the points have, if they fit it."""
        is_wide = len(self.projection) > MOST_DIRECTIONS
        fits = is_wide and 1e-6 < np.abs(self.projection).max() < 1e6
        return self.projection.astype(np.float32) if fits else self.projection

    @np.errstate(all="ignore")
    def __call__(self, prepared: Array) -> Array:
        points = np.empty((len(prepared), self.projection.shape[1]), np.float32)
        for block in blocks(len(prepared), block_rows(len(self.centre)) // 4):
            some = prepared[block] - self.centre
            if self._factor.dtype == np.float32:
                some = some.clip(-1e24, 1e24, out=some).astype(np.float32)
            some = some @ self._factor
            if not np.isfinite(some).all():
                some = np.nan_to_num(some)
            for start, stop in pairwise(accumulate(self.unit_widths, initial=0)):
                some[:, start:stop] = unit_rows(some[:, start:stop])
            points[block] = some.clip(-FARTHEST, FARTHEST, out=some)
        return points


@np.errstate(all="ignore")
def space_of(
    moments: Moments, settings: Settings, shrinkage: float, centred: Array | None = None
) -> Space:
    """Builds the space. For a few wide rows, `centred` ones are quicker than the scatter."""
    parts = []
    for span in settings.spans:
        own = None if centred is None else centred[:, span]
        parts.append(_projection(moments.of_columns(span), settings, shrinkage, own))
    widths = tuple(part.shape[1] for part in parts) if settings.normalize else ()
    centre = moments.counts @ moments.means / moments.rows
    # Cosines are taken about the origin. A foreign row lies nearer to it than the rows of a narrow
    # domain do, which directions about their mean would not show.
    return Space(0 * centre if settings.normalize else centre, block_diagonal(parts), widths)


def _projection(
    moments: Moments, settings: Settings, shrinkage: float, centred: Array | None
) -> Array:
    def covariance_times(axes: Array) -> Array:
        if centred is None:
            return np.asarray(moments.scatter @ axes / moments.rows)
        return np.asarray(centred.T @ (centred @ axes) / len(centred))

    shares = moments.counts / moments.rows
    within = (
        np.diag(moments.scatter) / moments.rows if centred is None else np.mean(centred**2, axis=0)
    )
    between = (moments.means - shares @ moments.means) * np.sqrt(shares)[:, None]
    weights = np.ones(len(within))  # a table's columns are standardised already
    if settings.normalize:  # an embedding's share one unit
        weights /= np.sqrt(within.mean()) or 1.0
    elif not settings.table:
        deviations = np.sqrt(np.abs(within + np.sum(between**2, axis=0)))
        weights = np.where(live_columns(deviations), 1 / deviations, 0.0)
    # A table needs every column, and so do rows that are too few to show which directions matter.
    needs_all = settings.neighbours and (not settings.normalize or moments.rows < 2 * len(weights))
    if needs_all or len(weights) <= MOST_DIRECTIONS:
        axes = np.diag(weights)
        covariance = moments.covariance if centred is None else centred.T @ centred / len(centred)
        covariance = covariance * weights * weights[:, None]
    else:
        # One step of subspace iteration finds the directions in which all the rows vary most.
        start = np.random.default_rng(0).normal(size=(len(weights), MOST_DIRECTIONS))
        start *= weights[:, None]
        spread = covariance_times(start) + between.T @ (between @ start)
        axes = weights[:, None] * np.linalg.qr(weights[:, None] * spread).Q
        covariance = axes.T @ covariance_times(axes)
    values, vectors = np.linalg.eigh(np.nan_to_num(covariance))
    values = (1 - shrinkage) * values + shrinkage * np.mean(within * weights * weights)
    # The symmetric root keeps the axes, so that directions compare between similar spaces.
    return np.asarray(axes @ ((vectors * (values.clip(0) + RIDGE) ** -0.25) @ vectors.T))
