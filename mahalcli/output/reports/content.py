"""The result of `check` as a headline and tables, for the terminal and every report to draw."""

from typing import Any

from mahalcli.errors import counted
from mahalcli.operations.gate.new_groups import Group
from mahalcli.operations.gate.result import Batch, CheckResult, FileCount, WorstRow
from mahalcli.text import as_text, score_text

Table = list[dict[str, str]]

NUMERIC_HEADINGS = ("row", "score", "p_value", "rows", "flagged", "limit", "group", "size")
OWN_HEADINGS = (*NUMERIC_HEADINGS, "reason", "verdict")  # the others hold users' text
MOST_SHARDS = 10


def batch_name(result: CheckResult) -> str:
    first, *others = (batch.file for batch in result.batches)
    return f"{first} and {len(others):,} more" if others else first


def headline(result: CheckResult) -> str:
    share = f" ({result.flagged / result.rows:.1%})" if result.rows else ""
    where = result.files[0].file if len(result.files) == 1 else counted(len(result.files), "file")
    return (
        f"{result.flagged:,} of {counted(result.rows, 'row')} flagged{share} in {where}; "
        f"up to {result.max_flagged:,} allowed ({result.rule})."
    )


def gaps(result: CheckResult) -> list[str]:
    return [f"{test.name}: {test.reason}" for test in result.tests if not test.tested]


def with_side(cells: dict[str, str], side: dict[str, Any]) -> dict[str, str]:
    is_taken = {*cells, *OWN_HEADINGS}.__contains__
    return cells | {f"input_{k}" if is_taken(k) else k: as_text(v) for k, v in side.items()}


def worst_rows(result: CheckResult, rows: list[WorstRow]) -> Table:
    """With several files, `row` counts within the file that is named."""
    table, has_ids = [], any(worst.id is not None for worst in rows)
    for worst in rows:
        cells = {"file": worst.file} if len(result.files) > 1 else {}
        cells |= {"row": str(worst.file_row), "class": as_text(worst.label)}
        cells |= {"score": score_text(worst.score), "p_value": score_text(worst.p_value)}
        cells |= {"reason": worst.reason} | ({"id": as_text(worst.id)} if has_ids else {})
        table.append(with_side(cells, worst.kept))
    return table


def share(file: FileCount) -> float:
    return file.flagged / max(file.rows, 1)


def _count(file: FileCount) -> dict[str, str]:
    cells = {"file": file.file, "rows": f"{file.rows:,}"}
    cells |= {"flagged": f"{file.flagged:,} ({share(file):.1%})", "limit": f"{file.max_flagged:,}"}
    if isinstance(file, Batch):
        cells["verdict"] = "passed" if file.passed else f"failed: {', '.join(file.failed)}"
    return cells


def batches(result: CheckResult) -> Table:
    """All the arguments in the order given, if there are several."""
    return [_count(batch) for batch in result.batches] if len(result.batches) > 1 else []


def shards(result: CheckResult) -> dict[str, Table]:
    """The files of directories and globs, which have a limit but are judged together."""
    files = result.files if len(result.files) > len(result.batches) else []
    if len(files) <= 3 * MOST_SHARDS + 1:  # a month of days
        return {"Files, judged together": list(map(_count, files))}
    most = sorted(files, key=share, reverse=True)[:MOST_SHARDS]
    return {"Most flagged files, judged with the others": list(map(_count, most))}


def example_parts(example: dict[str, Any]) -> tuple[str, str]:
    """What reads most like the row's text, and the rest of what is known of it."""
    side = [text for key, value in example.items() if key != "row" and (text := as_text(value))]
    if not side:
        return f"row {example['row']}", ""
    side.remove(main := max(side, key=lambda text: (text.count(" "), len(text))))
    return main, " · ".join(side)


def _groups(groups: list[Group]) -> Table:
    return [
        {
            "group": str(group.group),
            "size": f"{group.size:,}",
            "nearest class": as_text(group.nearest_class),
            "examples": "; ".join(example_parts(example)[0] for example in group.examples[:2]),
        }
        for group in groups
        if group.significant
    ]


def tables(result: CheckResult) -> dict[str, Table]:
    titled = {"Batches": batches(result), **shards(result), "New classes": _groups(result.groups)}
    titled["Worst rows"] = worst_rows(result, result.worst)
    return {title: rows for title, rows in titled.items() if rows}
