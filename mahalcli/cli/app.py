"""The `mahal` command and its subcommands."""

from typing import Annotated

import typer

from mahalcli import __version__
from mahalcli.cli.commands import (
    audit,
    calibrate,
    check,
    compare,
    evaluate,
    fit,
    inspect,
    merge,
    score,
    update,
)
from mahalcli.cli.guard import guarded

COMMANDS = {
    "fit": fit,
    "score": score,
    "check": check,
    "inspect": inspect,
    "calibrate": calibrate,
    "eval": evaluate,
    "compare": compare,
    "audit": audit,
    "update": update,
    "merge": merge,
}

app = typer.Typer(
    no_args_is_help=True,
    # Rich help swallows [brackets], and is coloured in CI logs.
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for name, module in COMMANDS.items():
    app.command(name)(guarded(module.command))


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"mahal {__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Find the rows of an embedding file that do not belong.

    \b
    Example:
      mahal fit train.npy labels.npy
      mahal score new.npy --top 20

    Exit codes: 0 done, 1 `check` failed the batch, 2 error, 130 interrupted.
    """
