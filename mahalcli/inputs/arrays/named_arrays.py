"""Choosing the features and the labels among a file's arrays."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from mahalcli.arrays import Array, blocks
from mahalcli.errors import MahalError, listed, warn
from mahalcli.inputs.arrays.raw_bytes import BFLOAT16, Layout, StoredArray, native
from mahalcli.inputs.arrays.shapes import as_features, as_labels
from mahalcli.inputs.source import FEATURE_NAMES, LABEL_NAMES, Request, Source


@dataclass(frozen=True)
class SingleArray:
    """A .npy file or an array in memory. Keys do not apply: they may be for another file."""

    array: StoredArray

    def features(self, request: Request) -> tuple[Source, Source | None]:
        _note_bfloat16(self.array)
        return as_features(self.array, request.dim), None

    def labels(self, key: str | None) -> Source:
        return as_labels(self.array)

    def id_candidates(self) -> list[str]:
        return [self.array.name]


def in_memory(name: str, values: ArrayLike) -> SingleArray:
    array = np.asarray(values)
    if array.dtype.hasobject:  # such as a pandas column of strings
        items = array.ravel().tolist()
        missing = "" if any(isinstance(item, str) for item in items) else np.nan
        items = [missing if item is None or item != item else item for item in items]
        array = np.array(items).reshape(array.shape)
    layout = Layout(array.shape, array.dtype)
    return SingleArray(StoredArray(name, (layout,), partial(_slices, array), seekable=True))


def _slices(array: Array, width: int, size: int, start: int) -> Iterator[Array]:
    rows = array.reshape(-1, width)[start:]
    return (native(rows[block]) for block in blocks(len(rows), size))


def _note_bfloat16(array: StoredArray) -> None:
    if any(layout.dtype == BFLOAT16 for layout in array.layouts):
        warn(f"{array.name}: holds 2-byte void values; assumed that they are bfloat16.")


@dataclass(frozen=True)
class NamedArrays:
    name: str
    arrays: dict[str, StoredArray]
    typed: bool = False  # whether the format says which arrays are bfloat16

    def features(self, request: Request) -> tuple[Source, Source | None]:
        key = self._features_key(request)
        if not self.typed:
            _note_bfloat16(self.arrays[key])
        features = as_features(self.arrays[key], request.dim)
        others = [other for other in self.arrays if other != key]
        fitting = [other for other in others if self._shape(other)[:1] == (features.rows,)]
        if request.needs_labels and (others or request.labels_key):
            return features, self._labels(request.labels_key, others, fitting)
        named = [o for o in fitting if o == request.labels_key or o.lower() in LABEL_NAMES]
        if request.likes_labels and len(named) == 1:
            return features, as_labels(self.arrays[named[0]])
        return features, None

    def labels(self, key: str | None) -> Source:
        return self._labels(key, list(self.arrays), list(self.arrays))

    def id_candidates(self) -> list[str]:
        return [key for key in self.arrays if not self._is_matrix(key)]

    def _features_key(self, request: Request) -> str:
        if request.features_key is not None:
            return self._named(request.features_key, "--features-key")
        keys = [key for key in self.arrays if key != request.labels_key]
        wide = [key for key in keys if self._is_matrix(key)]
        unlabelled = [key for key in wide if key.lower() not in LABEL_NAMES]
        as_model = [key for key in keys if request.dim in self._shape(key)[1:]]
        usual = [key for key in keys if key.lower() in FEATURE_NAMES]
        # savez(file, X, y) with one-hot labels leaves two matrices.
        positional = ["arr_0"] if set(keys) == {"arr_0", "arr_1"} and self._one_hot() else []
        choices = [usual] if usual else [keys, wide, unlabelled, as_model, positional]
        return self._only(choices, "features", "--features-key")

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
        usual = [key for key in keys if key.lower() in LABEL_NAMES]
        usual = [key for key in usual if key in fitting] or usual
        narrow = [key for key in fitting if not self._is_matrix(key)]
        choices = [usual] if set(usual) & set(fitting) else [keys, narrow, fitting, usual]
        return as_labels(self.arrays[self._only(choices, "labels", "--labels-key")])

    def _shape(self, key: str) -> tuple[int, ...]:
        return self.arrays[key].layouts[0].shape

    def _is_matrix(self, key: str) -> bool:
        return any(length > 1 for length in self._shape(key)[1:])

    def _named(self, key: str, flag: str) -> str:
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
