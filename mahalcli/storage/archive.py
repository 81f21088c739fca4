"""The archives of models and of new classes, which are written and read without pickles."""

import os
import zipfile
from contextlib import suppress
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
from mahalcli.inputs.location import is_file
from mahalcli.inputs.names import public_name
from mahalcli.model.saved import FORMAT_VERSION, Arrays, Saved
from mahalcli.storage.atomic import open_output

NOT_A_MODEL = "Make a model with `mahal fit`, and give features as arguments, not with -m."
# A model of clusters ignores the labels in other files, so this one says what it is.
COMMENT = b"mahal discover"


def write_arrays(output: Any, arrays: Arrays, comment: bytes = b"") -> None:
    # Not numpy.savez: in NumPy 2.0 it leaves the archive open on an error, which adds a traceback.
    with ZipFile(output, "w") as archive:
        archive.comment = comment
        for key, value in arrays.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(value), allow_pickle=False)


def read_arrays(file: File) -> Saved:
    if not first_bytes(file).startswith(npz.MAGICS):
        raise MahalError(f"{file.name}: not a model, which is an .npz archive.", NOT_A_MODEL)
    saved = Saved(file.name, {})
    with npz.open_archive(file) as archive:
        keys = npz.array_names(archive)
        if "format_version" in keys:
            saved.values["format_version"] = _read(file, archive, "format_version")
            _check_version(file.name, saved.scalar("format_version", "iu"))
        elif "whitening" in keys:  # read as a bare model, it would forget its settings
            raise saved.damaged("'format_version' is missing")
        elif npz.is_model(keys):
            keys = [key for key in keys if key in ("means", "precision", "classes")]
        else:
            raise MahalError(
                f"{file.name}: not a model: it needs 'means' and 'precision', but holds "
                f"{listed(keys) or 'no arrays'}.",
                NOT_A_MODEL,
            )
        for key in sorted(keys, key=lambda key: key != "means"):
            saved.values[key] = _read(file, archive, key)
    # A damaged zip index can hide arrays without failing any checksum.
    for key in saved.get("contents", "U", (None,)).tolist() if "contents" in saved else ():
        if key not in keys:
            raise saved.damaged(f"'{key}' is missing")
    return saved


def _read(file: File, archive: Any, key: str) -> Array:
    with npz.open_member(file, archive, key) as (reader, layout):
        if layout.dtype.hasobject:
            raise MahalError(
                f"{reader.name}: an object array, which is a pickle, and is never loaded.",
                "Save it again as numbers or strings.",
            )
        if key in ("means", "precision") and len(layout.shape) == 2 and all(layout.shape):
            check_width(reader.name, layout.shape[1])
            check_class_limit(reader.name, layout.shape[0])
        return reader.array(layout)


def _check_version(name: str, version: int) -> None:
    if version > FORMAT_VERSION:
        raise MahalError(
            f"{name}: has format version {version}, but this mahal reads up to {FORMAT_VERSION}.",
            "Upgrade mahal to open it.",
        )


def save_new_classes(name: str, features: Array, labels: Array) -> None:
    with open_output(name) as output:
        write_arrays(output, {"features": features, "labels": labels}, COMMENT)


def holds_new_classes(path: object) -> bool:
    if not (isinstance(path, str | os.PathLike) and is_file(name := public_name(path))):
        return False
    with suppress(zipfile.BadZipFile), File(name, name).open() as stream:
        return zipfile.ZipFile(stream).comment == COMMENT
    return False
