"""From the arguments to a dataset: every file opened, and its header checked, before any work."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from mahalcli.errors import MahalError, counted, hold_warnings, warn
from mahalcli.inputs.arrays.named_arrays import NamedArrays
from mahalcli.inputs.arrays.shapes import check_width
from mahalcli.inputs.arrays.single_array import in_memory
from mahalcli.inputs.dataset import Data, Dataset, Shard, count_rows
from mahalcli.inputs.file import File, as_file, display_name
from mahalcli.inputs.formats import database_engine, is_table, open_features, open_labels
from mahalcli.inputs.label_files import pair_labels
from mahalcli.inputs.names import public_name
from mahalcli.inputs.options import By, Expected, ReadOptions, Wanted
from mahalcli.inputs.partitions import array_contents, no_contents
from mahalcli.inputs.paths import expand
from mahalcli.inputs.source import Contents, Source
from mahalcli.schema import EncoderRecord, Schema


def path_arguments(data: Any) -> list[str] | None:
    """Lists the paths that were given. Returns None for an array in memory."""
    if isinstance(data, str | os.PathLike):
        return [public_name(data)]
    is_list = isinstance(data, list | tuple) and len(data) > 0
    if is_list and all(isinstance(item, str | os.PathLike) for item in data):
        return [public_name(item) for item in data]
    return None


class Opened(NamedTuple):
    argument: str  # the file, directory or glob that it came from
    name: str
    contents: Any  # a `Table`, an `ArrayFile`, or None for a shard without rows
    file: File | None = None


def open_inputs(features: Data, how: ReadOptions, single_pass: bool = False) -> list[Opened]:
    if (arguments := path_arguments(features)) is None:
        return [Opened("features", "", _in_memory(features, how))]
    if how.query is not None:
        from mahalcli.inputs.tables.database import fetch

        return [Opened(str(name), "", fetch(name, how.query)) for name in arguments]
    if database_engine(arguments[0]):
        raise MahalError(f"{arguments[0]} is a database.", "Name a table or a query with --query.")
    names = [(str(argument), name) for argument in arguments for name in expand(argument)]
    if arguments.count("-") > 1:
        raise MahalError("Standard input can be read only once.", "Give the others as files.")
    found, previous = [], None
    with _each_warning_once():
        for argument, name in names:
            contents, file = open_features(name, how, len(names) > 1, single_pass, previous)
            found.append(Opened(display_name(argument), name, contents, file))
            previous = contents or previous
    return found


def open_dataset(
    features: Data,
    labels: Data | None = None,
    how: ReadOptions = ReadOptions(),  # noqa: B008, immutable
    wanted: Wanted = Wanted(),  # noqa: B008
) -> Dataset:
    """Opens an input that is to be read only once."""
    return dataset_of(open_inputs(features, how, True), labels, how, wanted, stages=False)


def dataset_of(
    inputs: list[Opened], labels: Data | None, how: ReadOptions, wanted: Wanted, stages: bool
) -> Dataset:
    """Joins opened files into a dataset. With `stages`, slow tables are parsed only once."""
    # A list of strings is a list of labels, so labels come from one path at most.
    label_names = expand(os.fspath(labels)) if isinstance(labels, str | os.PathLike) else []
    paths = (*(each.name for each in inputs if each.name), *label_names)
    if paths.count("-") > 1:
        raise MahalError("Standard input can be read only once.", "Give the others as files.")
    if wanted.layers and wanted.features_key is not None and wanted.model is None:
        raise MahalError("--layers and --features-key both name the features.", "Leave one out.")
    wanted = wanted if labels is None else wanted._replace(labels="given")
    with _each_warning_once():
        shards, schema = _shards(inputs, how, wanted, stages)
    sources = [shard.features for shard in shards]
    is_text, files = any(s.from_text for s in sources), [each.file for each in inputs if each.file]
    if labels is not None:
        label_files = [as_file(name) for name in label_names]
        # What is said of a text table is meant for the features, if they are one.
        own = ReadOptions(encoding=how.encoding, names=how.names) if is_text else how
        found = [open_labels(file, own, wanted.labels_key) for file in label_files]
        shards = pair_labels(shards, found or [in_memory("labels", labels).labels(None)])
        files += label_files
        is_text |= any(source.from_text for source in found)
    if not is_text and (how.delimiter is not None or how.header is not None):
        warn("--delimiter and --header have no effect: no input is a text table.")
    encoder = _encoder(sources, wanted.model.encoder if wanted.model else None)
    paths = paths if all(each.name for each in inputs) else ()
    return Dataset(tuple(shards), paths, tuple(files), schema=schema, encoder=encoder)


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


def _in_memory(features: Any, how: ReadOptions) -> Any:
    if hasattr(features, "to_frame") and how.features and how.features[0] in features:
        features = features.to_frame().T  # one row, as a pandas Series with its names
    if isinstance(features, Mapping):
        arrays = {str(key): in_memory(f"features[{key}]", features[key]).array for key in features}
        return NamedArrays("features", arrays)
    if hasattr(type(features), "collect") or hasattr(features, "columns"):
        from mahalcli.inputs.tables.frames import open_frame

        return open_frame("features", features)
    return in_memory("features", features)


def _shards(
    inputs: list[Opened], how: ReadOptions, wanted: Wanted, stages: bool
) -> tuple[list[Shard], Schema | None]:
    """The model decides which columns are taken, or else the first shard with rows does."""
    tables, is_shard, shards, first = None, len(inputs) > 1, list[Shard](), None
    if any(is_table(each.contents) for each in inputs):
        from mahalcli.inputs.tables.opening import Tables

        tables = Tables(inputs, how, wanted, stages)
        if wanted.model is None and (expected := tables.expected(wanted)):
            wanted = _following(wanted, expected)
    schema = None if wanted.model is None or tables is None else tables.schema
    for index, (argument, name, opened, _) in enumerate(inputs):
        if tables and tables.has_rows(index):
            contents = _as_vector(tables.contents(index, wanted), wanted.dim, is_shard)
        elif opened is None or is_table(opened):
            contents = no_contents(opened.name if opened else name, wanted)
        else:
            contents = array_contents(opened, name, argument, wanted, is_shard)
        source = contents.features
        if source.rows != 0 or (opened and not is_shard):
            check_same_width(source, wanted, first)
            if wanted.model is None:
                wanted = _following(wanted, Expected(source.dim, source.columns, source.schema))
            first, schema = first or source, schema or source.schema
        shards.append(Shard(**vars(contents), index=index, argument=argument))
    return [_like(s, wanted) if s.features.rows == 0 else s for s in shards], schema


@contextmanager
def _each_warning_once() -> Iterator[None]:
    """Gives each warning once, and not for each of a thousand shards."""
    with hold_warnings() as notes:
        yield
    for note in {note.partition(": ")[2]: note for note in reversed(notes)}.values():
        warn(note)


def _following(wanted: Wanted, expected: Expected) -> Wanted:
    fields = expected.schema.fields if expected.schema else ()
    by = next((By(f.name, f.kind == "time") for f in fields if f.role == "batch"), By(None))
    return wanted._replace(model=expected, by=wanted.by or by)


def _as_vector(contents: Contents, dim: int | None, is_shard: bool) -> Contents:
    """numpy.savetxt writes a vector as a column. In one of several files, it is one row."""
    source = contents.features
    is_column = source.from_text and source.dim == 1 and not (source.columns or contents.others)
    if not (is_shard and is_column and dim != 1):
        return contents
    if dim is None and not source.name.endswith(".txt"):
        warn(f"{source.name}: took its one column as rows. If it is one vector, name it .txt.")
        return contents
    warn(f"{source.name}: took each file of one column as one vector.")
    check_width(source.name, dim := count_rows(source))
    row = replace(source, rows=1, dim=dim, read=lambda *_: iter([source.cursor(dim).take(dim).T]))
    return Contents(row)


def _like(empty: Shard, wanted: Wanted) -> Shard:
    """A shard without rows has the width of the others."""
    features = replace(empty.features, dim=wanted.dim or 1, columns=wanted.columns)
    return replace(empty, features=features)


def check_same_width(source: Source, wanted: Wanted, earlier: Source | None) -> None:
    expected, other = wanted.dim, earlier.name if earlier else "the model"
    known, found = ((schema or Schema(())).features for schema in (wanted.schema, source.schema))
    for field, its in zip(known, found, strict=True) if len(known) == len(found) > 1 else ():
        if field.width != its.width:
            raise MahalError(
                f"{source.name}: '{its.name}' has {counted(its.width, 'column')}, but in {other} "
                f"'{field.name}' has {field.width:,}.",
                "Use features from the same encoder and layers.",
            )
    if wanted.schema and wanted.schema.has_categories and not source.columns:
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
