"""Why a row got its verdict."""

from dataclasses import replace

import numpy as np

from mahalcli.arrays import Array
from mahalcli.model.detector import Detector
from mahalcli.model.scores import INVALID, Scores, finite_features

COLUMNS_SHOWN = 3


def reasons(scores: Scores) -> Array:
    """Empty for a row that gives no cause for concern."""
    names = np.array(
        ["NaN or infinity", "direction never varied in training", "low score", ""], object
    )
    reason: Array = names[np.select([scores.invalid, scores.moved, scores.flagged], [0, 1, 2], 3)]
    return reason


def explain(detector: Detector, scores: Scores, stored: Array) -> Scores:
    """Add the reason, the runner-up class, and the columns that contribute most."""
    features, invalid = finite_features(stored)
    rows, nearest = detector.settings.prepare(features), np.maximum(scores.nearest, 0)
    runner_up = np.full(len(rows), INVALID)
    if len(detector.classes) > 1:
        distances = np.minimum(detector.gaussian.distances(rows), np.finfo(np.float64).max)
        distances[np.arange(len(rows)), nearest] = np.inf
        runner_up = np.where(scores.invalid, INVALID, distances.argmin(axis=1))

    terms = detector.gaussian.contributions(rows, nearest)
    if detector.fixed:
        moved = scores.moved
        terms[moved] = detector.fixed.contributions(rows[moved] - detector.means[nearest[moved]])
    terms[invalid] = ~np.isfinite(stored[invalid])
    top = np.argsort(-terms, axis=1, kind="stable")[:, :COLUMNS_SHOWN]
    largest = np.take_along_axis(terms, top, axis=1)
    names = detector.columns or range(detector.dim)
    top_columns = np.empty(len(rows), dtype=object)
    for index, (columns, matters) in enumerate(
        zip(top, largest > 1e-6 * largest[:, :1], strict=True)
    ):
        top_columns[index] = [names[column] for column in columns[matters]]
    return replace(scores, reason=reasons(scores), runner_up=runner_up, top_columns=top_columns)
