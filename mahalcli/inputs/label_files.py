"""Pairing shards of features with labels that are in files of their own."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain

from mahalcli.arrays import Array
from mahalcli.errors import MahalError, counted, warn
from mahalcli.inputs.dataset import Dataset, Shard, count_rows, unequal
from mahalcli.inputs.source import Role, Source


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
        own = [replace(source, read=partial(_given, span), rows=len(span)) for span in spans]
        return [paired(shard, part, None) for shard, part in zip(data.shards, own, strict=True)]
    return [paired(part.shards[0], source, part.start + skipped) for part in data.by_shard()]


def _given(values: Array, size: int, start: int) -> Iterator[Array]:
    yield values
