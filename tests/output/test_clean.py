"""From a review page to the cleaned file."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mahalcli
from mahalcli import MahalError
from tests.support import X, apart, refusal, run, y

VERDICTS = pd.DataFrame(
    {"row": [1, 2, 0], "verdict": ["bad", "fine", "fine"], "label": [None, "2", None]}
)
FILLER = "".join(f"{k}.5;x;1\r\n" for k in range(30))
TEXTS = {
    "a.csv": (
        '\ufeffSales\r\n\r\nsize;note;label\r\n1.50;"two\r\nlines";0\r\n\r\n2.0;5" disk;1\r\n'
        '007.0;"a;""b""";"0"\r\n' + FILLER + "Total;;\r\n",
        '\ufeffSales\r\n\r\nsize;note;label\r\n1.50;"two\r\nlines";0\r\n\r\n007.0;"a;""b""";"2"\r\n'
        + FILLER
        + "Total;;\r\n",
    ),
    "a.jsonl": (
        '{"x":1.50,"label":0}\n\n{"x":2,"label":1}\n'
        '{"n":"\\"label\\":\\u00e9}", "in":{"label":5}, "label" : 0,"x":1e0}',
        '{"x":1.50,"label":0}\n\n'
        '{"n":"\\"label\\":\\u00e9}", "in":{"label":5}, "label" : 2,"x":1e0}',
    ),
}


@pytest.mark.filterwarnings("ignore::mahalcli.MahalWarning")
@pytest.mark.parametrize("name", TEXTS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_every_other_character_stays(name, encoding):
    given, expected = (
        text.removeprefix("\ufeff" * (encoding != "utf-8")).encode(encoding) for text in TEXTS[name]
    )
    Path(name).write_bytes(given)
    mahalcli.clean(name, f"b{name}", verdicts=VERDICTS, labels_key="label")
    mahalcli.clean(name, f"b{name}.gz", verdicts=VERDICTS, labels_key="label")
    assert (
        Path(f"b{name}").read_bytes()
        == expected
        == gzip.decompress(Path(f"b{name}.gz").read_bytes())
    )


@pytest.mark.parametrize(
    "labels", [pa.array(y, "int8"), pa.array(y.astype(str)).dictionary_encode()]
)
def test_parquet_keeps_its_types(labels):
    table = pa.table(
        {"embedding": list(X.astype("f4")), "label": labels}, metadata={"made": "here"}
    )
    pq.write_table(table, "a.parquet", row_group_size=2)
    assert mahalcli.clean("a.parquet", "b.parquet", verdicts=VERDICTS.replace("2", "1")) == (
        299,
        1,
        1,
    )
    found, given = pq.read_table("b.parquet"), pq.read_table("a.parquet")
    assert found.schema.equals(given.schema) and found.schema.metadata[b"made"] == b"here"
    assert found["embedding"].to_pylist() == [
        row for k, row in enumerate(given["embedding"].to_pylist()) if k != 1
    ]
    assert list(map(int, found["label"].to_pylist())) == [0, 1, *y[3:]]


def test_arrays_and_a_workbook():
    verdicts, expected = VERDICTS.replace("2", "1"), [0, 1, *y[3:]]
    np.savez("a.npz", features=X, labels=y, version=3)
    np.save("y.npy", y)
    pd.DataFrame({"a": X[:, 0], "label": y}).to_excel("a.xlsx", index=False)
    for given, written in ("a.npz", "b.npz"), ("y.npy", "b.npy"), ("a.xlsx", "b.csv"):
        mahalcli.clean(given, written, verdicts=verdicts)
    with np.load("b.npz") as found:
        assert np.array_equal(found["features"], np.delete(X, 1, 0)) and found["version"] == 3
        assert found["labels"].tolist() == np.load("b.npy").tolist() == expected
    assert pd.read_csv("b.csv").label.tolist() == expected


@pytest.mark.parametrize(
    ("lines", "output", "message"),
    [
        ("300,bad", "b.npy", "row 300, but X.npy has 300 rows"),
        ("3,bad", "X.npy", "X.npy"),
        ("3,bad", "b.csv", "End it in .npy"),
        ("3,bad", "b.xlsx", "End it in .npy"),
        ("3,wrong", "b.npy", "is no verdict"),
        ("3,bad\n3,fine", "b.npy", "two verdicts on row 3"),
    ],
)
def test_what_is_refused(lines, output, message):
    np.save("X.npy", X)
    Path("v.csv").write_text(f"row,verdict\n{lines}\n")
    assert message in refusal("clean", "X.npy", "--verdicts=v.csv", "-o", output)
    assert sorted(path.name for path in Path().iterdir()) == ["X.npy", "v.csv"]
    assert np.array_equal(np.load("X.npy"), X)


def test_a_label_that_does_not_fit_its_column():
    np.save("y.npy", y)
    with pytest.raises(MahalError, match="does not fit"):
        mahalcli.clean("y.npy", "b.npy", verdicts=VERDICTS.replace("2", "cat"))


def test_from_the_page_to_the_cleaned_file(browser):
    rows, labels = apart(600, dim=16, classes=3)
    names = np.array(['a, "b"', "</script><img src=x>", "c"])
    table = pd.DataFrame(rows * 3).add_prefix("f").assign(label=names[labels])
    wrong = table.assign(label=table.label.mask(table.index < 4, names[(labels + 1) % 3]))
    wrong.to_csv("data.csv", index=False)
    run("audit", "data.csv", "--top=4", "--html=review.html")
    page = browser.new_page()
    page.goto(Path("review.html").absolute().as_uri())
    order = [int(card.get_attribute("data-row")) for card in page.locator(".card").all()]
    assert sorted(order) == [0, 1, 2, 3] and not page.locator("img").count()
    page.keyboard.type("lb")
    page.locator(".card").nth(2).get_by_text("Label as").click()
    page.reload()
    assert page.inner_text("#count") == "3 marked."
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as("verdicts.csv")
    run("clean", "data.csv", "--verdicts=verdicts.csv", "-o", "cleaned.csv")
    table.loc[order[3]] = wrong.loc[order[3]]
    assert Path("cleaned.csv").read_bytes() == table.drop(order[1]).to_csv(index=False).encode()


def test_score_has_a_page(base):
    np.save("batch.npy", np.vstack([X[:20], X[:1] + 9 * np.eye(8)[0]]))
    run("score", "batch.npy", "--html=review.html")
    page = Path("review.html").read_text(encoding="utf-8")
    assert page.index('data-row="20"') < page.index('data-row="0"')


def test_verdicts_that_state_their_file_s_length_do_not_fit_its_cleaned_copy():
    Path("rows.csv").write_text("a,b\n" + "".join(f"{k}.5,1.5\n" for k in range(9)))
    Path("v.csv").write_text("row,verdict,label,file_rows\n2,bad,,9\n")
    assert mahalcli.clean("rows.csv", "once.csv", verdicts="v.csv").rows == 8
    with pytest.raises(MahalError, match=r"a file with 9 rows, but once\.csv has 8"):
        mahalcli.clean("once.csv", "twice.csv", verdicts="v.csv")
    assert not Path("twice.csv").exists()
