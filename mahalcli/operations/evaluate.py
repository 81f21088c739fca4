"""Eval: measure detection on rows whose truth is known."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple, Unpack

import numpy as np

from mahalcli.arrays import Array
from mahalcli.engines.base import Engine
from mahalcli.engines.threads import Threads
from mahalcli.errors import check_share, counted, hold_warnings, warn
from mahalcli.inputs.dataset import Chunk, Data, Dataset
from mahalcli.inputs.labels import LEFT_OUT, Label, Labelling, find_classes, positions_in, survey
from mahalcli.inputs.opening import path_arguments
from mahalcli.model.calibration import DEFAULT_ALPHA
from mahalcli.model.detector import Detector
from mahalcli.model.provenance import TrainingMatches
from mahalcli.operations.batch import Reading, check_keywords, open_data, wanted_by
from mahalcli.stats.metrics import Metrics, intervals, metrics
from mahalcli.training.passes import score_chunk, scoring_pass
from mahalcli.training.totals import no_rows


class Scored(NamedTuple):
    file: str
    scores: Array  # of the valid rows
    flagged: float | None  # their share, at the model's own threshold
    p_values: Array


class ClassAlarms(NamedTuple):
    label: Label
    rows: int
    flagged: float  # their share


class OodResult(NamedTuple):
    rows: Scored
    metrics: Metrics
    intervals: dict[str, tuple[float, float]]


class ForRecall(NamedTuple):
    """The least alpha that flags the wanted share of some OOD rows."""

    alpha_for_recall: float
    false_alarms_for_recall: float  # the share of the in-distribution rows that it flags


@dataclass(frozen=True, eq=False)
class Evaluation:
    inside: Scored
    results: list[OodResult]
    alpha: float
    threshold: float | None
    accuracy: float | None  # of the nearest class
    by_class: list[ClassAlarms]  # the highest share first
    recall: float | None = None

    def for_recall(self, result: OodResult) -> ForRecall | None:
        if self.recall is None:
            return None
        alpha = float(np.quantile(result.rows.p_values, self.recall, method="inverted_cdf"))
        return ForRecall(alpha, float(np.mean(self.inside.p_values <= alpha)))

    def to_dict(self) -> dict[str, Any]:
        """What `mahal eval --format json` prints."""

        def about(rows: Scored) -> dict[str, Any]:
            return {"file": rows.file, "rows": len(rows.scores), "flagged": rows.flagged}

        def measured(result: OodResult) -> dict[str, Any]:
            wanted = self.for_recall(result)
            figures = result.metrics._asdict() | (wanted._asdict() if wanted else {})
            return {**about(result.rows), **figures, "intervals": result.intervals}

        return {
            "in_distribution": about(self.inside),
            "accuracy": self.accuracy,
            "false_alarms_by_class": [
                {"class": label, "rows": n, "flagged": share} for label, n, share in self.by_class
            ],
            "alpha": self.alpha,
            "threshold": self.threshold,
            "results": list(map(measured, self.results)),
        }


def evaluate(
    detector: Detector,
    in_features: Data,
    ood_features: Data | Sequence[Data],
    *,
    labels: Data | None = None,
    alpha: float = DEFAULT_ALPHA,
    recall: float | None = None,
    labels_key: str | None = None,
    engine: Engine | None = None,
    **reading: Unpack[Reading],
) -> Evaluation:
    """Measures detection. `ood_features` is one array or path, or a list of several."""
    check_share("--alpha", alpha)
    if detector.calibration:
        detector.calibration.check_resolves(alpha)
    if recall is not None:
        check_share("--recall", recall)
        detector.require_calibration("--recall")
    engine = engine or Threads()
    check_keywords(reading)
    wanted = wanted_by(reading, detector)
    labelled = wanted._replace(labels_key=labels_key, labels="needed" if labels_key else "if found")
    data = open_data(in_features, labels, reading, labelled, engine, single_pass=True)
    # Clusters cannot be right or wrong, but the false alarms of true classes still matter.
    is_wanted = not detector.settings.no_labels or labels is not None or labels_key
    labelling = labels_of(data) if is_wanted else None
    sets = [open_data(one, None, reading, wanted, engine, True) for one in _as_list(ood_features)]

    scorer = detector.for_scoring()
    inside, accuracy, by_class = _score(scorer, data, alpha, labelling, engine)
    results = []
    for outside in (_score(scorer, one, alpha, None, engine)[0] for one in sets):
        pair = inside.scores, outside.scores
        results.append(OodResult(outside, metrics(*pair), intervals(*pair)))
    threshold = detector.calibration.threshold(alpha) if detector.calibration else None
    return Evaluation(inside, results, alpha, threshold, accuracy, by_class, recall)


def _as_list(sets: Any) -> list[Any]:
    if paths := path_arguments(sets):
        return paths
    is_several = isinstance(sets, list | tuple) and len(sets) > 0 and np.ndim(sets[0]) != 1
    return list(sets) if is_several else [sets]


def labels_of(data: Dataset) -> Labelling | None:
    """Finds the labels of test rows, which need not have any."""
    if not all(shard.labels for shard in data.shards) or data.rows == 0:
        return None
    with hold_warnings():  # they are advice on training
        return find_classes(data, [survey(shard) for shard in data.shards], (), drop_invalid=True)


class _Counts(NamedTuple):
    scores: Array  # of the valid rows
    p_values: Array
    rows: Array  # invalid, flagged, labelled, of a known class, and of the nearest class
    by_label: Array  # (2, labels): rows and flagged rows
    matches: TrainingMatches


def _score_chunk(
    detector: Detector, alpha: float, labelling: Labelling | None, positions: Array, chunk: Chunk
) -> _Counts:
    scores = score_chunk(detector, chunk, alpha)
    valid = ~scores.invalid
    labels = labelling.of(chunk) if labelling else np.full(len(valid), LEFT_OUT)
    truth, labelled = positions[labels], valid & (labels != LEFT_OUT)
    marks = scores.flagged, labelled, truth != LEFT_OUT, truth == scores.nearest
    by_label = (labels[labelled], labels[labelled & scores.flagged])
    return _Counts(
        scores.score[valid],
        scores.p_value[valid],
        np.sum([~valid, *(valid & mark for mark in marks)], axis=1),
        np.array([np.bincount(some, minlength=len(positions)) for some in by_label]),
        detector.provenance.training_matches(chunk.features),
    )


def _score(
    detector: Detector, data: Dataset, alpha: float, labelling: Labelling | None, engine: Engine
) -> tuple[Scored, float | None, list[ClassAlarms]]:
    labels: Array = labelling.classes if labelling else np.empty(0)
    work = partial(_score_chunk, detector, alpha, labelling, positions_in(detector.classes, labels))
    parts = list(engine.map(work, data, scoring_pass(detector, "Scoring")))
    scores = np.concatenate([np.empty(0), *(part.scores for part in parts)])
    if not scores.size:
        raise no_rows(data.name)
    invalid, flagged, labelled, known, right = np.sum([p.rows for p in parts], axis=0).tolist()
    warn_of_invalid(data.name, invalid)
    seen = reduce(TrainingMatches.plus, (part.matches for part in parts))
    detector.provenance.warn_of_training_rows(data.name, seen, "They flatter the figures.")
    labelled *= not detector.settings.no_labels
    if known < labelled:
        warn(f"{data.name}: {counted(labelled - known, 'row')} have a label that the model lacks.")
    share, by_class = None, []
    if detector.calibration:
        share, sizes = flagged / len(scores), np.sum([p.by_label for p in parts], axis=0).T.tolist()
        found = zip(labels.tolist(), sizes, strict=False)
        by_class = [ClassAlarms(label, n, flags / n) for label, (n, flags) in found if n]
        by_class.sort(key=lambda alarms: -alarms.flagged)
    scored = Scored(data.name, scores, share, np.concatenate([part.p_values for part in parts]))
    return scored, right / labelled if labelled else None, by_class


def warn_of_invalid(name: str, rows: int) -> None:
    if rows:
        warn(f"{name}: left {counted(rows, 'row')} with NaN or infinity out of the metrics.")
