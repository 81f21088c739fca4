"""Fails where a category has a new value, has lost one, or has changed its mix."""

from collections import Counter
from typing import Any

import numpy as np

from mahalcli.arrays import Array
from mahalcli.errors import listed
from mahalcli.gate.base import Batch, Counts, Gate, GateTest, Measurement, Statistic, untested
from mahalcli.gate.checks._mix import HARMLESS_NEW, Commonest, Mix, quoted
from mahalcli.gate.figures import Axis, two_digits
from mahalcli.gate.rows import BatchRows
from mahalcli.stats.column_counts import value_counts

FAILING_NEW = 0.02  # share of rows with new values, in a column that had the same few throughout
CLOSED_VALUES = 30  # of such a column, at most
SEASONAL_NEW = 0.25  # the same for any other column
SEASONAL_VALUE = 0.1  # the share of rows of a value that may come and go with the season
SEASONAL_GAP = 0.8  # Cohen's h: from 10% of the rows to 44%
VANISHED = Axis("The usual share of the commonest value that {} lacks")
MIX = Axis("The largest change in the share of a value of {}, as Cohen's h", two_digits)


class Categories(GateTest):
    name, topic, rank, needs = "categories", "Categories", 100, "calibration"
    all_well = "Every category has its usual values."

    def applies(self, gate: Gate) -> bool:
        return any(field.is_code or field.kind == "text" for field in gate.plan.fields) or bool(
            gate.detector.table and gate.table.is_category.any()
        )

    def gather(self, gate: Gate, rows: BatchRows) -> Counts:
        if not (table := gate.detector.table):
            return {}
        counts = Counts()
        for j in table.coding.codes:
            known, found = table.counts.values[j], value_counts(rows.features[:, j])
            new = Counter({rows.texts.get(c, "?"): n for c, n in found.items() if c not in known})
            counts[j, "known"] = Counter({c: n for c, n in found.items() if c in known})
            counts[j, "new"], counts[j, "unseen"] = Commonest(new), new.total()
            counts[j, "alike"] = sum(n for text, n in new.items() if table.lookalike(j, text))
        return counts

    def measure(self, gate: Gate, counts: Counts, batch: Batch) -> Measurement:
        if not (table := gate.detector.table):
            return Measurement([], self.all_well, tested=False)
        mixes = [
            Mix(
                table,
                j,
                known=counts[j, "known"],
                new=counts[j, "new"],
                unseen=counts[j, "unseen"],
                alike=counts[j, "alike"],
                is_past=gate.is_learning,
            )
            for j in table.coding.codes
            if counts and (counts[j, "known"] or counts[j, "unseen"]) and table.counts.values[j]
        ]
        if not mixes:
            return untested("no category has a value")
        level, columns = gate.level() / len(mixes), tuple(mix.name for mix in mixes)
        is_closed = np.array(
            [len(m.codes) <= CLOSED_VALUES and m.usually_new < HARMLESS_NEW for m in mixes]
        )

        def new_rows(k: int) -> Array:
            return table.unseen(batch.sample.features)[:, mixes[k].column]

        def statistic(name: str, axis: Axis, measure: Any, tell: Any, **more: Any) -> Statistic:
            values, chance = np.array([measure(mix, level) for mix in mixes]).T
            return Statistic(
                f"categories: {name}",
                values,
                chance,
                lambda k, usually: tell(mixes[k], usually),
                axis,
                columns,
                chart=lambda k: mixes[k].chart(),
                subject="The values of {}",
                is_drift=name != "respelt",
                **more,
            )

        respelt, new = Axis("Rows where {} is spelt anew"), Axis("Rows where {} has a new value")
        new_warning_margin = np.where(is_closed, FAILING_NEW, SEASONAL_NEW)
        statistics = [
            statistic("respelt", respelt, Mix.respelt, Mix.tell_respelt, at_fault=new_rows),
            statistic(
                "new",
                new,
                Mix.unseen,
                Mix.tell_unseen,
                at_fault=new_rows,
                warning_margin=new_warning_margin,
            ),
            statistic(
                "vanished", VANISHED, Mix.vanished, Mix.tell_vanished, warning_margin=SEASONAL_VALUE
            ),
            statistic("mix", MIX, Mix.changed, Mix.tell_changed, warning_margin=SEASONAL_GAP),
        ]
        few = [f"{mix.name} {quoted(mix.new.ranked[0][0])}" for mix in mixes if mix.new]
        aside = f", though a few rows have a new one: {listed(few, 3)}" if few else ""
        return Measurement(statistics, f"Every category has its usual values{aside}.")


TEST = Categories()
