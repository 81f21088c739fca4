"""Eval: measure detection on rows whose truth is known."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mahalcli.arrays import Array
from mahalcli.engines.base import Engine
from mahalcli.engines.threads import Threads
from mahalcli.errors import counted, hold_warnings, warn
from mahalcli.inputs.dataset import Chunk, Data, Dataset, open_dataset, path_arguments
from mahalcli.inputs.labels import LEFT_OUT, Labelling, find_classes, survey
from mahalcli.inputs.source import Request
from mahalcli.model.calibration import DEFAULT_ALPHA, check_alpha
from mahalcli.model.detector import Detector
from mahalcli.model.scores import for_scoring, score_chunk, scoring_pass
from mahalcli.stats.metrics import Metrics, intervals, metrics
from mahalcli.training.totals import no_rows


class Scored(NamedTuple):
    file: str
    scores: Array  # of the valid rows
    flagged: float | None  # their share, at the model's own threshold


class OodResult(NamedTuple):
    rows: Scored
    metrics: Metrics
    intervals: dict[str, tuple[float, float]]


@dataclass(frozen=True, eq=False)
class Evaluation:
    inside: Scored
    results: list[OodResult]
    alpha: float
    threshold: float | None
    accuracy: float | None  # of the nearest class

    def to_dict(self) -> dict[str, Any]:
        """What `mahal eval --format json` prints."""

        def about(rows: Scored) -> dict[str, Any]:
            return {"file": rows.file, "rows": len(rows.scores), "flagged": rows.flagged}

        return {
            "in_distribution": about(self.inside),
            "accuracy": self.accuracy,
            "alpha": self.alpha,
            "threshold": self.threshold,
            "results": [
                {**about(result.rows), **result.metrics._asdict(), "intervals": result.intervals}
                for result in self.results
            ],
        }


def evaluate(
    detector: Detector,
    in_features: Data,
    ood_features: Data | Sequence[Data],
    *,
    labels: Data | None = None,
    alpha: float = DEFAULT_ALPHA,
    features_key: str | None = None,
    labels_key: str | None = None,
    engine: Engine | None = None,
) -> Evaluation:
    """`ood_features` is one array or path, or a list of them that each get a result."""
    check_alpha(alpha)
    if detector.calibration:
        detector.calibration.check_resolves(alpha)
    engine = engine or Threads()
    request = Request(features_key, labels_key, False, detector.dim, detector.columns, True)
    data = open_dataset(in_features, labels, request._replace(needs_labels=labels_key is not None))
    labelling = labels_of(data) if not detector.settings.no_labels else None
    sets = [detector.open(one, features_key) for one in _as_list(ood_features)]

    scorer = for_scoring(detector)
    inside, accuracy = _score(scorer, data, alpha, labelling, engine)
    results = []
    for outside in (_score(scorer, one, alpha, None, engine)[0] for one in sets):
        pair = inside.scores, outside.scores
        results.append(OodResult(outside, metrics(*pair), intervals(*pair)))
    threshold = detector.calibration.threshold(alpha) if detector.calibration else None
    return Evaluation(inside, results, alpha, threshold, accuracy)


def _as_list(sets: Any) -> list[Any]:
    if paths := path_arguments(sets):
        return paths
    is_several = isinstance(sets, list | tuple) and len(sets) > 0 and np.ndim(sets[0]) != 1
    return list(sets) if is_several else [sets]


def labels_of(data: Dataset) -> Labelling | None:
    """For test rows, which need not have labels."""
    if not all(shard.labels for shard in data.shards) or data.rows == 0:
        return None
    with hold_warnings():  # they are advice on training
        return find_classes(data, [survey(shard) for shard in data.shards], (), drop_invalid=True)


def positions_in(classes: Array, others: Array) -> Array:
    """Where each of `others` stands in `classes`, or LEFT_OUT. 3 and "3" are the same label."""
    position: dict[Any, int] = {label: index for index, label in enumerate(classes.tolist())}
    position |= {str(label): index for label, index in position.items()}
    found = [position.get(label, position.get(str(label), LEFT_OUT)) for label in others.tolist()]
    return np.array([*found, LEFT_OUT])  # so that LEFT_OUT, as an index, finds itself


def _score_chunk(
    detector: Detector, alpha: float, labelling: Labelling | None, positions: Array, chunk: Chunk
) -> tuple[Array, Array]:
    """The valid rows' scores, and counts: invalid, flagged, labelled, of a known class, right."""
    scores = score_chunk(detector, chunk, alpha)
    valid = ~scores.invalid
    labels = labelling.of(chunk) if labelling else np.full(len(valid), LEFT_OUT)
    truth = positions[labels]
    marks = scores.ood, labels != LEFT_OUT, truth != LEFT_OUT, truth == scores.nearest
    return scores.score[valid], np.sum([~valid, *(valid & mark for mark in marks)], axis=1)


def _score(
    detector: Detector, data: Dataset, alpha: float, labelling: Labelling | None, engine: Engine
) -> tuple[Scored, float | None]:
    positions = positions_in(detector.classes, labelling.classes if labelling else np.empty(0))
    work = partial(_score_chunk, detector, alpha, labelling, positions)
    parts = list(engine.map(work, engine.prepare(data), scoring_pass(detector, "Scoring")))
    scores = np.concatenate([np.empty(0), *(scores for scores, _ in parts)])
    if not scores.size:
        raise no_rows(data.name)
    invalid, flagged, labelled, known, right = np.sum(
        [counts for _, counts in parts], axis=0
    ).tolist()
    warn_of_invalid(data.name, invalid)
    if known < labelled:
        warn(f"{data.name}: {counted(labelled - known, 'row')} have a label that the model lacks.")
    share = flagged / len(scores) if detector.calibration else None
    return Scored(data.name, scores, share), right / labelled if labelled else None


def warn_of_invalid(name: str, rows: int) -> None:
    if rows:
        warn(f"{name}: left {counted(rows, 'row')} with NaN or infinity out of the metrics.")
