"""What the detection code asks of an engine."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, Protocol, Self, TypeVar

from mahalcli.inputs.dataset import Chunk, Dataset

# Takes a description and the expected rows (0 if unknown), and gives a function to call
# with the number of rows in each batch that is done.
Progress = Callable[[str, int], AbstractContextManager[Callable[[int], None]]]


def no_progress(description: str, rows: int) -> AbstractContextManager[Callable[[int], None]]:
    return nullcontext(lambda rows: None)


class Pass(NamedTuple):
    """One pass over the rows."""

    description: str
    chunk_rows: int
    state_bytes: int = 0  # that each thread holds throughout
    output_width: int = 1  # values that come back for each row


class Accumulator(Protocol):
    def add(self, chunk: Chunk) -> None: ...

    def merge(self, other: Self) -> None: ...


T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
A = TypeVar("A", bound=Accumulator)


class Held(Protocol[T_co]):
    """A result that stays where it was computed. On a cluster it may hold rows of features."""

    def apply(self, function: Callable[[T_co], T]) -> T: ...


class Engine(Protocol):
    """Functions given to an engine must pickle, so that a cluster can run them too."""

    progress: Progress

    def prepare(self, data: Dataset) -> Dataset:
        """Check that the engine can read the data, and learn what it needs to divide it."""

    def map(self, work: Callable[[Chunk], T], data: Dataset, plan: Pass) -> Iterator[T]:
        """Each chunk's result, in order."""

    def fold(self, start: Callable[[], A], data: Dataset, plan: Pass) -> Held[A]:
        """Every chunk added to an accumulator, and the accumulators merged."""

    def each_shard(self, job: Callable[[Dataset, "Engine"], T], data: Dataset) -> list[T]:
        """Run a job on each shard, with an engine that is local to where it runs."""
