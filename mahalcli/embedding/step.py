"""The one step between the reader and the model: from texts or images to vectors."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from functools import lru_cache
from threading import Lock
from typing import TYPE_CHECKING, Any

import numpy as np

from mahalcli.arrays import Array
from mahalcli.embedding.pieces import MOST_PIECES, InPieces
from mahalcli.embedding.raw_inputs import Batch, RawInput, loaded
from mahalcli.engines.base import Progress
from mahalcli.errors import MahalError, counted, listed, require, warn
from mahalcli.schema import LONG_TEXTS, EncoderRecord
from mahalcli.storage.columns import Column, with_kept
from mahalcli.storage.parquet import write_parquet

if TYPE_CHECKING:
    from mahalcli.embedding.encoders import Encoder

# Both are small enough for a CI runner's CPU, and have the Apache licence. DINOv2 was trained
# without labels, so it keeps what tells images apart in domains that ImageNet lacks.
DEFAULT_ENCODERS = {
    "text": "sentence-transformers/all-MiniLM-L6-v2",
    "image": "facebook/dinov2-small",
}
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_loading = Lock()


@lru_cache(maxsize=4)
def _load(name: str, kind: str, layers: bool) -> "Encoder":
    for module in "torch", "PIL", "sentence_transformers" if kind == "text" else "transformers":
        require(module, "embed", f"Embedding {kind}s")
    from mahalcli.embedding.encoders import load_encoder

    return load_encoder(name, kind, layers)


def encoder_for(
    kind: str, name: str | None, known: EncoderRecord | None, layers: bool = False
) -> "Encoder":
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


def vectors_of(
    encoder: "Encoder", values: Any, counts: Counter[str] | None = None
) -> tuple[list[Array], Array]:
    """A matrix for each layer, and which rows are NaN: an empty text or an unreadable image.

    The texts that are "long" or "cut" are added to `counts`.
    """
    items = [loaded(encoder.record.kind or "text", value) for value in values]
    is_invalid = np.array([item is None for item in items], bool)
    vectors = [np.full((len(items), width), np.nan, np.float32) for width in encoder.widths]
    if not is_invalid.all():
        with encoder.lock:
            encoded = encoder.encode([item for item in items if item is not None])
            if counts is not None and isinstance(encoder.encode, InPieces):
                counts.update(encoder.encode.latest)
        for layer, found in zip(vectors, encoded, strict=True):
            layer[~is_invalid] = found
    return vectors, is_invalid


def _is_beyond_latin(text: Any) -> bool:
    letters = [character for character in str(text)[:40] if character.isalpha()]
    return 2 * sum("LATIN" not in unicodedata.name(letter, "") for letter in letters) > len(letters)


def layer_names(encoder: "Encoder") -> list[str]:
    if not encoder.record.layers:
        return ["embedding"]
    return [f"layer{k + 1}" for k in range(len(encoder.widths))]


class Embedding:
    """One pass over an input. Its counts are complete when that has ended."""

    def __init__(self, raw: RawInput, encoder: "Encoder") -> None:
        self.raw, self.encoder = raw, encoder
        self.rows = 0
        self.invalid: dict[int, str] = {}  # what to call each such row
        self._texts: Counter[str] = Counter()

    def write(self, output: Any, progress: Progress) -> None:
        """As Parquet, with the vectors before the input's own columns."""
        nothing = {key: np.empty(0, object) for key in self.raw.types}
        header = self._columns(nothing, vectors_of(self.encoder, [])[0])
        record = self.encoder.record._replace(column=self.raw.key)
        with progress("Embedding", self.raw.rows) as advance:
            write_parquet(
                output,
                header,
                self._batches(advance),
                {"mahal": record.to_json()},
                lambda: {LONG_TEXTS: str(self._texts["long"])},
            )
        self._warn()

    def _columns(self, batch: Batch, vectors: list[Array]) -> list[Column]:
        own = [Column(*pair) for pair in zip(layer_names(self.encoder), vectors, strict=True)]
        return with_kept(own, batch, self.raw.types)

    def _batches(self, advance: Callable[[int], None]) -> Iterator[list[Column]]:
        for batch in self.raw.batches():
            values = batch[self.raw.key]
            vectors, is_invalid = vectors_of(self.encoder, values, self._texts)
            for k in np.flatnonzero(is_invalid).tolist():
                row = self.rows + k
                self.invalid[row] = values[k] if self.raw.kind == "image" else f"row {row}"
            self._texts["probed"] += len(values[::8])
            self._texts["foreign"] += sum(map(_is_beyond_latin, values[::8]))
            self.rows += len(values)
            advance(len(values))
            yield self._columns(batch, vectors)

    def _warn(self) -> None:
        if shown := self.invalid.values():
            what = "empty text" if self.raw.kind == "text" else "unreadable image"
            warn(f"{counted(len(shown), what)}, kept as invalid rows of NaN: {listed(shown, 20)}.")
        if cut := self._texts["cut"]:
            warn(f"Of {counted(cut, 'very long text')}, only the first {MOST_PIECES} pieces count.")
        is_default = self.encoder.record.encoder == DEFAULT_ENCODERS["text"]
        if is_default and 2 * self._texts["foreign"] > self._texts["probed"]:
            warn(
                "Most texts are in a script that the default encoder does not know. Give "
                f"--encoder a multilingual one, such as {MULTILINGUAL}"
            )
