"""Text files with one label or id per line."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import TextIO

import numpy as np

from mahalcli.arrays import Array
from mahalcli.errors import MahalError
from mahalcli.inputs.paths import File
from mahalcli.inputs.source import LABEL_NAMES, Source


def not_utf8(name: str) -> MahalError:
    return MahalError(
        f"{name}: not UTF-8 text, nor a format that mahal reads.",
        "Save text as UTF-8, or use .npy, .npz, safetensors or Parquet.",
    )


@contextmanager
def open_text(file: File, newline: str | None = None) -> Iterator[TextIO]:
    try:
        with file.path.open(encoding="utf-8-sig", newline=newline) as text:
            yield text
    except UnicodeDecodeError as error:
        raise not_utf8(file.name) from error


def first_cells(file: File) -> list[str]:
    """The first line that is not blank, as if it were a table's header."""
    with open_text(file) as text:
        line = next(filter(None, map(str.strip, text)), "")
    return [cell.strip(' "') for cell in re.split("[,;\t]", line)]


def starts_label_table(file: File, key: str | None) -> bool:
    """A label may hold commas and spaces, but is not a header or a row of numbers."""
    cells = first_cells(file)
    words = " ".join(cells).split()
    numbers = len(words) > 1 and all(re.fullmatch(r"[-+]?[0-9.]+(e[-+][0-9]+)?", w) for w in words)
    return numbers or (len(cells) > 1 and any(c == key or c.lower() in LABEL_NAMES for c in cells))


def label_lines(file: File, key: str | None) -> Source:
    """Blank lines are skipped; a label that is really missing then shows in the count."""
    first, first_recurs, blank_at, gap = None, False, None, None
    with open_text(file) as text:
        for number, line in enumerate(map(str.strip, text), 1):
            if not line:
                blank_at = blank_at or number
                continue
            gap = blank_at
            first_recurs |= line == first
            first = first or line
    header = (
        bool(first) and not first_recurs and (first == key or str(first).lower() in LABEL_NAMES)
    )
    hint = ""
    if gap:
        hint = f"Line {gap} is blank: is its label missing?"
    elif not (header or first_recurs):
        hint = "If the first line is a header, name it with --labels-key."
    return Source(file.name, partial(_labels, file, header), from_text=True, length_hint=hint)


def _labels(file: File, header: bool, size: int, start: int) -> Iterator[Array]:
    with open_text(file) as text:
        yield from _batches(islice(filter(None, map(str.strip, text)), header, None), size)


def id_lines(file: File) -> Source:
    """Every line is an id, exactly as written. It may be blank."""
    return Source(file.name, partial(_ids, file), from_text=True)


def _ids(file: File, size: int, start: int) -> Iterator[Array]:
    with open_text(file) as text:
        yield from _batches((line.removesuffix("\n") for line in text), size)


def _batches(lines: Iterator[str], size: int) -> Iterator[Array]:
    # As objects, since one long line would widen every cell of a NumPy string array.
    while batch := list(islice(lines, size)):
        yield np.array(batch, dtype=object)
