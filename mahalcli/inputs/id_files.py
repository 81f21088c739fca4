"""The user's own id or text for each row, from a file or list of its own."""

import os
from itertools import chain
from typing import Any

import numpy as np

from mahalcli.arrays import Array, blocks
from mahalcli.errors import MahalError, counted
from mahalcli.inputs.arrays.single_array import in_memory
from mahalcli.inputs.dataset import Data
from mahalcli.inputs.file import as_file
from mahalcli.inputs.formats import open_ids
from mahalcli.inputs.names import public_name
from mahalcli.inputs.paths import expand
from mahalcli.inputs.source import Cursor, Source, in_one_block

_BLOCK = 8192


def _given(data: Any) -> Source:
    array = np.asarray(data)
    if not array.dtype.hasobject:
        return in_memory("ids", array).ids(None)
    return Source("ids", in_one_block(array.ravel()))  # such as UUIDs or dates


class Ids:
    """Read alongside the rows, in order, so that memory does not grow with them."""

    def __init__(self, data: Data, key: str | None, rows: int | None) -> None:
        if isinstance(data, str | os.PathLike):
            self._name = public_name(data)
            sources = [open_ids(as_file(name), key) for name in expand(os.fspath(data))]
        else:
            self._name = "ids"
            sources = [_given(data)]
        # Blank lines at the end may be ids or not, so any count in this range will do.
        self._fewest = self._most = 0
        for block in chain.from_iterable(source.read(_BLOCK, 0) for source in sources):
            filled = np.flatnonzero([str(value).strip() != "" for value in block.tolist()])
            self._fewest = self._most + int(filled[-1]) + 1 if filled.size else self._fewest
            self._most += len(block)
        self._cursor = Cursor(chain.from_iterable(source.read(_BLOCK, 0) for source in sources))
        self._taken = 0
        if rows is not None:
            self.check_total(rows)

    def take(self, rows: int) -> Array:
        self._taken += rows
        if self._taken > self._most:
            raise self._mismatch(f"over {self._most:,}")
        return self._cursor.take(rows).astype(object)

    def at(self, rows: Array, total: int) -> Array:
        """The ids of a few rows, once all have been seen."""
        self.check_total(total)
        found = np.empty(len(rows), dtype=object)
        for block in blocks(total, _BLOCK):
            inside = (rows >= block.start) & (rows < block.stop)
            found[inside] = self.take(block.stop - block.start)[rows[inside] - block.start]
        return found

    def check_total(self, rows: int) -> None:
        if not self._fewest <= rows <= self._most:
            raise self._mismatch(f"{rows:,}")

    def _mismatch(self, rows: str) -> MahalError:
        return MahalError(
            f"{self._name} has {counted(self._fewest, 'id')}, but there are {rows} rows.",
            "Give one id per line with no header, or name a table's column with --ids-key.",
        )
