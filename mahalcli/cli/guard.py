"""The one place where errors become messages and exit codes."""

import ctypes
import gc
import io
import os
import signal
import sys
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any, NoReturn, ParamSpec

from mahalcli.cli.display.messages import say
from mahalcli.errors import MahalError, MahalWarning, is_closed_pipe

DONE, BATCH_FAILED, ERROR, INTERRUPTED, TERMINATED = 0, 1, 2, 130, 143

P = ParamSpec("P")


class Finished(BaseException):
    """Carries an exit code past Typer, which turns several kinds of error into exit 1."""

    def __init__(self, code: int) -> None:
        self.code = code


def guarded(command: Callable[P, None]) -> Callable[P, None]:
    @wraps(command)
    def run(*args: P.args, **kwargs: P.kwargs) -> None:
        gc.freeze()  # what start-up made stays for good, so the collector need not look at it
        gc.enable()
        try:
            command(*args, **kwargs)
        except (Exception, KeyboardInterrupt) as error:
            raise Finished(_report(error)) from error

    return run


def exit_code_of(program: Callable[[], None]) -> int:
    signal.signal(signal.SIGTERM, _terminate)
    if os.name == "nt" and isinstance(sys.stderr, io.TextIOWrapper):
        # As standard output is. A pipe would get the code page, which lacks most names.
        sys.stderr.reconfigure(encoding="utf-8", errors="backslashreplace")
    warnings.simplefilter("default", MahalWarning)
    warnings.showwarning = _show_warning
    set_native_exit(ERROR, "error: Out of memory. Allow more, or pass --threads 1")
    code = DONE
    try:
        program()
    except Finished as finished:
        code = finished.code
    except SystemExit as stop:  # from Typer: help, completion, or bad usage
        closed_pipe = is_closed_pipe(stop.__context__)
        code = DONE if closed_pipe or not stop.code else INTERRUPTED if stop.code == 130 else ERROR
    except (Exception, KeyboardInterrupt) as error:  # before any command, as in printing help
        code = DONE if is_closed_pipe(error) else _report(error)
    _flush()
    set_native_exit(code)
    return code


def _report(error: BaseException) -> int:
    if isinstance(error, KeyboardInterrupt):
        return INTERRUPTED
    if isinstance(error, BrokenPipeError):
        return DONE
    if os.environ.get("MAHAL_TRACEBACK"):
        sys.excepthook(type(error), error, error.__traceback__)
    cause, remedy = explain(error)
    say(f"error: {cause}", *filter(None, [remedy]))
    return ERROR


def explain(error: BaseException) -> tuple[str, str]:
    if isinstance(error, MahalError):
        return error.args[0], error.args[1]  # with flags, not keywords
    # A memory cap also shows as a thread that will not start or a library that will not load.
    symptoms = ("can't start new thread", "failed to map segment", "Cannot allocate memory")
    if isinstance(error, MemoryError) or any(symptom in str(error) for symptom in symptoms):
        return (
            f"Out of memory. {error}".strip(),
            "Allow more, or pass --threads 1. A model takes memory with the square of its columns.",
        )
    if isinstance(error, OSError):
        where = f"{error.filename}: " if error.filename else ""
        return f"{where}{error.strerror or error}.", "Check the path, permissions and free space."
    return (
        f"Unexpected {type(error).__name__}: {error}",
        "This may be a bug in mahal. Set MAHAL_TRACEBACK=1 to see where it happened.",
    )


def _terminate(*_: object) -> NoReturn:
    raise Finished(TERMINATED)  # unwinding removes the temporary files


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    say(f"warning: {message.args[0] if isinstance(message, MahalWarning) else message}")


def _flush() -> None:
    """Python would otherwise meet a closed pipe on its way out, and exit 120."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _is_capped() -> bool:
    if sys.platform != "linux":
        return False
    import resource

    limits = resource.RLIMIT_AS, resource.RLIMIT_DATA
    return any(resource.getrlimit(limit)[0] != resource.RLIM_INFINITY for limit in limits)


def set_native_exit(code: int, message: str = "") -> None:
    """Under a memory cap, makes C's exit() print this message and end with this code.

    OpenBLAS calls exit(1) when it runs into the cap, and 1 would mean "the batch failed". C's exit
    handlers run last in, first out, so the newest `_exit` among them sets the code.
    """
    if not _is_capped():
        return
    libc = ctypes.CDLL(None)
    libc["__cxa_atexit"](libc._exit, ctypes.c_void_p(code), None)
    if message:
        libc.strdup.restype = ctypes.c_void_p
        libc["__cxa_atexit"](libc.perror, ctypes.c_void_p(libc.strdup(message.encode())), None)
