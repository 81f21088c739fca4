"""What the gate learns of every column, and of the calendar, with no flag."""

import numpy as np
import pandas as pd
import pytest

import mahalcli
from tests.gate.orders import midnight, order_log, orders
from tests.gate.tables import failed

DAY = orders(30)
SOME = np.arange(len(DAY)) % 4 == 0


@pytest.fixture(scope="module")
def model():
    return mahalcli.fit(order_log(range(28)))


def changed(column, values):
    return DAY.assign(**{column: DAY[column].mask(SOME, values)})


def test_the_time_column_is_found_and_normal_days_pass(model):
    about, result = model.describe(), mahalcli.check(model, order_log(range(28, 42)))
    assert (about["by"], about["batches"]) == ("placed:day", 28)
    assert "order_id: unique, never missing, 8 characters" in about["facts"]
    assert result.passed and [b.file for b in result.batches] == [*map(midnight, range(28, 42))]
    assert len(mahalcli.check(model, DAY.drop(columns="placed")).batches) == 1


def test_only_the_columns_beside_an_embedding_are_learnt_one_by_one():
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(900, 128))).add_prefix("f")
    rows = rows.assign(f2=rows.f0 + rows.f1, label=np.arange(900) % 3)
    rows["id"] = [f"A{number:04}" for number in range(900)]
    model = mahalcli.fit(rows[:600])
    facts = model.describe()["facts"]
    assert "id: unique, never missing, 5 characters" in facts
    assert not [fact for fact in facts if fact.startswith("f")]
    assert mahalcli.check(model, rows[600:]).passed
    assert "duplicates" in failed(mahalcli.check(model, pd.concat([rows[600:]] * 2)))
    named = mahalcli.fit(rows.rename(columns={"f2": "total"})).describe()["facts"]
    assert "total: never missing, always f0 plus f1" in named


@pytest.mark.parametrize(
    ("test", "column", "rows"),
    [
        ("rows", None, DAY[:20]),
        ("duplicates", None, pd.concat([DAY, DAY])),
        ("repeated", None, orders(27)),
        ("keys", "order_id", changed("order_id", DAY.order_id.shift(-1))),
        ("schema", "note", DAY.drop(columns="note")),
        ("schema", "weight", DAY.drop(columns="weight")),
        ("schema", "weight", DAY.assign(weight="heavy")),
        ("missing", "order_id", changed("order_id", None)),
        ("missing", "customer_id", DAY.assign(customer_id=DAY.customer_id.fillna(7))),
        ("formats", "order_id", changed("order_id", DAY.order_id.str[3:])),
        ("formats", "note", DAY.assign(note=DAY.note.str.lower())),
        ("formats", "customer_id", changed("customer_id", 0)),
        ("times", "placed", changed("placed", pd.Timestamp(0))),
        ("times", "placed", DAY.assign(placed=DAY.placed - pd.Timedelta(hours=8))),
        ("relations", "sent", changed("sent", DAY.placed - pd.Timedelta(days=1))),
        ("relations", "total", changed("total", DAY.total * 1.2)),
    ],
)
def test_a_broken_delivery_fails_and_names_its_column(model, test, column, rows):
    result = mahalcli.check(model, rows)
    assert test in failed(result)
    assert result.changed_columns[:1] == ([column] if column else [])


def test_a_day_without_rows_fails_unless_its_like_had_none():
    def open_days(days):
        return order_log(day for day in days if day % 7 < 6)

    model = mahalcli.fit(open_days(range(28)))
    assert mahalcli.check(model, open_days(range(28, 38))).passed
    assert midnight(30) in mahalcli.check(model, open_days([28, 29, 31])).reasons[0]


def test_a_size_is_judged_by_its_weekday():
    model = mahalcli.fit(order_log(range(35), lambda day: 50 if day % 7 > 4 else 300))
    saturday, tuesday = (mahalcli.check(model, orders(day, 50)) for day in (40, 36))
    assert saturday.passed and "rows" in failed(tuesday)


def test_a_changed_mix_warns_and_fails_only_when_strict(model):
    rows = DAY.assign(shop=DAY.shop.mask(np.arange(len(DAY)) % 5 < 2, "north"))
    result = mahalcli.check(model, rows)
    assert result.passed and "shop is 'north'" in result.warnings[0]
    assert "### Warnings" in mahalcli.markdown_report(result)
    assert "categories" in failed(mahalcli.check(model, rows, strict=True))


def test_a_new_column_only_ever_warns(model):
    result = mahalcli.check(model, DAY.assign(coupon="none"), strict=True)
    assert result.passed and "coupon" in result.warnings[0]


def test_a_fault_is_told_once_with_its_place_and_factor(model):
    log = order_log(range(28, 34))
    is_hit = (log.shop == "west") & (log.placed >= midnight(31))
    result = mahalcli.check(model, log.assign(weight=log.weight.mask(is_hit, 1000 * log.weight)))
    assert result.reasons == [
        f"Since {midnight(31)}, weight is about 1,000 times too large where shop is west."
    ]


@pytest.mark.parametrize(
    ("column", "rule", "value"),
    [
        ("order_id", {"unique": True}, DAY.order_id[1]),
        ("order_id", {"pattern": "R[0-9]{7}"}, "R12"),
        ("sent", {"not_before": "placed"}, pd.Timestamp("2026-01-01")),
        ("sent", {"max": "2026-12-31"}, pd.Timestamp("2027-01-01")),
    ],
)
def test_one_row_breaks_a_rule(model, column, rule, value):
    broken = DAY.assign(**{column: DAY[column].mask(DAY.index == 0, value)})
    assert mahalcli.check(model, DAY, columns={column: rule}).passed
    assert "rules" in failed(mahalcli.check(model, broken, columns={column: rule}))


def test_a_test_can_be_switched_off_for_one_column(model):
    lower = DAY.assign(note=DAY.note.str.lower())
    assert mahalcli.check(model, lower, columns={"note": {"skip": ["formats"]}}).passed
    assert not mahalcli.check(model, lower, columns={"order_id": {"skip": ["formats"]}}).passed


def test_a_clock_is_no_feature():
    log = order_log(range(10))
    model = mahalcli.fit(log.assign(meter=log.weight.cumsum()))
    assert model.schema.by_name["meter"].reason.startswith("a clock")


def test_days_begin_in_the_rows_own_zone(model):
    rows = DAY.assign(placed=DAY.placed.dt.strftime("%Y-%m-%dT%H:%M:%S-08:00"))
    own, utc = (mahalcli.check(model, rows, timezone=zone).batches for zone in (None, "UTC"))
    assert ([b.file for b in own], len(utc)) == ([midnight(30)], 2)


def test_labels_are_checked_as_given():
    def labelled(day, share):
        rows = orders(day, 1500)[["shop", "price", "weight"]]
        return rows.assign(label=(np.random.default_rng(day).random(len(rows)) < share).astype(int))

    model = mahalcli.fit(labelled(0, 0.1))
    assert mahalcli.check(model, labelled(1, 0.1)).passed
    assert "label" in mahalcli.check(model, labelled(1, 1)).changed_columns
