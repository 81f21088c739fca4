"""Record what format 4 added: prototypes, facts about columns, and the gate without a flag.

Its folder came from commit 373458e, and is never written again.

Usage: python -m tests.released.record_format_4 DIRECTORY
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import mahalcli
from tests.released import record, record_format_3
from tests.released.record_format_2 import LABELS, TRAINING, rows
from tests.released.record_format_3 import layered, sales


def orders(first_day, days, seed):
    """With a key, a time, a flag, a code and a formula, which the gate watches."""
    random, count = np.random.RandomState(seed), 120 * days
    hours = np.arange(count) // 120 * 24 + random.uniform(8, 18, count)
    table = sales(count, seed).drop(columns="day")
    return table.assign(
        order_id=[f"R{seed}{row:05}" for row in range(count)],
        placed=(pd.Timestamp(first_day) + pd.to_timedelta(hours, "h")).round("s"),
        gift=random.rand(count) < 0.2,
        postcode=random.choice(["02134", "10001", "94110"], count),
        total=table["amount"] * table["items"],
    )


def models():
    yield "textbook", mahalcli.fit(TRAINING, LABELS)
    yield "auto", (auto := mahalcli.fit(TRAINING, LABELS, auto=True, normalize=True))
    yield "taught", mahalcli.update(auto, rows([4] * 40, 7), [4] * 40)
    yield "stored", mahalcli.fit(TRAINING, LABELS, auto=True, normalize=True, store_rows=200)
    yield "clusters", mahalcli.fit(TRAINING, auto=True, normalize=True, clusters=6)
    yield "layers", mahalcli.fit(layered(TRAINING), LABELS, layers="layer1,layer2", neighbours=5)
    yield "table", mahalcli.fit(sales(600, 0), by="none")
    yield "orders", mahalcli.fit(orders("2026-03-02", 21, 0))


def behaviour(name, detector):
    if name != "orders":
        return record_format_3.behaviour(name, detector)
    day = orders("2026-03-23", 1, 1)
    batches = {
        "clean": day,
        "other unit": day.assign(weight=1000 * day["weight"]),
        "repeated keys": day.assign(order_id=day["order_id"].to_numpy()[day.index // 3]),
        "few rows": day[:15],
        "gaps": day.assign(postcode=day["postcode"].mask(day.index % 2 == 0)),
        "wrong totals": day.assign(total=day["total"].mask(day.index % 5 == 0, day["total"] + 9)),
    }
    scores = mahalcli.score(detector, pd.concat([batch[:8] for batch in batches.values()]))
    found = {key: getattr(scores, key).tolist() for key in ("score", "p_value", "ood")}
    for key, batch in batches.items():
        result = mahalcli.check(detector, batch)
        found[key] = [result.passed, result.flagged]
    return found


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    directory, expected, described = Path(sys.argv[1]), {}, {}
    for name, detector in models():
        mahalcli.save(detector, directory / f"{name}.npz")
        expected[name], described[name] = behaviour(name, detector), detector.describe()
    for part, values in (
        {"behaviour": expected, "inspect": described} | record.interface()
    ).items():
        record.write(directory / f"{part}.json", values)
