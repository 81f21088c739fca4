"""The part of a model that new rows are compared with: prototypes, each the mean of five rows.

With --store-rows, every stored row is a prototype of its own.
"""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import cached_property, reduce
from math import ceil
from typing import NamedTuple

import numpy as np

from mahalcli.arrays import (
    FEWEST_BEHIND,
    Array,
    as_objects,
    row_lengths,
    squared_lengths,
    unit_rows,
)
from mahalcli.model.saved import Arrays, Saved
from mahalcli.model.settings import Settings
from mahalcli.model.space import Space
from mahalcli.stats.microaggregation import group_means, near_groups
from mahalcli.stats.nearest import NearestIndex
from mahalcli.stats.repeats import distinct_rows, row_hashes
from mahalcli.stats.sampling import Rows

TWIN = 1e-5  # of a row's length. A copy that went through float32 or text is closer than this
# Prototypes that are more isolated than this share of the others are outliers themselves. They
# must not make their surroundings count as a sparse but ordinary region.
ORDINARY_SHARE = 0.99
# A row that occurs this often, or makes up this share, is a usual value and not a duplicate.
USUAL_COPIES, USUAL_SHARE = 20, 0.01
# The rows behind the point from which a residual is taken. Few absorb part of a broad new class
# too, and many reach out of a natural lump. So they are a small share of all rows, and of a class.
BASE_ROWS, BASE_OF_ALL, BASE_OF_CLASS = (10, 25), 1 / 150, 1 / 4


class Neighbours:
    """Measures distances to prototypes. Unless rows are normalised, it allows for density.

    That is the local outlier factor's idea: a rare category or a long tail is not strange as such.
    """

    def __init__(
        self, points: Array, count: int, is_relative: bool, is_usual: Array | None = None
    ) -> None:
        """Points that are single rows come with `is_usual`, which marks the often repeated ones.

        A row's own twin among them is no neighbour, so it is measured as if it were left out.
        """
        self.index, self._is_usual = NearestIndex(points), is_usual
        self._count, self._is_relative = max(min(count, len(points) - 2), 1), is_relative

    @cached_property
    def own_distances(self) -> Array:
        """The distances from each point to its nearest others, and to one more."""
        return self.others(self.index.points, self._count + 1, True)[1]

    @cached_property
    def _radii(self) -> tuple[float, float]:
        """The typical one, and the widest that is ordinary."""
        radii = self.own_distances[:, :-1].mean(axis=1)
        return float(np.median(radii)) or 1.0, float(np.quantile(radii, ORDINARY_SHARE))

    def others(self, points: Array, count: int, skips_twin: bool) -> tuple[Array, Array, Array]:
        """The nearest points, their distances, and the position of a skipped twin or -1."""
        positions, distances = self.index.query(points, count + skips_twin)
        is_twin = distances[:, 0] <= TWIN * (1 + np.sqrt(squared_lengths(points)))
        is_twin &= skips_twin
        twins = np.where(is_twin, positions[:, 0], -1)
        if not skips_twin and positions.shape[1] == count:
            return positions, distances, twins
        picks = (np.arange(count) + is_twin[:, None]).clip(max=positions.shape[1] - 1)
        rows = np.arange(len(points))[:, None]
        return positions[rows, picks], distances[rows, picks], twins

    def term(self, points: Array, skips_twin: bool = False) -> Array:
        """Minus the mean distance to the nearest points."""
        skips_twin |= self._is_usual is not None
        positions, distances, twin = self.others(points, self._count, skips_twin)
        mean: Array = distances.mean(axis=1)
        if self._is_relative:
            (typical, widest), theirs = self._radii, self.own_distances[positions]
            # A twin may be among its neighbours' neighbours. The next one takes its place.
            dropped = np.minimum(np.where(twin[:, None] >= 0, distances, np.inf), theirs[:, :, -1])
            radii = (theirs.sum(axis=2) - dropped) / self._count
            # The typical radius is added, or the slightest step off a dense spot would be extreme.
            mean /= np.minimum(radii, widest).mean(axis=1) + typical
        if self._is_usual is not None:
            mean[(twin >= 0) & self._is_usual[twin]] = 0
        return 0 - mean


class Prototypes(NamedTuple):
    means: Array  # (P, D), of prepared rows
    lengths: Array  # in a space of unit lengths, where a mean is shorter than its rows
    labels: Array  # class indices

    def select(self, which: Array) -> "Prototypes":
        return Prototypes(*(values[which] for values in self))

    @staticmethod
    def join(parts: "list[Prototypes]") -> "Prototypes":
        return Prototypes(*map(np.concatenate, zip(*parts, strict=True)))

    @classmethod
    def of_groups(cls, prepared: Array, points: Array, labels: Array, some: Array) -> "Prototypes":
        """Groups the rows at the positions `some`, and keeps each group's mean."""
        if len(some) < FEWEST_BEHIND:
            return cls(prepared[:0], np.empty(0), labels[:0])
        groups = np.full(len(labels), -1)
        groups[some] = near_groups(points[some], labels[some])
        firsts = np.unique(groups, return_index=True)[1][int(groups.min() < 0) :]
        lengths = row_lengths(group_means(points, groups))
        return cls(group_means(prepared, groups), lengths, labels[firsts])

    @classmethod
    def of_rows(cls, prepared: Array, labels: Array) -> "Prototypes":
        return cls(prepared, np.empty(0), labels)


class Stored(NamedTuple):
    rows: Rows
    limit: int
    names: Array | None = None  # ids or row numbers, where those are not `rows.numbers`

    @property
    def shown_names(self) -> Array:
        return self.rows.numbers.astype(object) if self.names is None else self.names


def are_usual(copies: Array) -> Array:
    """Marks the distinct rows that occur so often that they are usual values."""
    return np.asarray(copies >= max(min(USUAL_COPIES, USUAL_SHARE * copies.sum()), FEWEST_BEHIND))


@dataclass(frozen=True, eq=False)
class Reference:
    settings: Settings
    space: Space
    prototypes: Prototypes
    stored: Stored | None = None
    # Without stored rows, the hashes of those that occur often, which no mean would be close to.
    usual_rows: Array = field(default_factory=lambda: np.empty(0, np.uint64))

    @classmethod
    def of_stored(
        cls, settings: Settings, space: Space, stored: Stored, prepare: Callable[[Array], Array]
    ) -> "Reference":
        rows = stored.rows.select(distinct_rows(stored.rows.features)[0])
        return cls(settings, space, Prototypes.of_rows(prepare(rows.features), rows.labels), stored)

    @cached_property
    def neighbours(self) -> Neighbours:
        points, count, is_usual = self.space(self.prototypes.means), self.settings.neighbours, None
        if self.stored:
            is_usual = are_usual(distinct_rows(self.stored.rows.features)[1])
        else:
            count = ceil(count / FEWEST_BEHIND) + 1  # five near rows lie in two groups
        if self.space.unit_widths and len(lengths := self.prototypes.lengths):
            points = unit_rows(points) * lengths[:, None]
        return Neighbours(points, count, not self.settings.normalize, is_usual)

    def term(self, points: Array, raw_rows: Array) -> Array:
        term = self.neighbours.term(points)
        if self.usual_rows.size:
            term[np.isin(row_hashes(raw_rows), self.usual_rows)] = 0
        return term

    def residuals(self, points: Array) -> Array:
        """Gives the step from the nearest prototypes to each point."""
        index, labels = self.neighbours.index, self.prototypes.labels
        in_class = np.median(np.bincount(labels)[labels])
        fewest, most = np.divide(BASE_ROWS, 1 if self.stored else FEWEST_BEHIND)
        share = min(BASE_OF_ALL * len(labels), BASE_OF_CLASS * in_class)
        count = round(np.clip(share, min(fewest, in_class), most))
        if self.stored:
            nearest = self.neighbours.others(points, count, skips_twin=True)[0]
        else:
            nearest = index.closest(points, count)
        base = reduce(np.add, (index.points[some] for some in nearest.T)) / len(nearest.T)
        residuals: Array = points - base
        if self.space.unit_widths:
            # Every odd row falls short of its prototypes. Only its step aside tells of its kind.
            along = unit_rows(base).astype(np.float32)
            residuals -= along * np.vecdot(residuals, along)[:, None]
        return residuals

    def nearest_names(self, points: Array, count: int, left_out: bool) -> Array:
        """Names the nearest stored rows. A row's own twin counts, unless it is `left_out`."""
        assert self.stored
        count = min(count, len(self.prototypes.labels))
        positions = self.neighbours.others(points, count, left_out)[0]
        return np.asarray(self.stored.shown_names[self._stored_positions[positions]])

    @cached_property
    def _stored_positions(self) -> Array:
        assert self.stored
        return distinct_rows(self.stored.rows.features)[0]

    def to_arrays(self) -> Arrays:
        arrays: Arrays = {f"space_{key}": value for key, value in asdict(self.space).items()}
        arrays["space_unit_widths"] = np.array(self.space.unit_widths, np.int64)
        if not (stored := self.stored):
            arrays |= {f"prototype_{key}": v for key, v in self.prototypes._asdict().items()}
            return arrays | {"usual_row_hashes": self.usual_rows}
        arrays |= {f"stored_{key}": value for key, value in stored.rows._asdict().items()}
        names = None if stored.names is None else json.dumps(stored.names.tolist())
        return arrays | {"stored_limit": stored.limit, "stored_names": names}

    @classmethod
    def from_arrays(
        cls, saved: Saved, settings: Settings, columns: int, prepare: Callable[[Array], Array]
    ) -> "Reference":
        """Loads the reference of a model whose rows have this many `columns` as read."""
        dim = saved.values["means"].shape[1]
        space = Space(
            saved.get("space_centre", "f", (dim,)),
            saved.get("space_projection", "f", (dim, None)),
            tuple(saved.get("space_unit_widths", "i", (None,)).tolist()),
        )
        if "stored_numbers" not in saved:
            means = saved.get("prototype_means", "f", (None, dim))
            lengths = saved.get("prototype_lengths", "f", (len(means),))
            labels = saved.class_indices("prototype_labels", len(means))
            usual = saved.get("usual_row_hashes", "u", (None,))
            return cls(settings, space, Prototypes(means, lengths, labels), usual_rows=usual)
        numbers, names = saved.get("stored_numbers", "i", (None,)), None
        shape = len(numbers), columns
        features = saved.get("stored_features", "biuf", shape, has_gaps=settings.table)
        rows = Rows(numbers, features, saved.class_indices("stored_labels", len(numbers)))
        if "stored_names" in saved:
            with saved.parsing("stored_names") as stored:
                names = as_objects(stored).reshape(len(numbers))
        limit = saved.scalar("stored_limit", "i")
        return cls.of_stored(settings, space, Stored(rows, limit, names), prepare)
