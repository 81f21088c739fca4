"""What went wrong and since when, in the order in which a reader wants to know it."""

from typing import Any, NamedTuple

from mahalcli.errors import counted, listed
from mahalcli.operations.gate.figures import percent
from mahalcli.operations.gate.groups import Group
from mahalcli.operations.gate.new_groups import class_name
from mahalcli.operations.gate.result import CheckResult, Failure
from mahalcli.text import as_text, shortened

# Causes come before what follows from them.
CAUSES = "rules", "invalid", "encoder", "missing", "categories", "columns", "relations", "groups"
CAUSES_OF_ROWS = "duplicates", "rows"
SYMPTOMS = "classes", "flagged"
FEW_COLUMNS = 3  # with more changed in an embedding, no one column is the story
LONGEST_EXAMPLE = 80
MOST_GROUPS = 5


class Line(NamedTuple):
    test: str
    text: str
    failure: Failure
    group: Group | None = None


def example_parts(example: dict[str, Any]) -> tuple[str, str]:
    """What reads most like the row's text, and the rest of what is known of it."""
    side = [text for key, value in example.items() if key != "row" and (text := as_text(value))]
    if not side:
        return f"row {example['row']}", ""
    side.remove(main := max(side, key=lambda text: (text.count(" "), len(text))))
    return main, " · ".join(side)


def presence(group: Group, rows: dict[str, int]) -> str:
    """Such as "since 2026-03-04: 0.8% to 5.4% of rows". `rows` has those of each batch."""
    names = list(group.by_batch)
    later = names[names.index(group.first_seen or names[0]) :]
    while len(later) > 1 and not group.by_batch[later[-1]]:
        later.pop()
    shares = [group.by_batch[name] / rows[name] for name in later if group.by_batch[name]] or [0]
    span = " to ".join(dict.fromkeys(percent(share) for share in (min(shares), max(shares))))
    when = f"from {later[0]} to {later[-1]}"
    if len(later) == 1 or later[-1] == names[-1]:
        when = f"{'in' if len(later) == 1 else 'since'} {later[0]}"
    return f"{when}: {span} of rows"


def batch_rows(result: CheckResult) -> dict[str, int]:
    rows = dict.fromkeys((batch.file for batch in result.batches), 0)
    for batch in result.batches:
        rows[batch.file] += batch.rows
    return rows


def _group_text(result: CheckResult, group: Group) -> str:
    example, near = (
        group.examples[0],
        class_name(result.evidence.gate.detector, group.nearest_class),
    )
    text = "A new kind of row"
    if len(example) > 1:
        text += f", like '{shortened(example_parts(example)[0], LONGEST_EXAMPLE)}'"
    elif near:
        text += f", near class {near}"
    if group.by_batch:
        text += f", {presence(group, batch_rows(result))}"
    else:
        text += f": {counted(group.size, 'row')} ({percent(group.size / result.rows)})"
    if group.column is not None:
        text += f". It differs mostly in column {group.column}, which may just be broken"
    return text


def _failure_text(result: CheckResult, failure: Failure) -> str:
    clause, batches = failure.worst.clause, failure.batches
    names = [result.batches[index].file for index in batches]
    if len(result.batches) == 1:
        is_shard = failure.worst_batch != result.batches[0].file and len(result.files) > 1
        return f"In {failure.worst_batch}: {clause}" if is_shard else clause
    if len(batches) < 2:
        return f"In {names[0] if batches else 'all the batches together'}: {clause}"
    # Names without a digit, such as regions, are in no order of time.
    is_timeline = not result.evidence.by or any(map(str.isdigit, names[0]))
    if is_timeline and batches == list(range(batches[0], batches[-1] + 1)):
        is_ongoing = batches[-1] == len(result.batches) - 1
        when = f"Since {names[0]}" if is_ongoing else f"From {names[0]} to {names[-1]}"
    else:
        when = f"In {len(names):,} batches ({listed(names, 4)})"
    return f"{when}: {clause} (at its worst, in {failure.worst_batch})"


def new_groups(result: CheckResult) -> list[Group]:
    """The significant ones. In a table, one that a broken column explains is told as that."""
    others = (f for f in result.evidence.failures if f.test not in ("groups", *SYMPTOMS))
    is_table = result.evidence.gate.detector.table is not None
    broken = {column for failure in others for column in failure.worst.columns if is_table}
    return [group for group in result.groups if group.significant and group.column not in broken]


def story(result: CheckResult) -> list[Line]:
    """A line for each problem. What explains the others and lasts longest comes first."""
    evidence, lines = result.evidence, list[Line]()
    changed = [failure for failure in evidence.failures if failure.test == "columns"]
    are_many = len(changed) > FEW_COLUMNS and not evidence.gate.detector.table
    greatest = max(changed, key=lambda failure: failure.worst.excess, default=None)
    new = new_groups(result)
    for failure in evidence.failures:
        text = _failure_text(result, failure)
        if failure.test == "groups" and any(group.significant for group in result.groups):
            lines += [Line("groups", _group_text(result, g), failure, g) for g in new[:MOST_GROUPS]]
        elif failure.test != "columns" or not are_many:
            lines.append(Line(failure.test, text, failure))
        elif failure is greatest:
            more = f". {counted(len(changed) - 1, 'other column')} changed too"
            lines.append(Line(failure.test, text + more, failure))

    def rank(line: Line) -> tuple[bool, bool, int, float]:
        follows = line.test in SYMPTOMS or (line.test == "columns" and are_many)
        follows |= line.group is not None and line.group.column is not None
        order = (*CAUSES, *CAUSES_OF_ROWS, *SYMPTOMS).index(line.test)
        # Within a factor of two, a problem that fails more batches may just be easier to see.
        is_brief = 2 * len(line.failure.batches) < longest
        return follows, is_brief, order, -line.failure.worst.excess

    longest = max((len(failure.batches) for failure in evidence.failures), default=0)
    return [line._replace(text=f"{line.text}.") for line in sorted(lines, key=rank)]


def allowed_drift(result: CheckResult) -> list[str]:
    allowed = sorted(result.evidence.allowed, key=lambda failure: -failure.worst.excess)
    return [f"Allowed to drift: {_failure_text(result, failure)}." for failure in allowed]
