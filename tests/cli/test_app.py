"""What all the commands share: help, completion, streams and exit codes."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import mahalcli
from mahalcli.cli.app import COMMANDS
from tests.support import MAHAL, X, blobs, on_terminal, posix, refusal, run, unstyled


def python(prelude):
    """A command that runs mahal after some Python."""
    return [sys.executable, "-c", f"{prelude}\nfrom mahalcli.__main__ import main\nmain()"]


def test_version():
    assert run("--version").out == f"mahal {mahalcli.__version__}\n"


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example_and_no_colour_in_ci(command):
    text = run(command, "-h", env={"GITHUB_ACTIONS": "true"}).out
    assert f"Example:\n    mahal {command} " in text
    assert "-q, --quiet" in text
    assert 1 <= text.split("Main options:")[1].split("\n\n")[0].count("\n  -") <= 5
    assert "\x1b" not in text


@pytest.mark.parametrize(
    ("words", "offers"),
    [("mahal c", "check clean compare calibrate"), ("mahal fit --method r", "relative")],
)
def test_completion(words, offers):
    request = {"COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
    assert run(env={"_MAHAL_COMPLETE": "complete_bash", **request}).out.split() == offers.split()


@pytest.mark.parametrize("arguments", [["fly"], ["score"], ["check", "X.npy", "--alpha=x"]])
def test_bad_usage_exits_2(arguments):
    assert "Usage: mahal" in run(*arguments, code=2).err


def test_a_bad_choice_lists_the_good_ones():
    assert "Use empirical, ledoit-wolf, oas" in refusal("fit", "X.npy", "--covariance", "oass")


@pytest.mark.parametrize(
    ("error", "code"), [(EOFError, 2), (ZeroDivisionError, 2), (KeyboardInterrupt, 130)]
)
def test_no_error_exits_1(base, error, code):
    prelude = f"import mahalcli\ndef load(path): raise {error.__name__}\nmahalcli.load = load"
    done = subprocess.run([*python(prelude), "check", "X.npy"], capture_output=True)
    assert done.returncode == code
    assert b"Traceback" not in done.stderr


@posix  # on Windows, this error is a closed pipe
def test_an_invalid_argument_during_start_up_is_an_error():
    prelude = "import typer\ndef fail(*_, **__): raise OSError(22, 'Invalid')\ntyper.Typer = fail"
    done = subprocess.run([*python(prelude), "check", "X.npy"], capture_output=True)
    assert done.returncode == 2 and b"error: Invalid" in done.stderr


def test_the_model_can_come_from_the_environment(detector):
    mahalcli.save(detector, "other.npz")
    assert run("inspect", "--format=json", env={"MAHAL_MODEL": "other.npz"}).json["rows"] == 300


@pytest.mark.parametrize(
    ("command", "code"),
    [("score new.npy", 0), ("check new.npy", 0), ("check far.npy", 1), ("fit --help", 0)],
)
def test_a_closed_pipe_leaves_the_exit_code(base, command, code):
    np.save("new.npy", blobs(2000)[0])
    np.save("far.npy", X + 50)
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*MAHAL, *command.split(), "-q"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (code, b"")


@pytest.mark.parametrize("command", ["fit X.npy y.npy", "score X.npy", "check X.npy"])
def test_the_default_path_imports_nothing_heavy(base, command):
    imports = run(*command.split(), env={"PYTHONPROFILEIMPORTTIME": "1"}).err
    modules = {line.split("|")[-1].strip() for line in imports.splitlines()}
    assert "numpy" in modules
    assert not modules & {"sklearn", "scipy", "pyarrow", "matplotlib", "distributed"}


@pytest.mark.parametrize(
    ("module", "extra", "command"),
    [
        ("adbc_driver_postgresql", "db", "score postgresql://127.0.0.1/shop --query orders"),
        ("onnxruntime", "text", "embed X.txt"),
        ("torch", "embed", "embed X.txt --encoder intfloat/e5-small-v2"),
        ("matplotlib", "plot", "eval X.npy X.npy --plot out.png"),
        ("distributed", "dask", "score X.npy --scheduler local"),
    ],
)
def test_a_missing_extra_says_how_to_install_it(base, module, extra, command):
    Path("X.txt").write_text("hello")
    without = python(f"import sys; sys.modules['{module}'] = None")
    done = subprocess.run([*without, *command.split()], capture_output=True, text=True)
    assert done.returncode == 2
    assert f"pip install '.[{extra}]'" in done.stderr


def test_colour_is_for_terminals_that_want_it(base):
    assert "\x1b[31m" in on_terminal("score", "X.npy", "--top=3")
    assert "\x1b" not in on_terminal("score", "X.npy", "--top=3", NO_COLOR="1")
    assert "\x1b" not in run("score", "X.npy", "--format=table", env={"FORCE_COLOR": "1"}).out


def test_long_work_shows_its_progress_on_a_terminal_only(base):
    slow = python(
        "import time\nfrom mahalcli.training.totals import Totals\nadd = Totals.add\n"
        "Totals.add = lambda *arguments: (time.sleep(1.5), add(*arguments))"
    )
    shown = unstyled(on_terminal("fit", "X.npy", "y.npy", command=slow))
    assert "Fitting" in shown and " left" in shown
    assert on_terminal("fit", "X.npy", "y.npy", "-q", command=slow) == ""
    piped = subprocess.run([*slow, "fit", "X.npy", "y.npy"], capture_output=True, text=True)
    assert piped.stderr.startswith("Saved model.npz")


def test_every_public_name_resolves():
    for name in set(dir(mahalcli)) - {"__version__"}:
        assert getattr(mahalcli, name).__name__ == name
