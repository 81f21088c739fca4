"""The cluster engine: divides the data into parts that Dask workers read for themselves."""

import logging
import math
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

from mahalcli.arrays import blocks
from mahalcli.engines import worker
from mahalcli.engines.base import A, Engine, Pass, Progress, T, no_progress
from mahalcli.engines.threads import Threads, usable_cpus
from mahalcli.errors import MahalError, require, warn
from mahalcli.inputs.dataset import Chunk, Dataset
from mahalcli.inputs.file import display_name, is_pipe
from mahalcli.inputs.location import absolute
from mahalcli.version import __version__

if TYPE_CHECKING:  # imported on use, so that the class can be listed without the extra
    from distributed import Client, Future

R = TypeVar("R")

FIRST_WORKER_SECONDS = 10
LOST_WORKERS_SECONDS = 60
FROZEN_SECONDS = 30  # without a heartbeat, which a worker sends every few seconds at least
ANSWER_SECONDS = 5  # for a scheduler, or for a worker that is checked before the work
PART_VALUES = 2**27  # the most features that one task reads, where a file can be divided
PART_OUTPUT_VALUES = 2**22  # and the most scores that it sends back
MERGE_FAN_IN = 4


class Cluster:
    """Use as `with Cluster("tcp://host:8786") as engine`, or "local" to start one here."""

    def __init__(
        self, scheduler: str, threads: int | None = None, progress: Progress = no_progress
    ) -> None:
        require("distributed", "dask", "A cluster")
        self._heartbeats: dict[str, tuple[float, float]] = {}  # each one's last, and when it came
        self.scheduler = scheduler
        self.threads = threads
        self.progress = progress

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._client = stack.enter_context(self._connect(stack))
            self._check_workers()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _connect(self, stack: ExitStack) -> "Client":
        from distributed import Client, LocalCluster

        address: Any = self.scheduler
        if address == "local":
            cluster = LocalCluster(
                n_workers=self.threads or usable_cpus(),
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
                silence_logs=logging.CRITICAL,
            )
            address = stack.enter_context(cluster)
        try:
            return Client(address, timeout=ANSWER_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            raise MahalError(
                f"Cannot reach a Dask scheduler at {self.scheduler} ({error}).",
                "Start one with `dask scheduler` and give its tcp://HOST:PORT, or pass "
                "--scheduler local.",
            ) from error

    def _check_workers(self) -> None:
        try:
            self._client.wait_for_workers(1, timeout=FIRST_WORKER_SECONDS)
        except TimeoutError as error:
            raise self._no_workers() from error
        # A lambda travels by value, so it also runs where the package is missing.
        for address, version in self._ask_workers(lambda: __import__("mahalcli").__version__):
            if version != __version__:
                raise MahalError(
                    f"The worker {address} does not have mahalcli {__version__} ({version}).",
                    "Install the same version on every worker.",
                )

    def _no_workers(self) -> MahalError:
        return MahalError(
            f"The scheduler at {self.scheduler} has no workers.",
            f"Start some with: dask worker {self.scheduler}",
        )

    def _ask_workers(self, function: Callable[..., Any], *arguments: Any) -> list[tuple[str, Any]]:
        """Leaves out workers that die or do not answer. `Client.run` would wait for ever."""
        asked = {
            address: self._submit(partial(function, *arguments), workers=[address], priority=100)
            for address in self._client.nthreads()
        }
        self._wait_briefly(list(asked.values()), ANSWER_SECONDS)
        answers = []
        for address, future in asked.items():
            try:
                answers.append((address, future.result(ANSWER_SECONDS if future.done() else 0.01)))
            except ImportError as error:
                answers.append((address, error))
            except Exception:
                future.cancel()
        return answers

    def _wait_briefly(self, futures: list["Future[Any]"], seconds: float) -> None:
        from distributed import wait

        with suppress(TimeoutError, CancelledError), self._client.as_current():
            wait(futures, timeout=seconds)

    def prepare(self, data: Dataset) -> Dataset:
        pipes = [display_name(path) for path in data.paths if is_pipe(path) or data.is_raw]
        if pipes or not data.paths:
            raise MahalError(
                f"Workers cannot read {pipes[0] if pipes else 'an array in memory or a query'}.",
                "Save it as a file on storage that every worker has.",
            )
        paths = [absolute(path) for path in data.paths]
        sizes = worker.file_sizes(paths)
        for address, seen in self._ask_workers(worker.file_sizes, paths):
            for index, path in enumerate(paths):
                if seen[index] != sizes[index]:
                    raise MahalError(
                        f"The worker {address} cannot see {path}, or sees a different file.",
                        "Put it on storage that every worker has at the same path. For a URL, give "
                        "every worker the store's package and credentials.",
                    )
        if data.rows is not None:
            return data
        return data.with_rows(self.each_shard(lambda part, _: part.counted().rows or 0, data))

    def map(self, work: Callable[[Chunk], T], data: Dataset, plan: Pass) -> Iterator[T]:
        job = partial(worker.map_part, work, plan)
        for results in self._in_order(job, self._divide(data, plan), plan.description):
            yield from results
        data.check_unchanged()

    def each_shard(self, job: Callable[[Dataset, Engine], T], data: Dataset) -> list[T]:
        results = list(self._in_order(job, data.by_shard(), "Reading shards"))
        data.check_unchanged()
        return results

    def fold(self, start: Callable[[], A], data: Dataset, plan: Pass) -> "_Remote[A]":
        sent = self._send(partial(worker.fold_part, start, plan))
        parts = self._divide(data, plan)
        leaves = deque(self._submit(worker.run_job, sent, part) for part in parts)
        level = list(leaves)
        while len(level) > 1:
            groups = blocks(len(level), MERGE_FAN_IN)
            level = [self._submit(worker.merge_outcomes, *level[group]) for group in groups]
        with self.progress(plan.description, data.rows_estimate) as advance:
            for part in parts:
                self._wait(leaves.popleft())  # dropping the future lets its worker free it
                advance(part.rows_estimate)
        data.check_unchanged()
        return _Remote(self, level[0])

    def _divide(self, data: Dataset, plan: Pass) -> list[Dataset]:
        """Row ranges where a file allows it, and enough of them to keep every worker busy."""
        rows = min(
            math.ceil(data.rows_estimate / (4 * self._slots())),
            PART_VALUES // data.dim,
            PART_OUTPUT_VALUES // plan.output_width,
        )
        size = max(rows // plan.chunk_rows, 1) * plan.chunk_rows
        parts = []
        for part in data.by_shard():
            if not part.shards[0].features.seekable or part.rows_estimate <= size:
                parts.append(part)
                continue
            for span in blocks(part.rows_estimate, size):
                start = part.start + span.start
                parts.append(replace(part, start=start, span=(span.start, span.stop)))
        return parts

    def _slots(self) -> int:
        return max(int(sum(self._client.nthreads().values())), 1)

    def _in_order(
        self, job: Callable[[Dataset, Threads], T], parts: list[Dataset], description: str
    ) -> Iterator[T]:
        sent, ahead = self._send(job), 2 * self._slots()
        pending = deque(self._submit(worker.run_job, sent, part) for part in parts[:ahead])
        with self.progress(description, sum(part.rows_estimate for part in parts)) as advance:
            for following, part in enumerate(parts, ahead):
                if following < len(parts):
                    pending.append(self._submit(worker.run_job, sent, parts[following]))
                yield self._fetch(pending.popleft())
                advance(part.rows_estimate)

    def _send(self, job: Callable[[Dataset, Threads], Any]) -> "Future[Any]":
        with warnings.catch_warnings():  # Dask advises scattering a large model
            warnings.filterwarnings("ignore", "Sending large graph")
            return self._submit(worker.Job(job))

    def _submit(
        self, function: Callable[..., Any], *arguments: Any, **options: Any
    ) -> "Future[Any]":
        future: Future[Any] = self._client.submit(function, *arguments, pure=False, **options)
        return future

    def _wait(self, future: "Future[Any]") -> None:
        """Dask would wait for ever for workers that are gone, and minutes for a frozen one."""
        from distributed import KilledWorker

        last_worker_seen = time.monotonic()
        while not future.done():
            self._wait_briefly([future], 2)
            if future.done() or self._live_workers():
                last_worker_seen = time.monotonic()
            elif time.monotonic() - last_worker_seen > LOST_WORKERS_SECONDS:
                raise self._no_workers()
        if future.status == "error":
            error = future.exception()
            if isinstance(error, KilledWorker):
                raise MahalError(
                    "The same task killed several workers, probably by running out of memory.",
                    "Raise `dask worker --memory-limit`, or use smaller shards.",
                ) from error
            raise error
        if future.status == "cancelled":
            raise MahalError(f"Lost the scheduler at {self.scheduler}.", "Check its log.")

    def _live_workers(self) -> int:
        """Counts the workers, and raises an error for one that has frozen."""
        beats = self._client.run_on_scheduler(
            lambda dask_scheduler: {a: w.last_seen for a, w in dask_scheduler.workers.items()}
        )
        now = time.monotonic()  # the scheduler's clock may differ, so only changes are timed
        for address, beat in beats.items():
            if self._heartbeats.get(address, (None,))[0] != beat:
                self._heartbeats[address] = beat, now
            elif now - self._heartbeats[address][1] > FROZEN_SECONDS:
                raise MahalError(
                    f"The worker {address} has not answered for {FROZEN_SECONDS} s.",
                    "Restart or remove it, and run again.",
                )
        return len(beats)

    def _fetch(self, future: "Future[Any]") -> Any:
        while True:  # its worker may freeze or die before it has handed the result over
            self._wait(future)
            with suppress(TimeoutError):
                outcome = future.result(timeout=FROZEN_SECONDS)
                break
            self._live_workers()
        for message in outcome.warnings:
            warn(message)
        return outcome.value


@dataclass(frozen=True)
class _Remote(Generic[T]):
    cluster: Cluster
    future: "Future[Any]"

    def apply(self, function: Callable[[T], R]) -> R:
        applied = self.cluster._submit(partial(worker.apply_to_outcome, function), self.future)
        result: R = self.cluster._fetch(applied)
        return result
