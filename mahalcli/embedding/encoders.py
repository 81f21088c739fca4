"""Pretrained models that turn texts or images into vectors. None may run code of its own."""

import hashlib
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers

from mahalcli.arrays import Array
from mahalcli.errors import MahalError

LAYERS = 4  # at equal steps through the network. The last is the ordinary embedding
SAFELY = {"trust_remote_code": False}
WEIGHTS = {"use_safetensors": True, "dtype": torch.float32}  # other weight files are pickles


class Encoder(NamedTuple):
    name: str  # that a file records
    encode: Callable[[list[Any]], list[Array]]  # to a matrix for each layer
    widths: list[int]  # of those


def load_encoder(name: str, kind: str, with_layers: bool) -> Encoder:
    """From the Hugging Face hub or a folder, on a GPU if torch finds one."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    device = str(torch.accelerator.current_accelerator(check_available=True) or "cpu")
    load = _text_model if kind == "text" else _image_model
    try:
        for weights in Path(name).rglob("pytorch_model.bin"):
            if not weights.with_name("model.safetensors").exists():
                raise ValueError(f"{weights} is a pickle")
        model, encode = load(name, device, with_layers)
        # A model of another kind may load, and fail only here.
        widths = [layer.shape[1] for layer in encode([_example(kind)])]
    except MemoryError:
        raise
    except Exception as error:  # of the hub, of the files, or of the model's architecture
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise MahalError(
            f"Cannot use {name} to embed {kind}s: {cause}.",
            f"Give --encoder a {kind} model on the Hugging Face hub or in a folder, with "
            "safetensors weights. mahal never runs a model's own code.",
        ) from error
    return Encoder(_digest(model) if Path(name).is_dir() else name, encode, widths)


def _example(kind: str) -> Any:
    from PIL import Image

    return "an example" if kind == "text" else Image.new("RGB", (64, 64))


def _digest(model: Any) -> str:
    """A folder's name says little: it may be moved, or hold other weights tomorrow."""
    digest = hashlib.sha256()
    for name, weights in sorted(model.named_parameters()):
        if "pooler" not in name:  # which is drawn at random where the folder lacks it
            digest.update(weights.detach().cpu().numpy().tobytes())
    return f"a folder with the weights {digest.hexdigest()[:12]}"


def _earlier_layers(hidden_states: Sequence[Any]) -> list[Any]:
    """The first of the states is the input's, and the last is left to the model's own pooling."""
    depth = len(hidden_states) - 1
    steps = {round(depth * k / LAYERS) for k in range(1, LAYERS)} - {0, depth}
    return [hidden_states[step] for step in sorted(steps)]


def _text_model(name: str, device: str, with_layers: bool) -> tuple[Any, Callable[..., Any]]:
    from sentence_transformers import SentenceTransformer

    config = {"output_hidden_states": with_layers}
    model = SentenceTransformer(
        name, device=device, model_kwargs=dict(WEIGHTS), config_kwargs=config, **SAFELY
    )
    # The E5 models were trained with this before each text, and their files do not say so.
    prompt = "query: " if re.search(r"(^|-)e5-(small|base|large)", Path(name).name) else None
    encode = partial(model.encode, prompt=prompt, show_progress_bar=False)
    if not with_layers:
        return model, lambda texts: [encode(texts)]

    def pool_layers(module: Any, inputs: Any, features: dict[str, Any]) -> None:
        mask = features["attention_mask"].unsqueeze(-1)
        states = _earlier_layers(features.pop("all_layer_embeddings"))
        features["layers"] = torch.stack([(s * mask).sum(1) / mask.sum(1) for s in states], dim=1)

    def layers(texts: list[str]) -> list[Array]:
        found = []
        for start in range(0, len(texts), 32):  # each result holds a vector for every token too
            for one in encode(texts[start : start + 32], output_value=None):
                found.append([v.cpu().numpy() for v in (*one["layers"], one["sentence_embedding"])])
        return [np.stack(layer) for layer in zip(*found, strict=True)]

    model[0].register_forward_hook(pool_layers)
    return model, layers


def _image_model(name: str, device: str, with_layers: bool) -> tuple[Any, Callable[..., Any]]:
    processor = transformers.AutoImageProcessor.from_pretrained(name, **SAFELY)
    model, loaded = transformers.AutoModel.from_pretrained(
        name, output_loading_info=True, **SAFELY, **WEIGHTS
    )
    # Weights that the files lack are drawn at random. A classifier's often lack only the pooler.
    if lacking := [key for key in loaded["missing_keys"] if "pooler" not in key]:
        raise ValueError(f"its files lack weights such as {lacking[0]}")
    model = getattr(model, "vision_model", model).to(device).eval()  # CLIP's half for images

    def mean(state: Any) -> Any:
        return state.mean(dim=(2, 3) if state.ndim == 4 else 1)  # over pixels, or over tokens

    def encode(images: list[Any]) -> list[Array]:
        pixels = processor(images=images, return_tensors="pt")["pixel_values"].to(device)
        with torch.inference_mode():
            output = model(pixel_values=pixels, output_hidden_states=with_layers)
        pooled = None if loaded["missing_keys"] else output.get("pooler_output")
        last = mean(output.last_hidden_state) if pooled is None else pooled.flatten(1)
        earlier = map(mean, _earlier_layers(output.hidden_states)) if with_layers else ()
        return [layer.cpu().numpy() for layer in (*earlier, last)]

    return model, encode
