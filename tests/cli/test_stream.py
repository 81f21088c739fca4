"""`score --stream`."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

import mahalcli
from tests.gate.tables import deliveries, log
from tests.support import MAHAL, PATIENCE, X, assert_close, refusal, run

pytestmark = pytest.mark.usefixtures("base")


def line(row, **others):
    return json.dumps({"embedding": list(row), **others}).encode() + b"\n"


def test_each_line_is_answered_before_the_next_is_sent():
    command = [*MAHAL, "score", "-", "--stream", "--keep=id"]
    with (
        ThreadPoolExecutor(1) as reader,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process,
    ):
        for number in range(3):
            process.stdin.write(line(X[number], id=2**53 + number))
            process.stdin.flush()
            answer = json.loads(reader.submit(process.stdout.readline).result(PATIENCE))
            assert (answer["row"], answer["id"]) == (number, 2**53 + number)
    assert process.returncode == 0


def test_the_answers_are_those_of_a_whole_file():
    lines = b"".join(line(3 * row, text=f"row {n}") for n, row in enumerate(X[:20]))
    flags = "-", "--explain", "--keep=text"
    whole = run("score", *flags, "--format=jsonl", stdin=lines).lines
    for found, expected in zip(
        run("score", *flags, "--stream", stdin=lines).lines, whole, strict=True
    ):
        assert_close(found.pop("score"), expected.pop("score"))
        assert found == expected


@pytest.mark.parametrize(
    "bad",
    [b"{not json", b'{"embedding": [1, 2]}', b'{"other": 1}', b"\xff\xfe", b"[" * 10**5],
    ids=["syntax", "width", "no features", "bytes", "nesting"],
)
def test_a_bad_line_gets_an_error_and_the_stream_goes_on(bad):
    result = run("score", "-", "--stream", stdin=line(X[0]) + bad + b"\n\n" + line(X[1]))
    first, error, last = result.lines
    assert set(error) == {"row", "error"} and (error["row"], last["row"]) == (1, 2)
    assert "score" in first and "score" in last and "1 line could not be scored" in result.err


def test_a_tables_line_may_lack_a_key_or_hold_a_new_value():
    model, day = mahalcli.fit(log(range(3)), auto=True), deliveries(9).dropna()[:3].copy()
    day.loc[day.index[1], "depot"], day.loc[day.index[2], "km"] = "west", None
    mahalcli.save(model, "model.npz")
    records = [{k: v for k, v in row.items() if v == v} for row in day.to_dict("records")]
    lines = "".join(json.dumps(record) + "\n" for record in records).encode()
    answers = run("score", "-", "--stream", "--explain", stdin=lines).lines
    assert_close([answer["score"] for answer in answers], mahalcli.score(model, day).score, 1e-5)
    assert [answer["reason"] for answer in answers[1:]] == [
        "depot west was never seen",
        "km is missing, which it never is",
    ]


def test_a_word_for_a_gap_is_a_gap_in_a_line_too():
    model, day = mahalcli.fit(log(range(3))), deliveries(9).dropna()[:1].copy()
    mahalcli.save(model, "model.npz")
    record = json.dumps(day.to_dict("records")[0] | {"km": -999}).encode()
    (answer,) = run("score", "-", "--stream", "--missing=-999", stdin=record).lines
    assert_close([answer["score"]], mahalcli.score(model, day.assign(km=None)).score, 1e-5)


@pytest.mark.parametrize("flag", ["--top=3", "--fdr=0.1", "--format=csv", "-oout.jsonl"])
def test_what_cannot_work_a_line_at_a_time(flag):
    assert "--stream" in refusal("score", "-", "--stream", flag)
