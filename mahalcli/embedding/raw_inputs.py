"""The texts of a table or of a file of lines, or the images of a folder, a batch at a time."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from mahalcli.arrays import Array, as_objects, blocks
from mahalcli.embedding.images import read_image
from mahalcli.errors import MahalError, listed
from mahalcli.inputs import location
from mahalcli.inputs.file import as_file, data_suffix
from mahalcli.inputs.formats import open_texts
from mahalcli.inputs.names import public_name
from mahalcli.inputs.paths import IMAGES, expand
from mahalcli.inputs.source import TEXT_NAMES, Request, Source, natural_order
from mahalcli.inputs.tables.column import Column
from mahalcli.inputs.tables.lookup import check_unique, require_column, with_names
from mahalcli.inputs.tables.table import Table
from mahalcli.text import as_text

TEXT_ROWS = 1024  # sorted by length together, so that little of a batch is padding
IMAGE_ROWS = 32

Batch = dict[str, Array]  # the columns that are carried along


class RawInput(NamedTuple):
    kind: str  # "text" or "image"
    key: str  # the column with each text, or with each image's path
    types: dict[str, Any]  # of every column, or None where the values must tell
    batches: Callable[[], Iterator[Batch]]
    rows: int  # an estimate
    files: list[str]

    def load(self, value: Any) -> Any:
        """What the encoder takes, or None for an empty text or an unreadable image."""
        if self.kind == "image":
            return read_image(value)
        return as_text(value).encode(errors="replace").decode().strip() or None


def open_raw(argument: str, text: str | None, request: Request) -> RawInput:
    argument = public_name(argument)
    if text is None and location.is_folder(argument) and (found := list(_images(argument))):
        return _image_input(found)
    names = expand(argument)
    # These names tell a header from a first row, where all the cells are words.
    request = request._replace(columns=(*TEXT_NAMES, text or ""), auto=True)
    first, *others = (_table(name, text, request) for name in names)
    for other in others:
        if set(other.types) != set(first.types):
            raise MahalError(
                f"{other.files[0]} has the columns {listed(other.types)}, but {first.files[0]} has "
                f"{listed(first.types)}.",
                "Embed them in separate runs.",
            )
    parts = first, *others
    return first._replace(
        batches=lambda: (batch for part in parts for batch in part.batches()),
        rows=sum(part.rows for part in parts),
        files=names,
    )


def _table(name: str, text: str | None, request: Request) -> RawInput:
    table = open_texts(as_file(name), request, is_table=text is not None)
    if isinstance(table, Source):
        lines = table.read
        batches = lambda: ({"text": block} for block in lines(TEXT_ROWS, 0))  # noqa: E731
        return RawInput("text", "text", {"text": None}, batches, 0, [name])
    if not isinstance(table, Table):
        raise MahalError(
            f"{name} holds arrays, not texts.", "Give a table, a file of lines, or a folder."
        )
    columns = [column for column in table.columns if len(column.path) < 2]
    if request.header is None and all(column.name is None for column in columns):
        raise MahalError(
            f"{name}: the first row could be a header or data.", "Pass --header or --no-header."
        )
    check_unique(name, columns)
    chosen = _text_column(name, table.columns, text)
    by_key = {column.key: column for column in [*columns, chosen]}
    types = {key: table.stored_type(column) for key, column in by_key.items()}
    source = table.source(name, None)
    rows = source.rows or source.rows_estimate or 0
    return RawInput("text", chosen.key, types, partial(_batches, table, by_key), rows, [name])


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


def _images(folder: str, label: str | None = None) -> Iterator[tuple[str, str | None]]:
    """Each one's path, and the name of the first subfolder on the way to it."""
    entries = location.entries(folder)
    for name in sorted(entries, key=natural_order):
        if name.startswith((".", "__")):  # such as ._cat.jpg and __MACOSX
            continue
        if entries[name]:
            yield from _images(location.join(folder, name), label or name)
        elif data_suffix(name) in IMAGES:
            yield location.join(folder, name), label


def _image_input(found: list[tuple[str, str | None]]) -> RawInput:
    paths, labels = map(as_objects, zip(*found, strict=True))
    columns = {"path": paths} | ({"label": labels} if any(labels) else {})

    def batches() -> Iterator[Batch]:
        for span in blocks(len(paths), IMAGE_ROWS):
            yield {key: values[span] for key, values in columns.items()}

    return RawInput("image", "path", dict.fromkeys(columns), batches, len(paths), [])
