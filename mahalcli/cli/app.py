"""The `mahal` command and its subcommands."""

import sys
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, get_type_hints

import typer
from typer.core import TyperCommand, TyperGroup

from mahalcli.cli.commands import (
    audit,
    calibrate,
    check,
    clean,
    compare,
    discover,
    embed,
    evaluate,
    fit,
    inspect,
    merge,
    monitor,
    scan,
    score,
    update,
)
from mahalcli.cli.display.messages import say
from mahalcli.cli.guard import guarded
from mahalcli.cli.options import Reading, with_groups
from mahalcli.cli.settings_file import DEFAULT_SETTINGS, RULES, read_settings
from mahalcli.errors import MahalError, warn
from mahalcli.inputs.names import public_name, without_secrets
from mahalcli.version import __version__

JOBS = {
    "Find strange rows": {"fit": fit, "score": score, "scan": scan, "embed": embed},
    "Watch batches": {"check": check, "monitor": monitor, "discover": discover},
    "Clean a data set": {"audit": audit, "clean": clean},
    "Choose settings": {"compare": compare, "eval": evaluate},
    "Look after a model": {
        "inspect": inspect,
        "calibrate": calibrate,
        "update": update,
        "merge": merge,
    },
}
COMMANDS = {name: module for commands in JOBS.values() for name, module in commands.items()}

SECTIONS = "Arguments", "Main options", "More options", "Reading the input", "Running"
READING = get_type_hints(Reading).keys()
RUNNING = "threads", "scheduler", "quiet", "force", "config", "no_config", "help"


class _ByJob(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except Exception as error:  # the parser's complaints quote what was typed
            if isinstance(message := getattr(error, "message", None), str):
                vars(error)["message"] = without_secrets(message, sys.argv[1:])
            raise

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for job, names in JOBS.items():
            with formatter.section(job):
                formatter.write_dl(
                    [(f"{n:9}", self.commands[n].get_short_help_str(66)) for n in names]
                )


class _Command(TyperCommand):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # A flag wins over the settings file, so each switch needs a form that turns it off.
        options: list[Any] = self.params
        for option in options:
            is_switch = getattr(option, "is_flag", False) and not option.secondary_opts
            if is_switch and option.name != "no_config":
                flag = max(option.opts, key=len)[2:]
                opposite = flag[3:] if flag.startswith("no-") else f"no-{flag}"
                option.secondary_opts, option.show_default = [f"--{opposite}"], False

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Lists the options in sections, with those that matter most first."""
        main = COMMANDS[self.name or ""].MAIN
        sections: dict[str, list[Any]] = {title: [] for title in SECTIONS}
        ranks = {name: rank for rank, name in enumerate(main)}
        for option in sorted(self.get_params(ctx), key=lambda o: ranks.get(o.name, len(ranks))):
            title = "Reading the input" if option.name in READING else "More options"
            title = "Running" if option.name in RUNNING else title
            title = "Main options" if option.name in main else title
            title = "Arguments" if option.param_type_name == "argument" else title
            sections[title] += filter(None, [option.get_help_record(ctx)])
        for title, lines in sections.items():
            if lines:
                with formatter.section(title):
                    formatter.write_dl(lines)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing:
            self._warn_of_repeats(args)
            self._read_settings(ctx, self.make_parser(ctx).parse_args(args[:])[0])
        return super().parse_args(ctx, args)

    def _warn_of_repeats(self, args: list[str]) -> None:
        """The parser keeps the last of a repeated option, without a word."""
        given = Counter(word.partition("=")[0] for word in args)
        for option in self.params:
            takes_one = not (getattr(option, "multiple", False) or getattr(option, "is_flag", True))
            if takes_one and sum(given[flag] for flag in option.opts) > 1:
                takes_list = option.name == "features_key" or option.metavar == "COLUMNS"
                several = " For several, put commas between them." if takes_list else ""
                warn(f"{option.opts[-1]} was given several times; only the last counts.{several}")

    def _read_settings(self, ctx: Any, given: dict[str, Any]) -> None:
        # Newer versions of Click put a marker, not None, for an option that was not given.
        path = given["config"] if isinstance(given.get("config"), str) else None
        if given.get("no_config") is True and path is not None:
            raise MahalError("--config and --no-config contradict each other.", "Give one of them.")
        if True in (given.get("no_config"), given.get("help")):
            return
        if path is None and not Path(DEFAULT_SETTINGS).exists():
            return
        path = DEFAULT_SETTINGS if path is None else public_name(path)
        settings = read_settings(path, self.name or "", ctx.parent.command.commands)
        ctx.default_map, ctx.meta[RULES] = settings
        say(f"Read the settings in {path}")


app = typer.Typer(
    cls=_ByJob,
    no_args_is_help=True,
    # Rich help swallows [brackets], and is coloured in CI logs.
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for name, module in COMMANDS.items():
    app.command(name, cls=_Command)(with_groups(guarded(module.command)))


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
    """Find the rows of an embedding file or a table that do not belong.

    \b
    Example:
      mahal fit train.npy labels.npy
      mahal score new.npy --top 20
      mahal fit history.csv && mahal check today.csv

    Exit codes: 0 done, 1 `check` failed the batch, 2 error, 130 interrupted.
    """
