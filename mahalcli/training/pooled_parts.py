"""Adding up what two models know of a table, of prototypes, and of clean batches."""

from dataclasses import replace

import numpy as np

from mahalcli.arrays import Array
from mahalcli.gaussian.moments import Moments
from mahalcli.model.baseline import Baseline
from mahalcli.model.calibration import CALIBRATION_ROWS
from mahalcli.model.coding import Coding
from mahalcli.model.reference import Prototypes, Reference
from mahalcli.model.table import TableModel
from mahalcli.stats.column_profile import profile_of
from mahalcli.stats.nearest import NearestIndex
from mahalcli.stats.sampling import sampling_priority
from mahalcli.training.tables import RIDGE, most_indicators

MOST_PROTOTYPES = 2000  # as one fit makes them, besides those that only one part has the like of
NOVEL_QUANTILE = 0.95  # of the distances between one part's prototypes


def joined_coding(first: TableModel, other: Coding, order: list[int]) -> Coding:
    """The first one's scales, with the values of both. Its column k is the other's `order[k]`."""
    ours, most = first.coding, 2 * most_indicators(first.counts)
    theirs = (other.common[j] or () for j in order)
    common = tuple(
        None if codes is None else tuple(dict.fromkeys(codes + more))[:most]
        for codes, more in zip(ours.common, theirs, strict=True)
    )
    centres = np.where(np.isnan(ours.centres), other.centres[order], ours.centres)
    apart = np.nan_to_num(np.abs(centres - other.centres[order])) / 2
    return Coding(common, centres, np.where(ours.units > 0, ours.units, other.units[order] + apart))


def joined_table(first: TableModel, other: TableModel, order: list[int]) -> TableModel:
    coding = joined_coding(first, other.coding, order)
    moments = Moments.empty(1, coding.width)
    for table, places in (first, list(range(len(order)))), (other, order):
        rows = table.counts.rows
        own = Moments(np.array([rows]), table.mean[None], rows * table.covariance)
        moments.merge(own.mapped(*table.coding.map_to(coding, places)))
    covariance = moments.covariance
    # Only a column that one of them lacked has no ridge yet.
    covariance += np.diag(RIDGE / 10 * np.maximum(np.diag(covariance), 1 / moments.rows))
    return replace(
        first,
        counts=first.counts + other.counts.reordered(order),
        coding=coding,
        mean=moments.means[0],
        covariance=covariance,
        never_negative=first.never_negative & other.never_negative[order],
        most_gaps=max(first.most_gaps, other.most_gaps),
        taught=first.taught | other.taught,
    )


def joined_reference(
    earlier: Prototypes, usual_rows: Array, earlier_share: float, own: Reference
) -> Reference:
    """Each side is thinned to its share of the rows, but keeps what the other has nothing like."""
    sides = [earlier, own.prototypes]
    if sum(len(side.labels) for side in sides) > MOST_PROTOTYPES and len(own.prototypes.labels):
        points = [own.space(side.means) for side in sides]
        shares = [earlier_share, 1 - earlier_share]
        for k, side in enumerate((earlier, own.prototypes)):
            others = NearestIndex(points[1 - k])
            spacing = others.query(others.points, min(2, len(others.points)))[1][:, -1]
            is_novel = others.query(points[k], 1)[1][:, 0] > np.quantile(spacing, NOVEL_QUANTILE)
            is_novel |= ~np.isin(side.labels, (earlier, own.prototypes)[1 - k].labels)
            draws = sampling_priority(np.arange(len(is_novel)), seed=5) * len(is_novel)
            sides[k] = side.select(is_novel | (draws < shares[k] * MOST_PROTOTYPES))
    usual_rows = np.union1d(usual_rows, own.usual_rows)
    return replace(own, prototypes=Prototypes.join(sides), usual_rows=usual_rows)


def joined_baseline(first: Baseline, views: list[Array], share: float) -> Baseline:
    """Mixes in the columns of another part, whose `views` stand for this share of all rows."""
    count = round(share * CALIBRATION_ROWS)
    profiles = []
    for profile, rows in zip(first.profiles, views, strict=True):
        theirs = rows[np.linspace(0, len(rows) - 1, count).astype(int)]
        profiles.append(
            profile_of(np.vstack([profile.simulated_rows(CALIBRATION_ROWS - count), theirs]))
        )
    return first._replace(profiles=tuple(profiles))
