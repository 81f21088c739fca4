import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from mahalcli import Threads, stream_scores
from mahalcli.engines import cgroups
from mahalcli.engines.base import Pass
from mahalcli.engines.threads import BlasLimit, usable_cpus
from mahalcli.inputs.opening import open_dataset
from tests.support import MAHAL, X

linux = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's accounting")


def test_results_come_in_order_from_threads_with_one_blas_thread_each():
    def work(chunk):
        time.sleep(0.02 * (chunk.start % 20 == 0))
        blas = max(lib["num_threads"] for lib in threadpool_info() if lib["user_api"] == "blas")
        return chunk.start, threading.get_ident(), blas

    results = Threads(3).map(work, open_dataset(X), Pass("", 10))
    starts, threads, blas = zip(*results, strict=True)
    assert starts == tuple(range(0, 300, 10))
    assert 1 < len(set(threads)) <= 3
    assert set(blas) == {1}


@linux
def test_the_default_respects_affinity():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        assert usable_cpus() == 1
    finally:
        os.sched_setaffinity(0, allowed)


NESTED = {"a/cpu.max": "50000 100000", "a/b/cpu.max": "max 100000", "a/b/memory.max": "900"}
VERSION_1 = {"cpu/cpu.cfs_quota_us": "99", "cpu/cpu.cfs_period_us": "100"}


@pytest.mark.parametrize(
    ("membership", "files", "limits"),
    [
        ("0::/a/b", NESTED | {"memory.max": "max", "a/memory.max": "800"}, (1, 800)),
        ("0::/", NESTED, (None, None)),
        (
            "4:cpu,cpuacct:/x\n5:memory:/x",
            VERSION_1 | {"memory/x/memory.limit_in_bytes": "7"},
            (1, 7),
        ),
        ("4:cpu:/", VERSION_1 | {"cpu/cpu.cfs_quota_us": "-1"}, (None, None)),
    ],
)
def test_a_containers_limits(monkeypatch, membership, files, limits):
    for name, content in (files | {"own": membership}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content)
    monkeypatch.setattr(cgroups, "ROOT", Path())
    monkeypatch.setattr(cgroups, "MEMBERSHIP", Path("own"))
    assert (cgroups.cpu_limit(), cgroups.memory_limit()) == limits
    assert usable_cpus() == 1 or not limits[0]


def peak_memory(command, stdin):
    """Through a small process, since a child's peak starts from its parent's."""
    program = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    arguments = [sys.executable, "-c", program, *MAHAL, *command.split(), "-q", "--threads=2"]
    return int(subprocess.check_output(arguments, input=stdin))


@linux
@pytest.mark.parametrize("source", ["x.npy", "x.npz", "-"])
def test_memory_does_not_grow_with_rows(source):
    block = np.random.default_rng(0).integers(4, size=(1000, 32)).astype(np.float32)
    peaks = []
    for rows in 150_000, 1_500_000:
        features = np.tile(block, (rows // 1000, 1))
        np.save("y.npy", np.arange(rows) % 3)
        if source == "x.npz":
            np.savez_compressed(source, features)
        else:
            np.save("x.npy", features)
        piped = Path("x.npy").read_bytes() if source == "-" else b""
        commands = f"fit {source} y.npy", f"score {source} -o out", f"score {source} --top=5 -o out"
        peaks.append([peak_memory(command, piped) for command in commands])
    # The larger file alone would add 170 MiB.
    assert (np.diff(peaks, axis=0) < 30 * 1024).all(), peaks


def test_overlapping_streams_leave_blas_as_it_was(detector):
    def counts():
        return [lib["num_threads"] for lib in threadpool_info() if lib["user_api"] == "blas"]

    with threadpool_limits(2, "blas"):
        before, rows = counts(), np.tile(X + 1, (400, 1))
        first, second = (iter(stream_scores(detector, rows, engine=Threads(2))) for _ in range(2))
        next(first), next(second), list(first), list(second)
        assert counts() == before


def test_a_limit_is_lifted_by_another_thread_than_the_one_that_set_it():
    def counts():
        return {lib["num_threads"] for lib in threadpool_info() if lib["user_api"] == "blas"}

    before, held = counts(), BlasLimit(other := max(counts()) % 2 + 1).held()
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        first.submit(held.__enter__).result()
        assert first.submit(counts).result() == {other}
        second.submit(held.__exit__, None, None, None).result()
        assert counts() == before
