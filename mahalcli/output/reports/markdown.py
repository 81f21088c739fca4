"""`check`'s report for a job summary."""

from mahalcli.gate.result import CheckResult, DatabaseResult
from mahalcli.output.reports.content import (
    NUMERIC_HEADINGS,
    OWN_HEADINGS,
    summary,
    table_lines,
    tables,
    tables_headline,
    warnings,
)
from mahalcli.text import LISTED, markdown, markdown_code


def error_report(name: str, lines: list[str]) -> str:
    return "\n\n".join([f"## mahal could not check {markdown(name)}", *map(markdown, lines)]) + "\n"


def markdown_report(result: CheckResult | DatabaseResult) -> str:
    """The verdict, its reasons and the tables, as GitHub's Markdown."""
    lines = [f"## mahal check {'passed' if result.passed else 'failed'}", ""]
    if isinstance(result, DatabaseResult):
        told = [f"- {markdown_code(k)}: {markdown(v)}" for k, v in table_lines(result).items()]
        more = [f"- And {len(told) - LISTED} more tables."] * (len(told) > LISTED)
        lines += [markdown(tables_headline(result)), "", *told[:LISTED], *more]
        return "\n".join(lines) + "\n"
    headline, *others = map(markdown, summary(result))
    lines += [headline if result.passed else f"**{headline}**", ""]
    lines += [f"- {line}" for line in others]
    if changes := warnings(result):
        lines += ["", "### Warnings", "", *(f"- {markdown(line)}" for line in changes)]
    for title, rows in {} if result.passed else tables(result).items():
        headings = [key if key in OWN_HEADINGS else markdown(key) for key in rows[0]]
        lines += ["", f"### {title}", "", _row(headings)]
        lines.append(_row(["--:" if key in NUMERIC_HEADINGS else "---" for key in rows[0]]))
        for row in rows:
            lines.append(_row([_cell(heading, text) for heading, text in row.items()]))
    return "\n".join(lines) + "\n"


def _cell(heading: str, text: str) -> str:
    if heading == "reason":  # mahal's sentence, which may quote a table's names and values
        return markdown(text)
    return text if heading in OWN_HEADINGS else markdown_code(text)


def _row(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"
