"""What a file or a folder says of its arrays is heeded, or else it is refused."""

import json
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
from mahalcli.inputs.arrays import hdf5
from mahalcli.inputs.tables.table import SPARK_SCHEMA
from tests.inputs.support import assert_clean_fit, read, write
from tests.inputs.test_schema import cells, opened
from tests.support import X, y

pytestmark = pytest.mark.filterwarnings("ignore:.*(left out|as the labels|training rows)")


def shard(name, rows=slice(None), metadata=None, **more):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    columns = {key: np.asarray(values)[rows] for key, values in more.items()}
    pq.write_table(pa.table({"embedding": X[rows].tolist(), **columns}, metadata=metadata), name)


@pytest.mark.parametrize("block", [512, 4096])
def test_matlab_stores_matrices_transposed(block):
    with h5py.File("m.mat", "w", userblock_size=block) as file:
        for key, values in ("X", X), ("y", y[:, None] * 1.0):
            file[key] = values.T
            file[key].attrs["MATLAB_class"] = np.bytes_("double")
    assert_clean_fit("m.mat")


def test_loom_has_a_row_per_gene():
    with h5py.File("cells.loom", "w") as file:
        file.update({"matrix": X.T, "col_attrs/label": y})
    assert_clean_fit("cells.loom")


@pytest.mark.parametrize("form", ["csr", "csc", "unknown"])
def test_anndata(form):
    matrix = sparse.csc_array(X) if form == "csc" else sparse.csr_array(X)
    with h5py.File("cells.h5ad", "w") as file:
        file.update({f"X/{key}": getattr(matrix, key) for key in ("data", "indices", "indptr")})
        file["X"].attrs.update({"encoding-type": f"{form}_matrix", "shape": X.shape})
        file["obsm/X_umap"] = X[:, :2]
        file.update({"obs/kind/codes": y, "obs/kind/categories": [*"pqr"]})
    if form == "unknown":
        with pytest.raises(MahalError, match="a sparse matrix"):
            read("cells.h5ad")
    else:
        assert_clean_fit("cells.h5ad", classes="pqr", auto=False)


def test_packed_numbers_and_named_codes():
    packed = np.array([[10, -99], [20, 30]], "i2")
    with h5py.File("a.h5", "w") as file, h5py.File("b.h5", "w") as other:
        file["x"], other["x"] = packed, X
        file["x"].attrs.update({"scale_factor": 0.5, "add_offset": 1, "_FillValue": -99})
        other.create_dataset("y", data=y, dtype=h5py.enum_dtype({"p": 0, "q": 1, "r": 2}, "i1"))
    np.testing.assert_array_equal(read("a.h5"), [[6, np.nan], [11, 16]])
    assert_clean_fit("b.h5", classes="pqr")


def test_parts_that_are_missing_or_were_never_written():
    layout = h5py.VirtualLayout(X.shape, "f8")
    for part in range(2):
        span = slice(150 * part, 150 * part + 150)
        with h5py.File(f"p{part}.h5", "w") as file, h5py.File("all.h5", "w") as whole:
            file["x"] = X[span]
            layout[span] = h5py.VirtualSource(f"p{part}.h5", "x", shape=(150, 8))
            whole.create_virtual_dataset("features", layout)
        if not part:
            with pytest.raises(MahalError, match="has no source"):
                read("all.h5")
    assert np.array_equal(read("all.h5"), X)
    Path("p1.h5").unlink()
    with pytest.raises(MahalError, match=r"p1.h5\[x\] is missing"):
        read("all.h5")

    with h5py.File("gaps.h5", "w") as file:
        file.create_dataset("stopped", X.shape, "f8", chunks=(50, 8))[:200] = X[:200]
        file.create_dataset("untouched", X.shape, "f8")
        file["features"] = h5py.ExternalLink("p1.h5", "x")
    for key, cause in ("stopped", "never written"), ("untouched", "never written"), (None, "p1.h5"):
        with pytest.raises(MahalError, match=cause):
            read("gaps.h5", features_key=key)


def test_labels_come_from_the_features_own_group():
    with h5py.File("g.h5", "w") as file:
        file.update({"train/features": X, "test/features": X, "test/labels": y[::-1]})
    with pytest.raises(MahalError, match="holds no labels"):
        mahalcli.fit("g.h5", features_key="train/features", auto=False)
    with h5py.File("g.h5", "a") as file:
        file["train/cls"] = y
    assert_clean_fit("g.h5", features_key="train/features", auto=False)


def test_links_to_one_array_leave_no_doubt_and_the_caller_may_have_it_open():
    with h5py.File("a.h5", "w") as file:
        file.update({"run/pooled": X, "run/labels": y})
        file["latest"], file["run/again"] = h5py.SoftLink("/run"), h5py.SoftLink("/")
    with h5py.File("a.h5"):
        assert_clean_fit("a.h5")


def test_text_that_is_not_utf8_is_called_that():
    with h5py.File("a.h5", "w") as file:
        file.update({"x": X, "y": np.array(["é".encode("latin-1")] * 300)})
    with pytest.raises(MahalError, match="not UTF-8"):
        mahalcli.fit("a.h5")


@pytest.mark.parametrize("limit", [0, 2**26])
@pytest.mark.parametrize("chunks", [(300, 1), (70, 3)])
def test_each_chunk_is_unpacked_once(monkeypatch, limit, chunks):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", data=X, chunks=chunks, compression="gzip")
    spans, values = [], hdf5._values
    monkeypatch.setattr(hdf5, "STRIPE_BYTES", limit)
    monkeypatch.setattr(hdf5, "_values", lambda item, at: spans.append(at[0]) or values(item, at))
    assert np.array_equal(read("a.h5", 16), X)
    assert {span.start % chunks[0] for span in spans} == {0}


def described_by(writer, names):
    if writer == "huggingface":
        about = {"info": {"features": {"label": {"names": [*names], "_type": "ClassLabel"}}}}
    else:
        about = {"fields": [{"name": "label", "metadata": {"ml_attr": {"vals": [*names]}}}]}
    return {writer: json.dumps(about)}


@pytest.mark.parametrize(("writer", "kind"), [("huggingface", int), (SPARK_SCHEMA, float)])
def test_class_codes_are_read_as_their_names(detector, writer, kind):
    shard("set/0.parquet", slice(150), described_by(writer, "pqr"), label=y.astype(kind))
    shard("set/1.parquet", slice(150, 300), described_by(writer, "rqp"), label=2 - y.astype(kind))
    assert_clean_fit("set", classes="pqr")
    assert mahalcli.update(detector, "set/0.parquet").classes.tolist() == [0, 1, 2]


def test_which_folders_are_labels():
    shard("logs/y=2024/m=01/p.parquet", intent=np.array([*"pqr"])[y])
    assert_clean_fit("logs", classes="pqr", auto=False)
    shard("runs/target=prod/p.parquet", intent=y)
    with pytest.warns(MahalWarning, match="one class"):
        mahalcli.fit("runs", method="relative", labels_key="target")
    assert_clean_fit("runs/target=prod", auto=False)
    shard("set/label=cat/p.parquet")
    assert opened("set", labels="needed").schema.names("label") == ("label",)
    assert not opened("set/label=cat", labels="needed").shards[0].labels


def test_labels_that_were_not_asked_for_are_named():
    np.savez("a.npz", features=X, y=y)
    shard("a.parquet", y=y)
    shard("set/y=1/p.parquet")
    for source in "a.npz", "a.parquet", "set":
        with pytest.warns(MahalWarning, match="took 'y' as the labels.*no_labels"):
            mahalcli.scan(source)


def test_a_partition_may_be_a_feature_or_the_batch():
    frame = pd.DataFrame({"port": np.array([*"pqr"])[np.sort(y)], "a": X[:, 0], "b": X[:, 1]})
    frame.to_parquet("set", partition_cols=["port"])
    first = opened(frame, auto=True)
    assert cells(opened("set", first, auto=True)) == cells(first)
    assert opened("set", categories=("port",)).columns == ("a", "b", "port")
    assert opened("set", by="port").schema.names("batch") == ("port",)


@pytest.mark.parametrize(
    ("marker", "kind"), [(".hoodie/a", "Hudi"), ("metadata/v1.metadata.json", "Iceberg")]
)
def test_other_lake_tables_are_refused(marker, kind):
    shard("table/data/day=1/a.parquet")
    shard("table/data/0101/0110/1001/10110010/a.parquet")
    shard(f"table/{marker}")
    for source in "table", "table/data", "table/data/*/*.parquet", "table/data/0*/**/*.parquet":
        with pytest.raises(MahalError, match=kind):
            read(source)
    assert np.array_equal(read("table/data/day=1/a.parquet"), X)


def test_hives_files_and_a_missing_part():
    shard("hive/000000_0", slice(100))
    rows = "".join("\x01".join(map(str, row)) + "\n" for row in X[100:].tolist())
    write("hive/000001_0", rows)
    write("hive/000002_0", "")
    assert np.array_equal(read("hive"), X)
    shard("hub/train-00000-of-00002.parquet")
    with pytest.raises(MahalError, match="found only 1 of the 2 parts"):
        read("hub")
    assert np.array_equal(read("hub/train-00000-of-00002.parquet"), X)
