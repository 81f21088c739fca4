"""Users' text prints literally, and harms nothing."""

import os
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pyarrow.parquet as pq
import pytest
from markdown_it import MarkdownIt

import mahalcli
from mahalcli.text import csv_cell
from tests.support import X, on_terminal, refusal, run, y

# Each text, and how it reads where a control character would act.
SHOWN = {text: text for text in ("[/cat]", ":dog:", "$x^$", 'a,"b"', "<b>&|`*é猫")}
SHOWN |= {"a\nb": r"a\nb", "\x1b[2Jx": r"\x1b[2Jx"}
awkward = pytest.mark.parametrize("text", SHOWN)


def prepare(text):
    """A model whose first class is `text`, and two far rows of it that have it as their id."""
    mahalcli.save(mahalcli.fit(X, np.array([text, "~1", "~2"])[y]), "model.npz")
    np.save("rows.npy", X[[0, 3]] - 9)
    np.save("ids.npy", [text, text])
    return "rows.npy", "--ids=ids.npy"


@awkward
def test_rows_in_every_format(text):
    arguments = prepare(text)
    run("score", *arguments, "-o", "out.parquet")
    for rows in (
        run("score", *arguments).rows,
        run("score", *arguments, "--format=jsonl").lines,
        pq.read_table("out.parquet").to_pylist(),
    ):
        assert [(row["class"], row["id"]) for row in rows] == [(text, text)] * 2
    assert f"score_{text}" in run("score", "rows.npy", "--per-class").rows[0]


@awkward
def test_rows_on_a_terminal(text):
    arguments = prepare(text)
    assert on_terminal("score", *arguments, NO_COLOR="1").count(SHOWN[text]) == 4
    assert "\x1b" not in on_terminal("score", *arguments, "--format=csv", NO_COLOR="1")


@awkward
def test_reports(text):
    arguments = prepare(text)
    assert SHOWN[text] in run("inspect").out
    assert run("check", *arguments, "--format=json", code=1).json["worst"][0]["id"] == text
    result = run("check", *arguments, "--junit=j.xml", "--markdown=m.md", code=1)
    assert result.out.count(SHOWN[text]) == 4
    assert ElementTree.parse("j.xml").find(".//failure").text.count(SHOWN[text]) == 4
    tokens = MarkdownIt().enable("table").parse(Path("m.md").read_text(encoding="utf-8"))
    cells = [[(part.type, part.content) for part in token.children or ()] for token in tokens]
    assert cells.count([("code_inline", SHOWN[text])]) == 4


@awkward
def test_paths_in_messages_and_plots(detector, text):
    assert SHOWN[text] in refusal("inspect", "-m", text)
    if os.name == "nt" and re.search(r'[:"<>|*\x00-\x1f]', text):
        return  # which no file's name holds there
    name = Path(f"_{text}.npy")
    name.parent.mkdir(exist_ok=True)
    np.save(name, X + 2)
    mahalcli.save_plot(mahalcli.evaluate(detector, X, name), "plot.svg")
    drawn = "".join(ElementTree.parse("plot.svg").getroot().itertext())
    assert f"_{SHOWN[text]}.npy (AUROC".replace("/", os.sep) in drawn
    html = MarkdownIt().render(mahalcli.markdown_report(mahalcli.check(detector, name)))
    assert not re.search("<(b|em|a)[ >]", html)


@pytest.mark.parametrize("text", ["=1+1", "+cmd", "-x", "@SUM(A1)", "\t1", " =A1"])
def test_a_formula_gets_an_apostrophe_in_csv_alone(text):
    arguments = prepare(text)
    row = run("score", *arguments).rows[0]
    assert row["class"] == row["id"] == f"'{text}"
    assert run("score", *arguments, "--format=jsonl").lines[0]["class"] == text


@pytest.mark.parametrize("text", ["-1", "+2.5", "-1e-3", "a=b"])
def test_numbers_and_plain_text_get_none(text):
    assert csv_cell(text) == text
