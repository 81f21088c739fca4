"""Adding up labelled rows: their moments, and a sample of them."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mahalcli.arrays import Array, finite_rows
from mahalcli.errors import MahalError, counted, warn
from mahalcli.gaussian.moments import Moments, Workspace
from mahalcli.inputs.dataset import Chunk
from mahalcli.inputs.labels import LEFT_OUT, Labelling
from mahalcli.inputs.source import Misfit
from mahalcli.model.provenance import Provenance
from mahalcli.model.settings import Settings
from mahalcli.stats.column_counts import ColumnCounts
from mahalcli.stats.sampling import Rows, Sample, sampling_priority

FEWEST_TO_ADD = 1024
RARE_CLASS_ROWS = 50

LeaveOut = Callable[[Chunk], Array]  # marks the rows of a chunk that are held out


class InvalidRow(MahalError):
    """A training row holds NaN or infinity."""


@dataclass(frozen=True)
class Usable:
    """Picks the rows of a chunk that take part in training."""

    labelling: Labelling
    drop_invalid: bool
    keeps_gaps: bool = False  # whether NaN is a missing value, as in a table
    leave_out: LeaveOut | None = None

    def __call__(self, chunk: Chunk) -> tuple[Rows, int]:
        """The rows, and how many were dropped for NaN or infinity."""
        if not self.keeps_gaps:
            chunk.refuse_misfits()
        labels = self.labelling.of(chunk)
        labelled, finite = labels != LEFT_OUT, finite_rows(chunk.features, self.keeps_gaps)
        if self.leave_out:
            labelled &= ~self.leave_out(chunk)
        invalid = np.flatnonzero(labelled & ~finite)
        if invalid.size and not self.drop_invalid:
            what = "infinity" if self.keeps_gaps else "NaN or infinity"
            raise InvalidRow(
                f"{chunk.where(invalid[0])} holds {what}.",
                "Fix it, or leave such rows out with --drop-invalid.",
            )
        rows = Rows(chunk.numbers, chunk.features, labels)
        kept = labelled & finite
        return rows if kept.all() else rows.select(kept), len(invalid)

    @property
    def total(self) -> int | None:
        return None if self.drop_invalid or self.leave_out else self.labelling.rows


class Drawn:
    """A sample of the usable rows, or all of them if `size` is None.

    With `keeps_rare`, even a rare class has some.
    """

    def __init__(self, usable: Usable, size: int | None, keeps_rare: bool = True) -> None:
        self._usable, self._size = usable, size
        self._sample, self._rare = Sample(size, usable.total), Sample(size)
        self._counts = usable.labelling.counts if keeps_rare else None
        self.seen = 0

    def add(self, chunk: Chunk) -> None:
        self.add_rows(self._usable(chunk)[0])

    def add_rows(self, rows: Rows) -> None:
        self.seen += len(rows.numbers)
        self._sample.add(*rows)
        if (counts := self._counts) is not None and self._size and counts.sum() > self._size:
            each = min(RARE_CLASS_ROWS, self._size / len(counts))
            self._rare.add(
                *rows.select(sampling_priority(rows.numbers) * counts[rows.labels] < each)
            )

    def merge(self, other: "Drawn") -> None:
        self.seen += other.seen
        self._sample.merge(other._sample)
        self._rare.merge(other._rare)

    def rows(self, name: str) -> Rows:
        if not self.seen:
            raise no_rows(name)
        common, rare = self._sample.columns(), self._rare.columns()
        if not rare:
            return Rows(*common)
        rows = Rows.join([Rows(*common), Rows(*rare)])
        return rows.select(np.unique(rows.numbers, return_index=True)[1])


def to_store(rows: Rows, size: int, settings: Settings) -> Array | slice:
    """Picks the rows to store. With neighbours each class gets some, or it would look new."""
    return rows.sampled(size, RARE_CLASS_ROWS if settings.neighbours else 0)


class Totals:
    """The moments of all usable rows, a sample of them, and a table's counts of gaps and values."""

    def __init__(
        self,
        usable: Usable,
        dim: int,
        settings: Settings,
        sample: int | None,
        column_counts: ColumnCounts | None = None,
    ) -> None:
        self._column_counts = column_counts
        self._usable, self._settings = usable, settings
        self._moments = Moments.empty(len(usable.labelling.classes), dim)
        self.sample = Drawn(usable, sample, bool(settings.neighbours))
        self.dropped = 0
        self.misfits: list[tuple[int, str, Misfit]] = []  # the first of each chunk
        self.shard_rows: Counter[int] = Counter()
        self._waiting: list[Rows] = []
        self._waiting_rows = 0
        self._space = Workspace()

    def add(self, chunk: Chunk) -> None:
        rows, dropped = self._usable(chunk)
        self.dropped += dropped
        shards = chunk.shard_of_rows[rows.numbers - chunk.start] if len(chunk.files) > 1 else None
        self.shard_rows.update(
            {chunk.shard: len(rows.labels)} if shards is None else shards.tolist()
        )
        self.misfits += [(chunk.start + m.row, chunk.where(m.row), m) for m in chunk.misfits[:1]]
        if self._column_counts:
            self._column_counts = self._column_counts.with_cells(rows.features, chunk.texts)
        self._wait(rows)

    def _wait(self, rows: Rows) -> None:
        """Each addition touches the whole scatter, so small shards wait for each other."""
        self._waiting.append(rows)
        self._waiting_rows += len(rows.labels)
        if self._waiting_rows >= FEWEST_TO_ADD:
            self._flush()

    def _flush(self) -> None:
        parts, self._waiting, self._waiting_rows = self._waiting, [], 0
        if parts:
            rows = Rows.join(parts)
            features = self._settings.prepare(rows.features)
            # A table's Gaussians come from its sample. These moments only give counts and a digest,
            # so gaps become 0, and arcsinh keeps huge values from overflowing.
            if self._settings.table:
                features = np.arcsinh(np.nan_to_num(features), dtype=np.float64)
            self._moments.add(features, rows.labels, self._space)
            self.sample.add_rows(rows)

    @property
    def moments(self) -> Moments:
        self._flush()
        self._space = Workspace()  # since factorising needs the memory
        return self._moments

    def merge(self, other: "Totals") -> None:
        self._space, other._space = Workspace(), Workspace()
        self._moments.merge(other._moments)
        for rows in other._waiting:
            self._wait(rows)
        self.shard_rows.update(other.shard_rows)
        self.sample.merge(other.sample)
        self.dropped += other.dropped
        self.misfits += other.misfits
        if self._column_counts and other._column_counts:
            self._column_counts += other._column_counts

    def provenance(self, files: list[str], sample: Rows) -> Provenance:
        inputs = [(name, self.shard_rows[index]) for index, name in enumerate(files)]
        return Provenance.of(self.moments, inputs, sample.features, bool(self._settings.clusters))

    def summary(self, name: str, tells_dropped: bool = True) -> "Summary":
        """Summarises the rows, without the classes that turned out to have none."""
        if self.dropped and tells_dropped:
            warn(f"{name}: dropped {counted(self.dropped, 'row')} with NaN or infinity.")
        for _, where, (_, column, text) in sorted(self.misfits)[:1]:
            warn(
                f"{where}, '{column}': '{text[:60]}' is no number, so such cells count as wrong. "
                "If it means a gap, name it with --missing."
            )
        if not self.moments.rows:
            raise no_rows(name)
        check_finite(name, self.moments)
        present = np.flatnonzero(self.moments.counts)
        numbers, features, labels = self.sample.rows(name)
        sample = Rows(numbers, features, np.searchsorted(present, labels))
        classes = self._usable.labelling.classes[present]
        return Summary(name, classes, self.moments.of_classes(present), sample, self._column_counts)


class Summary(NamedTuple):
    name: str
    classes: Array
    moments: Moments
    sample: Rows
    column_counts: ColumnCounts | None = None  # of a table

    @classmethod
    def of(cls, name: str, classes: Array, rows: Rows, prepared: Array) -> "Summary":
        """Summarises rows that are all in memory. Classes that have none of them are dropped."""
        present, labels = np.unique(rows.labels, return_inverse=True)
        moments = Moments.of(prepared, labels, len(present))
        return cls(name, classes[present], moments, rows._replace(labels=labels))


def no_rows(name: str) -> MahalError:
    return MahalError(f"{name}: has no rows to use.", "Check the export, and what was left out.")


def one_class_error(name: str, method: str) -> MahalError:
    return MahalError(
        f"--method {method} needs several classes, but {name} has one.",
        "Use --method mahalanobis, or find classes with --clusters auto.",
    )


def check_finite(name: str, moments: Moments) -> None:
    with np.errstate(over="ignore"):
        if not (moments.finite and np.isfinite(np.trace(moments.scatter))):
            raise MahalError(
                f"{name}: the values are so large that their covariance overflows.",
                "Look for corrupt values, or rescale the features, such as with --normalize.",
            )
