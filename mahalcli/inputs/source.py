"""The types that every file format is read through."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple, Protocol

import numpy as np

from mahalcli.arrays import Array
from mahalcli.errors import MahalError, listed
from mahalcli.schema import FEATURE_ROLES, EncoderRecord, Schema

FEATURE_NAMES = ("features", "embeddings", "embedding", "x", "feats", "feature", "emb", "vectors")
LABEL_NAMES = ("labels", "label", "y", "targets", "target", "class", "classes", "category")
ID_NAMES = ("id", "ids", "text", "texts", "name", "names", "path", "paths", "file", "filename")
TEXT_NAMES = "text", "texts", "message", "sentence", "query", "prompt", "question", "utterance"
OR_NO_LABELS = " To do without labels, pass --auto --no-labels."  # ends a remedy


class Role(Enum):
    FEATURES = 0
    LABELS = 1
    IDS = 2
    TEXTS = 3  # not rows, but a dict from the category codes among the features to their texts


class Cells(NamedTuple):
    """The key of a column as floats: numbers, seconds on the wall clock, or codes of texts.

    NaN is a gap, and infinity a value of another type.
    """

    name: str


Key = Role | Cells | str  # a string is the name of a column that is kept
Block = dict[Key, Any]  # equally long arrays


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
    times: Array | None = None  # a sample of the column that splits the rows, if it holds times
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
    """What is wanted from a features file, and how to read it."""

    features_key: str | None = None
    labels_key: str | None = None
    delimiter: str | None = None
    header: bool | None = None
    keep: tuple[str, ...] = ()
    ids_key: str | None = None
    needs_labels: bool = False  # from this same file
    takes_labels_if_found: bool = False  # take them if the file plainly has them
    dim: int | None = None  # of the model that will score it
    columns: tuple[str, ...] | None = None
    has_labels: bool = False  # in another file
    is_shard: bool = False  # one of several files, so it may be empty or a single vector
    schema: Schema | None = None  # of the model that will score it
    encoder: EncoderRecord | None = None  # likewise
    exclude: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    layers: tuple[str, ...] = ()
    by: str | None = None  # the column that splits the rows into batches
    by_time: bool = False  # whether that must hold times
    by_if_present: bool = False
    watches: bool = False  # whether to read `Cells` of the columns that are no features
    auto: bool | None = False  # whether text may be categories. None leaves it to the data
    finds_time: bool = False  # whether a column of times is to split the rows, without `by`
    missing: tuple[str, ...] = ()  # the file's own words for a gap
    encoding: str | None = None
    timezone: str | None = None
    sheet: str | None = None
    query: str | None = None
    usual_query: str | None = None  # the model's, for an input that is a database
    window: tuple[float, float] | None = None  # the times of `by`, outside which a query needs none
    most_rows: int | None = None  # of a query: the latest, if there is a window
    text: str | None = None  # the column to embed
    encoder_name: str | None = None
    is_raw: bool = False  # whether the features were made just now, of texts or images

    @property
    def remembered(self) -> tuple[tuple[str, Any], ...]:
        """What a model keeps of how its rows were read."""
        keys = "missing", "encoding", "timezone", "sheet"
        given = {key: getattr(self, key) for key in keys} | {"usual_query": self.query}
        return tuple((key, value) for key, value in given.items() if value)

    @property
    def wants_labels(self) -> bool:
        return self.needs_labels or self.takes_labels_if_found

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The model's columns or vectors. Empty if they had no names of their own."""
        vectors = self.schema.names("vector") if self.schema else ()
        names = self.columns or (
            self.schema.names(*FEATURE_ROLES) if self.schema and vectors else ()
        )
        return () if all(map(str.isdecimal, names)) and not self.columns else names

    @property
    def side_keys(self) -> dict[Key, str]:
        ids: dict[Key, str] = {} if self.ids_key is None else {Role.IDS: self.ids_key}
        return ids | {name: name for name in self.keep}


class OnePass(NamedTuple):
    """Small shards that share `convert` can have their parsed rows joined before it is called."""

    parse: Callable[[int], Iterator[Any]]  # (block size hint) -> Arrow record batches
    convert: Callable[[str, Any, int], Block]  # (file name, batch, first row)
    joins: bool = True

    def blocks(self, name: str, size: int) -> Iterator[Block]:
        start = 0
        for batch in filter(len, self.parse(size)):
            yield self.convert(name, batch, start)
            start += len(batch)


@dataclass(frozen=True)
class Contents:
    """What a file gives for a request."""

    features: Source
    others: dict[Key, Source] = field(default_factory=dict)
    # The features and some of the others together, where each would take a parse of its own.
    one_pass: "OnePass | None" = None
    # A table's other passes: "watching" adds the `Cells` that the gate watches, "watched" reads
    # only those, and "batches" only the column that splits the rows.
    passes: "dict[str, OnePass]" = field(default_factory=dict)


class Container(Protocol):
    """An opened file, from which arrays or columns are chosen."""

    def contents(self, request: Request) -> Contents: ...

    def labels(self, key: str | None) -> Source: ...

    def ids(self, key: str | None) -> Source: ...

    def keys(self) -> list[str]:
        """The names of its arrays or columns."""

    def possible_labels(self) -> list[str]:
        """Those that could hold classes."""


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
    """Among the keys that hold one plain value per row."""
    usual = [key for wanted in ID_NAMES for key in keys if key.lower() == wanted]
    unlabelled = [key for key in keys if key.lower() not in LABEL_NAMES]
    for choice in (usual[:1], unlabelled, keys):
        if len(choice) == 1:
            return choice[0]
    raise MahalError(
        f"{name}: cannot tell which holds the ids, among {listed(keys) or 'none'}.",
        "Name their array or column with --ids-key, or give a text file of one id per line.",
    )


def flag_for(key: Key) -> str:
    return f"--{key.name.lower()}-key" if isinstance(key, Role) else "--keep"
