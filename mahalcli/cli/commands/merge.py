from pathlib import Path
from typing import Annotated

from typer import Argument

import mahalcli
from mahalcli.cli import options as shared
from mahalcli.cli.display.summaries import save_model
from mahalcli.cli.session import model_output, open_engine
from mahalcli.errors import warn
from mahalcli.inputs.paths import expand


def command(
    models: Annotated[
        list[str], Argument(metavar="MODEL", help="Models, a directory, or a quoted glob.")
    ],
    output: Annotated[str, shared.file("-o", "--output", help="Where to save the result.")],
    force: shared.Force = False,
    threads: shared.Threads = None,
    quiet: shared.Quiet = False,
) -> None:
    """Combine models fitted on separate shards.

    The result equals one fit on all the rows, without calibration: run `mahal calibrate` next.

    \b
    Example:
      mahal merge monday.npz tuesday.npz -o model.npz
    """
    paths = [path for argument in models for path in expand(argument)]
    if len({Path(path).resolve() for path in paths}) < len(paths):
        warn("A model is given more than once, so its rows count more than once.")
    model_output(output, output, force)
    with open_engine(quiet, threads):
        save_model(mahalcli.merge(map(mahalcli.load, paths), paths), output, force, quiet)
