"""What a model keeps of rows, ids and texts stands for at least five distinct rows."""

import numpy as np
import pandas as pd
import pytest

import mahalcli
from tests.gate.orders import order_log
from tests.support import apart

ROWS, LABELS = apart(900, dim=160)
LONE = ROWS[0] + 4 * np.random.default_rng(5).normal(size=160)
PLANTED = np.vstack([ROWS, *[LONE] * 3]), [*LABELS, *[LABELS[0]] * 3]


def nearest(model, row):
    """The least distance from a row to any row of any array, in each form that rows can take."""
    mahalcli.save(model, "model.npz")
    forms = row, model.prepare(row[None])[0], model.points(row[None])[0]
    with np.load("model.npz") as arrays:
        tables = [
            t for a in arrays.values() if a.dtype.kind == "f" and a.ndim == 2 for t in (a, a.T)
        ]
    return min(
        np.nanmin(np.linalg.norm(table - form, axis=1)) / np.linalg.norm(form)
        for form in forms
        for table in tables
        if table.size and table.shape[1] == len(form)
    )


@pytest.mark.parametrize(
    "make",
    [
        lambda: mahalcli.fit(*PLANTED),
        lambda: mahalcli.fit(*PLANTED, auto=True),
        lambda: mahalcli.fit(PLANTED[0]),
        lambda: mahalcli.update(mahalcli.fit(*apart(600, 3, dim=160), auto=True), *PLANTED),
        lambda: mahalcli.calibrate(mahalcli.fit(*apart(600, 3, dim=160), auto=True), PLANTED[0]),
    ],
    ids=["textbook", "auto", "no labels", "update", "calibrate"],
)
def test_no_array_comes_near_a_lone_row(make):
    assert nearest(make(), LONE) > 0.3


def test_only_store_rows_keeps_it():
    assert nearest(mahalcli.fit(*PLANTED, auto=True, store_rows=1000), LONE) < 1e-6


def test_a_table_keeps_no_id_text_or_rare_value():
    log = order_log(range(8))
    log.loc[:3, "shop"] = "Lone Street"
    model = mahalcli.fit(log)
    mahalcli.save(model, "model.npz")
    with np.load("model.npz") as arrays:
        texts = "".join(str(a.tolist()) for a in arrays.values() if a.dtype.kind == "U")
    assert "north" in texts
    assert not any(word in texts for word in ("Lone", "Leave it", log.order_id[0]))
    later = pd.concat([log[:1], log[:1].assign(shop="Other Street")])
    reasons = mahalcli.score(mahalcli.load("model.npz"), later, explain=True).reason
    assert ["never seen" in reason for reason in reasons] == [False, True]
