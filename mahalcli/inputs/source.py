"""The one type that every file format is read through."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from mahalcli.arrays import Array

FEATURE_NAMES = ("features", "embeddings", "embedding", "x", "feats", "feature", "emb", "vectors")
LABEL_NAMES = ("labels", "label", "y", "targets", "target", "class", "classes", "category")
ID_NAMES = ("id", "ids", "text", "texts", "name", "names", "path", "paths", "file", "filename")


@dataclass(frozen=True)
class Source:
    """Rows that can be read in blocks: features (n, dim), or labels or ids (n,)."""

    name: str
    read: Callable[[int, int], Iterator[Array]]  # (block size hint, first row)
    rows: int | None = None  # unknown for text and pipes until they are read
    rows_estimate: int | None = None
    seekable: bool = False  # otherwise `read` is only asked for row 0
    dim: int = 1
    columns: tuple[str, ...] | None = None
    epsilon: float = 0.0  # of the stored type
    text_epsilon: float = 0.0  # of the digits written, in a text file
    from_text: bool = False  # values that may spell numbers
    length_hint: str = ""  # what may explain an unexpected number of rows

    def cursor(self, size: int, start: int = 0) -> "Cursor":
        cursor = Cursor(self.read(size, start if self.seekable else 0))
        for skipped in range(0, 0 if self.seekable else start, size):
            cursor.take(min(size, start - skipped))
        return cursor


class Cursor:
    """Hands out as many rows as are asked for, whatever the size of the blocks underneath."""

    def __init__(self, blocks: Iterable[Array]) -> None:
        self._blocks = iter(blocks)
        self._rest: Array = np.empty(0)

    def take(self, rows: int) -> Array:
        """Fewer only at the end."""
        pieces = []
        while rows:
            if not len(self._rest):
                block = next(self._blocks, None)
                if block is None:
                    break
                self._rest = block
                continue
            pieces.append(self._rest[:rows])
            self._rest = self._rest[rows:]
            rows -= len(pieces[-1])
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces or [np.empty(0)])


class Request(NamedTuple):
    """What is wanted from a features file."""

    features_key: str | None = None
    labels_key: str | None = None
    needs_labels: bool = False  # from this same file
    dim: int | None = None  # of the model that will score it
    columns: tuple[str, ...] | None = None
    likes_labels: bool = False  # take them if the file plainly has them


class Container(Protocol):
    """An opened file, from which arrays or columns are chosen."""

    def features(self, request: Request) -> tuple[Source, Source | None]:
        """The features, and their labels if the file holds them too."""

    def labels(self, key: str | None) -> Source: ...

    def id_candidates(self) -> list[str]:
        """The keys of the arrays or columns that hold one plain value per row."""
