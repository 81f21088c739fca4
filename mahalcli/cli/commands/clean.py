from typing import Annotated

from typer import Argument

import mahalcli
from mahalcli.cli import options as shared
from mahalcli.cli.display.messages import say
from mahalcli.errors import counted

MAIN = "verdicts", "output", "labels_key"


def command(
    features: Annotated[str, Argument(metavar="FEATURES", help="The file that was reviewed.")],
    *,
    verdicts: Annotated[str, shared.file("--verdicts", help="As a review page saves them.")],
    output: Annotated[str, shared.file("-o", "--output", help="Where to write the cleaned file.")],
    labels_key: shared.LabelsKey = None,
    reading: shared.Reading,
    quiet: shared.Quiet = False,
) -> None:
    """Write a file without its bad rows, and with corrected labels.

    Every other cell stays as it was written, and the input is never replaced.

    \b
    Example:
      mahal clean data.csv --verdicts verdicts.csv -o cleaned.csv
    """
    done = mahalcli.clean(features, output, verdicts=verdicts, labels_key=labels_key, **reading)
    if not quiet:
        labels = f", and corrected {counted(done.relabelled, 'label')}" if done.relabelled else ""
        dropped = counted(done.dropped, "bad row")
        say(f"Wrote {counted(done.rows, 'row')} to {output}. Left out {dropped}{labels}.")
