"""Making a model's reference, and measuring training rows against one that lacks them."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mahalcli.arrays import Array
from mahalcli.gaussian.moments import Moments
from mahalcli.model.detector import Detector
from mahalcli.model.reference import Prototypes, Reference, Stored, are_usual
from mahalcli.model.space import Space, space_of
from mahalcli.stats.families import Families
from mahalcli.stats.groups import Residuals
from mahalcli.stats.repeats import distinct_rows, row_hashes
from mahalcli.stats.sampling import Rows, hashed
from mahalcli.training.totals import to_store

ROWS_PER_COLUMN = 20  # below which the space fits its own rows noticeably better than new ones
FOLDS = 5

Joining = Callable[[Reference], Reference]  # adds the prototypes of an earlier model


class LeftOut(NamedTuple):
    """What was measured of each family's first row, against prototypes made without it."""

    term: Array
    points: Array
    steps: Array  # from the nearest prototypes
    folds: Array

    def residuals(self, scores: Array) -> Residuals:
        return Residuals(self.points, self.steps, scores, self.folds.astype(np.intp))


def with_reference(
    detector: Detector,
    moments: Moments,
    sample: Rows,
    families: Families,
    store_rows: int = 0,
    join: Joining = lambda reference: reference,
) -> tuple[Detector, LeftOut]:
    """Each fifth of the rows is also measured against prototypes made of the others."""
    settings, shrinkage, heads = detector.settings, detector.gaussian.shrinkage, families.heads
    prepared = detector.prepare(sample.features)
    firsts, copies = distinct_rows(sample.features)
    usual = row_hashes(sample.features[firsts[are_usual(copies)]])
    basis = np.intersect1d(heads, firsts)
    if store_rows:
        basis = np.arange(len(prepared))[to_store(sample, store_rows, settings)]

    def reference_of(some: Array, space: Space, points: Array) -> Reference:
        if store_rows:
            stored = Stored(sample.select(some), store_rows)
            return Reference.of_stored(settings, space, stored, detector.prepare)
        groups = Prototypes.of_groups(prepared, points, sample.labels, some)
        return join(Reference(settings, space, groups, usual_rows=usual))

    are_few = moments.rows == len(prepared) < prepared.shape[1] and not settings.table
    centred = prepared - moments.means[sample.labels] if are_few else None
    space = space_of(moments, settings, shrinkage, centred)
    points, folds = space(prepared), hashed(families.of_row) % FOLDS
    whole = reference_of(basis, space, points)
    if not len(whole.prototypes.labels):  # there are under five distinct rows
        centre = Prototypes(space.centre[None], np.ones(1), np.zeros(1, np.intp))
        whole = replace(whole, prototypes=centre)
    term, steps = np.zeros(len(points)), np.zeros_like(points)
    for fold in np.unique(folds):
        held, own_space = heads[folds[heads] == fold], space
        if centred is not None and (folds != fold).any():
            own_space = space_of(moments, settings, shrinkage, centred[folds != fold])
        elif moments.rows < ROWS_PER_COLUMN * len(moments.scatter):
            rest = _without(moments, prepared[folds == fold], sample.labels[folds == fold])
            own_space = space_of(rest, settings, shrinkage)
        own_points = points if own_space is space else own_space(prepared)
        others = basis[folds[basis] != fold]
        reference = reference_of(others if len(others) else basis, own_space, own_points)
        if not len(reference.prototypes.labels):  # too few distinct rows to spare any
            reference, own_points = whole, points
        if settings.neighbours:
            term[held] = reference.term(own_points[held], sample.features[held])
        steps[held] = reference.residuals(own_points[held])
    return replace(detector, reference=whole), LeftOut(
        *(each[heads] for each in (term, points, steps, folds))
    )


def _without(moments: Moments, prepared: Array, labels: Array) -> Moments:
    centred = prepared - moments.means[labels]
    scatter = moments.scatter - centred.T @ centred
    # A gross row was clipped in the moments, and would take more off than it put in.
    if len(labels) >= moments.rows or (np.diag(scatter) < -1e-9 * scatter.trace()).any():
        return moments
    return replace(moments, scatter=scatter * moments.rows / (moments.rows - len(labels)))
