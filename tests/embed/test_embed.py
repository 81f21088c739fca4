"""`mahal embed` with real small models. `make test-embed` runs these, and `make test` does not."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import transformers
from PIL import Image, ImageDraw
from sentence_transformers import SentenceTransformer

import mahalcli
from mahalcli import MahalError, MahalWarning
from tests.support import ROOT, refusal, run

MINI = "sentence-transformers/all-MiniLM-L6-v2"
OTHER = "intfloat/e5-small-v2"  # as wide
ASKS = "please", "can you", "I want to", "help me", "how do I", "I need to"
TOPICS = {
    "card": ["block my card", "order a new card", "change my card's PIN", "activate the card"],
    "flight": ["book a flight", "change my flight", "find a plane ticket", "check in to fly"],
}
REQUESTS = [(f"{a} {t}", k) for k, topics in TOPICS.items() for t in topics for a in ASKS]
TEXTS = [text for text, _ in REQUESTS]


def vectors(path, column="embedding"):
    return np.array(pq.read_table(path)[column].to_pylist())


@pytest.fixture(scope="module")
def mini():
    return SentenceTransformer(MINI)


def pictures(folder, count=12):
    random = np.random.default_rng(0)
    for shape in "ellipse", "rectangle":
        Path(folder, shape).mkdir(parents=True)
        for index in range(count):
            image, corner = Image.new("RGB", (64, 64), "white"), random.integers(4, 20, 2)
            getattr(ImageDraw.Draw(image), shape)([*corner, *corner + 36], fill="navy")
            image.save(Path(folder, shape, f"{index}.png"))


def test_from_a_csv_of_messages_to_a_verdict(mini):
    lines = [f"{index:03},{text},{topic}" for index, (text, topic) in enumerate(REQUESTS)]
    Path("a.csv").write_text("\n".join(["ticket,body,label", *lines, "999, ,card"]))
    assert "--text body" in refusal("fit", "a.csv", "--auto")
    assert "row 48" in run("embed", "a.csv", "-o", "a.parquet").err
    table = pq.read_table("a.parquet")
    assert table.column_names == ["embedding", "ticket", "body", "label"]
    assert table["ticket"][7].as_py() == "007"
    np.testing.assert_allclose(vectors("a.parquet")[:-1], mini.encode(TEXTS), atol=1e-5)
    assert np.isnan(vectors("a.parquet")[-1]).all()

    run("fit", "a.parquet", "--auto", "--drop-invalid")
    about = run("inspect", "--format=json").json
    assert (about["encoder"], about["classes"]) == (MINI, ["card", "flight"])
    Path("b.txt").write_text("please block my card\n\nthe soup needs more salt\n")
    with pytest.warns(MahalWarning, match="1 empty text.*row 1"):
        mahalcli.embed("b.txt", "b.parquet")
    assert run("score", "b.parquet").column("ood") == ["false", "true", "true"]
    mahalcli.embed("a.csv", "c.parquet", encoder=OTHER)
    assert OTHER in refusal("score", "c.parquet")
    prefixed = SentenceTransformer(OTHER).encode([f"query: {text}" for text in TEXTS])
    np.testing.assert_allclose(vectors("c.parquet")[:-1], prefixed, atol=1e-5)


def test_other_columns_keep_their_types_over_many_batches(mini, monkeypatch):
    monkeypatch.setattr("mahalcli.embedding.step.TEXT_ROWS", 7)
    numbers = np.arange(len(TEXTS))
    columns = {"n": numbers + 2**53, "at": numbers.astype("M8[ms]"), "tags": [["a"]] * len(TEXTS)}
    pq.write_table(given := pa.table({"text": TEXTS, **columns}), "a.parquet")
    mahalcli.embed("a.parquet", "b.parquet")
    assert pq.read_table("b.parquet").drop_columns("embedding").equals(given)
    records = [{"request": {"body": text}, "late": i > 40 or None} for i, text in enumerate(TEXTS)]
    Path("a.jsonl").write_text("\n".join(map(json.dumps, records)))
    mahalcli.embed("a.jsonl", "c.parquet")
    assert pq.read_table("c.parquet").select(["request", "late"]).to_pylist() == records
    for path in "b.parquet", "c.parquet":
        np.testing.assert_allclose(vectors(path), mini.encode(TEXTS), atol=1e-5)


def test_a_texts_layers_are_means_over_its_tokens(mini):
    Path("a.txt").write_text("\n".join(TEXTS))
    mahalcli.embed("a.txt", "a.parquet", layers=True)
    np.testing.assert_allclose(vectors("a.parquet", "layer4"), mini.encode(TEXTS), atol=1e-5)
    tokens = transformers.AutoTokenizer.from_pretrained(MINI)(TEXTS[0], return_tensors="pt")
    with torch.inference_mode():
        output = transformers.AutoModel.from_pretrained(MINI)(**tokens, output_hidden_states=True)
    third = output.hidden_states[3][0].mean(dim=0)
    np.testing.assert_allclose(vectors("a.parquet", "layer2")[0], third, atol=1e-4)
    assert len(mahalcli.fit("a.parquet", auto=True).describe()["layers"]) == 4


@pytest.mark.parametrize(
    ("encoder", "widths"), [(None, [384] * 4), ("microsoft/resnet-50", [256, 512, 1024, 2048])]
)
def test_a_folder_of_images(encoder, widths):
    pictures("photos")
    Path("photos/rectangle/cut.jpg").write_bytes(b"\xff\xd8\xff")
    Path("photos/notes.txt").write_text("no image")
    with pytest.warns(MahalWarning, match=r"1 unreadable image.*cut\.jpg"):
        found = mahalcli.embed("photos", "a.parquet", encoder=encoder, layers=True)
    assert (found.rows, found.invalid, list(found.columns.values())) == (25, [24], widths)
    first = pq.read_table("a.parquet", columns=["path", "label"]).to_pylist()[0]
    assert first == {"path": str(Path("photos/ellipse/0.png")), "label": "ellipse"}
    pixels = transformers.AutoImageProcessor.from_pretrained(found.encoder)(
        Image.open(first["path"]), return_tensors="pt"
    )
    with torch.inference_mode():
        pooled = transformers.AutoModel.from_pretrained(found.encoder)(**pixels).pooler_output
    np.testing.assert_allclose(vectors("a.parquet", "layer4")[0], pooled.flatten(), atol=1e-3)


def test_images_get_verdicts():
    pictures("photos", 20)
    Path("new").mkdir()
    shutil.copy("photos/ellipse/3.png", "new/a.png")
    noise = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    Image.fromarray(noise).save("new/b.png")
    mahalcli.embed("photos", "a.parquet")
    mahalcli.embed("new", "b.parquet")
    scores = mahalcli.score(mahalcli.fit("a.parquet", auto=True), "b.parquet")
    assert (scores.label[0], scores.ood.tolist()) == ("ellipse", [False, True])


def test_a_folder_is_known_by_its_weights(mini):
    Path("a.txt").write_text("hello")
    mini.save("one")
    shutil.copytree("one", "copy")
    tuned = SentenceTransformer("one")
    next(tuned.parameters()).data += 0.01
    tuned.save("tuned")
    folders = "one", "copy", "tuned"
    one, copy, other = (mahalcli.embed("a.txt", "a.parquet", encoder=f).encoder for f in folders)
    assert one == copy != other


def test_a_models_own_code_is_never_run(mini):
    Path("a.txt").write_text("hello")
    mini.save("model")
    Path("model/own.py").write_text("open('ran', 'w').close()\nclass Own: pass\n")
    modules = json.loads(Path("model/modules.json").read_text())
    Path("model/modules.json").write_text(json.dumps([modules[0] | {"type": "own.Own"}]))
    with pytest.raises(MahalError, match="never runs a model's own code"):
        mahalcli.embed("a.txt", "a.parquet", encoder="model")
    mini.save("pickled")
    Path("pickled/model.safetensors").rename("pickled/pytorch_model.bin")
    with pytest.raises(MahalError, match="is a pickle"):
        mahalcli.embed("a.txt", "a.parquet", encoder="pickled")
    assert not (Path("ran").exists() or Path("a.parquet").exists())


def test_an_encoder_of_the_other_kind_is_refused():
    pictures("photos", 1)
    with pytest.raises(MahalError, match="to embed images"):
        mahalcli.embed("photos", "a.parquet", encoder=MINI)


def test_the_recipe_for_ones_own_network_runs():
    page = (ROOT / "docs/features.md").read_text(encoding="utf-8")
    recipe = re.findall("```python\n(.*?)```", page, re.DOTALL)[0]
    subprocess.run([sys.executable, "-c", recipe], check=True)
    run("fit", "train.npy", "train_labels.npy", "--auto")
    run("calibrate", "held_out.npy")
    assert mahalcli.load("model.npz").describe()["calibration"] == "held-out"


def test_e5_keeps_its_prefix_under_any_name():
    Path("a.txt").write_text("hello")
    mahalcli.embed("a.txt", "hub.parquet", encoder=OTHER)
    SentenceTransformer(OTHER).save("mine")
    for change in Path("mine/README.md").exists, Path("mine/README.md").unlink:
        change()
        mahalcli.embed("a.txt", "mine.parquet", encoder="mine")
        np.testing.assert_allclose(vectors("mine.parquet"), vectors("hub.parquet"), atol=1e-5)


def test_a_hub_model_is_recorded_with_its_revision_and_weights(mini):
    Path("a.txt").write_text("\n".join(TEXTS))
    mahalcli.embed("a.txt", "a.parquet")
    table = pq.read_table("a.parquet")
    record = json.loads(table.schema.metadata[b"mahal"])
    assert re.fullmatch("[0-9a-f]{40}", record["revision"])
    run("fit", "a.parquet", "--auto")
    mahalcli.embed("a.txt", "b.parquet", encoder=f"{MINI}@{record['revision']}")
    run("score", "b.parquet")
    retrained = json.dumps(record | {"revision": "f" * 40, "weights": "0" * 12})
    pq.write_table(table.replace_schema_metadata({"mahal": retrained}), "c.parquet")
    assert f"--encoder {MINI}@{record['revision']}" in refusal("score", "c.parquet")


def test_pickled_weights_from_the_hub_are_refused(mini, monkeypatch):
    mini.save("snapshot")
    Path("snapshot/2_Dense").mkdir()
    Path("snapshot/2_Dense/pytorch_model.bin").touch()
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: "snapshot")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: "snapshot/config.json")
    Path("a.txt").write_text("hello")
    with pytest.raises(MahalError, match="is a pickle"):
        mahalcli.embed("a.txt", "a.parquet", encoder="someone/model")


def test_a_masked_autoencoder_repeats_itself_and_a_random_encoder_is_refused(monkeypatch):
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    transformers.ViTMAEModel(transformers.ViTMAEConfig(**sizes)).save_pretrained("mae")
    transformers.ViTImageProcessor().save_pretrained("mae")
    pictures("photos", 2)
    for name in "a.parquet", "b.parquet":
        mahalcli.embed("photos", name, encoder="mae")
    np.testing.assert_allclose(vectors("a.parquet"), vectors("b.parquet"), atol=1e-4)
    monkeypatch.setattr(torch.nn.LayerNorm, "forward", lambda _, x: x + torch.randn_like(x))
    Path("mae").rename("random")  # or the encoder that is loaded would serve
    with pytest.raises(MahalError, match="other features each time"):
        mahalcli.embed("photos", "a.parquet", encoder="random")
