"""The result of `check`, worded for people and for CI systems."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from mahalcli.errors import counted
from mahalcli.operations.gate.check import CheckResult, FileCount
from mahalcli.text import markdown, markdown_code, visible

NUMERIC_HEADINGS = ("row", "score", "p_value", "rows", "flagged")


def headline(result: CheckResult) -> str:
    share = f" ({result.flagged / result.rows:.1%})" if result.rows else ""
    where = result.files[0].file if len(result.files) == 1 else counted(len(result.files), "file")
    return (
        f"{result.flagged:,} of {counted(result.rows, 'row')} flagged{share} in {where}; "
        f"up to {result.max_flagged:,} allowed ({result.rule})."
    )


def worst_rows(result: CheckResult) -> list[dict[str, str]]:
    """With several files, `row` counts within the file that is named."""
    table = []
    for worst in result.worst:
        cells = {"file": worst.file} if len(result.files) > 1 else {}
        cells["row"] = str(worst.file_row)
        cells["class"] = "" if worst.label is None else str(worst.label)
        cells["score"] = "" if worst.score is None else f"{worst.score:.6g}"
        cells["p_value"] = "" if worst.p_value is None else f"{worst.p_value:.2g}"
        cells["reason"] = worst.reason
        table.append(cells if worst.id is None else cells | {"id": str(worst.id)})
    return table


def worst_files(result: CheckResult, most: int = 5) -> list[dict[str, str]]:
    """The files with the highest flagged shares, if there are several."""
    if len(result.files) < 2:
        return []
    return [
        {
            "file": file.file,
            "rows": f"{file.rows:,}",
            "flagged": f"{file.flagged:,} ({_share(file):.1%})",
        }
        for file in sorted(result.files, key=_share, reverse=True)[:most]
    ]


def _share(file: FileCount) -> float:
    return file.flagged / max(file.rows, 1)


def tables(result: CheckResult) -> dict[str, list[dict[str, str]]]:
    titled = {"Most flagged files": worst_files(result), "Worst rows": worst_rows(result)}
    return {title: rows for title, rows in titled.items() if rows}


def markdown_report(result: CheckResult) -> str:
    """For a job summary."""
    lines = [f"## mahal check {'passed' if result.passed else 'failed'}", ""]
    lines += [markdown(headline(result)), ""]
    lines += [f"- {markdown(reason)}" for reason in result.reasons]
    for title, rows in tables(result).items():
        lines += ["", f"### {title}", "", _markdown_row(list(rows[0]))]
        lines.append(
            _markdown_row(["--:" if key in NUMERIC_HEADINGS else "---" for key in rows[0]])
        )
        for row in rows:
            users = ("file", "class", "id")
            lines.append(
                _markdown_row([markdown_code(v) if k in users else v for k, v in row.items()])
            )
    return "\n".join(lines) + "\n"


def _markdown_row(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def junit_report(result: CheckResult) -> str:
    """One test case for each of the gate's tests."""
    failed = sum(map(bool, result.failures.values()))
    counts = {"tests": str(len(result.failures)), "failures": str(failed), "errors": "0"}
    root = Element("testsuites", counts)
    suite = SubElement(root, "testsuite", counts, name="mahal check")
    rows = [", ".join(f"{k} {v}" for k, v in row.items() if v) for row in worst_rows(result)]
    details = "\n".join(map(visible, [headline(result), *rows]))
    for name, reasons in result.failures.items():
        case = SubElement(suite, "testcase", classname="mahal check", name=name)
        if reasons:
            SubElement(case, "failure", message=visible(" ".join(reasons))).text = details
    SubElement(suite, "system-out").text = details
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'
