"""A made-up log of orders, with a key, codes, texts and times."""

import numpy as np
import pandas as pd

START = pd.Timestamp("2026-01-05")  # a Monday


def orders(day, rows=200):
    random = np.random.default_rng([11, day])
    rows = round(rows * random.normal(1, 0.03))
    placed = START + pd.to_timedelta(day * 24 + np.sort(random.uniform(8, 18, rows)), "h")
    price, items = random.lognormal(3, 0.4, rows).round(2), random.integers(1, 9, rows)
    return pd.DataFrame(
        {
            "order_id": [f"R{day:03}{number:04}" for number in range(rows)],
            "placed": placed.floor("s"),
            "sent": (placed + pd.to_timedelta(random.uniform(1, 70, rows), "h")).floor("s"),
            "customer_id": np.where(
                random.random(rows) < 0.2, np.nan, random.integers(1, 9e4, rows)
            ),
            "note": [f"Leave it at door {number}" for number in random.integers(10**5, size=rows)],
            "shop": random.choice(["north", "south", "west"], rows),
            "price": price,
            "items": items,
            "total": (price * items).round(2),
            "weight": random.normal(20, 3, rows).round(2),
        }
    )


def order_log(days, rows=lambda day: 200):
    return pd.concat([orders(day, rows(day)) for day in days], ignore_index=True)


def midnight(day):
    return str((START + pd.Timedelta(days=day)).date())
