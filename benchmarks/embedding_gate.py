"""`check` and `discover` on embeddings, beside a domain classifier and an MMD test."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
from data_sets import NEAR, DataSet
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import euclidean_distances
from timing import table

import mahalcli
from mahalcli.arrays import Array
from mahalcli.stats.repeats import row_hashes

MODELS: dict[str, dict[str, Any]] = {
    "`--auto`": {"auto": True},
    "Textbook": {},
    "`--auto --store-rows 10000`": {"auto": True, "store_rows": 10_000},
}
BATCHES = 60
REFERENCE_ROWS = 1000
PEER_LEVEL = 0.02  # of clean batches, at which the peers' thresholds are tuned


def percent(values: Any) -> str:
    return f"{100 * np.mean(values):.0f}"


def batches(data: DataSet, rows: int, share: float = 0, count: int = BATCHES) -> Iterator[Array]:
    """The new rows come last, and take the held-out classes in turn."""
    random, new = np.random.default_rng([rows, round(1000 * share)]), round(share * rows)
    for index in range(count):
        clean = random.choice(data.test, min(rows - new, len(data.test)), replace=False)
        pool = data.new_classes[index % len(data.new_classes)] if new else data.test
        yield np.vstack([clean, random.choice(pool, new, replace=False)])


def domain_classifier(reference: Array, batch: Array) -> float:
    """Its AUROC on the half of the rows that it was not trained on."""
    rows = np.vstack([reference, batch])
    order = np.random.default_rng(0).permutation(len(rows))
    train, test = np.array_split(order, 2)
    model = LogisticRegression(max_iter=200).fit(rows[train], train >= len(reference))
    return float(roc_auc_score(test >= len(reference), model.decision_function(rows[test])))


def mmd(reference: Array, batch: Array) -> float:
    """The unbiased squared maximum mean discrepancy, by a Gaussian kernel of the median width."""
    pairs = (reference, reference), (batch, batch), (reference, batch)
    within, among, between = (euclidean_distances(*pair, squared=True) for pair in pairs)
    width = np.median(within[::10])
    own = [(np.exp(-d / width).sum() - len(d)) / (len(d) * (len(d) - 1)) for d in (within, among)]
    return float(sum(own) - 2 * np.exp(-between / width).mean())


def peers(data: DataSet, rows: int) -> list[Callable[[Array], bool]]:
    """With thresholds tuned on clean test batches, which mahal never sees."""
    reference = np.random.default_rng(0).choice(data.train, REFERENCE_ROWS, replace=False)

    def tuned(statistic: Callable[[Array, Array], float]) -> Callable[[Array], bool]:
        clean = [statistic(reference, batch) for batch in batches(data, rows, count=50)]
        limit = np.quantile(clean, 1 - PEER_LEVEL)
        return lambda batch: bool(statistic(reference, batch) > limit)

    return [tuned(domain_classifier), tuned(mmd)]


def fails(model: mahalcli.Detector, some: Iterator[Array]) -> float:
    return 100 * float(np.mean([not mahalcli.check(model, b).passed for b in some]))


def with_means(results: dict[str, list[list[float]]]) -> list[list[str]]:
    """A row for each set and one for their mean. A cell lists its figures."""
    results["Mean"] = np.mean(list(results.values()), axis=0).tolist()
    return [
        [name, *(" / ".join(f"{v:.{int(name == 'Mean')}f}" for v in cell) for cell in cells)]
        for name, cells in results.items()
    ]


def clean(sets: dict[str, DataSet]) -> None:
    results = {}
    for data in sets.values():
        models = (mahalcli.fit(data.train, data.labels, **options) for options in MODELS.values())
        results[data.name] = [
            [fails(model, batches(data, size)) for size in (500, 1000, 3000)] for model in models
        ]
    title = f"% of {BATCHES} clean batches of 500 / 1,000 / 3,000 rows that fail"
    table(title, " | ".join(["Data", *MODELS]), with_means(results))


def new_classes(sets: dict[str, DataSet]) -> None:
    results, size = {}, 1000
    purities: dict[str, list[Any]] = {name: [] for name in MODELS}
    for data in map(sets.__getitem__, NEAR):
        models = {name: mahalcli.fit(data.train, data.labels, **o) for name, o in MODELS.items()}
        others, by_share = peers(data, size), []
        for share in 0.02, 0.03, 0.05:
            failed = []
            for batch in batches(data, size, share):
                found = {name: mahalcli.check(m, batch) for name, m in models.items()}
                failed.append([not r.passed for r in found.values()] + [t(batch) for t in others])
                for name, result in found.items():
                    members = (np.array(g.rows) for g in result.groups if g.significant)
                    purities[name] += [np.mean(rows >= size * (1 - share)) for rows in members]
            by_share.append(100 * np.mean(failed, axis=0))
        results[data.name] = np.transpose(by_share).tolist()
    title = f"% of {BATCHES} 1,000-row batches with 2% / 3% / 5% of one new class that fail"
    table(title, " | ".join(["Data", *MODELS, "Classifier", "MMD"]), with_means(results))
    rows = [
        (name, len(shares), f"{100 * np.mean(shares):.1f}", percent(np.array(shares) >= 0.85))
        for name, shares in purities.items()
    ]
    table("Significant groups", "Model | Groups | Mean % new rows | % that are 85% new", rows)


def few_rows(sets: dict[str, DataSet]) -> None:
    """A new fit for each batch, since the luck of a small training set decides most."""
    rows = []
    for data in (sets[name] for name in ("clinc150 near", "banking77")):
        for size in 600, 1200, 2000:
            random, failed = np.random.default_rng(size), []
            for index in range(BATCHES):
                classes = random.choice(np.unique(data.labels), 30, replace=False)
                known = random.permutation(np.flatnonzero(np.isin(data.labels, classes)))
                train, batch = known[:size], data.train[known[size : size + 1000]]
                model = mahalcli.fit(data.train[train], data.labels[train], auto=True)
                pool = data.new_classes[index % len(data.new_classes)]
                mixed = np.vstack([batch[50:], random.choice(pool, 50, replace=False)])
                failed.append([not mahalcli.check(model, b).passed for b in (batch, mixed)])
            rows.append((data.name, f"{size:,}", *map(percent, np.transpose(failed))))
    title = f"% of {BATCHES} 1,000-row batches that fail, with 30 classes and --auto"
    table(title, "Data | Training rows | Clean | 5% new", rows)


def faults(sets: dict[str, DataSet]) -> None:
    changes: dict[str, Callable[[Array], Any]] = {
        "stuck": lambda column: np.median(column),
        "halved": lambda column: (column + column.mean()) / 2,
        "moved": lambda column: column + column.std() / 2,
        "times 100": lambda column: 100 * column,
    }
    rows = []
    for data in (sets[name] for name in ("clinc150", "banking77", "fashion")):
        # Columns that are nearly always zero, or only noise, have nothing to break.
        live = np.flatnonzero((np.abs(data.train) > 1e-5).mean(axis=0) > 0.25)
        classes = np.unique(data.labels)[:10]
        few, test = np.isin(data.labels, classes), np.isin(data.test_labels, classes)
        model = mahalcli.fit(data.train, data.labels, auto=True)
        of_few = mahalcli.fit(data.train[few], data.labels[few], auto=True)
        for strict in False, True:
            check, random = partial(mahalcli.check, strict=strict), np.random.default_rng(0)
            cells = []
            for change in changes.values():
                named = []
                for batch in batches(data, 500):
                    column = random.choice(live)
                    batch[:, column] = change(batch[:, column])
                    named.append(check(model, batch).changed_columns[:1] == [str(column)])
                cells.append(percent(named))
            doubled = (np.repeat(batch, 2, axis=0) for batch in batches(data, 250))
            cells.append(percent([not check(model, batch).passed for batch in doubled]))
            pools = (data.test[test & (data.test_labels != c)] for c in np.resize(classes, BATCHES))
            missing = (random.choice(pool, min(500, len(pool)), replace=False) for pool in pools)
            cells.append(percent([bool(check(of_few, b).failures["classes"]) for b in missing]))
            rows.append((data.name, "yes" if strict else "no", *cells))
    headings = f"Data | `--strict` | {' | '.join(changes)} | rows doubled | class missing"
    table(
        f"% of {BATCHES} 500-row batches that fail, naming a changed column first", headings, rows
    )


def loop(sets: dict[str, DataSet]) -> None:
    rows = []
    for data in map(sets.__getitem__, NEAR):
        for name, options in list(MODELS.items())[:2]:
            model = mahalcli.fit(data.train, data.labels, **options)
            shares = []
            pools = cycle(data.new_classes)
            for pool, batch in zip(pools, batches(data, 1000, 0.05, 10), strict=False):
                if groups := mahalcli.discover(model, batch).groups:
                    members = groups[0].members.features
                    grown = mahalcli.update(model, members, ["new"] * len(members))
                    unseen = pool[~np.isin(row_hashes(pool), row_hashes(members))]
                    pairs = (grown, data.test), (model, unseen), (grown, unseen)
                    shares.append([mahalcli.score(*pair).ood.mean() for pair in pairs])
            if shares:
                means = np.mean(shares, axis=0)
                rows.append((data.name, name, *(f"{100 * share:.1f}" for share in means)))
    headings = "Data | Model | Clean rows after | New class before | New class after"
    table("% flagged around discover and update, mean of 10 new classes", headings, rows)
