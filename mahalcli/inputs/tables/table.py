"""What CSV and Parquet files have in common: columns to choose from, and lists to unpack."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mahalcli.arrays import Array
from mahalcli.errors import MahalError, listed
from mahalcli.inputs.arrays.shapes import check_width, from_one_hot
from mahalcli.inputs.source import Request, Source
from mahalcli.inputs.tables.column_choice import Column, choose, choose_label, feature_names


@dataclass(frozen=True)
class Table:
    name: str
    columns: list[Column]
    read_numbers: Callable[[list[Column], int, int], Iterator[Array]]
    read_values: Callable[[Column, int, int], Iterator[Array]]
    source: Callable[..., Source]  # Source, with what the format knows filled in

    def features(self, request: Request) -> tuple[Source, Source | None]:
        chosen, label = choose(self.name, self.columns, request)
        if len(chosen) > 1 and (lists := [c for c in chosen if c.kind == "list"]):
            raise MahalError(
                f"{self.name}: the list in {listed(lists)} cannot be joined with other columns.",
                "Name one list, or plain columns, with --features-key.",
            )
        # A list column without rows has no width of its own.
        dim = sum(column.width for column in chosen) or request.dim or 0
        check_width(self.name, dim)
        names = feature_names(chosen)
        if request.columns and names and set(names) == set(request.columns):
            by_name = dict(zip(names, chosen, strict=True))
            chosen, names = [by_name[name] for name in request.columns], request.columns
        features = self.source(
            self.name,
            partial(self.read_numbers, chosen),
            dim=dim,
            columns=names,
            epsilon=max(column.epsilon for column in chosen),
        )
        return features, self._values(label) if label else None

    def labels(self, key: str | None) -> Source:
        columns = [column for column in self.columns if not column.named_as_id]
        if key is None and _is_one_hot(columns):
            source = self.source(self.name, partial(_one_hot_labels, self, columns))
            return replace(source, from_text=False)
        return self._values(choose_label(self.name, self.columns, key))

    def id_candidates(self) -> list[str]:
        plain = [c for c in self.columns if c.kind in ("number", "text") and not c.fractional]
        return [column.name or str(column.position) for column in plain]

    def _values(self, column: Column) -> Source:
        hint = "" if column.name else "If the first line is a header, name it with --labels-key."
        return self.source(self.name, partial(self.read_values, column), length_hint=hint)


def _is_one_hot(columns: list[Column]) -> bool:
    samples = [column.sample for column in columns]
    if len(samples) < 2 or {len(sample) for sample in samples} != {len(samples[0])} - {0}:
        return False
    return bool(np.isin(samples, (0, 1)).all() and (np.sum(samples, axis=0) == 1).all())


def _one_hot_labels(table: Table, columns: list[Column], size: int, start: int) -> Iterator[Array]:
    for block in table.read_numbers(columns, size, start):
        yield from_one_hot(table.name, block, start)
        start += len(block)


def to_floats(values: Any) -> Array:
    """A pyarrow array as floats, with NaN for what is null."""
    single = values.type in (pa.float16(), pa.float32())
    floats = pc.cast(values, pa.float32() if single else pa.float64(), safe=False)
    return np.asarray(floats.to_numpy(zero_copy_only=False))


def list_rows(name: str, lists: Any, column: Column, start: int) -> Array:
    """A pyarrow array of lists as (n, width). A null list is a row of NaN."""
    lengths = np.asarray(pc.fill_null(pc.list_value_length(lists), 0))
    if (wrong := np.flatnonzero((lengths != column.width) & (lengths != 0))).size:
        raise MahalError(
            f"{name}: row {start + wrong[0]} has {lengths[wrong[0]]} values in {column}, "
            f"but the first has {column.width}.",
            "Give every row a vector of the same length.",
        )
    values = to_floats(pc.list_flatten(lists))
    rows = np.full((len(lists), column.width), np.nan, values.dtype)
    rows[lengths > 0] = values.reshape(-1, max(column.width, 1))
    return rows
