"""The page of `scan` and `audit`."""

from pathlib import Path

import numpy as np
import pandas as pd

from tests.gate.orders import orders
from tests.support import X, on_terminal, run, unstyled, y

MARKUP = "<script>alert(1)</script> & some more words"


def test_a_tables_row_is_shown_whole_with_its_wrong_cell_marked():
    rows = orders(0, 400)
    rows.loc[7, ["weight", "note"]] = 2000.5, MARKUP
    rows.to_csv("a.csv", index=False)
    assert run("scan", "a.csv", "--html=page.html").out == run("scan", "a.csv").out
    first = Path("page.html").read_text("utf-8").split("<li ")[1]
    assert "Row 7 " in first and "<mark><em>weight</em>2000.5</mark>" in first
    assert rows.order_id[7] in first and "&lt;script&gt;" in first and "<script" not in first


def test_a_wrong_label_is_shown_by_its_text_on_the_page_and_a_terminal():
    texts = [f"this is request number {row}" for row in range(len(X))]
    labels = np.array(["cat", "dog", "eel"])[np.where(np.arange(len(y)) == 3, 2, y)]
    pd.DataFrame({"embedding": list(X), "said": texts, "label": labels}).to_parquet("a.parquet")
    assert list(run("audit", "a.parquet", "--html=page.html").rows[0]) == [
        "row",
        "label",
        "suggested",
        "margin",
    ]
    page = Path("page.html").read_text("utf-8")
    assert texts[3] in page and "Labelled eel, but looks like cat" in page
    assert texts[3] in unstyled(on_terminal("audit", "a.parquet"))
