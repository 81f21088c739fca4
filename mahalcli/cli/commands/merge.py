from collections.abc import Iterator
from typing import Annotated

from typer import Argument

import mahalcli
from mahalcli.cli import options as shared
from mahalcli.cli.display.summaries import save_model
from mahalcli.cli.session import guard_for, model_output, open_engine
from mahalcli.errors import MahalError
from mahalcli.inputs.location import resolved
from mahalcli.inputs.paths import expand
from mahalcli.model.detector import Detector

MAIN = ("output",)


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

    Its Gaussians are those of one fit on all the rows, and it gives verdicts at once.

    \b
    Example:
      mahal merge monday.npz tuesday.npz -o model.npz
    """
    paths = [path for argument in models for path in expand(argument)]
    guard = guard_for(output, *paths)
    if guard and resolved(output) not in set(map(resolved, models)):
        raise _doubles(output)
    model_output(output, output, force)
    with open_engine(quiet, threads):
        detectors = _without_doubles(paths, output) if guard else map(mahalcli.load, paths)
        save_model(mahalcli.merge(detectors, paths), output, force, quiet, guard)


def _without_doubles(paths: list[str], output: str) -> Iterator[Detector]:
    """Adding to a model is fine. A shell's glob may also list it beside its own parts."""
    earlier = mahalcli.load(output).provenance
    for path in paths:
        detector = mahalcli.load(path)
        if resolved(path) != resolved(output) and earlier.overlaps(detector.provenance):
            raise _doubles(output)
        yield detector


def _doubles(output: str) -> MahalError:
    return MahalError(
        f"{output} is among the models to merge, and may hold the others' rows already.",
        "Remove it first, or write elsewhere. To add to it, name it and only the new models.",
    )
