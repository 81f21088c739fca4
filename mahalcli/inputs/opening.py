"""From the arguments to a dataset: every file opened, and its header checked, before any work."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from mahalcli.arrays import Array, blocks
from mahalcli.errors import MahalError, counted, hold_warnings, warn
from mahalcli.inputs.arrays.named_arrays import in_memory
from mahalcli.inputs.arrays.shapes import check_width
from mahalcli.inputs.dataset import Data, Dataset, Shard, count_rows, unequal
from mahalcli.inputs.file import File, as_file
from mahalcli.inputs.formats import open_features, open_labels
from mahalcli.inputs.paths import expand, path_columns
from mahalcli.inputs.source import LABEL_NAMES, Container, Contents, Key, Request, Role, Source


def path_arguments(data: Any) -> list[str] | None:
    """None for an array in memory."""
    if isinstance(data, str | os.PathLike):
        return [os.fspath(data)]
    is_list = isinstance(data, list | tuple) and len(data) > 0
    if is_list and all(isinstance(item, str | os.PathLike) for item in data):
        return [os.fspath(item) for item in data]
    return None


def open_dataset(
    features: Data, labels: Data | None, request: Request, single_pass: bool = True
) -> Dataset:
    arguments = path_arguments(features)
    # A list of strings is a list of labels, so labels come from one path at most.
    label_names = expand(os.fspath(labels)) if isinstance(labels, str | os.PathLike) else []
    expanded = [(argument, expand(argument)) for argument in arguments or []]
    paths = (*(name for _, names in expanded for name in names), *label_names)
    if paths.count("-") > 1:
        raise MahalError("Standard input can be read only once.", "Give the others as files.")
    several = len(paths) - len(label_names) > 1
    single_pass &= not several or labels is None or len(label_names) > 1
    request = request._replace(is_shard=several)
    if labels is not None:
        request = request._replace(needs_labels=False, likes_labels=False)
    if arguments:
        shards, files = _open_shards(expanded, request, single_pass)
    else:
        shards, files = (
            [Shard(**vars(_in_memory(features, request).contents(request)), argument="features")],
            [],
        )
        _check_width(shards[0].features, request.dim, None)

    is_text = any(shard.features.from_text for shard in shards)
    if labels is not None:
        label_files = [as_file(name) for name in label_names]
        # What is said of a text table is meant for the features, if they are one.
        reading = Request(labels_key=request.labels_key) if is_text else request
        sources = [open_labels(file, reading) for file in label_files]
        shards = _pair(shards, sources or [in_memory("labels", labels).labels(None)])
        files += label_files
        is_text |= any(source.from_text for source in sources)
    if not is_text and (request.delimiter is not None or request.header is not None):
        warn("--delimiter and --header have no effect: no input is a text table.")
    return Dataset(tuple(shards), paths if arguments else (), tuple(files))


def _in_memory(features: Any, request: Request) -> Container:
    if request.columns and hasattr(features, "to_frame") and request.columns[0] in features:
        features = features.to_frame().T  # one row, as a pandas Series with its names
    if hasattr(features, "columns"):
        from mahalcli.inputs.tables.frames import open_frame

        return open_frame("features", features)
    return in_memory("features", features)


def _open_shards(
    expanded: list[tuple[str, list[str]]], request: Request, single_pass: bool
) -> tuple[list[Shard], list[File]]:
    shards: list[Shard] = []
    files, noted = [], set()
    like: Container | None = None
    first: Source | None = None  # with rows
    for argument, name in ((argument, name) for argument, names in expanded for name in names):
        with hold_warnings() as notes:
            container, file = open_features(name, request, single_pass, like)
            contents = _as_vector(_contents(container, name, request), request)
        for note in notes:  # once, not for each of a thousand shards
            if note.partition(": ")[2] not in noted:
                noted.add(note.partition(": ")[2])
                warn(note)
        source = contents.features
        if source.rows != 0 or not request.is_shard:
            _check_width(source, request.dim, first)
            request = request._replace(dim=source.dim, columns=request.columns or source.columns)
            first, like = first or source, container
        shown = source.name if argument == "-" else argument
        shards.append(Shard(**vars(contents), index=len(shards), argument=shown))
        files += [file] if file else []
    return [_like(shard, request) if shard.features.rows == 0 else shard for shard in shards], files


def _as_vector(contents: Contents, request: Request) -> Contents:
    """numpy.savetxt writes a vector as a column. In one of several files, it is one row."""
    source = contents.features
    is_column = source.from_text and source.dim == 1 and not (source.columns or contents.others)
    if not (request.is_shard and is_column and request.dim != 1 and source.rows != 0):
        return contents
    if request.dim is None and not source.name.endswith(".txt"):
        warn(f"{source.name}: took its one column as rows. If it is one vector, name it .txt.")
        return contents
    warn(f"{source.name}: took each file of one column as one vector.")
    check_width(source.name, dim := count_rows(source))
    return Contents(replace(source, read=partial(_transposed, source, dim), rows=1, dim=dim))


def _transposed(source: Source, dim: int, size: int, start: int) -> Iterator[Array]:
    yield source.cursor(dim).take(dim).T


def _like(empty: Shard, request: Request) -> Shard:
    """A shard without rows has the width of the others."""
    features = replace(empty.features, dim=request.dim or 1, columns=request.columns)
    return replace(empty, features=features)


def _contents(container: Container | None, name: str, request: Request) -> Contents:
    """With the columns that only the path holds, such as a partition's."""
    if container is None:
        nothing = _constant(name, "", 0)
        labels = [Role.LABELS] if request.needs_labels or request.likes_labels else []
        return Contents(nothing, dict.fromkeys([*labels, *request.side_keys], nothing))
    in_path = path_columns(name)
    asked: dict[Key, str] = {key: n for key, n in request.side_keys.items() if n in in_path}
    if request.needs_labels or request.likes_labels:
        wanted = [request.labels_key] if request.labels_key else LABEL_NAMES
        for key in (key for key in in_path if key in wanted or key.lower() in wanted):
            asked[Role.LABELS] = key
    if asked:
        own = {key.lower() for key in container.keys()}  # noqa: SIM118
        if request.labels_key is None and own & set(LABEL_NAMES):
            asked.pop(Role.LABELS, None)
        asked = {key: column for key, column in asked.items() if column.lower() not in own}
    if not asked:
        return container.contents(request)
    request = request._replace(keep=tuple(key for key in request.keep if key not in asked))
    if Role.IDS in asked:
        request = request._replace(ids_key=None)
    if Role.LABELS in asked:
        request = request._replace(labels_key=None, needs_labels=False, likes_labels=False)
    contents = container.contents(request)
    rows = count_rows(contents.features)
    constants = {key: _constant(name, in_path[column], rows) for key, column in asked.items()}
    return replace(contents, others=contents.others | constants)


def _constant(name: str, value: str, rows: int) -> Source:
    return Source(name, partial(_repeat, value, rows), rows, seekable=True, from_text=True)


def _repeat(value: str, rows: int, size: int, start: int) -> Iterator[Array]:
    return (np.full(span.stop - span.start, value, object) for span in blocks(rows - start, size))


def _check_width(source: Source, expected: int | None, earlier: Source | None) -> None:
    if expected is not None and source.dim != expected:
        other = earlier.name if earlier else "the model"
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
    def paired(shard: Shard, source: Source, offset: int | None) -> Shard:
        return replace(shard, others=shard.others | {Role.LABELS: source}, labels_offset=offset)

    if len(labels) == len(shards):
        return [
            paired(shard, source, 1 if _has_header(source, shard.features) else None)
            for shard, source in zip(shards, labels, strict=True)
        ]
    if len(labels) > 1:
        raise MahalError(
            f"Found {counted(len(shards), 'feature file')}, but {len(labels):,} label files.",
            "Give one labels file per features file, or one for them all.",
        )
    data = Dataset(tuple(shards)).counted()
    if data.rows != (total := count_rows(labels[0])):
        raise unequal(data.name, data.rows or 0, labels[0], total)
    source = labels[0]
    if not source.seekable and len(shards) > 8:
        # Each shard would read through all the labels before its own.
        values = source.cursor(2**16).take(total)
        spans = (values[part.start : part.start + (part.rows or 0)] for part in data.by_shard())
        own = [replace(source, read=partial(_given, span), rows=len(span)) for span in spans]
        return [paired(shard, part, None) for shard, part in zip(data.shards, own, strict=True)]
    return [paired(part.shards[0], source, part.start) for part in data.by_shard()]


def _given(values: Array, size: int, start: int) -> Iterator[Array]:
    yield values
