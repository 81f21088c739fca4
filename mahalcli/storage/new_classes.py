"""The archive of new classes that `discover` writes and `update` reads."""

import os
import zipfile
from contextlib import suppress

from mahalcli.arrays import Array
from mahalcli.inputs.file import File
from mahalcli.inputs.location import is_file
from mahalcli.inputs.names import public_name
from mahalcli.storage.archive import write_arrays
from mahalcli.storage.atomic import open_output

# A model of clusters ignores the labels in other files, so this one says what it is.
COMMENT = b"mahal discover"


def save_new_classes(name: str, features: Array, labels: Array) -> None:
    with open_output(name) as output:
        write_arrays(output, {"features": features, "labels": labels}, COMMENT)


def holds_new_classes(path: object) -> bool:
    if not (isinstance(path, str | os.PathLike) and is_file(name := public_name(path))):
        return False
    with suppress(zipfile.BadZipFile), File(name, name).open() as stream:
        return zipfile.ZipFile(stream).comment == COMMENT
    return False
