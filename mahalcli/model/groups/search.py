"""The candidate new classes in a batch, by whichever search the model allows."""

from dataclasses import dataclass, replace

import numpy as np

from mahalcli.arrays import Array, squared_lengths
from mahalcli.model.detector import Detector
from mahalcli.model.groups.by_size import SearchBySize, search_by_size
from mahalcli.model.groups.local import LocalSearch, search_locally
from mahalcli.model.groups.space import GroupSpace, main_column, split_apart

LEAST_LISTED = 0.7  # strength, from which a group is listed although chance explains it
MOST_WEAK = 3
MOST_GROUPS = 50


@dataclass(frozen=True, eq=False)
class GroupSearch:
    """The candidates found in a sample, ready to take their members from any rows."""

    detector: Detector
    space: GroupSpace
    found: LocalSearch | SearchBySize
    strongest: float  # also where it is too weak to be listed

    @property
    def strengths(self) -> list[float]:
        """The strongest first. Above 1, chance does not explain a candidate."""
        return [candidate.strength for candidate in self.found.candidates]

    @property
    def least_share(self) -> float:
        return self.found.least_share

    def assign(self, rows: Array, p_values: Array) -> tuple[Array, Array, Array]:
        """The positions of the members, each one's strongest candidate, and its nearest class."""
        claims = self.found.claims(rows, p_values)
        inside = np.flatnonzero(claims.any(axis=0))
        group = claims[:, inside].argmax(axis=0) if len(inside) else inside
        return inside, group, self.space.place(rows[inside])[1]

    def parts(self, members: Array) -> list[Array]:
        """The positions of each class that these rows seem to hold, the most typical first."""
        points = self.space.place(members)[0]
        return [
            part[np.argsort(squared_lengths(points[part] - points[part].mean(axis=0)), stable=True)]
            for part in split_apart(points, self.space.spacing)
        ]

    def main_column(self, members: Array) -> str | None:
        return main_column(self.detector, members)


def search_groups(detector: Detector, rows: Array, p_values: Array) -> GroupSearch:
    """Among valid rows, as they were read."""
    space, baseline = GroupSpace(detector), detector.require_baseline("A search for new classes")
    found: LocalSearch | SearchBySize = (
        search_locally(detector, rows, p_values)
        if detector.settings.compares_with_stored_rows
        else search_by_size(space, baseline, rows, p_values)
    )
    strengths = np.array([candidate.strength for candidate in found.candidates])
    clear, fair = int(np.sum(strengths > 1)), int(np.sum(strengths >= LEAST_LISTED))
    listed = min(fair, clear + MOST_WEAK, MOST_GROUPS)
    found = replace(found, candidates=found.candidates[:listed])  # type: ignore[arg-type]
    return GroupSearch(detector, space, found, float(strengths.max(initial=0)))
