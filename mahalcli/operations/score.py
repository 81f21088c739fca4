"""Score: read, whiten, measure, judge, and select the rows that were asked for."""

import os
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import numpy as np

from mahalcli.arrays import Array, epsilon_of
from mahalcli.engines.base import Engine
from mahalcli.engines.threads import Threads
from mahalcli.errors import MahalError, check_choice, check_share, warn
from mahalcli.inputs.dataset import Chunk, Data, PathLike
from mahalcli.model.calibration import DEFAULT_ALPHA
from mahalcli.model.detector import Detector
from mahalcli.model.scores import Scores, score_rows
from mahalcli.operations.batch import Names, Reading, check_keywords, open_data, open_ids, wanted_by
from mahalcli.operations.stream import Listing, ScoreStream, check_top
from mahalcli.training.passes import score_chunk, scoring_pass

DTYPES = ("float64", "float32")


class RowOptions(Reading, total=False):
    """The keywords that `stream_scores` and `stream_scan` share."""

    alpha: float
    per_class: bool
    only_ood: bool
    top: int | None
    explain: bool
    review: bool  # whether the stream keeps its strangest rows whole, for `review_report`
    ids: Data | None
    ids_key: str | None
    keep: Names
    engine: Engine | None


class ScoreOptions(RowOptions, total=False):
    fdr: float | None
    dtype: str


def check_selection(detector: Detector, selection: Listing, dtype: str) -> None:
    check_share("--alpha", selection.alpha)
    check_top(selection.top)
    check_choice("--dtype", dtype, DTYPES)
    if selection.only_ood:
        detector.require_calibration("--only-ood")
    if selection.fdr is not None:
        check_share("--fdr", selection.fdr)
        detector.require_calibration("--fdr")
        if selection.alpha != DEFAULT_ALPHA:
            warn("--alpha has no effect: --fdr replaces it.")
    elif detector.calibration:
        detector.calibration.check_resolves(selection.alpha)
    elif selection.alpha != DEFAULT_ALPHA:
        warn("--alpha has no effect: the model has no calibration. Run `mahal calibrate`.")


def stream_scores(
    detector: Detector, features: Data, **options: Unpack[ScoreOptions]
) -> ScoreStream:
    """Score arrays or files in bounded memory, as `mahal score` does."""
    check_keywords(options, ScoreOptions)
    selection, dtype = Listing.of(options), options.get("dtype", "float64")
    check_selection(detector, selection, dtype)
    engine, detector = options.get("engine") or Threads(), detector.for_scoring(dtype)
    wanted, fdr = wanted_by(options, detector), selection.fdr
    data = open_data(features, None, options, wanted, engine, single_pass=fdr is None)
    ids = open_ids(options, data)
    if fdr is not None:
        calibration = detector.require_calibration("--fdr")
        counts = np.zeros(calibration.rows + 2, np.int64)
        plan = scoring_pass(detector, "Counting p-values")
        for ranks, found in engine.map(partial(_p_value_ranks, detector), data, plan):
            counts[ranks] += found
        selection = replace(selection, alpha=calibration.alpha_for_fdr(counts, fdr))
    data = data.with_columns() if selection.review else data
    return ScoreStream(detector, data, selection, ids, engine)


def _p_value_ranks(detector: Detector, chunk: Chunk) -> tuple[Array, Array]:
    """p-values are multiples of 1/(n + 1), so a count of each is all there is to remember."""
    scores = score_chunk(detector, chunk, DEFAULT_ALPHA)
    ranks = scores.p_value[~scores.invalid] * (detector.require_calibration("--fdr").rows + 1)
    values, counts = np.unique(ranks.round().astype(np.intp), return_counts=True)
    return values, counts


def score(
    detector: Detector,
    features: Data | None = None,
    *,
    texts: str | Iterable[str] | None = None,
    **options: Unpack[ScoreOptions],
) -> Scores:
    """All of `stream_scores` as one `Scores`. `texts` are for a model that was fitted on texts."""
    if (features is None) == (texts is None):
        raise MahalError("Give either features or texts.")
    if features is None:
        values = [texts] if isinstance(texts, str) else list(() if texts is None else texts)
        vectors = embedded_values(detector, "text", values, options.pop("encoder", None))
        features = np.hstack(list(vectors.values()))
    calibration, alpha = detector.calibration, options.get("alpha", DEFAULT_ALPHA)
    is_plain = calibration and calibration.finest_alpha <= alpha < 1
    # A service scores a row at a time, where opening a stream would be most of the work.
    if is_plain and options.keys() <= {"alpha", "per_class"} and not detector.scorer.lacks_classes:
        row = _single_row(detector, features)
        if row is not None:
            per_class = options.get("per_class", False)
            scores = score_rows(detector, row, alpha, epsilon_of(row.dtype), 0, per_class)
            if scores.nearest[0] >= 0:  # the stream warns of an invalid row
                return scores
    return stream_scores(detector, features, **options).collected()


def embedded_values(
    detector: Detector, kind: str, values: list[Any], encoder: PathLike | None
) -> dict[str, Array]:
    """Texts or images' paths as the model's vectors, under their names."""
    known = detector.encoding.encoder
    if not (known and known.kind in (kind, None) and detector.schema):
        raise MahalError(
            f"The model was not fitted on {kind}s, so it knows no encoder for them.",
            "Give it features, or fit one with --text.",
        )
    from mahalcli.embedding.step import encoded, encoder_for, layer_names

    loaded = encoder_for(kind, None if encoder is None else os.fspath(encoder), known)
    layers = dict(zip(layer_names(loaded), encoded(loaded, values)[0], strict=True))
    return {name: layers[name] for name in detector.schema.names("vector")}


def _single_row(detector: Detector, features: Data) -> Array | None:
    if type(features) is list and features and type(features[0]) is float:
        features = np.array(features)
    if type(features) is not np.ndarray or features.dtype.char not in "fd":
        return None
    row = features[None] if features.ndim == 1 else features
    return row if row.shape == (1, detector.dim) else None
