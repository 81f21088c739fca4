"""The choices that define a model."""

import json
from dataclasses import dataclass
from itertools import accumulate
from typing import TypedDict

import numpy as np

from mahalcli.arrays import MAX_CLASSES, Array, unit_rows
from mahalcli.errors import MahalError, check_choice
from mahalcli.model.methods import METHODS, Method
from mahalcli.model.saved import REFIT, Arrays, Saved

MERGEABLE = ("empirical", "oas", "shrunk")  # known from the moments alone
IN_MEMORY = ("min-cov-det", "graphical-lasso")  # scikit-learn's own estimators
CLOSED_FORM = ("empirical", "ledoit-wolf", "oas", "shrunk")  # these stream, and leave one out
COVARIANCES = (*CLOSED_FORM, *IN_MEMORY)
MOST_NEIGHBOURS = 100


class Choices(TypedDict, total=False):
    """The settings that a caller may give. One that is left out, or is None, is not given."""

    auto: bool | None
    covariance: str | None
    method: str | None
    normalize: bool | None
    rcond: float | None
    no_labels: bool | None
    clusters: int | str | None
    neighbours: int | None
    table: bool | None


def _cluster_count(clusters: object) -> int | str | None:
    if clusters is None or clusters == "auto":
        return None if clusters is None else "auto"
    if not (str(clusters).isdecimal() and 1 <= int(str(clusters)) <= MAX_CLASSES):
        raise MahalError(
            f"'{clusters}' is not a choice for --clusters.",
            f"Use auto, or a whole number from 1 to {MAX_CLASSES:,}.",
        )
    return int(str(clusters))


@dataclass(frozen=True)
class Settings:
    """Each is a keyword of `fit`, so that `fit(rows, **vars(settings))` repeats them."""

    covariance: str = "empirical"
    method: str = "mahalanobis"
    normalize: bool = False
    rcond: float | None = None
    no_labels: bool = False
    clusters: int | str | None = None  # a number or "auto". It implies `no_labels`
    neighbours: int = 0
    auto: bool = False  # whether `--auto` chose these
    layers: tuple[tuple[str, int], ...] = ()  # each one's name and width, side by side in a row
    table: bool = False  # whether the columns have units of their own, categories and gaps

    def __post_init__(self) -> None:
        # Such as normalize=1 or a NumPy scalar, which a model file must not keep as they came.
        plain = {
            "normalize": bool(self.normalize),
            "no_labels": bool(self.no_labels) or self.clusters is not None,
            "rcond": None if self.rcond is None else float(self.rcond),
            "clusters": _cluster_count(self.clusters),
            "neighbours": int(self.neighbours),
            "auto": bool(self.auto),
            "table": bool(self.table),
            "layers": tuple((str(name), int(width)) for name, width in self.layers),
        }
        for name, value in plain.items():
            object.__setattr__(self, name, value)
        check_choice("--covariance", self.covariance, COVARIANCES)
        check_choice("--method", self.method, tuple(METHODS))
        if self.rcond is not None and not 0 <= self.rcond < 1:
            raise MahalError(f"--rcond {self.rcond} is out of range.", "Give 0 <= X < 1.")
        if self.rcond is not None and self.covariance in IN_MEMORY:
            raise MahalError(
                f"--rcond does not apply to {self.covariance}, which supplies its own precision.",
                "Leave one of them out.",
            )
        if not 0 <= self.neighbours <= MOST_NEIGHBOURS:
            raise MahalError(
                f"--neighbours {self.neighbours} is out of range.", f"Give 0 to {MOST_NEIGHBOURS}."
            )
        if not self.term_count:
            raise MahalError("--method neighbours has no term to score by.", "Pass --neighbours 5.")
        if self.covariance in IN_MEMORY and (self.neighbours or self.table or self.layers):
            raise MahalError(
                f"{self.covariance} cannot leave a row out, as --auto, --neighbours, --layers and "
                "--categories need.",
                "Use --covariance oas.",
            )
        if self.table and self.normalize:
            raise MahalError(
                "--normalize is for embeddings, and these rows have categories.",
                "Leave it out, or leave those columns out with --exclude.",
            )

    @property
    def gaussian_terms(self) -> Method:
        return METHODS[self.method]

    @property
    def term_count(self) -> int:
        return sum(self.gaussian_terms) * len(self.spans) + bool(self.neighbours)

    @property
    def spans(self) -> tuple[slice, ...]:
        """The columns of each layer. Without layers, all of them are one."""
        widths = [width for _, width in self.layers]
        ends = zip(accumulate(widths), widths, strict=True)
        return tuple(slice(end - width, end) for end, width in ends) or (slice(None),)

    @property
    def flags(self) -> str:
        """What to pass to `mahal fit` for these settings."""
        layers = ",".join(name for name, _ in self.layers)
        applies = {
            "--auto": self.auto and self.table,  # no other flag takes the rows for a table
            f"--method {self.method}": True,
            f"--covariance {self.covariance}": True,
            "--normalize": self.normalize,
            f"--clusters {self.clusters}" if self.clusters else "--no-labels": self.no_labels,
            f"--neighbours {self.neighbours}": self.neighbours,
            f"--layers {layers}": layers,
            f"--rcond {self.rcond}": self.rcond is not None,
        }
        return " ".join(flag for flag in applies if applies[flag])

    def prepare(self, rows: Array) -> Array:
        """Rows as the Gaussians see them. A table's need its `TableModel` too."""
        if self.normalize and self.layers:
            return np.hstack([unit_rows(rows[:, span]) for span in self.spans])
        return unit_rows(rows) if self.normalize else rows

    def to_arrays(self) -> Arrays:
        return {"settings": json.dumps(vars(self))}

    @classmethod
    def from_arrays(cls, saved: Saved) -> "Settings":
        with saved.parsing("settings") as stored:
            try:
                return cls(**stored)
            except MahalError as error:
                raise MahalError(
                    f"{saved.name}: cannot read the settings: {error.args[0]}",
                    f"Upgrade mahal if a newer one wrote it. {REFIT}",
                ) from error
