"""Monitor: judge the latest periods of a log, or of each table of a database. Nothing is saved."""

import re
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, Unpack

from mahalcli.engines.threads import Threads
from mahalcli.errors import MahalError, TooFewRows, hold_warnings, listed, warn
from mahalcli.gate.result import CheckResult, DatabaseResult
from mahalcli.inputs.dataset import Data
from mahalcli.inputs.formats import database_engine
from mahalcli.inputs.names import is_postgresql
from mahalcli.inputs.opening import path_arguments
from mahalcli.operations.batch import check_keywords
from mahalcli.operations.check import Judging
from mahalcli.operations.fit import Learning
from mahalcli.operations.log_query import NoTimes
from mahalcli.operations.replay import replay


class MonitorOptions(Judging, Learning, total=False):
    window: int | None
    last: int
    now: str | datetime | None
    delay: str | None
    tables: Mapping[str, Mapping[str, Any]]  # under a table's name, its own options or `ignore`


def monitor(log: Data, **options: Unpack[MonitorOptions]) -> Any:
    """Judge each of the `last` whole periods against those before it, as `mahal monitor` does.

    It gives a `CheckResult`, or a `DatabaseResult` for a database without exactly one `query`.
    """
    check_keywords(options, MonitorOptions)
    shared: dict[str, Any] = dict(options)
    given, tables = shared.pop("query", None), shared.pop("tables", {})
    queries = list(dict.fromkeys([given] if isinstance(given, str) else given or ()))
    address, *others = path_arguments(log) or [""]
    if len(queries) == 1:
        own = {key: value for key, value in tables.get(queries[0], {}).items() if key != "ignore"}
        return replay(log, _merged(shared | {"query": queries[0]}, own), {}, queries[0])
    if not queries and (others or not _is_database(address)):
        return replay(log, shared, {})
    if not queries:
        from mahalcli.inputs.tables.database import tables_in

        queries = tables_in(address)
        queries += [name for name in tables if name not in queries and "query" in tables[name]]
        for name in tables.keys() - set(queries):
            warn(f"{address} has no table {name}, which the settings name.")
    return _every_table(log, address, {name: tables.get(name, {}) for name in queries}, shared)


def _is_database(address: str) -> bool:
    return (is_postgresql(address) or Path(address).is_file()) and bool(database_engine(address))


def _merged(shared: dict[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """A table's own options win, but its rules and accepted changes add to the shared ones."""
    check_keywords(own, MonitorOptions)
    columns = {**(shared.get("columns") or {}), **own.get("columns", {})}
    accept = [*shared.get("accept", ()), *own.get("accept", ())]
    return {**shared, **own, "columns": columns, "accept": accept}


def _every_table(
    log: Data, address: str, tables: dict[str, Any], shared: dict[str, Any]
) -> DatabaseResult:
    engine, columns = shared.get("engine") or Threads(), shared.pop("columns", None) or {}
    shared |= {"engine": Threads(getattr(engine, "threads", None))}
    judged, skipped, unread = {}, {}, []
    with engine.progress("Tables", len(tables)) as advance:
        for name, given in tables.items():
            own, notes = dict(given), list[str]()
            try:
                if own.pop("ignore", False):
                    raise NoTimes("The settings ignore it.")
                with hold_warnings() as notes:
                    judged[name] = replay(
                        log, _merged(shared | {"query": name}, own), columns, name
                    )
            except MahalError as error:
                reason = error.args[0].removeprefix(f"{address}: ")
                skipped[name] = re.sub(
                    "^has ", "It has ", reason[0].upper() + reason[1:], flags=re.I
                )
                unread += [name] * (not isinstance(error, NoTimes | TooFewRows))
            for note in notes:
                warn(f"{name}: {note}")
            advance(1)
    if not (judged or unread):
        reasons = listed((f"{name}: {why}" for name, why in skipped.items()), 3)
        raise MahalError(f"{address}: has no table that can be monitored.", reasons)
    order = sorted(judged, key=lambda name: _severity(judged[name]), reverse=True)
    return DatabaseResult(address, {name: judged[name] for name in order}, skipped, unread)


def _severity(result: CheckResult) -> tuple[int, ...]:
    failed = [not batch.passed for batch in result.batches]
    return not result.passed, failed[-1], sum(failed), len(result.reasons), len(result.warnings)
