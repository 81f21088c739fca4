"""Fails where a batch is empty, or far from the size of its like."""

from functools import partial
from math import log, sqrt

import numpy as np

from mahalcli.arrays import Array
from mahalcli.errors import counted
from mahalcli.gate.base import Batch, Counts, Gate, GateTest, Measurement, Statistic, fault
from mahalcli.gate.figures import Axis
from mahalcli.model.history import BATCH_SIZE

HARMLESS_RATIOS = 0.75, 1.5  # to the usual rows, however steady past batches were
WIDEST_RATIO = 4  # however unsteady they were, unless one of them lay further out
DEVIATIONS = 3.5  # of a Poisson count, on top of that
PART_RATIO = 3  # between a part of a period and its share of the usual rows


def _from_logarithm(values: Array) -> Array:
    rows: Array = np.exp(np.abs(values))
    return rows


AXIS = Axis("Rows", "{:,.0f}".format, _from_logarithm)


class Rows(GateTest):
    name, title, topic, rank = "rows", "not empty", "Number of rows", 140

    def measure(self, gate: Gate, counts: Counts, batch: Batch) -> Measurement:
        has = f"The batch has {counted(batch.rows, 'valid row' if gate.max_invalid else 'row')}"
        if batch.rows < (least := 1 if gate.min_rows is None else gate.min_rows):
            is_empty = not (batch.rows or gate.max_invalid)
            clause = "The batch is empty" if is_empty else f"{has}, but needs {least:,}"
            return Measurement([fault("rows: least", clause)], "")
        history = gate.detector.history
        if not ((history or gate.is_learning) and batch.rows and batch.coverage):
            return Measurement([], f"{has}.")
        usual_rows = history.usual_rows if history else batch.rows
        size, hint = log(batch.rows / batch.coverage), ""
        if history and batch.rows > 3 * usual_rows:
            hint = f". The model learnt from batches of --by {history.by}"
        noise = (DEVIATIONS + log(gate.batches) / 4) / sqrt(usual_rows * batch.coverage)
        noise += log(PART_RATIO) if batch.coverage < 1 else 0
        size_of = partial(Statistic, axis=AXIS, is_signed=True, widest=log(WIDEST_RATIO))
        least_ratio, most_ratio = HARMLESS_RATIOS
        fewer = size_of(
            f"{BATCH_SIZE} fewer", -size, noise - log(least_ratio), lambda _, usual: has + usual
        )
        more = size_of(
            f"{BATCH_SIZE} more", size, noise + log(most_ratio), lambda _, usual: has + usual + hint
        )
        # --min-rows replaces the lower limit.
        return Measurement([fewer, more] if gate.min_rows is None else [more], f"{has}.")


TEST = Rows()
