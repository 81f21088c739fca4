"""What runs on a Dask worker: the local engine, on one part of the data at a time."""

import os
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import Any

from distributed import WorkerPlugin, get_worker
from threadpoolctl import threadpool_limits

from mahalcli.engines.base import A, Pass, T
from mahalcli.engines.threads import Threads
from mahalcli.errors import hold_warnings
from mahalcli.inputs.dataset import Chunk, Dataset


class Job(WorkerPlugin):
    """Carries a function, and the model inside it, to each worker once.

    Scattered data would be lost with the workers that hold it. A plugin also reaches workers
    that join or restart later.
    """

    def __init__(self, function: Callable[[Dataset, Threads], Any]) -> None:
        self.function = function

    def setup(self, worker: Any) -> None:
        threadpool_limits(1, "blas")  # Dask already runs a task per core


class Outcome:
    """A task's value, with the warnings that would otherwise stay in the worker's log."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        with hold_warnings() as self.warnings:
            self.value = function(*arguments)


def run_job(name: str, part: Dataset) -> Outcome:
    job = get_worker().plugins[name]
    assert isinstance(job, Job)
    return Outcome(job.function, part, Threads(1))


def map_part(work: Callable[[Chunk], T], plan: Pass, part: Dataset, engine: Threads) -> list[T]:
    return list(engine.map(work, part, plan))


def fold_part(start: Callable[[], A], plan: Pass, part: Dataset, engine: Threads) -> A:
    return engine.fold(start, part, plan).value


def merge_outcomes(*outcomes: Outcome) -> Outcome:
    # Into a copy: Dask may run this again on the same inputs after losing a worker.
    merged = deepcopy(outcomes[0])
    for outcome in outcomes[1:]:
        merged.value.merge(outcome.value)
        merged.warnings += outcome.warnings
    return merged


def apply_to_outcome(function: Callable[[Any], Any], outcome: Outcome) -> Outcome:
    applied = Outcome(function, outcome.value)
    applied.warnings = outcome.warnings + applied.warnings
    return applied


def file_sizes(paths: list[str]) -> list[int | None]:
    """None for a file that cannot be read from here."""
    return [Path(path).stat().st_size if os.access(path, os.R_OK) else None for path in paths]
