"""Wrong cells, near copies, and what verdicts teach."""

import numpy as np
import pandas as pd
import pytest

import mahalcli
from mahalcli import MahalWarning
from tests.support import apart, run

TOWNS = np.array(
    [
        "Ashford",
        "Bristol",
        "Carlisle",
        "Dundee",
        "Exeter",
        "Falkirk",
        "Glasgow",
        "Hull",
        "Ipswich",
        "Jarrow",
        "Kendal",
        "Leeds",
    ]
)
DIRT = {
    5: ("trade", "plumbre", "plumber"),
    50: ("phone", "ask Ann", None),
    500: ("town", "Hull", "Leeds"),
    700: ("size", "large", None),
}


def people(seed):
    random = np.random.default_rng(seed)
    town = np.where(np.arange(1500) == 500, 11, random.integers(12, size=1500))
    return pd.DataFrame(
        {
            "town": TOWNS[town],
            "postcode": [f"P{100 + k}" for k in town],
            "trade": random.choice(["plumber", "baker", "smith"], 1500),
            "phone": [f"555-{k:04}" for k in random.permutation(9999)[:1500]],
            "size": random.uniform(1, 9, 1500).round(2),
            "age": random.uniform(20, 70, 1500).round(1),
        }
    )


@pytest.mark.filterwarnings("ignore:.*is no number")
@pytest.mark.parametrize("has_model", [False, True])
def test_each_kind_of_dirt_is_named_with_its_likely_value(has_model):
    dirty = people(0).astype(str)
    for row, (column, value, _) in DIRT.items():
        dirty.loc[row, column] = value
    dirty.to_csv("dirty.csv", index=False)
    if has_model:
        mahalcli.save(mahalcli.fit(people(1)), "model.npz")
        model = mahalcli.load("model.npz")
        found = mahalcli.score(model, "dirty.csv", top=4, explain=True)
        assert found.score.tolist() == mahalcli.score(model, "dirty.csv", top=4).score.tolist()
        assert mahalcli.score(model, people(2)).ood.mean() < 0.08
    else:
        found = mahalcli.scan("dirty.csv", top=4, explain=True)
    cells = dict(
        zip(
            found.row.tolist(),
            zip(found.cell, found.value, found.expected, strict=True),
            strict=True,
        )
    )
    assert cells.pop(500) in (DIRT[500], ("postcode", "P111", "P107"))
    assert cells == {row: DIRT[row] for row in (5, 50, 700)} and found.ood.all()


def test_near_copies_of_embeddings():
    rows = apart(900, dim=96)[0]
    copies = rows[:10] + np.random.default_rng(0).normal(0, 0.02, (10, 96))
    found = mahalcli.scan(np.vstack([rows, copies, rows[[3]]]), duplicates=True)
    assert found.row.tolist() == list(range(900, 911)) and found.copy_of.tolist() == [*range(10), 3]
    assert found.similarity[-1] == 1 and (found.similarity[:-1] > 0.99).all()
    np.save("train.npy", rows[:600])
    np.save("test.npy", np.vstack([rows[600:], rows[[700]], copies]))
    leaks = run("scan", "test.npy", "--duplicates", "--against=train.npy")
    assert leaks.column("row", int) == list(range(301, 311))
    assert leaks.column("copy_of", int) == list(range(10))


def test_copies_in_a_table_may_have_keys_of_their_own():
    rows = people(0).drop(columns="phone").assign(weight=np.random.default_rng(3).normal(size=1500))
    copies = rows[:3].assign(age=rows.age[:3].add([0, 0.01, 0]), trade=[*rows.trade[:2], "tailor"])
    table = pd.concat([rows, copies], ignore_index=True).rename_axis("id").reset_index()
    pd.concat([table, table[9:10]]).to_csv("a.csv", index=False)
    run("scan", "a.csv", "--duplicates", "-o", "copies.csv")
    assert pd.read_csv("copies.csv").to_numpy()[:, :2].tolist() == [[1500, 0], [1501, 1], [1503, 9]]
    assert mahalcli.clean("a.csv", "b.csv", verdicts="copies.csv") == (1501, 3, 0)


def faint(label, count, seed):
    """Rows of a known class, moved a little towards a new one."""
    rows = apart([0] * count, seed, dim=64)[0]
    return rows + 0.25 * apart([label] * 500, dim=64)[0].mean(axis=0)


@pytest.mark.parametrize("auto", [False, True])
def test_verdicts_add_up_and_keep_false_alarms(auto):
    model, clean = mahalcli.fit(*apart(3000, dim=64), auto=auto), apart(3000, 9, dim=64)[0]
    before = [mahalcli.score(model, faint(label, 500, 8)).ood.mean() for label in (6, 7)]
    said = pd.DataFrame({"row": range(40), "verdict": ["bad", "fine"] * 20})
    for label in 6, 7:
        batch = apart(60, label, dim=64)[0]
        batch[:40:2] = faint(label, 20, label)
        mahalcli.save(mahalcli.update(model, batch, verdicts=said), "model.npz")
        model = mahalcli.load("model.npz")
    after = [mahalcli.score(model, faint(label, 500, 8)).ood.mean() for label in (6, 7)]
    assert min(np.subtract(after, before)) > 0.15 and model.describe()["rows"] == 3040
    assert 0.025 < mahalcli.score(model, clean).ood.mean() < 0.075
    assert np.linalg.norm(model.rejected.bad[:, None] - batch, axis=2).min() > 5


def test_too_few_bad_rows_teach_nothing_and_a_label_is_learnt():
    model, batch = mahalcli.fit(*apart(600)), apart([6] * 12, 5)[0]
    said = pd.DataFrame({"row": range(10), "verdict": ["bad"] * 2 + ["fine"] * 8, "label": 6})
    with pytest.warns(MahalWarning, match="2 bad rows taught nothing"):
        taught = mahalcli.update(model, batch, verdicts=said)
    assert taught.rejected is None and taught.describe()["class_rows"][6] == 8


def test_verdicts_on_a_table():
    model, batch = mahalcli.fit(people(1)), people(2)
    batch.loc[:19, ["size", "age"]] = np.random.default_rng(0).normal([8.8, 69], 0.1, (20, 2))
    batch.loc[20:39, "trade"] = "tailor"
    said = pd.DataFrame({"row": range(40), "verdict": np.repeat(["bad", "fine"], 20)})
    taught = mahalcli.update(model, batch, verdicts=said)
    before, after = (mahalcli.score(each, batch).p_value for each in (model, taught))
    assert np.median(after[:20]) < np.median(before[:20]) and np.median(after[20:40]) > 0.05
