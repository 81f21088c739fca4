"""The local engine: one chunk per thread, each with single-threaded BLAS.

That beats threads inside BLAS, which leave the casts and reductions to one core.
"""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import cycle
from typing import Any, Generic, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from mahalcli.engines.base import A, Engine, Pass, Progress, T, no_progress
from mahalcli.engines.cgroups import cpu_limit
from mahalcli.errors import MahalError
from mahalcli.inputs.dataset import Chunk, Dataset

_lock = threading.Lock()
_users = 0
_limiter: Any = None
R = TypeVar("R")

STATE_BUDGET = 2 * 2**30  # bytes for all threads' statistics; spare cores go to BLAS


class BlasLimit:
    """Limits BLAS's threads for the whole process. The first user sets it, the last lifts it."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._controller = ThreadpoolController()  # finding the libraries takes a millisecond

    @contextmanager
    def held(self) -> Iterator[None]:
        global _users, _limiter
        with _lock:
            if not _users:
                _limiter = self._controller.limit(limits=self._threads, user_api="blas")
                self._let_go()
            _users += 1
        try:
            yield
        finally:
            with _lock:
                _users -= 1
                if not _users:
                    _limiter.restore_original_limits()
                    self._let_go()

    def _let_go(self) -> None:
        """From 3.8, threadpoolctl heeds only the thread that set a limit, until it ends a block."""
        with self._controller.limit(limits=None):
            pass


def usable_cpus() -> int:
    """The CPUs that this process may run on, within its container's quota."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cpus, cpu_limit() or cpus)


def _keep_freed_memory() -> None:
    """Have each chunk reuse the last one's buffers, rather than fault in new pages.

    glibc returns large blocks to the system until it has seen a larger one freed (up to 32 MiB;
    see M_MMAP_THRESHOLD in mallopt(3)). The block is never touched, so it costs nothing.
    """
    np.empty(31 * 2**20, np.uint8)


@dataclass(frozen=True)
class _Here(Generic[T]):
    value: T

    def apply(self, function: Callable[[T], R]) -> R:
        return function(self.value)


def _run_one(work: Callable[[Chunk], T], convert: Callable[[], Chunk]) -> T:
    return work(convert())


class Threads:
    def __init__(self, threads: int | None = None, progress: Progress = no_progress) -> None:
        if threads is not None and threads < 1:
            raise MahalError(f"Cannot run on {threads} threads.", "Give 1 or more.")
        self.threads = threads or usable_cpus()
        self.progress = progress

    def prepare(self, data: Dataset) -> Dataset:
        return data

    def map(self, work: Callable[[Chunk], T], data: Dataset, plan: Pass) -> Iterator[T]:
        return self._run([work], self._lanes(data, plan), data, plan)

    def fold(self, start: Callable[[], A], data: Dataset, plan: Pass) -> _Here[A]:
        lanes = [start() for _ in range(self._lanes(data, plan))]
        deque(self._run([lane.add for lane in lanes], 1, data, plan), maxlen=0)
        while len(lanes) > 1:
            lanes[0].merge(lanes.pop())
        return _Here(lanes[0])

    def each_shard(self, job: Callable[[Dataset, Engine], T], data: Dataset) -> list[T]:
        return [job(part, self) for part in data.by_shard()]

    def each(self, work: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Runs a few jobs side by side, where each is too small to keep several cores busy."""
        with ThreadPoolExecutor(self.threads) as pool, BlasLimit(1).held():
            return list(pool.map(work, items))

    def _lanes(self, data: Dataset, plan: Pass) -> int:
        chunks = self.threads if data.rows is None else math.ceil(data.rows / plan.chunk_rows)
        return max(1, min(self.threads, chunks, STATE_BUDGET // max(plan.state_bytes, 1)))

    def _run(
        self, works: Sequence[Callable[[Chunk], T]], threads_each: int, data: Dataset, plan: Pass
    ) -> Iterator[T]:
        """Chunks go to the works in rotation, so that a repeated fit gives the same bits."""
        lanes = len(works) * threads_each
        _keep_freed_memory()
        with ExitStack() as stack:
            advance = stack.enter_context(self.progress(plan.description, data.rows_estimate))
            if lanes == 1:
                for chunk in data.chunks(plan.chunk_rows):
                    yield works[0](chunk)
                    advance(len(chunk.features))
                return
            # Held by each chunk, not by the pass: a stream may be left waiting, or unfinished.
            limited = BlasLimit(self.threads // lanes).held
            pools = [ThreadPoolExecutor(threads_each) for _ in works]
            for pool in pools:
                stack.callback(pool.shutdown, cancel_futures=True)
            pending: deque[tuple[Future[T], int]] = deque()

            def oldest() -> T:
                future, rows = pending.popleft()
                result = future.result()
                advance(rows)
                return result

            turns = cycle(zip(pools, works, strict=True))
            chunks = data.pending_chunks(plan.chunk_rows)
            for (convert, rows), (pool, work) in zip(chunks, turns, strict=False):
                pending.append((pool.submit(limited()(_run_one), work, convert), rows))
                # Reading only this far ahead is what bounds memory.
                if len(pending) >= 2 * lanes:
                    yield oldest()
            while pending:
                yield oldest()
