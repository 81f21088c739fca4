"""A text that is longer than its encoder takes, embedded in pieces and pooled."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from mahalcli.arrays import Array

MOST_PIECES = 32  # of one text. What lies beyond them is left out
MOST_CHARACTERS = 16  # in a token, generously, so that a huge text is not tokenised whole
Encode = Callable[[list[Any]], list[Array]]  # from texts or images to a matrix for each layer


class InPieces:
    """An encoder of texts. One within the limit gets the vector that it would get by itself."""

    def __init__(self, encode: Encode, spans: Callable[[str], Any], room: int) -> None:
        """`spans` gives where each token of a text starts and ends. `room` tokens fit at once."""
        self._encode, self._spans, self._room = encode, spans, room
        self.latest: Counter[str] = Counter()  # the "long" and the "cut" texts of the last call

    def _pieces(self, text: str) -> list[tuple[str, int]]:
        """Each with its number of tokens."""
        if len(text.encode()) < self._room:  # no token is shorter than a byte
            return [(text, 1)]
        start = text[: MOST_PIECES * self._room * MOST_CHARACTERS]
        if len(spans := self._spans(start)) <= self._room:
            return [(text, 1)]
        self.latest["long"] += 1
        self.latest["cut"] += len(spans) > MOST_PIECES * self._room or len(start) < len(text)
        spans = spans[: MOST_PIECES * self._room]
        parts = np.array_split(np.array(spans), -(-len(spans) // self._room))
        return [(text[part[0, 0] : part[-1, 1]], len(part)) for part in parts]

    def __call__(self, texts: list[str]) -> list[Array]:
        self.latest.clear()
        pieces = list(map(self._pieces, texts))
        layers = self._encode([piece for own in pieces for piece, _ in own])
        if len(layers[0]) == len(texts):
            return layers
        starts = np.cumsum([0, *map(len, pieces)])[:-1]
        weights = np.array(
            [n / sum(n for _, n in own) for own in pieces for _, n in own], np.float32
        )
        return [_pooled(layer, weights, starts) for layer in layers]


def _pooled(vectors: Array, weights: Array, starts: Array) -> Array:
    """The mean is shorter than its pieces, and gets their length back."""
    means = np.add.reduceat(vectors * weights[:, None], starts)
    lengths = np.add.reduceat(np.linalg.norm(vectors, axis=1) * weights, starts)
    return np.asarray(means * (lengths / np.maximum(np.linalg.norm(means, axis=1), 1e-30))[:, None])
