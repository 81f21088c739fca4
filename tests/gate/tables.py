"""A made-up table of deliveries, whose days differ as real ones do."""

import numpy as np
import pandas as pd


def deliveries(day, rows=400):
    """Each day has its own weather, which delays all its rows and cancels some."""
    random = np.random.default_rng([7, day])
    weather, rows = random.uniform(), rows - 100 * (day % 7 > 4) + int(random.integers(20))
    depot = random.choice(["north", "south", "east"], rows, p=[0.5, 0.3, 0.2])
    km = random.gamma(4, 5, rows) + 10 * (depot == "east")
    frame = pd.DataFrame(
        {
            "date": str(np.datetime64("2026-02-01") + day),
            "depot": depot,
            "vehicle": random.choice(["van", "bike", "truck"], rows, p=[0.6, 0.3, 0.1]),
            "km": km,
            "minutes": 2 * km + random.normal(5, 2, rows),
            "delay": random.normal(12 * weather, 10, rows),
            "weight": random.lognormal(1, 0.4, rows),
        }
    )
    frame.loc[random.random(rows) < 0.01 + 0.1 * weather, ["minutes", "delay"]] = np.nan
    return frame


def log(days):
    return pd.concat(map(deliveries, days), ignore_index=True)


def failed(result):
    return {test.name: test.reason for test in result.tests if not test.passed}
