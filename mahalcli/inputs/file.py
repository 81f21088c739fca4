"""A file that is being read: the one place where its bytes are opened."""

import codecs
import gzip
import io
import os
import shutil
import sys
import tempfile
import weakref
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from mahalcli.errors import MahalError
from mahalcli.inputs import location

COPY_AGAIN = "Copy or export the file again."
BOM = b"\xef\xbb\xbf"
GZIP_MAGIC = b"\x1f\x8b"
_MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
    "utf-8-sig": (BOM,),
}


class File:
    """Remembers how the file was at first, since all that is known of its layout is from then.

    A file that is `read_at_once`, through one handle, may be replaced meanwhile without harm.
    """

    def __init__(self, name: str, path: str | Path, read_at_once: bool = False) -> None:
        self.name = name  # as the user knows it
        self.path = location.absolute(os.fspath(path))  # or a URL
        if (found := location.stamp(self.path)) is None:
            raise no_such_file(name)
        if found[0] is None:
            raise MahalError(f"{name}: the server does not say how large it is.", "Download it.")
        self.size: int = found[0]
        self.encoding = "utf-8"  # of text without a byte-order mark
        # An open file outlasts its replacement, but each request to a store sees the newest.
        self._stamp = () if read_at_once and not location.is_url(self.path) else found

    def __getstate__(self) -> dict[str, Any]:
        # A worker may see a copy, so there only the size must agree. The client checks the rest.
        return vars(self) | {"_stamp": (self.size,)}

    def check_unchanged(self) -> None:
        if (location.stamp(self.path) or ())[: len(self._stamp)] != self._stamp:
            raise MahalError(
                f"{self.name}: the file changed while it was being read.",
                "Run again when it is complete, or read a copy.",
            )

    @contextmanager
    def reading(self) -> Iterator[str]:
        """Yields the path for a library to open, and checks that the file does not change."""
        self.check_unchanged()
        try:
            yield self.path
        except Exception:
            self.check_unchanged()  # which would be the true cause
            raise
        self.check_unchanged()

    @contextmanager
    def open(self, buffering: int = -1) -> Iterator[IO[bytes]]:
        with self.reading() as path, location.open_bytes(path, self.size, buffering) as stream:
            yield stream

    @contextmanager
    def open_unpacked(self) -> Iterator[IO[bytes]]:
        """Opens a text file as bytes, and unpacks it if it is gzipped."""
        with self.open() as stream:
            is_packed = stream.read(2) == GZIP_MAGIC
            stream.seek(0)
            problem = "the gzip stream is damaged or truncated"
            with reporting_damage(self.name, problem, gzip.BadGzipFile, EOFError, zlib.error):
                yield gzip.GzipFile(fileobj=stream) if is_packed else stream  # type: ignore[misc]

    def _encoding_of(self, stream: IO[bytes]) -> str:
        start = stream.read(4)
        stream.seek(0)
        return next((name for name in _MARKS if start.startswith(_MARKS[name])), self.encoding)

    @contextmanager
    def open_text(self, newline: str | None = None) -> Iterator[IO[str]]:
        with self.open_unpacked() as stream:
            encoding = self._encoding_of(stream)
            try:
                yield io.TextIOWrapper(stream, encoding, newline=newline)
            except UnicodeError as error:
                raise wrong_encoding(self.name, encoding) from error

    def text_blocks(self, size: int) -> Iterator[bytes]:
        """Yields the text as UTF-8, without a byte-order mark. The parser checks its bytes."""
        with self.open_unpacked() as stream:
            if (encoding := self._encoding_of(stream)).startswith("utf-8"):
                stream.read(len(BOM) if encoding == "utf-8-sig" else 0)
                yield from iter(lambda: stream.read(size), b"")
                return
        with self.open_text(newline="") as text:
            yield from iter(lambda: text.read(size).encode(), b"")

    @property
    def suffix(self) -> str:
        return data_suffix(self.path)


def data_suffix(name: str) -> str:
    """Gives the suffix that tells the format, so .csv for x.csv.gz."""
    return os.path.splitext(name.lower().removesuffix(".gz"))[1]  # noqa: PTH122, for speed


@contextmanager
def reporting_damage(name: str, problem: str, *errors: type[Exception]) -> Iterator[None]:
    """Turns these errors of a library into a message that says what is wrong with the file."""
    try:
        yield
    except (MahalError, MemoryError):
        raise
    except errors as error:
        raise MahalError(f"{name}: {problem} ({error}).", COPY_AGAIN) from error


def no_such_file(name: str) -> MahalError:
    return MahalError(f"No such file: {name}.", "Check the path and the working directory.")


def wrong_encoding(name: str, encoding: str = "utf-8") -> MahalError:
    return MahalError(
        f"{name}: not {encoding.upper().removesuffix('-SIG')} text, nor a format that mahal reads.",
        "Name its encoding with --encoding. Excel on Windows writes cp1252.",
    )


def codec_name(encoding: str | None) -> str:
    try:
        return codecs.lookup(io.TextIOWrapper(io.BytesIO(), encoding or "utf-8").encoding).name
    except LookupError:
        raise MahalError(
            f"--encoding {encoding} is unknown.", "Give a name such as cp1252, latin-1 or utf-16."
        ) from None


def is_pipe(name: str) -> bool:
    return name == "-" or not (location.is_url(name) or Path(name).is_file())


def display_name(name: str) -> str:
    return "standard input" if name == "-" else name


def open_pipe(name: str) -> IO[bytes]:
    if name != "-":
        return Path(name).open("rb")
    if sys.stdin is None or sys.stdin.isatty():
        raise MahalError("Nothing is piped into standard input.", "Pipe a file in, or name one.")
    return sys.stdin.buffer


def as_file(name: str, read_at_once: bool = False) -> File:
    if is_pipe(name):
        return spool(display_name(name), b"", open_pipe(name))
    return File(name, name, read_at_once)


@contextmanager
def keeping_a_copy(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise MahalError(
            f"{name}: cannot keep a temporary copy: {error.strerror}.",
            "Set TMPDIR to a directory with room, or save the input as a Parquet or .npy file.",
        ) from error


def spool(name: str, start: bytes, stream: IO[bytes]) -> File:
    """Copy a pipe to a temporary file, which is removed once nothing reads it any more."""
    with keeping_a_copy(name), ExitStack() as on_error:
        # Closed before it is read, since Windows does not open a temporary file twice.
        handle, path = tempfile.mkstemp(prefix="mahal-")
        on_error.callback(_remove, Path(path))
        with os.fdopen(handle, "wb") as copy:
            copy.write(start)
            shutil.copyfileobj(stream, copy, 2**20)
        file = File(name, path)
        weakref.finalize(file, on_error.pop_all().close)
    return file


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
