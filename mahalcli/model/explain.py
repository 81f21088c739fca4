"""Why a row got its verdict."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from mahalcli.arrays import Array, as_objects
from mahalcli.model.blame import blame
from mahalcli.model.cell_rules import WrongCell
from mahalcli.model.detector import Detector
from mahalcli.model.methods import standardised
from mahalcli.model.scores import INVALID, Scores, finite_features
from mahalcli.text import NAMED


def why_invalid(detector: Detector) -> str:
    """What a row holds that gets no score."""
    kind = detector.encoding.encoder and detector.encoding.encoder.kind
    usual = "infinity" if detector.table else "NaN or infinity"
    return {"text": "an empty text", "image": "an unreadable image"}.get(kind or "", usual)


def reasons(detector: Detector, scores: Scores, raw_rows: Array) -> Array:
    """Says why each row was flagged. It is empty for a row that gives no cause for concern."""
    marks = {
        why_invalid(detector): scores.invalid,
        "all zeros": scores.moved & ~raw_rows.any(axis=1),
        "direction never varied in training": scores.moved,
        "low score": scores.flagged,
    }
    return np.select([*marks.values()], [*marks], "").astype(object)


def explain(
    detector: Detector,
    scores: Scores,
    raw_rows: Array,
    texts: Mapping[float, str] | None = None,
    left_out: bool = False,
    wrong: Iterable[WrongCell] = (),
) -> Scores:
    """Add the reason, the runner-up class, the columns to blame, and any layer and neighbours.

    `texts` names the rows' category codes. `left_out` is for rows that the model was fitted on.
    """
    features = finite_features(raw_rows, detector.settings.table)[0]
    rows, reason = detector.prepare(features), reasons(detector, scores, raw_rows)
    if detector.table:
        weights, *facts, sentences = blame(detector, raw_rows, texts or {}, left_out, wrong)
        cell, value, expected = map(as_objects, facts)
        reason = np.where(scores.flagged, as_objects(sentences), "")
        scores = replace(scores, cell=cell, value=value, expected=expected)
        weights = weights.clip(max=1e3)
    else:
        weights = _column_terms(detector, scores, rows, raw_rows)
    if detector.settings.layers:
        scores = replace(scores, layer=_strangest_layer(detector, features, scores.invalid))
    if detector.settings.neighbours and detector.stored:
        names = _neighbour_names(detector, features, scores.invalid, left_out)
        scores = replace(scores, neighbours=names)
    runner_up, top_columns = _runner_up(detector, scores, rows), _top_columns(detector, weights)
    return replace(scores, reason=reason, runner_up=runner_up, top_columns=top_columns)


def _runner_up(detector: Detector, scores: Scores, rows: Array) -> Array:
    if len(detector.classes) < 2:
        return np.full(len(rows), INVALID)
    distances = np.minimum(detector.gaussian.distances(rows), np.finfo(np.float64).max)
    distances[np.arange(len(rows)), scores.nearest] = np.inf
    return np.where(scores.invalid, INVALID, distances.argmin(axis=1))


def _column_terms(detector: Detector, scores: Scores, rows: Array, raw_rows: Array) -> Array:
    """Gives what each column adds to a row's distance, its forbidden move or its invalidity."""
    nearest, moved = np.maximum(scores.nearest, 0), scores.moved
    terms = detector.gaussian.contributions(rows, nearest)
    if fixed := detector.scorer.fixed:
        terms[moved] = fixed.contributions(rows[moved] - detector.means[nearest[moved]])
    terms[scores.invalid] = ~np.isfinite(raw_rows[scores.invalid])
    return terms


def _top_columns(detector: Detector, weights: Array) -> Array:
    top = np.argsort(-weights, axis=1, kind="stable")[:, :NAMED]
    largest = np.take_along_axis(weights, top, axis=1)
    names = detector.columns or range(detector.dim)
    pairs = zip(top, largest > 1e-6 * largest[:, :1], strict=True)
    return as_objects([[names[j] for j in columns[matters]] for columns, matters in pairs])


@np.errstate(all="ignore")
def _strangest_layer(detector: Detector, features: Array, invalid: Array) -> Array:
    names = [name for name, _ in detector.settings.layers]
    each = sum(detector.settings.gaussian_terms)
    terms = standardised(detector.measure(features, 0.0).terms, detector.scorer.term_scales)
    by_layer = terms[: each * len(names)].reshape(len(names), each, len(features)).sum(axis=1)
    return np.asarray(as_objects([*names, None])[np.where(invalid, -1, by_layer.argmin(axis=0))])


def _neighbour_names(detector: Detector, features: Array, invalid: Array, left_out: bool) -> Array:
    assert detector.reference
    names = detector.reference.nearest_names(detector.points(features), NAMED, left_out).tolist()
    return as_objects([[] if bad else row for row, bad in zip(names, invalid, strict=True)])
