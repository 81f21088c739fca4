"""The rows of a query, from SQLite, DuckDB or PostgreSQL. Nothing is ever written."""

import re
import sqlite3
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from mahalcli.errors import MahalError, require
from mahalcli.inputs.formats import database_engine
from mahalcli.inputs.names import without_secrets
from mahalcli.inputs.tables.frames import column_of
from mahalcli.inputs.tables.structure import matches
from mahalcli.inputs.tables.table import STAGED_ROWS, Stage, Table, empty_batch

_STATEMENT = re.compile(r"\s*((select|with|values|from|table)\s|\(|--|/\*)", re.IGNORECASE)
_NAME_PART = re.compile(r'"((?:[^"]|"")+)"|([^.]+)')
# PostgreSQL's types that its driver gives as they are meant. Others are fetched as text.
_PLAIN_TYPES = "smallint|integer|bigint|real|double precision|boolean|text|bytea|date|time.*"

# Each gives a table's schema, where its name alone would not find it, and its name.
_CATALOGUES = {
    "sqlite": """SELECT '' AS s, name FROM sqlite_master
        WHERE type IN ('table', 'view') AND substr(name, 1, 7) != 'sqlite_'""",
    "duckdb": "SELECT nullif(table_schema, 'main'), table_name FROM information_schema.tables",
    "postgresql": """SELECT CASE WHEN NOT pg_table_is_visible(c.oid) THEN nspname END AS s, relname
        FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        WHERE relkind IN ('r', 'p', 'v', 'm') AND NOT relispartition
        AND nspname !~ '^pg_|^information_schema$' AND has_schema_privilege(n.oid, 'USAGE')""",
}


class Connection(NamedTuple):
    batches: Callable[[str], Iterator[Any]]  # of a query, and at least one
    cancel: Callable[[], None]  # from another thread


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def name_parts(name: str) -> list[str]:
    """Splits a name such as sales.orders. A part in SQL's quotes may hold dots."""
    return [inner.replace('""', '"') or bare for inner, bare in _NAME_PART.findall(name)]


def rows_of(query: str) -> str:
    """What follows FROM, for a table's name or a statement."""
    query = query.strip().rstrip(";")
    if _STATEMENT.match(query):
        return f"({query}\n) AS mahal_rows"
    return ".".join(map(quoted, name_parts(query)))


def fetch(name: str, query: str) -> Table:
    """All its rows, staged. They are fetched on another thread, so that signals are heard."""

    def staged(connection: Connection) -> Table:
        batches = connection.batches(f"SELECT * FROM {rows_of(query)}")
        return Stage().keep(Table(name, lambda *_: batches, "a query"))

    try:
        with _connect(name) as connection, ThreadPoolExecutor(1) as pool:
            try:
                fetching = pool.submit(staged, connection)
                while not wait([fetching], timeout=0.5).done:  # Windows hears none without this
                    continue
            except BaseException:
                connection.cancel()
                raise
            return fetching.result()
    except (MahalError, MemoryError):
        raise
    except Exception as error:  # each driver has errors of its own
        raise MahalError(
            f"{name}: the query failed: {_cause(name, error)}.",
            "Check the address, the login and --query, which takes a table's name or a SELECT.",
        ) from None


def fetch_rows(name: str, query: str) -> list[tuple[Any, ...]]:
    """Fetches a small result as tuples."""
    batches = fetch(name, query).read(None, STAGED_ROWS)
    return [tuple(row.values()) for batch in batches for row in batch.to_pylist()]


def _connect(name: str) -> AbstractContextManager[Connection]:
    opener = {"sqlite": _sqlite, "duckdb": _duckdb, "postgresql": _postgresql}
    if (engine := database_engine(name)) is None:
        raise MahalError(
            f"{name}: --query reads SQLite and DuckDB files and PostgreSQL, and this is none.",
            "Give such a file or a postgresql:// URL, or leave --query out.",
        )
    return opener[engine](name)


def _cause(name: str, error: Exception) -> str:
    """A driver may quote any piece of a password. Only those words are hidden."""
    text = without_secrets(" ".join(str(error).split()), [getattr(name, "full", name)])
    secrets = getattr(name, "login", "").partition(":")[2] + getattr(name, "query", "")
    for piece in filter(None, re.split(r"[\W_]+", f"{secrets} {unquote(secrets)}")):
        if piece != "password":
            text = re.sub(rf"(?<![^\W_]){re.escape(piece)}(?![^\W_])", "***", text)
    return text[:300].rstrip(".")


def _of_reader(reader: Any) -> Iterator[Any]:
    yield empty_batch(reader.schema)
    yield from filter(len, reader)


@contextmanager
def _sqlite(name: str) -> Iterator[Connection]:
    def batches(sql: str) -> Iterator[Any]:
        cursor = connection.execute(sql)
        names = [column[0] for column in cursor.description]
        yield pa.record_batch([pa.nulls(0)] * len(names), names)
        while rows := cursor.fetchmany(STAGED_ROWS):
            yield pa.record_batch([column_of(list(own)) for own in zip(*rows, strict=True)], names)

    address = f"{Path(name).resolve().as_uri()}?mode=ro"
    with closing(sqlite3.connect(address, uri=True, check_same_thread=False)) as connection:
        connection.execute("PRAGMA query_only = ON")
        yield Connection(batches, connection.interrupt)


@contextmanager
def _duckdb(name: str) -> Iterator[Connection]:
    require("duckdb", "db", f"{name}: reading DuckDB")
    import duckdb

    def batches(sql: str) -> Iterator[Any]:
        return _of_reader(pa.RecordBatchReader.from_stream(connection.sql(sql)))

    settings: dict[str, Any] = {"enable_external_access": False}
    with duckdb.connect(name, read_only=True, config=settings) as connection:
        connection.execute("SET TimeZone = 'UTC'")
        yield Connection(batches, connection.interrupt)


@contextmanager
def _postgresql(name: str) -> Iterator[Connection]:
    require("adbc_driver_postgresql", "db", f"{name}: reading PostgreSQL")
    from adbc_driver_postgresql import dbapi

    def batches(sql: str) -> Iterator[Any]:
        names = cursor.adbc_execute_schema(sql).names
        asked = ", ".join(f"pg_typeof(q.{quoted(column)})::text" for column in names)
        cursor.execute(f"SELECT {asked} FROM (SELECT 1) o LEFT JOIN ({sql} LIMIT 0) q ON true")
        kinds = cursor.fetchall()[0]
        cursor.execute(f"SELECT {', '.join(map(_readable, names, kinds))} FROM ({sql}) q")
        for batch in _of_reader(cursor.fetch_record_batch()):
            pairs = zip(batch.columns, kinds, strict=True)
            yield pa.record_batch([_decimals(c) if k == "numeric" else c for c, k in pairs], names)

    with dbapi.connect(getattr(name, "full", name)) as connection, connection.cursor() as cursor:
        cursor.execute("SET TRANSACTION READ ONLY")
        cursor.execute("SET client_encoding = 'UTF8'")
        yield Connection(batches, cursor.adbc_cancel)


def _readable(name: str, kind: str) -> str:
    """The driver gives money in cents, and types that it does not know, such as vectors, raw."""
    casts = {"money": "::numeric::float8", "numeric[]": "::float8[]"}
    is_plain = re.fullmatch(rf"({_PLAIN_TYPES})(\[\])?", kind) and kind != "time with time zone"
    return f"{quoted(name)}{casts.get(kind, '' if is_plain else '::text')} AS {quoted(name)}"


def _decimals(texts: Any) -> Any:
    """Whole numbers stay exact, since they may be long ids."""
    if matches(texts, "-?[0-9]{16,38}").any():
        with suppress(pa.ArrowInvalid):
            return texts.cast(pa.decimal128(38, 0))
    return texts.cast(pa.float64())


def tables_in(name: str) -> list[str]:
    """The tables and views of every schema that the login may use, as --query would name them."""

    def plain(part: str) -> str:
        return quoted(part) if re.search('[."]', part) or _STATEMENT.match(part) else part

    found = fetch_rows(name, _CATALOGUES[database_engine(name) or ""])
    return sorted(".".join(map(plain, filter(None, parts))) for parts in found)
