"""Users' text, made harmless for a terminal, a spreadsheet or Markdown."""

import json
import re
from typing import Any

# Controls, line breaks, direction overrides, and what XML and UTF-8 cannot carry.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_FORMULA = re.compile(r"[\t\r]|\s*[-+=@]")
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_NEEDS_QUOTES = re.compile('[,"\r\n]')
_MARKDOWN = re.compile(r"[\\`*_\[\]<>|~$&#@:!]")


def visible(text: object) -> str:
    """Writes escapes such as \\n and \\x1b in place of what would act rather than print."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def csv_cell(text: str) -> str:
    if _FORMULA.match(text) and not _NUMBER.fullmatch(text):
        text = f"'{text}"
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def markdown(text: object) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", visible(text))


def markdown_code(text: object) -> str:
    """Makes a code span for a table's cell. Unlike escaped text, it is never made a mention."""
    content = visible(text).replace("|", r"\|")
    fence = "`" * (1 + max(map(len, re.findall("`+", content)), default=0))
    return f"{fence} {content} {fence}" if content.strip() else ""


def as_text(value: object) -> str:
    """Spells any value that an input column can hold."""
    if isinstance(value, str):
        return value
    if isinstance(value, list | tuple | dict | bool):
        return json.dumps(json_ready(value), ensure_ascii=False)
    if hasattr(value, "isoformat"):
        return str(value.isoformat())
    if isinstance(value, bytes):
        return value.hex()
    return "" if value is None or value != value else str(value)


def json_ready(value: Any) -> Any:
    """Converts what JSON has no type for to text, and NaN and infinity to null."""
    if isinstance(value, dict):
        return {as_text(key): json_ready(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_ready(item) for item in value]
    if isinstance(value, float):
        return value if abs(value) < float("inf") else None
    return value if value is None or isinstance(value, str | int) else as_text(value)


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def score_text(value: float | None) -> str:
    """Formats a score with a fixed number of decimals, so that a column of them lines up."""
    if value is None or value != value:
        return ""
    return f"{value:.4f}" if value == 0 or 1e-4 <= abs(value) < 1e12 else f"{value:.3e}"


# How many of a kind a sentence names, a list of examples shows, and a report's table holds.
NAMED = 3
EXAMPLES = 5
LISTED = 10
LONGEST_CELL = 300  # characters in a report's table
MOST_CELLS = 30  # of one row in a report
MOST_ROWS_SHOWN = 1000  # in a list, a table or a map
LONGEST_VALUE = 40  # characters of a cell that a sentence quotes
