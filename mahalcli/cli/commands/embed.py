import shlex
from typing import Annotated

from typer import Argument, Option

import mahalcli
from mahalcli.cli import options as shared
from mahalcli.cli.display.messages import say
from mahalcli.cli.session import open_engine
from mahalcli.errors import counted

MAIN = "output", "text", "encoder", "layers"


def command(
    source: Annotated[
        str, Argument(metavar="INPUT", help="A table or lines of texts, or a folder of images.")
    ],
    *,
    output: Annotated[
        str, shared.file("-o", "--output", help="The Parquet file to write.")
    ] = "features.parquet",
    layers: Annotated[
        bool, Option("--layers", help="Write four of the encoder's layers, not just the last.")
    ] = False,
    reading: shared.RawReading,
    threads: shared.Threads = None,
    quiet: shared.Quiet = False,
) -> None:
    """Save the features of texts or images, to use them more than once.

    \b
    Example:
      mahal embed messages.csv -o messages.parquet --text body
      mahal embed photos/ -o photos.parquet --layers
    """
    with open_engine(quiet, threads) as engine:
        found = mahalcli.embed(source, output, layers=layers, engine=engine, **reading)
    if not quiet:
        columns = ", ".join(f"{name} ({width:,})" for name, width in found.columns.items())
        flags = "--auto --drop-invalid" if found.invalid else "--auto"
        say(
            f"Saved {output}: {counted(found.rows, 'row')} of '{found.source_column}' as "
            f"{columns}, by {found.encoder}",
            f"Next: mahal fit {shlex.quote(output)} {flags}",
        )
