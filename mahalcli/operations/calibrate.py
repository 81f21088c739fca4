"""Calibrating a model again, on held-out in-distribution rows."""

from dataclasses import replace
from functools import partial
from typing import Unpack

import numpy as np

from mahalcli.arrays import Array
from mahalcli.engines.base import Engine
from mahalcli.engines.threads import Threads
from mahalcli.errors import MahalError, counted, warn
from mahalcli.gaussian.moments import Moments
from mahalcli.inputs.dataset import Chunk, Data, Dataset
from mahalcli.inputs.labels import one_class
from mahalcli.inputs.opening import open_dataset
from mahalcli.inputs.options import BY_NOTHING
from mahalcli.model.calibration import (
    CALIBRATION_ROWS,
    FEWEST_ROWS,
    Records,
    class_lifts,
    from_records,
)
from mahalcli.model.detector import Detector
from mahalcli.model.provenance import TrainingMatches
from mahalcli.model.saved import FORMAT_VERSION
from mahalcli.model.search import residuals_of
from mahalcli.operations.batch import Reading, by_of, check_keywords, open_data, wanted_by
from mahalcli.operations.learn import with_gate
from mahalcli.stats.families import Families
from mahalcli.stats.sampling import Rows, Sample
from mahalcli.training.passes import scoring_pass
from mahalcli.training.prototypes import with_reference
from mahalcli.training.self_calibration import with_baseline
from mahalcli.training.totals import Usable

MOST_ROWS = 100_000


def calibrate(
    detector: Detector,
    features: Data,
    *,
    drop_invalid: bool = False,
    by: str | None = None,
    engine: Engine | None = None,
    **reading: Unpack[Reading],
) -> Detector:
    """A new detector with the same scores, whose p-values come from these rows.

    With `by`, it learns anew from them how much batches vary. Otherwise it keeps what it knew.
    """
    engine = engine or Threads()
    check_keywords(reading)
    wanted = wanted_by(reading, detector, by=by_of(by))
    data = open_data(features, None, reading, wanted, engine, single_pass=by is None)
    usable = Usable(one_class(data), drop_invalid, keeps_gaps=detector.settings.table)
    calibrated = _calibrated(detector, data, usable, engine)
    if by is None or by == BY_NOTHING:
        return calibrated if by is None else replace(calibrated, history=None)
    refit = partial(_on_sample, calibrated)
    return with_gate(calibrated, data, usable, by, engine, refit, learns_columns=False)


def _on_sample(detector: Detector, rows: Rows) -> Detector:
    data = open_dataset(rows.features)
    return _calibrated(
        detector, data, Usable(one_class(data), True, detector.settings.table), Threads()
    )


def _calibrated(detector: Detector, data: Dataset, usable: Usable, engine: Engine) -> Detector:
    work = partial(_measure, detector.for_scoring(), usable)
    measures, whole_rows = Sample(MOST_ROWS), Sample(CALIBRATION_ROWS)
    rows, dropped, seen = 0, 0, TrainingMatches()
    plan = scoring_pass(detector, "Calibrating")
    for columns, some, invalid, matches in engine.map(work, data, plan):
        measures.add(*columns)
        whole_rows.merge(some)
        rows, dropped, seen = rows + len(columns[0]), dropped + invalid, seen.plus(matches)
    if dropped:
        warn(f"{data.name}: dropped {counted(dropped, 'row')} with NaN or infinity.")
    if rows < FEWEST_ROWS:
        raise MahalError(
            f"{data.name}: {counted(rows, 'row')} is too few to calibrate on.",
            f"Give at least {FEWEST_ROWS}, and preferably a thousand or more.",
        )
    harm = "They score too well, so too many new rows will be flagged. Use held-out rows."
    detector.provenance.warn_of_training_rows(data.name, seen, harm)
    _, moved, *fields = measures.columns()
    records = Records(*fields)
    baseline = detector.calibration.baseline if detector.calibration else None
    if detector.calibration:
        flagged = float(np.mean(detector.calibration.p_values(records.score) <= 0.05))
        if flagged > 0.5:
            warn(
                f"{data.name}: the old calibration flags {flagged:.0%} of these rows. From now on "
                "they count as normal, so make sure that they are in-distribution."
            )
    assert records.nearest is not None
    lifts = class_lifts(records.score, records.nearest, detector.scorer.may_lift, records.score)
    detector = replace(detector, calibration=from_records(records, moved, "held-out", lifts))
    detector = detector.with_scorer(taught=detector.scorer.taught[:0])
    detector = detector.with_provenance(format_version=FORMAT_VERSION)
    numbers, features, scores, nearest = whole_rows.columns()
    if detector.reference:
        residuals = residuals_of(detector, features, scores)
        return with_baseline(detector, features, residuals, baseline.groups if baseline else None)
    moments = Moments.of(detector.prepare(features), nearest, len(detector.classes))
    sample, families = Rows(numbers, features, nearest), Families.of_lone_rows(len(numbers))
    detector, near = with_reference(detector, moments, sample, families)
    return with_baseline(detector, features, near.residuals(scores))


def _measure(
    detector: Detector, usable: Usable, chunk: Chunk
) -> tuple[tuple[Array, ...], Sample, int, TrainingMatches]:
    rows, dropped = usable(chunk)
    measured = detector.measure(rows.features, chunk.epsilon)
    scores = detector.scorer.to_scores(measured)
    records = scores, measured.distance, detector.row_lengths(rows.features), measured.nearest
    whole_rows = Sample(CALIBRATION_ROWS, usable.total)
    whole_rows.add(rows.numbers, rows.features, scores, measured.nearest)
    matches = detector.provenance.training_matches(rows.features)
    return (rows.numbers, measured.moved, *records), whole_rows, dropped, matches
