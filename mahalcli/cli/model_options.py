"""The options that shape a model, for `fit` and `scan`.

Each is None unless it was given, so that --auto knows which ones it may choose.
"""

from typing import Annotated

from typer import Option

from mahalcli.cli import options as shared
from mahalcli.model.methods import METHODS


class Columns(shared.Group):
    categories: Annotated[
        str | None, Option(metavar="COLUMNS", help="Take these as categories, even if numbers.")
    ] = None
    exclude: Annotated[
        str | None, Option(metavar="COLUMNS", help="Leave these out: names or patterns, a,b,f*.")
    ] = None


class Fitting(Columns):
    auto: Annotated[
        bool | None,
        Option(
            "--auto/--no-auto",
            help="Choose the settings from the data. Default: all but for features with labels.",
            show_default=False,
        ),
    ] = None
    method: Annotated[str | None, shared.choice("--method", tuple(METHODS), "How to score.")] = None
    normalize: Annotated[
        bool | None,
        Option(
            "--normalize/--no-normalize",
            help="Scale every row to unit length first.",
            show_default=False,
        ),
    ] = None
    rcond: shared.Rcond = None
    clusters: shared.Clusters = None
    no_labels: shared.NoLabels = False
    neighbours: Annotated[
        int | None, Option(metavar="K", help="Add the distance to the K nearest prototypes.")
    ] = None
