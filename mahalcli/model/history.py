"""What the gate measured on past batches, which tells how much normal batches vary."""

import json
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mahalcli.arrays import Array
from mahalcli.errors import counted, listed
from mahalcli.model.saved import Arrays, Saved
from mahalcli.stats.usual_range import UsualRange, usual_range

ENOUGH_BATCHES = 14  # two of each weekday
BY_CHANCE = 0.05  # share of random samples that may exceed one sampling limit or another
BATCH_SIZE = "rows:"  # begins the names of the statistics that count a batch's rows


@dataclass(frozen=True, eq=False)
class History:
    by: str  # how the rows were split, as given to --by
    names: tuple[str, ...]  # of the batches
    rows: Array  # in each
    columns: tuple[str, ...]  # the model's
    # Under each statistic's name, (batches, 1) or (batches, columns). NaN where not measured.
    values: dict[str, Array]
    chance: dict[str, Array]  # the sampling limit of each value

    @property
    def batches(self) -> int:
        return len(self.names)

    @cached_property
    def usual_rows(self) -> float:
        return float(np.sort(self.rows)[self.batches // 2])

    @cached_property
    def usual(self) -> dict[str, UsualRange]:
        return {name: usual_range(self.values[name], self.chance[name]) for name in self.values}

    @cached_property
    def exceeds_chance(self) -> bool:
        """Whether batches differed by more than random samples of one population would."""
        of_rows = [name for name in self.values if not name.startswith(BATCH_SIZE)]
        beyond = [(self.values[name] > self.chance[name]).any(axis=1) for name in of_rows]
        return bool(np.any(beyond, axis=0).sum() > max(BY_CHANCE * self.batches, 1))

    def standing_out(self) -> dict[str, list[str]]:
        """The freak batches, each with the columns or tests concerned."""
        found: dict[int, dict[str, None]] = {}
        for name, usual in self.usual.items():
            for batch, j in zip(*np.nonzero(usual.freaks), strict=True):
                subject = self.columns[j] if len(usual.limit) > 1 else name.partition(":")[0]
                found.setdefault(batch, {})[subject] = None
        ranked = sorted(found, key=lambda batch: (-len(found[batch]), batch))
        return {self.names[batch]: list(found[batch]) for batch in ranked}

    def summary(self) -> list[str]:
        lines = [
            f"{self.batches:,} by {self.by}, from {self.names[0]} to {self.names[-1]}, of about "
            f"{counted(round(self.usual_rows), 'row')} each"
        ]
        if self.batches < ENOUGH_BATCHES:
            lines.append(f"so few give wide limits: {ENOUGH_BATCHES} or more are better")
        if odd := self.standing_out():
            told = listed((f"{name} ({listed(what, 2)})" for name, what in odd.items()), 5)
            lines.append(f"these stand out, and do not widen the limits: {told}")
        return lines

    def __add__(self, other: "History") -> "History":
        """The batches of both, with the statistics that both have."""
        is_reordered = set(self.columns) == set(other.columns)
        place = {name: j for j, name in enumerate(other.columns)}
        order = [place[name] for name in self.columns] if is_reordered else slice(None)

        def joined(ours: dict[str, Array], theirs: dict[str, Array]) -> dict[str, Array]:
            aligned = {k: v[:, order] if v.shape[1] > 1 else v for k, v in theirs.items()}
            return {k: np.vstack([v, aligned[k]]) for k, v in ours.items() if k in aligned}

        return History(
            self.by,
            self.names + other.names,
            np.concatenate([self.rows, other.rows]),
            self.columns,
            joined(self.values, other.values),
            joined(self.chance, other.chance),
        )

    def to_arrays(self) -> Arrays:
        widths = {name: values.shape[1] for name, values in self.values.items()}
        about = {"by": self.by, "batches": self.names, "columns": self.columns, "widths": widths}
        return {
            "history": json.dumps(about),
            "history_rows": self.rows,
            "history_values": np.hstack(list(self.values.values())),
            "history_chance": np.hstack(list(self.chance.values())),
        }

    @classmethod
    def from_arrays(cls, saved: Saved) -> "History":
        raise NotImplementedError
