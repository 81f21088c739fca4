"""The choices that define a model."""

from dataclasses import dataclass

from mahalcli.arrays import MAX_CLASSES, Array
from mahalcli.errors import MahalError, check_choice
from mahalcli.gaussian.normalize import unit_rows
from mahalcli.model.methods import METHODS

MERGEABLE = ("empirical", "oas", "shrunk")  # known from the moments alone
IN_MEMORY = ("min-cov-det", "graphical-lasso")  # scikit-learn's own estimators
CLOSED_FORM = ("empirical", "ledoit-wolf", "oas", "shrunk")  # these stream, and leave one out
COVARIANCES = (*CLOSED_FORM, *IN_MEMORY)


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
    covariance: str = "empirical"
    method: str = "mahalanobis"
    normalize: bool = False
    rcond: float | None = None
    no_labels: bool = False
    clusters: int | str | None = None  # a number or "auto". It implies `no_labels`
    neighbours: int = 0
    auto: bool = False  # whether `--auto` chose these

    def __post_init__(self) -> None:
        # Such as normalize=1 or a NumPy scalar, which a model file must not keep as they came.
        plain = {
            "normalize": bool(self.normalize),
            "no_labels": bool(self.no_labels) or self.clusters is not None,
            "rcond": None if self.rcond is None else float(self.rcond),
            "clusters": _cluster_count(self.clusters),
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

    @property
    def searches_locally(self) -> bool:
        """Whether new classes are looked for against the stored rows."""
        return self.auto or bool(self.neighbours)

    @property
    def flags(self) -> str:
        """What to pass to `mahal fit` for these settings."""
        flags = [f"--method {self.method}", f"--covariance {self.covariance}"]
        unlabelled = f"--clusters {self.clusters}" if self.clusters else "--no-labels"
        flags += ["--normalize"] * self.normalize + [unlabelled] * self.no_labels
        return " ".join(flags + [f"--rcond {self.rcond}"] * (self.rcond is not None))

    def prepare(self, rows: Array) -> Array:
        """Rows as the model sees them, at fit and at score."""
        return unit_rows(rows) if self.normalize else rows
