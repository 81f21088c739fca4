"""Text as blocks of whole lines, for parsers on several threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain

from mahalcli.arrays import blocks
from mahalcli.inputs.file import BOM, File
from mahalcli.inputs.source import Block

BLOCK_BYTES = 2**22
MOST_PARSERS = 16


def line_blocks(file: File, size: int = BLOCK_BYTES, start: int = 0) -> Iterator[tuple[int, bytes]]:
    """Whole lines, about `size` bytes at a time, with their offset. Without a byte-order mark."""
    with file.open_unpacked() as stream:
        start = start or len(BOM) * (stream.read(len(BOM)) == BOM)
        stream.seek(start)
        while text := stream.read(size):
            if b"\n" in text or b"\r" not in text:
                text += stream.readline()
            else:  # lines that end in CR alone
                text += b"".join(iter(lambda: stream.read(1).strip(b"\r"), b"")) + b"\r"
            yield start, text
            start += len(text)


def line_number(file: File, offset: int) -> int:
    """Of the line at this offset. Only errors pay for counting."""
    with file.open_unpacked() as stream:
        sizes = (block.stop - block.start for block in blocks(offset, 2**22))
        return 1 + sum(stream.read(size).count(b"\n") for size in sizes)


def parsed_ahead(
    parse: Callable[[bytes], Block | None], blocks: Iterable[tuple[int, bytes]], threads: int
) -> Iterator[tuple[int, bytes, Block | None]]:
    """Each text with its offset and parse, in order. A block to a thread leaves no core waiting."""
    if threads < 2:
        yield from ((offset, text, parse(text)) for offset, text in blocks)
        return
    pending: deque[tuple[int, bytes, Future[Block | None]]] = deque()
    threads = min(threads, MOST_PARSERS)
    with ThreadPoolExecutor(threads) as pool:
        for item in chain(blocks, [None] * (threads + 1)):
            if item:
                pending.append((*item, pool.submit(parse, item[1])))
            if pending and (item is None or len(pending) > threads):
                offset, text, future = pending.popleft()
                yield offset, text, future.result()
