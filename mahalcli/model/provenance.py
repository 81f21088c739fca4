"""What made a model, and telling its own training rows when they come back."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mahalcli.arrays import Array
from mahalcli.errors import warn
from mahalcli.gaussian.moments import Moments
from mahalcli.model.saved import FORMAT_VERSION, Arrays, Saved
from mahalcli.stats.repeats import occurrences, row_hashes
from mahalcli.stats.sampling import PROBED_ROWS
from mahalcli.version import __version__

MOST_HASHES = 20_000
NOTABLE_SHARE = 0.05  # of a batch. Real test sets repeat a few training rows


def _no_hashes() -> Array:
    return np.empty(0, np.uint64)


class TrainingMatches(NamedTuple):
    """A count of sampled rows, and of those among them that have a training row's hash."""

    rows: int = 0
    hits: int = 0

    def plus(self, other: "TrainingMatches") -> "TrainingMatches":
        return TrainingMatches(self.rows + other.rows, self.hits + other.hits)


@dataclass(frozen=True, eq=False)
class Provenance:
    version: str | None = None  # of mahal
    inputs: tuple[tuple[str, int], ...] = ()  # file names, with the rows that each gave
    rows: int = 0
    hashes: Array = field(default_factory=_no_hashes)  # of sampled rows without a twin, ascending
    chance: float = 0.0  # that a new row has one of them, as happens in discrete data
    parts: Array = field(default_factory=_no_hashes)  # a digest of each fit that went into it
    auto_reason: str = ""  # what `--auto` took the data for
    flaw: str = ""  # of an earlier release, for which the model should be fitted again
    format_version: int = FORMAT_VERSION  # of the file that it came from

    @classmethod
    def of(
        cls,
        moments: Moments,
        inputs: Sequence[tuple[str, int]] = (),
        sample: Array | None = None,
        pools: bool = False,
    ) -> "Provenance":
        """Records a fit. With `pools`, the classes are clusters, which differ between fits."""
        # In single precision, so that the order of the sums does not matter.
        with np.errstate(all="ignore"):
            moments = moments.pooled() if pools else moments
            facts = moments.counts.tobytes() + moments.means.astype(np.float32).tobytes()
        part = np.frombuffer(hashlib.sha256(facts).digest()[:8], np.uint64)
        hashes = _no_hashes() if sample is None else row_hashes(sample[:MOST_HASHES])
        values, counts = np.unique(hashes, return_counts=True)
        chance = 2 * int(occurrences(hashes)[2]) / max(len(hashes), 1)  # Good and Turing
        return cls(__version__, tuple(inputs), moments.rows, values[counts == 1], chance, part)

    def __add__(self, other: "Provenance") -> "Provenance":
        return Provenance(
            __version__,
            self.inputs + other.inputs,
            self.rows + other.rows,
            np.union1d(self.hashes, other.hashes)[:MOST_HASHES],
            min(self.chance + other.chance, 1.0),
            np.union1d(self.parts, other.parts),
            self.auto_reason,
        )

    def to_arrays(self) -> Arrays:
        keys = "version", "inputs", "rows", "chance", "auto_reason", "flaw"
        return {
            "provenance": json.dumps({key: getattr(self, key) for key in keys}),
            "training_hashes": self.hashes,
            "fit_digests": self.parts,
        }

    @classmethod
    def from_arrays(cls, saved: Saved) -> "Provenance":
        with saved.parsing("provenance") as stored:
            return cls(
                inputs=tuple((str(name), int(rows)) for name, rows in stored.pop("inputs")),
                hashes=saved.get("training_hashes", "u", (None,)),
                parts=saved.get("fit_digests", "u", (None,)),
                format_version=saved.scalar("format_version", "iu"),
                **stored,
            )

    def overlaps(self, other: "Provenance") -> bool:
        """Whether one fit went into both."""
        return bool(np.intersect1d(self.parts, other.parts).size)

    def training_matches(self, rows: Array) -> TrainingMatches:
        if not (len(self.hashes) and len(rows)):
            return TrainingMatches()
        hashes = row_hashes(rows[:: max(len(rows) // PROBED_ROWS, 1)])
        known = self.hashes.take(self.hashes.searchsorted(hashes), mode="clip")
        return TrainingMatches(len(hashes), int((known == hashes).sum()))

    def warn_of_training_rows(self, name: str, seen: TrainingMatches, consequence: str) -> None:
        if_all_were = seen.rows * len(self.hashes) / max(self.rows, 1)
        if seen.hits > 2 * seen.rows * self.chance + NOTABLE_SHARE * if_all_were + 2:
            share = min(seen.hits / if_all_were, 1)
            warn(f"{name}: about {share:.0%} of these are the model's training rows. {consequence}")
