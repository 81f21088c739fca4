import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mahalcli
from mahalcli import MahalError
from tests.gate.orders import midnight, order_log, orders
from tests.support import apart, run

LOG = order_log(range(50))


def broken_on(*days):
    is_hit = LOG.placed.dt.strftime("%Y-%m-%d").isin([*map(midnight, days)])
    return LOG.assign(weight=LOG.weight.mask(is_hit, 100 * LOG.weight))


def test_the_last_whole_day_is_judged_and_nothing_is_saved():
    for code, log in enumerate([LOG, broken_on(49)]):
        log.to_csv("log.csv", index=False)
        result = run("monitor", "log.csv", "--now", midnight(50), "--format=json", code=code)
        assert [batch["file"] for batch in json.loads(result.data)["batches"]] == [midnight(49)]
    assert [path.name for path in Path().iterdir()] == ["log.csv"]


def test_rows_from_now_on_and_an_unfinished_day_are_left_out():
    assert mahalcli.monitor(broken_on(40, 41), now=f"{midnight(40)}T12:00").passed


def test_a_table_that_has_stopped_fails():
    result = mahalcli.monitor(LOG, now=midnight(54))
    assert not result.passed and "no rows" in result.reasons[0]


def test_a_replay_fails_each_broken_day_since_none_is_learnt():
    result = mahalcli.monitor(broken_on(43, 45, 49), now=midnight(50), last=9)
    assert [b.file for b in result.batches if not b.passed] == [*map(midnight, (43, 45, 49))]
    assert "Batch by batch" in mahalcli.html_report(result)


def test_a_change_that_lasts_becomes_normal():
    log = broken_on(*range(20, 50))
    verdicts = [mahalcli.monitor(log, now=midnight(day), window=14).passed for day in (21, 50)]
    assert verdicts == [False, True]


def test_too_little_history_says_how_much_it_takes():
    with pytest.raises(MahalError, match="It takes 6"):
        mahalcli.monitor(LOG, now=midnight(3), by="placed:day")
    with pytest.raises(MahalError, match="no column of times"):
        mahalcli.monitor(orders(0).drop(columns=["placed", "sent"]))


def test_a_log_of_embeddings():
    labels = np.r_[np.arange(4170) % 6, [6] * 30]
    days = [midnight(row // 300) for row in range(len(labels))]
    log = pd.DataFrame({"embedding": list(apart(labels)[0]), "day": days})
    assert mahalcli.monitor(log, now=midnight(13)).passed
    result = mahalcli.monitor(log, now=midnight(14))
    assert not result.passed and result.groups[0].size >= 25
