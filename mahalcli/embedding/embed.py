"""Embed: read a batch, encode it, and write it beside its other columns."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mahalcli.arrays import Array
from mahalcli.engines.base import Engine
from mahalcli.engines.threads import Threads
from mahalcli.errors import MahalError, counted, listed, require, warn
from mahalcli.inputs.dataset import PathLike
from mahalcli.inputs.names import public_name
from mahalcli.inputs.source import Request
from mahalcli.output.rows.binary import write_parquet
from mahalcli.output.rows.columns import Column, with_kept
from mahalcli.output.rows.formats import check_binary
from mahalcli.storage.atomic import check_output, open_output

if TYPE_CHECKING:
    from mahalcli.embedding.encoders import Encoder
    from mahalcli.embedding.raw_inputs import Batch, RawInput

# Both are small enough for a CI runner's CPU, and have the Apache licence. DINOv2 was trained
# without labels, so it keeps what tells images apart in domains that ImageNet lacks.
DEFAULT_ENCODERS = {
    "text": "sentence-transformers/all-MiniLM-L6-v2",
    "image": "facebook/dinov2-small",
}


class Embedded(NamedTuple):
    rows: int
    invalid: list[int]  # the rows with an empty text or an unreadable image
    encoder: str
    columns: dict[str, int]  # the width of each one that holds vectors
    source_column: str  # with the texts, or with the images' paths


def embed(
    source: PathLike,
    output: PathLike,
    *,
    text: str | None = None,
    encoder: PathLike | None = None,
    layers: bool = False,
    delimiter: str | None = None,
    header: bool | None = None,
    engine: Engine | None = None,
) -> Embedded:
    """Write the features of texts or images to a Parquet file, as `mahal embed` does."""
    from mahalcli.embedding.raw_inputs import open_raw

    name = public_name(output)
    if not name.lower().endswith((".parquet", ".pq")) and name != "-":
        raise MahalError(f"{name}: embeddings are written as Parquet.", "End it in .parquet.")
    raw = open_raw(public_name(source), text, Request(delimiter=delimiter, header=header))
    check_output(name, raw.files)
    for module in "torch", "PIL", "sentence_transformers" if raw.kind == "text" else "transformers":
        require(module, "embed", "embed")
    from mahalcli.embedding.encoders import load_encoder

    model = load_encoder(os.fspath(encoder or DEFAULT_ENCODERS[raw.kind]), raw.kind, layers)
    return _write(raw, model, layers, name, engine or Threads())


def _write(raw: "RawInput", model: "Encoder", layers: bool, name: str, engine: Engine) -> Embedded:
    names = [f"layer{k + 1}" for k in range(len(model.widths))] if layers else ["embedding"]
    rows, invalid, shown = 0, list[int](), list[str]()

    def columns(batch: "Batch", vectors: list[Array]) -> list[Column]:
        own = [Column(*pair) for pair in zip(names, vectors, strict=True)]
        return with_kept(own, batch, raw.types)

    def batches() -> Iterator[list[Column]]:
        nonlocal rows
        with engine.progress("Embedding", raw.rows) as advance:
            for batch in raw.batches():
                items = [raw.load(value) for value in batch[raw.key]]
                is_valid = np.array([item is not None for item in items])
                vectors = [np.full((len(items), n), np.nan, np.float32) for n in model.widths]
                if is_valid.any():
                    encoded = model.encode([item for item in items if item is not None])
                    for layer, values in zip(vectors, encoded, strict=True):
                        layer[is_valid] = values
                for k in np.flatnonzero(~is_valid).tolist():
                    invalid.append(rows + k)
                    shown.append(batch[raw.key][k] if raw.kind == "image" else f"row {rows + k}")
                rows += len(items)
                advance(len(items))
                yield columns(batch, vectors)

    nothing = {key: np.empty(0, object) for key in raw.types}
    header = columns(nothing, [np.empty((0, n), np.float32) for n in model.widths])
    with open_output(name) as output:
        check_binary(output, "parquet")
        write_parquet(output, header, batches(), {"mahal": model.record.to_json()})
    if invalid:
        what = "empty text" if raw.kind == "text" else "unreadable image"
        warn(
            f"{counted(len(invalid), what)}, kept as invalid rows of NaN: {listed(shown, 20)}. "
            "To fit without them, pass --drop-invalid."
        )
    widths = dict(zip(names, model.widths, strict=True))
    return Embedded(rows, invalid, model.record.encoder, widths, raw.key)
