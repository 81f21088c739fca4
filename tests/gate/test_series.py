"""Segments, tables of totals, faults in the past, and people's answers."""

import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mahalcli
from tests.gate.orders import midnight, order_log, orders
from tests.support import ROOT, refusal, run

LOG = order_log(range(50))
DAY = (LOG.placed - LOG.placed.min().normalize()).dt.days
STATES = [f"S{k:02}" for k in range(20)]


def totals(days=40):
    day, state = np.divmod(np.arange(days * len(STATES)), len(STATES))
    sold = np.random.default_rng(0).poisson(200 * (state + 1) * np.where(day % 7 < 5, 1, 0.6))
    return pd.DataFrame(
        {"date": list(map(midnight, day.tolist())), "state": np.take(STATES, state), "sold": sold}
    )


def judged(log, day=50, **options):
    return mahalcli.monitor(log, now=midnight(day), **options)


def told(result):
    return " ".join(result.reasons + result.warnings)


def test_normal_totals_pass():
    result = judged(totals(), 40, last=10)
    assert result.passed and not result.warnings


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (
            lambda last: last.assign(sold=last.sold.mask(last.state == "S07", 0)),
            "sold in S07 is 0, expected about 1,600",
        ),
        (lambda last: last[last.state != "S03"], "state S03 has 0 rows"),
        (lambda last: pd.concat([last, last[5:6].assign(sold=1201)]), "S05 has 2 rows"),
        (
            lambda last: last.assign(sold=last.sold // 3),
            "sold is 3 times too small|sold is typically",
        ),
    ],
)
def test_a_fault_in_totals_is_told_in_their_units(change, words):
    log = totals()
    result = judged(pd.concat([log[:-20], change(log[-20:])]), 40)
    assert not result.passed and len(result.reasons) <= 2
    assert any(word in told(result) for word in words.replace("is 3", "is about 3").split("|"))


def test_one_row_a_day():
    log = totals().query("state == 'S09'").drop(columns="state")
    assert judged(log, 40, last=5).passed
    log.loc[log.index[-1], "sold"] *= 10
    assert judged(log, 40).changed_columns == ["sold"]


def test_a_model_follows_segments_and_keeps_no_rare_value():
    past = LOG[DAY < 28].copy()
    past.loc[:2, "shop"] = "a secret"
    mahalcli.save(model := mahalcli.fit(past), "model.npz")
    with np.load("model.npz") as saved:
        assert not any("a secret" in str(saved[name].tolist()) for name in saved)
    day = orders(28)
    day.loc[day.shop == "west", "weight"] *= 4
    result = mahalcli.check(mahalcli.load("model.npz"), day)
    assert "weight in west" in next(t.reason for t in result.tests if t.name == "segments")
    assert result.reasons == mahalcli.check(model, day).reasons
    with pytest.raises(mahalcli.MahalError, match="no column shops"):
        mahalcli.fit(past, segments="shops")


def test_one_load_a_month():
    log = totals(20)
    log["date"] = pd.date_range("2024-05-01", periods=20, freq="MS").repeat(len(STATES))
    log["sold"] = np.random.default_rng(0).poisson(500, len(log))
    assert mahalcli.monitor(log, now="2026-01-10").passed
    assert not mahalcli.monitor(log, now="2026-02-10").passed
    assert mahalcli.check(mahalcli.fit(log[:-20]), log[-20:], strict=True).passed


def test_one_word_among_past_numbers_stops_nothing():
    log = LOG.astype({"weight": str})
    log.loc[len(log) - 1000, "weight"] = "heavy"
    assert judged(log).passed


def test_texts_that_are_cut_off():
    notes = LOG.note + np.where(np.arange(len(LOG)) % 3, "", ", behind the blue bin")
    assert "over 25" in told(judged(LOG.assign(note=notes.mask(DAY == 49, notes.str[:25]))))


def test_lost_hours_fail():
    is_lost = (DAY == 49) & LOG.placed.dt.hour.between(12, 15)
    assert not judged(LOG[~is_lost]).passed


def test_the_past_can_break():
    assert f"no rows in {midnight(40)}" in told(judged(LOG[DAY != 40]))
    assert f"came twice, in {midnight(40)}" in told(judged(pd.concat([LOG, LOG[DAY == 40]])))


def test_a_gross_fault_keeps_its_start_and_its_factor():
    log = LOG.assign(weight=LOG.weight.mask(DAY >= 33, LOG.weight * 100))
    assert f"Since {midnight(33)}, weight is about 100 times too large" in told(judged(log))


def test_a_holiday_only_warns():
    log = LOG[(DAY < 49) | (np.arange(len(LOG)) % 5 == 0)]
    assert "--holidays" in judged(log).advice
    result = judged(log, holidays=["GB", midnight(49)])
    assert result.passed and result.warnings
    with pytest.raises(mahalcli.MahalError, match="Atlantis is no country"):
        judged(log, holidays="Atlantis")


def test_a_delay_waits_for_late_rows():
    assert "--delay 2d" in judged(LOG, 52, last=3).advice
    assert judged(LOG, 52, delay="2d").passed


def test_the_advice_accepts_the_change():
    LOG.assign(shop=LOG.shop.mask(DAY >= 48, LOG.shop.replace("west", "coast"))).to_parquet("log")
    command = "monitor", "log", "--now", midnight(50), "--format=json"
    lines = run(*command, code=1).json["advice"].partition("\n")[2]
    assert str(tomllib.loads(lines)["accept"][0]["since"]) in (midnight(48), midnight(49))
    Path("mahal.toml").write_text(lines)
    assert run(*command).json["passed"]
    Path("mahal.toml").write_text("[[accept]]\nuntil = 2026-01-01")
    assert "no day `since`" in refusal(*command)


def test_a_table_that_is_overwritten():
    table = LOG[:3000].drop(columns=["placed", "sent"])
    model = mahalcli.fit(table)
    assert mahalcli.check(model, table).passed
    assert "new copy" in told(mahalcli.check(model, table[::3]))


@pytest.mark.parametrize("column", ["minutes", "A", "min\N{DELIVERY TRUCK}"])
def test_the_advice_accepts_a_change_in_one_segment(column):
    for month in "february", "march":
        table = pd.read_csv(ROOT / f"sample_data/{month}.csv")
        table.rename(columns={"minutes": column}).to_parquet(month)
    command = "monitor", "february", "march", "--now", "2026-03-08", "--last=2", "--format=json"
    found = run(*command, code=1).json
    assert f", {column} is about 60 times" in found["reasons"][0]
    Path("mahal.toml").write_text(found["advice"].partition("\n")[2], encoding="utf-8")
    assert run(*command).json["passed"]
    run("fit", "february")
    assert run("check", "march").out.count("60 times too large") == 1


def test_a_misspelt_column_in_an_accepted_change_gets_a_warning():
    accept = [{"since": midnight(48), "columns": ["shpo"]}]
    with pytest.warns(mahalcli.MahalWarning, match="names shpo, but there is no such column"):
        mahalcli.monitor(LOG, now=midnight(50), accept=accept)


def test_an_old_copy_of_a_log_is_not_taken_for_a_late_one():
    assert f"--now {midnight(DAY.max() + 1)}" in mahalcli.monitor(LOG, now=midnight(200)).advice
