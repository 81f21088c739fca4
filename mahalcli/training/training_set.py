"""Opening training rows, and the passes over them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import PurePath

import numpy as np

from mahalcli.arrays import Array, block_rows
from mahalcli.engines.base import Engine, Held, Pass
from mahalcli.engines.threads import Threads
from mahalcli.errors import MahalError
from mahalcli.inputs.dataset import Dataset
from mahalcli.inputs.labels import Label, Labelling, find_classes, one_class, survey
from mahalcli.inputs.source import OR_NO_LABELS
from mahalcli.model.calibration import CALIBRATION_ROWS
from mahalcli.model.settings import Settings
from mahalcli.stats.column_counts import ColumnCounts
from mahalcli.stats.families import families_of
from mahalcli.training.clusters import Clusters, automatic_count, find_clusters, sample_size
from mahalcli.training.memory import check_memory
from mahalcli.training.totals import Drawn, LeaveOut, Totals, Usable, no_rows


@dataclass(frozen=True)
class Training:
    data: Dataset
    usable: Usable

    @property
    def classes(self) -> Array:
        return self.usable.labelling.classes

    @property
    def has_labels(self) -> bool:
        return bool(self.usable.labelling.indices)

    @property
    def files(self) -> list[str]:
        """The files' names. Their directories would say more of a machine than of the data."""
        return [PurePath(name).name for name in self.data.paths[: len(self.data.shards)]]

    def draw(self, engine: Engine, size: int) -> Held[Drawn]:
        plan = Pass("Sampling", block_rows(self.data.dim))
        return engine.fold(partial(Drawn, self.usable, size), self.data, plan)

    def labelled_by(self, classes: Array, by_features: Callable[[Array], Array]) -> "Training":
        labelling = Labelling(classes, {}, self.data.rows, by_features=by_features)
        return Training(self.data, replace(self.usable, labelling=labelling))

    def with_clusters(self, engine: Engine, settings: Settings) -> "Training":
        """Makes clusters the classes, if the settings ask for them."""
        if settings.clusters is None or settings.table:  # a table is clustered once it is encoded
            return self
        drawn = self.draw(engine, sample_size(settings.clusters, self.data.dim))
        with engine.progress("Clustering", 0):
            clusters = drawn.apply(partial(_cluster, self.data.name, settings))
        return self.labelled_by(np.arange(len(clusters.centres)), clusters)

    def plan(self, description: str, copies: int = 1) -> Pass:
        """Plans a pass in which each thread keeps this many sets of moments."""
        dim = self.data.dim
        # Between these widths, the symmetric product gains a few percent from twice the rows.
        rows = block_rows(dim) * (2 if 512 < dim <= 1024 else 1)
        return Pass(description, rows, copies * 8 * dim * (2 * dim + len(self.classes)))

    def add_up(self, engine: Engine, settings: Settings, sample: int | None) -> Held[Totals]:
        usable = replace(self.usable, keeps_gaps=settings.table)
        counts = self._no_counts() if settings.table else None
        start = partial(Totals, usable, self.data.dim, settings, sample, counts)
        plan = self.plan("Fitting")
        if settings.clusters:  # finding them has taken memory that the process does not give back
            plan = plan._replace(chunk_rows=block_rows(self.data.dim))
        return engine.fold(start, self.data, plan)

    def _no_counts(self) -> ColumnCounts:
        data = self.data
        names = data.columns or tuple(map(str, range(data.dim)))
        categories = data.schema.names("category") if data.schema else ()
        return ColumnCounts.empty(names, tuple(name in categories for name in names))

    def without(self, leave_out: LeaveOut) -> "Training":
        return Training(self.data, replace(self.usable, leave_out=leave_out))

    def check_classes_repeat(self) -> None:
        rows = self.usable.labelling.rows
        if len(self.classes) == rows and rows > 1:
            raise MahalError(
                f"All {rows:,} labels of {self.data.name} are distinct. With one row per class "
                "the covariance has rank 0.",
                f"Give class labels rather than ids.{OR_NO_LABELS}",
            )


def training_of(
    data: Dataset,
    needs_labels: bool,
    engine: Engine,
    ignore_labels: Iterable[Label] = (),
    drop_invalid: bool = False,
    settings: Settings | None = None,
) -> Training:
    """Reads the labels once, so that mistakes in them show before the features are touched."""
    ignore = [ignore_labels] if isinstance(ignore_labels, int | str) else list(ignore_labels)
    drop_invalid |= data.is_raw  # an empty text is no mistake in the features
    if isinstance(engine, Threads):
        check_memory(data.name, data.dim, data.rows, settings)
    if data.rows == 0:
        raise no_rows(data.name)
    labelling = one_class(data)
    if needs_labels or all(shard.labels or shard.features.rows == 0 for shard in data.shards):
        surveys = engine.each_shard(lambda part, _: survey(part.shards[0]), data)
        labelling = find_classes(data, surveys, ignore, drop_invalid)
        if not labelling.rows:
            raise no_rows(data.name)
    return Training(data, Usable(labelling, drop_invalid))


def _cluster(name: str, settings: Settings, drawn: Drawn) -> Clusters:
    rows = drawn.rows(name)
    if len(rows.numbers) >= 2 * CALIBRATION_ROWS:
        # The clusters suit the rows that they were found in, so those should not calibrate.
        rows = rows.select(~np.isin(rows.numbers, rows.sample(CALIBRATION_ROWS).numbers))
    # Near copies count once, or they would be a cluster whose mean is their row.
    prepared = settings.prepare(rows.features)
    heads = families_of(rows.features, prepared - prepared.mean(axis=0), rows.labels, 1.0).heads
    return find_clusters(rows.features[heads], settings, automatic_count(len(heads)))
