"""From the arguments to a dataset: every file opened, and its header checked, before any work."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from mahalcli.arrays import EMBEDDING_COLUMNS, Array
from mahalcli.errors import MahalError, counted, hold_warnings, warn
from mahalcli.inputs.arrays.named_arrays import NamedArrays
from mahalcli.inputs.arrays.shapes import check_width
from mahalcli.inputs.arrays.single_array import in_memory
from mahalcli.inputs.dataset import Data, Dataset, Shard, count_rows
from mahalcli.inputs.file import File, Substitute, as_file
from mahalcli.inputs.formats import is_database, open_features, open_labels
from mahalcli.inputs.label_files import pair_labels
from mahalcli.inputs.names import public_name
from mahalcli.inputs.partitions import contents_with_path
from mahalcli.inputs.paths import expand
from mahalcli.inputs.source import Container, Contents, Request, Source
from mahalcli.schema import EncoderRecord, Schema


def path_arguments(data: Any) -> list[str] | None:
    """None for an array in memory."""
    if isinstance(data, str | os.PathLike):
        return [public_name(data)]
    is_list = isinstance(data, list | tuple) and len(data) > 0
    if is_list and all(isinstance(item, str | os.PathLike) for item in data):
        return [public_name(item) for item in data]
    return None


def open_dataset(
    features: Data, labels: Data | None, request: Request, single_pass: bool = True
) -> Dataset:
    arguments = path_arguments(features)
    # A list of strings is a list of labels, so labels come from one path at most.
    label_names = expand(os.fspath(labels)) if isinstance(labels, str | os.PathLike) else []
    request = with_usual_query(request, arguments)
    is_query = request.query is not None and not isinstance((arguments or [""])[0], Substitute)
    expanded = [(str(a), [a] if is_query else expand(a)) for a in arguments or []]
    paths = (*(name for _, names in expanded for name in names), *label_names)
    if paths.count("-") > 1:
        raise MahalError("Standard input can be read only once.", "Give the others as files.")
    if request.layers and request.features_key is not None and request.dim is None:
        raise MahalError("--layers and --features-key both name the features.", "Leave one out.")
    several = len(paths) - len(label_names) > 1
    single_pass &= not several or labels is None or len(label_names) > 1
    request = request._replace(is_shard=several)
    if labels is not None:
        request = request._replace(needs_labels=False, takes_labels_if_found=False, has_labels=True)
    if arguments:
        shards, files, schema = _open_shards(expanded, request, single_pass)
    else:
        contents = contents_with_path(_in_memory(features, request), "", "", request)
        shards, files = [Shard(**vars(contents), argument="features")], []
        schema = contents.features.schema
        check_same_width(contents.features, request, None)
    first = next((s.features for s in shards if s.features.rows != 0), shards[0].features)
    encoder = _encoder([shard.features for shard in shards], request.encoder)
    # Labels beside an embedding are what they seem. In a table they may mark the outliers.
    is_unasked = not (request.needs_labels or request.labels_key or request.dim)
    taken = schema.names("label") if schema and first.dim < EMBEDDING_COLUMNS else ()
    if is_unasked and taken and (request.auto or (schema and schema.has_categories)):
        warn(
            f"{first.name}: took '{taken[0]}' as the labels, so a row is normal if it fits any of "
            "its classes. If that marks outliers, or holds no classes, pass --no-labels."
        )

    is_text = any(shard.features.from_text for shard in shards)
    if labels is not None:
        label_files = [as_file(name) for name in label_names]
        # What is said of a text table is meant for the features, if they are one.
        reading = (
            Request(labels_key=request.labels_key, encoding=request.encoding)
            if is_text
            else request._replace(auto=False)
        )
        sources = [open_labels(file, reading) for file in label_files]
        shards = pair_labels(shards, sources or [in_memory("labels", labels).labels(None)])
        files += label_files
        is_text |= any(source.from_text for source in sources)
    if not is_text and (request.delimiter is not None or request.header is not None):
        warn("--delimiter and --header have no effect: no input is a text table.")
    paths = paths if arguments and not is_query else ()
    return Dataset(
        tuple(shards), paths, tuple(files), schema=schema, encoder=encoder, is_raw=request.is_raw
    )


def with_usual_query(request: Request, arguments: list[str] | None) -> Request:
    """A database needs a query, which the model may remember."""
    if request.query is not None or not arguments or isinstance(arguments[0], Substitute):
        return request
    if not is_database(arguments[0]):
        return request
    if request.usual_query is None:
        raise MahalError(f"{arguments[0]} is a database.", "Name a table or a query with --query.")
    return request._replace(query=request.usual_query)


def _encoder(sources: list[Source], of_model: EncoderRecord | None) -> EncoderRecord | None:
    """The one that the files record. Another's features may be as wide, but mean nothing alike."""
    recorded = [(source.encoder, source.name) for source in sources if source.encoder]
    expected, other = (of_model, "the model") if of_model or not recorded else recorded[0]
    for encoder, name in recorded:
        if expected and not encoder.matches(expected):
            name_to_give = expected.encoder + (f"@{expected.revision}" if expected.revision else "")
            raise MahalError(
                f"{name} is from the encoder {encoder}, but {other} is from {expected}.",
                f"Embed both in the same way, with: mahal embed --encoder {name_to_give}",
            )
    longest = max(recorded, key=lambda pair: pair[0].long_texts or 0, default=None)
    return (of_model or longest[0]) if longest else None


def _in_memory(features: Any, request: Request) -> Container:
    if request.columns and hasattr(features, "to_frame") and request.columns[0] in features:
        features = features.to_frame().T  # one row, as a pandas Series with its names
    if isinstance(features, Mapping):
        arrays = {str(key): in_memory(f"features[{key}]", features[key]).array for key in features}
        return NamedArrays("features", arrays)
    if hasattr(type(features), "collect") or hasattr(features, "columns"):
        from mahalcli.inputs.tables.frames import open_frame

        return open_frame("features", features, request)
    return in_memory("features", features)


def _open_shards(
    expanded: list[tuple[str, list[str]]], request: Request, single_pass: bool
) -> tuple[list[Shard], list[File], Schema | None]:
    """All are opened before any is typed, so that a table's sample comes from all its files."""
    opened: list[tuple[str, str, Container | None]] = []
    files, like = [], None
    with _each_warning_once():
        for argument, name in ((argument, name) for argument, names in expanded for name in names):
            container, file = open_features(name, request, single_pass, like)
            opened.append((argument, name, container))
            like = container or like
            if file:
                files.append(file)
    shards: list[Shard] = []
    first: Source | None = None  # with rows
    with _each_warning_once():
        if request.dim is None and (first := _of_all_tables(opened, request)):
            request = _following(request, first)
        for argument, name, container in opened:
            contents = _as_vector(contents_with_path(container, name, argument, request), request)
            source = contents.features
            if source.rows != 0 or (container and not request.is_shard):
                check_same_width(source, request, first)
                request, first = _following(request, source), first or source
            shown = source.name if argument == "-" else argument
            shards.append(Shard(**vars(contents), index=len(shards), argument=shown))
    shards = [_like(shard, request) if shard.features.rows == 0 else shard for shard in shards]
    return shards, files, first.schema if first else None


@contextmanager
def _each_warning_once() -> Iterator[None]:
    """And not for each of a thousand shards."""
    with hold_warnings() as notes:
        yield
    for note in {note.partition(": ")[2]: note for note in reversed(notes)}.values():
        warn(note)


def _of_all_tables(opened: list[tuple[str, str, Any]], request: Request) -> Source | None:
    """The features that several tables have, judged together."""
    tables = [
        each for each in opened if hasattr(each[2], "shape") and each[2].source("", None).rows != 0
    ]
    if len({table.shape for _, _, table in tables}) < 2:
        return None
    from mahalcli.inputs.tables.table import together

    argument, name, _ = tables[0]
    added = getattr(name, "table_columns", ())
    return contents_with_path(
        together([t for _, _, t in tables], added), name, argument, request
    ).features


def _following(request: Request, source: Source) -> Request:
    """The first shard decides, and the others are read by that."""
    if request.dim is None and source.schema:
        by = next(iter(source.schema.names("batch")), None)
        is_time = by is not None and source.schema.by_name[by].kind == "time"
        request = request._replace(schema=source.schema, by=request.by or by, by_time=is_time)
    return request._replace(dim=source.dim, columns=request.columns or source.columns)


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


def check_same_width(source: Source, request: Request, earlier: Source | None) -> None:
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
