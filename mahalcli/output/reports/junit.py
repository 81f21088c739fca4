"""`check`'s report as JUnit XML.

GitLab shows a failure's text rather than its message, and keeps one of two tests with one name.
"""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from mahalcli.gate.result import CheckResult, DatabaseResult
from mahalcli.output.reports.content import (
    flagged_line,
    subject,
    summary,
    warnings,
    worst_rows,
)
from mahalcli.text import visible

SUITE = "mahal check"
COUNTS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def junit_report(result: CheckResult | DatabaseResult) -> str:
    """One test case for each of the gate's tests, and a suite for each table of a database."""
    if isinstance(result, CheckResult):
        return _document([_suite(SUITE, result)])
    suites = [_suite(name, own) for name, own in result.tables.items()]
    for name, reason in result.skipped.items():
        suites.append(
            _unjudged(name, name, [reason], "error" if name in result.unread else "skipped")
        )
    return _document(suites)


def error_report(name: str, lines: list[str]) -> str:
    return _document([_unjudged(SUITE, name, lines, "error")])


def _suite(name: str, result: CheckResult) -> Element:
    suite = Element("testsuite", name=visible(name))
    rows = [
        ", ".join(f"{k} {v}" for k, v in row.items() if v)
        for row in worst_rows(result, result.worst)
    ]
    details = list(dict.fromkeys([*summary(result), flagged_line(result), *rows]))
    for test, (title, reasons) in zip(result.tests, result.failures.items(), strict=True):
        case, message = _case(suite, subject(result), title), visible(test.reason)
        if reasons:
            SubElement(case, "failure", message=message).text = _text(reasons + details)
        elif not test.tested:
            SubElement(case, "skipped", message=message)
        elif test.warned:
            SubElement(case, "system-out").text = message
    details += [f"Warning: {line}" for line in warnings(result)]
    SubElement(suite, "system-out").text = _text(details)
    return suite


def _unjudged(name: str, batch: str, lines: list[str], outcome: str) -> Element:
    suite = Element("testsuite", name=visible(name))
    case = _case(suite, batch, "can be checked")
    SubElement(case, outcome, message=visible(lines[0])).text = _text(lines)
    return suite


def _case(suite: Element, batch: str, title: str) -> Element:
    return SubElement(
        suite, "testcase", classname=suite.attrib["name"], name=visible(f"{batch}: {title}")
    )


def _text(lines: list[str]) -> str:
    return "\n".join(map(visible, lines))


def _document(suites: list[Element]) -> str:
    root = Element("testsuites")
    root.extend(suites)
    for element in root, *suites:
        for count, tag in COUNTS.items():
            element.set(count, str(len(element.findall(f".//{tag}"))))
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'
