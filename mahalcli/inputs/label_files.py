"""Labels and ids in files of their own: reading their lines, and pairing them with shards."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice

import numpy as np

from mahalcli.arrays import Array
from mahalcli.errors import MahalError, counted, warn
from mahalcli.inputs.dataset import Dataset, Shard, count_rows, unequal
from mahalcli.inputs.file import File
from mahalcli.inputs.source import HEADER_HINT, LABEL_NAMES, Role, Source, in_one_block

TOP_LINES = 4  # among which a header may stand, below a title


def first_cells(file: File) -> list[str]:
    """The first line that is not blank, as if it were a table's header."""
    with file.open_text() as text:
        line = next(filter(None, map(str.strip, text)), "")
    return [cell.strip(' "') for cell in re.split("[,;\t]", line)]


def starts_label_table(file: File, key: str | None) -> bool:
    """A label may hold commas and spaces, but is not a header or a row of numbers."""
    cells = first_cells(file)
    words = " ".join(cells).split()
    numbers = len(words) > 1 and all(re.fullmatch(r"[-+]?[0-9.]+(e[-+][0-9]+)?", w) for w in words)
    return numbers or (len(cells) > 1 and any(c == key or c.lower() in LABEL_NAMES for c in cells))


def label_lines(file: File, key: str | None, header: bool | None) -> Source:
    """Blank lines are skipped; a label that is really missing then shows in the count."""
    top: list[str] = []
    last = ""
    recurring, blank_at, gap, separators = set(), None, None, set(",;")
    with file.open_text() as text:
        for number, line in enumerate(map(str.strip, text), 1):
            if not line:
                blank_at = blank_at or (number if len(top) >= TOP_LINES else None)
                continue
            gap = blank_at
            if line in top:
                recurring.add(line)
            if len(top) < TOP_LINES:
                top.append(line)
            else:
                separators &= {last[-1]}  # that end every line, though perhaps not the last
            last = line
    trailing = "".join(separators & {line[-1] for line in top[-1:]})
    names = (*LABEL_NAMES, key and key.lower())
    headers = [
        index
        for index, line in enumerate(top)
        if line.rstrip(trailing).lower() in names and not recurring & set(top[: index + 1])
    ]
    skipped = 0 if header is False else headers[0] + 1 if headers else int(bool(header))
    hint = ""
    if gap:
        hint = f"Line {gap} is blank: is its label missing?"
    elif header is None and not (skipped or recurring & set(top[:1])):
        hint = HEADER_HINT
    read = partial(_labels, file, skipped, trailing)
    return Source(file.name, read, from_text=True, length_hint=hint)


def _labels(file: File, skipped: int, trailing: str, size: int, start: int) -> Iterator[Array]:
    with file.open_text() as text:
        lines = islice(filter(None, map(str.strip, text)), skipped, None)
        yield from _batches((line.rstrip(trailing) for line in lines) if trailing else lines, size)


def id_lines(file: File) -> Source:
    """Every line is an id, exactly as written. It may be blank."""
    return Source(file.name, partial(_ids, file), from_text=True)


def _ids(file: File, size: int, start: int) -> Iterator[Array]:
    with file.open_text() as text:
        yield from _batches((line.removesuffix("\n") for line in text), size)


def _batches(lines: Iterator[str], size: int) -> Iterator[Array]:
    # As objects, since one long line would widen every cell of a NumPy string array.
    while batch := list(islice(lines, size)):
        yield np.array(batch, dtype=object)


def _has_header(labels: Source, shards: list[Shard]) -> bool:
    """One column of text does not show whether it has a header, but one line too many does."""
    if not (labels.from_text and labels.length_hint):
        return False
    values = chain.from_iterable(labels.read(2**16, 0))
    first = next(values, None)
    recurs = Counter(value == first for value in values)
    # pandas heads a Series that has no name with 0.
    if recurs[True] and not (first == "0" and labels.name.endswith(".csv")):
        return False
    # A pipe cannot be read to count its rows, but its header has them.
    rows = sum(
        count_rows(s.features) if s.table else s.features.rows or s.features.rows_estimate or 0
        for s in shards
    )
    if recurs.total() == rows:
        warn(f"{labels.name}: has one line more than there are rows; took '{first}' as a header.")
    return recurs.total() == rows


def pair_labels(shards: list[Shard], labels: list[Source]) -> list[Shard]:
    def paired(shard: Shard, source: Source, offset: int | None) -> Shard:
        return replace(shard, others=shard.others | {Role.LABELS: source}, labels_offset=offset)

    if len(labels) == len(shards):
        return [
            paired(shard, source, 1 if _has_header(source, [shard]) else None)
            for shard, source in zip(shards, labels, strict=True)
        ]
    if len(labels) > 1:
        raise MahalError(
            f"Found {counted(len(shards), 'feature file')}, but {len(labels):,} label files.",
            "Give one labels file per features file, or one for them all.",
        )
    data = Dataset(tuple(shards)).counted()
    source, skipped = labels[0], int(_has_header(labels[0], list(data.shards)))
    if data.rows != (total := count_rows(source) - skipped):
        raise unequal(data.name, data.rows or 0, source, total)
    if not source.seekable and len(shards) > 8:
        # Each shard would read through all the labels before its own.
        values = source.cursor(2**16, skipped).take(total)
        spans = (values[part.start : part.start + (part.rows or 0)] for part in data.by_shard())
        own = [replace(source, read=in_one_block(span), rows=len(span)) for span in spans]
        return [paired(shard, part, None) for shard, part in zip(data.shards, own, strict=True)]
    return [paired(part.shards[0], source, part.start + skipped) for part in data.by_shard()]
