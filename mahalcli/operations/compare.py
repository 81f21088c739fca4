"""Compare: rank the fit settings, and `--auto`, on the user's data."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from mahalcli.arrays import Array, finite_rows
from mahalcli.engines.base import Engine
from mahalcli.engines.threads import Threads
from mahalcli.errors import MahalError, counted, hold_warnings, listed, warn
from mahalcli.inputs.dataset import Chunk, Data, Dataset
from mahalcli.inputs.labels import LEFT_OUT, Label, Labelling, positions_in
from mahalcli.inputs.opening import open_dataset
from mahalcli.inputs.source import Request
from mahalcli.model.calibration import CALIBRATION_ROWS
from mahalcli.model.detector import LOWEST_SCORE, Detector
from mahalcli.model.settings import Settings
from mahalcli.operations.batch import scoring_pass
from mahalcli.operations.evaluate import labels_of, warn_of_invalid
from mahalcli.operations.fit import fit_training
from mahalcli.stats.metrics import Metrics, metrics
from mahalcli.stats.sampling import Sample, lottery
from mahalcli.training.auto import STORED_ROWS, choose_settings
from mahalcli.training.covariance import estimate
from mahalcli.training.self_calibration import (
    HELD_OUT_SHARE,
    left_out,
    with_calibration,
    with_term_scales,
)
from mahalcli.training.totals import Summary, Totals, Usable, no_rows
from mahalcli.training.training_set import Training, open_training

MOST_HELD_OUT = 10_000


class Ranked(NamedTuple):
    settings: Settings
    metrics: Metrics
    calibrates: bool  # whether `fit` can calibrate it without held-out rows

    @property
    def flags(self) -> str:
        """What to pass to `mahal fit`."""
        if self.settings.auto:
            return "--auto" + " --no-labels" * self.settings.no_labels
        return self.settings.flags


@dataclass(frozen=True)
class Comparison:
    results: list[Ranked]  # best first, by AUROC, but those that cannot be calibrated last
    test_rows: int
    ood_rows: int
    held_out_rows: bool  # whether the test rows came from the training data
    held_out_classes: list[Label]  # that stood in for OOD rows

    def to_dict(self) -> dict[str, Any]:
        """What `mahal compare --format json` prints."""
        results = [
            {"flags": result.flags, **result.metrics._asdict(), "calibrates": result.calibrates}
            for result in self.results
        ]
        return {**vars(self), "results": results}


class _Holdout(NamedTuple):
    """The training rows that stand in for OOD rows and for test rows."""

    labelling: Labelling
    classes: Array  # indices
    takes_test_rows: bool

    def masks(self, numbers: Array, labels: Array) -> tuple[Array, Array]:
        ood = np.isin(labels, self.classes)
        return ood, ~ood & (lottery(numbers, seed=1) < HELD_OUT_SHARE * self.takes_test_rows)

    def holds(self, chunk: Chunk) -> Array:
        ood, test = self.masks(chunk.numbers, self.labelling.of(chunk))
        held: Array = ood | test
        return held


class _Split:
    """Adds up the training rows raw and normalised, and sets the held-out ones aside."""

    def __init__(self, usable: Usable, dim: int, holdout: _Holdout) -> None:
        self._usable, self._holdout = usable, holdout
        unknown_total = replace(usable, labelling=replace(usable.labelling, rows=None))
        self.totals = [
            Totals(unknown_total, dim, Settings(normalize=normalize), CALIBRATION_ROWS)
            for normalize in (False, True)
        ]
        self.test, self.ood = Sample(MOST_HELD_OUT), Sample(MOST_HELD_OUT)

    def add(self, chunk: Chunk) -> None:
        rows, dropped = self._usable(chunk)
        self.totals[0].dropped += dropped
        ood, test = self._holdout.masks(rows.numbers, rows.labels)
        self.ood.add(*rows.select(ood))
        self.test.add(*rows.select(test))
        for totals in self.totals:
            totals.add_rows(rows.select(~ood & ~test))

    def merge(self, other: "_Split") -> None:
        for mine, theirs in zip(self.totals, other.totals, strict=True):
            mine.merge(theirs)
        self.test.merge(other.test)
        self.ood.merge(other.ood)


class _Family(NamedTuple):
    """Settings that differ only in their method, and so share their Gaussians."""

    detector: Detector  # whose method has the terms of all the others
    methods: list[str]
    calibrates: bool


def compare(
    features: Data,
    labels: Data | None = None,
    *,
    test: Data | None = None,
    ood: Data | None = None,
    test_labels: Data | None = None,
    no_labels: bool = False,
    clusters: int | str | None = None,
    ignore_labels: Iterable[Label] = (),
    drop_invalid: bool = False,
    features_key: str | None = None,
    labels_key: str | None = None,
    delimiter: str | None = None,
    header: bool | None = None,
    engine: Engine | None = None,
) -> Comparison:
    """Rank `auto` and every method, normalised or not, under empirical and OAS covariances."""
    engine = engine or Threads()
    base = Settings(no_labels=no_labels, clusters=clusters)
    reading = Request(features_key, labels_key, delimiter, header)
    request = reading._replace(needs_labels=not base.no_labels, skips_blank_rows=not drop_invalid)
    given = open_training(features, labels, request, engine, ignore_labels, drop_invalid, False)
    given.check_classes_repeat()
    training = given.with_clusters(engine, base)
    data = training.data
    like = reading._replace(dim=data.dim, columns=data.columns, takes_labels_if_found=ood is None)
    outside = None if ood is None else open_dataset(ood, None, like)
    inside = None if test is None else open_dataset(test, test_labels, like)
    held_classes = _stand_ins(training) if outside is None else np.empty(0, int)
    test_labelling = None
    if inside and outside is None:
        test_labelling = training.usable.labelling if clusters else labels_of(inside)
    if inside and outside is None and test_labelling is None:
        warn(
            "--test was not used: without --ood, its rows of the held-out classes must be left "
            "out, and it has no labels to find them by. Give --test-labels or --ood."
        )
        inside = None

    holdout = _Holdout(training.usable.labelling, held_classes, inside is None)
    start = partial(_Split, training.usable, data.dim, holdout)
    split = engine.fold(start, data, training.plan("Fitting", copies=2)).apply(lambda split: split)
    summaries = [totals.summary(data.name) for totals in split.totals]
    families = [
        _family(
            summaries[normalize],
            replace(base, covariance=covariance, normalize=normalize),
            data.epsilon,
        )
        for normalize, covariance in product((False, True), ("empirical", "oas"))
    ]
    families += _auto_family(given.without(holdout.holds), base, len(summaries[0].classes), engine)
    score = partial(_score_all, families, training.classes[held_classes], engine)
    test_scores = score(inside or _held(split.test, data), test_labelling)
    ood_scores = score(outside or _held(split.ood, data), None)
    candidates = [
        (replace(family.detector.settings, method=method), family.calibrates)
        for family in families
        for method in family.methods
    ]
    results = [
        Ranked(settings, metrics(test_scores[index], ood_scores[index]), calibrates)
        for index, (settings, calibrates) in enumerate(candidates)
    ]
    return Comparison(
        sorted(results, key=lambda result: (not result.calibrates, -result.metrics.auroc)),
        test_scores.shape[1],
        ood_scores.shape[1],
        inside is None,
        training.classes[held_classes].tolist(),
    )


def _stand_ins(training: Training) -> Array:
    count = len(training.classes)
    if count < 2:
        raise MahalError(
            f"{training.data.name} has one class, so none can stand in for OOD rows.",
            "Give real ones with --ood.",
        )
    held = np.sort(
        np.argsort(lottery(np.arange(count), seed=2))[: max(round(HELD_OUT_SHARE * count), 1)]
    )
    warn(
        f"No --ood was given, so {counted(len(held), 'class')} held out of the fit stood in for "
        f"OOD rows: {listed(training.classes[held], 5)}. Real OOD rows may rank differently."
    )
    return held


def _held(sample: Sample, data: Dataset) -> Dataset:
    rows = sample.columns()[1]
    if not len(rows):
        raise MahalError(f"{data.name}: too few rows to hold any out.", "Give --test and --ood.")
    return open_dataset(rows, None, Request())


def _family(summary: Summary, settings: Settings, epsilon: float) -> _Family:
    names = ["combined", "relative", "mahalanobis"] if len(summary.classes) > 1 else ["mahalanobis"]
    fitted = estimate(summary, replace(settings, method=names[0]), epsilon)
    detector, calibrates = with_term_scales(fitted.detector), False  # as `fit` would leave it
    with suppress(MahalError), hold_warnings():
        measured = left_out(fitted, summary)
        detector = with_calibration(detector, measured, summary.sample, CALIBRATION_ROWS)
        calibrates = True
    return _Family(replace(detector.for_scoring(), fixed=None), names, calibrates)


def _auto_family(training: Training, base: Settings, classes: int, engine: Engine) -> list[_Family]:
    """Empty where the rows are too few for it. `classes` are those that were not held out."""
    given: dict[str, Any] = {"auto": True} | ({"no_labels": True} if base.no_labels else {})
    given |= {"method": "mahalanobis"} if classes < 2 and not base.no_labels else {}
    try:
        with hold_warnings():  # the other fits have given them
            settings = choose_settings(training, engine, given).settings
            detector = fit_training(engine, settings, CALIBRATION_ROWS, STORED_ROWS, training)
    except MahalError as error:
        warn(f"--auto was left out of the comparison. {error.args[0]}")
        return []
    schema = training.data.schema
    if settings.table and schema and (unused := schema.names("unused")):
        warn(f"--auto was measured without {listed(unused)}, which it may take as categories.")
    return [_Family(replace(detector.for_scoring(), fixed=None), [settings.method], True)]


def _score_chunk(
    families: list[_Family], labelling: Labelling | None, stand_in: Array, chunk: Chunk
) -> tuple[Array, int]:
    kept = valid = finite_rows(chunk.features)
    if labelling:
        kept = valid & (stand_in[labelling.of(chunk)] == LEFT_OUT)
    scores = []
    for family in families:
        measured = family.detector.measure(chunk.features[kept], chunk.epsilon)
        scores.append(family.detector.to_scores(measured))
        if len(family.methods) > 1:  # the relative term, and the plain one
            scores += list(np.nan_to_num(measured.terms[::-1], nan=LOWEST_SCORE))
    return np.array(scores), int((~valid).sum())


def _score_all(
    families: list[_Family], held: Array, engine: Engine, data: Dataset, labelling: Labelling | None
) -> Array:
    """(settings, rows), without rows that are invalid or, going by their labels, stand-ins."""
    stand_in = positions_in(held, labelling.classes if labelling else np.empty(0))
    work = partial(_score_chunk, families, labelling, stand_in)
    parts = list(engine.map(work, data, scoring_pass(families[0].detector, "Scoring")))
    if not any(scores.size for scores, _ in parts):
        raise no_rows(data.name)
    warn_of_invalid(data.name, sum(invalid for _, invalid in parts))
    return np.concatenate([scores for scores, _ in parts], axis=1)
