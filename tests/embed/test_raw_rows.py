"""Texts and images that go straight into every command."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import mahalcli
from mahalcli import MahalError, MahalWarning
from mahalcli.embedding import step
from tests.embed.test_embed import MINI, REQUESTS, TEXTS, pictures, vectors
from tests.support import ROOT, on_terminal, refusal, run, unstyled

pytestmark = pytest.mark.filterwarnings("ignore::mahalcli.MahalWarning")
NEW = ["kindly block my card", "", "the soup needs more salt"]


@pytest.fixture
def model():
    lines = [f"{text},{topic}" for text, topic in REQUESTS]
    Path("a.csv").write_text("\n".join(["message,label", *lines, '" ",card']))
    Path("b.csv").write_text("\n".join(["id,message", *(f"{k},{t}" for k, t in enumerate(NEW))]))
    mahalcli.save(detector := mahalcli.fit("a.csv", text="message"), "model.npz")
    return detector


def test_raw_rows_score_as_they_do_by_way_of_embed(model):
    mahalcli.embed("b.csv", "b.parquet", text="message")
    expected = mahalcli.score(model, "b.parquet")
    assert model.settings.auto and expected.ood[1:].all()
    Path("b.txt").write_text("\n".join(NEW))
    lines = "".join(json.dumps({"message": text}) + "\n" for text in NEW).encode()
    streamed = [line["score"] for line in run("score", "-", "--stream", stdin=lines).lines]
    piped = run("score", "-", "--format=jsonl", stdin=Path("b.csv").read_bytes()).lines
    for scores in (
        mahalcli.score(model, "b.csv").score,
        mahalcli.score(model, "b.txt").score,
        mahalcli.score(model, texts=NEW).score,
        np.array(streamed, float),
        np.array([line["score"] for line in piped], float),
    ):
        np.testing.assert_allclose(scores, expected.score, rtol=1e-3)
    assert NEW[2] in unstyled(on_terminal("score", "b.csv"))


def test_texts_from_several_threads(model):
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda text: mahalcli.score(model, texts=[text]).score[0], TEXTS))
    np.testing.assert_allclose(found, mahalcli.score(model, texts=TEXTS).score, atol=1e-2)


def test_every_command_takes_raw_rows_and_embeds_them_once(model, monkeypatch):
    embedded, plain = [], step.encoded

    def counting(encoder, values, *more):
        embedded.extend(values)
        return plain(encoder, values, *more)

    monkeypatch.setattr(step, "encoded", counting)
    for command, rows in (
        (lambda: mahalcli.fit("a.csv", text="message"), 49),
        (lambda: mahalcli.scan("a.csv", text="message"), 49),
        (lambda: mahalcli.audit("a.csv", text="message"), 49),
        (lambda: mahalcli.check(model, "b.csv"), 3),
        (lambda: mahalcli.discover(model, "a.csv"), 49),
        (lambda: mahalcli.update(model, "a.csv"), 49),
        (lambda: mahalcli.evaluate(model, "a.csv", "b.csv"), 52),
    ):
        embedded.clear()
        command()
        assert len(embedded) == rows


def test_a_model_of_features_knows_no_texts():
    with pytest.raises(MahalError, match="not fitted on texts"):
        mahalcli.score(mahalcli.fit(np.random.default_rng(0).normal(size=(99, 4))), texts=["hi"])


def test_all_of_a_long_text_counts():
    start = "I would like to change the date of my flight. " * 30
    Path("a.txt").write_text(f"{start}\n{start}{'Buy cheap pills and win a prize now! ' * 90}")
    mahalcli.embed("a.txt", "a.parquet")
    plain, with_spam = vectors("a.parquet")
    assert plain @ with_spam < 0.8 and np.linalg.norm(with_spam) == pytest.approx(1, 1e-3)


def test_a_script_that_the_default_encoder_does_not_know():
    Path("a.txt").write_text("我的卡丢了\n" * 20, encoding="utf-8")
    with pytest.warns(MahalWarning, match="multilingual"):
        mahalcli.embed("a.txt", "a.parquet")


def test_images_from_the_folder_to_the_pages():
    pictures("photos/train", 30)
    Path("photos/train/ellipse/cut.jpg").write_bytes(b"\xff\xd8\xff")
    assert "ellipse (31), rectangle (30)" in run("fit", "photos").err
    run("scan", "photos", "--html=review.html")
    page = Path("review.html").read_text("utf-8")
    assert page.count("<img") == 60 and "cannot be read" in page.split("<li ")[1]
    shutil.copytree("photos/train", "a folder with a much longer name")
    for k, noise in enumerate(
        np.random.default_rng(0).integers(256, size=(20, 64, 64, 3), dtype="u1")
    ):
        Image.fromarray(noise).save(f"a folder with a much longer name/ellipse/noise{k}.png")
    report = run(
        "check", "a folder with a much longer name", "--html=r.html", "--format=json", code=1
    )
    assert "path" not in report.json["changed_columns"]
    assert (
        "noise" in Path("r.html").read_text("utf-8").split('class="thumbs"')[1].split("</div>")[0]
    )
    assert "not fitted on texts" in refusal("score", ROOT / "sample_data/march.csv", "--text=depot")


def test_onnxruntime_and_torch_give_one_encoder():
    texts = [*TEXTS, "é 😀 東京 [SEP]", " ".join(TEXTS) * 3, "unaffable " * 300]
    light, heavy = (step.encoder_for("text", name, None) for name in (None, f"{MINI}@main"))
    assert light.record.matches(heavy.record) and light.encode is not heavy.encode
    np.testing.assert_allclose(light.encode(texts)[0], heavy.encode(texts)[0], atol=1e-5)
