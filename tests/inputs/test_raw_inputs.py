"""What `embed` reads, and the encoder's name in files and models. None of this needs torch."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import mahalcli
from mahalcli import MahalError
from mahalcli.embedding.raw_inputs import open_raw
from mahalcli.embedding.step import loaded
from mahalcli.inputs.options import ReadOptions
from tests.support import X, refusal, y


def items(name, text=None):
    (raw,) = open_raw(name, ReadOptions(), text, None, True, guesses=True)
    return [loaded(raw.kind, value) for value in cells(raw, raw.column.path[0])]


def cells(raw, name):
    return [
        cell for batch in raw.opened.contents.read(None, 99) for cell in batch[name].to_pylist()
    ]


def test_texts_of_a_table_and_of_lines():
    Path("log.csv").write_bytes(b'id,text\n007,"two\nlines"\n008, \n009,NA\n')
    Path("log.txt").write_text("one, with a comma\n\nNA\n")
    assert items("log.csv") == ["two\nlines", None, "NA"]
    assert items("log.txt") == ["one, with a comma", None, "NA"]


def test_two_likely_columns_need_a_choice():
    Path("log.jsonl").write_text('{"ask": "where is my card", "reply": "it is in the post"}\n')
    with pytest.raises(MahalError, match="cannot tell which column"):
        items("log.jsonl")
    assert items("log.jsonl", "reply") == ["it is in the post"]


def test_images_take_their_folders_name_and_a_broken_one_keeps_its_row():
    for folder in "cat", "dog":
        Path("pets", folder).mkdir(parents=True)
        Image.new("L", (4, 4)).save(f"pets/{folder}/1.png")
    Path("pets/cat/2.jpg").write_bytes(b"no image")
    (raw,) = open_raw("pets", ReadOptions(), None, None, True)
    assert cells(raw, "label") == ["cat", "cat", "dog"]
    assert [image and image.mode for image in items("pets")] == ["RGB", None, "RGB"]


def test_a_splits_folder_is_no_label():
    for folder in "train/ants", "train/bees", "val/ants":
        Path("photos", folder).mkdir(parents=True)
        Image.new("L", (4, 4)).save(f"photos/{folder}/1.png")
    with pytest.warns(mahalcli.MahalWarning, match=r"as labels: ants \(2\), bees \(1\)"):
        (raw,) = open_raw("photos", ReadOptions(), None, None, True)
    assert cells(raw, "label") == ["ants", "bees", "ants"]


def test_raw_texts_point_to_their_flag():
    Path("log.csv").write_text(
        "text,label\n" + "where is my new card,card\nplay a song,music\n" * 30
    )
    assert "--text text" in refusal("fit", "log.csv")


def test_another_encoders_rows_are_refused_at_the_same_width():
    for encoder in "first", "second":
        metadata = {"mahal": json.dumps({"encoder": encoder})}
        table = pa.table({"embedding": list(X), "label": y}, metadata=metadata)
        pq.write_table(table, f"{encoder}.parquet")
    mahalcli.save(mahalcli.fit("first.parquet"), "model.npz")
    model = mahalcli.load("model.npz")
    assert model.describe()["encoder"] == "first"
    assert np.array_equal(
        mahalcli.score(model, "first.parquet").score, mahalcli.score(model, X).score
    )
    for command in "score", "check", "update":
        message = refusal(command, "second.parquet")
        assert "first" in message and "encoder" in message
