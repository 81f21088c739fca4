"""The search for new classes in a batch, which is the same for every model."""

from typing import NamedTuple

import numpy as np

from mahalcli.arrays import Array, squared_lengths
from mahalcli.model.blame import EXTREME
from mahalcli.model.cells import cells_of
from mahalcli.model.detector import Detector
from mahalcli.stats.groups import (
    FEWEST_MEMBERS,
    MOST_SEARCHED,
    Candidate,
    Chance,
    Residuals,
    candidates_in,
)
from mahalcli.stats.repeats import distinct_rows
from mahalcli.stats.sampling import drawn

LEAST_LISTED = 0.7  # strength, from which a group is listed although chance explains it
MOST_GROUPS = 50


def residuals_of(detector: Detector, rows: Array, scores: Array) -> Residuals:
    """Gives the steps from their nearest prototypes to valid rows as they were read."""
    assert detector.reference
    points = detector.points(rows)
    return Residuals(points, detector.reference.residuals(points), scores, np.zeros(len(rows), int))


class GroupSearch(NamedTuple):
    """The candidates found in a sample, ready to take their members from any rows."""

    candidates: list[Candidate]  # the strongest first
    strongest: float  # also where it is too weak to be listed

    def assign(self, detector: Detector, rows: Array) -> tuple[Array, Array, Array]:
        """The members' positions, each one's candidate, and its d² to that one's centre."""
        if not self.candidates:
            return np.empty(0, int), np.empty(0, int), np.empty(0)
        found = residuals_of(detector, rows, np.zeros(len(rows)))
        ratios = np.array([candidate.ratios(found) for candidate in self.candidates])
        ratios[ratios > [[candidate.reach] for candidate in self.candidates]] = np.inf
        inside = np.flatnonzero(np.isfinite(ratios).any(axis=0))
        ratios = ratios[:, inside]
        distances = ratios.min(axis=0) * squared_lengths(found.steps[inside])
        return inside, ratios.argmin(axis=0), distances


def search_groups(detector: Detector, rows: Array, scores: Array, chance: Chance) -> GroupSearch:
    """Copies of a row count once, since they point the same way whatever they are."""
    firsts = distinct_rows(rows)[0]
    firsts = firsts[drawn(firsts, MOST_SEARCHED * int(chance.rows[-1]))]
    if len(firsts) < 2 * FEWEST_MEMBERS:
        return GroupSearch([], 0.0)
    residuals = residuals_of(detector, rows[firsts], scores[firsts])
    candidates, strongest = candidates_in(residuals, chance, LEAST_LISTED)
    return GroupSearch(candidates[:MOST_GROUPS], strongest)


@np.errstate(all="ignore")
def main_column(detector: Detector, raw_rows: Array) -> str | None:
    """Names a column whose change alone would undo over half of the rows' mean step."""
    gaussian, rows = detector.gaussian, detector.prepare(raw_rows)
    if table := detector.table:
        weights = np.nan_to_num(cells_of(table, raw_rows).surprise)
        weights[table.unheard_of(raw_rows)] = np.inf
        typical = np.median(weights, axis=0)
        is_broken = typical >= max(typical.max() / 2, EXTREME)
        moves = np.abs(rows.mean(axis=0) - table.mean)
        own_moves = np.array([moves[span].max() for span in table.coding.spans])
    else:
        step = (rows - gaussian.means[gaussian.nearest(rows)[0]]).mean(axis=0)
        white = step @ gaussian.factor
        gains = np.nan_to_num((gaussian.factor @ white) ** 2 / squared_lengths(gaussian.factor))
        is_broken = gains > white @ white / 2
        own_moves = np.zeros(len(step))
        if is_broken.sum() > 1:  # in each column's own deviations
            own_moves = np.abs(step) / np.sqrt(squared_lengths(np.linalg.pinv(gaussian.factor).T))
    if not is_broken.any():
        return None
    # Either of two related columns can undo a broken relation. The one that moved is to blame.
    return detector.column_names[np.where(is_broken, np.nan_to_num(own_moves), -1).argmax()]
