"""The archive of new classes that `discover` writes and `update` reads."""

import os
import zipfile
from pathlib import Path

from mahalcli.arrays import Array
from mahalcli.storage.atomic import open_output
from mahalcli.storage.model_arrays import write_arrays

# A model of clusters ignores the labels in other files, so this one says what it is.
COMMENT = b"mahal discover"


def save_new_classes(name: str, features: Array, labels: Array) -> None:
    with open_output(name) as output:
        write_arrays(output, {"features": features, "labels": labels}, COMMENT)


def holds_new_classes(path: object) -> bool:
    if not (isinstance(path, str | os.PathLike) and Path(path).is_file()):
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.comment == COMMENT
    except zipfile.BadZipFile:
        return False
