"""The arrays of a model file, each checked as a part of the model takes it out."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from mahalcli.arrays import Array
from mahalcli.errors import MahalError

FORMAT_VERSION = 5
REFIT = "Copy the model again, or make a new one with `mahal fit`."

Arrays = dict[str, Any]  # to be saved. What is None is left out


class Saved:
    def __init__(self, name: str, values: dict[str, Array]) -> None:
        self.name, self.values = name, values

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def damaged(self, problem: str) -> MahalError:
        return MahalError(f"{self.name}: the model is damaged: {problem}.", REFIT)

    def get(
        self,
        key: str,
        kinds: str,
        shape: tuple[int | None, ...],
        finite: bool = True,
        has_gaps: bool = False,
    ) -> Array:
        """Gives a checked array. None in `shape` is any length, and `has_gaps` allows NaN."""
        if key not in self.values:
            raise self.damaged(f"'{key}' is missing")
        value = self.values[key]
        fits = value.ndim == len(shape) and all(
            wanted in (None, length) for wanted, length in zip(shape, value.shape, strict=True)
        )
        if value.dtype.kind not in kinds or not fits:
            raise self.damaged(f"'{key}' is {value.dtype} of shape {value.shape}")
        is_checked = value.dtype.kind == "f" and not has_gaps
        if is_checked and not (np.isfinite(value) if finite else value == value).all():
            raise self.damaged(f"'{key}' holds NaN or infinity")
        return value

    def optional(self, key: str, kinds: str, shape: tuple[int | None, ...]) -> Array | None:
        return self.get(key, kinds, shape) if key in self else None

    def scalar(self, key: str, kinds: str) -> Any:
        return self.get(key, kinds, ()).item()

    def class_indices(self, key: str, length: int | None = None) -> Array:
        indices = self.get(key, "i", (length,))
        if not ((indices >= 0) & (indices < len(self.values["means"]))).all():
            raise self.damaged("a row's class is out of range")
        return indices.astype(np.intp)

    @contextmanager
    def parsing(self, key: str) -> Iterator[Any]:
        """The value of an array of JSON, for a block that fails if it is not as it should be."""
        text = self.scalar(key, "U")
        try:
            yield json.loads(text)
        except MahalError:
            raise
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            raise self.damaged(f"'{key}' cannot be read ({error})") from error
