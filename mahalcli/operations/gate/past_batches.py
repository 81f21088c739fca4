"""Learning from past batches how much each statistic of each test varies between normal ones."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from mahalcli.arrays import Array
from mahalcli.engines.base import Engine
from mahalcli.errors import TooFewRows, hold_warnings, warn
from mahalcli.inputs.dataset import Dataset, count_rows
from mahalcli.model.calibration import DEFAULT_ALPHA, DEFAULT_TOLERANCE
from mahalcli.model.detector import Detector
from mahalcli.model.history import History
from mahalcli.operations.gate.base import Gate, Statistic
from mahalcli.operations.gate.gathering import TESTS, ChunkTally, Gatherer
from mahalcli.operations.gate.splitting import NO_VALUE, split_rows
from mahalcli.stats.usual_range import FEWEST_BATCHES
from mahalcli.training.totals import LeaveOut

# Neighbouring batches resemble each other, and future ones will have no neighbours in the model.
# So each fold is a stretch of them.
FOLDS = 4


def learn_history(
    detector: Detector,
    data: Dataset,
    by: str,
    engine: Engine,
    refit: Callable[[LeaveOut], Detector],
) -> History | None:
    """Measure each batch against a model that never saw it. None where there are too few.

    `refit` gives a calibrated detector without the rows of a chunk that its argument marks.
    """
    split = split_rows(data, by, engine)
    if None in split.rows:  # of files whose headers do not give a length
        split = replace(split, rows=[count_rows(shard.features) for shard in data.shards])
    past = np.flatnonzero(
        [
            bool(rows) and name != NO_VALUE
            for name, rows in zip(split.names, split.rows, strict=True)
        ]
    )
    if len(past) < FEWEST_BATCHES or detector.calibration is None:
        few = f"too few batches ({len(past)})" if len(past) < FEWEST_BATCHES else "too few rows"
        warn(
            f"--by {by} gives {few} to learn from, so the gate's limits assume independent rows. "
            f"It takes {FEWEST_BATCHES} batches, and a few dozen are better."
        )
        return None
    rows = np.array(split.rows)[past]
    empty = History(by, tuple(split.names[i] for i in past), rows, detector.column_names, {}, {})
    values: dict[str, Array] = {}
    chance: dict[str, Array] = {}

    def record(batch: int, statistic: Statistic) -> None:
        for table, figures in ((values, statistic.values), (chance, statistic.chance)):
            if statistic.name not in table:
                table[statistic.name] = np.full((len(past), np.size(statistic.values)), np.nan)
            table[statistic.name][past.searchsorted(batch)] = figures

    for fold in np.array_split(past, FOLDS):
        try:
            with hold_warnings():  # the fit on all the rows has given them
                model = replace(refit(partial(split.holds, fold)), history=None)
        except TooFewRows:
            continue
        if model.calibration is None:
            continue
        gate = Gate(model, DEFAULT_ALPHA, DEFAULT_TOLERANCE, max_invalid=1.0, is_learning=True)
        gate = replace(gate, usual_rows=empty.usual_rows)
        tests = [test for test in TESTS if test.applies(gate)]
        hidden = (split.key.column,) if split.key else ()
        for found in Gatherer(gate, tests, split, hidden).tallies(data, engine, fold):
            if not isinstance(found, ChunkTally):
                batch, tally = found
                for test in tally.tests.values():
                    for statistic in test.measure(gate).statistics:
                        if statistic.axis and not statistic.is_fixed:
                            record(batch, statistic)
    if not values:
        warn(f"--by {by} leaves too few rows to judge a batch by the others, and learnt nothing.")
        return None
    return replace(empty, values=values, chance=chance)
