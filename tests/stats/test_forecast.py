import numpy as np
import pytest
from scipy import stats

from mahalcli.stats.forecast import Timeline, deviations, ranked, settled_forecast

DAYS = np.arange(49)
WEEK = np.array([0, 0, 0, 0, 0, -0.5, -0.8])


def places(day):
    return -1, day % 7, -1


def forecast_of(values):
    timeline = Timeline(DAYS, np.array([places(day) for day in DAYS]), 7)
    accepted = np.zeros(values.shape[1], int)
    return settled_forecast(values, timeline, lambda f: 5 * f.spread, 28, accepted)


def series(slope=0.0, count=200):
    noise = np.random.default_rng(0).normal(0, 0.02, (len(DAYS), count))
    return (5 + slope * DAYS + WEEK[DAYS % 7])[:, None] + noise


@pytest.mark.parametrize("share", [0, 0.3, 0.5, 1])
def test_quantiles_are_numpys(share):
    values = series()
    values[::3, ::2] = np.nan
    np.testing.assert_allclose(ranked(values, share), np.nanquantile(values, share, axis=0))


@pytest.mark.parametrize("periods", [6, 28, 400])
def test_deviations_are_students(periods):
    freedom = np.clip(4 + periods / 6, 5, 12)
    assert deviations(0.001, np.array(periods)) == pytest.approx(stats.t.isf(0.0005, freedom), 0.1)


@pytest.mark.parametrize("slope", [0, 0.02, -0.02])
@pytest.mark.parametrize("day", [49, 55])
def test_it_follows_the_trend_and_the_week(slope, day):
    expected, spread, _ = forecast_of(series(slope)).forecast.at(day, places(day))
    assert np.abs(expected - (5 + slope * day + WEEK[day % 7])).mean() < 0.03
    assert 0.01 < np.median(spread) < 0.04


def test_an_outlier_widens_nothing():
    values = series()
    plain = forecast_of(values).forecast
    values[[20, 40]] -= 2
    settled = forecast_of(values)
    assert (settled.outliers[[20, 40]] == -1).all()
    assert np.median(settled.forecast.spread / plain.spread) < 1.1


@pytest.mark.parametrize(("step", "is_normal"), [(0.4, True), (3, False)])
def test_after_two_weeks_only_a_mild_change_is_normal(step, is_normal):
    values = series()
    values[-14:] += step
    settled = forecast_of(values)
    expected = np.median(settled.forecast.at(49, places(49))[0])
    assert expected == pytest.approx(5 + step * is_normal, abs=0.05)
    assert np.median(settled.run) == (0 if is_normal else 14)
