"""`mahal.toml`: a team's options, which become the defaults of the flags."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, get_args, get_type_hints

from mahalcli.errors import MahalError, listed

DEFAULT_SETTINGS = "mahal.toml"
RULES = "rules"  # under which a command finds the keywords that have no flag
NOT_SETTINGS = "config", "no_config", "help"


class TeamSettings(NamedTuple):
    defaults: dict[str, Any]  # of one command, by its parameters' names
    rules: dict[str, Any]


def read_settings(path: str, command: str, commands: Mapping[str, Any]) -> TeamSettings:
    """The whole file is checked, also what is meant for the other commands."""
    import tomllib

    try:
        table = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise MahalError(f"{path}: {error}.", "Write it as TOML, in UTF-8.") from error
    options = {name: _options_by_key(each) for name, each in commands.items()}
    try:
        rules, tables = _rules(table), _table("tables", table.pop("tables", {}))
        tables = {name: _own(name, own, options["monitor"]) for name, own in tables.items()}
        sections = {name: _table(name, table.pop(name, {})) for name in commands}
        anywhere = {key: option for some in options.values() for key, option in some.items()}
        for key in table:
            _option(key, "", anywhere, [*anywhere, *commands, *rules, "tables"])
        defaults = {}
        for name, section in sections.items():
            shared = {key: value for key, value in table.items() if _plain(key) in options[name]}
            defaults[name] = {
                option.name: _as_typed(key, value, option)
                for key, value in [*shared.items(), *section.items()]
                for option in [_option(key, f"{name}.", options[name], list(options[name]))]
            }
    except MahalError as error:
        raise MahalError(f"{path}: {error.args[0]}", error.args[1]) from error
    return TeamSettings(
        defaults[command], rules | ({"tables": tables} if command == "monitor" else {})
    )


def _rules(table: dict[str, Any]) -> dict[str, Any]:
    """Takes them out of the table, and checks them."""
    from mahalcli.gate.answers import accepted_changes
    from mahalcli.gate.column_settings import column_rules

    columns, accept = _table("columns", table.pop("columns", {})), table.pop("accept", [])
    column_rules(columns)
    accepted_changes(accept)
    return {"columns": columns, "accept": accept}


def _own(name: str, table: Any, options: dict[str, Any]) -> dict[str, Any]:
    """Turns one [tables.NAME] section into keywords of `monitor`."""
    from mahalcli.operations.monitor import MonitorOptions

    options = {key: o for key, o in options.items() if o.name in MonitorOptions.__annotations__}
    own = _rules(_table(f"tables.{name}", table)) | {"ignore": table.pop("ignore", False) is True}
    for key, value in table.items():
        option = _option(key, f"tables.{name}.", options, [*options, *own])
        typed, hint = _as_typed(key, value, option), get_type_hints(MonitorOptions)[option.name]
        try:
            for number in {int, float} & {hint, *get_args(hint)}:
                typed = number(typed)
        except ValueError:
            raise MahalError(f"tables.{name}.{key} is {value!r}.", "Give a number.") from None
        own[option.name] = typed[0] if option.name == "query" else typed
    return own


def _plain(key: str) -> str:
    return key.lstrip("-").replace("-", "_")


def _options_by_key(command: Any) -> dict[str, Any]:
    """Each under its long flag, and under its Python keyword where that is the flag's plural."""
    found = {
        _plain(flag): option
        for option in command.params
        for flag in option.opts
        if flag.startswith("--") and option.name not in NOT_SETTINGS
    }
    return found | {o.name: o for key, o in found.items() if o.name == f"{key}s"}


def _table(key: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise MahalError(f"{key} is not a table.", f"Put its keys under [{key}].")
    return value


def _option(key: str, section: str, options: dict[str, Any], known: list[str]) -> Any:
    if _plain(key) not in options:
        from difflib import get_close_matches

        close = get_close_matches(_plain(key), known, 3)
        remedy = (
            f"Did you mean {listed(close)}?" if close else "A key is a flag's name, as in --help."
        )
        raise MahalError(f"Unknown key {section}{key}.", remedy)
    return options[_plain(key)]


def _as_typed(key: str, value: Any, option: Any) -> Any:
    """Spells a setting as it would be typed after its flag, so that the flag's checks apply."""
    values = value if isinstance(value, list) else [value]
    if option.is_flag:
        if not isinstance(value, bool):
            raise MahalError(f"{key} is {value!r}.", "Give true or false.")
        return value
    if any(isinstance(one, bool | dict | list) for one in values):
        raise MahalError(f"{key} cannot be {value!r}.", "Give what would follow its flag.")
    return list(map(str, values)) if option.multiple else ",".join(map(str, values))
