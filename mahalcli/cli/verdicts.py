"""What `check` and `monitor` share: their limits, their reports and their exit code."""

import os
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import mahalcli
from mahalcli.cli import options as shared
from mahalcli.cli.display.messages import say
from mahalcli.cli.display.terminal import show, show_json, show_table
from mahalcli.cli.guard import BATCH_FAILED, ERROR, Finished, explain
from mahalcli.cli.session import check_outputs
from mahalcli.errors import MahalError, listed
from mahalcli.model.calibration import DEFAULT_ALPHA, DEFAULT_TOLERANCE
from mahalcli.storage.atomic import append_text, write_text

if TYPE_CHECKING:
    from mahalcli.gate.result import CheckResult, DatabaseResult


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
    judge: Callable[[], tuple[Any, bool]],
    reports: dict[str, Any],
    features: list[str],
    *other_inputs: str | None,
    quiet: bool,
) -> None:
    """Runs `judge`, writes the reports and exits. A column that it kept unasked is only shown."""
    from mahalcli.gate.story import with_story
    from mahalcli.output.reports.content import verdict

    files = {form: reports[form] for form in ("markdown", "html", "junit") if form in reports}
    inputs, written = (*features, *other_inputs), []
    try:
        check_outputs(list(files.values()), *inputs)
        shown, is_unasked = judge()
        result = with_story(shown.without_kept()) if is_unasked else shown
        for form, path in files.items():
            encoder = (
                is_unasked and form == "html" and shown.evidence.gate.detector.encoding.encoder
            )
            has_images = encoder and encoder.kind == "image"
            _write(path, getattr(mahalcli, f"{form}_report")(shown if has_images else result))
            written.append(form)
    except Exception as error:  # no report is to keep the verdict of an earlier run
        for form in files.keys() - written:
            with suppress(MahalError):
                check_outputs([files[form]], *inputs)
                report = import_module(f"mahalcli.output.reports.{form}").error_report
                _write(files[form], report(listed(features, 3), list(explain(error))))
        raise
    if reports["form"] == "json":
        show_json(result.to_dict())
    else:
        _show(shown, quiet)
    if not result.passed:
        raise Finished(ERROR if verdict(result) == "error" else BATCH_FAILED)


def _write(path: str, text: str) -> None:
    # Other steps of a GitHub job write to its summary too.
    if os.path.realpath(path) == os.path.realpath(os.environ.get("GITHUB_STEP_SUMMARY", "")):
        append_text(path, f"\n{text}")
    else:
        write_text(path, text)


def _show(result: "CheckResult | DatabaseResult", quiet: bool) -> None:
    from mahalcli.gate.result import DatabaseResult
    from mahalcli.output.reports import content

    verdict = content.verdict(result).upper()
    if isinstance(result, DatabaseResult):
        show(f"{verdict}: {content.tables_headline(result)}")
        show(*(f"  - {name}: {line}" for name, line in content.table_lines(result).items()))
        for name in () if quiet else (name for name in result.skipped if name not in result.unread):
            say(f"Skipped {name}. {result.skipped[name]}")
        return
    headline, *others = content.summary(result)
    show(f"{verdict}: {headline}", *(f"  - {line}" for line in others))
    show(*(f"WARNING: {line}" for line in content.warnings(result)), *result.advice.splitlines())
    for title, rows in {} if quiet or result.passed else content.tables(result).items():
        show("", f"{title}:")
        show_table(rows, content.NUMERIC_HEADINGS)
