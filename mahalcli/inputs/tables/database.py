"""The rows of a query, fetched in batches into a temporary file. Nothing is ever written."""

import json
import re
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from mahalcli.errors import MahalError, require
from mahalcli.inputs.file import File, temporary_file
from mahalcli.inputs.names import without_secrets
from mahalcli.inputs.source import Request
from mahalcli.inputs.tables import times
from mahalcli.inputs.tables.column_types import typed_column
from mahalcli.text import as_text

BATCH_ROWS = 8192
_STATEMENT = re.compile(r"\s*((select|with|values|from|table)\s|\(|--|/\*)", re.IGNORECASE)

Batches = Callable[[str], Iterator[Any]]  # of a query. The first may have no rows


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def fetched(name: str, request: Request) -> File:
    """An Arrow stream, or JSON Lines for SQLite, whose columns may hold values of any type."""
    query = (request.query or "").strip().rstrip(";")
    is_statement = _STATEMENT.match(query)
    rows = f"({query}\n) AS mahal_rows" if is_statement else ".".join(map(quoted, query.split(".")))
    start = b"" if "://" in name else _first_bytes(name)
    is_sqlite = start.startswith(b"SQLite format 3")
    if not (is_sqlite or start[8:12] == b"DUCK" or re.match("postgres(ql)?://", name)):
        raise MahalError(
            f"{name}: --query reads SQLite and DuckDB files and PostgreSQL, and this is none.",
            "Give such a file or a postgresql:// URL, or leave --query out.",
        )
    try:
        with (_sqlite if is_sqlite else _duckdb if start else _postgresql)(name) as batches:
            sql = f"SELECT * FROM {rows}{_selection(batches, rows, request)}"
            return temporary_file(
                name, partial(_as_lines if is_sqlite else _as_arrow, batches(sql))
            )
    except (MahalError, MemoryError):
        raise
    except Exception as error:  # each driver has errors of its own
        raise MahalError(
            f"{name}: the query failed: {_cause(name, error)}.",
            "Check the address, the login and --query, which takes a table's name or a SELECT.",
        ) from None


def _first_bytes(name: str) -> bytes:
    with File(name, name).open() as stream:
        return stream.read(16)


def _cause(name: str, error: Exception) -> str:
    """A driver may quote any piece of an address that it cannot parse."""
    text = without_secrets(" ".join(str(error).split()), [getattr(name, "full", name)])
    secrets = getattr(name, "login", "").partition(":")[2] + getattr(name, "query", "")
    pieces = [piece for piece in re.split(r"[\W_]+", secrets) if piece and piece != "password"]
    if any(piece in text for piece in pieces):
        return type(error).__name__
    return text[:300].rstrip(".")


def _selection(batches: Batches, rows: str, request: Request) -> str:
    """The clauses for `request.window` and `request.most_rows`."""
    limit = f" LIMIT {request.most_rows:d}" if request.most_rows else ""
    if not (request.window and request.by):
        return limit
    column = quoted(request.by)
    probed = list(batches(f"SELECT {column} FROM {rows} WHERE {column} IS NOT NULL LIMIT 50"))[-1]
    values = (
        pa.array([row[request.by] for row in probed]) if isinstance(probed, list) else probed[0]
    )
    form = typed_column(0, (request.by,), values, request).time_form
    is_iso = not pa.types.is_string(values.type) or re.match(r"\d{4}-\d\d-\d\d", values[0].as_py())
    # A day more at each end allows for any zone.
    start, stop = (
        datetime(1970, 1, 1) + timedelta(days=t // times.DAY + k)
        for t, k in zip(request.window, (-1, 2), strict=True)
    )
    if form == times.DIGITS:
        bounds = [f"{day:%Y%m%d}" for day in (start, stop)]
    elif form in times.UNITS:
        bounds = [
            f"{(day - datetime(1970, 1, 1)).total_seconds() * times.UNITS[form]:.0f}"
            for day in (start, stop)
        ]
    elif form == times.YEAR_FIRST and is_iso:
        bounds = [f"'{day:%Y-%m-%d}'" for day in (start, stop)]
    else:  # the database cannot order such texts
        return ""
    where = f" WHERE {column} >= {bounds[0]} AND {column} < {bounds[1]}"
    return f"{where} ORDER BY {column} DESC{limit}" if limit else where


def _as_arrow(batches: Iterator[Any], output: IO[bytes]) -> None:
    with pa.ipc.new_stream(output, next(batches).schema) as writer:
        for batch in batches:
            writer.write_batch(batch)


def _as_lines(batches: Iterator[Any], output: IO[bytes]) -> None:
    for batch in batches:
        output.write("".join(json.dumps(row, default=as_text) + "\n" for row in batch).encode())


def _of_reader(reader: Any) -> Iterator[Any]:
    yield pa.record_batch([pa.nulls(0, field.type) for field in reader.schema], reader.schema)
    yield from filter(len, reader)


@contextmanager
def _sqlite(name: str) -> Iterator[Batches]:
    def batches(sql: str) -> Iterator[Any]:
        cursor = connection.execute(sql)
        names = [column[0] for column in cursor.description]
        yield []
        while rows := cursor.fetchmany(BATCH_ROWS):
            yield [dict(zip(names, row, strict=True)) for row in rows]

    with closing(
        sqlite3.connect(f"{Path(name).resolve().as_uri()}?mode=ro", uri=True)
    ) as connection:
        connection.execute("PRAGMA query_only = ON")
        yield batches


@contextmanager
def _duckdb(name: str) -> Iterator[Batches]:
    require("duckdb", "db", f"{name}: reading DuckDB")
    import duckdb

    with duckdb.connect(
        name, read_only=True, config={"enable_external_access": False}
    ) as connection:
        connection.execute("SET TimeZone = 'UTC'")
        yield lambda sql: _of_reader(pa.RecordBatchReader.from_stream(connection.sql(sql)))


@contextmanager
def _postgresql(name: str) -> Iterator[Batches]:
    require("adbc_driver_postgresql", "db", f"{name}: reading PostgreSQL")
    from adbc_driver_postgresql import dbapi

    def batches(sql: str) -> Iterator[Any]:
        schema = cursor.adbc_execute_schema(sql)
        cursor.execute(f"SELECT {', '.join(map(_readable, schema))} FROM ({sql}) AS mahal_result")
        yield from _of_reader(cursor.fetch_record_batch())

    with dbapi.connect(getattr(name, "full", name)) as connection, connection.cursor() as cursor:
        cursor.execute("SET TRANSACTION READ ONLY")
        yield batches


def _readable(field: Any) -> str:
    """The driver gives decimals as text, and types that it does not know, such as vectors, raw."""
    column, is_list = quoted(field.name), pa.types.is_list(field.type)
    own = field.type.value_field if is_list else field
    about = str(own.metadata) + str(own.type)
    if "numeric" in about:
        return f"{column}::float8{'[]' if is_list else ''} AS {column}"
    is_raw = "typname" in about or "opaque" in about
    return f"{column}::text AS {column}" if is_raw else column
