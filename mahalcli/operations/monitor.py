"""Monitor: judge the latest periods of a log, or of each table of a database. Nothing is saved."""

import re
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from mahalcli.engines.threads import BlasLimit, Threads
from mahalcli.errors import MahalError, TooFewRows, hold_warnings, listed, warn
from mahalcli.gate.result import CheckResult, DatabaseResult
from mahalcli.inputs.dataset import Data
from mahalcli.inputs.formats import database_engine
from mahalcli.inputs.names import is_postgresql
from mahalcli.inputs.opening import path_arguments
from mahalcli.operations.batch import check_keywords
from mahalcli.operations.check import Judging
from mahalcli.operations.fit import Learning
from mahalcli.operations.log_periods import read_log
from mahalcli.operations.log_query import NoTimes
from mahalcli.operations.replay import replay

AT_ONCE = 4  # tables that are judged side by side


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
    shared: dict[str, Any] = {**options, "engine": options.get("engine") or Threads()}
    given, tables = shared.pop("query", None), shared.pop("tables", {})
    queries = list(dict.fromkeys([given] if isinstance(given, str) else given or ()))
    address, *others = path_arguments(log) or [""]
    if len(queries) == 1:
        own = _merged(shared | {"query": queries[0]}, tables.get(queries[0], {}))
        return replay(read_log(log, own, {}), own, queries[0])
    if not queries and (others or not _is_database(address)):
        return replay(read_log(log, shared, {}), shared)
    named = {n for n in (*queries, *tables) if not tables.get(n, {}).get("ignore")}
    if not queries:
        from mahalcli.inputs.tables.database import tables_in

        queries = tables_in(address)
        queries += [name for name in tables if name not in queries and "query" in tables[name]]
        for name in tables.keys() - set(queries):
            warn(f"{address} has no table {name}, which the settings name.")
    return _every_table(
        log, address, {name: tables.get(name, {}) for name in queries}, named, shared
    )


def _is_database(address: str) -> bool:
    return (is_postgresql(address) or Path(address).is_file()) and bool(database_engine(address))


def _merged(shared: dict[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """A table's own options win, but its rules and accepted changes add to the shared ones."""
    own = {key: value for key, value in given.items() if key != "ignore"}
    check_keywords(own, MonitorOptions)
    columns = {**(shared.get("columns") or {}), **own.get("columns", {})}
    accept = [*shared.get("accept", ()), *own.get("accept", ())]
    return {**shared, **own, "columns": columns, "accept": accept}


def _every_table(
    log: Data, address: str, tables: dict[str, Any], named: set[str], shared: dict[str, Any]
) -> DatabaseResult:
    """This thread fetches, so that Ctrl-C can cancel a query, while others judge."""
    engine, columns = shared["engine"], shared.pop("columns", None) or {}
    threads, jobs = min(getattr(engine, "threads", 1), AT_ONCE), dict[str, Future[Any]]()
    with engine.progress("Tables", len(tables)) as advance, ThreadPoolExecutor(threads) as pool:
        for name, given in tables.items():
            own = _merged(shared | {"query": name, "engine": Threads(1)}, given)
            try:
                if given.get("ignore"):
                    raise NoTimes("The settings ignore it.")
                found = _named(name, partial(read_log, log, own, columns))
                jobs[name] = pool.submit(_named, name, partial(replay, found, own, name))
            except Exception as error:
                jobs[name] = Future()
                jobs[name].set_exception(error)
            wait([*jobs.values()][:-threads])  # which bounds the rows that are held
            advance(1)
    judged, skipped, unread = {}, {}, []
    for name, job in jobs.items():
        try:
            judged[name] = job.result()
        except Exception as error:
            cause = error.args[0] if isinstance(error, MahalError) else f"Unexpected {error!r}"
            reason = re.sub("^has ", "It has ", cause.removeprefix(f"{address}: "))
            skipped[name] = reason[0].upper() + reason[1:]
            # A table that somebody named is meant to be judged.
            may_skip = isinstance(error, NoTimes | TooFewRows) and name not in named
            unread += [name] * (not may_skip)
    if not (judged or unread):
        reasons = listed((f"{name}: {why}" for name, why in skipped.items()), 3)
        raise MahalError(f"{address}: has no table that can be monitored.", reasons)
    order = sorted(judged, key=lambda name: _severity(judged[name]), reverse=True)
    return DatabaseResult(address, {name: judged[name] for name in order}, skipped, unread)


def _named(table: str, work: Callable[[], Any]) -> Any:
    """Runs the work, and puts the table's name before its warnings."""
    with hold_warnings() as notes, BlasLimit(1).held():
        result = work()
    for note in notes:
        warn(f"{table}: {note}")
    return result


def _severity(result: CheckResult) -> tuple[int, ...]:
    failed = [not batch.passed for batch in result.batches]
    return not result.passed, failed[-1], sum(failed), len(result.reasons), len(result.warnings)
