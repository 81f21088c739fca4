"""The one error type and the one warning type that users meet.

A message names an option by its flag, as in "Pass --covariance oas". The command line prints it
as written, and a Python caller reads covariance='oas'.
"""

import errno
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module

SWITCHES = (
    "auto|drop-invalid|duplicates|explain|force|header|no-labels|normalize|only-ood|per-class|"
    "strict"
)
VALUED = (
    "allow-drift|alpha|by|calibration-rows|categories|clusters|covariance|delimiter|dtype|"
    "encoder|encoding|exclude|fdr|"
    "features-key|format|ids-key|ids|keep|labels-key|layers|max-invalid|max-rate|method|min-rows|"
    "against|verdicts|delay|holidays|segments|"
    "last|missing|neighbours|now|ood|query|rcond|recall|sheet|skip|timezone|window|"
    "store-rows|test-labels|test|text|tolerance|top"
)
_CHOICE = "auto|combined|mahalanobis|neighbours|oas|relative"
_OPTION = re.compile(
    rf"(?<!\S)--(?:(?P<switch>{SWITCHES})|(?P<off>no-header|no-auto)|(?P<listed>ignore-label)"
    rf"(?: (?P<item>\S+?)(?=\.?$))?|(?P<name>{VALUED})"
    rf"(?: (?P<number>-?[0-9]+(?:\.[0-9]+)?(?:e[-+]?[0-9]+)?)| (?P<choice>{_CHOICE}))?)(?![\w-])"
)
_COMMAND = re.compile(r"`mahal (\w+)`")


def in_python(message: str) -> str:
    """Respells a message for Python: flags become keywords, and commands become functions."""

    def keyword(found: re.Match[str]) -> str:
        if found["off"]:
            return f"{found['off'][3:]}=False"
        if found["listed"]:
            return "ignore_labels" + (f"=[{found['item']!r}]" if found["item"] else "")
        name = (found["switch"] or found["name"]).replace("-", "_")
        value = found["number"] or (found["choice"] and repr(found["choice"]))
        return f"{name}=True" if found["switch"] else f"{name}={value}" if value else f"`{name}`"

    return _COMMAND.sub(r"`mahalcli.\1`", _OPTION.sub(keyword, message))


class MahalError(ValueError):
    """Bad input or usage, told as a cause and a remedy. `args` holds both with their flags."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause, remedy)
        self.cause = in_python(cause)
        self.remedy = in_python(remedy)

    def __str__(self) -> str:
        return f"{self.cause} {self.remedy}".strip()


class ChangedSchema(MahalError):
    """These columns of a table are gone, or hold another type. To `check`, that is a verdict."""

    def __init__(self, cause: str, remedy: str = "", columns: tuple[str, ...] = ()) -> None:
        super().__init__(cause, remedy)
        self.columns = columns


class TooFewRows(MahalError):
    """There are too few rows to calibrate a model that promises verdicts."""


class MahalWarning(UserWarning):
    """Something was assumed or left out, and the work went on. `args` holds it with its flags."""

    def __str__(self) -> str:
        return in_python(super().__str__())


_held: ContextVar[list[str] | None] = ContextVar("held_warnings", default=None)


def warn(message: str) -> None:
    held = _held.get()
    if held is None:
        warnings.warn(message, MahalWarning, stacklevel=3)
    else:
        held.append(message)


@contextmanager
def hold_warnings() -> Iterator[list[str]]:
    """Collect this thread's warnings. `warnings.catch_warnings` would take every thread's."""
    held: list[str] = []
    token = _held.set(held)
    try:
        yield held
    finally:
        _held.reset(token)


def is_closed_pipe(error: BaseException | None) -> bool:
    codes = (errno.EPIPE, errno.EINVAL) if os.name == "nt" else (errno.EPIPE,)
    return isinstance(error, OSError) and error.errno in codes


def require(module: str, extra: str, purpose: str) -> None:
    """Import an optional library, or say how to install it."""
    try:
        import_module(module)
    except ModuleNotFoundError as error:
        raise MahalError(
            f"{purpose} needs {module}, which is not installed.",
            f"Install mahal with its extra '{extra}'. In a clone: pip install '.[{extra}]'",
        ) from error


def listed(items: Iterable[object], most: int = 8) -> str:
    """The first few items, for a message."""
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def counted(number: int, noun: str) -> str:
    ending = "" if number == 1 else "es" if noun.endswith("s") else "s"
    return f"{number:,} {noun}{ending}"


def check_choice(flag: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise MahalError(f"'{value}' is not a choice for {flag}.", f"Use {', '.join(choices)}.")


def check_share(flag: str, value: float, closed: bool = False) -> None:
    """Refuses a value outside 0 to 1. The two ends are allowed only if `closed`."""
    if not (0 <= value <= 1 if closed else 0 < value < 1):
        raise MahalError(f"{flag} {value:g} is not between 0 and 1.", "For 5%, give 0.05.")
