import shlex
from typing import Annotated

from typer import Argument, Option

import mahalcli
from mahalcli.cli import options as shared
from mahalcli.cli.display.messages import say
from mahalcli.cli.session import open_engine
from mahalcli.errors import counted


def command(
    source: Annotated[
        str, Argument(metavar="INPUT", help="A table or lines of texts, or a folder of images.")
    ],
    *,
    output: Annotated[
        str, shared.file("-o", "--output", help="The Parquet file to write.")
    ] = "features.parquet",
    text: Annotated[
        str | None, Option(metavar="COLUMN", help="The column with the texts, unless evident.")
    ] = None,
    encoder: Annotated[
        str | None, Option(metavar="NAME", help="A model on the Hugging Face hub, or its folder.")
    ] = None,
    layers: Annotated[
        bool, Option("--layers", help="Write four of the encoder's layers, not just the last.")
    ] = False,
    delimiter: shared.Delimiter = None,
    header: shared.Header = None,
    threads: shared.Threads = None,
    quiet: shared.Quiet = False,
) -> None:
    """Turn texts or images into features.

    \b
    Example:
      mahal embed messages.csv -o messages.parquet --text body
      mahal embed photos/ -o photos.parquet --layers
    """
    with open_engine(quiet, threads) as engine:
        found = mahalcli.embed(
            source,
            output,
            text=text,
            encoder=encoder,
            layers=layers,
            delimiter=delimiter,
            header=header,
            engine=engine,
        )
    if not quiet:
        columns = ", ".join(f"{name} ({width:,})" for name, width in found.columns.items())
        flags = "--auto" + " --drop-invalid" * bool(found.invalid)
        say(
            f"Saved {output}: {counted(found.rows, 'row')} of '{found.source_column}' as "
            f"{columns}, by {found.encoder}",
            f"Next: mahal fit {shlex.quote(output)} {flags}",
        )
