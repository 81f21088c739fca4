"""Fails where rows form a new class that chance does not explain."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from mahalcli.arrays import Array, squared_lengths
from mahalcli.errors import counted
from mahalcli.inputs.id_files import Ids
from mahalcli.model.baseline import Candidate, GroupSpace, candidates, support_by_chance
from mahalcli.model.scores import RowArrays, Scores
from mahalcli.operations.gate.base import Finding, GateTest, Rules, untested
from mahalcli.stats.group_search import split_apart, squared_distances, without_itself
from mahalcli.stats.repeats import row_hashes
from mahalcli.stats.sampling import Sample

SAMPLE_ROWS = 10_000  # the search takes time with their square
FEWEST_ROWS = 20
MEMBER_MARGIN = 0.8  # stricter than the search's, since members are shown and trained on
MEMBER_DEVIATIONS = 2.75  # towards the group, which one ordinary row in 300 reaches
WORTH_A_LOOK = 0.7  # strength, from which a group is listed although chance explains it
MOST_WEAK = 3
MOST_GROUPS = 50
EXAMPLES = 5
LISTED_ROWS = 1000


@dataclass(frozen=True, eq=False)
class Members(RowArrays):
    group: Array  # index of the candidate
    nearest: Array  # known class
    features: Array  # as they were stored


@dataclass(frozen=True, eq=False)
class Group:
    group: int  # from 1
    size: int  # estimated, where only a sample of the batch was looked at
    strength: float  # above 1, chance does not explain it
    nearest_class: Any
    members: Members  # the most typical first
    column: str | None  # that makes most of its difference, and so may just be broken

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
        hashes = row_hashes(self.members.features[:LISTED_ROWS])
        some = self.members.select(np.sort(np.unique(hashes, return_index=True)[1])[:EXAMPLES])
        columns = {"row": some.row} | ({} if some.id is None else {"id": some.id})
        columns |= {f"input_{k}" if k in columns else k: v for k, v in some.kept.items()}
        values = zip(*(column.tolist() for column in columns.values()), strict=True)
        return [dict(zip(columns, row, strict=True)) for row in values]

    def to_dict(self) -> dict[str, Any]:
        keys = "group", "size", "significant", "strength", "nearest_class", "column"
        facts = {key: getattr(self, key) for key in keys}
        return facts | {"rows": self.rows[:LISTED_ROWS], "examples": self.examples}


@dataclass(frozen=True, eq=False)
class Search:
    """The candidates found in a sample, ready to take their members from any rows."""

    space: GroupSpace
    found: list[Candidate]

    def members(self, rows: Array, about: RowArrays, p_values: Array) -> Members:
        """A row joins the strongest group that explains it clearly better than any known class."""
        levels = np.array([candidate.level for candidate in self.found])
        suspects = np.flatnonzero(p_values <= levels.max(initial=-1))
        points, nearest = self.space.place(rows[suspects])
        residuals, shape = points - self.space.means[nearest], (len(levels), points.shape[1])
        means = np.array([c.found.mean for c in self.found], np.float64).reshape(shape)
        rulers = np.array([c.found.yardstick for c in self.found], np.float64).reshape(shape)
        sizes = np.array([len(c.found.members) for c in self.found])[:, None]
        distances = squared_distances(points, means) * without_itself(sizes)
        joins = distances < MEMBER_MARGIN * squared_lengths(residuals)
        joins &= (rulers @ residuals.T > MEMBER_DEVIATIONS) & (
            p_values[suspects] <= levels[:, None]
        )
        inside = np.flatnonzero(joins.any(axis=0))
        group = joins[:, inside].argmax(axis=0) if len(inside) else inside
        some = about.select(suspects[inside])
        facts = group, nearest[inside], rows[suspects[inside]]
        return Members(some.classes, some.row, *facts, id=some.id, kept=some.kept)

    def groups(self, members: Members, scale: float = 1.0) -> list[Group]:
        groups: list[Group] = []
        for index, candidate in enumerate(self.found):
            if len(whole := members.select(members.group == index)) < 2:
                continue
            points = self.space.place(whole.features)[0]
            parts = split_apart(points, self.space.spacing)
            for part in parts:
                typical = np.argsort(
                    squared_lengths(points[part] - points[part].mean(axis=0)), kind="stable"
                )
                own = whole.select(part[typical])
                nearest = own.classes[np.bincount(own.nearest).argmax()].item()
                # A splinter of a clear group is not thereby clear itself.
                strength = candidate.strength * len(part) / max(map(len, parts))
                size, column = round(scale * len(own)), self.space.main_column(own.features)
                groups.append(Group(0, size, strength, nearest, own, column))
        return renumbered(groups)


class NewGroups(GateTest):
    name = title = "groups"
    is_strict = True

    def __init__(self, total: int | None = None) -> None:
        self.rows, self.sample = 0, Sample(SAMPLE_ROWS, total)
        self.side: list[str | None] = []  # the names of the sample's further columns; None for ids

    def add(self, rules: Rules, rows: Array, scores: Scores) -> None:
        side: dict[str | None, Array] = {} if scores.id is None else {None: scores.id}
        side.update(scores.kept.items())
        self.rows, self.side = self.rows + len(rows), list(side)
        self.sample.add(scores.row, rows, scores.p_value, *side.values())

    def merge(self, other: Self) -> None:
        self.rows, self.side = self.rows + other.rows, self.side or other.side
        self.sample.merge(other.sample)

    def search(self, rules: Rules) -> tuple[Search, list[Group]]:
        """Also the groups, as far as the sample shows them."""
        numbers, rows, p_values, *columns = self.sample.columns()
        space = GroupSpace(rules.detector)
        found = candidates(space, rules.baseline, rows, p_values)
        weak = [c for c in found if WORTH_A_LOOK <= c.strength <= 1][:MOST_WEAK]
        search = Search(space, [*(c for c in found if c.strength > 1), *weak][:MOST_GROUPS])
        side = dict(zip(self.side, columns, strict=True))
        kept = {name: values for name, values in side.items() if name is not None}
        about = RowArrays(rules.detector.classes, numbers, id=side.get(None), kept=kept)
        members = search.members(rows, about, p_values)
        return search, search.groups(members, self.rows / max(len(rows), 1))

    def judge(self, rules: Rules) -> Finding:
        if self.rows < FEWEST_ROWS:
            return untested(f"it takes {FEWEST_ROWS} rows to tell a new class from chance")
        groups = self.search(rules)[1]
        if not (new := [group for group in groups if group.significant]):
            searched, baseline = min(self.rows, SAMPLE_ROWS), rules.baseline
            least = support_by_chance(searched, baseline, baseline.group_shares.min()) / searched
            reason = f"No rows form a new class, though one of under {least:.1%} could not show."
            return Finding(True, reason, details=groups)
        typical = ", ".join(str(row - rules.first_row) for row in new[0].rows[:3])
        first, about = new[0], "about " * (self.rows > SAMPLE_ROWS)
        lead = "A new class has arrived"
        if len(new) > 1:
            lead = f"{len(new)} new classes have arrived, the clearest"
        reason = (
            f"{lead} with {about}{counted(first.size, 'row')} ({first.size / self.rows:.1%}) near "
            f"class {first.nearest_class}, such as rows {typical}."
        )
        if first.column is not None:
            reason += f" It differs mostly in column {first.column}, which may just be broken."
        return Finding(False, reason, details=groups)


def renumbered(groups: list[Group]) -> list[Group]:
    ranked = sorted(groups, key=lambda group: -group.strength)
    return [replace(group, group=number) for number, group in enumerate(ranked, 1)]


def with_ids(
    groups: list[Group], rows: list[int], ids: Ids, total: int
) -> tuple[list[Group], Array]:
    """Also the ids of some other rows, since a file of ids is read once."""
    parts = [group.members.row for group in groups]
    found = ids.at(np.concatenate([*parts, np.array(rows, int)]), total)
    *own, others = np.split(found, np.cumsum([len(part) for part in parts], dtype=int))
    pairs = zip(groups, own, strict=True)
    return [replace(g, members=replace(g.members, id=names)) for g, names in pairs], others
