"""What runs on a Dask worker: the local engine, on one part of the data at a time."""

import os
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from typing import Any

from mahalcli.engines.base import A, Pass, T
from mahalcli.engines.threads import BlasLimit, Threads
from mahalcli.errors import MahalError, hold_warnings
from mahalcli.inputs.dataset import Chunk, Dataset
from mahalcli.inputs.location import is_url, stamp


class Job:
    """A task whose result is itself: a function, with the model inside it.

    Dask sends that to each worker once, as it is needed, and makes it again if it is lost.
    Scattered data would be lost with its workers, and a plugin waits for every one of them.
    """

    def __init__(self, function: Callable[[Dataset, Threads], Any]) -> None:
        self.function = function

    def __call__(self) -> "Job":
        return self


class Outcome:
    """A task's value, with the warnings that would otherwise stay in the worker's log."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        # Dask already runs a task per core.
        with hold_warnings() as self.warnings, BlasLimit(1).held():
            self.value = function(*arguments)


def run_job(job: Job, part: Dataset) -> Outcome:
    return Outcome(job.function, part, Threads(1))


def map_part(work: Callable[[Chunk], T], plan: Pass, part: Dataset, engine: Threads) -> list[T]:
    return list(engine.map(work, part, plan))


def fold_part(start: Callable[[], A], plan: Pass, part: Dataset, engine: Threads) -> A:
    # The result may wait long to be merged, and a copy leaves its working arrays behind.
    return deepcopy(engine.fold(start, part, plan).value)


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
    """Gives each file's size, or None for one that cannot be read from here."""

    def size(path: str) -> int | None:
        with suppress(MahalError):
            if (is_url(path) or os.access(path, os.R_OK)) and (found := stamp(path)):
                return int(found[0])
        return None

    return list(map(size, paths))
