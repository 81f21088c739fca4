import subprocess
from pathlib import Path
from subprocess import PIPE

import numpy as np
import pytest

import mahalcli
from mahalcli import MahalError
from tests.inputs.support import assert_clean_fit, write
from tests.support import EXPECTED, MAHAL, X, assert_close, npy_bytes, refusal, run, shell, y

BEST = EXPECTED.max(axis=1)


@pytest.fixture
def shards():
    for name, array in (("x", X), ("y", y)):
        Path(name).mkdir()
        for index, part in enumerate(np.array_split(array, 11)):
            np.save(f"{name}/part-{index}.npy", part)
    Path("x/_SUCCESS").touch()


@pytest.mark.parametrize(("features", "labels"), [("x", "y"), ("x/*.npy", "y/part-*"), ("x", y)])
def test_shards_are_paired_in_natural_order(shards, features, labels):
    scores = mahalcli.score(assert_clean_fit(features, labels), features)
    assert_close(scores.score, BEST)
    assert scores.row.tolist() == list(range(300))


def test_each_pairs_lengths_are_checked_even_if_the_totals_agree(shards):
    np.save("y/part-0.npy", y[:29])
    np.save("y/part-1.npy", y[29:56])
    with pytest.raises(MahalError, match=r"x.part-0.npy has 28 rows, but y.part-0.npy has 29"):
        mahalcli.fit("x", "y")


def test_shards_must_agree_in_number_and_width(shards):
    np.save("x/part-11.npy", X[:, :5])
    with pytest.raises(MahalError, match=r"part-11.npy has 5 columns, but x.part-0.npy has 8"):
        mahalcli.fit("x", "y")
    np.save("x/part-11.npy", X)
    with pytest.raises(MahalError, match="12 feature files, but 11 label files"):
        mahalcli.fit("x", "y")


def test_a_name_with_brackets_is_a_name(detector):
    np.save("feat[train].npy", X)
    np.save("featt.npy", -X)
    assert_close(mahalcli.score(detector, "feat[train].npy").score, BEST)


@pytest.fixture
def to_pipe():
    np.save("X.npy", X)
    np.save("y.npy", y)
    np.save("F.npy", np.asfortranarray(X))
    np.savez_compressed("both.npz", X, y)
    np.savetxt("X.csv", X, delimiter=",")
    np.savetxt("y.txt", y)
    write("appended.npy", npy_bytes(X[:1], X[1:200], X[200:]))


@pytest.mark.parametrize(
    ("arguments", "piped"),
    [
        *(("- y.npy", name) for name in ("X.npy", "F.npy", "X.csv", "appended.npy")),
        *(("X.npy -", name) for name in ("y.npy", "y.txt")),
        ("-", "both.npz"),
    ],
)
def test_fit_reads_standard_input(to_pipe, arguments, piped):
    run("fit", *arguments.split(), stdin=Path(piped).read_bytes())
    result = run("score", "X.npy", "-m", "-", stdin=Path("model.npz").read_bytes())
    assert_close(result.column("score", float), BEST)


@pytest.mark.parametrize(
    "script",
    [
        "mahal fit X.npy - < y.npy",
        "mahal fit <(cat F.npy) <(cat y.txt)",
        "cat appended.npy | mahal fit /dev/stdin y.npy",
    ],
)
def test_fit_reads_a_shells_pipes(to_pipe, script):
    result = shell(f"{script} -q && cat X.npy | mahal score - -m <(cat model.npz)")
    assert result.code == 0 and result.err.count("\n") == result.err.count("training rows") == 1
    assert_close(result.column("score", float), BEST)


def test_two_passes_over_a_pipe_leave_no_copy_behind(base):
    Path("tmp").mkdir()
    run("fit", "-", "y.npy", "--covariance=ledoit-wolf", stdin=npy_bytes(X), env={"TMPDIR": "tmp"})
    assert_close(
        mahalcli.load("model.npz").precision, mahalcli.fit(X, y, covariance="ledoit-wolf").precision
    )
    refusal("score", "-", stdin=b"not,numbers\n", env={"TMPDIR": "tmp"})
    assert not list(Path("tmp").iterdir())


@pytest.mark.parametrize(
    ("stdin", "message"),
    [
        (b"", "standard input: the file is empty"),
        (npy_bytes(X)[:5000], "Expected 19,328 bytes, found 5,000"),
        (npy_bytes(X[:-1]), "has 299 rows, but y.npy has 300"),
        (npy_bytes(X, X), "has 600 rows, but y.npy has 300"),
    ],
    ids=range(4),
)
def test_a_bad_pipe_is_refused(base, stdin, message):
    assert message in refusal("fit", "-", "y.npy", stdin=stdin)


def test_a_quoted_glob_and_a_spooled_pipe_need_no_shell(shards):
    run("fit", "x/*.npy", "y/*.npy")
    np.savetxt("X.csv", X, delimiter=",")
    assert_close(run("score", "-", stdin=Path("X.csv").read_bytes()).column("score", float), BEST)


def test_a_reader_that_stops_early_is_no_error(base):
    np.save("many.npy", np.tile(X + 1, (500, 1)))
    with subprocess.Popen([*MAHAL, "score", "many.npy"], stdout=PIPE, stderr=PIPE) as process:
        assert process.stdout.readline() == b"row,class,score,p_value,ood\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
