"""What the tests of whole rows measure on past batches, each by a model that did not see it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mahalcli.arrays import block_rows
from mahalcli.engines.base import Engine, Pass
from mahalcli.engines.threads import Threads
from mahalcli.errors import MahalError, hold_warnings
from mahalcli.gate.base import Gate
from mahalcli.gate.checks import runnable_tests
from mahalcli.gate.gathering import ChunkTally, Gatherer
from mahalcli.gate.rows import SAMPLE_ROWS
from mahalcli.gate.splitting import Split
from mahalcli.gate.survey import stacked
from mahalcli.gate.verdict import batch_of
from mahalcli.inputs.dataset import Chunk, Dataset
from mahalcli.model.detector import Detector
from mahalcli.model.history import History
from mahalcli.stats.sampling import Rows, Sample
from mahalcli.training.totals import Usable

# Neighbouring batches resemble each other, and future ones will have no neighbours in the model.
# So each fold is a stretch of them.
FOLDS = 4
Refit = Callable[[Rows], Detector]


def row_history(
    detector: Detector,
    data: Dataset,
    usable: Usable,
    split: Split,
    past: list[int],
    engine: Engine,
    refit: Refit,
) -> History | None:
    """A model scores its own rows too well, so `refit` makes one without each stretch of them."""
    usable = replace(usable, drop_invalid=True, keeps_gaps=bool(detector.table))
    sample = Sample(SAMPLE_ROWS // (2 if detector.table else 1))
    work, plan = partial(_sampled, usable, split), Pass("Sampling", block_rows(data.dim))
    for some in engine.map(work, data.with_columns(), plan):
        sample.merge(some)
    *columns, batches = sample.columns()
    folds = np.array_split(past, FOLDS)
    others = [Rows(*columns).select(~np.isin(batches, fold)) for fold in folds]
    threads = engine if isinstance(engine, Threads) else Threads()
    gates, past = [_learning_gate(detector)] * len(split.names), []
    for fold, gate in zip(folds, threads.each(partial(_refitted, refit), others), strict=True):
        if gate and "baseline" in gate.abilities:
            gates = [gate if k in fold else other for k, other in enumerate(gates)]
            past += fold.tolist()
    if not past:
        return None
    tests = [t for t in runnable_tests(gates[past[0]])[0] if t.needs and not t.judges_shards]
    gatherer, found = Gatherer(gates, tests, split, profiles=False), dict[int, Any]()
    for read in gatherer.tallies(data, engine, np.array(past)):
        if not isinstance(read, ChunkTally):
            index, tally = read
            batch = batch_of(gatherer, gates[index], split.names[index], tally, data)
            each = (t.measure(gates[index], tally.counts.get(t.name, {}), batch) for t in tests)
            found[index] = {
                s.name: (s.columns, *np.broadcast_arrays(s.values, s.sampling_limit, s.columns)[:2])
                for own in each
                for s in own.statistics
                if s.axis and not s.is_fixed
            }
    names, nothing = tuple(split.names[k] for k in past), np.zeros(len(past), np.uint64)
    return History("", names, nothing, nothing, stacked([found[k] for k in past]))


def _refitted(refit: Refit, rows: Rows) -> Gate | None:
    with suppress(MahalError), hold_warnings():  # the fit on all the rows has given them
        return _learning_gate(refit(rows))
    return None


def _learning_gate(detector: Detector) -> Gate:
    return Gate(replace(detector, history=None), max_invalid=1.0, is_learning=True)


def _sampled(usable: Usable, split: Split, chunk: Chunk) -> Sample:
    rows, sample = usable(chunk)[0], Sample(SAMPLE_ROWS)
    sample.add(*rows, split.batches(chunk)[rows.numbers - chunk.start])
    return sample
