"""Keeping the exit code right when BLAS runs into a memory cap.

OpenBLAS then calls exit(1) itself, past every Python handler, and 1 would mean "the batch failed".
C exit handlers run last in, first out, so the newest `_exit` among them sets the code.
"""

import ctypes
import sys


def _is_capped() -> bool:
    if sys.platform != "linux":
        return False
    import resource

    limits = resource.RLIMIT_AS, resource.RLIMIT_DATA
    return any(resource.getrlimit(limit)[0] != resource.RLIM_INFINITY for limit in limits)


def set_native_exit(code: int, message: str = "") -> None:
    """Under a cap, make C's exit() print this message and end with this code, not its own."""
    if not _is_capped():
        return
    libc = ctypes.CDLL(None)
    libc["__cxa_atexit"](libc._exit, ctypes.c_void_p(code), None)
    if message:
        libc.strdup.restype = ctypes.c_void_p
        libc["__cxa_atexit"](libc.perror, ctypes.c_void_p(libc.strdup(message.encode())), None)
