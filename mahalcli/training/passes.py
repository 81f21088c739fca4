"""Scoring rows a chunk at a time."""

from dataclasses import replace
from typing import TypeVar

from mahalcli.arrays import block_rows
from mahalcli.engines.base import Pass
from mahalcli.inputs.dataset import Chunk
from mahalcli.inputs.source import Role
from mahalcli.model.detector import Detector
from mahalcli.model.scores import RowArrays, Scores, score_rows

R = TypeVar("R", bound=RowArrays)


def scoring_pass(detector: Detector, description: str, per_class: bool = False) -> Pass:
    classes, width = detector.means.shape  # a table's rows are wider once they are encoded
    # Per-class scores wait in a queue to be written, so their chunks are smaller.
    rows = block_rows(width, classes * (4 if per_class else 1))
    if width <= 128 and classes <= 32 and not (per_class or detector.table):
        rows *= 2  # so little work for each row leaves the threads waiting for the GIL
    return Pass(description, rows, output_width=classes if per_class else 1)


def with_side(rows: R, chunk: Chunk) -> R:
    """Some of a chunk's rows, with their ids and kept columns."""
    places, ids = rows.row - chunk.start, chunk.others.get(Role.IDS)
    kept = {name: values[places] for name, values in chunk.kept.items()}
    return replace(rows, id=None if ids is None else ids[places].astype(object), kept=kept)


def score_chunk(detector: Detector, chunk: Chunk, alpha: float, per_class: bool = False) -> Scores:
    return score_rows(detector, chunk.features, alpha, chunk.epsilon, chunk.start, per_class)
