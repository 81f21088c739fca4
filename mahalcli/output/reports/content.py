"""The result of `check` as a headline and tables, for the terminal and every report to draw."""

from typing import Any

from mahalcli.errors import counted, listed
from mahalcli.gate.groups import Group, class_name
from mahalcli.gate.overview import FileCount, WorstRow
from mahalcli.gate.result import BatchResult, CheckResult, DatabaseResult
from mahalcli.gate.splitting import NO_VALUE
from mahalcli.gate.story import allowed_drift, example_parts, new_groups
from mahalcli.gate.verdict import NO_PAST
from mahalcli.model.detector import Detector
from mahalcli.stats.forecast import FEWEST_BATCHES
from mahalcli.text import LISTED, LONGEST_CELL, MOST_CELLS, as_text, score_text, shortened

Table = list[dict[str, str]]

NUMERIC_HEADINGS = ("row", "score", "p_value", "rows", "flagged", "limit", "group", "size")
OWN_HEADINGS = (*NUMERIC_HEADINGS, "reason", "verdict")  # the others hold users' text
# These keep a report small whatever the batch: GitHub drops a job summary of over 1 MiB.
MOST_BATCHES = 62  # in a table. Of more, the failed ones are listed
LONGEST_LINE = 1500


def batch_name(result: CheckResult) -> str:
    first, *others = (
        part.file for part in (result.files if result.evidence.by else result.batches)
    )
    return f"{first} and {len(others):,} more" if others else first


def subject(result: CheckResult) -> str:
    """The table or the files that were checked."""
    return result.evidence.name if result.evidence.gate.window else batch_name(result)


def flagged_line(result: CheckResult) -> str:
    share = f" ({result.flagged / result.rows:.1%})" if result.rows else ""
    where = result.files[0].file if len(result.files) == 1 else counted(len(result.files), "file")
    return (
        f"{result.flagged:,} of {counted(result.rows, 'row')} flagged{share} in {where}; "
        f"up to {result.max_flagged:,} allowed ({result.rule})."
    )


def scope(result: CheckResult) -> str:
    """What was checked, and how much of it failed."""
    told = f"{counted(result.rows, 'row')} of {subject(result)}"
    named = [batch.file for batch in result.batches if batch.file != NO_VALUE]
    if len(result.batches) > 1 and result.evidence.by:
        told += f", from {named[0]} to {named[-1]}"
    elif result.evidence.gate.window:
        told += f", in {named[0]}"
    if (failed := sum(not batch.passed for batch in result.batches)) and len(result.batches) > 1:
        told += f": {failed} of {len(result.batches):,} batches failed"
    idle = [test.name for test in result.tests if not test.tested and NO_PAST not in test.reason]
    return (
        f"{told}, but {listed(idle)} could not be tested." if idle and result.passed else f"{told}."
    )


def _shortened(lines: list[str]) -> list[str]:
    more = [f"And {len(lines) - LISTED:,} lesser ones."] if len(lines) > LISTED else []
    return [shortened(line, LONGEST_LINE) for line in lines[:LISTED] + more]


def warnings(result: CheckResult) -> list[str]:
    return _shortened(result.warnings)


def headline(result: CheckResult) -> str:
    if result.reasons:
        return shortened(result.reasons[0], LONGEST_LINE)
    return f"Nothing is {'broken' if result.warnings else 'unusual'} in {scope(result)}"


def summary(result: CheckResult) -> list[str]:
    """The headline, and then what else went wrong or is worth knowing, but for the warnings."""
    lines = [headline(result), *_shortened(result.reasons)[1:]]
    if not result.passed:
        lines.append(f"Checked {scope(result)}")
    return lines + _shortened(allowed_drift(result)) + hints(result)


def table_lines(result: DatabaseResult) -> dict[str, str]:
    """A line for each table that needs a look, the worst first."""
    lines = {name: result.skipped[name] for name in result.unread}
    for name, own in result.tables.items():
        first, *others = own.reasons or [f"Warning: {line}" for line in own.warnings] or [""]
        lines[name] = shortened(
            first, LONGEST_CELL
        ) + f" And {counted(len(others), 'more problem')}." * bool(others)
    return {name: line for name, line in lines.items() if line}


def tables_headline(result: DatabaseResult) -> str:
    failed, judged = sum(not own.passed for own in result.tables.values()), len(result.tables)
    found = f"{failed} of {counted(judged, 'table')} failed" if failed else ""
    found = found or f"Nothing is broken in {counted(judged, 'table')}"
    unread = f", and {len(result.unread)} could not be read" if result.unread else ""
    return f"{found} of {result.name}{unread}.".replace(" failed of ", " failed in ")


def verdict(result: CheckResult | DatabaseResult) -> str:
    if isinstance(result, DatabaseResult) and result.unread:
        return "error"
    return "passed" if result.passed else "failed"


def hints(result: CheckResult) -> list[str]:
    evidence, new = result.evidence, new_groups(result)
    found = []
    if new and len(new[0].examples[0]) == 1 and not evidence.gate.detector.table:
        found.append(how_to_see_examples(evidence.gate.detector, evidence.left_out))
    lacks_history = not evidence.gate.detector.history and len(result.batches) >= FEWEST_BATCHES
    passed = [batch.passed for batch in result.batches]
    # Where the first batches passed and all the later ones failed, something did change.
    has_onset = all(passed[:2]) and passed == sorted(passed, reverse=True)
    if lacks_history and 2 * sum(passed) < len(passed) and not has_onset:
        found.append(
            "The limits assume independent rows. If batches differ like this normally, learn by "
            f"how much with `mahal fit --by {evidence.by or 'file'}`."
        )
    return found


def how_to_see_examples(detector: Detector, left_out: tuple[str, ...]) -> str:
    if columns := (*((detector.table and detector.columns) or ()), *left_out):
        return f"To see what a group's rows say, add --keep with any of: {listed(columns, 6)}."
    return "To see what a group's rows say, add --ids with a file of one text per row."


def with_kept_cells(cells: dict[str, str], side: dict[str, Any]) -> dict[str, str]:
    is_taken = {*cells, *OWN_HEADINGS}.__contains__
    cells = cells | {f"input_{k}" if is_taken(k) else k: as_text(v) for k, v in side.items()}
    shown = list(cells.items())[:MOST_CELLS]
    return {shortened(key, LONGEST_CELL): shortened(text, LONGEST_CELL) for key, text in shown}


def worst_rows(result: CheckResult, rows: list[WorstRow]) -> Table:
    """Lists the worst rows. With several files, `row` counts within the file that is named."""
    table, has_ids = [], any(worst.id is not None for worst in rows)
    gate = result.evidence.gate
    has_classes = any(class_name(gate.detector, label) for label in gate.detector.classes.tolist())
    for worst in rows:
        cells = {"batch" if gate.window else "file": worst.file} if len(result.files) > 1 else {}
        cells["row"] = str(worst.file_row)
        if has_classes:
            cells["class"] = class_name(gate.detector, worst.label)
        cells |= {"score": score_text(worst.score), "p_value": score_text(worst.p_value)}
        cells |= {"reason": worst.reason} | ({"id": as_text(worst.id)} if has_ids else {})
        table.append(with_kept_cells(cells, worst.kept))
    return table


def share(file: FileCount) -> float:
    return file.flagged / max(file.rows, 1)


def _count(file: FileCount) -> dict[str, str]:
    cells = {"file": file.file, "rows": f"{file.rows:,}"}
    cells |= {"flagged": f"{file.flagged:,} ({share(file):.1%})", "limit": f"{file.max_flagged:,}"}
    if isinstance(file, BatchResult):
        cells["verdict"] = f"warning: {', '.join(file.warned)}" if file.warned else "passed"
        if file.failed:
            cells["verdict"] = f"failed: {', '.join(file.failed)}"
    return cells


def batches(result: CheckResult) -> Table:
    """Lists the batches in order, if there are several."""
    shown = result.batches if len(result.batches) > 1 else []
    if len(shown) > MOST_BATCHES:
        shown = [batch for batch in shown if not batch.passed][-MOST_BATCHES:]
    heading = "batch" if result.evidence.by else "file"
    return [{heading if k == "file" else k: v for k, v in _count(b).items()} for b in shown]


def batches_title(result: CheckResult) -> str:
    return "Batches" if len(result.batches) <= MOST_BATCHES else "The latest batches that failed"


def shards(result: CheckResult) -> dict[str, Table]:
    """The files of directories and globs, which have a limit but are judged together."""
    files = (
        result.files if len(result.files) > len(result.batches) and not result.evidence.by else []
    )
    if len(files) <= 3 * LISTED + 1:  # a month of days
        return {"Files, judged together": list(map(_count, files))}
    most = sorted(files, key=share, reverse=True)[:LISTED]
    return {"Most flagged files, judged with the others": list(map(_count, most))}


def _group(result: CheckResult, group: Group) -> dict[str, str]:
    examples = (example_parts(example)[0] for example in group.examples[:2])
    cells = {"group": str(group.group), "size": f"{group.size:,}"}
    cells["examples"] = "; ".join(shortened(text, LONGEST_CELL // 2) for text in examples)
    if group.first_seen:
        cells["first seen"] = group.first_seen
    nearest = class_name(result.evidence.gate.detector, group.nearest_class)
    return cells | {"nearest class": shortened(nearest, LONGEST_CELL)}


def tables(result: CheckResult) -> dict[str, Table]:
    groups = [_group(result, group) for group in new_groups(result)]
    groups = [{k: v for k, v in row.items() if any(other[k] for other in groups)} for row in groups]
    title = "Groups of rows" if result.evidence.gate.detector.table else "New classes"
    titled = {title: groups, batches_title(result): batches(result), **shards(result)}
    titled["Worst rows"] = worst_rows(result, result.worst)
    return {title: rows for title, rows in titled.items() if rows}
