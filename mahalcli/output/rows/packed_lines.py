"""Lines of short cells, joined by NumPy.

Joining Python objects holds the GIL, which stalls the scoring threads: on narrow rows it took
as long as the scoring itself. Here a column is an array of equally wide cells, filled up with
a byte that UTF-8 never uses, and the filling is taken out at the end.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mahalcli.arrays import Array

FILL = 0xFF
LONGEST_NUMBER = 32


def pack_texts(texts: list[bytes]) -> Array:
    width = max(1, *map(len, texts))
    return np.array([text.ljust(width, bytes([FILL])) for text in texts], f"V{width}")


def pack_numbers(listed: bytes) -> Array:
    """The cells of a text such as b"1.5,,-20"."""
    text = np.frombuffer(listed + b"," + bytes(LONGEST_NUMBER), np.uint8)
    ends = np.flatnonzero(text == ord(","))
    starts = np.concatenate([[0], ends[:-1] + 1])
    lengths = ends - starts
    width = max(int(lengths.max()), 1)
    cells: Array = sliding_window_view(text, width).view(f"V{width}")[:, 0][starts]
    # Each window runs on into the following numbers. Row k of `covers` hides all but k bytes.
    covers = np.triu(np.full((width + 1, width), FILL, np.uint8))
    characters = cells.view(np.uint8)
    characters |= covers.take(lengths, axis=0).ravel()
    return cells


def join_packed(before: list[bytes], cells: list[Array], end: bytes) -> Array:
    """Every line is before[0], a cell, before[1], a cell, and so on, then `end`."""
    blanks = [text + bytes(column.itemsize) for text, column in zip(before, cells, strict=True)]
    lines = np.tile(np.frombuffer(b"".join(blanks) + end, np.uint8), (len(cells[0]), 1))
    stop = 0
    for blank, column in zip(blanks, cells, strict=True):
        stop += len(blank)
        lines[:, stop - column.itemsize : stop].view(column.dtype)[:, 0] = column
    characters = lines.ravel()
    joined: Array = characters[characters != FILL]
    return joined
