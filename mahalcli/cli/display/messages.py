"""Lines for standard error."""

import sys
from contextlib import suppress

from mahalcli.text import visible


def say(*lines: str) -> None:
    """Nobody listening is no reason to fail."""
    with suppress(OSError, AttributeError):
        sys.stderr.write("".join(f"{visible(line)}\n" for line in lines))
        sys.stderr.flush()
