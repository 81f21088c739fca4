"""The tests of a table, and limits that are learnt from past days."""

import numpy as np
import pandas as pd
import pytest

import mahalcli
from mahalcli import MahalError, MahalWarning
from tests.gate.tables import deliveries, failed, log
from tests.support import run

PAST, DAY = log(range(21)), deliveries(30)
FIRST = np.arange(len(DAY))


@pytest.fixture(scope="module")
def model():
    return mahalcli.fit(PAST, auto=True, by="date")


def check(model, rows, **options):
    return mahalcli.check(model, rows, strict=True, **options)


def test_normal_days_pass_only_with_a_history(model):
    mahalcli.save(model, "model.npz")
    result = check(mahalcli.load("model.npz"), log(range(21, 41)), by="date")
    assert model.describe()["batches"] == 21 and sum(b.passed for b in result.batches) >= 19
    assert not any("All batches" in reason for reason in result.reasons)
    naive = check(mahalcli.fit(PAST.drop(columns="date"), auto=True), log(range(21, 41)), by="date")
    assert sum(batch.passed for batch in naive.batches) <= 16


@pytest.mark.parametrize(
    ("test", "column", "change", "words"),
    [
        (
            "missing",
            "km",
            lambda c: c.mask(FIRST < 20),
            "km is missing in 4.8% of rows, usually 0%",
        ),
        ("missing", "minutes", lambda c: c.mask(FIRST < 24), "minutes is the only missing value"),
        ("categories", "depot", lambda c: c.mask(FIRST < 20, "west"), "a new value, 'west'"),
        ("categories", "depot", lambda c: c.replace("east", "East "), "'East ' for 'east'"),
        ("categories", "vehicle", lambda c: c.replace("truck", "van"), "'truck' has vanished"),
        ("categories", "vehicle", lambda c: c.mask(FIRST < 200, "truck"), "is 'truck' in 5"),
        ("relations", "minutes", lambda c: c.to_numpy()[::-1], "minutes contradicts"),
        ("relations", "weight", lambda c: c.mask(FIRST < 4, 900), "weight is 900, expected"),
        ("columns", "weight", lambda c: c + 2, "weight moved from a median of 2.7"),
    ],
)
def test_a_fault_is_named_with_its_figures(model, test, column, change, words):
    result = check(model, DAY.assign(**{column: change(DAY[column])}))
    assert words in failed(result)[test] and column in result.changed_columns
    assert not any("class" in reason for reason in result.reasons if "new class" not in reason)


def test_the_number_of_rows_is_learnt_too(model):
    assert "The batch has 150 rows, expected about 4" in failed(check(model, DAY[:150]))["rows"]
    assert len(check(model, log(range(30, 35))).batches) == 5
    assert check(model, DAY[:150], min_rows=100).passed


def test_an_outlier_day_is_named_and_blinds_no_test():
    past, is_odd = PAST.copy(), PAST.date == "2026-02-10"
    past.loc[is_odd, "weight"] = np.nan
    past.loc[is_odd, "km"] = past.km[is_odd].to_numpy()[::-1] * 3
    model = mahalcli.fit(past, auto=True, by="date")
    mahalcli.save(model, "model.npz")
    assert "not learnt   2026-02-10 (" in run("inspect").out and check(model, DAY).passed
    assert (
        "weight" in failed(check(model, DAY.assign(weight=DAY.weight.mask(FIRST < 20))))["missing"]
    )
    assert "km" in failed(check(model, DAY.assign(km=DAY.km * 1.6)))["columns"]


@pytest.mark.parametrize("every", [3, 100])
def test_a_taught_value_may_come_and_go(model, every):
    def opened(day, every):
        rows = deliveries(day)
        return rows.assign(depot=rows.depot.mask(np.arange(len(rows)) % every == 0, "west"))

    assert "a new value, 'west'" in failed(check(model, opened(30, 3)))["categories"]
    taught = mahalcli.update(model, pd.concat(opened(day, every) for day in range(21, 26)))
    taught = mahalcli.update(taught, deliveries(26))
    mahalcli.save(mahalcli.merge([mahalcli.fit(log([27]), auto=True), taught]), "model.npz")
    for detector in taught, mahalcli.load("model.npz"):
        for batch in DAY, opened(30, 3):
            assert not {"categories", "relations"} & set(failed(check(detector, batch)))
        assert "'east' has vanished" in str(failed(check(detector, DAY[DAY.depot != "east"])))


def test_versions_are_sorted_although_one_looks_like_a_date(model):
    rows = pd.concat(
        deliveries(30 + k).assign(release=v) for k, v in enumerate(["1.2.10", "1.2.9"])
    )
    assert [batch.file for batch in check(model, rows, by="release").batches] == ["1.2.9", "1.2.10"]


def test_codes_are_sorted_although_they_begin_like_dates(model):
    codes = ["1-2-301", "1-2-300"]
    rows = pd.concat(deliveries(30 + k).assign(release=code) for k, code in enumerate(codes))
    assert [batch.file for batch in check(model, rows, by="release").batches] == codes[::-1]


def test_too_few_batches_teach_nothing():
    with pytest.warns(MahalWarning, match=r"too few batches \(3\)"):
        assert mahalcli.fit(log(range(3)), auto=True, by="date").history is None


def test_calibrate_learns_the_days_anew(model):
    def heavier(days):
        return log(days).assign(weight=lambda rows: rows.weight + 2)

    renewed = mahalcli.calibrate(model, heavier(range(40, 54)), by="date")
    assert renewed.history.batches == 14 and check(renewed, heavier([60])).passed
    assert "weight" in check(renewed, DAY).changed_columns
    assert mahalcli.calibrate(model, log(range(40, 44))).history is model.history
    assert (model.history + renewed.history).batches == 35


def test_allowed_drift_is_reported_and_excuses_nothing_else(model):
    heavy = DAY.assign(weight=DAY.weight + 8)
    assert {"columns", "flagged"} <= set(failed(check(model, heavy)))
    for options in {"allow_drift": "weight"}, {"columns": {"weight": {"allow_drift": True}}}:
        result = check(model, heavy, **options)
        assert result.passed and not result.changed_columns
        assert "Allowed to drift: In 2026-03-03, weight " in mahalcli.html_report(result)
    gappy = heavy.assign(weight=heavy.weight.mask(FIRST < 40))
    assert "missing" in failed(check(model, gappy, allow_drift="weight"))
    shuffled = DAY.assign(minutes=DAY.minutes.to_numpy()[::-1])
    assert "relations" in failed(check(model, shuffled, allow_drift="minutes"))
    with pytest.raises(MahalError, match="no column wieght"):
        check(model, DAY, allow_drift="wieght")


def test_rules_hold_for_features_and_for_other_columns(model):
    day = DAY.assign(km=DAY.km.mask(FIRST == 7, -1), code=pd.Series(["007"] * len(DAY)))
    columns = {
        "km": {"min": 0},
        "minutes": {"max_missing": 0.5},
        "depot": {"allowed": ["north", "south", "east"]},
        "code": {"allowed": ["007"], "max": 7},
    }
    result = mahalcli.check(model, day, columns=columns)
    assert result.reasons == [
        "In 2026-03-03, km is under its minimum of 0 in 1 row (0.2%), such as -1 in row 7."
    ]
    assert result.changed_columns == ["km"] and not result.worst[0].kept
    stricter = {"minutes": {"max_missing": 0}, "depot": {"allowed": ["north"]}, "code": {"max": 6}}
    assert set(mahalcli.check(model, day, columns=stricter).changed_columns) == set(stricter)


def test_a_broken_column_is_not_told_as_a_new_kind_of_row(model):
    result = check(model, DAY.assign(km=DAY.km * 3))
    assert {"columns", "groups"} <= set(failed(result))
    for report in mahalcli.markdown_report(result), mahalcli.html_report(result):
        assert (
            "km is about 3 times too large" in report
            and "minutes is about" not in report.split('id="tests"')[0]
            and "A new kind" not in report
            and "Group 1" not in report
        )


def test_mild_contradictions_count_only_where_they_go_both_ways(model):
    one_way = 38 * (FIRST % 4 == 0)
    both_ways = one_way * np.where(FIRST % 8, 1, -1)
    assert "relations" not in failed(check(model, DAY.assign(delay=DAY.delay + one_way)))
    assert "delay" in failed(check(model, DAY.assign(delay=DAY.delay + both_ways)))["relations"]


def test_a_new_kind_of_row_is_told_beside_an_unrelated_fault():
    random = np.random.default_rng(0)
    past, day = (
        pd.DataFrame(random.normal(size=(n, 6)), columns=[*"abcdef"]) for n in (4000, 1000)
    )
    day.loc[:59, [*"abcd"]] = random.normal([3, -3, 3, -3], 0.2, (60, 4))
    day.loc[900:939, "f"] = np.nan
    report = mahalcli.markdown_report(check(mahalcli.fit(past, auto=True), day))
    assert "f is missing" in report and "A new kind of row" in report


def test_a_row_without_a_date_is_no_small_batch(model):
    result = check(model, DAY.assign(date=DAY.date.mask(FIRST == 3)), by="date")
    assert result.passed and [batch.rows for batch in result.batches] == [len(DAY) - 1, 1]


def test_min_rows_replaces_the_usual_lower_limit(model):
    assert "rows" in failed(mahalcli.check(model, DAY[:30]))
    assert "rows" not in failed(mahalcli.check(model, DAY[:30], min_rows=1))


def test_days_of_four_rows_are_learnt():
    fitted = mahalcli.fit(PAST.dropna().groupby("date").head(4)[:20], auto=True, by="date")
    assert fitted.calibration and fitted.history.batches == 5


@pytest.mark.parametrize(
    ("column", "change", "words"),
    [
        ("delay", lambda c: c.mask(FIRST < 60, 6.0), "delay is 6 in 1"),
        ("weight", lambda c: c.mask(FIRST < 12, -c), "weight is negative in 2.9% of rows"),
        ("weight", lambda c: c.mask(FIRST < 2, 9999), "weight plainly contradicts"),
    ],
)
def test_what_a_broken_source_writes_in_a_few_rows(model, column, change, words):
    result = check(model, DAY.assign(**{column: change(DAY[column])}))
    assert words in " ".join(result.reasons) and result.changed_columns[0] == column


def test_a_stuck_column_fails_however_much_its_days_differ():
    past = PAST.assign(pressure=PAST.weight + 10 * (PAST.date.str[-2:].astype(int) * 8 % 21))
    result = check(mahalcli.fit(past, auto=True, by="date"), DAY.assign(pressure=110.0))
    assert "pressure is stuck at 110" in failed(result)["columns"]


def test_too_many_flags_name_the_column_that_is_mostly_to_blame(model):
    result = mahalcli.check(model, DAY.assign(weight=DAY.weight + 9))
    assert "most often weight" in failed(result)["flagged"] and result.changed_columns == ["weight"]


@pytest.mark.parametrize("by", [None, "date"])
def test_allowed_drift_in_a_long_log_forms_no_group(model, by):
    days = log(range(21, 27))
    days["weight"] += 4 * (days.date > "2026-02-24")
    options = {"by": by, "skip": "rows"}
    assert not check(model, days, **options).passed
    assert check(model, days, allow_drift="weight", **options).passed


def test_values_stay_text_in_the_worst_rows_of_a_job_summary(model):
    day = DAY.assign(depot=DAY.depot.mask(FIRST < 40, "<b>x|y</b>"))
    report = mahalcli.markdown_report(check(model, day))
    assert "was never seen" in report and "<b>" not in report and "x|y" not in report


def test_discover_refuses_an_archive_that_update_could_not_read(model):
    with pytest.raises(MahalError, match="cannot hold the rows of a table with categories"):
        mahalcli.discover(model, DAY).save("new.npz")


def test_a_value_that_came_and_went_in_the_past_may_be_absent(model):
    is_thinned = (PAST.depot == "east") & PAST.date.str[-1].isin([*"258"]) & (PAST.index % 9 > 0)
    day = DAY[DAY.depot != "east"]
    assert "'east' has vanished" in failed(mahalcli.check(model, day))["categories"]
    assert "categories" not in failed(mahalcli.check(mahalcli.fit(PAST[~is_thinned]), day))
