"""Files as Spark, Arrow, pandas, SciPy, HDF5 and word-vector tools write them."""

import datetime
import gzip
import json
import uuid
import zipfile
from decimal import Decimal
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse

import mahalcli
from mahalcli import MahalError, MahalWarning
from mahalcli.inputs.arrays import sparse as sparse_reader
from mahalcli.inputs.tables import parquet as parquet_reader
from tests.inputs.support import assert_clean_fit, read, write
from tests.inputs.test_tables import COLUMNS, NAMES, parquet, text
from tests.support import EXPECTED, X, assert_close, run, y

BEST = EXPECTED.max(axis=1)
SPARSE = X * (np.abs(X) > 2)
SPARK = pa.struct(
    {
        "type": pa.int8(),
        "size": pa.int32(),
        "indices": pa.list_(pa.int32()),
        "values": pa.list_(pa.float64()),
    }
)


def test_spark_vectors_dense_sparse_and_null():
    vectors = [
        {"type": 1, "values": row.tolist()}
        if index % 2
        else {"type": 0, "size": 8, "indices": np.flatnonzero(row), "values": row[row != 0]}
        for index, row in enumerate(SPARSE)
    ]
    path = parquet({"weight": np.r_[X[:, 0], 1], "features": pa.array([*vectors, None], SPARK)})
    np.testing.assert_array_equal(read(path), np.vstack([SPARSE, np.full(8, np.nan)]))


@pytest.mark.parametrize(
    "column",
    [
        pa.FixedShapeTensorArray.from_numpy_ndarray(X),
        pa.FixedShapeTensorArray.from_numpy_ndarray(X.reshape(300, 1, 8)),
        X[:, None].tolist(),
        X[:, :, None, None].tolist(),
        [{"model": "m", "embedding": row} for row in X.tolist()],
    ],
    ids=range(5),
)
@pytest.mark.parametrize("labels", [y, np.eye(3)[y].tolist(), y[:, None].tolist()], ids=range(3))
def test_what_an_npy_may_be_a_parquet_column_may_be(column, labels):
    assert_clean_fit(parquet({"output": column, "label": labels}))


def test_a_tensor_per_token_is_refused():
    with pytest.raises(MahalError, match="per token"):
        read(parquet({"v": pa.FixedShapeTensorArray.from_numpy_ndarray(X.reshape(300, 2, 4))}))


def test_a_wide_row_group_goes_by_way_of_disk(monkeypatch, detector):
    monkeypatch.setattr(parquet_reader, "LARGE_GROUP", 0)
    monkeypatch.setattr(parquet_reader, "OPEN_COLUMNS", 3)
    path = parquet({**COLUMNS, "label": y, "id": range(300)}, row_group_size=170)
    assert np.array_equal(read(path, dim=8), X)
    assert mahalcli.score(detector, path, keep="label").kept["label"].tolist() == y.tolist()


@pytest.mark.parametrize("pattern", ["out", "out/**/*.parquet", "out/*"])
def test_a_spark_directory(pattern):
    table = pa.table({"label": y, "embedding": X.tolist()})
    Path("out/_temporary").mkdir(parents=True)
    Path("out/_SUCCESS").touch()
    for name, part in {"0": table[:0], "1": table, "_temporary/1": table}.items():
        pq.write_table(part, f"out/{name}.parquet")
    assert assert_clean_fit(pattern).scorer.moments.rows == 300


def test_empty_shards_of_text():
    Path("out").mkdir()
    whole = text({"label": y, **COLUMNS})
    for index, content in enumerate(["", whole.partition("\n")[0], whole, "\n"]):
        write(f"out/part-{index}.csv", content)
    assert_clean_fit("out")


def test_partitions_in_and_out(base):
    pd.DataFrame({"label": y, "embedding": X.tolist(), "n": range(300)}).to_parquet(
        "set", partition_cols=["label"], basename_template="part-{i}.parquet"
    )
    assert_clean_fit("set")
    run("score", "set", "--keep=n", "--format=parquet", "-o", "scores/")
    scores = pd.read_parquet("scores").sort_values("n")
    assert_close(scores.score.to_numpy(), BEST)
    assert scores.label.astype(int).tolist() == y.tolist()
    assert set(run("score", "set", "--keep=label").column("label")) == {"0", "1", "2"}


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (uuid.UUID(int=2**127).bytes, str(uuid.UUID(int=2**127))),
        (datetime.date(2026, 3, 1), "2026-03-01"),
        (Decimal("12.50"), "12.50"),
        (1.5, "1.5"),
        (b"plain", "plain"),
    ],
)
def test_ids_of_any_ordinary_type(base, value, shown):
    assert set(run("score", "X.npy", "--ids", parquet({"key": [value] * 300})).column("id")) == {
        shown
    }


def test_an_unrelated_member_of_an_odd_type_does_no_harm():
    np.savez("all.npz", features=X, labels=y, made=np.datetime64("2026"), notes=np.array([{}]))
    with zipfile.ZipFile("all.npz", "a") as archive:
        archive.writestr("odd.npy", b"\x93NUMPY\x01\x00\x04\x00{?}\n")
    assert_clean_fit("all.npz")
    with pytest.raises(MahalError, match=r"all.npz\[odd\]"):
        read("all.npz", features_key="odd")


@pytest.mark.parametrize("make", [pd.DataFrame, pa.table])
def test_a_table_in_memory_keeps_its_names(make):
    detector = assert_clean_fit(make({**COLUMNS, "label": y}))
    assert detector.columns == tuple(NAMES)
    scores = mahalcli.score(
        detector, make(dict(reversed(COLUMNS.items())) | {"id": y}), keep=["id"]
    )
    assert_close(scores.score, BEST)
    assert scores.kept["id"].tolist() == y.tolist()
    assert_clean_fit(make({"text": ["hi"] * 300, "embedding": X.tolist()}), y)


RECORDS = {
    "list": lambda row: {"embedding": row},
    "nested": lambda row: {"response": {"data": [{"embedding": row}], "tokens": 5}},
    "keys": lambda row: dict(zip(NAMES, row, strict=True)),
    "nested keys": lambda row: {"ms": 1.5, "features": dict(zip(NAMES, row, strict=True))},
}


def json_lines(rows=X, form="list", **side):
    records = (
        {
            "label": int(y[k]),
            **{key: values[k] for key, values in side.items()},
            **RECORDS[form](row),
        }
        for k, row in enumerate(rows.tolist() if isinstance(rows, np.ndarray) else rows)
    )
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.mark.filterwarnings("ignore:.*left out")
@pytest.mark.parametrize("form", RECORDS)
@pytest.mark.parametrize(
    "change",
    [
        str.encode,
        lambda lines: ("\ufeff" + lines.replace("\n", "\r\n\r\n")).encode(),
        lambda lines: gzip.compress(lines.rstrip().encode()),
    ],
    ids=["plain", "windows", "gzip"],
)
def test_json_lines(form, change):
    assert_clean_fit(write("log", change(json_lines(form=form))))


def test_a_null_embedding_is_an_invalid_row_even_among_the_first(detector):
    write("log.jsonl", json_lines([None] * 250 + X[250:].tolist()) + '{"label": 1}\nnull\n')
    with pytest.warns(MahalWarning, match="252 rows with NaN"):
        assert_close(mahalcli.score(detector, "log.jsonl").score[250:300], BEST[250:])


@pytest.mark.parametrize("number", [3, 280])
@pytest.mark.parametrize(
    "line", ['{"embedding": [1, 2', '{"embedding": [1.5, 2]}', '{"embedding": "x"}', "{}{}", "7"]
)
def test_a_bad_line_is_named(detector, number, line):
    lines = json_lines().splitlines()
    lines[number - 2] = f"\n{line}"
    with pytest.raises(
        MahalError, match=f"log.jsonl: (line {number} |row {number - 2}[ :]|'embedding' holds no)"
    ):
        mahalcli.score(detector, write("log.jsonl", "\n".join(lines)))


def test_gzip_of_any_text_and_of_no_damaged_one():
    packed = gzip.compress(text().encode())
    assert_clean_fit(write("X.csv.gz", packed), write("y.gz", gzip.compress(b"0\n1\n2\n" * 100)))
    with pytest.raises(MahalError, match="gzip stream is damaged"):
        read(write("X.csv.gz", packed[:-500]))


@pytest.mark.parametrize(("top", "end"), [("", ""), ("300 8\n", ""), ("300 8\n", " ")])
def test_word_vectors(top, end):
    words = ["label", ",", '"', "#", "1999", '"so', *map("w{}".format, range(293)), 'so"']
    rows = (
        " ".join([word, *map(str, row)]) + end for word, row in zip(words, X.tolist(), strict=True)
    )
    detector = assert_clean_fit(write("words.vec", top + "\n".join(rows)), y)
    assert mahalcli.score(detector, "words.vec", ids_key="0").id.tolist() == words


def test_hdf5():
    with h5py.File("all.h5", "w") as file:
        file.create_dataset("train/features", data=X, chunks=(7, 8), compression="gzip")
        file["train/labels"], file["text"] = np.array([b"p", b"q", b"r"])[y], ["é"] * 300
    detector = assert_clean_fit("all.h5", classes="pqr")
    assert set(mahalcli.score(detector, "all.h5", keep="text").kept["text"]) == {"é"}
    with pytest.raises(MahalError, match="damaged"):
        read(write("cut.h5", Path("all.h5").read_bytes()[:3000]))


@pytest.mark.parametrize("link", [h5py.SoftLink("layer_9"), h5py.ExternalLink("x.h5", "x")])
def test_hdf5_links_are_arrays_too(link):
    with h5py.File("x.h5", "w") as other, h5py.File("all.h5", "w") as file:
        other["x"] = file["layer_9"] = X
        file["features"], file["logits"], file["lost"] = link, X[:, :3], h5py.SoftLink("gone")
    assert np.array_equal(read("all.h5"), X)


@pytest.mark.parametrize("name", ["log.jsonl", "log.parquet"])
def test_an_embedding_of_strings_is_not_passed_over(name):
    columns = {"latency": X[:, 0] ** 2, "tokens": [["a", "1.5", "b"]] * 300, "label": y}
    frame = pd.DataFrame(columns | {"output": X.astype(str).tolist()})
    frame.to_parquet("log.parquet")
    frame.to_json("log.jsonl", orient="records", lines=True)
    assert_clean_fit(name)


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
def test_sparse_matrices(monkeypatch, kind):
    monkeypatch.setattr(sparse_reader, "RUN", 100)
    sparse.save_npz("X.npz", kind(SPARSE))
    assert np.array_equal(read("X.npz"), SPARSE) and np.array_equal(read(kind(SPARSE)), SPARSE)


def test_a_sparse_index_out_of_range_is_refused():
    np.savez("X.npz", format="csr", shape=[1, 2], data=[1.0], indices=[9], indptr=[0, 1])
    with pytest.raises(MahalError, match="sparse matrix is damaged"):
        read("X.npz")


def test_one_vector_per_file():
    Path("items").mkdir()
    for index, row in enumerate(X):
        np.save(f"items/{index}.npy", row)
    detector = assert_clean_fit("items", write("y.txt", "0\n1\n2\n" * 100))
    assert Path(mahalcli.score(detector, "items", ids_key="file").id[10]).name == "10.npy"


@pytest.mark.parametrize(
    "save", [np.savez, lambda _, **parts: parquet({k: list(v) for k, v in parts.items()})]
)
def test_arrays_are_joined_side_by_side(save):
    path = save("X.npz", last=X[:, 7], image=X[:, :3], text=X[:, 3:7]) or "X.npz"
    assert_clean_fit(path, y, features_key="image,text,last")
