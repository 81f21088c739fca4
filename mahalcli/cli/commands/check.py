from typing import Annotated

from typer import Option

import mahalcli
from mahalcli.cli import options as shared
from mahalcli.cli.display.terminal import show, show_json, show_table
from mahalcli.cli.guard import BATCH_FAILED, Finished
from mahalcli.cli.session import check_outputs, open_engine
from mahalcli.model.calibration import DEFAULT_ALPHA, DEFAULT_TOLERANCE
from mahalcli.storage.atomic import write_text


def command(
    features: shared.Batch,
    model: shared.Model = shared.DEFAULT_MODEL,
    alpha: shared.Alpha = DEFAULT_ALPHA,
    tolerance: Annotated[
        float, Option(metavar="SHARE", help="Harmless drift to allow on top of --alpha.")
    ] = DEFAULT_TOLERANCE,
    max_rate: Annotated[
        float | None,
        Option(metavar="SHARE", help="A plain limit on the flagged share, in place of the test."),
    ] = None,
    form: shared.ReportFormat = "table",
    junit: Annotated[str | None, shared.file("--junit", help="Also write JUnit XML.")] = None,
    markdown: Annotated[
        str | None, shared.file("--markdown", help="Also write a Markdown job summary.")
    ] = None,
    ids: shared.Ids = None,
    ids_key: shared.IdsKey = None,
    features_key: shared.FeaturesKey = None,
    threads: shared.Threads = None,
    scheduler: shared.Scheduler = None,
    quiet: shared.Quiet = False,
) -> None:
    """Pass or fail a batch.

    Exits 0 if it passes, 1 if it fails, and 2 on an error. It fails when too many rows are
    flagged, when it is empty or has invalid rows, and when the encoder looks broken.

    \b
    Example:
      mahal check batch.npy --junit report.xml
    """
    from mahalcli.output.reports import check_reports as reports

    detector = mahalcli.load(model)
    check_outputs([junit, markdown], *features, model, ids)
    with open_engine(quiet, threads, scheduler) as engine:
        result = mahalcli.check(
            detector,
            features,
            alpha=alpha,
            tolerance=tolerance,
            max_rate=max_rate,
            ids=ids,
            ids_key=ids_key,
            features_key=features_key,
            engine=engine,
        )
    if junit:
        write_text(junit, reports.junit_report(result))
    if markdown:
        write_text(markdown, reports.markdown_report(result))
    if form == "json":
        show_json(result.to_dict())
    else:
        show(f"{'PASSED' if result.passed else 'FAILED'}: {reports.headline(result)}")
        show(*(f"  - {reason}" for reason in result.reasons))
        for title, rows in {} if quiet else reports.tables(result).items():
            show("", f"{title}:")
            show_table(rows, reports.NUMERIC_HEADINGS)
    if not result.passed:
        raise Finished(BATCH_FAILED)
