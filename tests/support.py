"""The base data, and ways to run the real program."""

import csv
import inspect
import io
import json
import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np
import pytest

from tests import reference

ROOT = Path(__file__).parents[1]
MAHAL = [sys.executable, "-m", "mahalcli"]
PATIENCE = 180  # seconds, after which a run counts as hung

posix = pytest.mark.skipif(os.name != "posix", reason="tests what only POSIX has")

y = np.arange(300) % 3
X = np.random.default_rng(0).normal(size=(300, 8)) + 3 * y[:, None]
EXPECTED = reference.fit_and_score(X, y, X)
X.flags.writeable = y.flags.writeable = False


def blobs(rows, dim=8, classes=3, seed=1):
    """New rows like those of X, with their labels."""
    random = np.random.default_rng(seed)
    labels = random.integers(classes, size=rows)
    return random.normal(size=(rows, dim)) + 3 * labels[:, None], labels


def apart(rows, seed=1, dim=32, classes=6):
    """Classes in directions of their own, as an encoder's are. The next two labels are new ones."""
    centres = 1.3 * np.random.default_rng(0).normal(size=(classes + 2, dim))
    random = np.random.default_rng(seed)
    labels = random.integers(classes, size=rows) if np.isscalar(rows) else np.asarray(rows)
    return centres[labels] + random.normal(size=(len(labels), dim)), labels


def assert_close(actual, expected, rtol=1e-8):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol, atol=1e-4 * rtol * np.abs(expected).max())


def npy_bytes(*arrays):
    stream = io.BytesIO()
    for array in arrays:
        np.save(stream, array)
    return stream.getvalue()


class Result(NamedTuple):
    code: int
    data: bytes
    err: str

    @property
    def out(self):
        return self.data.decode().replace(os.linesep, "\n")

    @property
    def rows(self):
        return list(csv.DictReader(io.StringIO(self.out, newline="")))

    @property
    def json(self):
        return json.loads(self.data)

    @property
    def lines(self):
        return [json.loads(line) for line in self.data.splitlines()]

    def column(self, name, kind=str):
        return [kind(row[name]) for row in self.rows]


def run(*arguments, code=0, stdin=b"", env=None, **options):
    """Run mahal, and require an exit code and a clean standard error."""
    command = [*MAHAL, *map(str, arguments)]
    environment = os.environ | (env or {})
    done = subprocess.run(
        command, input=stdin, capture_output=True, env=environment, timeout=PATIENCE, **options
    )
    result = Result(done.returncode, done.stdout, done.stderr.decode().replace("\r\n", "\n"))
    assert result.code == code, result.err
    assert not re.search("Traceback|Unexpected|warning: .* encountered in", result.err), result.err
    return result


def refusal(*arguments, **options):
    """The message of a run that must exit 2 with a cause, a remedy and no data."""
    result = run(*arguments, code=2, **options)
    cause, remedy = result.err.splitlines()[-2:]
    assert cause.startswith("error: ") and remedy, result.err
    assert not result.data
    return f"{cause} {remedy}"


def shell(script):
    if os.name != "posix":
        pytest.skip("needs bash")
    prelude = f'set -o pipefail; mahal() {{ "{sys.executable}" -m mahalcli "$@"; }}\n'
    done = subprocess.run(["bash", "-c", prelude + script], capture_output=True, timeout=PATIENCE)
    return Result(done.returncode, done.stdout, done.stderr.decode())


def on_terminal(*arguments, columns=100, command=MAHAL, **env):
    """All that mahal prints when both its streams are a terminal."""
    reader, writer = pytest.importorskip(
        "pty", reason="needs a POSIX terminal", exc_type=ImportError
    ).openpty()
    environment = os.environ | {"COLUMNS": str(columns), "TERM": "xterm"} | env
    with subprocess.Popen(
        [*command, *map(str, arguments)], stdout=writer, stderr=writer, env=environment
    ):
        os.close(writer)
        output = b""
        with suppress(OSError):  # how Linux ends a terminal's output
            while piece := os.read(reader, 2**16):
                output += piece
    os.close(reader)
    return output.decode().replace("\r\n", "\n")


def unstyled(text):
    return re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", text)


def keywords(function):
    """Its parameters' names, with those of the TypedDict that its further keywords unpack."""
    found = set()
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            found |= {
                key for kind in get_args(parameter.annotation) for key in kind.__annotations__
            }
        else:
            found.add(parameter.name)
    return found
