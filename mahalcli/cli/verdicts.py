"""What `check` and `monitor` share: their limits, their reports and their exit code."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import mahalcli
from mahalcli.cli import options as shared
from mahalcli.cli.display.terminal import show, show_json, show_table
from mahalcli.cli.guard import BATCH_FAILED, Finished, explain
from mahalcli.cli.session import check_outputs
from mahalcli.errors import MahalError
from mahalcli.model.calibration import DEFAULT_ALPHA, DEFAULT_TOLERANCE
from mahalcli.storage.atomic import append_text, write_text

if TYPE_CHECKING:
    from mahalcli.gate.result import CheckResult


class Limits(shared.Knowing):
    strict: Annotated[bool, Option("--strict", help="Fail on warnings of changed values too.")] = (
        False
    )
    skip: Annotated[
        list[str] | None,
        Option(
            metavar="TEST",
            help="Leave out a test, by the name that the report gives it. Repeatable.",
        ),
    ] = None
    alpha: shared.Alpha = DEFAULT_ALPHA
    tolerance: Annotated[
        float, Option(metavar="SHARE", help="Harmless drift to allow on top of --alpha.")
    ] = DEFAULT_TOLERANCE
    max_rate: Annotated[
        float | None,
        Option(metavar="SHARE", help="A plain limit on the flagged share, in place of the test."),
    ] = None
    max_invalid: Annotated[
        float, Option(metavar="SHARE", help="Allow this share of rows with NaN or infinity.")
    ] = 0.0
    min_rows: Annotated[int | None, Option(metavar="N", help="Fail a batch with fewer rows.")] = (
        None
    )
    allow_drift: Annotated[
        str | None,
        Option(metavar="COLUMNS", help="Report a changed distribution of these without failing."),
    ] = None


class Reports(shared.Group):
    form: shared.ReportFormat = "table"
    html: Annotated[str | None, shared.file("--html", help="Also write a web page.")] = None
    junit: Annotated[str | None, shared.file("--junit", help="Also write JUnit XML.")] = None
    markdown: Annotated[
        str | None, shared.file("--markdown", help="Also write a Markdown job summary.")
    ] = None


def report_verdict(
    judge: Callable[[], tuple["CheckResult", bool]],
    reports: dict[str, Any],
    features: list[str],
    *other_inputs: str | None,
    quiet: bool,
) -> None:
    """`judge` also says whether it kept a column unasked, which no log should then get."""
    from mahalcli.gate.story import with_story
    from mahalcli.output.reports.junit import junit_error

    html, junit, markdown = map(reports.get, ("html", "junit", "markdown"))
    check_outputs([junit], *features, *other_inputs)
    try:
        check_outputs([junit, markdown, html], *features, *other_inputs)
        shown, is_unasked = judge()
        result = with_story(shown.without_kept()) if is_unasked else shown
        if markdown:
            # Other steps of a GitHub job write to the same file.
            summary = os.environ.get("GITHUB_STEP_SUMMARY", "")
            if os.path.realpath(markdown) == os.path.realpath(summary):
                append_text(markdown, "\n" + mahalcli.markdown_report(result))
            else:
                write_text(markdown, mahalcli.markdown_report(result))
        if html:
            encoder = result.evidence.gate.detector.encoding.encoder
            has_images = encoder and encoder.kind == "image"
            write_text(html, mahalcli.html_report(shown if has_images else result))
    except Exception as error:
        if junit:
            with suppress(MahalError):
                write_text(junit, junit_error(", ".join(features[:3]), list(explain(error))))
        raise
    if junit:
        write_text(junit, mahalcli.junit_report(result))
    if reports["form"] == "json":
        show_json(result.to_dict())
    else:
        _show(shown, quiet)
    if not result.passed:
        raise Finished(BATCH_FAILED)


def _show(result: "CheckResult", quiet: bool) -> None:
    from mahalcli.output.reports import content

    headline, *others = content.summary(result)
    show(f"{'PASSED' if result.passed else 'FAILED'}: {headline}")
    show(*(f"  - {line}" for line in others))
    show(*(f"WARNING: {line}" for line in content.warnings(result)))
    show(*result.advice.splitlines())
    for title, rows in {} if quiet else content.tables(result).items():
        show("", f"{title}:")
        show_table(rows, content.NUMERIC_HEADINGS)
