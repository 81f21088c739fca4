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
from mahalcli.model.calibration import FEWEST_ROWS, from_rows
from mahalcli.model.detector import Detector
from mahalcli.model.scores import for_scoring, scoring_pass
from mahalcli.stats.sampling import Sample
from mahalcli.training.totals import Usable

MOST_ROWS = 100_000


def calibrate(
    detector: Detector,
    features: Data,
    *,
    drop_invalid: bool = False,
    features_key: str | None = None,
    engine: Engine | None = None,
) -> Detector:
    """A new detector with the same scores, whose p-values come from these rows."""
    engine = engine or Threads()
    data = engine.prepare(detector.open(features, features_key))
    work = partial(_measure, for_scoring(detector), Usable(one_class(data), drop_invalid))
    sample, rows, dropped = Sample(MOST_ROWS), 0, 0
    for columns, invalid in engine.map(work, data, scoring_pass(detector, "Calibrating")):
        sample.add(*columns)
        rows, dropped = rows + len(columns[0]), dropped + invalid
    if dropped:
        warn(f"{data.name}: dropped {counted(dropped, 'row')} with NaN or infinity.")
    if rows < FEWEST_ROWS:
        raise MahalError(
            f"{data.name}: {counted(rows, 'row')} is too few to calibrate on.",
            f"Give at least {FEWEST_ROWS}, and preferably a thousand or more.",
        )
    _, scores, distances, lengths, moved = sample.columns()
    if detector.calibration:
        flagged = float(np.mean(detector.calibration.p_values(scores) <= 0.05))
        if flagged > 0.5:
            warn(
                f"{data.name}: the old calibration flags {flagged:.0%} of these rows. From now on "
                "they count as normal, so make sure that they are in-distribution."
            )
    return replace(detector, calibration=from_rows(scores, distances, lengths, moved, "held-out"))


def _measure(detector: Detector, usable: Usable, chunk: Chunk) -> tuple[tuple[Array, ...], int]:
    rows, dropped = usable(chunk)
    measured = detector.measure(rows.features, chunk.epsilon)
    scores = detector.to_scores(measured.distance, measured.background)
    lengths = row_lengths(rows.features)
    return (rows.numbers, scores, measured.distance, lengths, measured.moved), dropped
