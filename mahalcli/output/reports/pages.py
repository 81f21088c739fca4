"""What the web pages share. Each is one file, with nothing to fetch."""

import base64
import io
from functools import cache
from importlib.util import find_spec
from typing import Any

from mahalcli.errors import counted
from mahalcli.text import LONGEST_CELL, as_text, shortened, visible
from mahalcli.version import __version__

THUMBNAIL_PIXELS = 224


def render(template: str, **values: Any) -> str:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("mahalcli.output.reports", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["text"] = lambda v, most=LONGEST_CELL: shortened(visible(as_text(v)), most)
    environment.filters["counted"] = counted
    environment.filters["thumbnail"] = cache(_thumbnail)
    return environment.get_template(template).render(version=__version__, **values)


def _thumbnail(path: str) -> str:
    """Makes a data URL of some ten kilobytes, or an empty text for an unreadable image."""
    from mahalcli.embedding.images import read_image

    if not (find_spec("PIL") and path and (image := read_image(path))):
        return ""
    image.thumbnail((THUMBNAIL_PIXELS, THUMBNAIL_PIXELS))
    image.save(picture := io.BytesIO(), "JPEG", quality=70)
    return f"data:image/jpeg;base64,{base64.b64encode(picture.getvalue()).decode()}"
