"""Writing a file so that its name holds either the old contents or all of the new."""

import errno
import io
import os
import re
import stat
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from mahalcli.errors import MahalError, is_closed_pipe
from mahalcli.inputs.location import Denied, is_url, remote, stamp

STANDARD_OUTPUT = "-"
WINDOWS_PAUSES = 0.05, 0.15, 0.3, 0.5, 1.0  # seconds
_BINARY = getattr(os, "O_BINARY", 0)  # or Windows would rewrite line ends
_DESCRIPTORS = {STANDARD_OUTPUT: 1, "/dev/stdout": 1, "/dev/stderr": 2}


def _cannot_write(name: str, error: OSError) -> MahalError:
    remedy = "Give a file in a directory that exists and that you may write to."
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        remedy = "The disk or quota is full: free some space, or write elsewhere."
    elif os.name == "nt" and error.errno == errno.EACCES:
        remedy += " Close it in other programs."
    where = "to standard output" if name == STANDARD_OUTPUT else name
    return MahalError(f"Cannot write {where}: {error.strerror}.", remedy)


class Guard:
    """Made before a file is read, it lets only what came of that reading replace the file.

    Two commands that each change a model would otherwise both succeed, and one's work be lost.
    """

    def __init__(self, name: str) -> None:
        self._name, self._stamp = name, stamp(name)

    def check_unchanged(self) -> None:
        if stamp(self._name) != self._stamp:
            raise self._changed()

    def _changed(self) -> MahalError:
        return MahalError(
            f"{self._name}: another command changed it meanwhile, so nothing was saved.",
            "Run this one again.",
        )

    def put_on_s3(self, system: Any, path: str, copy: Path) -> None:
        """The store itself refuses the upload unless it still holds what was read."""
        bucket, key, _ = system.split_path(path)
        condition = {"IfMatch": self._stamp[1]} if self._stamp else {"IfNoneMatch": "*"}
        try:
            with copy.open("rb") as body:
                system.call_s3("put_object", Bucket=bucket, Key=key, Body=body, **condition)
        except OSError as error:
            answer = getattr(error.__cause__, "response", {}).get("ResponseMetadata", {})
            if answer.get("HTTPStatusCode") in (404, 409, 412):
                raise self._changed() from None
            raise

    @contextmanager
    def replacing(self, target: Path) -> Iterator[None]:
        lock = target.with_name(f".{target.name[:40]}.lock")
        try:
            lock.touch(exist_ok=False)
        except FileExistsError as error:
            raise MahalError(
                f"{self._name}: another command is replacing it, so nothing was saved.",
                f"Run this one again. If no other is running, remove {lock}.",
            ) from error
        try:
            self.check_unchanged()
            yield
        finally:
            lock.unlink(missing_ok=True)


class Output(io.RawIOBase):
    """An unbuffered stream that writes everything it is given, or says which file failed."""

    def __init__(self, name: str, descriptor: int, can_seek: bool) -> None:
        self._name = name
        self._descriptor = descriptor
        self._can_seek = can_seek
        self._position = 0

    def write(self, data: Any) -> int:
        view = memoryview(data)
        size = view.nbytes
        if os.name == "nt" and self._name == STANDARD_OUTPUT and self.isatty():
            sys.stdout.buffer.write(data)  # a console takes UTF-16, which this converts to
            sys.stdout.buffer.flush()
            return size
        try:
            view = view.cast("B") if size else view[:0]
            while view.nbytes:
                view = view[os.write(self._descriptor, view) :]
        except OSError as error:
            if is_closed_pipe(error):
                raise BrokenPipeError from error
            raise _cannot_write(self._name, error) from error
        self._position += size
        return size

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if not self._can_seek:
            raise io.UnsupportedOperation("seek")
        self._position = os.lseek(self._descriptor, offset, whence)
        return self._position

    def seekable(self) -> bool:
        return self._can_seek

    def writable(self) -> bool:
        return True

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)

    def check_binary(self, form: str) -> None:
        if self.isatty():
            raise MahalError(f"{form} is binary, and would garble the terminal.", "Pass -o FILE.")


def _descriptor(name: str) -> int | None:
    """Finds the descriptor of a name such as /dev/stdout, whose file the shell must keep."""
    numbered = re.fullmatch(r"/(?:dev|proc/self)/fd/([0-9]+)", name)
    return int(numbered[1]) if numbered else _DESCRIPTORS.get(name)


def is_stream(name: str) -> bool:
    """A device or pipe, which is written to directly."""
    path = Path(name)
    return _descriptor(name) is not None or (
        not is_url(name) and path.exists() and not (path.is_file() or path.is_dir())
    )


def _create_beside(name: str) -> tuple[Path, Path, int]:
    """The real target, and a new hidden file next to it, with its descriptor."""
    target = Path(os.path.realpath(name))  # a symbolic link stays a link
    if target.is_dir() or name.endswith(("/", os.sep)):
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
    if target.exists() and not os.access(target, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    temporary = target.with_name(f".{target.name[:40]}.{os.urandom(6).hex()}.tmp")
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | _BINARY
    return target, temporary, os.open(temporary, flags, 0o666)  # not mkstemp's private 0o600


def _replace(temporary: Path, target: Path) -> None:
    """Windows refuses while the target is open, which for a reader or a virus scanner is brief."""
    for pause in WINDOWS_PAUSES if os.name == "nt" else ():
        with suppress(PermissionError):
            temporary.replace(target)
            return
        time.sleep(pause)
    temporary.replace(target)


@contextmanager
def _reporting(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _cannot_write(name, error) from error


@contextmanager
def _upload(name: str, guard: Guard | None) -> Iterator[Output]:
    """Collects the output in a temporary file, and uploads it only when it is complete."""
    with tempfile.TemporaryDirectory(prefix="mahal-") as folder:
        copy = Path(folder, f"output{Path(name).suffix}")  # which gives it its content type
        with copy.open("wb") as file:
            yield Output(f"a temporary copy of {name}", file.fileno(), can_seek=True)
        if guard:
            guard.check_unchanged()
        with remote(name, "write") as (system, path):
            if guard and "s3" in system.protocol:
                guard.put_on_s3(system, path, copy)
                return
            if system.async_impl:  # as object stores are, where an upload appears only when whole
                system.put_file(str(copy), path)
                return
            system.makedirs(path.rpartition("/")[0], exist_ok=True)
            system.put_file(str(copy), hidden := f"{path}.{os.urandom(6).hex()}.tmp")
            system.mv(hidden, path)


@contextmanager
def open_output(name: str, durable: bool = False, guard: Guard | None = None) -> Iterator[Output]:
    """Opens a file that appears only when whole. If `durable`, it also survives a power cut."""
    if is_url(name):
        with _upload(name, guard) as output:
            yield output
        return
    with _reporting(name):
        streaming = is_stream(name)
        if streaming:
            known = _descriptor(name)
            descriptor = os.open(name, os.O_WRONLY | _BINARY) if known is None else os.dup(known)
        else:
            target, temporary, descriptor = _create_beside(name)
    try:
        try:
            yield Output(name, descriptor, can_seek=not streaming)
            if durable and not streaming:
                with _reporting(name):
                    os.fsync(descriptor)
        finally:
            with _reporting(name):
                os.close(descriptor)
        if not streaming:
            with _reporting(name):
                with suppress(OSError):  # there is no earlier file, or the mount has no modes
                    temporary.chmod(stat.S_IMODE(target.stat().st_mode))
                with guard.replacing(target) if guard else nullcontext():
                    _replace(temporary, target)
    finally:
        if not streaming:
            temporary.unlink(missing_ok=True)


def append_text(name: str, text: str) -> None:
    with _reporting(name), Path(name).open("ab") as file:
        file.write(text.encode(errors="backslashreplace"))


def write_text(name: str, text: str) -> None:
    with suppress(BrokenPipeError), open_output(name) as output:
        output.write(text.encode(errors="backslashreplace"))


def check_output(name: str, inputs: Iterable[str]) -> None:
    """Find out before the work starts that its result could not, or must not, be written."""
    if is_url(name):
        with suppress(Denied):  # credentials may permit writing alone
            stamp(name)  # which fails on an unknown scheme, or a store that is out of reach
        if name.endswith("/"):
            raise _cannot_write(name, OSError(errno.EISDIR, os.strerror(errno.EISDIR)))
    else:
        with _reporting(name):
            if is_stream(name):
                return
            _, temporary, descriptor = _create_beside(name)
        os.close(descriptor)
        temporary.unlink()
    if any(_is_same(name, path) for path in inputs):
        raise MahalError(
            f"{name} is one of this command's inputs, and would be overwritten.",
            "Write to another path.",
        )


def _is_same(name: str, path: str) -> bool:
    name, path = name.removeprefix("file://"), path.removeprefix("file://")
    with suppress(OSError):
        return os.path.samestat(
            os.fstat(0) if path == "-" else Path(path).stat(), Path(name).stat()
        )
    return is_url(name) and name == path
