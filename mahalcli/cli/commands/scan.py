from dataclasses import replace
from typing import Annotated, Any

from typer import Argument, Option

import mahalcli
from mahalcli.cli import options as shared
from mahalcli.cli.display.examples import text_to_show
from mahalcli.cli.display.messages import say
from mahalcli.cli.display.row_tables import TABLE_ROWS, write_list
from mahalcli.cli.display.scored_rows import Destination, Format, Output, flagged
from mahalcli.cli.options import Fitting
from mahalcli.cli.session import open_engine
from mahalcli.errors import counted
from mahalcli.model.settings import CLOSED_FORM
from mahalcli.output.rows.columns import copy_columns
from mahalcli.storage.atomic import write_text

MAIN = "top", "html", "duplicates", "output", "text"


def command(
    features: Annotated[str, Argument(metavar="FEATURES", help=shared.INPUT)],
    labels: shared.Labels = None,
    *,
    output: Output = None,
    form: Format = None,
    html: shared.Page = None,
    duplicates: Annotated[
        bool, Option("--duplicates", help="List copies and near copies, in place of outliers.")
    ] = False,
    against: Annotated[
        str | None, shared.file("--against", help="List the rows that copy one of this file.")
    ] = None,
    selection: shared.Selection,
    side: shared.Side,
    fitting: Fitting,
    covariance: Annotated[str | None, shared.covariance(CLOSED_FORM)] = None,
    labelling: shared.Labelling,
    reading: shared.Reading,
    threads: shared.Threads = None,
    quiet: shared.Quiet = False,
) -> None:
    """Find the outliers inside one file, with no model.

    Each row is judged by a fit on the other, ordinary rows. The strangest --alpha of the rows are
    flagged, however many are truly foreign. A table lists the strangest first.

    \b
    Example:
      mahal scan export.xlsx
      mahal scan photos/ --html review.html
      mahal scan embeddings.npy --ids texts.txt --top 20
      mahal scan test.csv --duplicates --against train.csv
    """
    destination = Destination(output, form, html, features, labels, against, side.get("ids"))
    options: Any = selection | side | fitting | labelling | reading | {"covariance": covariance}
    if destination.is_table and not output:
        options |= text_to_show(None, [features], side, reading)
    if duplicates or against:
        if html:
            raise mahalcli.MahalError("--duplicates has no page.", "Leave --html out.")
        options |= {"duplicates": True, "against": against}
        with open_engine(quiet, threads) as engine:
            copies = mahalcli.scan(features, labels, engine=engine, **options)
        note = f"{counted(len(copies), 'row')} with a copy in {against or 'an earlier row'}."
        write_list(copies, copy_columns, destination.form, output, options.get("top"), note)
        return
    if destination.is_table:
        options.setdefault("top", TABLE_ROWS)
    with open_engine(quiet or destination.scrolls, threads) as engine:
        stream = mahalcli.stream_scan(features, labels, review=bool(html), engine=engine, **options)
        detector = stream.detector
        if detector.settings.auto and not quiet:
            reason, flags = detector.provenance.auto_reason, detector.settings.flags
            say(f"Took the rows for {reason}, and chose: {flags}")
        if detector.table:
            stream.selection = replace(stream.selection, explain=True)
        destination.write(stream)
    if html:
        write_text(html, mahalcli.review_report(stream))
    meaning = (
        f"the strangest {100 * stream.selection.alpha:g}% of these rows, however many are truly "
        "foreign. In a clean file all are false alarms, so look for a gap in the scores."
    )
    destination.summarise(stream, f"{flagged(stream)}: {meaning}", quiet)
