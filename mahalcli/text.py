"""Users' text, made harmless for a terminal, a spreadsheet or Markdown."""

import re

# Controls, line breaks, direction overrides, and what XML and UTF-8 cannot carry.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_FORMULA = re.compile(r"[\t\r]|\s*[-+=@]")
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_NEEDS_QUOTES = re.compile('[,"\r\n]')
_MARKDOWN = re.compile(r"[\\`*_\[\]<>|~$&#@:!]")


def visible(text: object) -> str:
    """With escapes such as \\n and \\x1b in place of what would act rather than print."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def csv_cell(text: str) -> str:
    if _FORMULA.match(text) and not _NUMBER.fullmatch(text):
        text = f"'{text}"
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def markdown(text: object) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", visible(text))


def markdown_code(text: object) -> str:
    """For a table cell. Unlike escaped text, a code span is never made an emoji or a mention."""
    content = visible(text).replace("|", r"\|")
    fence = "`" * (1 + max(map(len, re.findall("`+", content)), default=0))
    return f"{fence} {content} {fence}" if content.strip() else ""
