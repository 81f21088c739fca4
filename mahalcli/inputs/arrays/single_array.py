"""One array without a name: a .npy file, or an array in memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from mahalcli.arrays import Array, blocks
from mahalcli.errors import MahalError, warn
from mahalcli.inputs.arrays.raw_bytes import Layout, StoredArray, native
from mahalcli.inputs.arrays.shapes import as_features, as_labels, as_values, note_bfloat16
from mahalcli.inputs.options import Wanted
from mahalcli.inputs.source import Contents, Role, Source, flag_for


@dataclass(frozen=True)
class SingleArray:
    """A key for features or labels is no error here: it may be meant for another file."""

    array: StoredArray

    def contents(self, wanted: Wanted, is_shard: bool) -> Contents:
        for key, name in wanted.side_keys.items():
            raise MahalError(
                f"{self.array.name}: holds one array, so {flag_for(key)} cannot find '{name}'.",
                "Give ids or texts in a file of their own with --ids.",
            )
        for flag in () if wanted.dim else ("exclude", "categories", "layers"):
            if getattr(wanted, flag):
                raise MahalError(
                    f"{self.array.name}: holds one array, so --{flag} has no names to find.",
                    "Save it as a table with a header, or as named arrays.",
                )
        self._note_idle(Role.FEATURES, wanted.features_key)
        note_bfloat16(self.array)
        return Contents(as_features(self.array, wanted.dim, is_shard))

    def labels(self, key: str | None) -> Source:
        self._note_idle(Role.LABELS, key)
        return as_labels(self.array)

    def _note_idle(self, role: Role, key: str | None) -> None:
        if key is not None:
            warn(f"{self.array.name}: holds one array, so {flag_for(role)} has no effect on it.")

    def ids(self, key: str | None) -> Source:
        return as_values(self.array)

    def keys(self) -> list[str]:
        return []


def in_memory(name: str, values: Any) -> SingleArray:
    if hasattr(values, "tocsr"):
        from mahalcli.inputs.arrays.sparse import sparse_array

        return SingleArray(sparse_array(name, values))
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise MahalError(
            f"{name}: the rows differ in length.", "Make them equally long."
        ) from error
    if array.dtype.hasobject:  # such as a pandas column of strings
        items = array.ravel().tolist()
        if items and all(isinstance(item, list | np.ndarray) for item in items):
            return in_memory(name, np.stack(items))
        missing = "" if any(isinstance(item, str) for item in items) else np.nan
        items = [missing if is_missing(item) else item for item in items]
        array = np.array(items).reshape(array.shape)
    layout = Layout(array.shape, array.dtype)
    return SingleArray(StoredArray(name, (layout,), partial(_slices, array), seekable=True))


def is_missing(value: object) -> bool:
    """Tells None, NaN and pandas' NA. The last has no truth value to test."""
    differs = value is None or value != value
    return differs if isinstance(differs, bool | np.bool_) else differs is value


def _slices(array: Array, width: int, size: int, start: int) -> Iterator[Array]:
    rows = array.reshape(-1, width)[start:]
    return (native(rows[block]) for block in blocks(len(rows), size))
