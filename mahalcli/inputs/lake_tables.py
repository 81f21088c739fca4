"""Tables whose folders also hold files that are not their rows, such as Delta's and Iceberg's."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import PurePath
from urllib.parse import unquote

from mahalcli.errors import MahalError, warn
from mahalcli.inputs import delta, location
from mahalcli.inputs.names import PublicName

SPARK_LOG = "_spark_metadata"


class TableFile(PublicName):
    """A file of a Delta table, with what only the log knows of it."""

    login = query = ""
    partition_values: dict[str, str]
    table_columns: tuple[str, ...]  # of which an older file may lack some


class EmptyTable(str):
    """The folder of a table that has no files now. It is read as a file without rows."""


def delta_files(root: str) -> list[str] | None:
    """All that a Delta table holds now, wherever they lie. None for any other folder."""
    if not _has_folder(root, delta.LOG):
        return None
    try:
        table = delta.snapshot(root)
    except delta.Unreadable as error:
        raise _unreadable(root, f"a Delta table {error}") from None
    if table is None:
        warn(f"{root}: a Delta table without commits, so all its files are read.")
        return None
    files: list[str] = []
    for path, values in table.files.items():
        path = re.sub("^file:(//)?", "", path)
        name = path if location.is_url(path) or path[0] == "/" else location.join(root, path)
        file = TableFile(name)
        vars(file).update(getattr(name, "__dict__", {}))
        file.partition_values, file.table_columns = values, table.columns
        if not location.exists(file):
            raise MahalError(f"{root}: the Delta table lacks {path}.", "Copy it again.")
        files.append(file)
    return files or [EmptyTable(root)]


def current_files(names: list[str]) -> list[str]:
    """Drops the files that a table has replaced or never committed. Some tables are refused."""
    for root in _possible_roots(names):
        check_readable(root)
        start = location.join(root, "_")[:-1]
        if (files := delta_files(root)) is not None:
            current = {_in_full(file): file for file in files}
            inside = (name for name in names if _in_full(name).startswith(start))
            found = {name: current.get(_in_full(name)) for name in inside}
            kept = (name for name in names if found.get(name, name))
            names = [_renamed(found[name], name) if name in found else name for name in kept]
        elif _has_folder(root, SPARK_LOG):
            committed = _committed_by_spark(location.join(root, SPARK_LOG))
            own = {name for name in names if _in_full(name).startswith(start)}
            names = [n for n in names if n not in own or PurePath(n).name in committed]
    return names


def _renamed(file: str | None, name: str) -> str:
    """Gives a table's file the name by which the user spelt it."""
    renamed = TableFile(name)
    vars(renamed).update(vars(file))
    return renamed


def _committed_by_spark(log: str) -> set[str]:
    """The names that a stream's log lists. Each holds a UUID, so the folder may have moved."""
    batches = (name for name in location.entries(log) if re.fullmatch(r"[0-9]+(\.compact)?", name))
    texts = (location.read_bytes(location.join(log, name)) for name in batches)
    try:
        entries = [json.loads(line) for text in texts for line in text.splitlines()[1:]]
        return {unquote(entry["path"]).rpartition("/")[2] for entry in entries}
    except (json.JSONDecodeError, UnicodeError, KeyError, TypeError) as error:
        raise _unreadable(log, "the damaged log of a Spark stream") from error


def check_readable(root: str) -> None:
    if _has_folder(root, ".hoodie"):
        raise _unreadable(root, "a Hudi table")
    if _has_folder(root, "metadata"):
        names = location.entries(location.join(root, "metadata"))
        if any(".metadata.json" in name for name in names):
            raise _unreadable(root, "an Iceberg table")


def _in_full(name: str) -> str:
    return name if location.is_url(name) else os.path.normpath(location.absolute(name))


def _has_folder(root: str, name: str) -> bool:
    try:
        return location.is_folder(location.join(root, name))
    except (location.Denied, PermissionError):  # credentials may cover only the data's own prefix
        return False


def _unreadable(root: str, what: str) -> MahalError:
    return MahalError(
        f"{root}: this is {what}, so its files may hold rows that were replaced or deleted.",
        "Export it as plain Parquet first, or name the current files one by one.",
    )


def _possible_roots(names: list[str]) -> Iterator[str]:
    """Every folder above the files but the partitions, from the top."""
    folders: set[str] = set()
    for folder in {_in_full(folder) for folder in set(map(location.parent, names))}:
        while folder not in folders:
            folders.add(folder)
            folder = location.parent(folder)
    return (folder for folder in sorted(folders) if "=" not in PurePath(folder).name)
