import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import mahalcli
from tests.support import X, blobs, on_terminal, run, unstyled, y

CLEAN = blobs(500)[0]


@pytest.fixture(autouse=True)
def batches(base):
    np.save("clean.npy", CLEAN)
    np.save("mixed.npy", np.vstack([CLEAN[:400], CLEAN[400:] + 8 * np.eye(8)[0]]))


def test_a_clean_batch_passes():
    flagged = run("score", "clean.npy").column("ood").count("true")
    assert run("check", "clean.npy").out == "PASSED: Nothing is unusual in 500 rows of clean.npy.\n"
    report = run("check", "clean.npy", "--format=json").json
    assert (report["passed"], report["rows"], report["reasons"]) == (True, 500, [])
    assert flagged == report["flagged"] <= report["max_flagged"]


def test_a_failed_batch_exits_1_and_shows_its_worst_rows():
    worst = run("score", "mixed.npy", "--top=5").column("row", int)
    report = run("check", "mixed.npy", "--format=json", code=1).json
    assert not report["passed"] and report["flagged"] > report["max_flagged"]
    assert [row["row"] for row in report["worst"]] == worst
    lines = run("check", "mixed.npy", code=1).out.splitlines()
    assert lines[0].startswith("FAILED") and f"{report['max_flagged']} are allowed" in str(lines)
    assert [int(line.split()[0]) for line in lines[-5:]] == worst


def test_the_limit_follows_the_flags():
    command = "check", "mixed.npy", "--skip=groups", "--skip=columns"
    run(*command, code=1)
    run(*command, "--tolerance=0.3")
    assert run(*command, "--max-rate=0.5", "--format=json").json["max_flagged"] == 250
    run("check", "clean.npy", "--max-rate=0.001", code=1)


@pytest.mark.parametrize(
    ("rows", "reason"),
    [
        (X[:0], "empty"),
        (np.vstack([CLEAN, np.full(8, np.nan)]), "1 invalid row"),
        (np.zeros_like(X), "all zeros"),
    ],
)
def test_other_failures_exit_1_too(rows, reason):
    np.save("batch.npy", rows)
    assert reason in run("check", "batch.npy", code=1).out


def test_with_several_files_it_names_the_bad_one():
    reasons = run("check", "clean.npy", "mixed.npy", "--format=json", code=1).json["reasons"]
    assert any(reason.startswith("In mixed.npy, ") for reason in reasons)
    assert not any("clean.npy" in reason for reason in reasons)


@pytest.mark.parametrize(("batch", "code"), [("clean.npy", 0), ("mixed.npy", 1)])
def test_reports_for_ci(batch, code):
    run("check", batch, "--junit=report.xml", "--markdown=summary.md", code=code)
    suite = ElementTree.parse("report.xml").find("testsuite")
    assert int(suite.get("tests")) == len(suite.findall("testcase")) == 9
    assert int(suite.get("failures")) == len(suite.findall("testcase/failure"))
    assert bool(suite.findall("testcase/failure")) == code
    assert Path("summary.md").read_text().startswith(f"## mahal check {('passed', 'failed')[code]}")


def test_junit_holds_the_reason_under_the_batchs_name_and_reports_an_error():
    reason = run("check", "mixed.npy", "--junit=r.xml", "--format=json", code=1).json["reasons"][0]
    case = ElementTree.parse("r.xml").find(".//testcase[@name='mixed.npy: flagged rows']")
    assert reason in case.find("failure").text
    for arguments in ["gone.npy"], ["clean.npy", "-m", "gone.npz"]:
        run("check", *arguments, "--junit=r.xml", code=2)
        assert "gone.np" in ElementTree.parse("r.xml").find(".//testcase/error").text


def test_only_githubs_step_summary_is_appended_to():
    for name in "summary", "other":
        Path(name).write_text("earlier step")
        run("check", "clean.npy", "--markdown", name, env={"GITHUB_STEP_SUMMARY": "summary"})
        assert ("earlier step\n## mahal" in Path(name).read_text()) == (name == "summary")


def test_the_json_of_a_strict_check():
    np.save("mixed.npy", np.load("mixed.npy") * np.r_[np.ones(7), 0])
    report = run("check", "mixed.npy", "--strict", "--skip=encoder", "--format=json", code=1).json
    tests = {test["name"]: test["passed"] for test in report["tests"]}
    assert "encoder" not in tests and tests["duplicates"] and not tests["columns"]
    assert report["changed_columns"][0] == "7"
    assert "0" in {g["column"] for g in report["groups"] if np.median(g["rows"]) >= 400}


def test_long_kept_texts_leave_the_summary_small():
    rows = pd.DataFrame({"embedding": list(X[:20] + 40), "text": "word " * 50_000})
    result = mahalcli.check(mahalcli.load("model.npz"), rows, keep="text")
    assert len(mahalcli.markdown_report(result)) + len(mahalcli.junit_report(result)) < 50_000


def test_only_a_terminal_shows_the_text_column_unasked():
    rows = np.load("mixed.npy")
    pd.DataFrame({"embedding": list(rows), "said": "book me a taxi"}).to_parquet("log.parquet")
    command = "check", "log.parquet", "--strict", "--markdown=r.md"
    assert "like 'book me a taxi'" in " ".join(unstyled(on_terminal(*command)).split())
    assert "taxi" not in Path("r.md").read_text(encoding="utf-8")
    assert "add --keep with any of: said" in run(*command, code=1).out


def test_eighty_columns_hold_everything_in_whole_words():
    texts = [
        f"could you please tell me why request number {row} was declined today"
        for row in range(500)
    ]
    names = [f"sepal width {j}" for j in range(8)]
    labels = np.array(["balance_not_updated_after_transfer", "b", "c"])[y]
    mahalcli.save(mahalcli.fit(pd.DataFrame(X, columns=names), labels), "model.npz")
    np.savez("texts.npz", features=np.load("mixed.npy"), text=texts)
    batches = ["texts.npz", *["clean.npy", "mixed.npy"] * 4]
    explained, checked, several = (
        unstyled(on_terminal(*command, columns=80))
        for command in (
            ["score", "texts.npz", "--explain", "--ids-key=text", "--top=5"],
            ["check", "texts.npz", "--strict", "--keep=text"],
            ["check", *batches],
        )
    )
    for shown in explained, checked, several:
        assert max(len(line.rpartition("\r")[2]) for line in shown.split("\n")) <= 80
    for shown in explained, checked:
        assert " ".join(shown.split()).count("was declined today") >= 5
    assert "sepal width 0, sepal" in explained
    assert len(re.findall(r" -\d+\.\d{4} ", checked)) == 5
    assert re.findall(r"^(\S+) +500 ", several, re.MULTILINE) == batches
