"""Rows and columns that a look at the start of a file would get wrong."""

import json

import numpy as np
import pandas as pd
import pytest

import mahalcli
from mahalcli import MahalError, MahalWarning
from mahalcli.inputs.opening import open_dataset
from tests.inputs.support import assert_clean_fit, read, write
from tests.support import X, assert_close, refusal, y

quiet = pytest.mark.filterwarnings("ignore::mahalcli.MahalWarning")


def test_a_long_outage_and_a_bad_first_row_are_not_lost(detector):
    cells = [f'"{row}"' for row in X[:50].tolist()]
    outage = write("X.csv", "\n".join(["embedding", "[]", *cells, *[""] * 99, cells[0]]))
    assert mahalcli.check(detector, outage).invalid == 100
    for first in "r0,ERROR", "r0":
        with pytest.raises(MahalError):
            read(write("X.csv", "\n".join(["id,embedding", first, *(f"r,{c}" for c in cells)])))


def test_missing_embeddings_at_the_end_of_one_column_are_invalid_rows(detector, block_size):
    write("X.csv", "embedding\n" + "".join(f'"{values}"\n' for values in X.tolist()) + "\n" * 20)
    result = mahalcli.check(detector, "X.csv")
    assert (result.rows, result.invalid) == (320, 20)


@pytest.mark.parametrize("line", ['{id},"{values}"', "{values}\t{id}", "{values};{id}"])
@quiet
def test_a_first_row_with_an_embedding_is_data(line):
    ids = ["guest", *range(1001, 1300)]
    rows = (line.format(id=id, values=values) for id, values in zip(ids, X.tolist(), strict=True))
    assert_close(read(write("X.csv", "\n".join(rows))), X)


def test_a_key_that_first_appears_late_is_found():
    late = [{"embedding": row} for row in X.tolist()]
    records = ({"latency": 0.5 + k} | more for k, more in enumerate([{}] * 250 + late))
    rows = read(write("log.jsonl", "\n".join(map(json.dumps, records))))
    assert np.isnan(rows[:250]).all()
    assert_close(rows[250:], X)


def test_a_kept_column_that_stands_in_for_a_feature_is_named(detector):
    pd.DataFrame(X).add_prefix("f").rename(columns={"f7": "latency"}).to_csv("X.csv", index=False)
    with pytest.warns(MahalWarning, match="took 'latency' as features"):
        mahalcli.score(detector, "X.csv", keep="latency")


@quiet
def test_token_ids_are_not_the_features():
    pd.DataFrame({"input_ids": [list(range(32))] * 300, "pooled": list(X)}).to_parquet("X.parquet")
    assert_close(read("X.parquet"), X)


def test_a_frames_fractional_target_is_no_feature():
    assert mahalcli.fit(pd.DataFrame(X).assign(target=y + 0.5), y).dim == 8


def test_an_interval_may_name_a_column():
    pd.DataFrame(X).add_prefix("f").rename(columns={"f7": "(0.5, 1.0]"}).to_csv(
        "X.csv", index=False
    )
    assert_close(read("X.csv"), X)


def test_a_key_of_the_last_line_alone_is_a_column_with_gaps(block_size):
    rows = pd.DataFrame(X).add_prefix("f").to_dict("records")
    write("log.jsonl", "\n".join(map(json.dumps, [*rows[:299], rows[299] | {"f8": 1.5}])))
    np.testing.assert_array_equal(read("log.jsonl"), np.c_[X, [np.nan] * 299 + [1.5]])


def test_deep_nesting_is_refused():
    for depth in 40, 100_000:
        write("log.jsonl", f'{{"embedding": [1.5], "meta": {"[" * depth}{"]" * depth}}}')
        with pytest.raises(MahalError, match="line 1: values are nested over 32 levels"):
            read("log.jsonl")


def test_rounding_is_noticed_in_every_text_format():
    rounded = (X / 100).round(4)
    np.savetxt("X.csv", rounded, "%.4f", ",")
    frame = pd.DataFrame({"embedding": rounded.tolist()})
    frame.to_csv("lists.csv", index=False)
    frame.to_json("X.jsonl", orient="records", lines=True)
    for name in "X.csv", "lists.csv", "X.jsonl":
        assert next(open_dataset(name).chunks(9)).epsilon == 0.01


def test_a_labels_file_with_a_header_beside_json_lines():
    pd.DataFrame({"embedding": X.tolist()}).to_json("X.jsonl", orient="records", lines=True)
    pd.Series(np.array([*"pqr"])[y], name="species").to_csv("y.csv", index=False)
    with pytest.warns(MahalWarning, match="took 'species' as a header"):
        assert_clean_fit("X.jsonl", "y.csv", "pqr")


def test_sparks_sparse_text_is_not_left_out():
    write("X.csv", "w,v\n" + '0.5,"(8,[0,3],[1.0,2.5])"\n' * 30)
    assert "'v' may hold the features" in refusal("fit", "X.csv", "--no-labels")
