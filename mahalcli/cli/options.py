"""The arguments and options that commands share."""

from collections.abc import Callable
from inspect import Parameter, Signature, signature
from typing import Annotated, Any, get_type_hints

from typer import Argument, Option

from mahalcli.cli import options as shared
from mahalcli.errors import check_choice
from mahalcli.inputs.names import public_name
from mahalcli.model.calibration import DEFAULT_ALPHA
from mahalcli.model.methods import METHODS

DEFAULT_MODEL = "model.npz"
INPUT = "A file or URL, a directory, a quoted glob, or - for standard input."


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


Features = Annotated[str, Argument(metavar="FEATURES", help=f"Training rows. {INPUT}")]
Labels = Annotated[
    str | None, Argument(metavar="LABELS", help="One per row, unless FEATURES holds them too.")
]
Batch = Annotated[list[str], Argument(metavar="FEATURES", help=INPUT)]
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
DropInvalid = Annotated[
    bool, Option("--drop-invalid", help="Leave out rows with NaN, infinity or a missing label.")
]
LabelsKey = Annotated[
    str | None, Option(metavar="KEY", help="The array or column with the labels.")
]
NoLabels = Annotated[bool, Option("--no-labels", help="Fit one Gaussian to all the rows.")]
Clusters = Annotated[
    str | None, Option(metavar="auto|K", help="Without labels: find clusters to serve as classes.")
]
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
By = Annotated[
    str | None,
    Option(
        metavar="KEY",
        help="Batches by COLUMN, COLUMN:hour, :day, :week or :month, file, or none. Default: by "
        "the column of times.",
    ),
]
Delimiter = Annotated[
    str | None, Option(metavar="C", help="What separates a text table's cells, or 'tab'.")
]
Header = Annotated[
    bool | None,
    Option("--header/--no-header", help="Whether a text table has one.", show_default=False),
]
IdsKey = Annotated[str | None, Option(metavar="KEY", help="The array or column of the ids.")]
Keep = Annotated[str | None, Option(metavar="COLUMNS", help="Show these columns too: a,b,c.")]
Page = Annotated[str | None, file("--html", help="Also write a web page, to review the rows.")]
ReportFormat = Annotated[str, choice("--format", ("table", "json"), "How to print the report.")]


def covariance(choices: tuple[str, ...]) -> Any:
    return choice("--covariance", choices, "How to estimate the shared covariance.")


class Group(dict[str, Any]):
    """Options that go to the library together, under their own names.

    A command takes a subclass as one parameter, and gets those that have a value.
    """


class RawReading(Group):
    text: Annotated[
        str | None, Option(metavar="COLUMN", help="The column with the texts to embed.")
    ] = None
    encoder: Annotated[
        str | None, Option(metavar="NAME", help="For texts or images: on the hub, or a folder.")
    ] = None
    delimiter: Delimiter = None
    header: Header = None
    missing: Annotated[
        list[str] | None, Option(metavar="WORD", help="One more spelling of a gap. Repeatable.")
    ] = None
    encoding: Annotated[
        str | None, Option(metavar="NAME", help="Of a text file, such as cp1252. Default: UTF-8.")
    ] = None
    timezone: Annotated[
        str | None, Option(metavar="NAME", help="In which days begin. Default: the rows' own.")
    ] = None
    sheet: Annotated[str | None, Option(metavar="NAME", help="Of a workbook.")] = None
    query: Annotated[
        str | None, Option(metavar="SQL", help="A query or a table's name. FEATURES is a database.")
    ] = None


class Reading(RawReading):
    features_key: Annotated[
        str | None,
        Option(metavar="KEY", help="The arrays or columns (a,b or f* or 1-768) with the features."),
    ] = None


class Labelling(Group):
    labels_key: LabelsKey = None
    ignore_labels: Annotated[
        list[str] | None,
        Option(
            "--ignore-label", metavar="LABEL", help="Leave out rows with this label. Repeatable."
        ),
    ] = None
    drop_invalid: DropInvalid = False


class Knowing(Group):
    segments: Annotated[
        str | None, Option(metavar="COLUMNS", help="Follow each value of these. Default: found.")
    ] = None
    holidays: Annotated[
        list[str] | None,
        Option(metavar="WHERE", help="A country or region (GB, US-NY) or a date. Repeatable."),
    ] = None


class Whitening(Group):
    normalize: Annotated[
        bool, Option("--normalize", help="Scale every row to unit length first.")
    ] = False
    rcond: Rcond = None


class Side(Group):
    ids: Annotated[
        str | None, file("--ids", help="One id or text per row, shown in an id column.")
    ] = None
    ids_key: IdsKey = None
    keep: Keep = None


class Selection(Group):
    alpha: Alpha = DEFAULT_ALPHA
    per_class: Annotated[bool, Option("--per-class", help="A score for every class.")] = False
    only_ood: Annotated[bool, Option("--only-ood", help="Only the flagged rows.")] = False
    top: Annotated[int | None, Option(metavar="K", help="Only the K lowest scores.")] = None
    explain: Annotated[
        bool, Option("--explain", help="Add the reason, the runner-up class and the top columns.")
    ] = False


class SettingsFile(Group):
    """Every command has these. They are acted on before the other options are parsed."""

    config: Annotated[
        str | None, file("--config", help="Take options from this file, not from mahal.toml.")
    ] = None
    no_config: Annotated[bool, Option("--no-config", help="Do not read mahal.toml.")] = False


def _printable(value: Any) -> Any:
    """No command ever holds a URL whose secrets would print."""
    if isinstance(value, list):
        return list(map(_printable, value))
    return public_name(value) if isinstance(value, str) else value


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer needs it, with each group's options as parameters of their own."""
    parameters, groups = [], {}
    settings = Parameter("settings_file", Parameter.KEYWORD_ONLY, annotation=SettingsFile)
    for parameter in (*signature(command).parameters.values(), settings):
        kind = parameter.annotation
        if isinstance(kind, type) and issubclass(kind, Group):
            groups[parameter.name] = hints = get_type_hints(kind, include_extras=True)
            parameters += [
                Parameter(key, Parameter.KEYWORD_ONLY, default=getattr(kind, key), annotation=hint)
                for key, hint in hints.items()
            ]
        else:
            parameters.append(parameter)

    def run(**given: Any) -> None:
        given = {name: _printable(value) for name, value in given.items()}
        for name, keys in groups.items():
            given[name] = {key: value for key in keys if (value := given.pop(key)) is not None}
        del given[settings.name]
        command(**given)

    run.__doc__ = command.__doc__
    run.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


class Columns(shared.Group):
    categories: Annotated[
        str | None, Option(metavar="COLUMNS", help="Take these as categories, even if numbers.")
    ] = None
    exclude: Annotated[
        str | None, Option(metavar="COLUMNS", help="Leave these out: names or patterns, a,b,f*.")
    ] = None


class Fitting(Columns):
    """Each is None unless it was given, so that --auto knows which ones it may choose."""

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
