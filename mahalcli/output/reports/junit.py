"""`check`'s report as JUnit XML.

GitLab shows a failure's text rather than its message, and keeps one of two tests with one name.
"""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from mahalcli.gate.result import CheckResult
from mahalcli.output.reports.content import batch_name, flagged_line, summary, warnings, worst_rows
from mahalcli.text import visible

SUITE = "mahal check"


def junit_report(result: CheckResult) -> str:
    """One test case for each of the gate's tests."""
    failed = sum(not t.passed for t in result.tests)
    skipped = sum(not t.tested for t in result.tests)
    root, suite = _suite(tests=len(result.tests), failures=failed, errors=0, skipped=skipped)
    rows = [
        ", ".join(f"{k} {v}" for k, v in row.items() if v)
        for row in worst_rows(result, result.worst)
    ]
    details = list(dict.fromkeys([*summary(result), flagged_line(result), *rows]))
    for test, (title, reasons) in zip(result.tests, result.failures.items(), strict=True):
        case = _case(suite, batch_name(result), title)
        if reasons:
            SubElement(case, "failure", message=visible(test.reason)).text = _text(
                reasons + details
            )
        elif not test.tested:
            SubElement(case, "skipped", message=visible(test.reason))
        elif test.warned:
            SubElement(case, "system-out").text = _text([test.reason])
    details += [f"Warning: {line}" for line in warnings(result)]
    SubElement(suite, "system-out").text = _text(details)
    return _document(root)


def junit_error(batch: str, lines: list[str]) -> str:
    """For a check that could not be made, so that CI shows why and not an older report."""
    root, suite = _suite(tests=1, failures=0, errors=1)
    SubElement(
        _case(suite, batch, "can be checked"), "error", message=visible(lines[0])
    ).text = _text(lines)
    return _document(root)


def _suite(**counts: int) -> tuple[Element, Element]:
    attributes = {name: str(count) for name, count in counts.items()}
    root = Element("testsuites", attributes)
    return root, SubElement(root, "testsuite", attributes, name=SUITE)


def _case(suite: Element, batch: str, title: str) -> Element:
    return SubElement(suite, "testcase", classname=SUITE, name=visible(f"{batch}: {title}"))


def _text(lines: list[str]) -> str:
    return "\n".join(map(visible, lines))


def _document(root: Element) -> str:
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'
