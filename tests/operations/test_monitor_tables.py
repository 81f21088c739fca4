"""`monitor` on a whole database."""

import sqlite3
from contextlib import closing
from pathlib import Path
from xml.etree import ElementTree

import duckdb
import pandas as pd
import pyarrow as pa
import pytest

import mahalcli
from tests.gate.orders import midnight, order_log, orders
from tests.support import refusal, run

NOW = "--now", midnight(15)
ODD = 'odd "name"; <b>'
LOG = order_log(range(15), lambda day: 60)
BROKEN = pd.concat([LOG[LOG.placed < midnight(14)], orders(14, 60).eval("weight = weight * 100")])
TABLES = {"orders": LOG, ODD: BROKEN, "shops": pd.DataFrame({"name": ["north", "south"]})}


@pytest.fixture(autouse=True)
def shop():
    with closing(sqlite3.connect("shop.db")) as connection:
        for name, rows in TABLES.items():
            rows.to_sql(name, connection, index=False)


def test_every_report_names_every_table():
    reports = "--html=r.html", "--junit=r.xml", "--markdown=r.md"
    result = run("monitor", "shop.db", *NOW, "--last=3", *reports, code=1)
    headline, line = result.out.splitlines()
    assert headline == "FAILED: 1 of 2 tables failed in shop.db."
    assert "weight is about 100 times too large" in line and "Skipped shops" in result.err
    suites = ElementTree.parse("r.xml").getroot()
    counts = [(s.get("name"), s.get("failures") != "0", s.get("tests") == "1") for s in suites]
    assert counts == [
        ('"odd ""name""; <b>"', True, False),
        ("orders", False, False),
        ("shops", False, True),
    ]
    page = Path("r.html").read_text(encoding="utf-8")
    assert "<b>" + '"' not in page and page.index("odd &#34;") < page.index("orders")
    assert len(Path("r.md").read_text(encoding="utf-8")) < 400


def test_one_error_does_not_stop_the_others():
    queries = "--query=gone", "--query=orders"
    found = run("monitor", "shop.db", *NOW, *queries, "--format=json", code=2).json
    assert [(t["table"], t["passed"]) for t in found["tables"]] == [("orders", True)]
    assert "no such table" in found["skipped"][0]["reason"] and not found["passed"]


def test_a_table_that_was_named_is_not_skipped_in_silence():
    result = mahalcli.monitor("shop.db", now=midnight(15), tables={"shops": {"last": 2}})
    assert result.unread == ["shops"] and len(result.tables) == 2


def test_no_report_keeps_an_earlier_verdict():
    command = "monitor", "shop.db", *NOW, "--html=r.html", "--markdown=r.md"
    assert run(*command, "--query=orders").out.startswith("PASSED: Nothing is unusual in ")
    refusal(*command, "--query=gone")
    for report in "r.html", "r.md":
        text = Path(report).read_text(encoding="utf-8")
        assert "no such table" in text and "unusual" not in text


def test_each_table_has_its_own_settings():
    Path("mahal.toml").write_text("""
        [columns.shop]
        references = "shops.name"
        [columns.elsewhere]
        min = 0
        [tables.'"odd ""name""; <b>"']
        ignore = true
        [tables.orders]
        last = 2
        columns.weight.min = 0
    """)
    found = run("monitor", "shop.db", *NOW, "--format=json", code=1).json
    (table,) = found["tables"]
    west = (orders(14, 60).shop == "west").sum(), (orders(13, 60).shop == "west").sum()
    assert len(table["batches"]) == 2 and len(found["skipped"]) == 2
    assert any(
        f"shop is not in shops.name in {n} rows, such as west" in table["reasons"][0] for n in west
    )
    Path("mahal.toml").write_text("[tables.orders]\nlsat = 2")
    assert "Did you mean last" in refusal("monitor", "shop.db")


def test_duckdb_with_a_second_schema():
    with duckdb.connect("shop.duckdb") as connection:
        connection.register("given", pa.table(LOG))
        connection.execute('CREATE TABLE "Orders" AS FROM given; CREATE SCHEMA old')
        connection.execute('CREATE VIEW old.orders AS FROM main."Orders"')
    result = mahalcli.monitor("shop.duckdb", now=midnight(15))
    assert sorted(result.tables) == ["Orders", "old.orders"] and result.passed
