"""The gate on real days of flights. It skips where the benchmark data is absent."""

from datetime import date

import numpy as np
import pandas as pd
import pytest

import mahalcli
from tests.support import ROOT

FLIGHTS = ROOT.parent / "shared/data/tables/flights.parquet"


@pytest.mark.skipif(not FLIGHTS.exists(), reason="needs the benchmark data in ../shared/data")
def test_normal_days_pass_and_broken_ones_name_their_column():
    def days(first, last):
        return pd.read_parquet(FLIGHTS, filters=[("date", ">=", first), ("date", "<=", last)])

    model = mahalcli.fit(days(date(2013, 4, 1), date(2013, 4, 28)), auto=True, by="date")
    later = days(date(2013, 4, 29), date(2013, 5, 12))
    result = mahalcli.check(model, later, strict=True, by="date")
    assert len(result.batches) == 14 and sum(batch.passed for batch in result.batches) >= 13
    day = later[later.date == date(2013, 4, 29)]
    some = np.arange(len(day)) % 20 == 0
    for column, values in [
        ("distance", day.distance * 1.609),
        ("air_time", day.air_time.mask(some, day.air_time.to_numpy()[::-1])),
        ("air_time", day.air_time.mask(some)),
        ("carrier", day.carrier.mask(some, "ZZ")),
    ]:
        broken = mahalcli.check(model, day.assign(**{column: values}), strict=True)
        assert column in broken.changed_columns
