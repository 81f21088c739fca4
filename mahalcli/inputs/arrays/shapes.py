"""Which shapes and types of array are features, and which are labels."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from mahalcli.arrays import MAX_CLASSES, MAX_COLUMNS, Array, as_objects
from mahalcli.errors import MahalError, warn
from mahalcli.inputs.arrays.raw_bytes import BFLOAT16, Layout, StoredArray
from mahalcli.inputs.file import COPY_AGAIN
from mahalcli.inputs.source import Source

SWAPPED = "If features and labels are swapped, give FEATURES first, then LABELS."


def as_features(array: StoredArray, model_dim: int | None, is_shard: bool = False) -> Source:
    shapes = [_feature_shape(array, layout, model_dim, is_shard) for layout in array.layouts]
    rows, dim = _total(array, shapes)
    if rows or not is_shard:
        check_width(array.name, dim)
    return Source(
        array.name,
        partial(array.read, dim),
        rows if array.complete else None,
        rows_estimate=rows,
        seekable=array.seekable,
        dim=dim,
        epsilon=max(layout.epsilon for layout in array.layouts),
    )


def check_width(name: str, dim: int) -> None:
    if dim > MAX_COLUMNS:
        raise MahalError(
            f"{name}: {dim:,} columns is over the limit of {MAX_COLUMNS:,}.",
            "Reduce the width by pooling or PCA. If the rows are in columns, transpose the array.",
        )
    if dim == 0:
        raise MahalError(f"{name}: the rows have no columns.", "Export the features again.")


def _feature_shape(
    array: StoredArray, layout: Layout, model_dim: int | None, is_shard: bool
) -> tuple[int, int]:
    name, shape = array.name, layout.shape
    _check_type(array, layout)
    if layout.dtype.kind in "US":
        raise MahalError(f"{name}: holds text, but features are numbers.", SWAPPED)
    if len(shape) == 1:
        if model_dim == 1 or (shape == (0,) and (model_dim or is_shard)):
            return shape[0], model_dim or 0
        if shape == (model_dim,) or len(array.layouts) > 1 or is_shard:
            return 1, shape[0]
        # In a pipe, more vectors may follow. A pipe of labels holds integers.
        if not array.complete and model_dim is None and layout.dtype.kind == "f":
            return 1, shape[0]
    if len(shape) < 2:
        raise MahalError(
            f"{name}: has shape {shape}, but features have shape (rows, {model_dim or 'columns'}).",
            "Give rows from the encoder that the model was fitted on, not labels."
            if model_dim
            else f"{SWAPPED} Save a single feature as x.reshape(-1, 1).",
        )
    if sum(length != 1 for length in shape[1:]) > 1:
        pooling = "x.mean(axis=1)" if len(shape) == 3 else "x.mean(axis=(2, 3))"
        raise MahalError(
            f"{name}: has shape {shape}, which looks like features per token or position.",
            f"Pool them to one vector per row, such as with {pooling}.",
        )
    return shape[0], math.prod(shape[1:])


def _check_type(array: StoredArray, layout: Layout, kinds: str = "biufUS") -> None:
    name, dtype = array.name, layout.dtype
    if array.problem:
        raise array.problem
    if dtype.hasobject:
        raise MahalError(
            f"{name}: an object array, which is a pickle. Loading one can run code, so mahal "
            "does not.",
            "If you trust the file, convert it in Python: x = numpy.load(FILE, allow_pickle=True);"
            " numpy.save('out.npy', numpy.array(x.tolist()))",
        )
    if dtype.kind == "c":
        raise MahalError(
            f"{name}: holds complex values.",
            "Save real ones, such as numpy.hstack([x.real, x.imag]).",
        )
    if dtype != BFLOAT16 and (dtype.kind not in kinds or not dtype.itemsize):
        raise MahalError(
            f"{name}: holds {dtype}, which is not plain numbers or text.",
            "Save a plain array. For records, see numpy.lib.recfunctions.",
        )


def _total(array: StoredArray, shapes: list[tuple[int, int]]) -> tuple[int, int]:
    widths = sorted({width for rows, width in shapes if rows} or {shapes[0][1]})
    if len(widths) > 1:
        raise MahalError(
            f"{array.name}: holds appended arrays of different widths, {widths[0]} and "
            f"{widths[-1]}.",
            "Save features and labels to separate files, or together with numpy.savez.",
        )
    return sum(rows for rows, _ in shapes), widths[0]


def as_labels(array: StoredArray) -> Source:
    rows, width = _total(array, [_label_shape(array, layout) for layout in array.layouts])
    return Source(array.name, partial(_read_labels, array, width), rows, seekable=array.seekable)


def _label_shape(array: StoredArray, layout: Layout) -> tuple[int, int]:
    _check_type(array, layout)
    long_axes = [length for length in layout.shape if length != 1]
    if len(long_axes) <= 1:
        return math.prod(layout.shape), 1
    if len(long_axes) > 2 or not 0 < long_axes[1] <= MAX_CLASSES or layout.dtype.kind in "US":
        raise MahalError(
            f"{array.name}: has shape {layout.shape}, but labels are one per row.", SWAPPED
        )
    return long_axes[0], long_axes[1]


def _read_labels(array: StoredArray, width: int, size: int, start: int) -> Iterator[Array]:
    for block in array.read(width, min(size, 2**20 // width), start):
        name = array.name
        yield _plain(name, block[:, 0]) if width == 1 else from_one_hot(name, block, start)
        start += len(block)


def as_values(array: StoredArray) -> Source:
    """Ids, or a column to keep: any plain value for each row, or a list of them."""
    shapes = []
    for layout in array.layouts:
        _check_type(array, layout, "biufUSMm")
        long_axes = [length for length in layout.shape if length != 1] or [1]
        shapes.append((long_axes[0], max(math.prod(long_axes[1:]), 1)))
    rows, width = _total(array, shapes)
    dtype = array.layouts[0].dtype
    stored_type = dtype.newbyteorder("=") if width == 1 and dtype.kind in "biuf" else None
    read = partial(_read_values, array, width)
    return Source(array.name, read, rows, seekable=array.seekable, stored_type=stored_type)


def _read_values(array: StoredArray, width: int, size: int, start: int) -> Iterator[Array]:
    for block in array.read(width, size, start):
        yield python_values(_plain(array.name, block[:, 0] if width == 1 else block))


def python_values(values: Array) -> Array:
    """Converts an array to the Python objects that every output format takes."""
    if values.dtype.kind in "Mm" and np.datetime_data(values.dtype)[0] == "ns":
        coarser = values.astype(f"{values.dtype.kind}8[us]")
        if not np.array_equal(coarser, values, equal_nan=True):  # Python's times stop there
            return as_objects([None if np.isnat(value) else value for value in values])
        values = coarser
    if values.dtype == np.float32:  # 0.1 rather than 0.10000000149011612
        values = values.astype(str).astype(np.float64)
    return as_objects(values.tolist())


def _plain(name: str, labels: Array) -> Array:
    if labels.dtype.kind == "U" and labels.view(np.uint32).max(initial=0) > 0x10FFFF:
        raise MahalError(f"{name}: the text is damaged.", COPY_AGAIN)
    if labels.dtype.kind != "S":
        return labels
    try:
        return np.strings.decode(labels, "utf-8")
    except UnicodeDecodeError as error:
        raise MahalError(f"{name}: the bytes are not UTF-8.", "Save them as str.") from error


def from_one_hot(name: str, block: Array, start: int) -> Array:
    ones = block == 1
    wrong = np.flatnonzero((ones.sum(axis=1) != 1) | (~ones & (block != 0)).any(axis=1))
    if wrong.size:
        raise MahalError(
            f"{name}: has {block.shape[1]:,} columns, but row {start + wrong[0]} is not one-hot, "
            "so it names no single label.",
            f"{SWAPPED} Turn probabilities into labels with argmax(axis=1).",
        )
    return np.asarray(ones.argmax(axis=1))


def note_bfloat16(array: StoredArray) -> None:
    if any(layout.dtype == BFLOAT16 for layout in array.layouts):
        warn(f"{array.name}: holds 2-byte void values; assumed that they are bfloat16.")
