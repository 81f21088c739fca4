"""Score: read, whiten, measure, judge, and select the rows that were asked for."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from mahalcli.engines.base import Engine
from mahalcli.engines.threads import Threads
from mahalcli.errors import MahalError, counted, warn
from mahalcli.inputs.dataset import Chunk, Data, Dataset
from mahalcli.inputs.ids import Ids
from mahalcli.model.calibration import DEFAULT_ALPHA, check_alpha
from mahalcli.model.detector import Detector
from mahalcli.model.explain import explain
from mahalcli.model.scores import Scores, empty_chunk, for_scoring, score_chunk, scoring_pass
from mahalcli.model.settings import check_choice
from mahalcli.stats.sampling import Sample

DTYPES = ("float64", "float32")
HISTOGRAM_ROWS = 20_000


@dataclass(frozen=True)
class Selection:
    """Which rows to give, and what to say of each."""

    alpha: float = DEFAULT_ALPHA
    per_class: bool = False
    only_ood: bool = False
    top: int | None = None
    explain: bool = False


@dataclass
class Tally:
    """Counts over all the rows scored, selected or not."""

    rows: int = 0
    flagged: int = 0
    moved: int = 0
    invalid: int = 0
    first_invalid: int | None = None
    sample: Sample = field(default_factory=lambda: Sample(HISTOGRAM_ROWS))  # of scores

    def add(self, scores: Scores) -> None:
        invalid = scores.row[scores.invalid]
        first = int(invalid[0]) if invalid.size else None
        flagged, moved = int(scores.ood.sum()), int(scores.moved.sum())
        self.merge(Tally(len(scores), flagged, moved, len(invalid), first))
        self.sample.add(scores.row, scores.score)

    def merge(self, other: "Tally") -> None:
        self.rows += other.rows
        self.flagged += other.flagged
        self.moved += other.moved
        self.invalid += other.invalid
        firsts = [row for row in (self.first_invalid, other.first_invalid) if row is not None]
        self.first_invalid = min(firsts, default=None)
        self.sample.merge(other.sample)


def check_top(top: int | None) -> None:
    if top is not None and top < 1:
        raise MahalError(f"--top {top} would list nothing.", "Give 1 or more.")


def _select(
    detector: Detector, selection: Selection, total: int | None, chunk: Chunk
) -> tuple[Scores, Tally]:
    scores = score_chunk(detector, chunk, selection.alpha, selection.per_class)
    tally = Tally(sample=Sample(HISTOGRAM_ROWS, total))
    tally.add(scores)
    if selection.only_ood:
        scores = scores.select(scores.ood)
    if selection.top:
        scores = scores.lowest(selection.top)
    if selection.explain:
        scores = explain(detector, scores, chunk.features[scores.row - chunk.start])
    return scores, tally


class ScoreStream:
    """Yields `Scores` a chunk at a time, once. `tally` is complete when it has ended."""

    def __init__(
        self,
        detector: Detector,
        data: Dataset,
        selection: Selection,
        ids: Ids | None,
        engine: Engine,
    ) -> None:
        self.detector, self.data, self.selection = detector, data, selection
        self.ids, self.engine = ids, engine
        self.tally = Tally()

    def empty(self) -> Scores:
        """No rows, with the fields that every chunk will have."""
        scores, _ = _select(self.detector, self.selection, None, empty_chunk(self.detector.dim))
        return replace(scores, id=np.empty(0, object)) if self.ids else scores

    def __iter__(self) -> Iterator[Scores]:
        yield from self.selected()
        self.warn()

    def selected(self) -> Iterator[Scores]:
        """Without the closing warnings."""
        top = self.selection.top
        if top is None:
            yield from self._chunks()
            return
        best = [self.empty()]
        for scores in self._chunks():
            best.append(scores)
            if sum(map(len, best)) > 2 * top or len(best) > 1000:
                best = [Scores.join(best).lowest(top)]
        yield Scores.join(best).lowest(top)

    def _chunks(self) -> Iterator[Scores]:
        work = partial(_select, self.detector, self.selection, self.data.rows)
        plan = scoring_pass(self.detector, "Scoring", self.selection.per_class)
        for scores, tally in self.engine.map(work, self.data, plan):
            if self.ids:
                scores = replace(scores, id=self.ids.take(tally.rows)[scores.row - self.tally.rows])
            self.tally.merge(tally)
            yield scores
        if self.ids:
            self.ids.check_total(self.tally.rows)

    def warn(self) -> None:
        tally = self.tally
        if tally.invalid:
            warn(
                f"{counted(tally.invalid, 'row')} with NaN or infinity: flagged, with no score. "
                f"The first is row {tally.first_invalid}."
            )
        if tally.moved and not self.detector.calibration:
            warn(
                f"{counted(tally.moved, 'row')} moved along a direction that never varied in "
                "training, which the score may not show. See them with --explain."
            )


def stream_scores(
    detector: Detector,
    features: Data,
    *,
    alpha: float = DEFAULT_ALPHA,
    per_class: bool = False,
    only_ood: bool = False,
    top: int | None = None,
    explain: bool = False,
    ids: Data | None = None,
    ids_key: str | None = None,
    dtype: str = "float64",
    features_key: str | None = None,
    engine: Engine | None = None,
) -> ScoreStream:
    """Score arrays or files in bounded memory, as `mahal score` does."""
    check_alpha(alpha)
    check_top(top)
    check_choice("--dtype", dtype, DTYPES)
    if only_ood:
        detector.require_calibration("--only-ood")
    if detector.calibration:
        detector.calibration.check_resolves(alpha)
    elif alpha != DEFAULT_ALPHA:
        warn("--alpha has no effect: the model has no calibration. Run `mahal calibrate`.")
    engine = engine or Threads()
    data = engine.prepare(detector.open(features, features_key))
    selection = Selection(alpha, per_class, only_ood, top, explain)
    row_ids = None if ids is None else Ids(ids, ids_key, data.rows)
    return ScoreStream(for_scoring(detector, dtype), data, selection, row_ids, engine)


def score(detector: Detector, features: Data, **options: Any) -> Scores:
    """All of `stream_scores`, which documents the options, as one `Scores`."""
    stream = stream_scores(detector, features, **options)
    return Scores.join([stream.empty(), *stream])
