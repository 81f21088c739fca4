"""The texts of a table or of a file of lines, or the images of a folder, a batch at a time."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from mahalcli.arrays import Array, as_objects, blocks
from mahalcli.embedding.images import read_image
from mahalcli.errors import MahalError, listed, warn
from mahalcli.inputs import location
from mahalcli.inputs.file import File, as_file, data_suffix
from mahalcli.inputs.formats import open_features, open_texts
from mahalcli.inputs.paths import IMAGES, expand, holds_images
from mahalcli.inputs.source import TEXT_NAMES, Request, Source, natural_order
from mahalcli.inputs.tables.column import Column
from mahalcli.inputs.tables.lookup import check_unique, require_column, with_names
from mahalcli.inputs.tables.table import Table
from mahalcli.text import as_text

TEXT_ROWS = 1024  # sorted by length together, so that little of a batch is padding
IMAGE_ROWS = 32

SPLIT = re.compile(
    r"(train|test|val|valid|validation|dev|eval)(ing)?([-_ ]?(set|data|images))?|images|imgs|data",
    re.I,
)

Batch = dict[str, Array]  # the columns that are carried along


class RawInput(NamedTuple):
    kind: str  # "text" or "image"
    key: str  # the column with each text, or with each image's path
    types: dict[str, Any]  # of every column, or None where the values must tell
    batches: Callable[[], Iterator[Batch]]
    rows: int  # an estimate
    files: list[str]


def loaded(kind: str, value: Any) -> Any:
    """What the encoder takes, or None for an empty text or an unreadable image."""
    if kind == "image":
        return read_image(value)
    return as_text(value).encode(errors="replace").decode().strip() or None


def open_raw(argument: str, request: Request) -> RawInput:
    """All the files of an argument as one."""
    if images := None if request.text else open_images(argument):
        return images
    names = [argument] if request.query else expand(argument)
    first, *others = parts = [
        texts_in(name, open_table(name, request)[0], request) for name in names
    ]
    for other in others:
        if set(other.types) != set(first.types):
            raise MahalError(
                f"{other.files[0]} has the columns {listed(other.types)}, but {first.files[0]} has "
                f"{listed(first.types)}.",
                "Embed them in separate runs.",
            )
    return first._replace(
        batches=lambda: (batch for part in parts for batch in part.batches()),
        rows=sum(part.rows for part in parts),
        files=names,
    )


def open_table(name: str, request: Request) -> tuple[Any, File | None]:
    """Or else the lines of a file, or its arrays. Also the file, since a pipe is read once."""
    # These names tell a header from a first row, where all the cells are words.
    known = request.encoder.column if request.encoder else None
    names = (*TEXT_NAMES, request.text or known or "")
    wish = request._replace(columns=names, auto=True, schema=None)
    if request.query:
        return open_features(name, wish, False, None)
    return open_texts(file := as_file(name), wish, is_table=request.text is not None), file


def texts_in(name: str, table: Any, request: Request) -> RawInput:
    if isinstance(table, Source):
        key = request.text or "text"
        return RawInput("text", key, {key: None}, partial(_lines, table, key), 0, [name])
    if not isinstance(table, Table):
        raise MahalError(
            f"{name} holds no texts.", "Give a table, a file of lines, or a folder of images."
        )
    columns = [column for column in table.columns if len(column.path) < 2]
    if request.header is None and all(column.name is None for column in columns):
        raise MahalError(
            f"{name}: the first row could be a header or data.", "Pass --header or --no-header."
        )
    check_unique(name, columns)
    chosen = _text_column(name, table.columns, request.text)
    by_key = {column.key: column for column in [*columns, chosen]}
    types = {key: table.stored_type(column) for key, column in by_key.items()}
    source = table.source(name, None)
    rows = source.rows or source.rows_estimate or 0
    return RawInput("text", chosen.key, types, partial(_batches, table, by_key), rows, [name])


def _lines(source: Source, key: str) -> Iterator[Batch]:
    return ({key: block} for block in source.read(TEXT_ROWS, 0))


def _text_column(name: str, columns: list[Column], key: str | None) -> Column:
    if key is not None:
        if (column := require_column(name, columns, key, "--text")).kind in ("list", "nested"):
            raise MahalError(f"{name}: {column} holds no plain text.", "Give --text another.")
        return column
    texts = [column for column in columns if column.kind == "text"]
    named = list(with_names(columns, TEXT_NAMES).values())
    if len(likely := named or [column for column in texts if column.is_prose] or texts) != 1:
        raise MahalError(
            f"{name}: cannot tell which column holds the texts, among {listed(likely or columns)}.",
            "Name it with --text.",
        )
    return likely[0]


def _batches(table: Table, columns: dict[str, Column]) -> Iterator[Batch]:
    read = table.one_pass({key: [column] for key, column in columns.items()})
    for block in read.blocks(table.name, TEXT_ROWS):
        for span in blocks(len(block[next(iter(columns))]), TEXT_ROWS):
            yield {key: block[key][span] for key in columns}


def _images(folder: str, way: tuple[str, ...] = ()) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Each one's path, and the subfolders on the way to it."""
    entries = location.entries(folder)
    for name in sorted(entries, key=natural_order):
        if name.startswith((".", "__")):  # such as ._cat.jpg and __MACOSX
            continue
        if entries[name]:
            yield from _images(location.join(folder, name), (*way, name))
        elif data_suffix(name) in IMAGES:
            yield location.join(folder, name), way


def _labels(ways: list[tuple[str, ...]]) -> list[str | None]:
    """The first folder that is neither a split's name, nor one that all the images share."""
    ways = [tuple(name for name in way if not SPLIT.fullmatch(name)) for way in ways]
    while len({way[:1] for way in ways}) == 1 and all(len(way) > 1 for way in ways):
        ways = [way[1:] for way in ways]
    return [way[0] if way else None for way in ways]


def open_images(folder: str, names_labels: bool = True) -> RawInput | None:
    if not holds_images(folder):
        return None
    found, ways = zip(*_images(folder), strict=True)
    paths, labels = as_objects(found), _labels(list(ways))
    columns = {"path": paths} | ({"label": as_objects(labels)} if any(labels) else {})
    if any(labels) and names_labels:
        counts = Counter(label or "(none)" for label in labels).items()
        warn(f"{folder}: took its folders as labels: {listed(f'{k} ({n:,})' for k, n in counts)}.")

    def batches() -> Iterator[Batch]:
        for span in blocks(len(paths), IMAGE_ROWS):
            yield {key: values[span] for key, values in columns.items()}

    return RawInput("image", "path", dict.fromkeys(columns), batches, len(paths), [])
