"""The entry point of `mahal` and `python -m mahalcli`."""

import gc
import sys

from mahalcli.cli.guard import exit_code_of


def _run() -> None:
    # Imported here, so that Ctrl-C or a lack of memory during start-up is guarded too.
    from mahalcli.cli.app import app

    # On Windows, Typer would expand a quoted glob into several arguments.
    app(prog_name="mahal", windows_expand_args=False)


def main() -> None:
    gc.disable()  # until a command begins: start-up makes no garbage, and is a fifth faster so
    sys.exit(exit_code_of(_run))


if __name__ == "__main__":
    main()
