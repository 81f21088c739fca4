"""From what the user typed to the files that it stands for: directories, globs and partitions."""

import glob
import os
import re
from itertools import islice
from pathlib import Path, PurePath
from urllib.parse import unquote

from mahalcli.errors import MahalError, listed, warn
from mahalcli.inputs.file import data_suffix
from mahalcli.inputs.formats import DATA_SUFFIXES
from mahalcli.inputs.source import natural_order

HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
IMAGES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff")
# What Spark and Hadoop leave beside their shards.
_MARKER = re.compile(r"_(SUCCESS|(common_)?metadata|(started|committed)_.*)")


def expand(argument: str) -> list[str]:
    """The files that an argument stands for, in natural order."""
    path = Path(argument)
    if argument and path.is_dir():
        return _directory(path)
    if argument == "-" or (argument and path.exists()):
        return [argument]
    # pathlib has no glob for a pattern that may be absolute.
    pattern = os.path.expanduser(argument)  # noqa: PTH111
    typed = set(PurePath(pattern).parts)
    matches = glob.glob(pattern, recursive=True)  # noqa: PTH207
    if files := {m for m in matches if not Path(m).is_dir() and not _is_scaffolding(m, typed)}:
        return sorted(files, key=natural_order)
    cause = "No file matches" if "*" in argument or "?" in argument else "No such file:"
    raise MahalError(f"{cause} {argument}.", "Check the path and the working directory.")


def _is_scaffolding(name: str, typed: set[str]) -> bool:
    """A marker, or a file under a directory such as _temporary that only a wildcard named."""
    *folders, last = PurePath(name).parts
    hidden = (part for part in folders if part[0] == "_" and "=" not in part)
    return bool(_MARKER.fullmatch(last)) or any(part not in typed for part in hidden)


def _directory(path: Path) -> list[str]:
    shards: list[str] = []
    others: list[str] = []
    folders = [path]
    for folder in folders:
        for entry in folder.iterdir():
            if "=" in entry.name and entry.name[0] != "." and entry.is_dir():  # a partition
                folders.append(entry)
            elif not entry.name.startswith((".", "_", "README", "LICENSE")):
                is_data = data_suffix(entry.name) in DATA_SUFFIXES and not entry.is_dir()
                (shards if is_data else others).append(str(entry))
    # Spark names JSON Lines .json. Beside other data, that is rather a description of it.
    if lines := [name for name in others if data_suffix(name) == ".json" and not shards]:
        shards, others = lines, [name for name in others if data_suffix(name) != ".json"]
    if not shards and any(
        data_suffix(file.name) in IMAGES for file in islice(path.rglob("*"), 999)
    ):
        raise MahalError(
            f"{path}: the directory holds images, not features.",
            f"Turn them into features first: mahal embed {path} -o features.parquet",
        )
    if not shards:
        nested = (file.suffix for file in path.glob("*/*") if file.suffix in DATA_SUFFIXES)
        raise MahalError(
            f"{path}: the directory holds no {listed(DATA_SUFFIXES)} files.",
            f"Name the files, or give a quoted glob such as '{path}/**/*{next(nested, '.npy')}'.",
        )
    if (path / "_delta_log").is_dir():
        warn(
            f"{path}: a Delta table keeps files that it has replaced, and they are read too. "
            "Export it as plain Parquet first."
        )
    if others:
        names = sorted(Path(name).name for name in others)
        warn(f"{path}: skipped what is not a data file: {listed(names)}.")
    return sorted(shards, key=natural_order)


def partitions_below(argument: str, name: str) -> list[str]:
    """The keys of the folders that were found under the argument, rather than typed in it."""
    typed = PurePath(argument).parts
    found = (part for part in PurePath(name).parts[:-1] if "=" in part and part not in typed)
    return [unquote(part.partition("=")[0]) for part in found]


def path_columns(name: str) -> dict[str, str]:
    """What the path says of every row in the file: its partitions, as in day=3/, and itself."""
    pairs = (part.split("=", 1) for part in PurePath(name).parts[:-1] if "=" in part)
    values = {unquote(key): "" if value == HIVE_NULL else unquote(value) for key, value in pairs}
    return {"file": name} | values
