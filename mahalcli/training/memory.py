"""Refusing a fit that cannot have the memory it needs, before it has taken any time."""

import ctypes
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from mahalcli.engines.cgroups import memory_limit
from mahalcli.errors import MahalError
from mahalcli.model.methods import METHODS
from mahalcli.model.settings import Settings

MATRICES = 6  # of D x D, that even the leanest fit holds at its peak
FOR_EIGENVECTORS = 3
FOR_BACKGROUND = 2


def _allowances() -> Iterator[tuple[int, int, str]]:
    """Each limit, how much of it is in use, and what sets it."""
    if sys.platform == "win32":
        status = (ctypes.c_uint64 * 8)(64)  # a MEMORYSTATUSEX: its size, and then the total
        if ctypes.windll.kernel32.GlobalMemoryStatusEx(status):
            yield status[1], 0, "this machine has"
        return
    import resource

    page = os.sysconf("SC_PAGE_SIZE")
    yield os.sysconf("SC_PHYS_PAGES") * page, 0, "this machine has"
    if not (usage := Path("/proc/self/statm")).is_file():
        return
    mapped, resident, *_, data, _ = (page * int(pages) for pages in usage.read_text().split())
    for kind, used, flag in (resource.RLIMIT_AS, mapped, "-v"), (resource.RLIMIT_DATA, data, "-d"):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            yield limit, used, f"ulimit {flag} allows"
    if allowed := memory_limit():
        yield allowed, resident, "this container allows"


def check_memory(
    name: str, dim: int, rows: int | None = None, settings: Settings | None = None
) -> None:
    matrices = MATRICES
    if settings:
        is_singular = settings.covariance == "empirical" and rows is not None and rows <= dim
        matrices += FOR_EIGENVECTORS * (is_singular or settings.rcond is not None)
        matrices += FOR_BACKGROUND * METHODS[settings.method].uses_background
    for limit, used, source in _allowances():
        if (needed := used + matrices * 8 * dim**2) > limit:
            could_be_leaner = matrices > MATRICES + FOR_BACKGROUND
            hint = ", but --covariance oas needs a third less" if could_be_leaner else ""
            raise MahalError(
                f"Out of memory: {name} has {dim:,} columns, and this fit needs about "
                f"{needed / 2**30:.1f} GiB, but {source} {limit / 2**30:.1f} GiB.",
                "Allow more, or reduce the width by pooling or PCA. Fewer rows would not "
                f"help{hint}.",
            )
