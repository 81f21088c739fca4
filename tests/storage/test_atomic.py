"""Nothing is lost, whatever happens during a write."""

import io
import os
import signal
import subprocess
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import mahalcli
from mahalcli.inputs.arrays import npz
from mahalcli.storage.atomic import write_text
from tests.support import MAHAL, X, blobs, npy_bytes, posix, refusal, run, shell, y

pytestmark = pytest.mark.usefixtures("base")


def names():
    return {path.name for path in Path().iterdir()}


@posix
@pytest.mark.parametrize(("sent", "code"), [("SIGINT", 130), ("SIGTERM", 143), ("SIGKILL", -9)])
def test_a_signal_in_mid_write_leaves_the_earlier_output(sent, code):
    Path("out.csv").write_text("earlier")
    before = names()
    with subprocess.Popen(
        [*MAHAL, "score", "-", "-o", "out.csv", "--threads=1"],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        process.stdin.write(npy_bytes(blobs(40_000)[0])[:-8])  # the end never comes
        process.stdin.flush()
        while not any(Path(name).stat().st_size for name in names() - before):
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(getattr(signal, sent))
        assert (process.communicate(timeout=60)[1], process.returncode) == (b"", code)
    assert Path("out.csv").read_text() == "earlier"
    assert sent == "SIGKILL" or names() == before


@posix
@pytest.mark.parametrize(
    "command",
    [
        ("fit", "X.npy", "y.npy", "-o", "model.npz"),
        ("calibrate", "X.npy", "-o", "model.npz"),
        *(("score", "X.npy", "-o", f"out.{form}") for form in ("csv", "npy", "parquet")),
    ],
    ids=str,
)
def test_a_full_disk_leaves_the_earlier_file(command):
    import resource

    Path(command[-1]).touch()
    before, earlier = names(), Path(command[-1]).read_bytes()
    message = refusal(
        *command, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999))
    )
    assert f"Cannot write {command[-1]}" in message and "free some space" in message
    assert (names(), Path(command[-1]).read_bytes()) == (before, earlier)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("command", ["score X.npy", "check X.npy", "inspect"])
def test_a_full_standard_output_is_an_error(command):
    result = shell(f"mahal {command} > /dev/full")
    assert result.code == 2 and "No space left" in result.err


def test_an_error_in_late_rows_leaves_the_earlier_output():
    Path("out.csv").write_text("earlier")
    refusal("score", "-", "-o", "out.csv", stdin=npy_bytes(blobs(100_000)[0])[:-8])
    assert Path("out.csv").read_text() == "earlier"


@pytest.mark.parametrize(
    "command", [("fit", "-", "y.npy", "-o"), ("score", "-", "-o"), ("check", "-", "--junit")]
)
def test_an_unwritable_output_is_found_before_the_input_is_read(command):
    assert "Cannot write nowhere/out" in refusal(*command, "nowhere/out", stdin=b"")


@pytest.mark.parametrize(
    "command",
    [
        ("fit", "X.npy", "y.npy", "--force", "-o", "y.npy"),
        ("fit", "X*", "y.npy", "--force", "-o", "link.npy"),
        ("score", "X.npy", "-o", "./X.npy"),
        ("score", "X.npy", "--format=csv", "-o", "model.npz"),
        ("score", "X.npy", "--ids", "y.npy", "--html", "y.npy"),
        ("scan", "X.npy", "--ids", "y.npy", "--html", "y.npy"),
        ("scan", "X.npy", "--against", "y.npy", "--format=csv", "-o", "y.npy"),
        ("audit", "X.npy", "X.npy", "--ids", "y.npy", "--html", "y.npy"),
        ("check", "X.npy", "--ids", "y.npy", "--html", "y.npy"),
        ("check", "X.npy", "--markdown", "X.npy"),
        ("audit", "X.npy", "y.npy", "--format=csv", "-o", "y.npy"),
    ],
)
def test_no_command_writes_over_its_input(command):
    Path("link.npy").hardlink_to("X.npy")
    earlier = Path(command[-1]).read_bytes()
    assert "one of this command's inputs" in refusal(*command)
    assert Path(command[-1]).read_bytes() == earlier


def test_runs_that_write_one_path_leave_one_valid_file():
    before = names()
    command = [*MAHAL, "fit", "X.npy", "y.npy", "-q", "--calibration-rows"]
    runs = [subprocess.Popen([*command, str(rows)]) for rows in (100, 150, 200, 250)]
    assert [process.wait() for process in runs] == [0] * 4
    assert mahalcli.load("model.npz").calibration.rows in (100, 150, 200, 250)
    assert names() == before


def test_a_brief_reader_does_not_stop_a_write():
    reader = Path("model.npz").open("rb")  # noqa: SIM115
    closing = threading.Timer(0.2, reader.close)
    closing.start()
    mahalcli.save(mahalcli.fit(X, y, covariance="oas"), "model.npz")
    closing.join()
    assert mahalcli.load("model.npz").settings.covariance == "oas"


@posix  # Windows does not replace a file that is open
@pytest.mark.parametrize("step", ["open_archive", "array_names"])
def test_a_model_may_be_replaced_while_it_is_read(monkeypatch, detector, step):
    larger, original = mahalcli.fit(*blobs(5000, dim=64)), getattr(npz, step)

    def after_another_command_saved(argument):
        mahalcli.save(larger, "other.npz", force=True)
        Path("other.npz").replace("model.npz")
        return original(argument)

    monkeypatch.setattr(npz, step, after_another_command_saved)
    whole = larger if step == "open_archive" else detector
    assert np.array_equal(mahalcli.load("model.npz").precision, whole.precision)
    mahalcli.save(detector, "model.npz")  # which first checks that a model is there
    assert Path("model.npz").stat().st_size < 50_000


@posix
def test_outputs_get_ordinary_permissions_and_keep_chosen_ones():
    run("fit", "X.npy", "y.npy", "-o", "new.npz", umask=0o027)
    assert Path("new.npz").stat().st_mode & 0o777 == 0o640
    Path("new.npz").chmod(0o600)
    Path("link.npz").symlink_to("new.npz")
    run("calibrate", "X.npy", "-m", "link.npz")
    assert Path("new.npz").stat().st_mode & 0o777 == 0o600
    assert mahalcli.load("new.npz").calibration.kind == "held-out"


@posix
def test_devices_and_named_pipes_are_written_directly():
    expected = run("score", "X.npy").out
    assert run("score", "X.npy", "-o", "/dev/stdout").out == expected
    shell("echo first > log; mahal score X.npy -o /dev/stdout >> log")
    assert Path("log").read_text() == "first\n" + expected
    os.mkfifo("fifo")
    assert shell("cat fifo & mahal score X.npy -o fifo; wait").out == expected
    model = np.load(io.BytesIO(run("fit", "X.npy", "y.npy", "-o", "/dev/stdout").data))
    assert model["means"].shape == (3, X.shape[1])


def test_a_mount_that_refuses_chmod_is_overwritten(monkeypatch):
    def refuse(*_):
        raise PermissionError(1, "Operation not permitted")

    Path("out.txt").write_text("old")
    monkeypatch.setattr(Path, "chmod", refuse)
    write_text("out.txt", "new")
    assert Path("out.txt").read_text() == "new"
