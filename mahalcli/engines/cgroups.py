"""The limits that Linux sets on this process's container, or on any group above it."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

ROOT = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def _folders(controller: str) -> Iterator[Path]:
    """Version 2 has one tree, and version 1 has one for each controller."""
    lines = MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.is_file() else []
    for _, controllers, group in (line.split(":", 2) for line in lines):
        if not controllers or controller in controllers.split(","):
            # Inside a container, the tree may start at its own group, so only the top exists.
            path = PurePosixPath(group.lstrip("/"))
            top = ROOT / controller if controllers else ROOT
            yield from (top / folder for folder in (path, *path.parents))


def _numbers(folder: Path, *names: str) -> list[int]:
    """Reads the numbers in some files. There are none if a file is absent or sets no limit."""
    with suppress(OSError, ValueError):
        numbers = [int(word) for name in names for word in (folder / name).read_text().split()]
        return numbers if min(numbers) > 0 else []
    return []


def memory_limit() -> int | None:
    """Gives the tightest limit on memory, in bytes."""
    names = "memory.max", "memory.limit_in_bytes"
    limits = (n for folder in _folders("memory") for name in names for n in _numbers(folder, name))
    return min(limits, default=None)


def cpu_limit() -> int | None:
    quotas = (
        _numbers(folder, "cpu.max") or _numbers(folder, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        for folder in _folders("cpu")
    )
    return min(
        (math.ceil(quota[0] / quota[1]) for quota in quotas if len(quota) == 2), default=None
    )
