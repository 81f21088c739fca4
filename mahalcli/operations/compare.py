"""Compare: rank the fit settings, and `--auto`, on the user's data."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Unpack

import numpy as np

from mahalcli.arrays import Array, finite_rows
from mahalcli.engines.base import Engine
from mahalcli.engines.threads import Threads
from mahalcli.errors import MahalError, counted, hold_warnings, listed, warn
from mahalcli.inputs.dataset import Chunk, Data, Dataset
from mahalcli.inputs.labels import LEFT_OUT, Label, Labelling, positions_in
from mahalcli.inputs.opening import open_dataset
from mahalcli.inputs.options import Expected
from mahalcli.model.calibration import CALIBRATION_ROWS
from mahalcli.model.detector import Detector
from mahalcli.model.scorer import LOWEST_SCORE
from mahalcli.model.settings import Settings
from mahalcli.operations.batch import Reading, check_keywords, open_data, wanted_by
from mahalcli.operations.evaluate import labels_of, warn_of_invalid
from mahalcli.operations.fit import fit_training, open_training
from mahalcli.stats.metrics import Metrics, metrics
from mahalcli.stats.sampling import SAMPLED_ROWS, Rows, sampling_priority
from mahalcli.training.auto import NEIGHBOURS, choose_settings
from mahalcli.training.passes import scoring_pass
from mahalcli.training.self_calibration import HELD_OUT_SHARE
from mahalcli.training.totals import Drawn, LeaveOut, no_rows
from mahalcli.training.training_set import Training


class Ranked(NamedTuple):
    settings: Settings
    metrics: Metrics
    calibrates: bool  # whether `fit` can calibrate it without held-out rows

    @property
    def flags(self) -> str:
        """What to pass to `mahal fit`."""
        if self.settings.auto:
            return "--auto --no-labels" if self.settings.no_labels else "--auto"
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
    """Marks the training rows that stand in for OOD rows and for test rows."""

    labelling: Labelling
    classes: Array  # indices
    test_share: float

    def is_ood(self, chunk: Chunk) -> Array:
        return np.isin(self.labelling.of(chunk), self.classes)

    def is_test(self, chunk: Chunk) -> Array:
        return ~self.is_ood(chunk) & (sampling_priority(chunk.numbers, seed=1) < self.test_share)

    def holds(self, chunk: Chunk) -> Array:
        return np.asarray(self.is_ood(chunk) | self.is_test(chunk))


class _Family(NamedTuple):
    """Settings that differ only in their method, and so share their Gaussians."""

    detector: Detector  # whose method has the terms of all the others
    settings: Settings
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
    labels_key: str | None = None,
    engine: Engine | None = None,
    **reading: Unpack[Reading],
) -> Comparison:
    """Rank `auto`, the neighbours and every method, under empirical and OAS covariances."""
    engine, base = engine or Threads(), Settings(no_labels=no_labels, clusters=clusters)
    check_keywords(reading)
    options = {"labels_key": labels_key, "ignore_labels": ignore_labels, **reading}
    options["drop_invalid"] = drop_invalid
    use = "none" if base.no_labels else "if found" if labels_key is None else "needed"
    wanted = wanted_by(options, labels=use, auto=None)
    given = open_training(features, labels, options, wanted, engine)
    given.check_classes_repeat()
    data = given.data
    is_table = bool(data.schema and (data.schema.has_categories or data.schema.has_gaps))
    base = replace(base, table=is_table, no_labels=not given.has_labels)
    given = replace(given, usable=replace(given.usable, keeps_gaps=is_table))
    training = given.with_clusters(engine, base)
    model = Expected(data.dim, data.columns, data.schema, data.encoder)
    like = wanted._replace(model=model, auto=is_table, labels="if found" if ood is None else "none")
    outside = None if ood is None else open_data(ood, None, reading, like, engine)
    inside = None if test is None else open_data(test, test_labels, reading, like, engine)
    held_classes = _held_out_classes(training) if outside is None else np.empty(0, int)
    test_labelling = None
    if inside and outside is None:
        test_labelling = training.usable.labelling if clusters else labels_of(inside)
    if inside and outside is None and test_labelling is None:
        warn(
            "--test was not used: without --ood, its rows of the held-out classes must be left "
            "out, and it has no labels to find them by. Give --test-labels or --ood."
        )
        inside = None

    holdout = _Holdout(training.usable.labelling, held_classes, HELD_OUT_SHARE * (inside is None))
    has_classes = len(training.classes) - len(held_classes) > 1
    families = [
        _family(training.without(holdout.holds), settings, engine)
        for settings in _candidates(base, has_classes)
    ]
    families += _auto_family(given.without(holdout.holds), base, has_classes, engine)
    score = partial(_score_all, families, training.classes[held_classes], engine)
    test_scores = score(inside or _held(training, holdout.is_test, engine), test_labelling)
    ood_scores = score(outside or _held(training, holdout.is_ood, engine), None)
    candidates = [
        (replace(family.settings, method=method), family.calibrates)
        for family in families
        for method in family.methods
    ]
    results = [
        Ranked(settings, metrics(test_scores[index], ood_scores[index]), calibrates)
        for index, (settings, calibrates) in enumerate(candidates)
    ]
    results.sort(key=lambda result: (not result.calibrates, -result.metrics.auroc))
    sizes = test_scores.shape[1], ood_scores.shape[1]
    return Comparison(results, *sizes, inside is None, training.classes[held_classes].tolist())


def _held_out_classes(training: Training) -> Array:
    count = len(training.classes)
    if count < 2:
        raise MahalError(
            f"{training.data.name} has one class, so none can stand in for OOD rows.",
            "Give real ones with --ood.",
        )
    shuffled = np.argsort(sampling_priority(np.arange(count), seed=2))
    held = np.sort(shuffled[: max(round(HELD_OUT_SHARE * count), 1)])
    warn(
        f"No --ood was given, so {counted(len(held), 'class')} held out of the fit stood in for "
        f"OOD rows: {listed(training.classes[held], 5)}. Real OOD rows may rank differently."
    )
    return held


def _held(training: Training, marks: LeaveOut, engine: Engine) -> Dataset:
    """Draws a sample of the marked rows."""
    name, usable = training.data.name, training.without(lambda chunk: ~marks(chunk)).usable
    start, plan = partial(Drawn, usable, SAMPLED_ROWS, False), training.plan("Holding rows out")
    rows = engine.fold(start, training.data, plan).apply(lambda held: held.seen and held.rows(name))
    if not isinstance(rows, Rows):
        raise MahalError(f"{name}: too few rows to hold any out.", "Give --test and --ood.")
    return open_dataset(rows.features)


def _candidates(base: Settings, has_classes: bool) -> Iterator[Settings]:
    for normalize in (False,) if base.table else (False, True):
        for covariance in ("oas",) if base.table else ("empirical", "oas"):
            method = "combined" if has_classes else "mahalanobis"
            yield replace(base, normalize=normalize, covariance=covariance, method=method)
        near: dict[str, Any] = {"method": "neighbours", "neighbours": NEIGHBOURS}
        yield replace(base, normalize=normalize, covariance="oas", **near)


def _family(training: Training, settings: Settings, engine: Engine) -> _Family:
    """The rows have their clusters already, unless they are a table's."""
    to_fit = settings if settings.table else replace(settings, clusters=None, no_labels=False)
    with hold_warnings():  # a fit with these settings would give them
        detector = fit_training(engine, to_fit, CALIBRATION_ROWS, 0, training)
    parts = (
        ["relative", "mahalanobis"] if settings.term_count == 2 and not settings.neighbours else []
    )
    scorer = detector.for_scoring().with_scorer(fixed=None)
    return _Family(scorer, settings, [settings.method, *parts], detector.calibration is not None)


def _auto_family(
    training: Training, base: Settings, has_classes: bool, engine: Engine
) -> list[_Family]:
    """Fits --auto. Gives nothing if the rows are too few for it."""
    given: dict[str, Any] = {"auto": True}
    if base.no_labels:
        given["no_labels"] = True
    elif not (has_classes or base.table):
        given["method"] = "mahalanobis"
    try:
        with hold_warnings():
            settings = choose_settings(training, engine, given).settings
            return [_family(training.with_clusters(engine, settings), settings, engine)]
    except MahalError as error:
        warn(f"--auto was left out of the comparison. {error.args[0]}")
        return []


def _score_chunk(
    families: list[_Family], labelling: Labelling | None, stand_in: Array, chunk: Chunk
) -> tuple[Array, int]:
    kept = valid = finite_rows(chunk.features, families[0].settings.table)
    if labelling:
        kept = valid & (stand_in[labelling.of(chunk)] == LEFT_OUT)
    scores = []
    for family in families:
        measured = family.detector.measure(chunk.features[kept], chunk.epsilon)
        scores.append(family.detector.scorer.to_scores(measured))
        if len(family.methods) > 1:  # the relative term, and the plain one
            scores += list(np.nan_to_num(measured.terms[::-1], nan=LOWEST_SCORE))
    return np.array(scores), int((~valid).sum())


def _score_all(
    families: list[_Family], held: Array, engine: Engine, data: Dataset, labelling: Labelling | None
) -> Array:
    """Gives scores (settings, rows), without invalid rows and those of held-out classes."""
    stand_in = positions_in(held, labelling.classes if labelling else np.empty(0))
    work = partial(_score_chunk, families, labelling, stand_in)
    parts = list(engine.map(work, data, scoring_pass(families[0].detector, "Scoring")))
    if not any(scores.size for scores, _ in parts):
        raise no_rows(data.name)
    warn_of_invalid(data.name, sum(invalid for _, invalid in parts))
    return np.concatenate([scores for scores, _ in parts], axis=1)
