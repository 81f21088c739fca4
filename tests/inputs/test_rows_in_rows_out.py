"""No rule drops a row of a text table that could be data, and no feature is guessed wrong."""

import csv
import io
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mahalcli
from mahalcli import MahalError, MahalWarning
from mahalcli.errors import hold_warnings
from tests.inputs.support import assert_clean_fit, read, write
from tests.inputs.test_tables import COLUMNS, IDS, NAMES, parquet, text
from tests.support import EXPECTED, X, assert_close, refusal, run, y

quiet = pytest.mark.filterwarnings("ignore::mahalcli.MahalWarning")
AWKWARD = [
    '"',
    '"so',
    'so"',
    'a 5" disk',
    '"a" b',
    "# note",
    "#",
    "",
    "label",
    "id",
    "NA",
    "7",
    "é",
    '"[1] see',
]


@quiet
@settings(max_examples=60)
@given(
    odd=st.dictionaries(st.integers(0, 39), st.sampled_from(AWKWARD), max_size=6),
    gaps=st.sets(st.integers(0, 39), max_size=3),
    place=st.sampled_from([0, 2, 4]),
    delimiter=st.sampled_from(",;\t|"),
    end=st.sampled_from(["\n", "\r\n"]),
    header=st.booleans(),
    quoted=st.booleans(),
)
def test_rows_in_equal_rows_out(block_size, odd, gaps, place, delimiter, end, header, quoted):
    """Both as a CSV writer quotes it, and as a plain join leaves it."""
    expected, texts = X[:40, :4].copy(), [odd.get(row, f"line {row}") for row in range(40)]
    expected[list(gaps)] = np.nan
    texts = [text.strip() or "x" if row in gaps else text for row, text in enumerate(texts)]
    if quoted:
        texts = [
            f"{cell}\nmore{delimiter} text" if row % 7 == 3 else cell
            for row, cell in enumerate(texts)
        ]
    rows = [["" if value != value else str(value) for value in row] for row in expected.tolist()]
    rows = [[*row[:place], cell, *row[place:]] for row, cell in zip(rows, texts, strict=True)]
    rows = [[*NAMES[:place], "text", *NAMES[place:4]]] * header + rows
    stream = io.StringIO()
    csv.writer(stream, delimiter=delimiter, lineterminator=end).writerows(rows)
    write("X.csv", stream.getvalue() if quoted else "".join(delimiter.join(r) + end for r in rows))
    try:
        with hold_warnings() as notes:
            found = read("X.csv", dim=4, header=header)
    except MahalError as error:
        assert not quoted and "quote" in str(error) and any(cell[:1] == '"' for cell in texts)
        return
    # Two stray quotes can make valid CSV of other rows. It is read as that, with a warning.
    if quoted or not any("each look like a row" in note for note in notes):
        np.testing.assert_array_equal(found, expected)


def test_a_quote_within_a_cell_is_text_and_an_unclosed_one_is_refused(detector):
    texts = [f"line {row}" for row in range(300)]
    texts[9], texts[260] = 'so"', 'a 5" disk'
    write("X.tsv", text({"text": texts, **COLUMNS}, "\t"))
    assert mahalcli.score(detector, "X.tsv", keep="text").kept["text"].tolist() == texts
    texts[250] = '"an unclosed remark'
    with pytest.raises(MahalError, match="line 252 has a quote"):
        read(write("X.tsv", text({"text": texts, **COLUMNS}, "\t")))


@pytest.mark.parametrize("delimiter", ",\t;")
def test_valid_csv_is_never_mended(block_size, delimiter):
    pasted = "pasted:\n" + delimiter.join(["0.1", "0.2", "0.3", "more"])
    frame = pd.DataFrame(X[:, :3]).assign(text=[pasted if k == 50 else "ok" for k in range(300)])
    frame.to_csv("X.csv", sep=delimiter, index=False)
    with pytest.warns(MahalWarning, match="read as one value"):
        assert np.array_equal(read("X.csv", dim=3, features_key="0-2"), X[:, :3])


def test_sparks_backslashes_escape_quotes(detector, block_size):
    texts = ['say "hi", then go', "plain", 'a\\b, "c"\nd'] * 100
    cells = (json.dumps(cell).replace("\\n", "\n") for cell in texts)
    write("X.csv", text({**COLUMNS, "text": list(cells)}))
    assert mahalcli.score(detector, "X.csv", keep="text").kept["text"].tolist() == texts


@quiet
def test_words_in_a_first_row_of_counts_do_not_make_a_header():
    counts = np.random.default_rng(0).integers(50, size=(60, 4))
    for first, rows in ("I lost my id", 60), ("id", None):
        notes = [first, *map("note {}".format, range(59))]
        write("X.csv", text({"": notes, **dict(enumerate(counts.T))}, header=False))
        if rows:
            assert np.array_equal(read("X.csv"), counts)
        else:
            with pytest.raises(MahalError, match="header=False"):
                read("X.csv")


@pytest.mark.parametrize("gap", ['""', "", "NA"])
def test_a_missing_embedding_in_a_table_of_one_column_is_an_invalid_row(detector, block_size, gap):
    cells = [gap if row in (0, 7) else f'"{values}"' for row, values in enumerate(X.tolist())]
    result = mahalcli.check(detector, write("X.csv", "embedding\n" + "\n".join(cells) + "\n\n"))
    assert (result.rows, result.invalid, result.passed) == (300, 2, False)


@pytest.mark.parametrize("row", [0, 250])
@quiet
def test_a_row_that_starts_like_a_comment_is_read_or_refused(row):
    texts = ["plain"] * 300
    texts[row] = "# 1 fan"
    assert np.array_equal(read(write("X.csv", text({"text": texts, **COLUMNS}))), X)
    texts[row] = "# 1 fan, really"
    with pytest.raises(MahalError, match="has 10 cells"):
        read(write("X.csv", text({"text": texts, **COLUMNS})))


def test_a_first_row_of_whole_numbers_needs_a_word(base):
    write("X.csv", "4,8,15,16,23,42,5,9\n" + text(header=False))
    assert "--header or --no-header" in refusal("score", "X.csv")
    assert len(run("score", "X.csv", "--header", "--features-key=0-7").rows) == 300
    assert len(run("score", "X.csv", "--no-header").rows) == 301
    assert "no effect" in run("score", "X.npy", "--header").err


@pytest.mark.parametrize(("delimiter", "given"), [(":", ":"), ("\t", "tab")])
def test_a_given_delimiter(delimiter, given):
    assert_clean_fit(write("X.txt", text(delimiter=delimiter)), y, delimiter=given)


@pytest.mark.parametrize(
    "form",
    [
        lambda row: " ".join(map(str, row)),
        lambda row: "|".join(map(str, row)),
        lambda row: f"[{row[0]} {row[1]} ... {row[7]}]",
        lambda row: "AAC0PwAAIEAAAGBAAACQQAAAsEAAANBAAADwQAAACEE=",
    ],
)
@pytest.mark.parametrize("name", ["embedding", "output"])
def test_a_side_column_is_not_fitted_in_place_of_an_unreadable_embedding(form, name):
    columns = {"weight": X[:, 0], name: [form(row) for row in X.tolist()]}
    for path in write("X.csv", text(columns)), parquet(columns):
        with pytest.raises(MahalError, match=f"'{name}'"):
            mahalcli.fit(path, y)


@pytest.mark.parametrize("form", ["{{{}}}", "tensor([{}], dtype=torch.float64)", "[[{}]]"])
def test_lists_as_other_programs_print_them(form):
    cells = [form.format(", ".join(map(str, row))) for row in X.tolist()]
    assert_clean_fit(write("X.csv", text({"weight": y / 7, "v": cells}, ";")), y)
    assert_clean_fit(parquet({"weight": y / 7, "v": cells}), y)


def test_a_short_list_does_not_displace_the_columns(detector):
    path = parquet({"corner": X[:, :2].tolist(), **COLUMNS})
    with pytest.raises(MahalError, match="cannot tell what holds the features"):
        mahalcli.fit(path, y)
    with pytest.warns(MahalWarning, match="left out.*'corner'"):
        assert_close(mahalcli.score(detector, path).score, EXPECTED.max(axis=1))


def test_the_models_width_settles_whether_a_column_is_an_id():
    rows = np.column_stack([IDS, X])
    scores = mahalcli.score(mahalcli.fit(rows, y), write("X.csv", text({"n": IDS, **COLUMNS})))
    assert_close(scores.score, mahalcli.score(mahalcli.fit(rows, y), rows).score)


def test_one_obvious_embedding_gets_no_warning():
    path = parquet({"text": ["hi"] * 300, "weight": X[:, 0], "embedding": X.tolist(), "label": y})
    assert run("fit", path, "-q").err == ""


def test_headers_in_another_letter_case():
    detector = mahalcli.fit(write("X.csv", text()), y)
    upper = write("new.csv", text({name.upper(): COLUMNS[name] for name in reversed(NAMES)}))
    assert_close(mahalcli.score(detector, upper).score, EXPECTED.max(axis=1))


@pytest.mark.parametrize("name", ["y.csv", "y.txt"])
@pytest.mark.parametrize(
    ("top", "end"), [("label,\n", ","), ("", ","), ("For March\n\nlabel\n", "")]
)
def test_labels_with_trailing_commas_or_a_title(name, top, end):
    assert_clean_fit(X, write(name, top + "".join(f"{'pqr'[k]}{end}\n" for k in y)), "pqr")


@pytest.mark.parametrize("late", [0, 5000])
def test_a_class_that_first_shows_late_in_a_text_table_is_found(late):
    rows, labels = np.tile(X, (20, 1)) + np.arange(6000)[:, None] / 1e4, np.tile(y, 20)
    labels[late : late + 2] = 7
    np.savetxt("X.csv", np.c_[labels, rows], delimiter=",", header="label," + ",".join(NAMES))
    found, expected = mahalcli.fit("X.csv"), mahalcli.fit(rows, labels)
    assert found.classes.tolist() == [0, 1, 2, 7]
    assert_close(found.precision, expected.precision)


PIECES = ["Hello", "\n", "\n", ",", "\t", '"', " thanks", "1", "0.5", "# ", "[1] see", "1,2,3,4,"]


@quiet
@settings(max_examples=60)
@given(
    odd=st.dictionaries(
        st.integers(0, 29), st.lists(st.sampled_from(PIECES), max_size=6), max_size=5
    ),
    order=st.permutations(["id", "text", "embedding"]),
    delimiter=st.sampled_from(",\t"),
)
def test_whatever_pandas_writes_comes_back(block_size, odd, order, delimiter):
    texts = ["".join(odd.get(row, "plain")) for row in range(30)]
    frame = pd.DataFrame({"id": range(30), "text": texts, "embedding": X[:30].tolist()})
    frame[order].to_csv("X.csv", sep=delimiter, index=False)
    assert np.array_equal(read("X.csv"), X[:30])
