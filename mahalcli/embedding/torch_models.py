"""Pretrained models for texts or images, on torch. None may run code of its own."""

import hashlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers

from mahalcli.arrays import Array
from mahalcli.embedding.model_folders import ModelFolder, fetch, text_prefix
from mahalcli.embedding.pieces import Encode, InPieces
from mahalcli.errors import MahalError
from mahalcli.schema import EncoderRecord

LAYERS = 4  # at equal steps through the network. The last is the ordinary embedding
SAFELY = {"trust_remote_code": False}
WEIGHTS = {"use_safetensors": True, "dtype": torch.float32}  # other weight files are pickles


Loaded = tuple[str, str | None, Callable[..., Any]]  # the weights' digest, the prefix and `encode`


def load_torch(name: str, kind: str, with_layers: bool) -> tuple[EncoderRecord, Encode]:
    """Loads an encoder from the Hugging Face hub or a folder, on a GPU if torch finds one."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    device = str(torch.accelerator.current_accelerator(check_available=True) or "cpu")
    load = _text_model if kind == "text" else _image_model
    try:
        folder = fetch(name)
        weights, prefix, encode = load(folder, device, with_layers)
        # A model of another kind may load, and fail only here.
        once, again = (encode([example(kind)]) for _ in range(2))
        if not np.allclose(once[-1], again[-1], atol=1e-3 * np.abs(once[-1]).max()):
            raise ValueError("it gives other features each time for the same input")
    except MemoryError:
        raise
    except Exception as error:  # of the hub, of the files, or of the model's architecture
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise MahalError(
            f"Cannot use {name} to embed {kind}s: {cause}.",
            f"Give --encoder a model for {kind}s on the Hugging Face hub or in a folder, with "
            "safetensors weights. mahal never runs a model's own code.",
        ) from error
    shown = folder.name or f"a folder with the weights {weights}"
    place = None if folder.name else str(folder.path.resolve())
    record = EncoderRecord(shown, folder.revision, weights, prefix, kind, None, place, with_layers)
    return record, encode


def example(kind: str) -> Any:
    from PIL import Image

    return "an example" if kind == "text" else Image.radial_gradient("L").convert("RGB")


def _digest(model: Any) -> str:
    """A name says little: a folder may be moved, and either may hold other weights tomorrow."""
    digest = hashlib.sha256()
    for name, weights in sorted(model.named_parameters()):
        if "pooler" not in name:  # which is drawn at random where the folder lacks it
            digest.update(weights.detach().cpu().numpy().tobytes())
    return digest.hexdigest()[:12]


def _earlier_layers(hidden_states: Sequence[Any]) -> list[Any]:
    """The first of the states is the input's, and the last is left to the model's own pooling."""
    depth = len(hidden_states) - 1
    steps = {round(depth * k / LAYERS) for k in range(1, LAYERS)} - {0, depth}
    return [hidden_states[step] for step in sorted(steps)]


def _text_model(folder: ModelFolder, device: str, with_layers: bool) -> Loaded:
    from sentence_transformers import SentenceTransformer

    config = {"output_hidden_states": with_layers}
    model = SentenceTransformer(
        str(folder.path), device=device, model_kwargs=dict(WEIGHTS), config_kwargs=config, **SAFELY
    )
    weights = _digest(model)
    prompt = text_prefix(folder, weights)
    encode = partial(model.encode, prompt=prompt, show_progress_bar=False)

    def spans(text: str) -> Any:
        options = {"add_special_tokens": False, "return_offsets_mapping": True, "verbose": False}
        return model.tokenizer(text, **options)["offset_mapping"]

    room = (model.max_seq_length or 2**30) - len(model.tokenizer(prompt or "")["input_ids"])
    in_pieces = partial(InPieces, spans=spans, room=room)
    if not with_layers:
        return weights, prompt, in_pieces(lambda texts: [encode(texts)])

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
    return weights, prompt, in_pieces(layers)


def _image_model(folder: ModelFolder, device: str, with_layers: bool) -> Loaded:
    processor = transformers.AutoImageProcessor.from_pretrained(folder.path, **SAFELY)
    model, loaded = transformers.AutoModel.from_pretrained(
        folder.path, output_loading_info=True, **SAFELY, **WEIGHTS
    )
    # Weights that the files lack are drawn at random. A classifier's often lack only the pooler.
    if lacking := [key for key in loaded["missing_keys"] if "pooler" not in key]:
        raise ValueError(f"its files lack weights such as {lacking[0]}")
    model = getattr(model, "vision_model", model).to(device).eval()  # CLIP's half for images
    if getattr(model.config, "mask_ratio", 0):  # a masked autoencoder hides patches at random
        model.config.mask_ratio = 0.0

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

    return _digest(model), None, encode
