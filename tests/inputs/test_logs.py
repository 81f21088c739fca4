"""Logs of embeddings: their shards, gaps and late values."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mahalcli
from mahalcli import MahalError, MahalWarning
from tests.inputs.support import read, write
from tests.inputs.test_exports import json_lines
from tests.inputs.test_tables import COLUMNS, parquet
from tests.support import EXPECTED, X, assert_close, run, y

BEST = EXPECTED.max(axis=1)


@pytest.mark.parametrize("name", ["X.npy", "X.csv", "X.parquet"])
@pytest.mark.parametrize("rows", [100, 300])
def test_an_input_that_changes_during_a_run_is_an_error(detector, name, rows):
    def save(values):
        np.save("X.npy", values)
        np.savetxt("X.csv", values, delimiter=",")
        parquet({"v": values.tolist()})

    save(X[:200])
    stream = mahalcli.stream_scores(detector, name)
    save(X[:rows])
    with pytest.raises(MahalError, match="changed while it was being read"):
        list(stream)


@pytest.mark.parametrize("nothing", [None, []])
def test_a_log_whose_embeddings_are_all_missing_is_all_invalid(detector, nothing):
    for path in (
        write("log.jsonl", json_lines([nothing] * 9)),
        parquet({"embedding": [nothing] * 9}),
    ):
        assert mahalcli.check(detector, path).invalid == 9


def test_vectors_saved_as_text_one_to_a_file():
    Path("items").mkdir()
    for index, row in enumerate(X[:20]):
        np.savetxt(f"items/{index}.txt", row)
    with pytest.warns(MahalWarning, match="as one vector"):
        assert np.array_equal(read("items"), X[:20])


def test_a_frames_numbered_columns_a_named_row_and_long_integers(detector):
    frame = pd.DataFrame(X).iloc[:, ::-1]
    assert_close(mahalcli.score(detector, frame).score, BEST)
    named = pd.DataFrame(COLUMNS)
    assert_close(mahalcli.score(mahalcli.fit(named, y), named.iloc[0, ::-1]).score, BEST[:1])
    frame = frame[:2].assign(user_id=pd.array([2**60 + 1, None], "Int64"))
    assert mahalcli.score(detector, frame, keep="user_id").kept["user_id"].tolist() == [
        2**60 + 1,
        None,
    ]


def test_shards_of_a_log_keep_their_path_and_share_their_types(base):
    Path("logs").mkdir()
    for shard, rows in enumerate([np.zeros((0, 8)), X[:3] * 0 + X[y == 0].mean(axis=0), X + 50]):
        records = ({"n": k, "ms": 0.5, "embedding": row} for k, row in enumerate(rows.tolist()))
        write(f"logs/{shard}.jsonl", "\n".join(map(json.dumps, records)))
    run("score", "logs", "--only-ood", "--keep=n,ms,file", "-o", "out/", "--format=parquet")
    tables = [pq.read_table(f"out/{shard}.parquet") for shard in range(3)]
    assert [len(table) for table in tables] == [0, 0, 300]
    assert {(table["n"].type, table["ms"].type) for table in tables} == {(pa.int64(), pa.float64())}
    assert set(tables[2]["file"].to_pylist()) == {str(Path("logs/2.jsonl"))}


@pytest.mark.parametrize(("late", "expected"), [(1.5, 1.5), (True, "true")])
def test_a_late_value_is_not_forced_into_the_first_type(base, late, expected):
    records = [{"n": 1 if k < 299 else late, "embedding": row} for k, row in enumerate(X.tolist())]
    write("log.jsonl", "\n".join(map(json.dumps, records)))
    run("score", "log.jsonl", "--keep=n", "-o", "out.parquet")
    assert pq.read_table("out.parquet")["n"][299].as_py() == expected


def test_a_vector_in_each_csv_file(detector):
    Path("vectors").mkdir()
    for row in range(5):
        np.savetxt(f"vectors/{row}.csv", X[row], delimiter=",")
    write("vectors/5.csv", '""\n')  # an empty DataFrame
    with pytest.warns(MahalWarning, match="as one vector"):
        assert_close(mahalcli.score(detector, "vectors", per_class=True).per_class, EXPECTED[:5])
    with pytest.warns(MahalWarning, match="If it is one vector, name it .txt"):
        assert mahalcli.fit("vectors", no_labels=True).dim == 1


def test_a_delta_table_and_an_idle_key_get_a_warning(base):
    Path("table/_delta_log").mkdir(parents=True)
    np.save("table/part.npy", X)
    warnings = run("score", "table", "--features-key=emb").err
    assert "a Delta table" in warnings and "--features-key has no effect" in warnings
