"""Fails where rows form a new class that chance does not explain."""

from dataclasses import replace
from math import log

import numpy as np

from mahalcli.arrays import Array, row_lengths
from mahalcli.errors import counted
from mahalcli.gate.base import Batch, Counts, Gate, GateTest, Measurement, Statistic, untested
from mahalcli.gate.figures import Axis, two_digits
from mahalcli.gate.groups import Group, Search, class_name, rescaled_sentence
from mahalcli.gate.limits import bounds_of
from mahalcli.model.scores import Scores, score_rows
from mahalcli.model.search import search_groups
from mahalcli.stats.groups import FEWEST_ROWS

RESCALED_FLAGS = 0.2  # share of rows with p <= 0.05, from which a change of scale is considered
RESCALED_GAP = 0.2  # at most, between the quartiles of the p-values scaled back and uniform ones
PER_BATCHES = 0.1  # that the limit rises each time the batches of a run grow e-fold
# The limit is higher in a table, where few columns point alike by chance, and in its periods,
# whose rows come in clumps.
IN_TABLES, IN_PERIODS = 1.5, 5
AXIS = Axis("The strength of the clearest group", two_digits)


class Groups(GateTest):
    name, topic, needs = "groups", "Groups of unusual rows", "baseline"
    follows_drift = is_symptom = True

    def measure(self, gate: Gate, counts: Counts, batch: Batch) -> Measurement:
        sample, chance = batch.sample, gate.baseline.groups
        if gate.is_learning and gate.detector.table:
            return untested("a table has a fixed limit")
        if sample.count < FEWEST_ROWS or chance is None:
            return untested(f"it takes {FEWEST_ROWS} rows to tell a new class from chance")
        scale, rows, scores = _scaled_back(gate, sample.features, sample.scores)
        found = search_groups(gate.detector, rows, scores.standing, chance)
        in_table = IN_PERIODS if gate.detector.history else IN_TABLES
        strength = Statistic(
            "groups: tightness",
            found.strongest,
            (in_table if gate.detector.table else 1) + PER_BATCHES * log(gate.batches),
            lambda *_: "",
            AXIS,
            # One customer's order is a group of rows too, so in a table this only warns.
            warning_margin=np.inf if gate.detector.table else 0.0,
            grows=True,
        )
        if gate.is_learning:
            return Measurement([strength], "")
        limit = float(bounds_of(gate, strength, batch.name, sample.count).high[0])
        search = Search(gate.detector, found, limit, scale)
        groups = search.groups(search.members(rows, scores), batch.rows / sample.count)
        strength = replace(
            strength,
            # A candidate that keeps no members is no group, however strong it was.
            values=max([min(found.strongest, limit), *(limit * g.strength for g in groups)]),
            sampling_limit=limit,
            describe=lambda *_: _clause(gate, batch, groups),
            blames=lambda: tuple(g.column for g in groups[:1] if g.column is not None),
            is_fixed=True,
        )
        all_well = "No unusual rows form a group."
        if scale != 1:
            all_well = f"{rescaled_sentence(scale)} Scaled back, no rows form a new class."
        return Measurement([strength], all_well, groups=groups, search=search)


def _clause(gate: Gate, batch: Batch, groups: list[Group]) -> str:
    first, *others = (group for group in groups if group.significant)
    lead = "A new class has arrived"
    if others:
        lead = f"{len(others) + 1} new classes have arrived, the clearest"
    lead = "There is a group of unusual rows," if gate.detector.table else lead
    about = "about " if batch.rows > batch.sample.count else ""
    clause = f"{lead} with {about}{counted(first.size, 'row')} ({first.size / batch.rows:.1%})"
    if name := class_name(gate.detector, first.nearest_class):
        clause += f" near class {name}"
    clause += f", such as rows {', '.join(str(row - batch.first_row) for row in first.rows[:3])}"
    if first.column is not None:
        clause += f". It differs mostly in column {first.column}, which may just be broken"
    return clause


@np.errstate(all="ignore")
def _scaled_back(gate: Gate, rows: Array, scores: Scores) -> tuple[float, Array, Scores]:
    """The factor by which all the rows were stretched, with the rows and scores without it.

    Stretched, each known class moves off its mean and would pass for a new one. The factor counts
    only if it explains everything: undone, the rows score as clean ones do.
    """
    has_scale = not (gate.detector.settings.normalize or gate.detector.table)
    if has_scale and np.mean(scores.p_value <= 0.05) > RESCALED_FLAGS:
        scale = float(np.median(row_lengths(rows)) / np.median(gate.calibration.lengths))
        if 0 < scale < np.inf and abs(scale - 1) > 0.05:
            restored, quartiles = rows / scale, [0.25, 0.5, 0.75]
            again = score_rows(gate.detector, restored, gate.alpha)
            if np.abs(np.quantile(again.p_value, quartiles) - quartiles).max() < RESCALED_GAP:
                again = replace(again, row=scores.row, id=scores.id, kept=scores.kept)
                return scale, restored, again
    return 1.0, rows, scores
