"""Fails where the mix of classes changed clearly: of the nearest ones, or of the labels as given.

The statistics are over all the classes, since clusters are numbered anew by every fit.
"""

from dataclasses import replace
from math import log, sqrt
from typing import Any

import numpy as np

from mahalcli.arrays import Array
from mahalcli.errors import listed
from mahalcli.gate.base import Batch, Counts, Gate, GateTest, Measurement, Statistic, untested
from mahalcli.gate.checks.columns import SEASONAL_SHIFT
from mahalcli.gate.figures import Axis, two_digits
from mahalcli.gate.outlook import FALSE_FAILURES
from mahalcli.gate.rows import BatchRows
from mahalcli.inputs.labels import positions_in
from mahalcli.model.detector import Detector
from mahalcli.stats.beta_binomial import beta_binomial_quantile, share_gap
from mahalcli.stats.groups import FEWEST_ROWS
from mahalcli.text import LISTED, NAMED

# A vanished class keeps the rows of others that lie nearest to it, so it is looked for as a fall.
HARMLESS_FALL = 0.2  # of a class's share
COMMON = 0.04  # share. Rarer classes come and go, and must fall much further
RARE_FALL = 0.75
HARMLESS_MIX = 0.2  # share of rows that may change class, on top of chance


SEASONAL_FALL = 0.3  # Cohen's h. A common class that has vanished lies beyond it


def label_counts(detector: Detector, labels: Any) -> Array:
    """The rows with each class's label, and then with any other."""
    codes, texts = labels.coded()
    places = positions_in(detector.classes, np.array([_as_label(text) for text in texts], object))
    known = [str(label).lower() for label in detector.classes.tolist()]
    for k in np.flatnonzero(places[:-1] < 0).tolist():
        places[k] = (
            known.index(texts[k]) if texts[k] in ("true", "false") and texts[k] in known else -1
        )
    return np.bincount(places[codes[codes >= 0]] % (len(known) + 1), minlength=len(known) + 1)


def _as_label(text: str) -> str | int:
    return int(text) if text in ("0", "1") else text  # which then match true and false too


def label_column(detector: Detector) -> str:
    return next(iter(detector.schema.names("label") if detector.schema else ()), "")


class Classes(GateTest):
    name, topic, needs = "classes", "Mix of classes", "baseline"
    follows_drift = is_symptom = is_seasonal = True

    def applies(self, gate: Gate) -> bool:
        return len(gate.detector.classes) > 1

    def gather(self, gate: Gate, rows: BatchRows) -> Counts:
        counts = {"nearest": np.bincount(rows.scores.nearest, minlength=len(rows.scores.classes))}
        labels = rows.column(label_column(gate.detector))
        return counts | ({"given": label_counts(gate.detector, labels)} if labels else {})

    def measure(self, gate: Gate, counts: Counts, batch: Batch) -> Measurement:
        detector, nearest = gate.detector, gate.calibration.records.nearest
        # Nothing tells yet how common a class is that `update` taught.
        known = np.setdiff1d(np.arange(len(detector.classes)), detector.scorer.taught)
        if len(known) < 2 or nearest is None:
            return untested("the model has one class")
        if batch.rows < FEWEST_ROWS or not counts:
            return untested(f"it takes {FEWEST_ROWS} rows to see a mix of classes")
        labels = [str(label) for label in detector.classes[known].tolist()]
        names = [
            "one" if detector.settings.clusters and n.isdecimal() else f"class {n}" for n in labels
        ]
        usual = np.bincount(nearest, minlength=len(detector.classes))[known]
        kinds = "kinds of row" if detector.settings.clusters else "classes"
        statistics = _statistics(gate, "classes: ", kinds, names, counts["nearest"][known], usual)
        given, column = gate.learnt(self.name), label_column(detector)
        if given and column and "given" in counts and len(given) == len(known) + 1:
            now, names = counts["given"][[*known, -1]], [*labels, "any other"]
            found = _statistics(
                gate, "classes: given ", f"labels in {column}", names, now, np.array(given)
            )
            statistics += [replace(statistic, columns=(column,)) for statistic in found]
        if not statistics:
            return untested(f"{batch.rows:,} rows are too few for {len(known):,} {kinds}")
        return Measurement(statistics, f"The mix of the {len(known):,} {kinds} is as usual.")


def _statistics(
    gate: Gate, prefix: str, kinds: str, names: list[str], counts: Array, usual: Array
) -> list[Statistic]:
    rows, total = int(counts.sum()), int(usual.sum())
    if rows < FEWEST_ROWS or not total:
        return []
    shares, before = counts / rows, usual / total
    level = gate.level(5 * FALSE_FAILURES) / np.count_nonzero(usual)

    def changes(indices: list[int]) -> str:
        told = (f"{names[k]} from {before[k]:.1%} to {shares[k]:.1%}" for k in indices)
        return f"{listed(told, NAMED)} of the rows"

    fallen, falls = _fallen(counts, usual, level), share_gap(before, shares)
    k = max(fallen or range(len(names)), key=lambda k: falls[k])
    fewest = _fewest(int(usual[k]), usual, rows, level)
    fewest = fewest if fallen else min(fewest, int(counts[k]))
    fall = Statistic(
        f"{prefix}largest fall",
        float(falls[k]),
        float(share_gap(before[k], (fewest - 0.5 if fewest else 0) / rows)) + 1e-12,
        lambda *_: f"Some {kinds} have vanished or shrunk: {changes(fallen)}",
        Axis(f"The largest fall among the {kinds}, as Cohen's h", two_digits),
        subject=f"The {kinds}",
        warning_margin=SEASONAL_FALL,
    )
    # The mean of this distance between two samples of one mix, and three of its deviations.
    deviations = np.sqrt(before * (1 - before) / (2 * np.pi)).sum() + 1.5 + log(gate.batches) / 6
    most = HARMLESS_MIX + sqrt(1 / rows + 1 / total) * deviations
    largest = np.argsort(-np.abs(shares - before), kind="stable")[:NAMED].tolist()
    mix = Statistic(
        f"{prefix}mix",
        float(np.abs(shares - before).sum() / 2),
        float(most),
        lambda *_: f"The mix of {kinds} changed: {changes(largest)}",
        Axis(f"Rows that would have to change for the usual mix of {kinds}"),
        subject=fall.subject,
        warning_margin=SEASONAL_SHIFT,
    )
    return [fall, mix] if most < 1 or fallen else []


def _fewest(own: int, usual: Array, rows: int, level: float) -> int:
    """The fewest rows that chance explains, of a class that had `own` of the calibration rows."""
    a = max(round(own * (1 - HARMLESS_FALL)), 1)
    return beta_binomial_quantile(float(level), rows, a, int(usual.sum()) + 1 - a)


def _fallen(counts: Array, usual: Array, level: float) -> list[int]:
    """The classes with clearly too few rows, the deepest fall first."""
    rows, total = int(counts.sum()), int(usual.sum())
    expected = usual * (1 - HARMLESS_FALL) * rows / total
    matters = (usual >= COMMON * total) | (counts < (1 - RARE_FALL) * usual * rows / total)
    # With an expected count below -log(level), even none is no surprise.
    suspects = np.flatnonzero(matters & (counts < expected) & (expected > -np.log(level)))
    deepest = suspects[np.argsort(counts[suspects] / usual[suspects], kind="stable")]
    return [int(k) for k in deepest[:LISTED] if counts[k] < _fewest(usual[k], usual, rows, level)]
