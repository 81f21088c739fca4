"""From what the user typed to the files that it stands for: directories, globs and partitions."""

import re
from collections import Counter
from os.path import expanduser
from pathlib import PurePath

from mahalcli.errors import MahalError, listed, warn
from mahalcli.inputs import lake_tables, location
from mahalcli.inputs.file import data_suffix, no_such_file
from mahalcli.inputs.formats import DATA_SUFFIXES
from mahalcli.inputs.names import public_name
from mahalcli.inputs.source import natural_order

IMAGES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff")
# What Spark, Hadoop and EMR leave beside their shards.
_MARKER = re.compile(r"_(SUCCESS|(common_)?metadata|(started|committed)_.*)|.*_\$folder\$")
_NUMBERED_PART = re.compile(r"(.*)-[0-9]+-of-([0-9]+)\b.*")


def expand(argument: str) -> list[str]:
    """The files that an argument stands for, in natural order."""
    argument = public_name(argument)
    if argument and location.is_folder(argument):
        if (table := lake_tables.delta_files(argument)) is not None:
            return sorted(table, key=natural_order)
        files = _directory(argument)
    elif argument == "-" or (argument and location.exists(argument)):
        return [argument]
    elif not re.search(r"[*?\[~]", argument):
        raise no_such_file(argument)
    else:
        typed = set(PurePath(expanduser(argument)).parts)  # noqa: PTH111, which fails on ~name
        files = [name for name in location.glob(argument) if not _is_scaffolding(name, typed)]
    if not (files := lake_tables.current_files(sorted(set(files), key=natural_order))):
        raise MahalError(
            f"No file matches {argument}.", "Check the path and the working directory."
        )
    parts = Counter(found.groups() for name in files if (found := _NUMBERED_PART.fullmatch(name)))
    for (stem, total), count in parts.items():
        if count < int(total):
            raise MahalError(
                f"{argument}: found only {count:,} of the {int(total):,} parts of {stem}.",
                "Copy the others. To read just these, name them one by one.",
            )
    return files


def holds_images(argument: str, depth: int = 4) -> bool:
    """Whether it is a folder with images in it or below it, and no data files of its own."""
    if argument.startswith("postgres") or not location.is_folder(argument):
        return False
    entries = {
        n: is_folder for n, is_folder in location.entries(argument).items() if n[0] not in "._"
    }
    suffixes = Counter(data_suffix(name) for name, is_folder in entries.items() if not is_folder)
    if images := sum(suffixes[suffix] for suffix in IMAGES):
        return images >= sum(suffixes[suffix] for suffix in DATA_SUFFIXES)
    if suffixes.keys() & set(DATA_SUFFIXES) - {".txt", ".csv"}:
        return False
    below = [name for name, is_folder in entries.items() if is_folder and "=" not in name]
    return depth > 0 and any(holds_images(location.join(argument, n), depth - 1) for n in below[:5])


def _is_scaffolding(name: str, typed: set[str]) -> bool:
    """A marker, or a file under a directory such as _temporary that only a wildcard named."""
    *folders, last = PurePath(name).parts
    hidden = (part for part in folders if part[0] == "_" and "=" not in part)
    return bool(_MARKER.fullmatch(last)) or any(part not in typed for part in hidden)


def _directory(path: str) -> list[str]:
    files, skipped, folders = list[str](), list[str](), [path]
    for folder in folders:
        entries = location.entries(folder)
        if "_temporary" in entries and "_SUCCESS" not in entries:
            warn(f"{folder}: has _temporary and no _SUCCESS, so its writer may not have finished.")
        for name, is_folder in entries.items():
            if is_folder and "=" in name and name[0] != ".":  # a partition
                folders.append(location.join(folder, name))
            elif not (name.startswith((".", "_", "README", "LICENSE")) or _MARKER.fullmatch(name)):
                (skipped if is_folder else files).append(location.join(folder, name))
    # Spark names JSON Lines .json, and Hive gives no suffix. Beside data, such files describe it.
    for suffixes in DATA_SUFFIXES, (".json",), ("",):
        if shards := [name for name in files if data_suffix(name) in suffixes]:
            break
    else:
        raise _no_data(path, files, skipped)
    if others := sorted(PurePath(name).name for name in {*files, *skipped} - set(shards)):
        warn(f"{path}: skipped what is not a data file: {listed(others)}.")
    return shards


def _no_data(path: str, files: list[str], folders: list[str]) -> MahalError:
    lake_tables.check_readable(path)
    for _ in range(2):  # as in photos/train/cats/
        inside = [
            (location.join(f, n), is_folder)
            for f in folders[:9]
            for n, is_folder in location.entries(f).items()
        ]
        files = files + [name for name, is_folder in inside if not is_folder]
        folders = [name for name, is_folder in inside if is_folder]
    suffixes = [data_suffix(name) for name in files]
    if set(suffixes) & set(IMAGES):
        return MahalError(
            f"{path}: the directory holds images, not features.",
            "Fit a model on images, or turn them into features with `mahal embed`.",
        )
    nested = next((suffix for suffix in suffixes if suffix in DATA_SUFFIXES), ".npy")
    return MahalError(
        f"{path}: the directory holds no {listed(DATA_SUFFIXES)} files.",
        f"Name the files, or give a quoted glob such as '{path.rstrip('/')}/**/*{nested}'.",
    )
