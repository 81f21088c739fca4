"""Choosing the features, the labels and the side columns among a file's arrays."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from mahalcli.arrays import Array, blocks
from mahalcli.errors import MahalError, counted, listed, warn
from mahalcli.inputs.arrays.raw_bytes import BFLOAT16, Layout, StoredArray, native
from mahalcli.inputs.arrays.shapes import as_features, as_labels, as_values, check_width
from mahalcli.inputs.source import (
    FEATURE_NAMES,
    LABEL_NAMES,
    Contents,
    Key,
    Request,
    Role,
    Source,
    choose_ids,
    flag_for,
)


@dataclass(frozen=True)
class SingleArray:
    """A .npy file or an array in memory. A key is no error: it may be for another file."""

    array: StoredArray

    def contents(self, request: Request) -> Contents:
        for key, name in request.side_keys.items():
            raise MahalError(
                f"{self.array.name}: holds one array, so {flag_for(key)} cannot find '{name}'.",
                "Give ids or texts in a file of their own with --ids.",
            )
        self._note_idle(Role.FEATURES, request.features_key)
        _note_bfloat16(self.array)
        return Contents(as_features(self.array, request.dim, request.is_shard))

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
    array = np.asarray(values)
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
    """None, NaN, or pandas' NA, which has no truth value to test."""
    differs = value is None or value != value
    return differs if isinstance(differs, bool | np.bool_) else differs is value


def _slices(array: Array, width: int, size: int, start: int) -> Iterator[Array]:
    rows = array.reshape(-1, width)[start:]
    return (native(rows[block]) for block in blocks(len(rows), size))


def _note_bfloat16(array: StoredArray) -> None:
    if any(layout.dtype == BFLOAT16 for layout in array.layouts):
        warn(f"{array.name}: holds 2-byte void values; assumed that they are bfloat16.")


def _is(key: str, names: tuple[str, ...]) -> bool:
    return key.rpartition("/")[2].lower() in names  # HDF5 keeps arrays in groups


def _check_length(source: Source, features: Source) -> None:
    if source.rows != features.rows:
        raise MahalError(
            f"{source.name} has {counted(source.rows or 0, 'row')}, but {features.name} has "
            f"{features.rows:,}.",
            "Name arrays with one entry for each row.",
        )


def _joined(parts: list[Source], size: int, start: int) -> Iterator[Array]:
    cursors = [part.cursor(size, start) for part in parts]
    while len((pieces := [cursor.take(size) for cursor in cursors])[0]):
        yield np.hstack(pieces)


@dataclass(frozen=True)
class NamedArrays:
    name: str
    arrays: dict[str, StoredArray]
    typed: bool = False  # whether the format says which arrays are bfloat16

    def contents(self, request: Request) -> Contents:
        keys = self._features_keys(request)
        features = self._features(keys, request)
        rest = [key for key in self.arrays if key not in keys and key != request.ids_key]
        fitting = [key for key in rest if self._shape(key)[:1] == (features.rows,)]
        named = [key for key in fitting if key == request.labels_key or _is(key, LABEL_NAMES)]
        others: dict[Key, Source] = {}
        for role, key in request.side_keys.items():
            others[role] = side = as_values(self.arrays[self._named(key, flag_for(role))])
            _check_length(side, features)
        if request.needs_labels and (rest or request.labels_key):
            others[Role.LABELS] = self._labels(request.labels_key, rest, fitting)
        elif request.likes_labels and len(named) == 1:
            others[Role.LABELS] = as_labels(self.arrays[named[0]])
        return Contents(features, others)

    def labels(self, key: str | None) -> Source:
        return self._labels(key, list(self.arrays), list(self.arrays))

    def ids(self, key: str | None) -> Source:
        if key is None:
            key = choose_ids(self.name, [k for k in self.arrays if not self._is_matrix(k)])
        return as_values(self.arrays[self._named(key, "--ids-key")])

    def keys(self) -> list[str]:
        return list(self.arrays)

    def _features(self, keys: list[str], request: Request) -> Source:
        for key in keys if not self.typed else ():
            _note_bfloat16(self.arrays[key])
        if len(keys) == 1:
            return as_features(self.arrays[keys[0]], request.dim, request.is_shard)
        # Beside others, an array of one value per row is a column.
        parts = [as_features(self.arrays[key], 1) for key in keys]
        for part in parts:
            _check_length(part, parts[0])
        name, dim = f"{self.name}[{','.join(keys)}]", sum(part.dim for part in parts)
        check_width(name, dim)
        epsilon = max(part.epsilon for part in parts)
        return replace(parts[0], name=name, read=partial(_joined, parts), dim=dim, epsilon=epsilon)

    def _features_keys(self, request: Request) -> list[str]:
        if (given := request.features_key) is not None:
            keys = [given] if given in self.arrays else [key.strip() for key in given.split(",")]
            return [self._named(key, "--features-key") for key in dict.fromkeys(keys)]
        keys = [key for key in self.arrays if key != request.labels_key]
        wide = [key for key in keys if self._is_matrix(key)]
        unlabelled = [key for key in wide if not _is(key, LABEL_NAMES)]
        as_model = [key for key in keys if request.dim in self._shape(key)[1:]]
        usual = [key for key in keys if _is(key, FEATURE_NAMES)]
        # savez(file, X, y) with one-hot labels leaves two matrices.
        positional = ["arr_0"] if set(keys) == {"arr_0", "arr_1"} and self._one_hot() else []
        choices = [usual] if usual else [keys, wide, unlabelled, as_model, positional]
        chosen = self._only(choices, "features", "--features-key")
        if not usual and (unread := [k for k in keys if self.arrays[k].problem and k != chosen]):
            warn(f"{self.name}: took '{chosen}' as the features, and cannot read {listed(unread)}.")
        return [chosen]

    def _one_hot(self) -> bool:
        try:
            as_labels(self.arrays["arr_1"]).cursor(64).take(64)
        except MahalError:
            return False
        return True

    def _labels(self, key: str | None, keys: list[str], fitting: list[str]) -> Source:
        if key is not None:
            return as_labels(self.arrays[self._named(key, "--labels-key")])
        # `classes` often lists the class names, so an array with a value per row comes first.
        usual = [key for key in keys if _is(key, LABEL_NAMES)]
        usual = [key for key in usual if key in fitting] or usual
        narrow = [key for key in fitting if not self._is_matrix(key)]
        choices = [usual] if set(usual) & set(fitting) else [keys, narrow, fitting, usual]
        return as_labels(self.arrays[self._only(choices, "labels", "--labels-key")])

    def _shape(self, key: str) -> tuple[int, ...]:
        return self.arrays[key].layouts[0].shape

    def _is_matrix(self, key: str) -> bool:
        return any(length > 1 for length in self._shape(key)[1:])

    def _named(self, key: str, flag: str) -> str:
        key = key if key in self.arrays else key.removeprefix("/")  # as HDF5 tools print it
        if key not in self.arrays:
            raise MahalError(
                f"{self.name}: has no array '{key}'. It holds {self._contents()}.",
                f"Name one of them with {flag}.",
            )
        return key

    def _only(self, choices: list[list[str]], role: str, flag: str) -> str:
        for keys in choices:
            if len(keys) == 1:
                return keys[0]
        raise MahalError(
            f"{self.name}: cannot tell which array holds the {role}: {self._contents()}.",
            f"Name it with {flag}.",
        )

    def _contents(self) -> str:
        return listed((f"{key} {self._shape(key)}" for key in self.arrays), 20) or "no arrays"
