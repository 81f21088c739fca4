"""What the metrics say of the training rows: what holds of each column, and how batches vary."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from operator import add
from typing import Self

import numpy as np

from mahalcli.arrays import FEWEST_BEHIND, PAIRED_COLUMNS, Array, block_rows, members_of
from mahalcli.engines.base import Engine, Pass
from mahalcli.errors import warn
from mahalcli.gate.base import Counts, Gate
from mahalcli.gate.checks.classes import label_column, label_counts
from mahalcli.gate.checks.relations import formulas_in
from mahalcli.gate.checks.repeated import fingerprint
from mahalcli.gate.figures import percent
from mahalcli.gate.metrics import (
    GAPS,
    HOUR_ROWS,
    METRICS,
    OF_SEGMENTS,
    REPEATS,
    ROWS,
    SEGMENT_ROWS,
    metric_of,
    series_name,
)
from mahalcli.gate.periods import covered
from mahalcli.gate.profile import (
    BatchMetrics,
    BatchProfile,
    Plan,
    add_counts,
    measured,
    profiles_of,
)
from mahalcli.gate.splitting import NO_VALUE, Split
from mahalcli.inputs.dataset import Chunk, Dataset
from mahalcli.model.calibration import CALIBRATION_ROWS
from mahalcli.model.detector import Detector
from mahalcli.model.encoding import Facts
from mahalcli.model.history import History, Series
from mahalcli.schema import Field
from mahalcli.stats.forecast import FEWEST_BATCHES
from mahalcli.stats.repeats import SEEN_HASHES, row_hashes
from mahalcli.stats.sampling import Sample

MOST_SEGMENTS = 2000  # series of them, over all keys and numbers
MOST_LEARNT = 400  # of the latest batches


@dataclass
class Survey:
    """The metrics of each batch and of all rows, which need no model."""

    plan: Plan
    split: Split
    labels: Detector | None = None  # whose classes are counted among the given labels
    profiles: dict[int, BatchProfile] = field(default_factory=dict)
    fingerprints: Counter[int] = field(default_factory=Counter)
    sample: Sample = field(default_factory=lambda: Sample(CALIBRATION_ROWS))
    counts: Counts = field(default_factory=dict)

    @property
    def numeric(self) -> list[Field]:
        return [f for f in self.plan.fields if f.kind in ("number", "time")][: 2 * PAIRED_COLUMNS]

    def add(self, chunk: Chunk) -> None:
        batches = self.split.batches(chunk)
        add_counts(self.profiles, profiles_of(self.plan, chunk, batches, np.unique(batches)))
        hashes = row_hashes(chunk.features) if chunk.features.size else None
        for rows in members_of(batches) if hashes is not None else ():
            self.fingerprints[int(batches[rows[0]])] += int(np.asarray(hashes)[rows].sum())
        lacking = np.full(len(batches), np.nan)
        found = (chunk.columns.get(field.name) for field in self.numeric)
        self.sample.add(chunk.numbers, *(own.numbers if own else lacking for own in found))
        if self.labels and (given := chunk.columns.get(label_column(self.labels))):
            add_counts(self.counts, {"labels": label_counts(self.labels, given)})

    def merge(self, other: Self) -> None:
        add_counts(self.profiles, other.profiles)
        add_counts(self.counts, other.counts)
        self.fingerprints.update(other.fingerprints)
        self.sample.merge(other.sample)

    def history(self, by: str, batches: list[int]) -> History:
        """Measures these batches, which are in order, and stacks their series."""
        found, seen = [], dict[str, Array]()
        for rank, k in enumerate(batches):
            # Against the first few batches, most values are still new.
            found.append(measured(self.plan, self.profiles[k], seen if rank > 2 else {}))
            seen = _with_seen(seen, self.profiles[k], self.plan.codes)
        sums = [{"sum": self.fingerprints[k], "rows": self.profiles[k].rows} for k in batches]
        rows = np.array([self.profiles[k].rows for k in batches])
        prints = np.array(list(map(fingerprint, sums)), np.uint64)
        names = tuple(self.split.names[k] for k in batches)
        return History(by, names, rows, prints, _with_largest_segments(stacked(found)))

    def seen(self, batches: Iterable[int]) -> dict[str, list[int]]:
        found = dict[str, Array]()
        for k in batches:
            found = _with_seen(found, self.profiles[k], self.plan.codes)
        return {name: hashes.tolist() for name, hashes in found.items()}

    def facts(self, known: Facts, batches: list[int] | None = None) -> Facts:
        batches = list(self.profiles) if batches is None else batches
        whole = reduce(add, (replace(self.profiles[k], segments={}) for k in batches))
        metrics = {
            name: {
                c: [float(v), float(e)] for c, v, e in zip(*own, strict=True) if np.isfinite(v + e)
            }
            for name, own in measured(self.plan, whole, {}).items()
            if not METRICS[name].needs_past
        }
        columns = dict(zip((f.name for f in self.numeric), self.sample.columns()[1:], strict=True))
        formulas, in_words = formulas_in(columns, self.plan.fields)
        total = {"sum": self.fingerprints.total(), "rows": whole.rows}
        learnt = {"relations": formulas, "repeated": fingerprint(total)}
        learnt |= {"classes": self.counts["labels"].tolist()} if self.counts else {}
        words = {f.name: _words(f, metrics) for f in self.plan.fields if f.name in whole.present}
        add_counts(words, {name: [told] for name, told in in_words.items()})
        words = {name: told for name, told in words.items() if told}
        seen = self.seen(batches)
        return replace(
            known, rows=whole.rows, learnt=learnt, metrics=metrics, seen=seen, words=words
        )


def _words(field: Field, metrics: dict[str, dict[str, list[float]]]) -> list[str]:
    def of(name: str) -> list[float]:
        return metrics.get(name, {}).get(field.name) or [np.nan, np.nan]

    gaps, (length, error) = of(GAPS.name)[0], of("formats: length")
    said = {
        "unique": field.is_code and of(REPEATS.name)[0] <= REPEATS.rarest,
        "times" if of("times: midnight")[0] < 1 else "dates": field.kind == "time",
        f"missing in {percent(gaps)}" if gaps > 0 else "never missing": gaps == gaps,
        f"{length:.0f} characters": field.is_code and error < 1e-6,
    }
    return [words for words, holds in said.items() if holds]


def _with_seen(seen: dict[str, Array], profile: BatchProfile, names: set[str]) -> dict[str, Array]:
    """The lowest hashes of these columns, with those of one more batch."""
    seen = dict(seen)
    for name in names & profile.sketches.keys():
        both = np.concatenate(
            [seen.get(name, np.empty(0, np.uint64)), profile.sketches[name].hashes]
        )
        both.sort(kind="stable")  # which merges two sorted runs quickly
        if len(both):
            seen[name] = both[np.r_[True, both[1:] != both[:-1]]][:SEEN_HASHES]
    return seen


def stacked(batches: list[BatchMetrics]) -> dict[str, Series]:
    """A segment without rows in a batch has 0 rows there. Anything else that it lacks is NaN."""
    series = {}
    for name in dict.fromkeys(name for batch in batches for name in batch if name != ROWS.name):
        own = [batch.get(name, ((), (), ())) for batch in batches]
        places = {c: j for j, c in enumerate(dict.fromkeys(c for each in own for c in each[0]))}
        absent = 0.0 if metric_of(name) in (SEGMENT_ROWS, HOUR_ROWS) else np.nan
        tables = np.full((2, len(own), len(places)), absent)
        for k, (columns, *found) in enumerate(own):
            tables[:, k, [places[column] for column in columns]] = found
        series[name] = Series(tuple(places), *tables)
    return series


def _with_largest_segments(series: dict[str, Series]) -> dict[str, Series]:
    """Only values that most batches have are followed, so no rare value's text is kept."""
    kept = {name: own for name, own in series.items() if metric_of(name) not in OF_SEGMENTS}
    groups = [name for name in series if name not in kept]
    for name in groups:
        key = name.split("\t")[1]
        rows = series.get(series_name(SEGMENT_ROWS, key), series[name]).aligned(
            series[name].columns
        )
        is_usual = ((rows.values > 0).mean(axis=0) >= 0.5) & (
            rows.values.sum(axis=0) >= FEWEST_BEHIND
        )
        order = np.argsort(-rows.values.sum(axis=0), kind="stable")
        columns = [rows.columns[j] for j in order if is_usual[j]][: MOST_SEGMENTS // len(groups)]
        if len(columns) > 1:
            kept[name] = series[name].aligned(tuple(columns))
    return kept


def surveyed(gate: Gate, data: Dataset, split: Split, engine: Engine) -> Survey:
    labels = gate.detector.for_scoring() if len(gate.detector.classes) > 1 else None
    start = partial(Survey, gate.plan, split, labels and replace(labels, reference=None))
    plan = Pass("Learning the columns", block_rows(data.dim))
    return engine.fold(start, data.with_columns(), plan).apply(lambda survey: survey)


def whole_batches(survey: Survey, by: str) -> list[int]:
    """Picks the batches to learn from. With too few, it warns and picks none."""
    split = survey.split
    past = [k for k in sorted(survey.profiles) if split.names[k] != NO_VALUE]
    for end in (0, -1) if split.key and len(past) > FEWEST_BATCHES + 1 else ():
        name = split.names[past[end]]
        if covered(name, split.extents[name], end == 0, end == -1) < 1 and np.ptp(
            split.extents[name][3:]
        ):
            del past[end]
    if len(past) >= FEWEST_BATCHES:
        return past[-MOST_LEARNT:]
    warn(
        f"--by {by} gives too few batches ({len(past)}) to learn from, so the gate's limits assume "
        f"independent rows. It takes {FEWEST_BATCHES} batches, and a few dozen are better."
    )
    return []
