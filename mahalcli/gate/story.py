"""What went wrong and since when, in the order in which a reader wants to know it."""

from dataclasses import replace
from typing import Any

from mahalcli.errors import counted, listed
from mahalcli.gate.figures import percent
from mahalcli.gate.groups import Group, class_name
from mahalcli.gate.result import CheckResult, Failure, Line
from mahalcli.text import as_text, shortened

FEW_COLUMNS = 3  # with more changed in an embedding, no one column is the story
LONGEST_EXAMPLE = 80
MOST_GROUPS = 5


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


def _failure_text(result: CheckResult, failure: Failure, clause: str) -> str:
    batches, names = failure.batches, [result.batches[index].file for index in failure.batches]
    if len(result.batches) == 1:
        is_shard = failure.worst_batch != result.batches[0].file and len(result.files) > 1
        is_empty_period = failure.worst.statistic == "times: no rows"
        return f"In {failure.worst_batch}, {clause}" if is_shard or is_empty_period else clause
    if clause.split()[0] in ("The", "There", "Too", "A", "All", "Some"):
        clause = clause[0].lower() + clause[1:]
    if len(batches) < 2:
        return f"In {names[0] if batches else 'all the batches together'}, {clause}"
    # Names without a digit, such as regions, are in no order of time.
    is_timeline = not result.evidence.by or any(map(str.isdigit, names[0]))
    if is_timeline and batches == list(range(batches[0], batches[-1] + 1)):
        is_ongoing = batches[-1] == len(result.batches) - 1
        when = f"Since {names[0]}" if is_ongoing else f"From {names[0]} to {names[-1]}"
    else:
        when = f"In {len(names):,} batches ({listed(names, 4)})"
    is_alike = (
        failure.worst.is_diagnosed
        or failure.worst.statistic not in result.evidence.readings[batches[0]]
    )
    return f"{when}, {clause}" + ("" if is_alike else f" (at its worst, in {failure.worst_batch})")


def new_groups(result: CheckResult) -> list[Group]:
    """The significant ones. In a table, those that a broken column explains are told as that."""
    is_explained = any(not failure.test.is_symptom for failure in result.evidence.failures)
    if result.evidence.gate.detector.table and is_explained:
        return []
    return [group for group in result.groups if group.significant]


def _once_each(failures: list[Failure]) -> list[Failure]:
    """Several tests may see one problem. The best told of them stands for all."""
    found: dict[str, Failure] = {}
    for failure in failures:
        first = found.get(failure.worst.subject, failure)
        best = failure if failure.worst.is_diagnosed > first.worst.is_diagnosed else first
        found[failure.worst.subject] = best._replace(
            batches=sorted({*first.batches, *failure.batches})
        )
    return list(found.values())


def _is_explained(failure: Failure, causes: list[Failure], is_table: bool) -> bool:
    """By other failures in the same batches, of which it is only a sign."""
    name = failure.test.name
    if name in ("keys", "rows"):
        causes = [cause for cause in causes if cause.test.name in ("duplicates", "repeated")]
    elif is_table and (
        failure.test.is_symptom or failure.worst.statistic.startswith("relations: beyond")
    ):
        causes = [c for c in causes if c is not failure and not c.test.is_symptom]
        if name == "relations":  # a wrong number makes its relatives look odd too
            causes = [c for c in causes if c.worst.is_diagnosed and not failure.worst.is_diagnosed]
    else:
        return False
    return bool(causes) and set(failure.batches) <= {
        batch for cause in causes for batch in cause.batches
    }


def _moved_as_a_whole(result: CheckResult, changed: list[Failure]) -> Line:
    """An embedding's columns mean nothing one by one."""
    greatest = max(changed, key=lambda failure: failure.worst.excess)
    failure = greatest._replace(batches=sorted({batch for f in changed for batch in f.batches}))
    dim = result.evidence.gate.detector.dim
    clause = f"The rows as a whole have moved, in {len(changed):,} of {dim:,} columns"
    examples = [
        example_parts({"row": row.row, "id": row.id, **row.kept})[0] for row in result.worst[:3]
    ]
    if examples:
        clause += (
            f". The strangest are {listed(shortened(text, LONGEST_EXAMPLE) for text in examples)}"
        )
    return Line(_failure_text(result, failure, clause), failure)


def _story(result: CheckResult, failures: list[Failure], causes: list[Failure]) -> tuple[Line, ...]:
    """A line for each problem. What explains the others and lasts longest comes first."""
    is_table, lines = result.evidence.gate.detector.table is not None, list[Line]()
    failures = [f for f in failures if not _is_explained(f, causes, is_table)]
    changed = [failure for failure in failures if failure.test.name == "columns"]
    are_many = len(changed) > FEW_COLUMNS and not (
        is_table or result.evidence.gate.detector.columns
    )
    if are_many:
        lines.append(_moved_as_a_whole(result, changed))
    for failure in failures:
        if failure.test.name == "groups" and (new := new_groups(result)):
            lines += [Line(_group_text(result, g), failure, g) for g in new[:MOST_GROUPS]]
        elif failure.test.name != "columns" or not are_many:
            lines.append(Line(_failure_text(result, failure, failure.worst.clause), failure))
    longest = max((len(failure.batches) for failure in failures), default=0)

    def rank(line: Line) -> tuple[bool, bool, int, float]:
        test = line.failure.test
        follows = (test.is_symptom and not line.group) or (test.name == "columns" and are_many)
        follows |= line.group is not None and line.group.column is not None
        # Within a factor of two, a problem that fails more batches may just be easier to see.
        return (
            follows,
            2 * len(line.failure.batches) < longest,
            test.rank,
            -line.failure.worst.excess,
        )

    return tuple(line._replace(text=f"{line.text}.") for line in sorted(lines, key=rank))


def with_story(result: CheckResult) -> CheckResult:
    failures, warnings = _once_each(result.evidence.failures), _once_each(result.evidence.warnings)
    told = {failure.worst.subject for failure in failures}
    warnings = [warning for warning in warnings if warning.worst.subject not in told]
    evidence = result.evidence._replace(
        story=_story(result, failures, failures),
        warning_story=_story(result, warnings, failures + warnings),
    )
    return replace(result, evidence=evidence)


def allowed_drift(result: CheckResult) -> list[str]:
    allowed = sorted(result.evidence.allowed, key=lambda failure: -failure.worst.excess)
    return [f"Allowed to drift: {_failure_text(result, f, f.worst.clause)}." for f in allowed]
