"""Text as blocks of whole lines, for parsers on several threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, takewhile
from typing import Any

import numpy as np

from mahalcli.arrays import Array
from mahalcli.inputs.file import File

BLOCK_BYTES = 2**22
MOST_PARSERS = 16


def line_blocks(file: File, size: int = 0, start: int = 0) -> Iterator[tuple[int, bytes]]:
    """Whole lines from this offset in the text, about `size` bytes at a time, with their offset."""
    offset, pieces = 0, list[bytes]()
    for text in file.text_blocks(size or min(BLOCK_BYTES, 8 * file.size + 64)):
        if offset < start:
            text, offset = text[start - offset :], min(start, offset + len(text))
        # A last CR may be half of a CRLF.
        if end := text.rfind(b"\n") + 1 or text.rfind(b"\r", 0, -1) + 1:
            lines, pieces = b"".join([*pieces, memoryview(text)[:end]]), []
            yield offset, lines
            offset += len(lines)
        pieces.append(text[end:])
    if rest := b"".join(pieces):
        yield offset, rest


def line_number(file: File, offset: int) -> int:
    """Counts the lines up to this offset. Only errors pay for that."""
    before = takewhile(lambda block: block[0] < offset, line_blocks(file))
    return 1 + sum(len((text[: offset - at] + b"x").splitlines()) - 1 for at, text in before)


def line_ends(text: bytes) -> Array:
    """The position after each line break."""
    character = ord("\n" if b"\n" in text else "\r")
    return np.flatnonzero(np.frombuffer(text, np.uint8) == character) + 1


def parsed_ahead(
    parse: Callable[[bytes], Any], blocks: Iterable[tuple[int, bytes]], threads: int
) -> Iterator[tuple[int, bytes, Any]]:
    """Each text with its offset and parse, in order. A block to a thread leaves no core waiting."""
    if threads < 2:
        yield from ((offset, text, parse(text)) for offset, text in blocks)
        return
    pending: deque[tuple[int, bytes, Future[Any]]] = deque()
    threads = min(threads, MOST_PARSERS)
    with ThreadPoolExecutor(threads) as pool:
        for item in chain(blocks, [None] * (threads + 1)):
            if item:
                pending.append((*item, pool.submit(parse, item[1])))
            if pending and (item is None or len(pending) > threads):
                offset, text, future = pending.popleft()
                yield offset, text, future.result()
