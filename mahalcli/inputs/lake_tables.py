"""Delta, Iceberg and Hudi tables, whose folders also hold files that are no longer their rows."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import PurePath
from urllib.parse import unquote

from mahalcli.errors import MahalError, warn
from mahalcli.inputs import location

LEVELS = 4  # of folders, other than partitions, that may lie between a table and its files


def current_files(names: list[str]) -> list[str]:
    """Without those that a Delta table has replaced. Other lake tables are refused."""
    for root in _possible_roots(names):
        check_readable(root)
        if _has_folder(root, "_delta_log") and (is_current := _delta_files(root)) is not None:
            start = location.join(root, "_")[:-1]
            inside = {name: _in_full(name) for name in names}
            inside = {name: path for name, path in inside.items() if path.startswith(start)}
            found = {name: PurePath(path[len(start) :]).as_posix() for name, path in inside.items()}
            names = [name for name in names if name not in found or found[name] in is_current]
            for key in sorted(is_current - set(found.values())):
                if not location.exists(location.join(root, key)):
                    raise MahalError(f"{root}: the Delta table lacks {key}.", "Copy it again.")
    return names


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
    except location.Denied:  # credentials may cover only the data's own prefix
        return False


def _unreadable(root: str, what: str) -> MahalError:
    return MahalError(
        f"{root}: this is {what}, so its files may hold rows that were replaced or deleted.",
        "Export it as plain Parquet first, or name the current files one by one.",
    )


def _possible_roots(names: list[str]) -> Iterator[str]:
    folders = {_in_full(folder) for folder in set(map(location.parent, names))}
    seen = set()
    for folder in sorted(folders):
        levels = LEVELS
        while levels and folder not in seen:
            seen.add(folder)
            if "=" not in PurePath(folder).name:
                levels -= 1
                yield folder
            folder = location.parent(folder)


def _delta_files(root: str) -> set[str] | None:
    """By replaying the log. None if it has no commits."""
    log = location.join(root, "_delta_log")
    names = location.entries(log)
    commits = sorted(name for name in names if re.fullmatch(r"[0-9]+\.json", name))
    if not names:
        warn(f"{root}: a Delta table without commits, so all its files are read.")
        return None
    if not commits or [int(name[:-5]) for name in commits] != list(range(len(commits))):
        raise _unreadable(root, "a Delta table whose first commits are gone")
    files: dict[str, bool] = {}  # each with whether some of its rows are deleted
    try:
        for commit in commits:
            lines = location.read_bytes(location.join(log, commit)).splitlines()
            actions = [json.loads(line) for line in lines if line.strip()]
            for removed in (action["remove"] for action in actions if "remove" in action):
                files.pop(unquote(removed["path"]), None)
            for added in (action["add"] for action in actions if "add" in action):
                files[unquote(added["path"])] = bool(added.get("deletionVector"))
            settings = (
                a["metaData"].get("configuration") or {} for a in actions if "metaData" in a
            )
            if any(s.get("delta.columnMapping.mode", "none") != "none" for s in settings):
                raise _unreadable(root, "a Delta table with mapped columns")
    except (json.JSONDecodeError, UnicodeError, KeyError, TypeError, AttributeError) as error:
        raise _unreadable(root, "a Delta table whose log is damaged") from error
    if any(files.values()):
        raise _unreadable(root, "a Delta table with deletion vectors")
    return set(files)
