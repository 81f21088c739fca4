"""Scoring rows a chunk at a time."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from mahalcli.arrays import Array, block_rows
from mahalcli.engines.base import Pass
from mahalcli.inputs.dataset import Chunk
from mahalcli.inputs.source import Role
from mahalcli.model.detector import Detector
from mahalcli.model.scorer import Measured
from mahalcli.model.scores import RowArrays, Scores, finite_features, to_verdicts

WRONG_CELL = 2  # times the penalty for a gap or a value that training never had
R = TypeVar("R", bound=RowArrays)


def scoring_pass(detector: Detector, description: str, per_class: bool = False) -> Pass:
    classes, width = detector.means.shape  # a table's rows are wider once they are encoded
    # Per-class scores wait in a queue to be written, so their chunks are smaller.
    rows = block_rows(width, classes * (4 if per_class else 1))
    if width <= 128 and classes <= 32 and not (per_class or detector.table):
        rows *= 2  # so little work for each row leaves the threads waiting for the GIL
    return Pass(description, rows, output_width=classes if per_class else 1)


def with_side(rows: R, chunk: Chunk) -> R:
    """Gives some of a chunk's rows their ids and kept columns."""
    places, ids = rows.row - chunk.start, chunk.others.get(Role.IDS)
    kept = {name: values[places] for name, values in chunk.kept.items()}
    return replace(rows, id=None if ids is None else ids[places].astype(object), kept=kept)


def score_chunk(
    detector: Detector,
    chunk: Chunk,
    alpha: float,
    per_class: bool = False,
    measure: Callable[[Array, float, bool], Measured] | None = None,
) -> Scores:
    """Scores a chunk. `measure` replaces the detector's own for rows that may be in its fit."""
    features, invalid = finite_features(chunk.features, detector.settings.table)
    measured = measure(features, chunk.epsilon, per_class) if measure else None
    measured = measured or detector.measure(features, chunk.epsilon, per_class)
    if not detector.table:
        chunk.refuse_misfits()
    elif wrong := detector.encoding.cell_rules.wrong_cells(chunk.columns, chunk.misfits):
        rows, weights = zip(*((cell.row, cell.confidence) for cell in wrong), strict=True)
        counts = np.bincount(rows, weights, len(features))
        measured = measured.adjusted(-WRONG_CELL * detector.table.penalty * counts)
    return to_verdicts(detector, measured, invalid, alpha, chunk.start)
