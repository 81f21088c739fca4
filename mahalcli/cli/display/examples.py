"""On a terminal, groups are shown by their rows' texts even without --keep."""

import os
from typing import Any

from mahalcli.inputs.file import is_pipe
from mahalcli.inputs.source import Request
from mahalcli.model.detector import Detector


def text_to_show(
    detector: Detector, features: list[str], side: dict[str, Any], reading: dict[str, Any]
) -> dict[str, Any]:
    """A `keep` option, or none. Logs and files get only the columns that were asked for."""
    if side or not os.isatty(1) or any(map(is_pipe, features)):
        return {}
    from mahalcli.operations.text_column import evident_text

    column = evident_text(detector, features, Request(**reading))
    return {"keep": [column]} if column else {}
