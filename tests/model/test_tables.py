"""Tables with categories and gaps, and the cell that a flagged row is blamed on."""

import numpy as np
import pandas as pd
import pytest

import mahalcli
from mahalcli.model.cells import cells_of
from tests.gate.tables import deliveries, log
from tests.support import assert_close, on_terminal, run

ROWS = log(range(20)).drop(columns="date").sample(frac=1, random_state=0, ignore_index=True)
TRAIN, TEST = ROWS[:4000], ROWS[4000:]
ROW = {"depot": "north", "vehicle": "van", "km": 20, "minutes": 45, "delay": 5, "weight": 2.5}


@pytest.fixture(scope="module")
def model():
    return mahalcli.fit(TRAIN, auto=True)


def explained(model, **changes):
    return mahalcli.score(model, pd.DataFrame([ROW | changes]), explain=True)


def test_false_alarms_are_near_alpha_also_among_usual_gaps(model):
    flagged, has_gap = mahalcli.score(model, TEST).ood, TEST.minutes.isna().to_numpy()
    assert 0.03 < flagged.mean() < 0.07 and 0.01 < flagged[has_gap].mean() < 0.1
    assert not explained(model).ood[0] and not explained(model, minutes=None, delay=None).ood[0]


@pytest.mark.parametrize(
    ("change", "sentence"),
    [
        ({"weight": 90}, "weight is 90, expected about "),
        ({"depot": "007"}, "depot 007 was never seen"),
        ({"depot": "North "}, "depot is 'North ', likely 'north'"),
        ({"km": np.nan}, "km is missing, which it never is"),
    ],
)
def test_the_reason_names_the_cell(model, change, sentence):
    found = explained(model, **change)
    assert found.ood[0] and found.cell[0] in change and found.reason[0].startswith(sentence)


def test_a_value_that_contradicts_its_row_gets_the_value_that_would_fit(model):
    found = explained(model, minutes=150)
    assert (found.cell[0], found.value[0]) == ("minutes", 150)
    assert found.expected[0] == pytest.approx(45, abs=1)


def test_an_expected_value_is_the_gaussians_conditional_mean():
    rows = TRAIN.dropna()[["km", "minutes", "delay", "weight"]].to_numpy()
    table = mahalcli.fit(rows, auto=True).table
    centres, units, covariance = table.coding.centres, table.coding.units, table.covariance
    centred, rest = (rows[:9] - centres) / units - table.mean, [0, 2, 3]
    weights = np.linalg.solve(covariance[np.ix_(rest, rest)], covariance[rest, 1])
    expected = centres[1] + units[1] * (table.mean[1] + centred[:, rest] @ weights)
    assert_close(cells_of(table, rows[:9]).expected[:, 1], expected)


@pytest.mark.parametrize("rows", [150, len(TRAIN)])
def test_units_and_the_order_of_columns_do_not_matter(rows):
    def changed(frame):
        return frame.assign(km=1e6 * frame.km, weight=1e-9 * frame.weight).iloc[:, ::-1]

    found = mahalcli.score(mahalcli.fit(changed(TRAIN[:rows]), auto=True), changed(TEST))
    expected = mahalcli.score(mahalcli.fit(TRAIN[:rows], auto=True), TEST)
    # Rounding may put a row into another group, which moves two prototypes a little.
    assert np.mean(np.abs(found.score - expected.score) > 1e-3) < 0.05
    assert np.mean(found.ood != expected.ood) < 0.005


def test_rare_values_and_sparse_columns_do_not_take_all_the_flags():
    random = np.random.default_rng(0)
    toll, is_rare = random.random(len(TRAIN)) < 0.04, random.random(len(TRAIN)) < 0.02
    frame = TRAIN.assign(toll=5.76 * toll, vehicle=TRAIN.vehicle.mask(is_rare, "boat"))
    top = mahalcli.scan(frame, auto=True, top=100).row
    assert np.mean((toll | is_rare)[top]) < 0.5


def test_values_beyond_the_limit_are_pooled():
    shops = [f"shop {number}" for number in np.random.default_rng(0).integers(400, size=len(TRAIN))]
    fitted = mahalcli.fit(TRAIN.assign(shop=shops), auto=True, categories=["shop"])
    assert len(fitted.table.coding.common[-1]) == 200
    rarest = pd.Series(shops).value_counts().index[-1]
    assert not explained(fitted, shop=rarest).ood[0] and explained(fitted, shop="other").ood[0]


def test_update_and_merge_take_a_new_value(model):
    west = deliveries(40).drop(columns="date").assign(depot="west")
    both = pd.concat([west, TEST[:500]])
    assert explained(model, depot="west").ood[0]
    for grown in (
        mahalcli.update(model, west),
        mahalcli.merge([model, mahalcli.fit(both, auto=True)]),
    ):
        assert not explained(grown, depot="west").ood[0]
        assert 0.02 < mahalcli.score(grown, TEST[500:]).ood.mean() < 0.08


def test_scan_shows_the_cell_unasked():
    TRAIN.assign(weight=TRAIN.weight.mask(TRAIN.index == 7, 900)).to_csv("log.csv", index=False)
    (row,) = run("scan", "log.csv", "--auto", "--top=1").rows
    assert (row["row"], row["cell"], float(row["value"])) == ("7", "weight", 900)
    shown = on_terminal("scan", "log.csv", "--auto", "--top=1")
    assert "weight is 900, expected about" in shown and "class" not in shown


def test_a_long_trip_is_extreme_but_contradicts_nothing(model):
    found = explained(model, km=300, minutes=605)
    assert found.ood[0] and found.expected[0] == pytest.approx(found.value[0], rel=0.03)
    assert "which fits its row but is usually about" in found.reason[0]


def test_in_a_scan_no_row_is_its_own_neighbour():
    found = mahalcli.scan(TRAIN[:500], auto=True, explain=True)
    assert not any(row in nearest for row, nearest in zip(found.row, found.neighbours, strict=True))
