"""Calibrating a model again, on held-out in-distribution rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from mahalcli.arrays import Array
from mahalcli.engines.base import Engine
from mahalcli.engines.threads import Threads
from mahalcli.errors import MahalError, counted, warn
from mahalcli.inputs.dataset import Chunk, Data, Dataset
from mahalcli.inputs.labels import one_class
from mahalcli.inputs.source import Request
from mahalcli.model.baseline import with_baseline
from mahalcli.model.calibration import CALIBRATION_ROWS, FEWEST_ROWS, Records, from_records
from mahalcli.model.detector import FORMAT_VERSION, Detector
from mahalcli.model.provenance import TrainingMatches
from mahalcli.operations.batch import open_batch, scoring_pass
from mahalcli.operations.gate.splitting import by_request
from mahalcli.stats.sampling import Sample
from mahalcli.training.totals import Usable

MOST_ROWS = 100_000


def calibrate(
    detector: Detector,
    features: Data,
    *,
    drop_invalid: bool = False,
    by: str | None = None,
    features_key: str | None = None,
    delimiter: str | None = None,
    header: bool | None = None,
    engine: Engine | None = None,
) -> Detector:
    """A new detector with the same scores, whose p-values come from these rows.

    With `by`, it learns anew from them how much batches vary. Otherwise it keeps what it knew.
    """
    engine = engine or Threads()
    request = Request(features_key, None, delimiter, header, skips_blank_rows=not drop_invalid)
    request = by_request(request, by)
    data = engine.prepare(open_batch(detector, features, request, single_pass=by is None))
    refit = partial(_calibrated, detector, data, engine, drop_invalid)
    calibrated = refit(None)
    if by is None:
        return calibrated
    from mahalcli.operations.gate.past_batches import learn_history

    history = learn_history(calibrated, data, by, engine, refit)
    return replace(calibrated, history=history or detector.history)


def _calibrated(
    detector: Detector,
    data: Dataset,
    engine: Engine,
    drop_invalid: bool,
    leave_out: Callable[[Chunk], Array] | None,
) -> Detector:
    usable = Usable(one_class(data), drop_invalid, keeps_gaps=detector.settings.table)
    work = partial(_measure, detector.for_scoring(), usable, leave_out)
    measures, whole_rows = Sample(MOST_ROWS), Sample(CALIBRATION_ROWS)
    rows, dropped, seen = 0, 0, TrainingMatches()
    plan = scoring_pass(detector, "Calibrating")
    for columns, some, invalid, matches in engine.map(work, data, plan):
        measures.add(*columns)
        whole_rows.merge(some)
        rows, dropped, seen = rows + len(columns[0]), dropped + invalid, seen.plus(matches)
    if dropped:
        warn(f"{data.name}: dropped {counted(dropped, 'row')} with NaN or infinity.")
    if rows < FEWEST_ROWS and leave_out:
        return replace(detector, calibration=None)
    if rows < FEWEST_ROWS:
        raise MahalError(
            f"{data.name}: {counted(rows, 'row')} is too few to calibrate on.",
            f"Give at least {FEWEST_ROWS}, and preferably a thousand or more.",
        )
    harm = "They score too well, so too many new rows will be flagged. Use held-out rows."
    detector.provenance.warn_of_training_rows(data.name, seen, harm)
    _, moved, *fields = measures.columns()
    records = Records(*fields)
    if detector.calibration:
        flagged = float(np.mean(detector.calibration.p_values(records.score) <= 0.05))
        if flagged > 0.5:
            warn(
                f"{data.name}: the old calibration flags {flagged:.0%} of these rows. From now on "
                "they count as normal, so make sure that they are in-distribution."
            )
    calibration = from_records(records, moved, "held-out")
    detector = replace(detector, calibration=calibration, format_version=FORMAT_VERSION)
    detector = replace(detector, taught=detector.taught[:0])
    return with_baseline(detector, *whole_rows.columns()[1:])


def _measure(
    detector: Detector, usable: Usable, leave_out: Callable[[Chunk], Array] | None, chunk: Chunk
) -> tuple[tuple[Array, ...], Sample, int, TrainingMatches]:
    rows, dropped = usable(chunk)
    if leave_out:
        rows = rows.select(~leave_out(chunk)[rows.numbers - chunk.start])
    measured = detector.measure(rows.features, chunk.epsilon)
    scores = detector.to_scores(measured)
    records = scores, measured.distance, detector.row_lengths(rows.features), measured.nearest
    whole_rows = Sample(CALIBRATION_ROWS, None if leave_out else usable.total)
    whole_rows.add(rows.numbers, rows.features, scores)
    matches = detector.provenance.training_matches(rows.features)
    return (rows.numbers, measured.moved, *records), whole_rows, dropped, matches
