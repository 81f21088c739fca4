"""The archive under a model file: written without pickles, and checked as it is read."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from zipfile import ZipFile

import numpy as np

from mahalcli.arrays import Array
from mahalcli.errors import MahalError, listed
from mahalcli.inputs.arrays import npz
from mahalcli.inputs.arrays.shapes import check_width
from mahalcli.inputs.file import File
from mahalcli.inputs.formats import first_bytes
from mahalcli.inputs.labels import check_class_limit
from mahalcli.model.detector import FORMAT_VERSION

REFIT = "Copy the model again, or make a new one with `mahal fit`."


def write_arrays(output: Any, arrays: dict[str, Any], comment: bytes = b"") -> None:
    # Not numpy.savez: in NumPy 2.0 it leaves the archive open on an error, which adds a traceback.
    with ZipFile(output, "w") as archive:
        archive.comment = comment
        for key, value in arrays.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(value), allow_pickle=False)


class ModelArrays:
    """A model file's arrays, each checked as it is taken out."""

    def __init__(self, file: File) -> None:
        self.name = file.name
        self.values: dict[str, Array] = {}
        not_a_model = "Make a model with `mahal fit`, and give features as arguments, not with -m."
        if not first_bytes(file).startswith(npz.MAGICS):
            raise MahalError(f"{file.name}: not a model, which is an .npz archive.", not_a_model)
        with npz.open_archive(file) as archive:
            keys = npz.array_names(archive)
            if "format_version" in keys:
                self._read(file, archive, "format_version")
                self._check_version()
            elif "whitening" in keys:  # read as a bare model, it would forget its settings
                raise self.damaged("'format_version' is missing")
            elif npz.is_model(keys):
                keys = [key for key in keys if key in ("means", "precision", "classes")]
            else:
                raise MahalError(
                    f"{file.name}: not a model: it needs 'means' and 'precision', but holds "
                    f"{listed(keys) or 'no arrays'}.",
                    not_a_model,
                )
            for key in sorted(keys, key=lambda key: key != "means"):
                self._read(file, archive, key)
            if "contents" in self.values:
                self._check_contents(keys)

    def _read(self, file: File, archive: Any, key: str) -> None:
        with npz.open_member(file, archive, key) as (reader, layout):
            if layout.dtype.hasobject:
                raise MahalError(
                    f"{reader.name}: an object array, which is a pickle, and is never loaded.",
                    "Save it again as numbers or strings.",
                )
            if key in ("means", "precision") and len(layout.shape) == 2 and all(layout.shape):
                check_width(reader.name, layout.shape[1])
                check_class_limit(reader.name, layout.shape[0])
            self.values[key] = reader.array(layout)

    def _check_version(self) -> None:
        version = self.get("format_version", "iu", ()).item()
        if version > FORMAT_VERSION:
            raise MahalError(
                f"{self.name}: has format version {version}, but this mahal reads up to "
                f"{FORMAT_VERSION}.",
                "Upgrade mahal to open it.",
            )

    def _check_contents(self, keys: list[str]) -> None:
        """A damaged zip index can hide arrays without failing any checksum."""
        for key in self.get("contents", "U", (None,)).tolist():
            if key not in keys:
                raise self.damaged(f"'{key}' is missing")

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
        """None in `shape` allows any length. `has_gaps` allows NaN as well as infinity."""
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

    def classes(self, indices: Array, classes: int) -> Array:
        if not ((indices >= 0) & (indices < classes)).all():
            raise self.damaged("a row's class is out of range")
        return indices.astype(np.intp)

    @contextmanager
    def parsing(self, key: str) -> Iterator[str]:
        """The text of an array, for a block that fails if it is not as it should be."""
        text = self.scalar(key, "U")
        try:
            yield text
        except (ValueError, TypeError, LookupError) as error:
            raise self.damaged(f"'{key}' cannot be read ({error})") from error

    def scalar(self, key: str, kinds: str) -> Any:
        return self.get(key, kinds, ()).item()
