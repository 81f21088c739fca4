"""Fails where rows form a new class that chance does not explain."""

from typing import Self

import numpy as np

from mahalcli.arrays import Array
from mahalcli.errors import counted
from mahalcli.gaussian.normalize import row_lengths
from mahalcli.model.detector import Detector
from mahalcli.model.groups.search import search_groups
from mahalcli.model.scores import RowArrays, score_rows
from mahalcli.operations.gate.base import (
    BatchRows,
    Gate,
    GateTest,
    Measurement,
    Statistic,
    untested,
)
from mahalcli.operations.gate.figures import Axis, two_digits
from mahalcli.operations.gate.groups import Group, Search
from mahalcli.stats.sampling import Sample

SAMPLE_ROWS = 10_000  # the search takes time with their square
FEWEST_ROWS = 20
BLIND_SHARE = 0.01  # of a batch. A search that cannot see so small a class points to a better one
STRENGTH = "groups: strength"
RESCALED_FLAGS = 0.2  # share of rows with p <= 0.05, from which a change of scale is considered
RESCALED_GAP = 0.2  # at most, between the quartiles of the p-values scaled back and uniform ones


class NewGroups(GateTest):
    name = title = "groups"
    is_strict = True

    def __init__(self, total: int | None = None) -> None:
        self.rows, self.sample = 0, Sample(SAMPLE_ROWS, total)
        self.side: list[str | None] = []  # the names of the sample's further columns; None for ids

    def add(self, gate: Gate, rows: BatchRows) -> None:
        scores = rows.scores
        side: dict[str | None, Array] = {} if scores.id is None else {None: scores.id}
        side.update(scores.kept.items())
        self.rows, self.side = self.rows + len(scores), list(side)
        self.sample.add(scores.row, rows.features, scores.p_value, *side.values())

    def merge(self, other: Self) -> None:
        self.rows, self.side = self.rows + other.rows, self.side or other.side
        self.sample.merge(other.sample)

    def measure(self, gate: Gate) -> Measurement:
        if self.rows < FEWEST_ROWS:
            return untested(f"it takes {FEWEST_ROWS} rows to tell a new class from chance")
        numbers, rows, p_values, *columns = self.sample.columns()
        scale, rows, p_values = _scaled_back(gate, rows, p_values)
        found = search_groups(gate.detector, rows, p_values)
        limit = float(gate.limits(STRENGTH, np.ones(1), len(rows), grows=True)[0])
        search = Search(found, limit, scale)
        side = dict(zip(self.side, columns, strict=True))
        kept = {name: values for name, values in side.items() if name is not None}
        about = RowArrays(gate.detector.classes, numbers, id=side.get(None), kept=kept)
        groups = search.groups(search.members(rows, about, p_values), self.rows / len(rows))
        # A candidate that keeps no members is no group, however strong it was.
        strongest = max([min(found.strongest, limit), *(limit * g.strength for g in groups)])
        strength = Statistic(
            STRENGTH,
            strongest,
            limit,
            lambda *_: self._clause(gate, groups),
            Axis("The strength of the clearest group", two_digits),
            blames=tuple(g.column for g in groups[:1] if g.column is not None),
            is_fixed=not gate.is_learning,
        )
        return Measurement([strength], self._all_well(gate, search), groups=groups, search=search)

    def _all_well(self, gate: Gate, search: Search) -> str:
        if search.scale != 1:
            return f"{rescaled_sentence(search.scale)} Scaled back, no rows form a new class."
        least = search.found.least_share
        told = f"No rows form a new class, though one of under {least:.1%} could not show."
        is_blind = least > BLIND_SHARE and not gate.detector.settings.compares_with_stored_rows
        return told + " A model fitted with --auto can see smaller ones." * is_blind

    def _clause(self, gate: Gate, groups: list[Group]) -> str:
        new = [group for group in groups if group.significant]
        first, about = new[0], "about " * (self.rows > SAMPLE_ROWS)
        typical = ", ".join(str(row - gate.first_row) for row in first.rows[:3])
        lead = "A new class has arrived"
        if len(new) > 1:
            lead = f"{len(new)} new classes have arrived, the clearest"
        near = (
            f" near class {name}"
            if (name := class_name(gate.detector, first.nearest_class))
            else ""
        )
        clause = (
            f"{lead} with {about}{counted(first.size, 'row')} ({first.size / self.rows:.1%})"
            f"{near}, such as rows {typical}"
        )
        if first.column is not None:
            clause += f". It differs mostly in column {first.column}, which may just be broken"
        return clause


def class_name(detector: Detector, label: object) -> str:
    """Empty for the number of a cluster, which means nothing to a reader."""
    is_number = detector.settings.no_labels and str(label).isdecimal()
    return "" if is_number or label is None else str(label)


def rescaled_sentence(scale: float) -> str:
    return f"The rows are {scale:.2g} times as long as usual: the encoder's scale changed."


@np.errstate(all="ignore")
def _scaled_back(gate: Gate, rows: Array, p_values: Array) -> tuple[float, Array, Array]:
    """The factor by which all the rows were stretched, with the rows and p-values without it.

    Stretched, each known class moves off its mean and would pass for a new one. The factor counts
    only if it explains everything: undone, the rows score as clean ones do.
    """
    has_scale = not (gate.detector.settings.normalize or gate.detector.table)
    if has_scale and np.mean(p_values <= 0.05) > RESCALED_FLAGS:
        scale = float(np.median(row_lengths(rows)) / np.median(gate.calibration.lengths))
        if 0 < scale < np.inf and abs(scale - 1) > 0.05:
            restored, quartiles = rows / scale, [0.25, 0.5, 0.75]
            again = score_rows(gate.detector, restored, gate.alpha).p_value
            if np.abs(np.quantile(again, quartiles) - quartiles).max() < RESCALED_GAP:
                return scale, restored, again
    return 1.0, rows, p_values
