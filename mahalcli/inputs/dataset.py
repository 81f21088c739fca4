"""A dataset: shards of features, each with its labels, read as one run of chunks."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, chain
from typing import NamedTuple

from numpy.typing import ArrayLike

from mahalcli.arrays import Array, block_rows
from mahalcli.errors import MahalError, counted, hold_warnings, warn
from mahalcli.inputs.arrays.named_arrays import in_memory
from mahalcli.inputs.formats import open_features, open_labels
from mahalcli.inputs.paths import expand
from mahalcli.inputs.source import Container, Request, Source

PathLike = str | os.PathLike[str]
Data = PathLike | Sequence[PathLike] | ArrayLike


class Chunk(NamedTuple):
    features: Array
    labels: Array | None  # as they are stored
    start: int  # the first row's number across all inputs
    shard: int
    name: str  # of the file
    offset: int  # the first row's number in that file
    epsilon: float  # how coarsely the features may have been rounded


@dataclass(frozen=True)
class Shard:
    index: int
    argument: str  # the file, directory or glob that it came from
    features: Source
    labels: Source | None = None
    # Its first row in a labels file that has a header, or that serves several shards.
    labels_offset: int | None = None


@dataclass(frozen=True)
class Dataset:
    shards: tuple[Shard, ...]
    paths: tuple[str, ...] = ()  # of every file read; none for arrays in memory
    # A part of a larger dataset knows where it begins, and may cover a range of one shard.
    start: int = 0
    span: tuple[int, int] | None = None

    @property
    def name(self) -> str:
        return ", ".join(dict.fromkeys(shard.argument for shard in self.shards))

    @property
    def dim(self) -> int:
        return self.shards[0].features.dim

    @property
    def columns(self) -> tuple[str, ...] | None:
        return self.shards[0].features.columns

    @property
    def epsilon(self) -> float:
        return max(shard.features.epsilon for shard in self.shards)

    @property
    def rows(self) -> int | None:
        if self.span:
            return self.span[1] - self.span[0]
        counts = [shard.features.rows for shard in self.shards]
        return None if None in counts else sum(filter(None, counts))

    @property
    def rows_estimate(self) -> int:
        sources = (shard.features for shard in self.shards)
        return self.rows or sum(source.rows or source.rows_estimate or 0 for source in sources)

    def with_rows(self, counts: Sequence[int]) -> "Dataset":
        """With each shard's length known."""
        shards = zip(self.shards, counts, strict=True)
        known = (replace(s, features=replace(s.features, rows=rows)) for s, rows in shards)
        return replace(self, shards=tuple(known))

    def counted(self) -> "Dataset":
        """As `with_rows`, reading the shards whose headers do not give a length."""
        return self.with_rows([count_rows(shard.features) for shard in self.shards])

    def by_shard(self) -> list["Dataset"]:
        """One part per shard. Their row numbers are right once the lengths are known."""
        starts = accumulate((shard.features.rows or 0 for shard in self.shards), initial=0)
        return [Dataset((s,), start=n) for s, n in zip(self.shards, starts, strict=False)]

    def chunks(self, size: int) -> Iterator[Chunk]:
        start = self.start
        for shard in self.shards:
            for chunk in _shard_chunks(shard, size, start, self.span):
                yield chunk
                start += len(chunk.features)


def _shard_chunks(
    shard: Shard, size: int, start: int, span: tuple[int, int] | None
) -> Iterator[Chunk]:
    source = shard.features
    first, stop = span or (0, None)
    features = source.cursor(size, first)
    labels = shard.labels and shard.labels.cursor(size, first + (shard.labels_offset or 0))
    epsilon = max(source.epsilon, source.text_epsilon)
    offset = first
    while len(rows := features.take(size if stop is None else min(size, stop - offset))):
        values = labels.take(len(rows)) if labels else None
        if shard.labels and values is not None and len(values) < len(rows):
            rest = sum(iter(lambda: len(features.take(size)), 0))
            raise unequal(
                source.name, offset + len(rows) + rest, shard.labels, offset + len(values)
            )
        yield Chunk(rows, values, start + offset - first, shard.index, source.name, offset, epsilon)
        offset += len(rows)
    if shard.labels and labels and span is None and shard.labels_offset is None:
        spare = sum(iter(lambda: len(labels.take(size)), 0))
        if spare:
            raise unequal(source.name, offset, shard.labels, offset + spare)


def unequal(name: str, rows: int, labels: Source, count: int) -> MahalError:
    return MahalError(
        f"{name} has {counted(rows, 'row')}, but {labels.name} has {counted(count, 'label')}.",
        f"Give one label per row, in the same order. {labels.length_hint}".strip(),
    )


def count_rows(source: Source) -> int:
    if source.rows is not None:
        return source.rows
    return sum(len(block) for block in source.read(block_rows(source.dim), 0))


def path_arguments(data: Data) -> list[str] | None:
    """None for an array in memory."""
    if isinstance(data, str | os.PathLike):
        return [os.fspath(data)]
    is_list = isinstance(data, list | tuple) and len(data) > 0
    if is_list and all(isinstance(item, str | os.PathLike) for item in data):  # type: ignore[union-attr]
        return [os.fspath(item) for item in data]  # type: ignore[union-attr, arg-type]
    return None


def open_dataset(
    features: Data, labels: Data | None, request: Request, single_pass: bool = True
) -> Dataset:
    """Open every file and check what its header shows, before any work is done."""
    arguments = path_arguments(features)
    # A list of strings is a list of labels, so labels come from one path at most.
    label_names = expand(os.fspath(labels)) if isinstance(labels, str | os.PathLike) else []
    names = [(argument, name) for argument in arguments or [] for name in expand(argument)]
    paths = (*(name for _, name in names), *label_names)
    if paths.count("-") > 1:
        raise MahalError("Standard input can be read only once.", "Give the others as files.")
    single_pass &= len(names) <= 1 or labels is None or len(label_names) > 1
    request = request._replace(needs_labels=request.needs_labels and labels is None)

    shards: list[Shard] = []
    noted: set[str] = set()
    for argument, name in names or [("features", "features")]:
        with hold_warnings() as notes:
            container: Container = (
                open_features(name, request.labels_key, single_pass)
                if arguments
                else in_memory(name, features)  # type: ignore[arg-type]
            )
            source, inner_labels = container.features(request)
        for note in notes:  # once, not for each of a thousand shards
            if note.partition(": ")[2] not in noted:
                noted.add(note.partition(": ")[2])
                warn(note)
        _check_width(source, request.dim, shards)
        request = request._replace(dim=source.dim, columns=request.columns or source.columns)
        shown = source.name if argument == "-" else argument
        shards.append(Shard(len(shards), shown, source, inner_labels))

    if labels is not None:
        sources = [open_labels(name, request.labels_key) for name in label_names]
        shards = _pair(shards, sources or [in_memory("labels", labels).labels(None)])  # type: ignore[arg-type]
    return Dataset(tuple(shards), paths if arguments else ())


def _check_width(source: Source, expected: int | None, earlier: list[Shard]) -> None:
    if expected is not None and source.dim != expected:
        other = earlier[0].features.name if earlier else "the model"
        transposed = " It may be transposed." if source.rows == expected else ""
        raise MahalError(
            f"{source.name} has {counted(source.dim, 'column')}, but {other} has {expected:,}.",
            f"Use features from the same encoder and layer.{transposed}",
        )


def _has_header(labels: Source, features: Source) -> bool:
    """One column of text does not show whether it has a header, but one line too many does."""
    if not (labels.from_text and labels.length_hint):
        return False
    values = chain.from_iterable(labels.read(2**16, 0))
    first = next(values, None)
    recurs = Counter(value == first for value in values)
    # pandas heads a Series that has no name with 0.
    if recurs[True] and not (first == "0" and labels.name.endswith(".csv")):
        return False
    rows = count_rows(features) if features.from_text else features.rows or features.rows_estimate
    if recurs.total() == rows:
        warn(f"{labels.name}: has one line more than there are rows; took '{first}' as a header.")
    return recurs.total() == rows


def _pair(shards: list[Shard], labels: list[Source]) -> list[Shard]:
    if len(labels) == len(shards):
        return [
            replace(s, labels=source, labels_offset=1 if _has_header(source, s.features) else None)
            for s, source in zip(shards, labels, strict=True)
        ]
    if len(labels) > 1:
        raise MahalError(
            f"Found {counted(len(shards), 'feature file')}, but {len(labels):,} label files.",
            "Give one labels file per features file, or one for them all.",
        )
    data = Dataset(tuple(shards)).counted()
    if data.rows != (total := count_rows(labels[0])):
        raise unequal(data.name, data.rows or 0, labels[0], total)
    known = data.by_shard()
    return [replace(part.shards[0], labels=labels[0], labels_offset=part.start) for part in known]
