"""Fails where a column of numbers moved, narrowed, widened or stuck."""

from functools import cache
from math import log
from typing import Any

import numpy as np

from mahalcli.arrays import Array
from mahalcli.errors import counted
from mahalcli.gate.base import Batch, Counts, Gate, GateTest, Measurement, Statistic, untested
from mahalcli.gate.diagnosis import NUMBERS, how_changed
from mahalcli.gate.figures import Axis, Quantiles, Shares, percent, two_digits
from mahalcli.gate.limits import bounds_of
from mahalcli.stats.beta_binomial import share_gap
from mahalcli.stats.column_profile import (
    Profile,
    distances,
    limits,
    present_counts,
    quantiles_of,
    rare_departures,
    sorted_columns,
)

STUCK_DISTANCE = 0.9  # Kuiper's, that a stuck column reaches. With a limit above it, all would pass
SEASONAL_SHIFT = 0.15  # share of rows, that a season may move beyond the limit
TITLE = "How far column {} is from its usual distribution"
HARMLESS_GAP = 0.2  # Cohen's h: from no rows to 1%, or from 10% of them to 17%
SEASONAL_GAP = 0.7  # a tour group may share one price in a fifth of the rows
COMMONEST = Axis("How much commoner one value of {} has become, as Cohen's h", two_digits)


class Columns(GateTest):
    name, topic, needs = "columns", "Distribution of columns", "baseline"
    all_well = "The numbers are spread as usual."

    def applies(self, gate: Gate) -> bool:
        has_numbers = any(field.kind == "number" for field in gate.plan.fields)
        return has_numbers or bool(
            gate.detector.dim and not (gate.detector.table and gate.table.is_category.all())
        )

    def measure(self, gate: Gate, counts: Counts, batch: Batch) -> Measurement:
        detector, baseline, rows = gate.detector, gate.baseline, batch.sample.features
        if detector.table and gate.table.is_category.all():
            return untested("no feature is a number")
        sizes = len(rows), baseline.rows, detector.dim
        if not len(rows) or limits(*sizes, gate.level())[1] > STUCK_DISTANCE:
            return untested(f"{counted(len(rows), 'row')} cannot show a change in a column")
        is_number = ~detector.table.is_category if detector.table else True
        all_well = self.all_well
        if dead := int((baseline.profiles[0].constant & is_number).sum()):
            all_well += f" {dead:,} hardly ever varied, and are only watched for a move."
        prefixes = "columns: ", "columns: normalised "
        each_view = zip(prefixes, baseline.profiles, detector.views(rows), strict=False)
        measured = (_statistics(gate, batch, *view) for view in each_view)
        if gate.is_learning or len(baseline.profiles) == 1:
            return Measurement([statistic for view in measured for statistic in view], all_well)
        # A model that normalises accepts rescaled rows, while one broken column changes all the
        # normalised ones. The view with fewer changes is the one that explains the other.
        as_read = next(measured)
        changes = _changes(gate, batch, as_read)
        if changes and _changes(gate, batch, unit := next(measured)) < changes:
            return Measurement(unit, all_well)
        return Measurement(as_read, all_well)


def _changes(gate: Gate, batch: Batch, statistics: list[Statistic]) -> int:
    over = [s.values > bounds_of(gate, s, batch.name, batch.rows).high for s in statistics]
    return int(np.any(over, axis=0).sum())


@np.errstate(all="ignore")
def _statistics(
    gate: Gate, batch: Batch, prefix: str, usual: Profile, rows: Array
) -> list[Statistic]:
    columns, names = sorted_columns(rows), gate.detector.column_names
    now, present = usual.of(columns), present_counts(columns)
    usual_present, is_tested = np.full(len(names), float(gate.baseline.rows)), present > 0
    if table := gate.detector.table:
        usual_present *= 1 - table.counts.missing / table.counts.rows
        is_tested &= ~table.is_category & (usual_present >= 1)
    before, after = usual.quantiles, quantiles_of(columns)
    ties, level = np.stack([usual.ties, now.ties], axis=1), gate.level()

    @cache
    def describe(j: int) -> str:
        name = names[j] if gate.detector.columns else f"column {names[j]}"
        return f"{name} {how_changed(before[j], after[j], ties[j])}"

    def statistic(name: str, values: Array, sampled: Array | float, **more: Any) -> Statistic:
        more.setdefault("warning_margin", SEASONAL_SHIFT)
        return Statistic(
            prefix + name,
            np.where(is_tested, values, np.nan),
            sampled,
            lambda j, _: describe(j),
            Axis(TITLE, two_digits),
            names,
            chart=lambda j: Quantiles(before[j].copy(), after[j].copy()),
            subject=NUMBERS,
            is_drift=True,
            **more,
        )

    shift, spread = distances(usual, now)
    bounds = limits(present, usual_present, len(names), level)
    rare = rare_departures(usual, now, usual_present, present, level)
    statistics = [
        statistic("shift", shift, bounds[0]),
        statistic("spread", spread, bounds[1], warning_margin=2 * SEASONAL_SHIFT),
        statistic("rare values", rare, 1.0, warning_margin=3.0, grows=True),
    ]
    if table:
        statistics += _sentinel_statistics(gate, batch, columns, present)
    return statistics


def _most_risen(usual: dict[float, float], now: Array) -> tuple[float, float, float]:
    """The value whose share rose most, with its usual and its present share."""
    # In single precision, so that a float32 copy of a value is that value.
    values, counts = np.unique(now.astype(np.float32), return_counts=True)
    some = np.argsort(-counts, kind="stable")[:20]
    before = np.array([usual.get(value, 0.0) for value in values[some].tolist()])
    k = share_gap(counts[some] / len(now), before).argmax()
    return float(values[some[k]]), float(before[k]), counts[some[k]] / len(now)


@np.errstate(all="ignore")
def _sentinel_statistics(
    gate: Gate, batch: Batch, columns: Array, present: Array
) -> list[Statistic]:
    """Finds a value such as -999 that has become common. The quantiles miss it in few rows."""
    table, cells, known = gate.table, gate.baseline.cells, gate.baseline.rows
    numbers = np.flatnonzero(~table.is_category & (present > 0)).tolist()
    if not (cells and numbers):
        return []
    names, level = tuple(table.names[j] for j in numbers), gate.level() / len(numbers)
    risen = np.array([_most_risen(cells.numbers[j], columns[j, : present[j]]) for j in numbers])
    noise = np.sqrt(2 * log(1 / level) * (1 / present[numbers] + 1 / known))

    def tell_risen(k: int, _: str) -> str:
        value, before, after = risen[k]
        if after == 1:
            return f"{names[k]} is stuck at {value:.7g}"
        return (
            f"{names[k]} is {value:.7g} in {percent(after)} of rows, usually in {percent(before)}"
        )

    values = batch.sample.features[:, numbers]
    return [
        Statistic(
            "columns: one value",
            share_gap(risen[:, 2], risen[:, 1]),
            HARMLESS_GAP + noise,
            tell_risen,
            COMMONEST,
            names,
            subject=NUMBERS,
            is_drift=True,
            chart=lambda k: Shares([f"{risen[k, 0]:.7g}"], [risen[k, 1]], [risen[k, 2]]),
            at_fault=lambda k: values[:, k].astype(np.float32) == risen[k, 0],
            warning_margin=SEASONAL_GAP,
        ),
    ]
