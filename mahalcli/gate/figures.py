"""How a statistic is shown to people: as a figure in a sentence, and in a chart."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mahalcli.arrays import Array


class Quantiles(NamedTuple):
    """A chart of a column of numbers."""

    usual: Array
    now: Array


class Shares(NamedTuple):
    """A chart of the share of rows that each label fits."""

    labels: list[str]
    usual: list[float]
    now: list[float]


Chart = Quantiles | Shares


def percent(share: float) -> str:
    """Formats a share, with decimals only where a small one needs them."""
    if 0 < share < 0.00095:
        return f"{100 * share:.2g}%" if share > 1e-6 else "under 0.0001%"
    return f"{share:.0%}" if share == 0 or 0.095 <= share <= 0.99 or share == 1 else f"{share:.1%}"


def figure(value: float) -> str:
    """Formats a value in a table's own units: whole from 100 on, and seldom with an exponent."""
    if not abs(value) < 1e15 or 0 < abs(value) < 1e-4:
        return f"{value:.3g}"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{round(float(f'{value:.3g}'), 8) + 0:g}"


def rounded(value: float) -> float:
    """Rounds to two digits, for a figure that follows "about"."""
    return float(f"{value:.2g}")


def two_digits(value: float) -> str:
    return f"{value:.2f}"


class Axis(NamedTuple):
    """How people are shown a statistic. It is kept for the reports, so it holds no rows."""

    title: str  # with {} for the column
    text: Callable[[float], str] = percent  # of a figure
    figure: Callable[[Array], Array] = np.asarray  # from the statistic's values

    @property
    def is_share(self) -> bool:
        return self.text is percent
