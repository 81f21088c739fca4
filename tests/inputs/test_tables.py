"""CSV, TSV and Parquet give the same result as the clean file."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mahalcli
from mahalcli import MahalError, MahalWarning
from tests.inputs.support import assert_clean_fit, read, write
from tests.support import EXPECTED, X, assert_close, blobs, y

NAMES = list("abcdefgh")
COLUMNS = dict(zip(NAMES, X.T, strict=True))
IDS = np.random.default_rng(0).permutation(10**6)[:300]

quiet = pytest.mark.filterwarnings("ignore::mahalcli.MahalWarning")


def text(columns=COLUMNS, delimiter=",", header=True):
    rows = zip(*(np.asarray(values).tolist() for values in columns.values()), strict=True)
    return "".join(delimiter.join(map(str, row)) + "\n" for row in [columns] * header + list(rows))


def parquet(columns, **options):
    pq.write_table(pa.table(columns), "X.parquet", **options)
    return "X.parquet"


FORMS = {
    "header": text(),
    "no header": text(header=False),
    "tabs": text(delimiter="\t"),
    "spaces": text(delimiter=" ", header=False),
    "aligned": "".join(" ".join(f"{value:25}" for value in row) + "\n" for row in X.tolist()),
    "aligned, with a header": "  " + text(delimiter="   ").replace("\n", " \n"),
    "comma and space": text(delimiter=", "),
    "decimal commas": text(delimiter=";").replace(".", ","),
    "decimal commas, no header": text(delimiter=";", header=False).replace(".", ","),
    "byte-order mark": "\ufeff" + text(),
    "byte-order mark, no header": "\ufeff" + text(header=False),
    "CRLF": text().replace("\n", "\r\n"),
    "CR": text().replace("\n", "\r"),
    "no last newline": text().rstrip(),
    "blank lines": "\n" + text().replace("\n", "\n\n"),
    "blank rows": text().replace("\n", "\n  \n", 20),
    "blank rows beside ids": text({"id": IDS, **COLUMNS}).replace("\n", "\n,,,,,,,,\n", 20),
    "title": "Embeddings, run 4\n\n" + text(),
    "padded title": "Embeddings;;;;;;;\r\n;;;;;;;\r\n" + text(delimiter=";").replace(".", ","),
    "separator line": "sep=;\n" + text(delimiter=";"),
    "savetxt header": "# " + text(),
    "quoted": "".join(f'"{line}"\n' for line in text(delimiter='","').splitlines()),
    "trailing delimiter": text().replace("\n", ",\n"),
    "pandas": text({"": range(300), **{str(j): X[:, j] for j in range(8)}}),
    "pandas, no index": text({str(j): X[:, j] for j in range(8)}),
    "pandas, twice": text({"": range(300), "Unnamed: 0": IDS, **COLUMNS}),
    "index, no header": text({"": range(300), **COLUMNS}, header=False),
    "ids, no header": text({"": IDS, **COLUMNS}, header=False),
    "id": text({**COLUMNS, "user_id": IDS % 7}),
    "text": text({"text": ['"a, ""b""\nc"'] * 300, **COLUMNS}),
    "joined files": text({str(j): X[:100, j] for j in range(8)})
    + text({str(j): X[100:, j] for j in range(8)}),
    "joined frames": text({"": np.arange(300) % 100, **COLUMNS}, header=False),
    "savetxt footer": text() + "# made today\n",
    "tuples": text({"words": y, "embedding": [f'"{tuple(row)}"' for row in X.tolist()]}),
    "NumPy scalars": text({"embedding": [f'"{list(row)}"' for row in X]}),
    "lists": text({"id": IDS, "embedding": [f'"{row}"' for row in X.tolist()]}),
}


@quiet
@pytest.mark.parametrize("form", FORMS)
def test_text_as_people_save_it(form):
    write("X.csv", FORMS[form])
    assert np.array_equal(read("X.csv"), X)
    detector = assert_clean_fit("X.csv", y, auto=False if form == "text" else None)
    assert_close(mahalcli.score(detector, "X.csv").score, EXPECTED.max(axis=1))


@pytest.mark.parametrize("name", ["", "id", "index", "Unnamed: 0", "sample"])
def test_leaving_out_an_index_is_said(name):
    write("X.csv", text({name: range(300), **COLUMNS}))
    with pytest.warns(MahalWarning, match="left out .*features_key"):
        assert np.array_equal(read("X.csv"), X)
    assert read("X.csv", features_key="0-8").shape == (300, 9)


@quiet
@pytest.mark.parametrize(
    ("columns", "header"),
    [
        ({**COLUMNS, "label": y}, True),
        ({"Target": y.astype(float), **COLUMNS}, True),
        ({**COLUMNS, "label_id": y}, True),
    ],
)
def test_a_table_may_hold_its_labels(columns, header):
    write("both.csv", text(columns, header=header))
    detector = assert_clean_fit("both.csv")
    assert_close(mahalcli.score(detector, "both.csv").score, EXPECTED.max(axis=1))


@quiet
def test_a_column_of_whole_numbers_is_not_taken_for_the_labels_unasked():
    write("both.csv", text({**COLUMNS, "": y}, header=False))
    with pytest.raises(MahalError, match="labels_key"):
        mahalcli.fit("both.csv", auto=False)
    detector = assert_clean_fit("both.csv", labels_key="8")
    assert_close(mahalcli.score(detector, "both.csv").score, EXPECTED.max(axis=1))


@pytest.mark.parametrize("values", [np.arange(300) // 20, y, np.sort(y) // 2])
def test_whole_numbers_among_the_features_are_pointed_out(values):
    with pytest.warns(MahalWarning, match="took 'frame', of whole numbers, as features"):
        assert read(write("X.csv", text({**COLUMNS, "frame": values}))).shape == (300, 9)


def test_a_list_of_whole_numbers_does_not_pass_for_the_features():
    with pytest.raises(MahalError, match=r"among 'box', 'a'.*features_key"):
        read(parquet({**COLUMNS, "box": [[1, 2, 3, 4]] * 300}))


def test_matching_by_position_is_said():
    detector = mahalcli.fit(write("X.csv", text()), y)
    with pytest.warns(MahalWarning, match="matched to the model's by position"):
        mahalcli.score(detector, write("new.csv", text(header=False)))


def test_first_rows_without_numbers_are_not_lost(detector):
    empty = {name: ["", "", *values[2:].tolist()] for name, values in COLUMNS.items()}
    with pytest.warns(MahalWarning, match="skipped 2 empty rows"):
        assert mahalcli.fit(write("X.csv", text(empty)), y[2:]).scorer.moments.rows == 298
    write("X.csv", text({"id": [f"r{row}" for row in range(300)], **empty}))
    with pytest.warns(MahalWarning, match="2 rows with NaN"):
        scores = mahalcli.score(detector, "X.csv")
    assert_close(scores.score[2:], EXPECTED.max(axis=1)[2:])


def test_ids_are_found_beside_labels(detector):
    ids = [f"r{row}" for row in range(300)]
    np.savez("all.npz", features=X, labels=y, ids=ids)
    both = {"label": y, "id": ids}
    for path in "all.npz", parquet(both), write("ids.csv", text(both)):
        assert mahalcli.score(detector, X, ids=path).id.tolist() == ids
    long_ids = [None, *range(2**62, 2**62 + 299)]
    assert mahalcli.score(detector, X, ids=parquet({"n": long_ids})).id.tolist() == long_ids
    with pytest.raises(MahalError, match=r"among p, q.*ids_key"):
        mahalcli.score(detector, X, ids=parquet({"p": ids, "q": ids}))


def test_two_possible_label_columns_need_the_flag():
    write("both.csv", text({**COLUMNS, "split": ["train"] * 300, "kind": np.array([*"pqr"])[y]}))
    with pytest.raises(MahalError, match=r"'split', 'kind'.*labels_key"):
        mahalcli.fit("both.csv", auto=False)
    assert_clean_fit("both.csv", classes="pqr", labels_key="kind", features_key="[a-h]")


@quiet
def test_named_columns_are_matched_by_name_and_explain_uses_them():
    detector = mahalcli.fit(write("X.csv", text()), y)
    shuffled = {"extra": X[:, 0], **dict(reversed(COLUMNS.items()))}
    for path in write("new.csv", text(shuffled)), parquet(shuffled):
        assert_close(mahalcli.score(detector, path).score, EXPECTED.max(axis=1))
    odd = mahalcli.score(detector, parquet(shuffled | {"c": X[:, 2] + 30}), explain=True)
    assert {columns[0] for columns in odd.top_columns} == {"c"}
    del shuffled["c"]
    with pytest.raises(MahalError, match="lacks the feature columns 'c'"):
        mahalcli.score(detector, parquet(shuffled))


def test_a_long_file_is_read_across_blocks():
    rows = blobs(20_000)[0]
    np.savetxt("X.csv", rows, delimiter=",")
    assert np.array_equal(read("X.csv", 3000), rows)


@pytest.mark.parametrize("cell", ["", "NA", "nan", "#N/A", "-inf"])
@pytest.mark.parametrize("row", [0, 250])
@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("column", [0, 3])
def test_a_missing_cell_makes_its_row_invalid(detector, cell, row, header, column):
    write("X.csv", text(header=header).replace(str(X[row, column]), cell))
    with pytest.warns(MahalWarning, match=f"The first is row {row}"):
        assert np.flatnonzero(mahalcli.score(detector, "X.csv").invalid).tolist() == [row]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (text().replace(str(X[250, 3]), "oops"), "row 250, 'd': 'oops' is not a number"),
        (text().replace(str(X[0, 3]), "oops"), "row 0, 'd': 'oops' is not a number"),
        (text().replace(str(X[0, 0]), "#DIV/0!"), "row 0, 'a': '#DIV/0!' is not a number"),
        (text()[:-60], "line 301 has 5 cells, but the others have 8.*truncated"),
        ("a;b\n" + "1,234;2,500\n" * 30, "decimal one or a thousands separator"),
        (text().encode("utf-16-le"), "not UTF-8"),
        (text().replace("a", "é", 1).encode("latin-1"), "not UTF-8"),
        (text().replace("b", "a", 1), "two columns are named 'a'"),
        ("a,b,c\n", "no rows"),
        ("\n\n", "only blank lines"),
    ],
    ids=range(10),
)
def test_bad_text_names_the_place(content, message):
    with pytest.raises(MahalError, match=message):
        mahalcli.fit(write("X.csv", content), no_labels=True)


@quiet
@pytest.mark.parametrize(
    "features",
    [
        COLUMNS,
        {"__index_level_0__": IDS, **COLUMNS},
        {"id": IDS, "text": ["hi"] * 300, "embedding": X.tolist()},
        {"vec": pa.FixedSizeListArray.from_arrays(X.ravel(), 8), "weight": X[:, 0]},
        {"v": pa.array(X.tolist(), pa.large_list(pa.float64())), "input_ids": [[1, 2]] * 300},
    ],
)
def test_parquet(features):
    labels = pa.array(np.array([*"pqr"])[y]).dictionary_encode()
    assert_clean_fit(parquet({**features, "label": labels}, row_group_size=70), classes="pqr")


def test_null_and_ragged_lists(detector):
    with pytest.warns(MahalWarning, match="The first is row 1"):
        scores = mahalcli.score(detector, parquet({"v": [X[0], None, X[2]]}))
    assert_close(scores.score[::2], EXPECTED.max(axis=1)[:3:2])
    with pytest.raises(MahalError, match="row 1 has 7 values"):
        mahalcli.score(detector, parquet({"v": [X[0], X[1, :7]]}))


def sales(header=""):
    rows = np.random.default_rng(0).integers(60, 100, (200, 3))
    lines = [f"item-{k},{a},{b},{c}" for k, (a, b, c) in enumerate(rows)]
    Path("sales.csv").write_text("\n".join(filter(None, [header, *lines])))
    return rows


def test_without_a_header_an_id_before_the_features_does_not_take_their_place():
    rows = sales()
    np.testing.assert_allclose(mahalcli.scan("sales.csv").score, mahalcli.scan(rows).score)
    model = mahalcli.fit("sales.csv")
    np.testing.assert_allclose(
        mahalcli.score(model, "sales.csv").score, mahalcli.score(model, rows).score
    )
    assert mahalcli.check(model, "sales.csv").passed


@pytest.mark.parametrize("header", ["country,2019,2020,2021", "region,0.1,0.5,0.9"])
def test_a_header_of_numbers_is_not_taken_for_a_row(header):
    sales(header)
    with pytest.raises(MahalError, match="could be a header or data"):
        mahalcli.fit("sales.csv")
    assert mahalcli.fit("sales.csv", header=True).describe()["rows"] == 200


def test_ragged_rows_in_memory_are_refused():
    with pytest.raises(MahalError, match="differ in length"):
        mahalcli.fit([[1.0, 2.0], [1.0]])
