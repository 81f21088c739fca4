"""On a terminal, rows are named by their text or path even without --keep."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from mahalcli.errors import MahalError, hold_warnings
from mahalcli.inputs.file import is_pipe
from mahalcli.inputs.formats import is_table
from mahalcli.inputs.location import is_folder
from mahalcli.inputs.opening import open_inputs
from mahalcli.inputs.options import ReadOptions
from mahalcli.inputs.paths import holds_images
from mahalcli.inputs.source import TEXT_NAMES
from mahalcli.model.detector import Detector
from mahalcli.operations.batch import read_options, wanted_by


def text_to_show(
    detector: Detector | None,
    features: list[str],
    side: dict[str, Any],
    reading: dict[str, Any],
    is_asked: bool = False,
) -> dict[str, Any]:
    """A `keep` option, or none. Logs and files get only the columns that were asked for."""
    is_stream = any(name == "-" or (is_pipe(name) and _is_special(name)) for name in features)
    if side or is_stream or not (is_asked or os.isatty(1)):
        return {}
    column = evident_text(features, reading, detector)
    return {"keep": [column]} if column else {}


def _is_special(name: str) -> bool:
    return os.path.exists(name) and not is_folder(name)  # noqa: PTH110, as a glob may be too long


def evident_text(
    arguments: list[str], options: Mapping[str, Any], detector: Detector | None
) -> str | None:
    """The one that is embedded, one that is named as text is, or the only one with sentences.

    This opens the inputs, so they must not be pipes.
    """
    if options.get("text") or all(map(holds_images, arguments)):
        return options.get("text") or "path"
    wanted = wanted_by(options, detector)
    known = wanted.model and wanted.model.encoder
    with hold_warnings(), suppress(MahalError):  # both come again when the rows are read
        how = read_options(options, wanted, arguments[0])
        if how.query is not None:  # which would be run twice
            return known.column if known and known.kind else None
        if known and known.kind == "text" and all(name.endswith(".txt") for name in arguments):
            return known.column
        first, *others = (_texts(each.contents, how) for each in open_inputs(arguments, how))
        shared = [name for name in first if all(name in other for other in others)]
        names = (known and known.column, *TEXT_NAMES)
        named = [name for usual in names for name in shared if usual in (name, name.lower())]
        worded = [name for name in shared if first[name]]
        return named[0] if named else worded[0] if len(worded) == 1 else None
    return None


def _texts(opened: Any, how: ReadOptions) -> dict[str, bool]:
    """The columns or arrays that may hold texts, each with whether it holds sentences."""
    if not is_table(opened):
        return dict.fromkeys(opened.keys() if opened else (), False)
    from mahalcli.inputs.tables.opening import own_columns

    columns = [column for column in own_columns(opened, how) if column.kind == "text"]
    return {column.key: column.is_prose for column in columns}
