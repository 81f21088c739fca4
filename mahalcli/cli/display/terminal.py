"""Tables and charts for people. Rich is imported only when one is drawn."""

import io
import json
import os
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

from mahalcli.arrays import Array
from mahalcli.output.reports.histogram import bin_edges, shares
from mahalcli.storage.atomic import STANDARD_OUTPUT, write_text
from mahalcli.text import visible

if TYPE_CHECKING:
    from rich.console import Console

FILE_WIDTH = 160
NARROWEST_TEXT = 8
HISTOGRAM_BINS = 10


def width_of(descriptor: int) -> int:
    if (columns := os.environ.get("COLUMNS", "")).isdigit() and int(columns):
        return int(columns)
    return (os.get_terminal_size(descriptor).columns or 80) if os.isatty(descriptor) else FILE_WIDTH


def make_console(descriptor: int | None, width: int | None = None, **options: Any) -> "Console":
    """Styled only where `descriptor` is a terminal, whatever CI variables say."""
    from rich.console import Console

    terminal = descriptor is not None and os.isatty(descriptor)
    return Console(
        force_terminal=terminal,
        color_system="auto" if terminal and not os.environ.get("NO_COLOR") else None,
        width=width,
        height=width and 50,  # Rich honours a width only together with a height
        **options,
    )


def show(*lines: str) -> None:
    """Print lines that may hold users' text."""
    write_text(STANDARD_OUTPUT, "".join(f"{visible(line)}\n" for line in lines))


def show_json(report: dict[str, Any]) -> None:
    write_text(STANDARD_OUTPUT, json.dumps(report, indent=2, allow_nan=False) + "\n")


def show_table(rows: Sequence[dict[str, str]], numeric: Collection[str]) -> None:
    write_text(
        STANDARD_OUTPUT, table_text(list(rows[0]), [list(r.values()) for r in rows], numeric)
    )


def table_text(
    headings: list[str],
    rows: list[list[str]],
    numeric: Collection[str],
    highlighted: Collection[int] = (),
    descriptor: int | None = 1,
) -> str:
    """Text wraps to fit. Numbers never do: the table rather grows wider than the terminal."""
    from rich import box
    from rich.cells import cell_len
    from rich.table import Table
    from rich.text import Text

    cells = [[visible(cell) for cell in row] for row in [headings, *rows]]
    widths = [max(map(cell_len, column)) or 1 for column in zip(*cells, strict=True)]
    wrappable = [j for j, heading in enumerate(headings) if heading not in numeric]
    room = (FILE_WIDTH if descriptor is None else width_of(descriptor)) - 2 * (len(widths) - 1)
    while wrappable and (excess := sum(widths) - room) > 0:
        widest = max(wrappable, key=widths.__getitem__)
        if widths[widest] <= max(NARROWEST_TEXT, min(cell_len(cells[0][widest]), 12)):
            wrappable.remove(widest)
        else:
            widths[widest] -= 1 if widths[widest] < 200 else min(excess, widths[widest] // 10)

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0), pad_edge=False)
    for heading, shown, width in zip(headings, cells[0], widths, strict=True):
        justify: Any = "right" if heading in numeric else "left"
        table.add_column(Text(shown), justify=justify, max_width=width, overflow="fold")
    for index, row in enumerate(cells[1:]):
        table.add_row(*map(Text, row), style="red" if index in highlighted else None)
    text = io.StringIO()
    make_console(descriptor, sum(widths) + 4 * len(widths), file=text).print(table)
    return "".join(f"{line.rstrip()}\n" for line in text.getvalue().splitlines())


def histogram_lines(groups: dict[str, Array], threshold: float | None, width: int) -> list[str]:
    """Distributions of scores side by side, lowest scores first, with the threshold ruled in."""
    edges = bin_edges(list(groups.values()), HISTOGRAM_BINS, threshold)
    heights = [shares(scores, edges) for scores in groups.values()]
    step = edges[1] - edges[0]
    style = f".{0 if step >= 10 else 1 if step >= 1 else 2}f" if 0.02 <= step < 1e7 else ".4g"
    labels = [f"< {edges[1]:{style}}", *(f"from {edge:{style}}" for edge in edges[1:-1])]
    margin = max(map(len, labels))
    room = min(max((width - margin) // len(groups) - 9, 4), 30)
    tallest = max(height.max() for height in heights)

    def bar(share: float) -> str:
        blocks = "█" * round(room * share / tallest) or ("▏" if share else "")
        return f"{share:6.1%} {blocks:{room}}"

    lines = [
        "  ".join([f"{'score':>{margin}}", *(f"{name[-room - 7 :]:{room + 7}}" for name in groups)])
    ]
    for index, label in enumerate(labels):
        if threshold is not None and abs(edges[index] - threshold) < step / 2:
            lines.append(f"{'':{margin}}  ---- threshold: rows above are flagged ----")
        lines.append("  ".join([f"{label:>{margin}}", *(bar(height[index]) for height in heights)]))
    return [line.rstrip() for line in lines]
