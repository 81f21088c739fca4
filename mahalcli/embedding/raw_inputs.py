"""Tables of texts, or of images' paths, and the same tables with their vectors."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import pyarrow as pa

from mahalcli.embedding.step import Embedding, encoder_for
from mahalcli.engines.base import Progress
from mahalcli.errors import MahalError, listed, warn
from mahalcli.inputs import location
from mahalcli.inputs.dataset import Data
from mahalcli.inputs.file import data_suffix
from mahalcli.inputs.opening import Opened, open_inputs, path_arguments
from mahalcli.inputs.options import ReadOptions, Wanted
from mahalcli.inputs.paths import IMAGES, holds_images
from mahalcli.inputs.source import TEXT_NAMES, natural_order
from mahalcli.inputs.tables.column import Column
from mahalcli.inputs.tables.frames import open_frame
from mahalcli.inputs.tables.lookup import check_unique, find, require_column, with_names
from mahalcli.inputs.tables.opening import own_columns
from mahalcli.inputs.tables.table import Stage, Table
from mahalcli.schema import EncoderRecord

SPLIT = re.compile(
    r"(train|test|val|valid|validation|dev|eval)(ing)?([-_ ]?(set|data|images))?|images|imgs|data",
    re.I,
)


class RawInput(NamedTuple):
    opened: Opened
    kind: str = ""  # "text" or "image". Empty for an input that holds its features already
    column: Column | None = None  # with each text, or with each image's path


def embedded_inputs(
    features: Data,
    how: ReadOptions,
    wanted: Wanted,
    text: str | None,
    encoder: str | None,
    progress: Progress,
) -> tuple[list[Opened], bool]:
    """Each is embedded once, into a temporary file. Also tells whether any was."""
    known, stage, found = wanted.model and wanted.model.encoder, Stage(), []
    raws = open_raw(features, how, text, known, wanted.takes_labels)
    for opened, kind, column in raws:
        if column and wanted.model and not (known and known.kind in (kind, None)):
            raise MahalError(
                f"{opened.argument} holds {kind}s, but the model was not fitted on {kind}s.",
                "Give features like those of the fit, or fit a model on these.",
            )
        if column:
            embedding = Embedding(column, encoder_for(kind, encoder, known))
            table = opened.contents
            with progress("Embedding", table.rows_estimate) as advance:
                table = stage.keep(embedding.of(table, advance))
            embedding.warn()
            opened = opened._replace(contents=replace(table, encoder=embedding.record))
        found.append(opened)
    return found, any(raw.column for raw in raws)


def open_raw(
    features: Data,
    how: ReadOptions,
    text: str | None,
    known: EncoderRecord | None,
    names_labels: bool,
    guesses: bool = False,
) -> list[RawInput]:
    """Opens the inputs and finds their texts or images. With `guesses`, no name is needed."""
    key = text or (known.column if known and known.kind == "text" else None)
    # These names tell a header from a first row, where all the cells are words.
    how, found = how._replace(features=(*how.features, *TEXT_NAMES, key or "")), list[RawInput]()
    arguments: list[Any] = path_arguments(features) or list[Any]([features])
    for argument in arguments:
        if isinstance(argument, str) and not text and holds_images(argument):
            table = _image_table(argument, names_labels)
            found.append(RawInput(Opened(argument, "", table), "image", own_columns(table, how)[0]))
            continue
        lines = None if text else key or ("text" if guesses else None)
        for opened in open_inputs(argument, how._replace(line_column=lines)):
            column = _text_column(opened.contents, how, key, bool(text or guesses))
            found.append(RawInput(opened, "text" if column else "", column))
    return found


def _text_column(table: Any, how: ReadOptions, key: str | None, is_sure: bool) -> Column | None:
    """Finds the column to embed. Returns None if the table is empty or has features already."""
    if table is not None and not isinstance(table, Table) and is_sure:
        raise MahalError(
            "The input holds arrays, and no texts.",
            "Give a table, a file of lines, or a folder of images.",
        )
    if not isinstance(table, Table):
        return None
    name, columns = table.name, own_columns(table, how)
    if not is_sure and (any(c.kind == "list" for c in columns) or not find(columns, key)):
        return None
    if how.header is None and all(column.name is None for column in columns):
        raise MahalError(
            f"{name}: the first row could be a header or data.", "Pass --header or --no-header."
        )
    check_unique(name, columns)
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


def _images(folder: str, way: tuple[str, ...] = ()) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Yields each image's path, with the subfolders on the way to it."""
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


def _image_table(folder: str, names_labels: bool) -> Table:
    paths, ways = zip(*_images(folder), strict=True)
    labels = _labels(list(ways))
    if any(labels) and names_labels:
        counts = Counter(label or "(none)" for label in labels).items()
        warn(f"{folder}: took its folders as labels: {listed(f'{k} ({n:,})' for k, n in counts)}.")
    columns = {"path": list(map(str, paths))} | ({"label": labels} if any(labels) else {})
    return open_frame(folder, pa.table(columns))
