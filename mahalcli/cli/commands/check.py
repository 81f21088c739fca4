import os
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

from typer import Context, Option

import mahalcli
from mahalcli.cli import options as shared
from mahalcli.cli.display.examples import text_to_show
from mahalcli.cli.display.terminal import show, show_json, show_table
from mahalcli.cli.guard import BATCH_FAILED, Finished, explain
from mahalcli.cli.session import check_outputs, open_engine
from mahalcli.cli.settings_file import COLUMNS
from mahalcli.errors import MahalError
from mahalcli.model.calibration import DEFAULT_ALPHA, DEFAULT_TOLERANCE
from mahalcli.storage.atomic import append_text, write_text

if TYPE_CHECKING:
    from mahalcli.gate.result import CheckResult


class Limits(shared.Group):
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


def command(
    context: Context,
    features: shared.Batch,
    *,
    model: shared.Model = shared.DEFAULT_MODEL,
    by: shared.By = None,
    limits: Limits,
    form: shared.ReportFormat = "table",
    html: Annotated[str | None, shared.file("--html", help="Also write a web page.")] = None,
    junit: Annotated[str | None, shared.file("--junit", help="Also write JUnit XML.")] = None,
    markdown: Annotated[
        str | None, shared.file("--markdown", help="Also write a Markdown job summary.")
    ] = None,
    side: shared.Side,
    reading: shared.Reading,
    threads: shared.Threads = None,
    scheduler: shared.Scheduler = None,
    quiet: shared.Quiet = False,
) -> None:
    """Pass or fail a batch, and say what changed.

    Exits 0 if it passes, 1 if it fails, and 2 on an error. It fails when too many rows are
    flagged, when it is empty or has invalid rows, and when the encoder looks broken. Each
    argument, or each batch of --by, is also judged as it would be alone.

    \b
    Example:
      mahal check batch.npy --strict --junit report.xml
      mahal check log.parquet --by time:day --strict --keep text --html report.html
    """
    inputs = *features, model, side.get("ids")
    check_outputs([junit], *inputs)
    try:
        check_outputs([junit, markdown, html], *inputs)
        detector = mahalcli.load(model)
        text = text_to_show(detector, features, side, reading) if form == "table" else {}
        options = {"by": by, "columns": context.meta.get(COLUMNS), **limits, **side, **reading}
        with open_engine(quiet, threads, scheduler) as engine:
            shown = mahalcli.check(detector, features, engine=engine, **options, **text)
        from mahalcli.gate.story import with_story

        result = with_story(shown.without_kept()) if text else shown
        if markdown:
            # Other steps of a GitHub job write to the same file.
            summary = os.environ.get("GITHUB_STEP_SUMMARY", "")
            is_shared = os.path.realpath(markdown) == os.path.realpath(summary)
            write = append_text if is_shared else write_text
            write(markdown, "\n" * is_shared + mahalcli.markdown_report(result))
        if html:
            write_text(html, mahalcli.html_report(result))
    except Exception as error:
        if junit:
            from mahalcli.output.reports.junit import junit_error

            with suppress(MahalError):
                write_text(junit, junit_error(", ".join(features[:3]), list(explain(error))))
        raise
    if junit:
        write_text(junit, mahalcli.junit_report(result))
    if form == "json":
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
    for title, rows in {} if quiet else content.tables(result).items():
        show("", f"{title}:")
        show_table(rows, content.NUMERIC_HEADINGS)
