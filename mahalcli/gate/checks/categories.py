"""Fails where a category has a new value, has lost one, or has changed its mix."""

from collections import Counter
from math import log, sqrt
from typing import Any

import numpy as np

from mahalcli.arrays import COMMON_VALUES, Array
from mahalcli.errors import listed
from mahalcli.gate.base import Batch, Counts, Gate, GateTest, Measurement, Statistic, untested
from mahalcli.gate.figures import Axis, Shares, percent, two_digits
from mahalcli.gate.outlook import FALSE_FAILURES
from mahalcli.gate.rows import BatchRows
from mahalcli.model.table import TableModel
from mahalcli.stats.beta_binomial import highest_shares, share_gap
from mahalcli.stats.column_counts import value_counts
from mahalcli.text import EXAMPLES, LONGEST_VALUE, shortened

HARMLESS_NEW = 0.002  # share of rows with new values, as when a rare one opens for the season
MAY_VANISH = 0.01  # values under this share of the rows come and go
NEARLY_GONE = 1 / 3  # of its usual share. A value that fell so low in the past may well be absent
HARMLESS_GAP = 0.1  # Cohen's h: from 50% of the rows to 55%, or from 1% to 2.2%
FAILING_NEW = 0.02  # share of rows with new values, in a column that had the same few throughout
CLOSED_VALUES = 30  # of such a column, at most
SEASONAL_NEW = 0.25  # the same for any other column
SEASONAL_VALUE = 0.1  # the share of rows of a value that may come and go with the season
SEASONAL_GAP = 0.8  # Cohen's h: from 10% of the rows to 44%
VANISHED = Axis("The usual share of the commonest value that {} lacks")
MIX = Axis("The largest change in the share of a value of {}, as Cohen's h", two_digits)


class Commonest(Counter[str]):
    """Adding two keeps only the commonest, so that ids in a category take no more memory."""

    def __add__(self, other: Any) -> Any:
        return Commonest(dict(Commonest(super().__add__(other)).ranked[:COMMON_VALUES]))

    @property
    def ranked(self) -> list[tuple[str, int]]:
        """The commonest come first. Ties go by their text, so the rows' order does not matter."""
        return sorted(self.items(), key=lambda pair: (-pair[1], pair[0]))


def quoted(value: str) -> str:
    return f"'{shortened(value, LONGEST_VALUE)}'"


class Mix:
    """Each statistic comes with its sampling limit."""

    def __init__(
        self,
        table: TableModel,
        j: int,
        known: Counter[float],
        new: Commonest,
        unseen: int,
        alike: int,
        is_past: bool,
    ) -> None:
        self.name, self.new, self._table, self.column = table.names[j], new, table, j
        self._rows = known.total() + unseen
        self._usual_rows = table.counts.rows - int(table.counts.missing[j])
        self._unseen, self._alike = unseen / self._rows, alike / self._rows
        self.codes = list(table.counts.values[j])
        self._texts = [table.counts.texts.get(code, "a rare value") for code in self.codes]
        counts = np.array(list(table.counts.values[j].values()))
        # Nothing tells how common a value is that `update` taught, so shares are of the other rows.
        is_taught = np.isin(self.codes, [code for name, code in table.taught if name == self.name])
        now = np.array([known.get(code, 0) for code in self.codes])
        self._mix_rows = max(self._rows - int(now[is_taught].sum()), 1)
        self._usual_mix_rows = max(self._usual_rows - int(counts[is_taught].sum()), 1)
        self._usual: Array = counts * ~is_taught / self._usual_mix_rows
        self._now: Array = now * ~is_taught / self._mix_rows
        self._gone = self._usual * (self._now <= is_past * NEARLY_GONE * self._usual)
        # Half a row towards the usual share, without which a count of 0 would look too sure.
        half = 0.5 / self._mix_rows
        self._gaps = np.abs(
            share_gap(self._now + (self._usual - self._now).clip(-half, half), self._usual)
        )
        self.usually_new = float(table.new_rows[j]) / self._usual_rows

    def _named(self, k: int) -> str:
        if self.codes[k] in self._table.counts.texts:
            return quoted(self._texts[k])
        return self._texts[k]

    def _highest(self, rate: float, level: float) -> float:
        return float(highest_shares(self._rows, self._usual_rows, np.array([rate]), level)[0])

    def respelt(self, level: float) -> tuple[float, float]:
        return self._alike, self._highest(self.usually_new, level)

    def unseen(self, level: float) -> tuple[float, float]:
        return self._unseen, self._highest(1.25 * self.usually_new + HARMLESS_NEW, level)

    def vanished(self, level: float) -> tuple[float, float]:
        # Each value whose share is s is absent from n rows with a chance under exp(-n·s).
        fewer = min(self._mix_rows, self._usual_mix_rows)
        noise = log(len(self.codes) / level) * (1 / fewer + 1 / self._usual_mix_rows)
        return float(self._gone.max()), max(noise, MAY_VANISH)

    def changed(self, level: float) -> tuple[float, float]:
        deviations = sqrt(2 * log(len(self.codes) / level))
        noise = deviations * sqrt(1 / self._mix_rows + 1 / self._usual_mix_rows)
        return float(self._gaps.max()), HARMLESS_GAP + noise

    def _also_gone(self) -> str:
        is_clear = self._gone.max() > self.vanished(FALSE_FAILURES)[1]
        return f", and {self._lost()}" if is_clear else ""

    def _lost(self) -> str:
        k = int(self._gone.argmax())
        return f"{self._named(k)} has vanished, from {percent(self._usual[k])} of rows"

    def tell_respelt(self, usually: str) -> str:
        pairs = ((new, self._table.lookalike(self.column, new)) for new, _ in self.new.ranked)
        told = [f"{quoted(new)} for {quoted(known)}" for new, known in pairs if known is not None]
        clause = (
            f"{self.name} has {listed(told, 2) or 'values'} in {percent(self._alike)} of rows, "
            "which differs from the known value only in case, spaces or Unicode form"
        )
        if self._unseen > 2 * self._alike:
            clause += f", and other new values in {percent(self._unseen - self._alike)}"
        return clause

    def tell_unseen(self, usually: str) -> str:
        values = listed((quoted(value) for value, _ in self.new.ranked), 3)
        what = "a new value" if len(self.new) == 1 else "new values"
        usually = usually or f", usually {percent(self.usually_new)}"
        told = f"{self.name} has {what}, {values}, in {percent(self._unseen)} of rows{usually}"
        return told + self._also_gone()

    def tell_vanished(self, usually: str) -> str:
        return f"{self.name} {self._lost()}"

    def tell_changed(self, usually: str) -> str:
        k = int(self._gaps.argmax())
        return (
            f"{self.name} is {self._named(k)} in {percent(self._now[k])} of rows, "
            f"usually about {percent(self._usual[k])}"
        )

    def chart(self) -> Shares:
        bars = [(value, 0.0, count / self._rows) for value, count in self.new.ranked[:EXAMPLES]]
        bars += zip(self._texts, self._usual.tolist(), self._now.tolist(), strict=True)
        bars.sort(key=lambda bar: -abs(bar[2] - bar[1]))
        return Shares(*map(list, zip(*bars[:EXAMPLES], strict=True)))


class Categories(GateTest):
    name, topic, needs = "categories", "Categories", "calibration"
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
            values, sampled = np.array([measure(mix, level) for mix in mixes]).T
            return Statistic(
                f"categories: {name}",
                values,
                sampled,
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
