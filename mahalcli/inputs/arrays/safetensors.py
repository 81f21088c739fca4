"""The safetensors format: a length, a JSON index, then raw arrays.

The safetensors library cannot give bfloat16 to NumPy, and the raw reader is here already.
"""

import json
from dataclasses import replace

import numpy as np

from mahalcli.errors import MahalError
from mahalcli.inputs.arrays.named_arrays import NamedArrays
from mahalcli.inputs.arrays.npy import array_in_file
from mahalcli.inputs.arrays.raw_bytes import BFLOAT16, UNSUPPORTED, Layout, StoredArray, truncated
from mahalcli.inputs.file import File, reporting_damage
from mahalcli.inputs.options import ReadOptions
from mahalcli.inputs.source import ArrayFile

LONGEST_INDEX = 100_000_000  # the format's own limit

_DTYPES = {"BOOL": np.dtype(bool), "BF16": BFLOAT16, "C64": np.dtype("<c8")} | {
    f"{kind.upper()}{8 * size}": np.dtype(f"<{kind}{size}")
    for kind, sizes in (("f", (2, 4, 8)), ("i", (1, 2, 4, 8)), ("u", (1, 2, 4, 8)))
    for size in sizes
}


def is_safetensors(start: bytes) -> bool:
    return start[8:9] == b"{" and start[4:8] == bytes(4)


def open_file(file: File, how: ReadOptions, previous: object) -> ArrayFile:
    size = file.size
    with file.open() as stream:
        origin = 8 + int.from_bytes(stream.read(8), "little")
        if origin > size:
            raise truncated(file.name, origin, size)
        index = stream.read(min(origin - 8, LONGEST_INDEX))
    errors = ValueError, KeyError, TypeError, AttributeError, OverflowError
    with reporting_damage(file.name, "the safetensors index is damaged", *errors):
        entries = {k: v for k, v in json.loads(index).items() if k != "__metadata__"}
        arrays = {key: _array(file, key, entry, origin, size) for key, entry in entries.items()}
    return NamedArrays(file.name, arrays, typed=True)


def _array(file: File, key: str, entry: dict[str, str], origin: int, size: int) -> StoredArray:
    name = f"{file.name}[{key}]"
    layout = Layout(tuple(map(int, entry["shape"])), _DTYPES.get(entry["dtype"], UNSUPPORTED))
    if layout.dtype == UNSUPPORTED:
        cause = f"{name}: type {entry['dtype']} is not supported."
        array = array_in_file(name, file, [(origin, layout)])
        return replace(array, problem=MahalError(cause, "Save it as float32."))
    begin, end = map(int, entry["data_offsets"])
    if min(begin, *layout.shape, 0) < 0 or end - begin != layout.nbytes:
        raise ValueError("the offsets do not match the shape")
    if origin + end > size:
        raise truncated(file.name, origin + end, size)
    return array_in_file(name, file, [(origin + begin, layout)])
