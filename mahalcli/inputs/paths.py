"""From what the user typed to files that can be read: directories, globs and pipes."""

import glob
import os
import re
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from mahalcli.errors import MahalError, listed, warn

DATA_SUFFIXES = (".npy", ".npz", ".safetensors", ".parquet", ".pq", ".csv", ".tsv", ".txt")


@dataclass(frozen=True)
class File:
    name: str  # as the user knows it
    path: Path  # absolute, since a worker has another working directory
    spool: IO[bytes] | None = None  # keeps the temporary copy of a pipe alive


def expand(argument: str) -> list[str]:
    """The files that an argument stands for, in natural order."""
    path = Path(argument)
    if argument and path.is_dir():
        return _directory(path)
    if argument == "-" or (argument and path.exists()):
        return [argument]
    # pathlib has no glob for a pattern that may be absolute.
    matches = glob.glob(os.path.expanduser(argument), recursive=True)  # noqa: PTH111, PTH207
    if files := [match for match in matches if not Path(match).is_dir()]:
        return sorted(files, key=natural_order)
    cause = "No file matches" if "*" in argument or "?" in argument else "No such file:"
    raise MahalError(f"{cause} {argument}.", "Check the path and the working directory.")


def _directory(path: Path) -> list[str]:
    # Spark and Hadoop leave markers such as _SUCCESS beside their shards.
    ignored = ".", "_", "README", "LICENSE"
    entries = [entry for entry in path.iterdir() if not entry.name.startswith(ignored)]
    shards = {e for e in entries if e.suffix.lower() in DATA_SUFFIXES and not e.is_dir()}
    others = sorted(entry.name for entry in entries if entry not in shards)
    if not shards:
        nested = (file.suffix for file in path.glob("*/*") if file.suffix in DATA_SUFFIXES)
        raise MahalError(
            f"{path}: the directory holds no {listed(DATA_SUFFIXES)} files.",
            f"Name the files, or give a quoted glob such as '{path}/**/*{next(nested, '.npy')}'.",
        )
    if others:
        warn(f"{path}: skipped what is not a data file: {listed(others)}.")
    return sorted(map(str, shards), key=natural_order)


def natural_order(name: str) -> tuple[list[int | str], str]:
    """Sorts part-2 before part-10."""
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def is_pipe(name: str) -> bool:
    return name == "-" or not Path(name).is_file()


def display_name(name: str) -> str:
    return "standard input" if name == "-" else name


def open_pipe(name: str) -> IO[bytes]:
    if name != "-":
        return Path(name).open("rb")
    if sys.stdin is None or sys.stdin.isatty():
        raise MahalError("Nothing is piped into standard input.", "Pipe a file in, or name one.")
    return sys.stdin.buffer


def spool(name: str, start: bytes, stream: IO[bytes]) -> File:
    """Copy a pipe to a temporary file, for formats and work that read more than once."""
    try:
        copy = tempfile.NamedTemporaryFile(prefix="mahal-")  # noqa: SIM115
        copy.write(start)
        shutil.copyfileobj(stream, copy, 2**20)
        copy.flush()
    except OSError as error:
        raise MahalError(
            f"{name}: cannot keep a temporary copy: {error.strerror}.",
            "Set TMPDIR to a directory with room, or save the input as a file.",
        ) from error
    return File(name, Path(copy.name), copy)
