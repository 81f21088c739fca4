"""Raw texts with the default encoder on onnxruntime. It is fetched once."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import mahalcli
from mahalcli.embedding import onnx_text, step
from tests.support import run

ASKS = "please", "can you", "I want to", "help me", "how do I", "I need to"
TOPICS = {
    "card": ["block my card", "order a new card", "change my card's PIN", "activate the card"],
    "flight": ["book a flight", "change my flight", "find a plane ticket", "check in to fly"],
}


@pytest.fixture(scope="module")
def encoder():
    try:
        return step.encoder_for("text", None, None)
    except mahalcli.MahalError as error:
        pytest.skip(error.cause)


def test_from_texts_to_verdicts_also_from_a_folder(encoder):
    lines = [f"{ask} {topic},{k}" for k in TOPICS for topic in TOPICS[k] for ask in ASKS]
    Path("a.csv").write_text("\n".join(["message,label", *lines]))
    Path("b.txt").write_text("please block my card\nthe soup needs more salt\n")
    run("fit", "a.csv", "--text=message")
    found = run("score", "b.txt")
    assert found.column("ood") == ["false", "true"] and found.column("class")[0] == "card"
    Path("copy/onnx").mkdir(parents=True)
    for file, path in zip(onnx_text.FILES, onnx_text._downloaded(), strict=True):
        shutil.copyfile(path, f"copy/{file}")
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": "empty"}
    assert run("score", "b.txt", "--encoder=copy", env=offline).data == found.data
    assert "Give --encoder a folder" in run("score", "b.txt", env=offline, code=2).err


def test_a_text_is_the_same_alone_and_among_others(encoder):
    texts = ["a", "one two three " * 200, "b c", "d", "é 😀 東京"]
    together = encoder.encode(texts)[0]
    np.testing.assert_allclose(together, [encoder.encode([t])[0][0] for t in texts], atol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(together, axis=1), 1, atol=1e-5)
