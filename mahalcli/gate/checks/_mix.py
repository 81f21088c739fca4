"""One category's values in a batch, beside those in training."""

from collections import Counter
from math import log, sqrt
from typing import Any

import numpy as np

from mahalcli.arrays import Array
from mahalcli.errors import listed
from mahalcli.gate.figures import Shares, percent
from mahalcli.gate.outlook import FALSE_FAILURES
from mahalcli.model.table import TableModel
from mahalcli.stats.beta_binomial import highest_shares, share_gap
from mahalcli.text import EXAMPLES, LONGEST_VALUE, shortened

HARMLESS_NEW = 0.002  # share of rows with new values, as when a rare one opens for the season
MAY_VANISH = 0.01  # values under this share of the rows come and go
NEARLY_GONE = 1 / 3  # of its usual share. A value that fell so low in the past may well be absent
HARMLESS_GAP = 0.1  # Cohen's h: from 50% of the rows to 55%, or from 1% to 2.2%
MOST_NEW_VALUES = 200  # that are counted by name


class Commonest(Counter[str]):
    """Adding two keeps only the commonest, so that ids in a category take no more memory."""

    def __add__(self, other: Any) -> Any:
        return Commonest(dict(Commonest(super().__add__(other)).ranked[:MOST_NEW_VALUES]))

    @property
    def ranked(self) -> list[tuple[str, int]]:
        """With ties in the order of their text, so that it does not depend on that of the rows."""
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
