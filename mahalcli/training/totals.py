"""Labelled training rows: opening them, leaving some out, and adding them up."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mahalcli.arrays import Array, block_rows, finite_rows
from mahalcli.engines.base import Engine, Held, Pass
from mahalcli.errors import MahalError, counted, warn
from mahalcli.gaussian.moments import Moments
from mahalcli.inputs.dataset import Chunk, Data, Dataset, open_dataset
from mahalcli.inputs.labels import LEFT_OUT, Label, Labelling, find_classes, one_class, survey
from mahalcli.inputs.source import Request
from mahalcli.model.settings import Settings
from mahalcli.stats.sampling import Sample


class Rows(NamedTuple):
    numbers: Array  # across all inputs
    features: Array  # as they were stored
    labels: Array  # class indices

    def select(self, which: Array | slice) -> "Rows":
        return Rows(self.numbers[which], self.features[which], self.labels[which])


@dataclass(frozen=True)
class Usable:
    """Picks the rows of a chunk that take part in training."""

    labelling: Labelling
    drop_invalid: bool

    def __call__(self, chunk: Chunk) -> tuple[Rows, int]:
        """The rows, and how many were dropped for NaN or infinity."""
        labels = self.labelling.of(chunk)
        labelled, finite = labels != LEFT_OUT, finite_rows(chunk.features)
        invalid = np.flatnonzero(labelled & ~finite)
        if invalid.size and not self.drop_invalid:
            raise MahalError(
                f"{chunk.name}: row {chunk.offset + invalid[0]} holds NaN or infinity.",
                "Fix it, or leave such rows out with --drop-invalid.",
            )
        rows = Rows(chunk.start + np.arange(len(labels)), chunk.features, labels)
        kept = labelled & finite
        return rows if kept.all() else rows.select(kept), len(invalid)


class Totals:
    """The moments of all usable rows, and a sample of them."""

    def __init__(self, usable: Usable, dim: int, settings: Settings, sample: int | None) -> None:
        self._usable, self._settings = usable, settings
        self.moments = Moments.empty(len(usable.labelling.classes), dim)
        self.sample = Sample(sample, None if usable.drop_invalid else usable.labelling.rows)
        self.dropped = 0

    def add(self, chunk: Chunk) -> None:
        rows, dropped = self._usable(chunk)
        self.dropped += dropped
        self.add_rows(rows)

    def add_rows(self, rows: Rows) -> None:
        self.moments.add(self._settings.prepare(rows.features), rows.labels)
        self.sample.add(*rows)

    def merge(self, other: "Totals") -> None:
        self.moments.merge(other.moments)
        self.sample.merge(other.sample)
        self.dropped += other.dropped

    def summary(self, name: str) -> "Summary":
        """Without the classes that turned out to have no rows."""
        if self.dropped:
            warn(f"{name}: dropped {counted(self.dropped, 'row')} with NaN or infinity.")
        if not self.moments.rows:
            raise no_rows(name)
        check_finite(name, self.moments)
        present = np.flatnonzero(self.moments.counts)
        numbers, features, labels = self.sample.columns()
        sample = Rows(numbers, features, np.searchsorted(present, labels))
        classes = self._usable.labelling.classes[present]
        return Summary(name, classes, self.moments.of_classes(present), sample)


class Summary(NamedTuple):
    name: str
    classes: Array
    moments: Moments
    sample: Rows


def no_rows(name: str) -> MahalError:
    return MahalError(f"{name}: has no rows to use.", "Check the export, and what was left out.")


def check_finite(name: str, moments: Moments) -> None:
    with np.errstate(over="ignore"):
        if not (moments.finite and np.isfinite(np.trace(moments.scatter))):
            raise MahalError(
                f"{name}: the values are so large that their covariance overflows.",
                "Look for corrupt values, or rescale the features, such as with --normalize.",
            )


@dataclass(frozen=True)
class Training:
    data: Dataset
    usable: Usable

    @property
    def classes(self) -> Array:
        return self.usable.labelling.classes

    def plan(self, description: str, copies: int = 1) -> Pass:
        """For a pass in which each thread keeps this many sets of moments."""
        dim = self.data.dim
        return Pass(description, block_rows(dim), copies * 8 * dim * (2 * dim + len(self.classes)))

    def add_up(self, engine: Engine, settings: Settings, sample: int | None) -> Held[Totals]:
        start = partial(Totals, self.usable, self.data.dim, settings, sample)
        return engine.fold(start, self.data, self.plan("Fitting"))

    def check_classes_repeat(self) -> None:
        rows = self.usable.labelling.rows
        if len(self.classes) == rows and rows > 1:
            raise MahalError(
                f"All {rows:,} labels of {self.data.name} are distinct. With one row per class "
                "the covariance has rank 0.",
                "Give class labels rather than ids, or pass --no-labels.",
            )


def open_training(
    features: Data,
    labels: Data | None,
    request: Request,
    engine: Engine,
    ignore_labels: Iterable[Label] = (),
    drop_invalid: bool = False,
    single_pass: bool = True,
) -> Training:
    """Reads the labels once, so that mistakes in them show before the features are touched."""
    ignore = [ignore_labels] if isinstance(ignore_labels, int | str) else list(ignore_labels)
    if not request.needs_labels and (labels is not None or ignore):
        raise MahalError("--no-labels was given together with labels.", "Leave one of them out.")
    data = engine.prepare(open_dataset(features, labels, request, single_pass))
    if data.rows == 0:
        raise no_rows(data.name)
    labelling = one_class(data)
    if request.needs_labels:
        labelling = find_classes(data, engine.each_shard(_survey, data), ignore, drop_invalid)
        if not labelling.rows:
            raise no_rows(data.name)
    return Training(data, Usable(labelling, drop_invalid))


def _survey(part: Dataset, engine: Engine) -> Counter[Any]:
    return survey(part.shards[0])
