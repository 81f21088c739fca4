"""Delta tables as the `deltalake` package writes them, and the folders of Spark and EMR."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mahalcli
from mahalcli import MahalError

deltalake = pytest.importorskip("deltalake")
pytestmark = pytest.mark.filterwarnings("ignore::mahalcli.MahalWarning")


def sales(first, count=60):
    random = np.random.default_rng(first)
    columns = {"id": first + np.arange(count), "shop": random.choice(["a b", "c/d=e", "07"], count)}
    return pd.DataFrame(columns | {name: random.normal(size=count) for name in ("x", "z")})


@pytest.fixture(scope="module")
def model():
    return mahalcli.fit(sales(1000, 300), auto=True)


def assert_read_as_the_library_does(model, source="lake"):
    expected = mahalcli.score(model, deltalake.DeltaTable("lake").to_pyarrow_table(), keep="id")
    found = mahalcli.score(model, source, keep="id")
    scores = [dict(zip(s.kept["id"], s.score.round(4), strict=True)) for s in (found, expected)]
    assert len(found) == len(expected) and scores[0] == scores[1]


def commit(version, *actions):
    Path(f"lake/_delta_log/{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


def test_partitions_deletions_and_checkpoints(model):
    gappy = sales(100).assign(shop=None).astype({"shop": "string"})
    for rows in sales(0), gappy:
        deltalake.write_deltalake("lake", rows, mode="append", partition_by=["shop"])
    (table := deltalake.DeltaTable("lake")).delete("id < 10")
    for source in "lake", "lake/shop=*/*.parquet":
        assert_read_as_the_library_does(model, source)
    table.create_checkpoint()
    deltalake.write_deltalake("lake", sales(200), mode="append")
    Path(f"lake/_delta_log/{0:020}.json").unlink()
    assert_read_as_the_library_does(model)


def test_a_column_that_was_added_is_missing_in_older_files(model):
    deltalake.write_deltalake("lake", sales(0).drop(columns="z"))
    deltalake.write_deltalake("lake", sales(100), mode="append", schema_mode="merge")
    assert_read_as_the_library_does(model)
    assert mahalcli.fit("lake", auto=True).describe()["columns"] == ["shop", "x", "z"]


def test_the_log_says_where_files_lie_and_what_their_partition_is(model):
    deltalake.write_deltalake("lake", sales(0), partition_by=["shop"])
    Path("lake/Xk").mkdir()
    sales(100).drop(columns="shop").to_parquet(path := Path("lake/Xk/a.parquet"))
    facts = {"size": path.stat().st_size, "modificationTime": 0, "dataChange": True}
    commit(1, {"add": {"path": "Xk/a.parquet", "partitionValues": {"shop": "07"}} | facts})
    assert_read_as_the_library_does(model)


def test_an_emptied_table_is_an_empty_batch(model):
    deltalake.write_deltalake("lake", sales(0))
    deltalake.DeltaTable("lake").delete()
    assert mahalcli.check(model, "lake").reasons == ["The batch is empty."]


@pytest.mark.parametrize(
    ("version", "action", "cause"),
    [
        (1, {"add": {"path": "gone.parquet"}}, "lacks gone.parquet"),
        (1, {"add": {"path": "a.parquet", "deletionVector": {"a": 1}}}, "deletion vectors"),
        (1, {"protocol": {"minReaderVersion": 3, "readerFeatures": ["new"]}}, "feature new"),
        (1, {"protocol": {"minReaderVersion": 4}}, "reader version 4"),
        (1, {"metaData": {"configuration": {"delta.columnMapping.mode": "id"}}}, "mapped"),
        (1, {"add": 3}, "damaged"),
        (2, {}, "lacks some commits"),
    ],
)
def test_what_cannot_be_followed_is_refused(model, version, action, cause):
    deltalake.write_deltalake("lake", sales(0))
    commit(version, action)
    with pytest.raises(MahalError, match=cause):
        mahalcli.score(model, "lake")


def test_only_what_a_spark_stream_committed_is_read(model):
    Path("out/_spark_metadata").mkdir(parents=True)
    for name in "ab":
        sales(0).to_parquet(f"out/part-{name}.parquet")
    Path("out/day=1_$folder$").touch()
    Path("out/_spark_metadata/0").write_text('v1\n{"path": "file:///old/part-a.parquet"}')
    assert len(mahalcli.score(model, "out")) == len(mahalcli.score(model, "out/*")) == 60
