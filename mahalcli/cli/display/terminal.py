"""Tables and charts for people. Rich is imported only when one is drawn."""

import io
import json
import os
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

from mahalcli.arrays import Array
from mahalcli.cli.display.messages import FILE_WIDTH, width_of, wrapped
from mahalcli.output.reports.histogram import bin_edges, shares
from mahalcli.storage.atomic import STANDARD_OUTPUT, write_text
from mahalcli.text import json_ready, visible

if TYPE_CHECKING:
    from rich.console import Console

NARROWEST_TEXT = 28  # that is worth wrapping in its column. Narrower text goes below its row
HISTOGRAM_BINS = 10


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
    write_text(STANDARD_OUTPUT, wrapped(lines, 1))


def show_json(report: dict[str, Any]) -> None:
    write_text(STANDARD_OUTPUT, json.dumps(json_ready(report), indent=2, allow_nan=False) + "\n")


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
    """Text that does not fit wraps, or goes below its row. Numbers are never broken."""
    from rich import box
    from rich.cells import cell_len
    from rich.table import Table
    from rich.text import Text

    cells = [[visible(cell) for cell in row] for row in [headings, *rows]]
    widths = [max(map(cell_len, column)) or 1 for column in zip(*cells, strict=True)]
    room = FILE_WIDTH if descriptor is None else width_of(descriptor)
    texts = [j for j, heading in enumerate(headings) if heading not in (*numeric, "ood")]
    beside, below = list(range(len(headings))), list[int]()
    while texts and (excess := sum(widths[j] + 2 for j in beside) - 2 - room) > 0:
        widest = max(texts, key=widths.__getitem__)
        longest_word = max(cell_len(word) for row in cells for word in row[widest].split(" "))
        if not below and widths[widest] - excess >= max(NARROWEST_TEXT, longest_word):
            widths[widest] -= excess
        else:
            below.insert(0, texts.pop())
            beside.remove(below[0])

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0), pad_edge=False)
    for j in beside:
        justify: Any = "right" if headings[j] in numeric else "left"
        table.add_column(Text(cells[0][j]), justify=justify, max_width=widths[j], overflow="fold")
    for index, row in enumerate(cells[1:]):
        table.add_row(
            *(Text(row[j]) for j in beside), style="red" if index in highlighted else None
        )
    text = io.StringIO()
    console = make_console(descriptor, sum(widths) + 4 * len(widths), file=text)
    console.print(table)
    lines = text.getvalue().splitlines()
    if below:  # each row is then one line, after two of headings
        lines, plain = lines[:2], lines[2:]
        for line, row in zip(plain, cells[1:], strict=True):
            lines.append(line)
            for note in (Text(f"{cells[0][j]}: {row[j]}") for j in below if row[j]):
                first, *rest = note.wrap(console, max(room - 6, NARROWEST_TEXT))
                lines += [f"    {first}", *(f"      {more}" for more in rest)]
    return "".join(f"{line.rstrip()}\n" for line in lines)


def histogram_lines(groups: dict[str, Array], threshold: float | None, width: int) -> list[str]:
    """Distributions of scores side by side, lowest scores first, with the threshold ruled in."""
    edges = bin_edges(list(groups.values()), HISTOGRAM_BINS, threshold)
    heights = [shares(scores, edges) for scores in groups.values()]
    step = edges[1] - edges[0]
    style = f".{0 if step >= 10 else 1 if step >= 1 else 2}f" if 0.02 <= step < 1e7 else ".4g"
    labels = [f"< {edges[1]:z{style}}", *(f"from {edge:z{style}}" for edge in edges[1:-1])]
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
