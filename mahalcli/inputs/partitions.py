"""The columns that a file's path holds: those of folders such as day=3/, and the path itself."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import repeat
from pathlib import PurePath
from urllib.parse import unquote

import numpy as np

from mahalcli.arrays import Array, blocks
from mahalcli.errors import MahalError, listed
from mahalcli.inputs.dataset import count_rows
from mahalcli.inputs.lake_tables import TableFile
from mahalcli.inputs.source import LABEL_NAMES, Container, Contents, Key, Request, Role, Source
from mahalcli.schema import Field, Schema

HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_DATE = re.compile("[0-9]{4}-[0-9]{2}-[0-9]{2}.*")


def _partitions_below(argument: str, name: str) -> list[str]:
    """The keys of the folders that were found under the argument, rather than typed in it."""
    typed = PurePath(argument).parts
    found = (part for part in PurePath(name).parts[:-1] if "=" in part and part not in typed)
    return [unquote(part.partition("=")[0]) for part in found]


def path_columns(name: str) -> dict[str, str]:
    """What the path says of every row in the file: its partitions, as in day=3/, and itself."""
    if isinstance(name, TableFile):  # a column that was added since is null in an older file
        return {"file": str(name)} | dict.fromkeys(name.table_columns, "") | name.partition_values
    pairs = (part.split("=", 1) for part in PurePath(name).parts[:-1] if "=" in part)
    values = {unquote(key): "" if value == HIVE_NULL else unquote(value) for key, value in pairs}
    return {"file": str(name)} | values


def contents_with_path(
    container: Container | None, name: str, argument: str, request: Request
) -> Contents:
    """With the columns that only the path holds, such as a partition's."""
    if container is None:
        nothing = _constant(name, "", 0)
        labels = [Role.LABELS] if request.wants_labels else []
        return Contents(nothing, dict.fromkeys([*labels, *request.side_keys], nothing))
    in_path, is_table = path_columns(name), hasattr(container, "with_partition_columns")
    if len(in_path) > 1 or "file" in (request.by, *request.side_keys.values()):
        own = {key.lower() for key in container.keys()}  # noqa: SIM118
        in_path = {key: value for key, value in in_path.items() if key.lower() not in own}
    names = (*request.feature_names, *request.categories)
    if is_table and (features := {k: v for k, v in in_path.items() if k in names}):
        container = container.with_partition_columns(features)  # type: ignore[attr-defined]
    request = _with_batch_column(container, in_path, request, is_table)
    asked: dict[Key, str] = {key: n for key, n in request.side_keys.items() if n in in_path}
    fields = []
    if request.wants_labels and (key := _label_folder(container, name, argument, in_path, request)):
        asked[Role.LABELS] = key
        fields.append(Field(key, "label", "the name of each file's folder", position=-1))
        request = request._replace(labels_key=None, needs_labels=False, takes_labels_if_found=False)
    if request.by is not None and request.by in in_path:
        kind = "time" if _DATE.fullmatch(in_path[request.by]) else ""
        fields.append(
            Field(request.by, "batch", "the name of each file's folder", position=-1, kind=kind)
        )
        request = request._replace(by=None, finds_time=False)
    if not (asked or fields):
        return container.contents(request)
    request = request._replace(keep=tuple(key for key in request.keep if key not in asked))
    contents = container.contents(request._replace(ids_key=None) if Role.IDS in asked else request)
    # Where the length of a text is not known, the features' own end ends these too.
    source, rows = contents.features, contents.features.rows
    if rows is None and Role.LABELS in asked:
        rows = count_rows(source)
    if schema := source.schema or (Schema(()) if fields else None):
        source = replace(source, schema=replace(schema, fields=(*schema.fields, *fields)))
    constants = {key: _constant(name, in_path[column], rows) for key, column in asked.items()}
    return replace(contents, features=source, others=contents.others | constants)


def _with_batch_column(
    container: Container, in_path: dict[str, str], request: Request, is_table: bool
) -> Request:
    """Only a table reads that column by itself. Anywhere else it comes along as a kept one."""
    by = request.by
    if by is None and request.finds_time and request.dim is None:
        by = next((key for key, value in in_path.items() if _DATE.fullmatch(value)), None)
    if (
        by
        and request.by_if_present
        and by.lower() not in map(str.lower, (*in_path, *container.keys()))
    ):
        by = None
    if by and (by in in_path or not is_table):
        request = request._replace(keep=tuple(dict.fromkeys([*request.keep, by])))
    return request._replace(by=by)


def _label_folder(
    container: Container, name: str, argument: str, in_path: dict[str, str], request: Request
) -> str | None:
    """The key of a folder such as label=cat/ that gives the file's rows their label."""
    if request.labels_key is not None:
        return next((key for key in in_path if request.labels_key in (key, key.lower())), None)
    keys = [key for key in _partitions_below(argument, name) if key in in_path]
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


def _constant(name: str, value: str, rows: int | None) -> Source:
    return Source(name, partial(_repeat, value, rows), rows, seekable=True, from_text=True)


def _repeat(value: str, rows: int | None, size: int, start: int) -> Iterator[Array]:
    sizes = repeat(size) if rows is None else (s.stop - s.start for s in blocks(rows - start, size))
    return (np.full(length, value, object) for length in sizes)
