"""The columns that a file's path holds: those of folders such as day=3/, and the path itself."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import repeat
from pathlib import PurePath
from urllib.parse import unquote

import numpy as np

from mahalcli.arrays import Array, blocks
from mahalcli.inputs.lake_tables import TableFile
from mahalcli.inputs.options import By, Wanted
from mahalcli.inputs.source import LABEL_NAMES, ArrayFile, Contents, Role, SideKey, Source
from mahalcli.schema import Field, Schema

HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
IN_FOLDER = "the name of each file's folder"
_DATE = re.compile("[0-9]{4}-[0-9]{2}-[0-9]{2}.*")


def path_columns(name: str) -> dict[str, str]:
    """What the path says of every row in the file: its partitions, as in day=3/, and itself."""
    if isinstance(name, TableFile):  # a column that was added since is null in an older file
        return {"file": str(name)} | dict.fromkeys(name.table_columns, "") | name.partition_values
    pairs = (part.split("=", 1) for part in PurePath(name).parts[:-1] if "=" in part)
    values = {unquote(key): "" if value == HIVE_NULL else unquote(value) for key, value in pairs}
    return {"file": str(name)} | values


def columns_in_path(name: str, argument: str, own: Iterable[str], wanted: Wanted) -> dict[str, str]:
    """Gives the columns that only the path holds. A typed folder gives no labels unasked."""
    asked = {wanted.by and wanted.by.column, wanted.labels_key, *wanted.side_keys.values()}
    typed = {part.partition("=")[0] for part in PurePath(argument).parts if "=" in part}
    unasked = {"file", *(key for key in typed if key.lower() in LABEL_NAMES)} - asked
    lacking = {key: value for key, value in path_columns(name).items() if key not in unasked}
    taken = {key.lower() for key in own} if lacking else set()
    return {key: value for key, value in lacking.items() if key.lower() not in taken}


def array_contents(
    arrays: ArrayFile, name: str, argument: str, wanted: Wanted, is_shard: bool
) -> Contents:
    """Chooses among a file's arrays, and adds the columns that only its path holds."""
    in_path = columns_in_path(name, argument, arrays.keys(), wanted)
    by = wanted.by.column if wanted.by else None
    if not (wanted.by or wanted.model):
        by = next((key for key, value in in_path.items() if _DATE.fullmatch(value)), None)
    if wanted.by and wanted.by.is_optional and by not in (*in_path, *arrays.keys()):
        by = None
    wanted = wanted._replace(keep=(*wanted.keep, by) if by else wanted.keep, by=By(by))
    asked: dict[SideKey, str] = {key: n for key, n in wanted.side_keys.items() if n in in_path}
    fields = []
    labels = [key for key in in_path if key == wanted.labels_key or key.lower() in LABEL_NAMES]
    labels = [key for key in labels if not (key == "y" and re.fullmatch(r"\d{4}", in_path[key]))]
    has_own = wanted.labels_key is None and {*map(str.lower, arrays.keys())} & {*LABEL_NAMES}
    if wanted.takes_labels and labels and not has_own and wanted.labels_key in (None, *labels):
        asked[Role.LABELS] = wanted.labels_key or labels[0]
        fields.append(Field(asked[Role.LABELS], "label", IN_FOLDER, position=-1))
        wanted = wanted._replace(labels_key=None, labels="none")
    if by and by in in_path:
        kind = "time" if _DATE.fullmatch(in_path[by]) else ""
        fields.append(Field(by, "batch", IN_FOLDER, position=-1, kind=kind))
        wanted = wanted._replace(by=None)
    wanted = wanted._replace(keep=tuple(key for key in wanted.keep if key not in asked))
    contents = arrays.contents(
        wanted._replace(ids_key=None) if Role.IDS in asked else wanted, is_shard
    )
    source = contents.features
    if fields:
        schema = source.schema or Schema((), from_archive=True)
        source = replace(source, schema=replace(schema, fields=(*schema.fields, *fields)))
    constants = {
        key: _constant(name, in_path[column], source.rows) for key, column in asked.items()
    }
    return Contents(source, contents.others | constants)


def no_contents(name: str, wanted: Wanted) -> Contents:
    """Stands for a shard without rows."""
    nothing, labels = _constant(name, "", 0), [Role.LABELS] if wanted.takes_labels else []
    return Contents(nothing, dict.fromkeys([*labels, *wanted.side_keys], nothing))


def _constant(name: str, value: str, rows: int | None) -> Source:
    return Source(name, partial(_repeat, value, rows), rows, seekable=True, from_text=True)


def _repeat(value: str, rows: int | None, size: int, start: int) -> Iterator[Array]:
    sizes = repeat(size) if rows is None else (s.stop - s.start for s in blocks(rows - start, size))
    return (np.full(length, value, object) for length in sizes)
