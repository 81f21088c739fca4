"""From the arguments to a dataset: every file opened, and its header checked, before any work."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from mahalcli.arrays import Array, blocks
from mahalcli.errors import MahalError, counted, hold_warnings, listed, warn
from mahalcli.inputs.arrays.named_arrays import NamedArrays, in_memory
from mahalcli.inputs.arrays.shapes import check_width
from mahalcli.inputs.dataset import Data, Dataset, Shard, count_rows, unequal
from mahalcli.inputs.file import File, as_file
from mahalcli.inputs.formats import open_features, open_labels
from mahalcli.inputs.paths import expand, partitions_below, path_columns
from mahalcli.inputs.source import LABEL_NAMES, Container, Contents, Key, Request, Role, Source
from mahalcli.schema import Field, Schema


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
    if request.layers and request.features_key is not None and request.dim is None:
        raise MahalError("--layers and --features-key both name the features.", "Leave one out.")
    several = len(paths) - len(label_names) > 1
    single_pass &= not several or labels is None or len(label_names) > 1
    request = request._replace(is_shard=several)
    if labels is not None:
        request = request._replace(needs_labels=False, likes_labels=False)
    if arguments:
        shards, files = _open_shards(expanded, request, single_pass)
    else:
        contents = _in_memory(features, request).contents(request)
        shards, files = [Shard(**vars(contents), argument="features")], []
        _check_width(contents.features, request, None)
    first = next((s.features for s in shards if s.features.rows != 0), shards[0].features)
    encoder = _encoder([shard.features for shard in shards], request.encoder)
    is_unasked = not (request.needs_labels or request.labels_key or request.dim)
    if is_unasked and first.schema and (taken := first.schema.names("label")):
        warn(
            f"{first.name}: took '{taken[0]}' as the labels, so a row is normal if it fits any of "
            "its classes. If that marks outliers, or holds no classes, pass --no-labels."
        )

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
    paths = paths if arguments else ()
    return Dataset(tuple(shards), paths, tuple(files), schema=first.schema, encoder=encoder)


def _encoder(sources: list[Source], of_model: str | None) -> str | None:
    """The one that the files record. Another's features may be as wide, but mean nothing alike."""
    recorded = [(source.encoder, source.name) for source in sources if source.encoder]
    expected, other = (of_model, "the model") if of_model or not recorded else recorded[0]
    for encoder, name in recorded:
        if encoder != expected:
            raise MahalError(
                f"{name} is from the encoder {encoder}, but {other} is from {expected}.",
                f"Embed it again with: mahal embed --encoder {expected}",
            )
    return expected if recorded else None


def _in_memory(features: Any, request: Request) -> Container:
    if request.columns and hasattr(features, "to_frame") and request.columns[0] in features:
        features = features.to_frame().T  # one row, as a pandas Series with its names
    if isinstance(features, Mapping):
        arrays = {str(key): in_memory(f"features[{key}]", features[key]).array for key in features}
        return NamedArrays("features", arrays)
    if hasattr(type(features), "collect") or hasattr(features, "columns"):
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
            contents = _as_vector(_contents(container, name, argument, request), request)
        for note in notes:  # once, not for each of a thousand shards
            if note.partition(": ")[2] not in noted:
                noted.add(note.partition(": ")[2])
                warn(note)
        source = contents.features
        if source.rows != 0 or not request.is_shard:
            _check_width(source, request, first)
            if request.dim is None:  # the first shard decides, and the others are read by that
                request = request._replace(schema=source.schema)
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


def _contents(container: Container | None, name: str, argument: str, request: Request) -> Contents:
    """With the columns that only the path holds, such as a partition's."""
    if container is None:
        nothing = _constant(name, "", 0)
        labels = [Role.LABELS] if request.wants_labels else []
        return Contents(nothing, dict.fromkeys([*labels, *request.side_keys], nothing))
    in_path = path_columns(name)
    if len(in_path) > 1 or "file" in (request.by, *request.side_keys.values()):
        own = {key.lower() for key in container.keys()}  # noqa: SIM118
        in_path = {key: value for key, value in in_path.items() if key.lower() not in own}
    asked: dict[Key, str] = {key: n for key, n in request.side_keys.items() if n in in_path}
    fields = []
    if request.wants_labels and (key := _label_folder(container, name, argument, in_path, request)):
        asked[Role.LABELS] = key
        fields.append(Field(key, "label", "the name of each file's folder", position=-1))
        request = request._replace(labels_key=None, needs_labels=False, likes_labels=False)
    if request.by is not None and request.by in in_path:
        fields.append(Field(request.by, "batch", "named by --by", position=-1))
        request = request._replace(by=None)
    if not (asked or fields):
        return container.contents(request)
    request = request._replace(keep=tuple(key for key in request.keep if key not in asked))
    contents = container.contents(request._replace(ids_key=None) if Role.IDS in asked else request)
    features, rows = contents.features, count_rows(contents.features)
    if schema := features.schema or (Schema(()) if fields else None):
        features = replace(features, schema=replace(schema, fields=(*schema.fields, *fields)))
    constants = {key: _constant(name, in_path[column], rows) for key, column in asked.items()}
    return replace(contents, features=features, others=contents.others | constants)


def _label_folder(
    container: Container, name: str, argument: str, in_path: dict[str, str], request: Request
) -> str | None:
    """The key of a folder such as label=cat/ that gives the file's rows their label."""
    if request.labels_key is not None:
        return next((key for key in in_path if request.labels_key in (key, key.lower())), None)
    keys = [key for key in partitions_below(argument, name) if key in in_path]
    keys = [key for key in keys if key.lower() in LABEL_NAMES]
    keys = [key for key in keys if not (key == "y" and re.fullmatch(r"(19|20)\d\d", in_path[key]))]
    if not keys or any(key.lower() in LABEL_NAMES for key in container.keys()):  # noqa: SIM118
        return None
    # Folders are also called target= or category= for other reasons.
    rivals = [] if keys[-1].lower().startswith("label") else container.possible_labels()
    if (rivals or len(keys) > 1) and request.needs_labels:
        raise MahalError(
            f"{name}: the labels could be in the folder {keys[-1]}= or in "
            f"{listed(map(repr, keys[:-1] + rivals))}.",
            "Name them with --labels-key.",
        )
    return None if rivals or len(keys) > 1 else keys[0]


def _constant(name: str, value: str, rows: int) -> Source:
    return Source(name, partial(_repeat, value, rows), rows, seekable=True, from_text=True)


def _repeat(value: str, rows: int, size: int, start: int) -> Iterator[Array]:
    return (np.full(span.stop - span.start, value, object) for span in blocks(rows - start, size))


def _check_width(source: Source, request: Request, earlier: Source | None) -> None:
    expected, other = request.dim, earlier.name if earlier else "the model"
    known, found = ((schema or Schema(())).features for schema in (request.schema, source.schema))
    for field, its in zip(known, found, strict=True) if len(known) == len(found) > 1 else ():
        if field.width != its.width:
            raise MahalError(
                f"{source.name}: '{its.name}' has {counted(its.width, 'column')}, but in {other} "
                f"'{field.name}' has {field.width:,}.",
                "Use features from the same encoder and layers.",
            )
    if request.schema and request.schema.has_categories and not source.columns:
        raise MahalError(
            f"{source.name} holds only numbers, but {other} has categories.",
            "Give a table with the same columns.",
        )
    if expected is not None and source.dim != expected:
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
