"""Judging a log's latest periods, each by those before it."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import date
from functools import partial
from typing import Any

import numpy as np

from mahalcli.engines.base import Engine
from mahalcli.engines.threads import Threads
from mahalcli.errors import TooFewRows, hold_warnings, warn
from mahalcli.gate.answers import days_of
from mahalcli.gate.base import Gate
from mahalcli.gate.checks import runnable_tests
from mahalcli.gate.gathering import Gatherer
from mahalcli.gate.learning import row_history
from mahalcli.gate.outlook import Outlook
from mahalcli.gate.result import CheckResult
from mahalcli.gate.splitting import split_by_files
from mahalcli.gate.survey import surveyed
from mahalcli.gate.verdict import Verdict
from mahalcli.gaussian.distances import Gaussian
from mahalcli.model.detector import Detector
from mahalcli.model.encoding import Encoding, Facts
from mahalcli.model.history import History
from mahalcli.model.scorer import Scorer
from mahalcli.model.settings import Settings
from mahalcli.operations.batch import split_names
from mahalcli.operations.check import (
    check_ruled_columns,
    chosen_tests,
    gate_for,
    result_of,
)
from mahalcli.operations.fit import chosen_fit
from mahalcli.operations.learn import refitted, with_given
from mahalcli.operations.log_periods import WINDOWS_READ, Log
from mahalcli.stats.forecast import FEWEST_BATCHES
from mahalcli.text import shortened
from mahalcli.training.training_set import training_of

MOST_BROKEN = 0.75  # of a window's periods, that are left out of the model
REFITS = 4  # of the model, in the time that a replay takes to move on by one window
FEWEST_FOR_MODEL = 100  # rows in the window. With fewer, only the metrics judge


def replay(found: Log, options: Any, table: str = "") -> CheckResult:
    engine, options = options["engine"], options | {"columns": found.rules}
    # Each fit is quick, so progress is shown by the period and not by the pass.
    with engine.progress("Learning", 0) as advance, hold_warnings() as notes:
        gates = {}
        for number, gate in _Replay(
            found, options, Threads(getattr(engine, "threads", None))
        ).gates():
            gates[number] = gate
            advance(found.staged.rows(number))
    without_file_names = (note.partition(": ")[2] or note for note in notes)
    for note in dict.fromkeys(without_file_names):
        warn(note)
    # The last period with rows stands in only where none was due since.
    if len(gates) > 1 and min(gates) < found.unfinished - found.last:
        del gates[min(gates)]
    data, last = found.staged.dataset(gates), gates[max(gates)]
    # What is wrong with the past is told once, with the last period.
    gates[max(gates)] = last = replace(last, reviews_past=True)
    check_ruled_columns(last, data)
    tests = chosen_tests(last, split_names(options.get("skip", ())))
    runnable = [runnable_tests(gate)[0] for gate in gates.values()]
    tests = [test for test in tests if all(test in own for own in runnable)]
    keep = split_names(options.get("keep", ()))
    gatherer = Gatherer(list(gates.values()), tests, split_by_files(data, False), keep)
    result = result_of(Verdict(gatherer, data, engine).run(), found.by, data, None)
    return replace(
        result, evidence=result.evidence._replace(name=shortened(table, 80) or found.name)
    )


class _Replay:
    """The metrics of every period are gathered once. A model serves several periods."""

    def __init__(self, log: Log, options: Any, engine: Engine) -> None:
        self._log, self._options, self._engine, self._judged = log, options, engine, log.judged()
        self._numbers = [n for n in log.rows if log.staged.rows(n)]
        data = log.staged.dataset(self._numbers)
        scorer = Scorer(Settings(), np.array([0]), Gaussian(np.empty((1, 0)), np.empty((0, 0))))
        self._no_model = with_given(
            Detector(scorer, Encoding(schema=data.schema, encoder=data.encoder)), options
        )
        self._survey = surveyed(Gate(self._no_model), data, split_by_files(data, False), engine)
        self._history = self._survey.history(log.by, list(range(len(self._numbers))))

    def _places(self, numbers: list[int]) -> list[int]:
        return [int(place) for place in np.searchsorted(self._numbers, numbers)]

    def gates(self) -> Iterator[tuple[int, Gate]]:
        """Yields the gate of each period that has rows, or should have had some."""
        log, fitted_at, model, of_rows = self._log, -np.inf, self._no_model, None
        for number in self._judged:
            window = log.before(number)
            history = self._history.select(self._places(log.before(number, WINDOWS_READ)))
            gate = self._gate(self._no_model, history, window, number)
            assert gate.outlook
            longest_pause = np.diff([n for n in log.rows if n < number]).max()
            is_overdue = number - window[-1] > 3 * longest_pause
            if not (
                log.staged.rows(number) or is_overdue or gate.outlook.expects(log.name_of(number))
            ):
                continue
            if log.staged.rows(number) and number - fitted_at >= log.window / REFITS:
                sound = self._sound(gate.outlook, window)
                (model, of_rows), fitted_at, first = self._fitted(sound), number, sound[0]
            if model is not self._no_model:
                history = history.with_series(of_rows) if of_rows else history
                days = days_of(log.name_of(first))
                gate = self._gate(model, history, window, number)
                gate = replace(gate, fitted_from=days[0] if days else date.min)
            yield number, gate

    def _gate(self, model: Detector, history: History, window: list[int], number: int) -> Gate:
        log, facts = self._log, model.encoding.facts or Facts(0)
        seen = self._survey.seen(
            range(self._places(window[-1:])[0] + 1)[-int(WINDOWS_READ * log.window) :]
        )
        model = replace(model.with_encoding(facts=replace(facts, seen=seen)), history=history)
        past = {log.name_of(n): rows for n, rows in log.rows.items() if n < number}
        gate = gate_for(model, self._options)
        return replace(
            gate, window=log.window, past_rows=past, lost_rows=log.lost_rows, orphans=log.orphans
        )

    def _sound(self, outlook: Outlook, window: list[int]) -> list[int]:
        """The periods to fit on: without those whose values stood out, the worst first."""
        odd = [name for name, what in outlook.standing_out().items() if what != ["rows"]]
        odd = [name for name in odd if name in map(self._log.name_of, window)]
        odd = odd[: min(int(MOST_BROKEN * len(window)), len(window) - FEWEST_BATCHES)]
        return [number for number in window if self._log.name_of(number) not in odd]

    def _fitted(self, numbers: list[int]) -> tuple[Detector, History | None]:
        data, options = self._log.staged.dataset(numbers), self._options
        if not data.dim or (data.rows or 0) < FEWEST_FOR_MODEL:
            return self._no_model, None
        ignored = options.get("ignore_labels", ())
        training = training_of(
            data, False, self._engine, ignored, options.get("drop_invalid", True)
        )
        try:
            model = with_given(
                chosen_fit(training, {"auto": True} | options, self._engine), options
            )
        except TooFewRows:
            return self._no_model, None
        split, refit = split_by_files(data, False), partial(refitted, model, training)
        counts = {}
        if len(model.classes) > 1 and training.has_labels and not ignored:
            counts["labels"] = np.append(np.asarray(training.usable.labelling.counts), 0)
        survey = replace(self._survey, counts=counts)
        facts = survey.facts(model.encoding.facts or Facts(0), self._places(numbers))
        # The survey's fingerprint is of all periods, and not of the rows of this fit.
        model = model.with_encoding(facts=replace(facts, learnt=facts.learnt | {"repeated": 0}))
        past = list(range(len(numbers)))
        return model, row_history(model, data, training.usable, split, past, self._engine, refit)
