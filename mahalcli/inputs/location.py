"""Where a file is: a path, or a URL that fsspec opens. The rest of mahal need not know which."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from mahalcli.errors import MahalError
from mahalcli.inputs.names import PublicName, public_name, with_secrets_of, without_secrets

REQUEST_BYTES = 2**20  # the least that is worth a round trip, where more will be read
_URL = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)
_PACKAGES = {"s3": "s3fs", "gs": "gcsfs", "az": "adlfs", "hf": "huggingface_hub"}
_INVALID_NAME = 123  # Windows' error for a name that no file can have, such as a glob
_VERSION_KEYS = "ETag", "etag", "generation", "mtime", "LastModified", "created"

Stamp = tuple[Any, ...]  # a file's size, and then what else changes when the file does


class Denied(MahalError):
    """The store refused access."""


def is_url(name: str) -> bool:
    return bool(_URL.match(name))


def absolute(name: str) -> str:
    """Makes a path absolute, since a worker has another working directory."""
    return name if is_url(name) else str(Path(name).absolute())


def resolved(name: str) -> str:
    """The same for two names of one file, as far as that can be told."""
    return name.rstrip("/") if is_url(name) else os.path.realpath(name)


@contextmanager
def remote(name: str, action: str = "read") -> Iterator[tuple[Any, str]]:
    """The file system and the path in it. Failures, but for a missing file, become messages."""
    name = public_name(name)
    system, path = _file_system(name)
    try:
        yield system, path
    except (MahalError, MemoryError):
        raise
    except Exception as error:  # each store's library has errors of its own
        # Over HTTP, fsspec calls a file missing whatever kept it from the server.
        is_missing = isinstance(error, FileNotFoundError)
        origin = error.__cause__ if is_missing and error.__cause__ else error
        status, cause = getattr(origin, "status", None), _cause(name, origin)
        if isinstance(error, PermissionError) or status in (401, 403) or "Credentials" in cause:
            raise Denied(
                f"Cannot {action} {name}: access was denied ({cause}).",
                "Check the credentials in the environment, and what they permit.",
            ) from None
        if is_missing and name.lower().startswith("http"):
            is_missing = origin is error or status in (404, 410)
        is_invalid = getattr(error, "winerror", None) == _INVALID_NAME
        if (is_missing or is_invalid) and action == "read":
            raise FileNotFoundError(2, "No such file", str(name)) from None
        raise MahalError(
            f"Cannot {action} {name}: {cause}.", "Check the address and the connection."
        ) from None


def _cause(name: str, error: BaseException) -> str:
    """A library may quote any piece of a URL, so beside a secret its own words are left out."""
    if status := getattr(error, "status", None):
        return f"the server answered with status {status}"
    if isinstance(name, PublicName):
        return type(error).__name__
    return without_secrets(f"{type(error).__name__}: {error}").rstrip(".")


def _file_system(name: str) -> tuple[Any, str]:
    scheme = name.partition("://")[0]
    try:
        from fsspec.core import url_to_fs

        found: tuple[Any, str] = url_to_fs(getattr(name, "full", name), use_listings_cache=False)
    except ImportError as error:
        package = _PACKAGES.get(scheme, f"fsspec[{scheme.replace('https', 'http')}]")
        raise MahalError(
            f"{name}: {scheme}:// needs a package that is not installed ({error}).",
            f"In mahal's environment, run: pip install '{package}'",
        ) from None
    except Exception as error:
        raise MahalError(
            f"{name}: cannot open this kind of URL ({_cause(name, error)}).",
            "Give a path, or a URL that fsspec knows, such as s3://bucket/key.",
        ) from None
    return found


def _info(name: str) -> dict[str, Any] | None:
    try:
        with remote(name) as (system, path):
            info = dict(system.info(path))
            # Some tools mark the folder u/ with an empty object named u.
            if info["size"] == 0 and info["type"] == "file" and "http" not in system.protocol:
                inside = (
                    key for key in system.ls(path, detail=False) if key.startswith(f"{path}/")
                )
                info["type"] = "directory" if any(inside) else "file"
            return info
    except FileNotFoundError:
        return None


def stamp(name: str) -> Stamp | None:
    """Gives a file's size and version, or None if there is no such file."""
    if is_url(name):
        info = _info(name)
        if info is None or info["type"] == "directory":
            return None
        return info["size"], *(info.get(key) for key in _VERSION_KEYS)
    try:
        status = os.stat(name)  # noqa: PTH116, for speed
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ino


def is_file(name: str) -> bool:
    return stamp(name) is not None if is_url(name) else Path(name).is_file()


def is_folder(name: str) -> bool:
    if not is_url(name):
        return Path(name).is_dir()
    return (_info(name) or {}).get("type") == "directory"


def exists(name: str) -> bool:
    return _info(name) is not None if is_url(name) else Path(name).exists()


def join(folder: str, *names: str) -> str:
    if not is_url(folder):
        return str(Path(folder, *names))
    return with_secrets_of(folder, "/".join([folder.rstrip("/"), *names]))


def parent(name: str) -> str:
    """The top of a bucket or a disk is its own."""
    if not is_url(name):
        return str(Path(name).parent)
    above = name.rstrip("/").rpartition("/")[0]
    return with_secrets_of(name, above) if is_url(above) and not above.endswith("://") else name


def entries(folder: str) -> dict[str, bool]:
    """The names in a folder, each with whether it is a folder too. Empty if there is none."""
    try:
        if not is_url(folder):
            return {entry.name: entry.is_dir() for entry in list(os.scandir(folder))}
        with remote(folder) as (system, path):
            # Where an object has a folder's name, the folder comes last and wins.
            items = sorted(system.ls(path, detail=True), key=lambda i: i["type"] == "directory")
            listing = {item["name"].rstrip("/"): item for item in items}
    except (FileNotFoundError, NotADirectoryError):
        return {}
    listing.pop(path.rstrip("/"), None)  # consoles mark a folder with an empty object
    return {key.rpartition("/")[2]: item["type"] == "directory" for key, item in listing.items()}


def glob(pattern: str) -> list[str]:
    """The files that match, and no folders."""
    if not is_url(pattern):
        from glob import iglob  # pathlib has none for a pattern that may be absolute

        found = iglob(os.path.expanduser(pattern), recursive=True)  # noqa: PTH111, PTH207
        return [name for name in found if not Path(name).is_dir()]
    with remote(pattern) as (system, path):
        start = pattern.removesuffix(path) if pattern.endswith(path) else ""
        matches = system.glob(path, detail=True).items()
        keys = [key for key, item in matches if item["type"] != "directory" and key[-1] != "/"]
        keys = [key for key in keys if key.count("/.") <= path.count("/.")]  # as a shell does
        folders = {key[:end] for key in keys for end in range(len(key)) if key[end] == "/"}
        names = (
            start + k if start else system.unstrip_protocol(k) for k in keys if k not in folders
        )
        return [with_secrets_of(pattern, name) for name in names]


class _Ranges(io.RawIOBase):
    """A remote file, of which only the bytes that are asked for are fetched."""

    def __init__(self, name: str, size: int) -> None:
        self._name, self._size, self._position = name, size, 0
        self._whole = b""  # from a server that sends all of a file, whatever is asked

    def readinto(self, buffer: Any) -> int:
        start, stop = self._position, min(self._position + len(buffer), self._size)
        if start >= stop:
            return 0
        if not self._whole:
            with remote(self._name) as (system, path):
                data = system.cat_file(path, start=start, end=stop)
            self._whole = data if len(data) > stop - start else b""
        data = self._whole[start:stop] if self._whole else data
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError(22, "Invalid argument")
        self._position = position
        return position

    def seekable(self) -> bool:
        return True

    def readable(self) -> bool:
        return True


def open_bytes(name: str, size: int, buffering: int = -1) -> IO[bytes]:
    if not is_url(name):
        return Path(name).open("rb", buffering)
    ranges: Any = _Ranges(name, size)
    stream: IO[bytes] = ranges
    if buffering:
        return io.BufferedReader(ranges, REQUEST_BYTES if buffering < 0 else buffering)
    return stream


def read_bytes(name: str) -> bytes:
    """All of a small file."""
    if not is_url(name):
        return Path(name).read_bytes()
    with remote(name) as (system, path):
        return bytes(system.cat_file(path))
