"""On a terminal, rows are named by their text or path even without --keep."""

import os
from typing import Any

from mahalcli.inputs.file import is_pipe
from mahalcli.inputs.location import is_folder
from mahalcli.model.detector import Detector
from mahalcli.operations.text_column import evident_text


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
