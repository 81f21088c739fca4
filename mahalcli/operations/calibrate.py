"""Calibrating a model again, on held-out in-distribution rows."""

from dataclasses import replace
from functools import partial

import numpy as np

from mahalcli.arrays import Array
from mahalcli.engines.base import Engine
from mahalcli.engines.threads import Threads
from mahalcli.errors import MahalError, counted, warn
from mahalcli.gaussian.normalize import row_lengths
from mahalcli.inputs.dataset import Chunk, Data
from mahalcli.inputs.labels import one_class
from mahalcli.inputs.source import Request
from mahalcli.model.baseline import with_baseline
from mahalcli.model.calibration import CALIBRATION_ROWS, FEWEST_ROWS, Records, from_records
from mahalcli.model.detector import FORMAT_VERSION, Detector
from mahalcli.model.provenance import Sightings
from mahalcli.operations.batch import open_batch, scoring_pass
from mahalcli.stats.sampling import Sample
from mahalcli.training.totals import Usable

MOST_ROWS = 100_000


def calibrate(
    detector: Detector,
    features: Data,
    *,
    drop_invalid: bool = False,
    features_key: str | None = None,
    delimiter: str | None = None,
    header: bool | None = None,
    engine: Engine | None = None,
) -> Detector:
    """A new detector with the same scores, whose p-values come from these rows."""
    engine = engine or Threads()
    request = Request(features_key, None, delimiter, header, skips_blank_rows=not drop_invalid)
    data = engine.prepare(open_batch(detector, features, request))
    work = partial(_measure, detector.for_scoring(), Usable(one_class(data), drop_invalid))
    measures, whole_rows = Sample(MOST_ROWS), Sample(CALIBRATION_ROWS)
    rows, dropped, seen = 0, 0, Sightings()
    plan = scoring_pass(detector, "Calibrating")
    for columns, some, invalid, sightings in engine.map(work, data, plan):
        measures.add(*columns)
        whole_rows.merge(some)
        rows, dropped, seen = rows + len(columns[0]), dropped + invalid, seen.plus(sightings)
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
    if detector.calibration:
        flagged = float(np.mean(detector.calibration.p_values(records.score) <= 0.05))
        if flagged > 0.5:
            warn(
                f"{data.name}: the old calibration flags {flagged:.0%} of these rows. From now on "
                "they count as normal, so make sure that they are in-distribution."
            )
    calibration = from_records(records, moved, "held-out")
    detector = replace(detector, calibration=calibration, format_version=FORMAT_VERSION)
    return with_baseline(detector, *whole_rows.columns()[1:])


def _measure(
    detector: Detector, usable: Usable, chunk: Chunk
) -> tuple[tuple[Array, ...], Sample, int, Sightings]:
    rows, dropped = usable(chunk)
    measured = detector.measure(rows.features, chunk.epsilon)
    scores = detector.to_scores(measured.distance, measured.background)
    records = scores, measured.distance, row_lengths(rows.features), measured.nearest
    whole_rows = Sample(CALIBRATION_ROWS, usable.total)
    whole_rows.add(rows.numbers, rows.features, scores)
    sightings = detector.provenance.sightings(rows.features)
    return (rows.numbers, measured.moved, *records), whole_rows, dropped, sightings
