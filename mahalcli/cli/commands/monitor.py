from typing import Annotated, Any

from typer import Argument, Context, Option

import mahalcli
from mahalcli.cli import options as shared
from mahalcli.cli.display.examples import text_to_show
from mahalcli.cli.options import Columns
from mahalcli.cli.session import open_engine
from mahalcli.cli.settings_file import RULES
from mahalcli.cli.verdicts import Limits, Reports, report_verdict

MAIN = "query", "by", "last", "html", "junit"


class Periods(shared.Group):
    by: Annotated[
        str | None,
        Option(
            metavar="KEY", help="COLUMN, or COLUMN:hour, :day, :week or :month. Default: found."
        ),
    ] = None
    last: Annotated[int, Option(metavar="N", help="Judge each of the last N whole periods.")] = 1
    window: Annotated[
        int | None,
        Option(metavar="N", help="Learn from N periods. Default: 168 hours, 28 days, or else 12."),
    ] = None
    now: Annotated[
        str | None, Option(metavar="TIME", help="In place of the clock, such as 2026-03-04.")
    ] = None
    delay: Annotated[
        str | None, Option(metavar="SPAN", help="Wait this long for late rows: 30m, 6h or 3d.")
    ] = None


class Tables(shared.Reading):
    query: Annotated[
        list[str] | None,
        Option(metavar="SQL", help="A table's name or a query. Repeatable. Default: every table."),
    ] = None  # type: ignore[assignment]


def command(
    context: Context,
    log: Annotated[
        list[str], Argument(metavar="LOG", help="Files, a directory or a database, with times.")
    ],
    *,
    periods: Periods,
    limits: Limits,
    reports: Reports,
    ids_key: shared.IdsKey = None,
    keep: shared.Keep = None,
    columns: Columns,
    no_labels: shared.NoLabels = False,
    labels_key: shared.LabelsKey = None,
    reading: Tables,
    threads: shared.Threads = None,
    quiet: shared.Quiet = False,
) -> None:
    """Judge a log's last period by those before it, with no model.

    It is `fit` and `check` in one, saves nothing, and exits as `check` does. A period that is
    unfinished waits, and a table that has stopped fails. In a database it judges every table and
    view that has times.

    \b
    Example:
      mahal monitor postgresql://host/shop --html report.html
      mahal monitor orders.parquet --last 30 --now 2026-03-04
    """

    def judge() -> tuple[Any, bool]:
        options = {"ids_key": ids_key, "keep": keep, "labels_key": labels_key}
        options = {key: value for key, value in options.items() if value}
        is_shown = reports["form"] == "table" and "query" not in reading
        text = text_to_show(None, log, options, reading) if is_shown else {}
        given: Any = periods | limits | columns | reading | options | text
        if no_labels:
            given["no_labels"] = True
        with open_engine(quiet, threads) as engine:
            rules = context.meta.get(RULES, {})
            return mahalcli.monitor(log, engine=engine, **rules, **given), bool(text)

    report_verdict(judge, reports, log, quiet=quiet)
