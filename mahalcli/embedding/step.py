"""The one step between the reader and the model: from texts or images to vectors."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from importlib.util import find_spec
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mahalcli.arrays import Array
from mahalcli.embedding import onnx_text
from mahalcli.embedding.images import read_image
from mahalcli.embedding.pieces import MOST_PIECES, Encode, InPieces
from mahalcli.errors import MahalError, counted, listed, require, warn
from mahalcli.inputs.tables.column import Column
from mahalcli.inputs.tables.table import Table
from mahalcli.inputs.tables.typed_table import Selection
from mahalcli.schema import EncoderRecord
from mahalcli.text import as_text

# Both are small enough for a CI runner's CPU, and have the Apache licence. DINOv2 was trained
# without labels, so it keeps what tells images apart in domains that ImageNet lacks.
DEFAULT_ENCODERS = {
    "text": onnx_text.DEFAULT.encoder,
    "image": "facebook/dinov2-small",
}
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
TEXT_ROWS = 1024  # sorted by length together, so that little of a batch is padding
IMAGE_ROWS = 32
_loading = Lock()


class Encoder(NamedTuple):
    record: EncoderRecord
    encode: Encode
    widths: list[int]  # of each layer
    lock: Any  # a tokenizer serves one thread at a time


@lru_cache(maxsize=4)
def _load(name: str, kind: str, layers: bool) -> Encoder:
    may_export = kind == "text" and not layers
    has_only_torch = find_spec("sentence_transformers") and not find_spec("onnxruntime")
    is_default = onnx_text.is_default(name) and not has_only_torch
    if may_export and (is_default or onnx_text.is_export(name)):
        for module in "onnxruntime", "tokenizers":
            require(module, "text", "Embedding texts")
        record, encode = onnx_text.load_onnx(name)
        return Encoder(record, encode, [encode(["an example"])[0].shape[1]], Lock())
    for module in "torch", "PIL", "sentence_transformers" if kind == "text" else "transformers":
        require(module, "embed", f"Embedding {kind}s with {name}")
    from mahalcli.embedding.torch_models import example, load_torch

    record, encode = load_torch(name, kind, layers)
    return Encoder(record, encode, [layer.shape[1] for layer in encode([example(kind)])], Lock())


def encoder_for(
    kind: str, name: str | None, known: EncoderRecord | None, layers: bool = False
) -> Encoder:
    """Loaded once. `known` is that of a model, which `name` may say where to find now."""
    if known:
        revision = f"@{known.revision}" if known.revision else ""
        name, layers = name or known.folder or known.encoder + revision, known.layers
    with _loading:
        encoder = _load(name or DEFAULT_ENCODERS[kind], kind, layers)
    if known and not encoder.record.matches(known._replace(long_texts=None)):
        raise MahalError(
            f"{name} is the encoder {encoder.record}, but the model is from {known}.",
            "Say where that one is now with --encoder, or fit again.",
        )
    return encoder


def loaded(kind: str, value: Any) -> Any:
    """What the encoder takes, or None for an empty text or an unreadable image."""
    if kind == "image":
        return read_image(value)
    return as_text(value).encode(errors="replace").decode().strip() or None


def encoded(
    encoder: Encoder, values: Any, counts: Counter[str] | None = None
) -> tuple[list[Array], Array]:
    """A matrix for each layer, and which rows are NaN: an empty text or an unreadable image.

    The texts that are "long" or "cut" are added to `counts`.
    """
    items = [loaded(encoder.record.kind or "text", value) for value in values]
    is_invalid = np.array([item is None for item in items], bool)
    vectors = [np.full((len(items), width), np.nan, np.float32) for width in encoder.widths]
    if not is_invalid.all():
        with encoder.lock:
            found = encoder.encode([item for item in items if item is not None])
            if counts is not None and isinstance(encoder.encode, InPieces):
                counts.update(encoder.encode.latest)
        for layer, rows in zip(vectors, found, strict=True):
            layer[~is_invalid] = rows
    return vectors, is_invalid


def _is_beyond_latin(text: Any) -> bool:
    letters = [character for character in str(text)[:40] if character.isalpha()]
    return 2 * sum("LATIN" not in unicodedata.name(letter, "") for letter in letters) > len(letters)


def layer_names(encoder: Encoder) -> list[str]:
    if not encoder.record.layers:
        return ["embedding"]
    return [f"layer{k + 1}" for k in range(len(encoder.widths))]


class Embedding:
    """Adds vectors to Arrow batches. Its counts are complete once all have been read."""

    def __init__(self, column: Column, encoder: Encoder) -> None:
        self.column, self.encoder, self.rows = column, encoder, 0
        self.invalid: dict[int, str] = {}  # what to call each such row
        self._texts: Counter[str] = Counter()

    @property
    def record(self) -> EncoderRecord:
        return self.encoder.record._replace(column=self.column.key, long_texts=self._texts["long"])

    def of(self, table: Table, advance: Callable[[int], None]) -> Table:
        """Gives the table with the vectors after its own columns."""
        names = layer_names(self.encoder)
        header = table.header and (*table.header, *names)
        read = partial(self._batches, table, advance)
        return replace(table, read=read, layout=(table.layout, *names), header=header, epsilon=0.0)

    def _batches(self, table: Table, advance: Callable[[int], None], *_: object) -> Iterator[Any]:
        is_text, names = self.encoder.record.kind == "text", layer_names(self.encoder)
        size, selection = TEXT_ROWS if is_text else IMAGE_ROWS, Selection({}, {"": self.column}, {})
        for whole in table.read(None, size):
            for batch in (whole.slice(at, size) for at in range(0, len(whole) or 1, size)):
                values = selection.convert(table.name, batch, self.rows).others[""]
                vectors, is_invalid = encoded(self.encoder, values, self._texts)
                for k in np.flatnonzero(is_invalid).tolist():
                    self.invalid[self.rows + k] = f"row {self.rows + k}" if is_text else values[k]
                self._texts["probed"] += len(values[::8])
                self._texts["foreign"] += sum(map(_is_beyond_latin, values[::8]))
                self.rows += len(values)
                advance(len(values))
                # An earlier embedding of the same name must not pass for this one.
                own = [f"input_{n}" if n in names else n for n in batch.schema.names]
                lists = [pa.FixedSizeListArray.from_arrays(v.ravel(), v.shape[1]) for v in vectors]
                found = pa.record_batch([*batch.columns, *lists], [*own, *names])
                yield found.replace_schema_metadata(batch.schema.metadata)

    def warn(self) -> None:
        if shown := self.invalid.values():
            what = "empty text" if self.encoder.record.kind == "text" else "unreadable image"
            warn(f"{counted(len(shown), what)}, kept as invalid rows: {listed(shown, 20)}.")
        if cut := self._texts["cut"]:
            warn(f"Of {counted(cut, 'very long text')}, only the first {MOST_PIECES} pieces count.")
        is_default = self.encoder.record.encoder == DEFAULT_ENCODERS["text"]
        if is_default and 2 * self._texts["foreign"] > self._texts["probed"]:
            warn(
                "Most texts are in a script that the default encoder does not know. Give "
                f"--encoder a multilingual one, such as {MULTILINGUAL}"
            )
