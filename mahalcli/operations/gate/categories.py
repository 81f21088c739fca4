"""Fails where a category of a table has a new value, has lost one, or changed its mix."""

from collections import Counter
from math import log, sqrt
from typing import Self

import numpy as np

from mahalcli.arrays import Array
from mahalcli.errors import listed
from mahalcli.operations.gate.base import (
    BatchRows,
    Gate,
    Measurement,
    Statistic,
    TableTest,
    untested,
)
from mahalcli.operations.gate.figures import Axis, Shares, percent, two_digits
from mahalcli.stats.beta_binomial import highest_shares, share_gap
from mahalcli.text import shortened

FALSE_FAILURES = 0.001  # of each statistic
HARMLESS_NEW = 0.002  # share of rows with new values, as when a rare one opens for the season
MAY_VANISH = 0.01  # values under this share of the rows come and go
HARMLESS_GAP = 0.1  # Cohen's h: from 50% of the rows to 55%, or from 1% to 2.2%
MOST_NEW_VALUES = 200  # that are counted by name
LONGEST_VALUE = 40
CHARTED = 6


class Categories(TableTest):
    name = title = "categories"

    def __init__(self, total: int | None = None) -> None:
        self.known: dict[int, Counter[str]] = {}  # by column
        self.new: dict[int, Counter[str]] = {}  # the commonest only
        self.unseen: Counter[int] = Counter()  # rows with any new value
        self.lookalike: Counter[int] = Counter()

    @classmethod
    def applies(cls, gate: Gate) -> bool:
        return super().applies(gate) and bool(gate.table.is_category.any())

    def add(self, gate: Gate, rows: BatchRows) -> None:
        table = gate.table
        for j in np.flatnonzero(table.is_category).tolist():
            cells = rows.features[:, j]
            codes, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
            known, new = self.known.setdefault(j, Counter()), self.new.setdefault(j, Counter())
            for code, count in zip(codes.tolist(), counts.tolist(), strict=True):
                text = table.code_texts.get(code) or rows.texts.get(code, "?")
                if text in table.values[j]:
                    known[text] += count
                else:
                    new[text] += count
                    self.unseen[j] += count
                    self.lookalike[j] += count * (table.lookalike(j, text) is not None)

    def merge(self, other: Self) -> None:
        self.unseen.update(other.unseen)
        self.lookalike.update(other.lookalike)
        for j, counts in other.known.items():
            self.known.setdefault(j, Counter()).update(counts)
            new = self.new.get(j, Counter()) + other.new[j]
            self.new[j] = Counter(dict(_commonest(new)[:MOST_NEW_VALUES]))

    def measure(self, gate: Gate) -> Measurement:
        table = gate.table
        mixes = {
            j: _Mix(gate, j, known, self.new[j], self.unseen[j], self.lookalike[j])
            for j, known in self.known.items()
            if (known or self.unseen[j]) and table.values[j]
        }
        if not mixes:
            return untested("no category has a value")
        level = FALSE_FAILURES / len(mixes)
        statistics = []
        for name, axis, measure, describe in (
            ("respelt", Axis("Rows where {} is spelt anew"), _Mix.respelt, _Mix.tell_respelt),
            ("new", Axis("Rows where {} has a new value"), _Mix.unseen, _Mix.tell_unseen),
            ("vanished", VANISHED, _Mix.vanished, _Mix.tell_vanished),
            ("mix", MIX, _Mix.changed, _Mix.tell_changed),
        ):
            values, chance = np.full((2, len(table.names)), np.nan)
            for j, mix in mixes.items():
                values[j], chance[j] = measure(mix, level)
            statistics.append(
                Statistic(
                    f"categories: {name}",
                    values,
                    chance,
                    lambda j, usually, describe=describe: describe(mixes[j], usually),  # type: ignore[misc]
                    axis,
                    lambda j: mixes[j].chart(),
                    is_drift=name != "respelt",
                    subject="The values of {}",
                )
            )
        few = [f"{m.name} {_quoted(_commonest(m.new)[0][0])}" for m in mixes.values() if m.new]
        aside = f", though a few rows have a new one: {listed(few, 3)}" if few else ""
        return Measurement(statistics, f"Every category has its usual values{aside}.")


VANISHED = Axis("The usual share of the commonest value that {} lacks")
MIX = Axis("The largest change in the share of a value of {}, as Cohen's h", two_digits)


def _commonest(counts: Counter[str]) -> list[tuple[str, int]]:
    """With ties in the order of their text, so that it does not depend on that of the rows."""
    return sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))


def _quoted(value: str) -> str:
    return f"'{shortened(value, LONGEST_VALUE)}'"


class _Mix:
    """One category's values in a batch, beside training's. Each statistic comes with its limit."""

    def __init__(
        self,
        gate: Gate,
        j: int,
        known: Counter[str],
        new: Counter[str],
        unseen: int,
        alike: int,
    ) -> None:
        table = gate.table
        self.name, self.new, self._table, self._column = table.names[j], new, table, j
        self._rows, self._usual_rows = known.total() + unseen, table.rows - int(table.missing[j])
        self._unseen, self._alike = unseen / self._rows, alike / self._rows
        self._values = list(table.values[j])
        counts = np.array(list(table.values[j].values()))
        # Nothing tells how common a value is that `update` taught, so shares are of the other rows.
        is_taught = np.array([(self.name, v) in gate.detector.taught_values for v in self._values])
        now = np.array([known[value] for value in self._values])
        self._mix_rows = max(self._rows - int(now[is_taught].sum()), 1)
        self._usual_mix_rows = max(self._usual_rows - int(counts[is_taught].sum()), 1)
        self._usual: Array = counts * ~is_taught / self._usual_mix_rows
        self._now: Array = now * ~is_taught / self._mix_rows
        self._gone = self._usual * (self._now == 0)
        self._gaps = np.abs(share_gap(self._now, self._usual))
        # Good and Turing: new values are about as common as those that training saw once.
        self._usually_new = float((counts == 1).sum() + table.pooled[j]) / self._usual_rows

    def _highest(self, rate: float, level: float) -> float:
        return float(highest_shares(self._rows, self._usual_rows, np.array([rate]), level)[0])

    def respelt(self, level: float) -> tuple[float, float]:
        return self._alike, self._highest(self._usually_new, level)

    def unseen(self, level: float) -> tuple[float, float]:
        return self._unseen, self._highest(1.25 * self._usually_new + HARMLESS_NEW, level)

    def vanished(self, level: float) -> tuple[float, float]:
        # Each value whose share is s is absent from n rows with a chance under exp(-n·s).
        fewer = min(self._mix_rows, self._usual_mix_rows)
        noise = log(len(self._values) / level) * (1 / fewer + 1 / self._usual_mix_rows)
        return float(self._gone.max()), max(noise, MAY_VANISH)

    def changed(self, level: float) -> tuple[float, float]:
        deviations = sqrt(2 * log(len(self._values) / level))
        noise = deviations * sqrt(1 / self._mix_rows + 1 / self._usual_mix_rows)
        return float(self._gaps.max()), HARMLESS_GAP + noise

    def _also_gone(self) -> str:
        is_clear = self._gone.max() > self.vanished(FALSE_FAILURES)[1]
        return f", and {self._lost()}" if is_clear else ""

    def _lost(self) -> str:
        k = self._gone.argmax()
        return f"{_quoted(self._values[k])} has vanished, from {percent(self._usual[k])} of rows"

    def tell_respelt(self, usually: str) -> str:
        pairs = ((new, self._table.lookalike(self._column, new)) for new, _ in _commonest(self.new))
        told = [f"{_quoted(new)} for {_quoted(known)}" for new, known in pairs if known is not None]
        clause = (
            f"{self.name} has {listed(told, 2) or 'values'} in {percent(self._alike)} of rows, "
            "which differs from the known value only in case, spaces or Unicode form"
        )
        return clause + f", and other new values in {percent(self._unseen - self._alike)}" * (
            self._unseen > 2 * self._alike
        )

    def tell_unseen(self, usually: str) -> str:
        values = listed((_quoted(value) for value, _ in _commonest(self.new)), 3)
        what = "a new value" if len(self.new) == 1 else "new values"
        usually = usually or f", usually {percent(self._usually_new)}"
        told = f"{self.name} has {what}, {values}, in {percent(self._unseen)} of rows{usually}"
        return told + self._also_gone()

    def tell_vanished(self, usually: str) -> str:
        return f"{self.name} {self._lost()}"

    def tell_changed(self, usually: str) -> str:
        k = self._gaps.argmax()
        return (
            f"{self.name} is {_quoted(self._values[k])} in {percent(self._now[k])} of rows, "
            f"usually about {percent(self._usual[k])}"
        )

    def chart(self) -> Shares:
        bars = [(value, 0.0, count / self._rows) for value, count in _commonest(self.new)[:CHARTED]]
        bars += zip(self._values, self._usual.tolist(), self._now.tolist(), strict=True)
        bars.sort(key=lambda bar: -abs(bar[2] - bar[1]))
        return Shares(*map(list, zip(*bars[:CHARTED], strict=True)))
