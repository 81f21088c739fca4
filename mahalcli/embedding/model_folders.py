"""Getting an encoder's files, and what they say of it."""

import json
import re
from pathlib import Path
from typing import NamedTuple

# Weights in any other form are pickles, or copies for other runtimes.
WANTED = ["*.json", "*.txt", "*.model", "*.safetensors", "README.md"]
UNWANTED = ["onnx/*", "openvino/*", "coreml/*"]
# The E5 models were trained with this before each text, and their settings do not say so.
E5_PREFIX = "query: "
E5_NAME = re.compile(r"(^|[-/ ])e5-(small|base|large)")
E5_WEIGHTS = {"430bc1d383b8"}  # of e5-small-v2, for a copy that has lost its model card


class ModelFolder(NamedTuple):
    path: Path
    name: str | None  # on the hub
    revision: str | None


def fetch(name: str) -> ModelFolder:
    """A folder, or NAME or NAME@REVISION on the hub. Raises ValueError for pickled weights."""
    folder = ModelFolder(Path(name), None, None)
    if not folder.path.is_dir():
        from huggingface_hub import hf_hub_download, snapshot_download

        name, _, revision = name.partition("@")
        options = {"allow_patterns": WANTED, "ignore_patterns": UNWANTED}
        # The commit that files are served from. A mirror may list another for the same branch.
        commit = Path(hf_hub_download(name, "config.json", revision=revision or None)).parent.name
        folder = ModelFolder(
            Path(snapshot_download(name, revision=commit, **options)), name, commit
        )
    # sentence-transformers would load these, for a layer that has no safetensors.
    for weights in folder.path.rglob("pytorch_model*.bin"):
        if not any(weights.parent.glob("model*.safetensors")):
            raise ValueError(f"{weights} is a pickle")
    return folder


def text_prefix(folder: ModelFolder, weights: str) -> str | None:
    """A folder may be renamed, so what its files call the model counts too."""
    names = [folder.name or folder.path.name]
    if (config := folder.path / "config.json").is_file():
        names.append(str(json.loads(config.read_bytes()).get("_name_or_path")))
    if (card := folder.path / "README.md").is_file():
        front_matter = card.read_text("utf-8", "replace").partition("\n---")[0]
        names += re.findall(r"^(?:- name|base_model):\s*(?:- )?(.*)", front_matter, re.MULTILINE)
    return E5_PREFIX if weights in E5_WEIGHTS or any(map(E5_NAME.search, names)) else None
