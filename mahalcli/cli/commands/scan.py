from dataclasses import replace
from typing import Annotated

from typer import Argument

import mahalcli
from mahalcli.cli import options as shared
from mahalcli.cli.display.examples import text_to_show
from mahalcli.cli.display.messages import say
from mahalcli.cli.display.row_tables import TABLE_ROWS
from mahalcli.cli.display.scored_rows import Destination, Format, Output, flagged
from mahalcli.cli.model_options import Fitting
from mahalcli.cli.session import check_outputs, open_engine
from mahalcli.model.settings import CLOSED_FORM
from mahalcli.output.rows.score_files import is_directory
from mahalcli.storage.atomic import write_text

MAIN = "top", "html", "output", "text", "exclude"


def command(
    features: Annotated[str, Argument(metavar="FEATURES", help=shared.INPUT)],
    labels: shared.Labels = None,
    *,
    output: Output = None,
    form: Format = None,
    html: shared.Page = None,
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
    """
    destination = Destination(output, form, features, labels, side.get("ids"))
    check_outputs([html, None if output and is_directory(output) else output], features, labels)
    if destination.is_table:
        selection.setdefault("top", TABLE_ROWS)
    if destination.is_table and not output:
        side.update(text_to_show(None, [features], side, reading))
    if covariance:
        fitting["covariance"] = covariance
    with open_engine(quiet or destination.scrolls, threads) as engine:
        stream = mahalcli.stream_scan(
            features,
            labels,
            review=bool(html),
            engine=engine,
            **selection | side | fitting | labelling | reading,
        )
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
