"""Each column gets the same role in every format, and later files are read by those roles."""

import datetime
import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mahalcli
from mahalcli import MahalError
from mahalcli.inputs.options import Expected
from mahalcli.inputs.tables import lines
from mahalcli.inputs.tables.csv import reader
from mahalcli.schema import EncoderRecord, Schema
from tests.inputs.support import opened, write
from tests.support import X, y

pytestmark = pytest.mark.filterwarnings("ignore::mahalcli.MahalWarning")


def roles(data):
    return {field.name: field.role for field in data.schema.fields}


def cells(data):
    """Each feature's values, with a category's as text, and None for a gap."""
    return [
        [None if value != value else chunk.texts.get(value, value) for value in row]
        for chunk in data.chunks(64)
        for row in chunk.features.tolist()
    ]


def in_every_format(columns):
    table = pa.table(columns)
    frame = table.to_pandas()
    frame.to_csv("t.csv", index=False)
    frame.to_csv("t.tsv.gz", sep="\t", index=False)
    pl.from_arrow(table).write_csv("polars.csv")
    pq.write_table(table, "t.parquet", row_group_size=170)
    without_nulls = ({k: v for k, v in row.items() if v is not None} for row in table.to_pylist())
    for name, records in ("t.jsonl", table.to_pylist()), ("spark.jsonl", without_nulls):
        write(name, "".join(json.dumps(record, default=str) + "\n" for record in records))
    files = "t.csv", "t.tsv.gz", "polars.csv", "t.parquet", "t.jsonl", "spark.jsonl"
    return [*files, frame, pl.from_arrow(table), table]


def column(kind, rows, random):
    """Its values, its role with --auto, and its role without."""
    pick = lambda *values: [values[k] for k in random.integers(len(values), size=rows)]  # noqa: E731
    day = datetime.date(2026, 3, 1)
    return {
        "size": (random.normal(size=rows).tolist(), "number", "number"),
        "income": ((random.permutation(90_000)[:rows] + 10_000).tolist(), "number", "number"),
        "gappy": (pick(1, 2, 30, None), "number", "number"),
        "sparse": ([None] * (rows - 30) + pick(0.5, 1.5)[:30], "number", "number"),
        "member": (pick(True, False), "category", "number"),
        "region": (pick("NA", "EU", "eu ", None, 'a "b",\nc', "é"), "category", "unused"),
        "zip": (pick("007", "01040", "1040"), "category", "unused"),
        "ticket": (pick("AB 1", "1001", "1002", "17"), "category", "unused"),
        "category": (pick("toys", "food"), "category", "unused"),
        "day": (pick(day, day.replace(day=2)), "unused", "unused"),
        "plate": ([f"N{k}X" for k in random.permutation(rows)], "unused", "unused"),
        "note": ([f'said "{k}",\r\n1,2\t3 \\' for k in range(rows)], "unused", "unused"),
        "user_id": (pick(3, 4, 5), "unused", "unused"),
        "n": (list(range(rows)), "unused", "unused"),
    }[kind]


KINDS = "income gappy sparse member region zip ticket category day plate note user_id n".split()  # noqa: SIM905


@settings(max_examples=8)
@given(
    kinds=st.lists(st.sampled_from(KINDS), unique=True, min_size=3).flatmap(
        lambda kinds: st.permutations([*kinds, "size"])
    ),
    seed=st.integers(0, 99),
    auto=st.booleans(),
)
def test_one_table_gives_one_result_in_every_format(kinds, seed, auto):
    made = {kind: column(kind, 400, np.random.default_rng([seed, len(kind)])) for kind in kinds}
    expected = {kind: found[1 if auto else 2] for kind, found in made.items()}
    values = {
        kind: [str(v).lower() for v in made[kind][0]]
        if kind == "member" and auto
        else made[kind][0]
        for kind in kinds
        if expected[kind] != "unused"
    }
    with pytest.MonkeyPatch.context() as patch:  # a dozen blocks, on several threads
        patch.setattr(lines.line_blocks, "__defaults__", (1500, 0))
        patch.setattr(reader, "BLOCK_BYTES", 0)
        patch.setattr(pa, "cpu_count", lambda: 3)
        sources = in_every_format({kind: found[0] for kind, found in made.items()})
        first = opened(sources[0], auto=auto)
        for source in sources:
            own, later = opened(source, auto=auto), opened(source, first, auto=auto)
            assert roles(own) == expected | dict.fromkeys(
                {"day"} & {*kinds}, "batch"
            ) and later.columns == tuple(values)
            for data in own, later:
                assert cells(data) == [
                    list(row) for row in zip(*map(values.get, data.columns), strict=True)
                ]


def test_reasons_are_given_and_survive_the_model_file():
    random = np.random.default_rng(0)
    table = {kind: column(kind, 300, random)[0] for kind in ("size", "day", "plate", "note", "zip")}
    schema = opened(in_every_format(table)[0], auto=True).schema
    reasons = [schema.by_name[name].reason[:9] for name in ("day", "plate", "note")]
    assert reasons == ["the colum", "an identi", "free text"]
    assert Schema.from_dict(json.loads(json.dumps(schema.to_dict()))) == schema


def test_a_category_matches_however_it_was_written():
    first = opened(pd.DataFrame({"a": X[:, 0], "k": y + 7, "on": y > 0}), categories=("k", "on"))
    for source in in_every_format({"on": ["TRUE", "false"], "k": [7.0, None], "a": [1, 2]}):
        assert cells(opened(source, first)) == [[1, "7", "true"], [2, None, "false"]]
    mixed = write("x.jsonl", '{"a":"NaN","k":7,"on":true}\n{"a":1.5,"k":"007","on":"True"}')
    assert cells(opened(mixed, first)) == [[None, "7", "true"], [1.5, "007", "true"]]


def test_a_column_of_nulls_is_gaps_and_an_absent_one_is_an_error():
    first = opened(pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "k": ["p", "q"] * 150}), auto=True)
    for source in in_every_format({"a": [1.5], "b": [None], "k": [None]}):
        if isinstance(source, str) and source == "spark.jsonl":
            with pytest.raises(MahalError, match="lacks the feature columns 'b', 'k'"):
                opened(source, first, auto=True)
        else:
            assert cells(opened(source, first, auto=True)) == [[1.5, None, None]]
    with pytest.raises(MahalError, match="holds only numbers"):
        opened(X[:, :3], first)


def test_a_later_shard_of_json_may_leave_out_a_key():
    write("0.jsonl", '{"a": 1.5, "k": "p"}\n' * 4)
    write("1.jsonl", '{"a": 2.5}')
    assert cells(opened("*.jsonl", auto=True))[3:] == [[1.5, "p"], [2.5, None]]


def test_distinct_integers_beside_an_embedding_are_ids():
    wide = pd.DataFrame(np.tile(X, 4)).add_prefix("f").assign(serial=np.arange(300) * 7 % 307)
    assert roles(opened(wide))["serial"] == "unused"


def test_na_is_a_gap_only_where_real_text_is_quoted():
    by_r = write("r.csv", '"mass","sex"\n' + '1.5,"NA"\nNA,NA\n2,"f"\n' * 9)
    assert cells(opened(by_r, auto=True))[:3] == [[1.5, "NA"], [None, None], [2, "f"]]
    plain = write("p.csv", "mass, region\n" + "NA, NA\n2.5, EU\n" * 9)
    assert cells(opened(plain, auto=True))[:2] == [[None, "NA"], [2.5, "EU"]]


def test_a_table_of_words_and_one_without_a_header():
    words = write("w.csv", "colour,shape\n" + "red,round\nblue,flat\n" * 9)
    first = opened(words, auto=True)
    assert first.columns == ("colour", "shape") and len(cells(first)) == 18
    assert cells(opened(write("x.csv", "red,flat\nred,round\n"), first, auto=True))[0] == [
        "red",
        "flat",
    ]
    bare = write("b.csv", "".join(f"{k},{k / 7},{'pq'[k % 2]}\n" for k in range(30)))
    assert cells(opened(bare, opened(bare, auto=True), auto=True))[7] == [1, "q"]


@pytest.mark.parametrize(
    ("name", "values", "role"),
    [
        ("label", y, "label"),
        ("label", np.arange(300) * 7 % 150, "label"),
        ("category", np.array([*"pqr"])[y], "category"),
        ("target", X[:, 1], "unused"),
        ("y", np.arange(300) * 77 % 1009, "number"),
    ],
)
def test_what_auto_takes_as_labels(name, values, role):
    data = opened(pd.DataFrame({"a": X[:, 0], name: values}), auto=True, labels="if found")
    assert roles(data)[name] == role and bool(data.shards[0].labels) == (role == "label")


def test_codes_and_bins_are_categories():
    frame = pd.DataFrame({"ticket": ["AB 1", "1001", "1002"] * 100, "a": X[:, 0]})
    frame["bin"] = pd.cut(X[:, 1], [-9.5, 0.5, 99.5])
    frame.to_csv("t.csv", index=False)
    coded = pl.read_csv("t.csv", infer_schema_length=9).cast({"bin": pl.Categorical})
    expected = frame.astype({"bin": str}).to_numpy().tolist()
    assert all(cells(opened(source, auto=True)) == expected for source in ("t.csv", frame, coded))


def test_a_dictionary_of_numbers_is_a_category_in_parquet_too():
    frame = pd.DataFrame({"zone": pd.Categorical(y), "a": X[:, 0]})
    frame.to_parquet("pandas.parquet")
    table = pa.table({"zone": pa.array(y).dictionary_encode(), "a": X[:, 0]})
    pq.write_table(table, "arrow.parquet")
    for source in frame, table, "pandas.parquet", "arrow.parquet":
        data = opened(source, auto=True)
        assert roles(data) == {"zone": "category", "a": "number"}
        assert [row[0] for row in cells(data)] == y.astype(str).tolist()
        assert cells(opened(source)) == np.column_stack([y, X[:, 0]]).tolist()


def test_exclude_and_by():
    table = pd.DataFrame(X[:, :4], columns=["a", "tmp_1", "tmp_2", "b"]).assign(week=y)
    data = opened(table, exclude=("tmp_*",), by="week", keep=("week",))
    assert list(roles(data).values()) == ["number", "unused", "unused", "number", "batch"]
    assert cells(data) == X[:, [0, 3]].tolist()
    for request in {"exclude": ("c",)}, {"by": "c"}, {"categories": ("c",)}:
        with pytest.raises(MahalError, match="has no column 'c'"):
            opened(table, **request)
    with pytest.raises(MahalError, match="holds one array"):
        opened(X, exclude=("c",))


def test_a_missing_column_is_never_replaced():
    detector = mahalcli.fit(pd.DataFrame(X[:, :4], columns=[*"abcd"]), y)
    new = pd.DataFrame(X[:, :4], columns=[*"abc", "latency"]).assign(box=X[:, :2].tolist())
    with pytest.raises(MahalError, match="lacks the feature columns 'd'"):
        mahalcli.score(detector, new)
    expected = mahalcli.score(detector, X[:, :4]).score
    renamed = mahalcli.score(detector, new, features_key="a,b,c,latency")
    assert np.array_equal(renamed.score, expected)

    first = opened(pa.table({"embedding": X.tolist(), "logits": (-X).tolist()}))
    for stranger in {"logits": X.tolist()}, {"other": X.tolist()}:
        with pytest.raises(MahalError, match="lacks the feature columns 'embedding'"):
            opened(pa.table(stranger), first)
    for same in pa.table({"features": X.tolist()}), pd.DataFrame(X).add_prefix("f"), {"x": X}, X:
        assert cells(opened(same, first)) == X.tolist()


def test_layers_are_found_again_by_name():
    layers = {"layer10": X[:, 5:], "layer2": X[:, :5]}
    np.savez("a.npz", **layers, labels=y)
    table = pa.table({key: rows.tolist() for key, rows in layers.items()})
    for source in "a.npz", table, layers:
        for first in opened(source, auto=True), opened(source, layers=("layer*",)):
            assert first.schema.are_layers and [f.width for f in first.schema.features] == [5, 3]
            assert all(cells(opened(s, first)) == X.tolist() for s in ("a.npz", table, layers, X))
    for lacking in {"layer2": X[:, :5], "layer3": X[:, 5:]}, table.drop_columns("layer10"):
        with pytest.raises(MahalError, match=r"lacks the .* 'layer10'"):
            opened(lacking, first)
    with pytest.raises(MahalError, match="'layer2' has 3 columns"):
        opened({"layer2": X[:, :3], "layer10": X[:, 3:]}, first)
    assert not opened("a.npz", auto=True, features_key="layer2,layer10").schema.are_layers


def test_another_encoders_rows_are_refused():
    Path("set").mkdir()
    table = pa.table({"embedding": X.tolist()})
    pq.write_table(table, "set/0.parquet")
    assert opened("set", model=Expected(8, encoder=EncoderRecord("big"))).encoder is None
    for name in "big", "small":
        record = {"mahal": json.dumps({"encoder": name})}
        pq.write_table(table.replace_schema_metadata(record), f"set/{name}.parquet")
    assert opened("set/[0b]*").encoder == EncoderRecord("big")
    for source, request in (
        ("set", {}),
        ("set/small.parquet", {"model": Expected(8, encoder=EncoderRecord("big"))}),
    ):
        with pytest.raises(MahalError, match=r"from the encoder small, but .* is from big"):
            opened(source, **request)


def test_raw_data_points_to_embed():
    Path("photos/cats").mkdir(parents=True)
    write("photos/cats/1.JPG", b"\xff\xd8")
    texts = "".join(f"please book room {k},hotel\n" for k in range(30))
    for raw in "photos", write("m.csv", "text,label\n" + texts), write("m.txt", texts):
        for auto in False, True:
            with pytest.raises(MahalError, match=r"`text`|embed"):
                opened(raw, auto=auto, needs_labels=not auto, takes_labels_if_found=auto)


def test_a_lazy_frame_is_refused():
    with pytest.raises(MahalError, match="collect"):
        opened(pl.DataFrame(X).lazy())
