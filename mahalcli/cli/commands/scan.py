from typing import Annotated

from typer import Argument

import mahalcli
from mahalcli.cli import options as shared
from mahalcli.cli.display.row_tables import TABLE_ROWS
from mahalcli.cli.display.scored_rows import Destination, Format, Output, flagged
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
    clusters: shared.Clusters = None,
    no_labels: shared.NoLabels = False,
    method: shared.Method = "mahalanobis",
    covariance: Annotated[str, shared.covariance(CLOSED_FORM)] = "oas",
    whitening: shared.Whitening,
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
      mahal scan rows.csv --top 20
      mahal scan embeddings.npy --clusters auto --normalize --ids texts.txt
    """
    destination = Destination(output, form, features, labels, side.get("ids"))
    if destination.is_table:
        selection.setdefault("top", TABLE_ROWS)
    with open_engine(quiet or destination.scrolls, threads) as engine:
        stream = mahalcli.stream_scan(
            features,
            labels,
            covariance=covariance,
            method=method,
            no_labels=no_labels,
            clusters=clusters,
            engine=engine,
            **selection | side | whitening | labelling | reading,
        )
        destination.write(stream)
    meaning = (
        f"the strangest {100 * stream.selection.alpha:g}% of these rows, however many are truly "
        "foreign. In a clean file all are false alarms, so look for a gap in the scores."
    )
    destination.summarise(stream, f"{flagged(stream)}: {meaning}", quiet)
