"""The one error type and the one warning type that users meet."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module


class MahalError(ValueError):
    """Bad input or usage, told as a cause and a remedy."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause} {self.remedy}".strip()


class MahalWarning(UserWarning):
    """Something was assumed or left out, and the work went on."""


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


def require(module: str, extra: str, purpose: str) -> None:
    """Import an optional library, or say how to install it."""
    try:
        import_module(module)
    except ModuleNotFoundError as error:
        raise MahalError(
            f"{purpose} needs {module}, which is not installed.",
            f"In mahal's environment, run: pip install 'mahalcli[{extra}]'",
        ) from error


def listed(items: Iterable[object], most: int = 8) -> str:
    """The first few items, for a message."""
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def counted(number: int, noun: str) -> str:
    ending = "" if number == 1 else "es" if noun.endswith("s") else "s"
    return f"{number:,} {noun}{ending}"
