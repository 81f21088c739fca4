"""The types that every file format is read through."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from mahalcli.arrays import Array
from mahalcli.errors import MahalError, listed
from mahalcli.schema import EncoderRecord, Schema

if TYPE_CHECKING:
    from mahalcli.inputs.options import Wanted

FEATURE_NAMES = ("features", "embeddings", "embedding", "x", "feats", "feature", "emb", "vectors")
LABEL_NAMES = ("labels", "label", "y", "targets", "target", "class", "classes", "category")
ID_NAMES = ("id", "ids", "text", "texts", "name", "names", "path", "paths", "file", "filename")
TEXT_NAMES = "text", "texts", "message", "sentence", "query", "prompt", "question", "utterance"
HEADER_HINT = "If the first line is a header, name it with --labels-key."
OR_NO_LABELS = " To do without labels, pass --auto --no-labels."  # ends a remedy


class Role(Enum):
    FEATURES = 0
    LABELS = 1
    IDS = 2


SideKey = Role | str  # a string is the name of a column that is kept


class Misfit(NamedTuple):
    """A cell that is not of its column's type, such as a word among numbers."""

    row: int
    column: str
    text: str


@dataclass(frozen=True)
class Source:
    """Rows that can be read in blocks: features (n, dim), or one value per row (n,)."""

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
    schema: Schema | None = None  # of the file that the features are from
    encoder: EncoderRecord | None = None  # that made them, if the file records it
    stored_type: Any = None  # in Arrow's or NumPy's terms, for Parquet output to keep

    @property
    def left_out(self) -> tuple[str, ...]:
        """A table's columns that are not features."""
        if self.schema is None or self.schema.from_archive:
            return ()
        return self.schema.names("label", "batch", "unused")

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
        """Gives the next rows, which are fewer only at the end."""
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


@dataclass(frozen=True)
class Contents:
    """What one file gives."""

    features: Source
    others: dict[SideKey, Source] = field(default_factory=dict)
    table: Any = None  # a `TypedTable`, which gives all of these and its other columns in one read


class ArrayFile(Protocol):
    """An opened file of arrays."""

    def contents(self, wanted: "Wanted", is_shard: bool) -> Contents: ...

    def labels(self, key: str | None) -> Source: ...

    def ids(self, key: str | None) -> Source: ...

    def keys(self) -> list[str]: ...


def in_one_block(values: Array) -> Callable[[int, int], Iterator[Array]]:
    """A source's `read`, for values that are in memory."""
    return lambda size, start: iter([values])


def natural_order(name: str) -> tuple[list[int | str], str]:
    """Sorts part-2 before part-10."""
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def numbered_layers(vectors: Iterable[str]) -> tuple[str, ...]:
    """layer1, layer2 and so on, as `mahal embed` names them, unless one is named `features`."""
    names = list(vectors)
    layers = [name for name in names if re.fullmatch("layer_?[0-9]+", name)]
    is_all = len(layers) > 1 and not any(name.lower() in FEATURE_NAMES for name in names)
    return tuple(sorted(layers, key=natural_order)) if is_all else ()


def choose_ids(name: str, keys: list[str]) -> str:
    """Chooses the ids among the keys that hold one plain value per row."""
    usual = [key for wanted in ID_NAMES for key in keys if key.lower() == wanted]
    unlabelled = [key for key in keys if key.lower() not in LABEL_NAMES]
    for choice in (usual[:1], unlabelled, keys):
        if len(choice) == 1:
            return choice[0]
    raise MahalError(
        f"{name}: cannot tell which holds the ids, among {listed(keys) or 'none'}.",
        "Name their array or column with --ids-key, or give a text file of one id per line.",
    )


def flag_for(key: SideKey) -> str:
    return f"--{key.name.lower()}-key" if isinstance(key, Role) else "--keep"
