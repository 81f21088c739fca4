import io
import re
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import mahalcli
from mahalcli.cli.display.terminal import histogram_lines
from tests.support import EXPECTED, X, assert_close, blobs, on_terminal, refusal, run, unstyled, y

pytestmark = pytest.mark.usefixtures("base")
BEST = EXPECTED.max(axis=1)


def test_csv_is_the_default_off_a_terminal(detector):
    result, scores = run("score", "X.npy"), mahalcli.score(detector, X)
    assert result.out.startswith("row,class,score,p_value,ood\n") and "error" not in result.err
    assert result.column("row", int) == list(range(300))
    assert result.column("class", int) == EXPECTED.argmax(axis=1).tolist()
    assert_close(result.column("score", float), BEST)
    assert result.column("score", float) == scores.score.tolist()
    assert result.column("p_value", float) == scores.p_value.tolist()
    assert result.column("ood") == ["true" if p <= 0.05 else "false" for p in scores.p_value]


def test_every_format_holds_the_same_numbers():
    for name in "s.csv", "s.jsonl", "s.npy", "s.parquet":
        assert f"Scored 300 rows into {name}" in run("score", "X.npy", "-o", name).err
    lines = run("score", "X.npy", "--format=jsonl")
    assert Path("s.jsonl").read_bytes() == lines.data
    assert Path("s.csv").read_bytes() == run("score", "X.npy").data
    assert pq.read_table("s.parquet").to_pylist() == lines.lines
    assert np.load("s.npy").tolist() == [line["score"] for line in lines.lines]
    assert "cannot be written as .xlsx" in refusal("score", "X.npy", "-o", "s.xlsx")


def test_per_class():
    result = run("score", "X.npy", "--per-class")
    assert list(result.rows[0]) == ["row", "score_0", "score_1", "score_2"]
    assert_close(np.loadtxt(io.BytesIO(result.data), delimiter=",", skiprows=1)[:, 1:], EXPECTED)
    piped = run("score", "X.npy", "--per-class", "--format=npy").data
    assert_close(np.load(io.BytesIO(piped)), EXPECTED)


def test_rows_count_across_inputs_and_may_be_none():
    np.save("none.npy", X[:0])
    assert run("score", "X.npy", "none.npy", "X.npy").column("row", int) == list(range(600))
    assert run("score", "none.npy").out == "row,class,score,p_value,ood\n"


def test_top_with_ids_across_chunks(detector):
    rows = blobs(50_000)[0]
    np.save("many.npy", rows)
    Path("ids.txt").write_text("".join(f"text {row}\n" for row in range(len(rows))) + "  \n")
    lowest = np.argsort(mahalcli.score(detector, rows).score)[:20].tolist()
    result = run("score", "many.npy", "--top=20", "--ids=ids.txt")
    assert result.column("row", int) == lowest
    assert result.column("id") == [f"text {row}" for row in lowest]
    assert "has 50,000 ids, but there are 300 rows" in refusal("score", "X.npy", "--ids=ids.txt")


def test_only_ood_follows_alpha():
    p_values = np.array(run("score", "X.npy").column("p_value", float))
    flagged = run("score", "X.npy", "--only-ood", "--alpha=0.2").column("row", int)
    assert flagged and flagged == np.flatnonzero(p_values <= 0.2).tolist()
    assert "finer than the 300 calibration rows" in refusal("score", "X.npy", "--alpha=0.001")


def test_an_invalid_row_keeps_its_place():
    rows = X.copy()
    rows[1, 0], rows[2, 5] = np.nan, np.inf
    np.save("bad.npy", rows)
    result = run("score", "bad.npy")
    assert result.out.splitlines()[2:4] == ["1,,,,true", "2,,,,true"]
    assert "2 rows with NaN or infinity" in result.err
    assert_close([float(row["score"]) for row in result.rows[3:]], BEST[3:])


def test_explain_gives_the_reason_the_runner_up_and_the_columns():
    dead = np.column_stack([X, np.zeros(300)])
    mahalcli.save(mahalcli.fit(dead, y), "model.npz")
    rows = dead[:4].copy()
    rows[1, 4], rows[2, 8], rows[3, 6] = 40, 1000, np.nan
    np.save("odd.npy", rows)
    lines = run("score", "odd.npy", "--explain", "--format=jsonl").lines
    reasons = ["", "low score", "direction never varied in training", "NaN or infinity"]
    assert [line["reason"] for line in lines] == reasons
    assert [line["top_columns"][0] for line in lines[1:]] == [4, 8, 6]
    assert lines[0]["runner_up"] == np.argsort(EXPECTED[0])[-2]


def test_float32():
    scores = run("score", "X.npy", "--dtype=float32").column("score", float)
    assert_close(scores, BEST, 1e-4)
    assert not np.allclose(scores, BEST, rtol=1e-10, atol=0)


def test_a_directory_gets_a_file_per_shard():
    np.save("part-1.npy", X[:100])
    np.save("part-2.npy", X[100:])
    run("score", "part-*.npy", "-o", "scores/")
    second = np.loadtxt("scores/part-2.csv", delimiter=",", skiprows=1, usecols=(0, 2))
    assert_close(second, np.column_stack([np.arange(100, 300), BEST[100:]]))


def test_a_terminal_gets_a_table_a_summary_and_a_histogram():
    shown = unstyled(on_terminal("score", "X.npy"))
    assert re.search(rf"^ +0 +0 +{BEST[0]:.4f} ", shown, re.MULTILINE)
    for note in ("Higher scores are more in-distribution", "Scored 300 rows", "threshold", "█"):
        assert note in shown
    assert "binary" in on_terminal("score", "X.npy", "--format=npy")


def test_a_histogram_has_no_negative_zero():
    lines = histogram_lines({"rows": np.linspace(-7, 7, 1001)}, -0.01, 80)
    assert any("from 0.0 " in line for line in lines)


def test_a_table_of_a_million_rows_says_what_it_left_out():
    np.save("many.npy", blobs(10**6)[0].astype(np.float32))
    lines = run("score", "many.npy", "--format=table").out.splitlines()
    assert len(lines) < 40
    assert lines[-1] == "Showing 30 of 1,000,000 rows. For all, use --format csv or -o FILE."


@pytest.mark.parametrize("columns", [30, 80])
def test_a_table_of_150_classes_never_cuts_digits(columns):
    rows, labels = blobs(3000, classes=150)
    detector = mahalcli.fit(rows, np.char.add("a rather long class name ", labels.astype(str)))
    mahalcli.save(detector, "model.npz")
    shown = unstyled(on_terminal("score", "X.npy", "--per-class", columns=columns))
    assert "best 3 of 150 classes" in shown
    best = np.sort(mahalcli.score(detector, X[:30], per_class=True).per_class)[:, -3:]
    assert all(f"{score:.4f}" in shown for score in best.flat)
