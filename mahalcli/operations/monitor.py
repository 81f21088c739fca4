"""Monitor: `fit` on a window of past periods, and `check` of the one after it. Nothing is saved."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from datetime import datetime
from typing import Any, Unpack

import numpy as np

from mahalcli.engines.base import Engine
from mahalcli.engines.threads import Threads
from mahalcli.errors import MahalError, counted, hold_warnings, warn
from mahalcli.gate.base import Gate
from mahalcli.gate.gathering import Gatherer
from mahalcli.gate.learning import (
    Past,
    history_of,
    learning_gate,
    measured,
    runnable_tests,
    with_facts,
)
from mahalcli.gate.limits import limits_of
from mahalcli.gate.result import CheckResult
from mahalcli.gate.splitting import split_by_files
from mahalcli.gate.verdict import Verdict
from mahalcli.inputs.dataset import Data, Dataset
from mahalcli.inputs.labels import find_classes, one_class, survey
from mahalcli.model.detector import Detector
from mahalcli.operations.batch import check_keywords, split_names
from mahalcli.operations.check import (
    Judging,
    check_ruled_columns,
    chosen_tests,
    gate_for,
    result_of,
)
from mahalcli.operations.fit import Learning, chosen_fit
from mahalcli.operations.learn import past_batches
from mahalcli.operations.log_periods import Log, read_log
from mahalcli.stats.usual_range import FEWEST_BATCHES
from mahalcli.training.totals import Usable
from mahalcli.training.training_set import Training

MOST_BROKEN = 0.25  # of a window's periods, that are left out of the fit
RELEARNINGS = 4  # of the limits, in the time that a replay takes to move on by one window


class MonitorOptions(Judging, Learning, total=False):
    window: int | None
    last: int
    now: str | datetime | None


def monitor(log: Data, **options: Unpack[MonitorOptions]) -> CheckResult:
    """Judge each of the `last` whole periods against those before it, as `mahal monitor` does."""
    engine = options.get("engine") or Threads()
    check_keywords(options, MonitorOptions)
    with nullcontext():
        found = read_log(log, options, engine)
        # Each fit is quick, so progress is shown by the period and not by the pass.
        quiet = Threads(getattr(engine, "threads", None))
        with engine.progress("Learning", 0) as advance, hold_warnings() as notes:
            gates = {}
            for number, gate in _gates(found, options, quiet):
                gates[number] = gate
                advance(found.staged.rows(number))
        for note in dict.fromkeys(note.partition(": ")[2] or note for note in notes):
            warn(note)
        # The last period with rows stands in only where none was due since.
        if len(gates) > 1 and min(gates) < found.unfinished - found.last:
            del gates[min(gates)]
        data, last = found.staged.dataset(list(gates)), gates[max(gates)]
        check_ruled_columns(last, data)
        tests = chosen_tests(last, split_names(options.get("skip", ())))
        tests = [test for test in tests if all(test.applies(gate) for gate in gates.values())]
        keep = split_names(options.get("keep", ()))
        gatherer = Gatherer(list(gates.values()), tests, split_by_files(data, False), keep)
        return result_of(Verdict(gatherer, data, engine).reach(), found.by, data, None)


def _gates(log: Log, options: Any, engine: Engine) -> Iterator[tuple[int, Gate]]:
    """For each period to judge, a model of its window."""
    past: dict[int, Past] = {}
    gate, learnt_at = None, -np.inf
    for number in log.judged():
        window = log.before(number)
        if gate is None or log.staged.rows(number) or window[-1] not in past:
            if number - learnt_at >= log.window / RELEARNINGS:
                past, learnt_at = _learnt(log, window, options, engine), number
            elif gate and window[-1] not in past:
                past[window[-1]] = _measured(log, window[-1], gate.detector, engine)
            gate = _gate(log, [past[n] for n in window if n in past], window, options, engine)
        assert gate.detector.history
        if (
            log.staged.rows(number)
            or gate.detector.history.expects(log.name_of(number))
            or number - window[-1] > 2 * np.diff(window).max()
        ):
            yield number, gate


def _training(data: Dataset, options: Any) -> Training:
    labelling, drop_invalid = one_class(data), options.get("drop_invalid", True)
    if all(shard.labels for shard in data.shards):
        surveys = [survey(shard) for shard in data.shards]
        labelling = find_classes(data, surveys, options.get("ignore_labels", ()), drop_invalid=True)
    return Training(data, Usable(labelling, drop_invalid))


def _model(log: Log, periods: list[int], options: Any, engine: Engine) -> Detector:
    if log.model is None or log.model[0] != periods:
        training = _training(log.staged.dataset(periods), options)
        detector = chosen_fit(training, {"auto": True} | options, engine)
        log.model = periods, with_facts(detector, training.data, engine)
    return log.model[1]


def _learnt(log: Log, window: list[int], options: Any, engine: Engine) -> dict[int, Past]:
    detector = _model(log, window, options, engine)
    training = _training(log.staged.dataset(window), options)
    past = past_batches(detector, training, split_by_files(training.data, False), log.by, engine)
    if len(past) < FEWEST_BATCHES:
        raise MahalError(
            f"{log.name}: the {counted(len(window), log.period)} up to {log.name_of(window[-1])} "
            "have too few rows to learn from.",
            "Split by a longer period with --by, or raise --window.",
        )
    numbers = {log.name_of(number): number for number in window}
    return {numbers[each.history.names[0]]: each for each in past}


def _measured(log: Log, number: int, detector: Detector, engine: Engine) -> Past:
    """A period that was judged has been measured against a model that never saw it."""
    gate, data = learning_gate(detector), log.staged.dataset([number])
    gatherer = Gatherer([gate], runnable_tests(gate)[0], split_by_files(data, False))
    return next(measured(gatherer, log.by, data, engine, np.array([0])))


def _gate(log: Log, past: list[Past], window: list[int], options: Any, engine: Engine) -> Gate:
    """A period that fails by the limits of the others is left out of the fit.

    A run of broken ones would widen those limits. So the latest are judged by the earlier ones
    alone, and also stay out of the limits, until they are too many to count as the latest.
    """
    assert log.model
    earlier = past[: max(len(past) - int(MOST_BROKEN * len(window)), FEWEST_BATCHES)]
    judge = Gate(replace(log.model[1], history=history_of(earlier)))
    excess = {each.history.names[0]: _excess(judge, each) for each in past}
    ranked = sorted(filter(excess.get, excess), key=lambda name: -excess[name])
    sound = [n for n in window if log.name_of(n) not in ranked[: int(MOST_BROKEN * len(window))]]
    later = [each for each in past[len(earlier) :] if not excess[each.history.names[0]]]
    history = history_of(earlier + later)
    # A period that failed must still be known again, and its weekday still has rows.
    history = replace(history, set_aside=history_of(past).deliveries)
    return gate_for(replace(_model(log, sound, options, engine), history=history), options)


def _excess(gate: Gate, past: Past) -> int:
    """How many of its statistics fail. A small period's rows are as good as any."""
    name, rows = past.history.names[0], int(past.history.rows[0])
    some = (s for s in past.statistics if s.axis and not s.name.startswith("rows"))
    return sum(int(np.sum(s.values > limits_of(gate, s, name, rows).failure)) for s in some)
