"""A group of rows that one more class would explain."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mahalcli.arrays import Array
from mahalcli.inputs.id_files import Ids
from mahalcli.model.detector import Detector
from mahalcli.model.scores import RowArrays, Scores
from mahalcli.model.search import LEAST_LISTED, GroupSearch, main_column
from mahalcli.stats.repeats import row_hashes
from mahalcli.text import EXAMPLES, MOST_ROWS_SHOWN, NAMED


@dataclass(frozen=True, eq=False)
class Members(RowArrays):
    group: Array  # index of the candidate
    nearest: Array  # known class
    features: Array  # as they were read
    distance: Array  # d² to the centre of its group


@dataclass(frozen=True, eq=False)
class Group:
    group: int  # from 1
    size: int  # estimated, where only a sample of the batch was looked at
    strength: float  # above 1, chance does not explain it
    nearest_class: Any
    members: Members  # the most typical first
    column: str | None  # that makes most of its difference, and so may just be broken
    # With several batches: its rows in each, and the batch from which it is clearly present.
    by_batch: dict[str, int] = field(default_factory=dict)
    first_seen: str | None = None

    @property
    def significant(self) -> bool:
        return self.strength > 1

    @property
    def rows(self) -> list[int]:
        rows: list[int] = self.members.row.tolist()
        return rows

    @property
    def examples(self) -> list[dict[str, Any]]:
        """The most typical rows that are not copies of each other."""
        hashes = row_hashes(self.members.features[:MOST_ROWS_SHOWN])
        some = self.members.select(np.sort(np.unique(hashes, return_index=True)[1])[:EXAMPLES])
        columns = {"row": some.row} | ({} if some.id is None else {"id": some.id})
        columns |= {f"input_{k}" if k in columns else k: v for k, v in some.kept.items()}
        values = zip(*(column.tolist() for column in columns.values()), strict=True)
        return [dict(zip(columns, row, strict=True)) for row in values]

    def to_dict(self) -> dict[str, Any]:
        keys = "group", "size", "significant", "strength", "nearest_class", "column"
        facts = {key: getattr(self, key) for key in keys}
        if self.by_batch:
            facts |= {"by_batch": self.by_batch, "first_seen": self.first_seen}
        return facts | {"rows": self.rows[:MOST_ROWS_SHOWN], "examples": self.examples}


@dataclass(frozen=True, eq=False)
class Search:
    """The candidates found in a sample, ready to take their members from any rows."""

    detector: Detector
    found: GroupSearch
    limit: float  # the strength that chance and past batches explain
    scale: float  # by which the whole batch was stretched, and is divided first

    def members(self, rows: Array, scores: Scores) -> Members:
        inside, group, distance = self.found.assign(self.detector, rows)
        some = scores.select(inside)
        facts = group, some.nearest, rows[inside], distance
        return Members(some.classes, some.row, *facts, id=some.id, kept=some.kept)

    def groups(self, members: Members, weight: float = 1.0) -> list[Group]:
        """Builds the groups. Each member stands for `weight` rows of the batch."""
        groups: list[Group] = []
        strengths = np.array([each.strength for each in self.found.candidates]) / self.limit
        listed = min(np.sum(strengths >= LEAST_LISTED), np.sum(strengths > 1) + NAMED)
        for index, strength in enumerate(strengths[:listed].tolist()):
            if len(own := members.select(members.group == index)) > 1:
                own = own.select(np.argsort(own.distance, kind="stable"))
                nearest = own.classes[np.bincount(own.nearest).argmax()].item()
                column = main_column(self.detector, own.features)
                groups.append(Group(0, round(weight * len(own)), strength, nearest, own, column))
        return renumbered(groups)


def class_name(detector: Detector, label: object) -> str:
    """Names a class for people. A cluster's number means nothing to them, so it gets none."""
    is_number = detector.settings.no_labels and str(label).isdecimal()
    return "" if is_number or label is None else str(label)


def rescaled_sentence(scale: float) -> str:
    return f"The rows are {scale:.2g} times as long as usual: the encoder's scale changed."


def renumbered(groups: list[Group]) -> list[Group]:
    ranked = sorted(groups, key=lambda g: (not g.significant, g.column is not None, -g.strength))
    return [replace(group, group=number) for number, group in enumerate(ranked, 1)]


def with_ids(
    groups: list[Group], rows: list[int], ids: Ids, total: int
) -> tuple[list[Group], Array]:
    """Gives the groups' members their ids, and finds those of `rows` in the same reading."""
    parts = [group.members.row for group in groups]
    found = ids.at(np.concatenate([*parts, np.array(rows, int)]), total)
    *own, others = np.split(found, np.cumsum([len(part) for part in parts], dtype=int))
    pairs = zip(groups, own, strict=True)
    return [replace(g, members=replace(g.members, id=names)) for g, names in pairs], others
