"""The fast writers against the standard library's readers."""

import csv
import json
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mahalcli
from mahalcli.output.rows.formats import write_rows
from mahalcli.storage import parquet
from mahalcli.storage.columns import Column
from tests.support import blobs

LABELS = np.array(["a", "a much longer label", "é,"])
ROWS = st.lists(st.tuples(st.floats(allow_infinity=False), st.integers(-1, 2)), max_size=20)


def columns(rows, with_ids=False):
    values = [Column("score", np.array([score for score, _ in rows], float))]
    values.append(Column("class", np.array([index for _, index in rows], int), LABELS))
    return values + [Column("id", np.full(len(rows), "x", object))] * with_ids


@given(st.lists(ROWS, max_size=3), st.booleans())  # ids take the path for cells of any length
def test_numbers_read_back_exactly(batches, with_ids):
    expected = [
        (None if np.isnan(score) else score, None if index < 0 else LABELS[index])
        for rows in batches
        for score, index in rows
    ]
    for form in "csv", "jsonl", "parquet":
        write_rows(form, form, columns([], with_ids), (columns(b, with_ids) for b in batches))
    with Path("csv").open(encoding="utf-8", newline="") as file:
        cells = [(row["score"], row["class"]) for row in csv.DictReader(file)]
    assert [(float(score) if score else None, label or None) for score, label in cells] == expected
    lines = map(json.loads, Path("jsonl").read_bytes().splitlines())
    for rows in lines, pq.read_table("parquet").to_pylist():
        assert [(row["score"], row["class"]) for row in rows] == expected


def test_parquet_is_written_a_row_group_at_a_time(monkeypatch):
    monkeypatch.setattr(parquet, "ROW_GROUP_VALUES", 4)
    write_rows("out", "parquet", columns([]), (columns([(row, 0)]) for row in range(5)))
    assert pq.ParquetFile("out").num_row_groups == 3
    assert pq.read_table("out")["score"].to_pylist() == [0, 1, 2, 3, 4]


@pytest.mark.filterwarnings("ignore::mahalcli.MahalWarning")
def test_p_values_read_back_exactly_where_rows_outnumber_them(detector):
    rows = blobs(2000)[0]
    rows[5] = np.nan
    mahalcli.write_scores(mahalcli.stream_scores(detector, rows), "out.csv")
    written = np.genfromtxt("out.csv", delimiter=",", names=True)["p_value"]
    assert np.array_equal(written, mahalcli.score(detector, rows).p_value, equal_nan=True)
