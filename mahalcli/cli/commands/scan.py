from dataclasses import replace
from typing import Annotated

from typer import Argument

import mahalcli
from mahalcli.cli import options as shared
from mahalcli.cli.display.messages import say
from mahalcli.cli.display.row_tables import TABLE_ROWS
from mahalcli.cli.display.scored_rows import Destination, Format, Output, flagged
from mahalcli.cli.model_options import Fitting
from mahalcli.cli.session import open_engine
from mahalcli.model.settings import CLOSED_FORM


def command(
    features: Annotated[str, Argument(metavar="FEATURES", help=shared.INPUT)],
    labels: shared.Labels = None,
    *,
    output: Output = None,
    form: Format = None,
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
      mahal scan rows.csv --auto --top 20
      mahal scan embeddings.npy --auto --ids texts.txt
    """
    destination = Destination(output, form, features, labels, side.get("ids"))
    if destination.is_table:
        selection.setdefault("top", TABLE_ROWS)
    if covariance:
        fitting["covariance"] = covariance
    with open_engine(quiet or destination.scrolls, threads) as engine:
        stream = mahalcli.stream_scan(
            features,
            labels,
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
    meaning = (
        f"the strangest {100 * stream.selection.alpha:g}% of these rows, however many are truly "
        "foreign. In a clean file all are false alarms, so look for a gap in the scores."
    )
    destination.summarise(stream, f"{flagged(stream)}: {meaning}", quiet)
