"""What went wrong and since when, in the order in which a reader wants to know it."""

import json
from dataclasses import replace
from typing import Any

from mahalcli.errors import counted, listed
from mahalcli.gate.answers import days_of
from mahalcli.gate.checks import RANKS
from mahalcli.gate.diagnosis import NUMBERS
from mahalcli.gate.figures import percent
from mahalcli.gate.groups import Group, class_name
from mahalcli.gate.result import CheckResult, Failure, Line
from mahalcli.inputs.options import BY_FILE
from mahalcli.stats.calendar import period_of
from mahalcli.text import EXAMPLES, NAMED, as_text, shortened

LONGEST_DELAY = 31  # days, beyond which rows are not merely late
LONGEST_EXAMPLE = 80
SIDE_EFFECTS = "columns: total", "formats: decimals"  # of a column's wrong values
OF_VALUES = "columns", "relations", "categories"  # the tests whose faults make rows look new


def example_parts(example: dict[str, Any]) -> tuple[str, str]:
    """What reads most like the row's text, and the rest of what is known of it."""
    side = [text for key, value in example.items() if key != "row" and (text := as_text(value))]
    if not side:
        return f"row {example['row']}", ""
    side.remove(main := max(side, key=lambda text: (text.count(" "), len(text))))
    return main, " · ".join(side)


def presence(group: Group, rows: dict[str, int]) -> str:
    """Says when a group was there, as in "since 2026-03-04: 0.8% to 5.4% of rows"."""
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
    example = group.examples[0]
    near = class_name(result.evidence.gate.detector, group.nearest_class)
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


def _in_mid_sentence(clause: str) -> str:
    """Lowers the first letter, unless it belongs to a column's name."""
    is_word = clause.startswith(("The ", "There ", "Too ", "A new ", "All or ", "Some "))
    return clause[0].lower() + clause[1:] if is_word else clause


def _failure_text(result: CheckResult, failure: Failure, clause: str) -> str:
    batches, names = failure.batches, [result.batches[index].file for index in failure.batches]
    since = failure.since if batches == list(range(len(result.batches))) else None
    if len(result.batches) == 1 and not since:
        is_shard = failure.worst_batch != result.batches[0].file and len(result.files) > 1
        if not (is_shard or period_of(failure.worst_batch)):
            return clause
    clause = _in_mid_sentence(clause)
    if since:
        return f"Since {since}, {clause}"
    if len(batches) < 2:
        return f"In {failure.worst_batch if batches else 'all the batches together'}, {clause}"
    # Values such as north or S7 are in no order of time.
    is_timeline = result.evidence.by in (None, BY_FILE) or names[0][:1].isdigit()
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
    """The significant ones. Those that a broken column explains are told as that."""
    failed = {failure.test.name for failure in result.evidence.failures}
    if "encoder" in failed or (result.evidence.gate.detector.table and failed & {*OF_VALUES}):
        return []
    broken = {f.worst.subject for f in result.evidence.failures if f.test.name == "columns"}
    return [g for g in result.groups if g.significant and NUMBERS.format(g.column) not in broken]


def _once_each(failures: list[Failure]) -> list[Failure]:
    """Several tests may see one problem. The best told of them stands for all."""
    found: dict[str, Failure] = {}
    for failure in failures:
        first = found.get(failure.worst.subject, failure)
        best = failure if failure.worst.is_diagnosed > first.worst.is_diagnosed else first
        found[failure.worst.subject] = best._replace(
            batches=sorted({*first.batches, *failure.batches}),
            since=min(filter(None, (first.since, failure.since)), default=None),
        )
    return list(found.values())


def _causes_of(failure: Failure, causes: list[Failure], is_table: bool) -> list[Failure]:
    """Finds the other failures of which this one may be only a symptom."""
    test, others = failure.test, [cause for cause in causes if cause is not failure]
    names = ["encoder"] if test.is_symptom or test.name in ("columns", "duplicates") else []
    if test.name in ("keys", "rows"):
        names = ["duplicates", "repeated"]
    elif failure.worst.statistic in SIDE_EFFECTS:
        alike = (cause for cause in others if cause.worst.columns == failure.worst.columns)
        return [cause for cause in alike if cause.worst.statistic not in SIDE_EFFECTS]
    elif test.name == "segments":
        named = (cause for cause in others if cause.test.name in (*OF_VALUES, "missing", "keys"))
        of_its_columns = [c for c in named if set(c.worst.columns) & set(failure.worst.columns)]
        are_many = sum(cause.test is test for cause in causes) > NAMED
        is_diagnosed = any(cause.worst.is_diagnosed for cause in of_its_columns)
        return of_its_columns if are_many or is_diagnosed else []
    elif is_table and test.name == "groups":
        names += OF_VALUES
    elif is_table and test.is_symptom:
        return [cause for cause in others if not cause.test.is_symptom]
    elif is_table and failure.worst.statistic.startswith(("relations: beyond", "relations: far")):
        # A wrong number makes its relatives look odd too. Where it moved as well, it is the one.
        if not failure.worst.is_diagnosed:
            return [cause for cause in others if cause.worst.is_diagnosed]
        return [c for c in others if c.worst.is_diagnosed and c.test.name == "columns"]
    return [cause for cause in others if cause.test.name in names]


def _is_explained(failure: Failure, causes: list[Failure], is_table: bool) -> bool:
    own = _causes_of(failure, causes, is_table)
    return bool(own) and set(failure.batches) <= {batch for cause in own for batch in cause.batches}


def unexplained(
    result: CheckResult, failures: list[Failure], causes: list[Failure]
) -> list[Failure]:
    is_table = result.evidence.gate.detector.table is not None
    return [failure for failure in failures if not _is_explained(failure, causes, is_table)]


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
    failures = unexplained(result, failures, causes)
    changed = [failure for failure in failures if failure.test.name == "columns"]
    are_many = len(changed) > NAMED and not (is_table or result.evidence.gate.detector.columns)
    if are_many:
        lines.append(_moved_as_a_whole(result, changed))
    alike = [f for f in failures if f.worst.statistic.startswith(("segments", "times: rows"))]
    alike.sort(key=lambda failure: -failure.worst.excess)
    for failure in failures:
        if any(failure is other for other in alike):
            if failure is alike[0]:  # a key has many values, so a few stand for the rest
                rest = [_in_mid_sentence(other.worst.clause) for other in alike[1:NAMED]]
                if len(alike) > NAMED:
                    rest.append(f"and {len(alike) - NAMED:,} more like these")
                clause = "; ".join([failure.worst.clause, *rest])
                lines.append(Line(_failure_text(result, failure, clause), failure))
        elif failure.test.name == "groups" and ((new := new_groups(result)) or changed):
            lines += [Line(_group_text(result, g), failure, g) for g in new[:EXAMPLES]]
        elif failure.test.name != "columns" or not are_many:
            lines.append(Line(_failure_text(result, failure, failure.worst.clause), failure))
    longest = max((len(failure.batches) for failure in failures), default=0)

    def rank(line: Line) -> tuple[bool, bool, int, float]:
        test = line.failure.test
        follows = (test.is_symptom and not line.group) or (test.name == "columns" and are_many)
        follows |= line.group is not None and line.group.column is not None
        # Within a factor of two, a problem that fails more batches may just be easier to see.
        is_brief = 2 * len(line.failure.batches) < longest
        return follows, is_brief, RANKS[test.name], -line.failure.worst.excess

    return tuple(line._replace(text=f"{line.text}.") for line in sorted(lines, key=rank))


def with_story(result: CheckResult) -> CheckResult:
    failures, warnings = _once_each(result.evidence.failures), _once_each(result.evidence.warnings)
    told = {failure.worst.subject for failure in failures}
    warnings = [warning for warning in warnings if warning.worst.subject not in told]
    evidence = result.evidence._replace(
        story=_story(result, failures, failures),
        warning_story=_story(result, warnings, failures + warnings),
    )
    return replace(
        result, evidence=evidence._replace(advice=advice(replace(result, evidence=evidence)))
    )


def allowed_drift(result: CheckResult) -> list[str]:
    allowed = sorted(_once_each(result.evidence.allowed), key=lambda failure: -failure.worst.excess)
    return [f"Allowed to drift: {_failure_text(result, f, f.worst.clause)}." for f in allowed]


def advice(result: CheckResult) -> str:
    """What to add to the settings if the first failure is no fault, or an empty text."""
    evidence = result.evidence
    failure = evidence.story[0].failure if evidence.story else None
    if not (failure and failure.batches) or failure.test.judges_rows:
        return ""
    names = [result.batches[index].file for index in failure.batches]
    if not (first := days_of(failure.since or names[0])) or not (last := days_of(names[-1])):
        return ""
    if failure.worst.statistic == "times: no rows" and evidence.gate.window:
        if (late := (last[1] - first[0]).days + 1) > LONGEST_DELAY:
            return (
                f"If this is an old copy of the table, judge it as of then with --now {first[0]}."
            )
        return (
            f"If rows always come this late, pass --delay {late}d. If it was a holiday, pass "
            f"--holidays with your country, or --holidays {last[1]}. If the table is no log, set "
            "ignore = true under its [tables.NAME]."
        )
    if failure.worst.statistic.startswith(("rows", "times")):
        return f"If it was a holiday, pass --holidays with your country, or --holidays {last[1]}."
    as_toml = json.dumps(failure.worst.columns, ensure_ascii=False)
    columns = f"\ncolumns = {as_toml}" if failure.worst.columns else ""
    return f"If this is the new normal, add to mahal.toml:\n[[accept]]\nsince = {first[0]}{columns}"
