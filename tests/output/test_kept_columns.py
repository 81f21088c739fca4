import datetime
import gzip
import json
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mahalcli
from tests.inputs.support import write
from tests.inputs.test_exports import json_lines
from tests.support import blobs, refusal, run, y

pytestmark = pytest.mark.usefixtures("base")
ROWS = blobs(300)[0]
SIDE = pa.table(
    {
        "n": pa.array([None, *range(1, 300)], pa.int16()),
        "time": pa.array(np.arange(300) * 10**9 + 1, pa.timestamp("ns", "UTC")),
        "day": [datetime.date(2026, 3, 1)] * 300,
        "share": np.full(300, 0.1, np.float32),
        "price": [Decimal("1.50")] * 300,
        "tags": [["a", "b"]] * 300,
        "text": [f"=text, {row}" for row in range(300)],
    }
)
KEEP = f"--keep={','.join(SIDE.column_names)}"


@pytest.fixture(autouse=True)
def log():
    pq.write_table(SIDE.append_column("embedding", pa.array(ROWS.tolist())), "log.parquet", 70)


@pytest.mark.parametrize("selection", [[], ["--top=9"], ["--only-ood"], ["--per-class"]])
def test_parquet_keeps_values_and_types(selection):
    run("score", "log.parquet", KEEP, *selection, "-o", "out.parquet")
    found = pq.read_table("out.parquet")
    assert len(found) and found.select(SIDE.column_names).equals(SIDE.take(found["row"]))


def test_text_formats():
    first = run("score", "log.parquet", KEEP, "--format=jsonl").lines[0]
    assert [first[key] for key in ("n", "day", "share", "tags")] == [
        None,
        "2026-03-01",
        0.1,
        ["a", "b"],
    ]
    row = run("score", "log.parquet", KEEP, "--ids-key=n").rows[1]
    assert [row[key] for key in ("id", "price", "tags", "text")] == [
        "1",
        "1.50",
        '["a", "b"]',
        "'=text, 1",
    ]


def test_a_review_queue_from_a_json_log_keeps_its_values_exactly():
    side = {
        "request_id": [*range(250), *map(str, range(50))],
        "time": ["2026-03-01T12:00:00Z"] * 300,
        "meta": [{"a": 1}] * 280 + [{"b": [0.5]}] * 20,
    }
    write("log.jsonl.gz", gzip.compress(json_lines(ROWS, **side).encode()))
    lines = run("score", "log.jsonl.gz", "--keep=request_id,time,meta", "--format=jsonl").lines
    assert {key: [line[key] for line in lines] for key in side} == side
    queue = run("score", "log.jsonl.gz", "--only-ood", "--keep=time").rows
    assert [int(row["row"]) for row in queue] == [line["row"] for line in lines if line["ood"]]


def test_a_name_that_is_taken_and_one_that_is_missing():
    np.savez("all.npz", features=ROWS, score=y)
    result = run("score", "all.npz", "--keep=score")
    assert result.column("input_score", int) == y.tolist() and "'input_score'" in result.err
    assert "has no array 'text'" in refusal("score", "all.npz", "--keep=text")
    assert "--keep cannot find" in refusal("score", "X.npy", "--keep=text")
    assert "no room" in refusal("score", "all.npz", "--keep=score", "-o", "out.npy")


def test_the_other_commands_keep_too(detector):
    texts = SIDE["text"].to_pylist()
    wrong = np.roll(blobs(300)[1], 1)
    for found in (
        mahalcli.audit("log.parquet", wrong, keep="text", top=5),
        mahalcli.scan("log.parquet", keep="text", top=5),
    ):
        assert len(found) and found.kept["text"].tolist() == [texts[row] for row in found.row]
    worst = json.loads(run("check", "log.parquet", KEEP, "--format=json").out)["worst"]
    assert worst and all(row["kept"]["text"] == texts[row["row"]] for row in worst)


@pytest.mark.parametrize(
    ("early", "late", "written"),
    [
        (["a"], "hello", "hello"),
        ([[1]], [[1.5]], [[1.5]]),
        (1.5, True, "true"),
        (1.5, 2**53 + 1, str(2**53 + 1)),
        ({"a": 1.5}, {"a": True}, '{"a": true}'),
        ({}, {}, "{}"),
        ("a", "\ud83d", r"\ud83d"),
    ],
    ids=range(7),
)
def test_a_value_unlike_the_first_ones_is_not_bent_to_their_type(early, late, written):
    write("log.jsonl", json_lines(ROWS, k=[early] * 299 + [late]))
    run("score", "log.jsonl", "--keep=k", "-o", "out.parquet")
    assert pq.read_table("out.parquet")["k"][-1].as_py() == written


def test_a_key_that_few_lines_have():
    write("log.jsonl", json_lines(ROWS) + json_lines(ROWS[:1], error=["timeout"]))
    assert run("score", "log.jsonl", "--keep=error").column("error") == [""] * 300 + ["timeout"]
