"""Numbers, times and gaps as people write them, and what is no data."""

import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import mahalcli
from mahalcli import MahalError, MahalWarning
from mahalcli.inputs.tables import workbook
from mahalcli.inputs.tables.numbers import PLAIN, parse_numbers
from tests.gate.orders import order_log
from tests.inputs.support import opened
from tests.support import X, assert_close, y


def read(text, encoding="utf-8", **options):
    Path("a.csv").write_text(text, encoding=encoding)
    data = opened("a.csv", auto=True, **options)
    rows = np.vstack([chunk.features for chunk in data.chunks(1000)])
    return dict(zip(data.columns, rows.T.tolist(), strict=True))


def column(cells, separator=",", **options):
    lines = [f'"{cell}"{separator}{index % 2 + 2}' for index, cell in enumerate(cells)]
    return read("\n".join([f"amount{separator}other", *lines]), **options)["amount"]


@pytest.mark.parametrize(
    ("cells", "separator", "values"),
    [
        (["1,234.50", "12.25", "1,000,000"], ",", [1234.5, 12.25, 1e6]),
        (["1.234,50", "12,25", "2.865"], ";", [1234.5, 12.25, 2865]),
        (["2.865", "90", "1.200.000"], ";", [2865, 90, 1.2e6]),
        (["1 234,5", "7,25", "3"], ";", [1234.5, 7.25, 3]),
        (["$1,200.50", "($3.25)", "-$4.00"], ",", [1200.5, -3.25, -4]),
        (["12,50 €", "3,00 €", "4,25- €"], ";", [12.5, 3, -4.25]),
        (["1.5", "#N/A", "n/a", "2.5"], ",", [1.5, np.nan, np.nan, 2.5]),
    ],
)
def test_numbers(cells, separator, values):
    np.testing.assert_array_equal(column(cells, separator), values)


def test_a_files_own_word_for_a_gap_and_its_own_encoding():
    np.testing.assert_array_equal(
        column(["1.5", "-999", "k.A."], missing=("-999", "k.A.")), [1.5, np.nan, np.nan]
    )
    text = "größe,b\n1.5,2\n2.5,3\n"
    with pytest.raises(MahalError, match="`encoding`"):
        read(text, "cp1252")
    Path("a.csv").write_text(text, encoding="cp1252")
    assert opened("a.csv", encoding="cp1252").columns == ("größe", "b")
    assert list(read(text, "utf-16")) == ["größe", "b"]


def test_a_first_row_whose_only_number_is_spoilt_is_no_row_of_units():
    rows = "".join(f"2026-03-01,north,{n}.5,{n}.25\n" for n in range(2, 9))
    found = read(f"date,depot,km,minutes\n2026-03-01,north,about 3,\n{rows}")
    assert np.isnan(found["km"][0]) and found["km"][1:] == [n + 0.5 for n in range(2, 9)]


def test_rows_that_end_in_a_comma_keep_their_names():
    assert read("a,b\n1.5,2.5,\n3.5,4.5,\n") == {"a": [1.5, 3.5], "b": [2.5, 4.5]}


@pytest.mark.parametrize(
    ("before", "after"),
    [("", "Total,12.5,18.5\n"), ("", "\nExported by the shop\n"), (",kg,km\n", "")],
)
def test_totals_footers_and_units_are_no_data(before, after):
    rows = "".join(f"r{n},{n + 0.5},{n + 1.7:.1f}\n" for n in range(5))
    with pytest.warns(MahalWarning, match="no data"):
        assert read(f"id,a,b\n{before}{rows}{after}")["a"] == [0.5, 1.5, 2.5, 3.5, 4.5]


@pytest.mark.parametrize(
    "form",
    ["%Y-%m-%d %H:%M", "%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%d.%m.%y", "%b %d, %Y", "%Y%m%d"],
)
def test_times_sort_as_times(form):
    days = pd.date_range("2026-01-28 09:30", periods=8)
    times = np.repeat(days.strftime(form), 5)
    pd.DataFrame(X[:40]).add_prefix("f").assign(day=times)[::-1].to_csv("a.csv", index=False)
    result = mahalcli.check(mahalcli.fit(X, y), "a.csv", by="day:day")
    assert [batch.file for batch in result.batches] == list(days.strftime("%Y-%m-%d"))


def test_dates_that_could_be_either_way_are_refused():
    pd.DataFrame(X[:40]).add_prefix("f").assign(day=["03/04/2026", "04/04/2026"] * 20).to_csv(
        "a.csv", index=False
    )
    with pytest.raises(MahalError, match="day or the month first"):
        mahalcli.check(mahalcli.fit(X, y), "a.csv", by="day:day")


def test_a_workbook_gives_what_its_csv_does(monkeypatch):
    log = order_log(range(8), lambda day: 60)
    log.to_csv("a.csv", index=False)
    with pd.ExcelWriter("a.xlsx", engine="openpyxl") as book:
        log.to_excel(book, sheet_name="orders", index=False)
        log[:99].to_excel(book, sheet_name="returns", index=False)
    with pytest.raises(MahalError, match="`sheet`"):
        mahalcli.fit("a.xlsx")
    found, expected = mahalcli.fit("a.xlsx", sheet="orders"), mahalcli.fit("a.csv")
    assert_close(found.means, expected.means)
    assert found.history.names == expected.history.names
    unpacked = sum(member.file_size for member in zipfile.ZipFile("a.xlsx").infolist())
    monkeypatch.setattr(workbook, "MOST_BYTES", unpacked - 1)
    with pytest.raises(MahalError, match="limit"):
        mahalcli.fit("a.xlsx", sheet="orders")


def test_feather_with_list_views():
    views = pa.array(X.tolist(), pa.list_view(pa.float64()))
    with pa.ipc.new_file(
        "a.arrow", (rows := pa.table({"embedding": views, "label": y})).schema
    ) as file:
        file.write(rows)
    assert_close(mahalcli.fit("a.arrow").means, mahalcli.fit(X, y).means)


@pytest.mark.parametrize("missing", [(), ("55",)])
def test_a_slice_of_texts_gives_its_own_numbers(missing):
    cells = pa.array(["11", "22", "33", "44", "", "66"]).slice(3)
    np.testing.assert_array_equal(parse_numbers(cells, PLAIN, missing)[0], [44, np.nan, 66])
