"""--query. PostgreSQL's tests need MAHAL_TEST_POSTGRES, the URL of a server that may be written."""

import os
import signal
import socket
import sqlite3
import subprocess
import threading
import time
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import urlsplit

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import mahalcli
from mahalcli import MahalError
from mahalcli.inputs.tables import database
from mahalcli.inputs.tables.table import Stage
from tests.gate.orders import midnight, order_log
from tests.support import MAHAL, PATIENCE, apart, assert_close, posix, refusal, run

LOG = order_log(range(40), lambda day: 60)
NAME = 'daily "orders"; --'
SERVER = os.environ.get("MAHAL_TEST_POSTGRES", "")


def execute(*statements):
    from adbc_driver_postgresql import dbapi

    with dbapi.connect(SERVER, autocommit=True) as connection, connection.cursor() as cursor:
        for statement in statements:
            cursor.execute(statement)


@pytest.fixture(scope="module")
def server():
    if not SERVER:
        pytest.skip("needs a PostgreSQL server, whose URL is in MAHAL_TEST_POSTGRES")
    from adbc_driver_postgresql import dbapi

    schema = f"mahal_{os.getpid()}"
    execute(f"CREATE SCHEMA {schema}")
    with dbapi.connect(SERVER, autocommit=True) as connection, connection.cursor() as cursor:
        cursor.adbc_ingest("orders", pa.table(LOG), db_schema_name=schema)
    execute(f"CREATE VIEW {schema}.{database.quoted(NAME)} AS SELECT * FROM {schema}.orders")
    yield schema
    execute(f"DROP SCHEMA {schema} CASCADE")


@pytest.fixture(params=["sqlite", "duckdb", "postgresql"])
def shop(request):
    """A database, and the name of its table."""
    if request.param == "postgresql":
        return SERVER, f"{request.getfixturevalue('server')}.{NAME}"
    if request.param == "sqlite":
        with closing(sqlite3.connect("shop.db")) as connection:
            LOG.to_sql(NAME, connection, index=False)
    else:
        with duckdb.connect("shop.db") as connection:
            connection.register("given", pa.table(LOG))
            connection.execute(f"CREATE TABLE {database.quoted(NAME)} AS SELECT * FROM given")
    return "shop.db", NAME


def in_sql(table):
    return ".".join(map(database.quoted, table.split(".")))


def test_a_table_and_a_query_give_what_the_same_rows_do(shop):
    address, table = shop
    model, expected = mahalcli.fit(address, query=table), mahalcli.fit(LOG)
    assert model.describe()["facts"] == expected.describe()["facts"]
    assert_close(mahalcli.score(model, address).score, mahalcli.score(expected, LOG).score)
    query = f"select * from {in_sql(table)} where items > 6;"
    assert len(mahalcli.score(model, address, query=query)) == (LOG["items"] > 6).sum()
    with pytest.raises(MahalError, match="is a database"):
        mahalcli.fit(address)


@pytest.mark.parametrize(
    "query",
    [
        "delete from {} returning *",
        "with gone as (delete from {} returning *) select * from gone",
        "select 1) as a; delete from {}; select * from (select 1",
    ],
)
def test_nothing_is_ever_written(shop, query):
    address, table = shop
    with pytest.raises(MahalError):
        mahalcli.scan(address, query=query.format(in_sql(table)))
    assert mahalcli.fit(address, query=table, by="none").describe()["rows"] == len(LOG)


def test_monitor_asks_only_for_its_window(shop, monkeypatch):
    (address, table), fetched, keep = shop, [], Stage.keep

    def noted(*arguments):
        fetched.append(keep(*arguments))
        return fetched[-1]

    monkeypatch.setattr(Stage, "keep", noted)
    monkeypatch.setattr("mahalcli.operations.log_query.SAMPLED_ROWS", 500)
    options = {"now": midnight(39), "window": 7}
    found = mahalcli.monitor(address, query=table, **options)
    assert found.batches == mahalcli.monitor(LOG, **options).batches
    whole_rows = [each.rows for each in fetched if next(each.read(None, 1)).num_columns > 1]
    assert max(whole_rows) < len(LOG) / 2


def test_decimals_zones_and_nulls(server):
    query = f"""select price::numeric(9, 2) as price, shop, nullif(items, 3) as items,
        placed at time zone 'Asia/Tokyo' as placed from {server}.orders"""
    zoned = LOG.placed.dt.tz_localize("Asia/Tokyo").dt.tz_convert("UTC")
    rows = LOG[["price", "shop"]].assign(items=LOG["items"].mask(LOG["items"] == 3), placed=zoned)
    found = mahalcli.fit(SERVER, query=query, timezone="Asia/Tokyo")
    expected = mahalcli.fit(rows, timezone="Asia/Tokyo")
    assert_close(found.means, expected.means)
    assert found.history.rows.tolist() == LOG.groupby(LOG.placed.dt.date).size().tolist()


@pytest.mark.parametrize("form", ["array[{}]::float8[]", "array[{}]::numeric[]", "'[{}]'::text"])
def test_vectors(server, form):
    rows = apart(60, dim=20)[0].round(4)
    values = ", ".join(f"({form.format(','.join(map(str, row)))})" for row in rows)
    model = mahalcli.fit(
        SERVER, query=f"select * from (values {values}) v(embedding)", no_labels=True
    )
    assert_close(model.means[0], rows.mean(axis=0), 1e-6)


def test_a_password_reaches_no_message_report_or_model(server):
    parts = urlsplit(SERVER)
    if not parts.password:
        pytest.skip("the server takes no password")
    bare = SERVER.replace(f":{parts.password}@", "@")
    run("fit", bare, "--query", f"{server}.orders", env={"PGPASSWORD": parts.password})
    shown = run("fit", SERVER, "--query", f"{server}.orders").err + run("inspect").out
    shown += run("check", SERVER, "--html=r.html", "--format=json", code=1).out
    wrong = SERVER.replace(parts.password, f"{parts.password}@x/y")
    shown += refusal("check", wrong, "--junit=r.xml") + refusal("check", SERVER, "--query=nowhere")
    shown += "".join(Path(name).read_text("utf-8") for name in ("r.html", "r.xml"))
    with np.load("model.npz") as model:
        shown += "".join(str(array.tolist()) for array in model.values() if array.dtype.kind == "U")
    assert parts.password not in shown


def test_a_connection_that_drops_is_an_error_and_no_small_batch(server):
    parts, listener = urlsplit(SERVER), socket.create_server(("127.0.0.1", 0))

    def forward(source, target, most):
        with suppress(OSError):
            while most > 0 and (data := source.recv(2**14)):
                target.sendall(data)
                most -= len(data)
            target.shutdown(socket.SHUT_RDWR)

    def relay():
        target = parts.hostname, parts.port
        with listener, listener.accept()[0] as client, socket.create_connection(target) as upstream:
            threading.Thread(target=forward, args=(client, upstream, 2**30), daemon=True).start()
            forward(upstream, client, 2 * 10**6)

    threading.Thread(target=relay, daemon=True).start()
    address = SERVER.replace(f":{parts.port}", f":{listener.getsockname()[1]}")
    mahalcli.save(mahalcli.fit(LOG, by="none"), "model.npz")
    query = f"select o.* from {server}.orders o, generate_series(1, 100)"
    assert "the query failed" in refusal("check", address, "--query", query)


def test_a_query_of_no_rows_is_an_empty_batch(shop):
    address, table = shop
    model = mahalcli.fit(pd.DataFrame(LOG[["shop", "price"]]))
    result = mahalcli.check(model, address, query=f"select * from {in_sql(table)} where items < 0")
    assert result.reasons == ["The batch is empty."]


def test_a_whole_server_as_a_login_that_may_not_read_everything(server):
    login, other = f"{server}_reader", f"{server}_Other"
    execute(
        f"CREATE ROLE {login} LOGIN PASSWORD 'reads'",
        f'CREATE SCHEMA "{other}"',
        f'CREATE TABLE "{other}"."Big Orders" AS SELECT * FROM {server}.orders',
        f'CREATE TABLE "{other}".secret AS SELECT * FROM {server}.orders',
        f'CREATE VIEW "{other}"."Shops" AS SELECT DISTINCT shop AS "Name" FROM {server}.orders',
        f'GRANT USAGE ON SCHEMA "{other}" TO {login}',
        f'GRANT SELECT ON "{other}"."Big Orders", "{other}"."Shops" TO {login}',
    )
    address = f"postgresql://{login}:reads@{SERVER.partition('@')[2]}"
    rule = {f"{other}.Big Orders": {"columns": {"shop": {"references": f"{other}.Shops.Name"}}}}
    try:
        result = mahalcli.monitor(address, now=midnight(40), tables=rule)
    finally:
        execute(f'DROP SCHEMA "{other}" CASCADE', f"DROP ROLE {login}")
    (judged,) = result.tables.values()
    assert judged.passed and "rules" in judged.failures and result.unread == [f"{other}.secret"]
    assert "permission denied" in result.skipped[f"{other}.secret"]
    assert "no column of times" in result.skipped[f"{other}.Shops"]


def test_money_and_long_ids_keep_their_values(server):
    query = """SELECT (n + 0.25)::money AS price, n * 1.5 AS other,
        (12345678901234567890 + n)::numeric(20, 0) AS id FROM generate_series(1, 50) n"""
    model = mahalcli.fit(SERVER, query=query)
    kept = mahalcli.score(model, SERVER, keep="price,id").kept
    assert kept["price"][0] == 1.25 and str(kept["id"][0]) == "12345678901234567891"


def test_latin1_and_a_column_named_in_another_case(server):
    execute(f"CREATE DATABASE {server} ENCODING 'LATIN1' TEMPLATE template0")
    query = """SELECT timestamp '2026-01-05' + n * interval '1 hour' AS created, sin(n) AS x,
        'caf' || chr(233) AS place FROM generate_series(0, 239) n"""
    try:
        address = f"{SERVER.rpartition('/')[0]}/{server}"
        result = mahalcli.monitor(
            address, query=query, by="Created", now=midnight(10), keep="place"
        )
    finally:
        execute(f"DROP DATABASE {server}")
    assert result.rows == 24 and result.evidence.sample.scores.kept["place"][0] == "café"


@posix
@pytest.mark.parametrize(("sent", "code"), [("SIGINT", 130), ("SIGTERM", 143)])
def test_a_signal_cancels_the_query(server, sent, code):
    def sleepers():
        query = f"SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND query ~ '{sent}'"
        return database.fetch_rows(SERVER, query)

    query = f'SELECT pg_sleep(600)::text AS "{sent}"'
    with subprocess.Popen([*MAHAL, "fit", SERVER, "--query", query]) as process:
        while not sleepers() and process.poll() is None:
            time.sleep(0.1)
        process.send_signal(getattr(signal, sent))
        assert process.wait(PATIENCE) == code
    assert not sleepers()


@pytest.mark.parametrize("seed", range(2))
def test_one_table_gives_one_result(request, seed):
    """From every format, line ending, number of files and database."""
    rows = order_log(range(seed, seed + 9), lambda day: 40 + 10 * seed)
    rows.loc[np.random.default_rng(seed).random(len(rows)) < 0.1, ["weight", "shop"]] = None
    rows.loc[len(rows) - 30 :, "price"] *= 100
    rows.to_csv("a.csv", index=False)
    rows.to_csv("b.csv", index=False, sep=";", lineterminator="\r\n", encoding="utf-8-sig")
    rows.to_json("a.jsonl", orient="records", lines=True, date_format="iso")
    rows.to_parquet("a.parquet")
    rows.to_feather("a.feather")
    rows.to_excel("a.xlsx", index=False)
    Path("shards").mkdir()
    for k in range(0, len(rows), 70):
        rows[k : k + 70].to_csv(f"shards/{k}.csv", index=False)
    with closing(sqlite3.connect("a.db")) as connection:
        rows.to_sql("t", connection, index=False)
    with duckdb.connect("a.duckdb") as connection:
        connection.register("given", pa.table(rows))
        connection.execute("CREATE TABLE t AS FROM given")
    sources = dict.fromkeys(
        ["a.csv", "b.csv", "a.jsonl", "a.parquet", "a.feather", "a.xlsx", "shards"]
    )
    sources |= {"a.db": "t", "a.duckdb": "t"}
    if SERVER:
        from adbc_driver_postgresql import dbapi

        schema = request.getfixturevalue("server")
        with dbapi.connect(SERVER, autocommit=True) as connection, connection.cursor() as cursor:
            cursor.adbc_ingest(f"t{seed}", pa.table(rows), db_schema_name=schema)
        sources[SERVER] = f"{schema}.t{seed}"

    def results(source, query):
        model = mahalcli.fit(source, query=query)
        verdict = mahalcli.monitor(source, query=query, now=midnight(seed + 9))
        return mahalcli.score(model, source).score, model.describe()["facts"], verdict.reasons

    scores, *words = results(rows, None)
    assert words[1]
    for source, query in sources.items():
        own = results(source, query)
        assert_close(own[0], scores, 1e-6)
        assert list(own[1:]) == words, source
