"""A real scheduler and two worker processes on loopback, against the local engine."""

import json
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pytest
from distributed import Client
from threadpoolctl import threadpool_info, threadpool_limits

import mahalcli
from tests.gate.tables import deliveries
from tests.support import PATIENCE, assert_close, blobs, npy_bytes, posix, refusal, run

ROWS, LABELS = blobs(150_000)
LABELS = np.array(["a", "b", "c"])[LABELS]

# Loaded by each worker. While a file `kill` exists, the first worker to get to its second chunk
# takes the file and dies, with one result in its memory and another under way.
PRELOAD = """
import os
from mahalcli.engines import worker as tasks
from mahalcli.inputs import dataset

def dask_setup(worker):
    read, chunks = dataset._pieces, []

    def deadly(*arguments):
        for chunk in read(*arguments):
            if os.path.exists("kill"):
                chunks.append(None)
            if len(chunks) == 2:
                try:
                    os.rename("kill", "killed")
                    os._exit(9)
                except FileNotFoundError:
                    pass
            yield chunk

    dataset._pieces = deadly
    sizes = tasks.file_sizes

    def file_sizes(paths):  # the same, during the checks before the work
        if os.path.exists("kill early") and str(worker.name) == "0":
            os._exit(9)
        return sizes(paths)

    tasks.file_sizes = file_sizes
"""


@contextmanager
def start_cluster(directory, workers=2):
    (directory / "preload.py").write_text(PRELOAD)
    dask, info = [sys.executable, "-m", "dask"], directory / "scheduler.json"
    options = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    with ExitStack() as stack:

        def start(*arguments):
            command = [*dask, *arguments, *options, f"--scheduler-file={info}"]
            process = stack.enter_context(subprocess.Popen(command, cwd=directory))
            stack.callback(process.kill)
            return process

        scheduler = start("scheduler", "--port=0")
        started = [
            start(
                "worker", "--nthreads=1", "--no-nanny", "--preload=preload.py", f"--name={number}"
            )
            for number in range(workers)
        ]
        deadline = time.monotonic() + PATIENCE
        while not (info.exists() and info.read_text().endswith("}")):
            assert scheduler.poll() is None and time.monotonic() < deadline
            time.sleep(0.1)
        address = json.loads(info.read_text())["address"]
        if workers:
            with Client(address, set_as_default=False) as client:
                client.wait_for_workers(workers, timeout=PATIENCE)
        yield f"--scheduler={address}", started


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with start_cluster(tmp_path_factory.mktemp("cluster")) as (flag, _):
        yield flag


@pytest.fixture(autouse=True)
def files():
    """One large file, a text file, and shards whose classes differ."""
    np.save("X.npy", ROWS)
    np.save("y.npy", LABELS)
    Path("shards").mkdir()
    for index, part in enumerate(np.array_split(np.argsort(LABELS[:6000]), 11)):
        np.savez_compressed(f"shards/part-{index}.npz", ROWS[part], LABELS[part])
    np.savetxt("text.csv", ROWS[:1000], delimiter=",")
    mahalcli.save(mahalcli.fit(ROWS, LABELS), "model.npz")


def assert_same_model(path, other):
    with np.load(path) as found, np.load(other) as expected:
        assert found.files == expected.files
        for name in expected.files:
            if name == "baseline_group_shares":  # searched in single precision
                assert_close(found[name], expected[name], 1e-3)
            elif expected[name].dtype == float and expected[name].size:
                assert_close(found[name], expected[name])
            else:
                assert np.array_equal(found[name], expected[name])


@pytest.mark.parametrize(
    "arguments",
    [
        "X.npy y.npy",
        "shards --method=combined --normalize --covariance=ledoit-wolf",
        "X.npy --clusters=3 --store-rows=100",
        "shards --neighbours=5",
    ],
)
def test_fit_equals_the_local_fit(cluster, arguments):
    run("fit", *arguments.split(), "-o", "local.npz")
    run("fit", *arguments.split(), "-o", "remote.npz", cluster)
    assert_same_model("remote.npz", "local.npz")


@pytest.mark.parametrize(
    "command",
    [
        "score X.npy",
        "score shards text.csv --per-class",
        "score X.npy --top=7 --explain --ids=y.npy",
        "check X.npy text.csv --format=json",
        "score shards --keep=arr_1 --fdr=0.9",
        "discover X.npy --format=json",
    ],
)
def test_output_equals_the_local_output(cluster, command):
    assert run(*command.split(), cluster).data == run(*command.split()).data


def test_a_table_in_shards_with_auto_and_by(cluster):
    Path("days").mkdir()
    for day in range(10):
        deliveries(day).to_parquet(f"days/{day}.parquet")
    deliveries(20).replace("east", "west").to_csv("today.csv", index=False)
    outputs = []
    for engine in [], [cluster]:
        run("fit", "days", "--auto", "--by=date", *engine)
        scores = run("score", "today.csv", "--explain", *engine)
        verdict = run("check", "today.csv", "--strict", "--format=json", *engine, code=1).json
        outputs.append((scores.column("ood"), scores.column("cell"), verdict["reasons"]))
    assert outputs[0] == outputs[1] and "'west'" in str(outputs[0][2])


def test_workers_write_a_file_per_shard(cluster):
    run("score", "shards", "-o", "local/")
    run("score", "shards", "-o", "remote/", cluster)
    written = {path.name: path.read_bytes() for path in Path("remote").iterdir()}
    assert len(written) == 11
    assert written == {path.name: path.read_bytes() for path in Path("local").iterdir()}


def test_features_never_pass_through_the_client(cluster, monkeypatch):
    monkeypatch.setattr("mahalcli.inputs.dataset._pieces", None)
    done = []

    @contextmanager
    def progress(description, rows):
        yield lambda rows: done.append(rows * (description in ("Fitting", "Scoring")))

    with mahalcli.Cluster(cluster.partition("=")[2], progress=progress) as engine:
        detector = mahalcli.fit("X.npy", "y.npy", engine=engine)
        assert len(mahalcli.score(detector, "X.npy", engine=engine)) == len(ROWS)
    assert sum(done) == 2 * len(ROWS)


def test_a_workers_error_reads_as_a_local_one(cluster):
    np.save("X.npy", np.vstack([ROWS[:-1], np.full(8, np.nan)]))
    assert "X.npy: row 149999 holds NaN" in refusal("fit", "X.npy", "y.npy", cluster)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_path_that_workers_cannot_see(cluster):
    # /proc/self leads each process to its own working directory.
    assert "cannot see /proc/self/cwd/X.npy" in refusal("score", "/proc/self/cwd/X.npy", cluster)
    assert "Workers cannot read standard input" in refusal(
        "score", "-", cluster, stdin=npy_bytes(ROWS[:5])
    )


@pytest.mark.parametrize("command", ["fit X.npy y.npy", "score X.npy"])
def test_a_worker_killed_in_mid_run(tmp_path, command):
    run(*command.split(), "-o", "local")
    with start_cluster(tmp_path) as (flag, workers):
        Path("kill").touch()
        run(*command.split(), "-o", "remote", flag)
        assert {worker.poll() for worker in workers} == {None, 9}
    if command.startswith("fit"):
        assert_same_model("remote", "local")
    else:
        assert Path("remote").read_bytes() == Path("local").read_bytes()


def test_local_starts_a_cluster():
    result = run("fit", "X.npy", "y.npy", "-o", "remote.npz", "--scheduler=local", "--threads=2")
    assert result.err.startswith("Saved remote.npz")
    run("fit", "X.npy", "y.npy")
    assert_same_model("remote.npz", "model.npz")


def test_an_unreachable_scheduler():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        message = refusal("check", "X.npy", "--scheduler", address)
    assert f"Cannot reach a Dask scheduler at {address}" in message


def test_a_scheduler_without_workers(tmp_path):
    with start_cluster(tmp_path, workers=0) as (flag, _):
        assert "has no workers. Start some with: dask worker" in refusal("score", "X.npy", flag)


def test_the_strict_gate_gives_the_local_verdict(cluster):
    np.save("X.npy", np.vstack([ROWS[::2] + 1e-3, ROWS[:5000] + 9 * np.eye(8)[0]]))
    command = "check", "X.npy", "--strict", "--format=json"
    assert run(*command, cluster, code=1).json == run(*command, code=1).json


def test_shared_workers_get_their_blas_threads_back(cluster):
    with Client(cluster.partition("=")[2], set_as_default=False) as client:
        client.run(lambda: bool(threadpool_limits(2, "blas")))
        run("score", "X.npy", "-o", "out.csv", cluster)
        counts = client.run(
            lambda: {lib["num_threads"] for lib in threadpool_info() if lib["user_api"] == "blas"}
        )
    assert all(2 in found for found in counts.values())


def test_a_worker_that_dies_during_set_up(tmp_path):
    with start_cluster(tmp_path) as (flag, workers):
        Path("kill early").touch()
        assert run("score", "X.npy", flag).data == run("score", "X.npy").data
        assert [worker.poll() for worker in workers] == [9, None]


@posix
def test_a_frozen_worker_is_not_waited_for(tmp_path, monkeypatch):
    monkeypatch.setattr("mahalcli.engines.cluster.FROZEN_SECONDS", 3)
    monkeypatch.setattr("mahalcli.engines.cluster.ANSWER_SECONDS", 1)
    with start_cluster(tmp_path, workers=1) as (flag, workers):
        workers[0].send_signal(signal.SIGSTOP)
        with (
            pytest.raises(mahalcli.MahalError, match="has not answered"),
            mahalcli.Cluster(flag.partition("=")[2]) as engine,
        ):
            mahalcli.fit("X.npy", "y.npy", engine=engine)
