"""Record what format 3 added: --auto, neighbours, layers, tables and past batches.

Its folder came from commit 8ba49b1, and is never written again.

Usage: python -m tests.released.record_format_3 DIRECTORY
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import mahalcli
from tests.released import record
from tests.released.record_format_2 import BATCHES, CLEAN, LABELS, TRAINING, rows


def sales(count, seed):
    random = np.random.RandomState(seed)
    items = random.randint(1, 9, count)
    table = pd.DataFrame(
        {
            "day": [f"2026-03-{1 + row * 10 // count:02}" for row in range(count)],
            "shop": random.choice(["north", "south", "west"], count),
            "items": items,
            "amount": (5 * items + random.normal(size=count)).round(2),
            "weight": random.normal(20, 3, count).round(2),
        }
    )
    table.loc[random.rand(count) < 0.05, "weight"] = np.nan
    table.loc[: count // 50, ["shop", "items", "amount", "weight"]] = "north", 1, 5.0, 20.0
    return table


def layered(features):
    return {"layer1": features[:, :6], "layer2": features[:, 6:]}


def models():
    yield "auto", (auto := mahalcli.fit(TRAINING, LABELS, auto=True, normalize=True))
    yield "held-out", mahalcli.calibrate(auto, rows(LABELS, 5))
    names = [f"row {number}" for number in range(len(LABELS))]
    yield "neighbours", mahalcli.fit(TRAINING, LABELS, neighbours=3, ids=names)
    yield "layers", mahalcli.fit(layered(TRAINING), LABELS, layers="layer1,layer2")
    yield "table", (table := mahalcli.fit(sales(600, 0), auto=True, by="day"))
    yield "table-taught", mahalcli.update(table, sales(60, 1).assign(shop="east"))


def behaviour(name, detector):
    if name.startswith("table"):
        clean = sales(60, 2)
        broken = {
            "other unit": clean.assign(amount=100 * clean["amount"]),
            "gaps": clean.assign(items=np.nan),
            "new shop": clean.assign(shop="far"),
        }
        batches = {"clean": clean} | broken
        scored = pd.concat([clean[:20], *(batch[5:7] for batch in broken.values())])
    else:
        wrap = layered if name == "layers" else np.asarray
        batches = {key: wrap(batch) for key, batch in BATCHES.items()}
        scored = wrap(np.vstack([CLEAN[:6] * np.arange(2, 8)[:, None] / 2, TRAINING[:2]]))
    scores = mahalcli.score(detector, scored, explain=True)
    keys = "label", "score", "p_value", "ood", "neighbours", "cell", "layer"
    found = {key: getattr(scores, key) for key in keys}
    found = {key: values.tolist() for key, values in found.items() if values is not None}
    for key, batch in batches.items():
        result = mahalcli.check(detector, batch, strict=True)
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
