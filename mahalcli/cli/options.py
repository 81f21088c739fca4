"""The arguments and options that commands share."""

from typing import Annotated, Any

from typer import Argument, Option

from mahalcli.model.settings import check_choice

DEFAULT_MODEL = "model.npz"
_INPUT = "A file, a directory, a quoted glob, or - for standard input."


def choice(flag: str, choices: tuple[str, ...], help: str) -> Any:
    def check(value: str | None) -> str | None:
        if value is not None:
            check_choice(flag, value, choices)
        return value

    def complete(incomplete: str) -> list[str]:
        return [name for name in choices if name.startswith(incomplete)]

    text = f"{help} One of: {', '.join(choices)}."
    return Option(flag, metavar="NAME", help=text, callback=check, autocompletion=complete)


def file(*flags: str, help: str, **more: Any) -> Any:
    return Option(*flags, metavar="FILE", help=help, **more)


Features = Annotated[str, Argument(metavar="FEATURES", help=f"Training rows. {_INPUT}")]
Labels = Annotated[
    str | None, Argument(metavar="LABELS", help="One per row, unless FEATURES holds them too.")
]
Batch = Annotated[list[str], Argument(metavar="FEATURES", help=_INPUT)]
Model = Annotated[
    str, file("-m", "--model", help="The model.", envvar="MAHAL_MODEL", show_envvar=True)
]
NewModel = Annotated[str | None, file("-o", "--output", help="Save here instead of in place.")]
Force = Annotated[bool, Option("--force", help="Replace an output file that is not a model.")]
Quiet = Annotated[
    bool, Option("-q", "--quiet", help="No summary or progress. Warnings still show.")
]
Threads = Annotated[
    int | None, Option(min=1, metavar="N", help="Use at most N cores. Default: all that it may.")
]
Scheduler = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="Run on Dask: tcp://HOST:PORT, or 'local' to start a cluster."),
]
FeaturesKey = Annotated[
    str | None,
    Option(
        metavar="KEY", help="The array, or the columns (a,b or f* or 1-768), with the features."
    ),
]
LabelsKey = Annotated[
    str | None, Option(metavar="KEY", help="The array or column with the labels.")
]
Ids = Annotated[str | None, file("--ids", help="One id or text per row, shown in an id column.")]
IdsKey = Annotated[str | None, Option(metavar="KEY", help="The array or column of --ids to use.")]
IgnoreLabel = Annotated[
    list[str] | None, Option(metavar="LABEL", help="Leave out rows with this label. Repeatable.")
]
DropInvalid = Annotated[
    bool, Option("--drop-invalid", help="Leave out rows with NaN, infinity or a missing label.")
]
NoLabels = Annotated[bool, Option("--no-labels", help="Fit one Gaussian to all the rows.")]
Normalize = Annotated[bool, Option("--normalize", help="Scale every row to unit length first.")]
Rcond = Annotated[
    float | None,
    Option(
        metavar="X", help="Keep eigenvalues over X times the largest, in place of the rank rule."
    ),
]
Alpha = Annotated[
    float, Option(metavar="SHARE", help="The share of in-distribution rows that may be flagged.")
]
RowsOutput = Annotated[
    str | None, file("-o", "--output", help="Write here. The extension picks the format.")
]
ReportFormat = Annotated[str, choice("--format", ("table", "json"), "How to print the report.")]
