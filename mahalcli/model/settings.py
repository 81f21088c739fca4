"""The choices that define a model."""

from dataclasses import dataclass

from mahalcli.arrays import Array
from mahalcli.errors import MahalError
from mahalcli.gaussian.normalize import unit_rows
from mahalcli.model.methods import METHODS

MERGEABLE = ("empirical", "oas", "shrunk")  # known from the moments alone
IN_MEMORY = ("min-cov-det", "graphical-lasso")  # scikit-learn's own estimators
CLOSED_FORM = ("empirical", "ledoit-wolf", "oas", "shrunk")  # these stream, and leave one out
COVARIANCES = (*CLOSED_FORM, *IN_MEMORY)


def check_choice(flag: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise MahalError(f"'{value}' is not a choice for {flag}.", f"Use {', '.join(choices)}.")


@dataclass(frozen=True)
class Settings:
    covariance: str = "empirical"
    method: str = "mahalanobis"
    normalize: bool = False
    rcond: float | None = None
    no_labels: bool = False

    def __post_init__(self) -> None:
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
    def flags(self) -> str:
        """What to pass to `mahal fit` for these settings."""
        flags = [f"--method {self.method}", f"--covariance {self.covariance}"]
        flags += ["--normalize"] * self.normalize + ["--no-labels"] * self.no_labels
        return " ".join(flags + [f"--rcond {self.rcond}"] * (self.rcond is not None))

    def prepare(self, rows: Array) -> Array:
        """Rows as the model sees them, at fit and at score."""
        return unit_rows(rows) if self.normalize else rows
