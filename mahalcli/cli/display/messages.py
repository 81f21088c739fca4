"""Lines of text for people, wrapped between words to their terminal."""

import os
import re
import sys
import textwrap
from collections.abc import Iterable
from contextlib import suppress

from mahalcli.text import visible

FILE_WIDTH = 160
NARROWEST = 60  # below this, the terminal's own wrapping wastes less
UNBROKEN = "Best: ", "Next: "  # commands to copy


def width_of(descriptor: int) -> int:
    if (columns := os.environ.get("COLUMNS", "")).isdigit() and int(columns):
        return int(columns)
    with suppress(OSError):
        return os.get_terminal_size(descriptor).columns or 80
    return FILE_WIDTH


def wrapped(lines: Iterable[str], descriptor: int) -> str:
    """Wraps lines to a terminal's width. In a file or a pipe, each stays whole for grep."""
    shown, width = [], max(width_of(descriptor), NARROWEST)
    for line in map(visible, lines):
        if not os.isatty(descriptor) or len(line) <= width or line.startswith(UNBROKEN):
            shown.append(line)
            continue
        heading = re.match(r"  [a-z][a-z ]{11} (?=\S)|[ -]*", line)  # as in a model's summary
        indent = " " * ((heading and heading.end()) or 2)
        options = {
            "subsequent_indent": indent,
            "break_long_words": False,
            "break_on_hyphens": False,
        }
        shown += textwrap.wrap(line, width, **options)  # type: ignore[arg-type]
    return "".join(f"{line}\n" for line in shown)


def say(*lines: str) -> None:
    """Prints to standard error. It is no error if nobody listens."""
    with suppress(OSError, AttributeError):
        sys.stderr.write(wrapped(lines, 2))
        sys.stderr.flush()
