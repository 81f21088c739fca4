"""Score: read, whiten, measure, judge, and select the rows that were asked for."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, Unpack

import numpy as np

from mahalcli.arrays import Array, epsilon_of
from mahalcli.engines.base import Engine
from mahalcli.engines.threads import Threads
from mahalcli.errors import MahalError, check_choice, check_share, counted, warn
from mahalcli.inputs.dataset import Chunk, Data, Dataset
from mahalcli.inputs.id_files import Ids
from mahalcli.model.calibration import DEFAULT_ALPHA
from mahalcli.model.detector import Detector
from mahalcli.model.explain import explain
from mahalcli.model.provenance import TrainingMatches
from mahalcli.model.scores import Scores, score_rows
from mahalcli.operations.batch import (
    SCORE_TOO_WELL,
    Names,
    Reading,
    open_batch,
    open_ids,
    request_for,
    side_request,
)
from mahalcli.stats.sampling import Sample
from mahalcli.training.passes import score_chunk, scoring_pass, with_side

DTYPES = ("float64", "float32")
HISTOGRAM_ROWS = 20_000

Scorer = Callable[[Detector, Chunk, float, bool], Scores]  # with alpha and per_class


@dataclass(frozen=True)
class Selection:
    """Which rows to give, and what to say of each."""

    alpha: float = DEFAULT_ALPHA
    per_class: bool = False
    only_ood: bool = False
    top: int | None = None
    explain: bool = False
    fdr: float | None = None  # which `alpha` was then derived from
    scorer: Scorer = score_chunk
    left_out: bool = False  # whether these are the rows of the fit, each judged without itself


class BadLine(NamedTuple):
    """The answer of `score --stream` to a line that holds no row."""

    row: int
    error: str


@dataclass
class ScoreCounts:
    """Counts over all the rows scored, selected or not."""

    rows: int = 0
    flagged: int = 0
    moved: int = 0
    invalid: int = 0
    first_invalid: int | None = None
    sample: Sample = field(default_factory=lambda: Sample(HISTOGRAM_ROWS))  # of scores
    matches: TrainingMatches = field(default_factory=TrainingMatches)

    def add(self, scores: Scores) -> None:
        invalid = scores.row[scores.invalid]
        first = int(invalid[0]) if invalid.size else None
        flagged, moved = int(scores.flagged.sum()), int(scores.moved.sum())
        self.merge(ScoreCounts(len(scores), flagged, moved, len(invalid), first))
        self.sample.add(scores.row, scores.score)

    def merge(self, other: "ScoreCounts") -> None:
        self.rows += other.rows
        self.flagged += other.flagged
        self.moved += other.moved
        self.invalid += other.invalid
        firsts = [row for row in (self.first_invalid, other.first_invalid) if row is not None]
        self.first_invalid = min(firsts, default=None)
        self.sample.merge(other.sample)
        self.matches = self.matches.plus(other.matches)


def check_top(top: int | None) -> None:
    if top is not None and top < 1:
        raise MahalError(f"--top {top} would list nothing.", "Give 1 or more.")


def _select(
    detector: Detector, selection: Selection, total: int | None, chunk: Chunk
) -> tuple[Scores, ScoreCounts]:
    scores = selection.scorer(detector, chunk, selection.alpha, selection.per_class)
    matches = detector.provenance.training_matches(chunk.features)
    tally = ScoreCounts(sample=Sample(HISTOGRAM_ROWS, total), matches=matches)
    tally.add(scores)
    return selected_rows(detector, selection, scores, chunk), tally


def selected_rows(detector: Detector, selection: Selection, scores: Scores, chunk: Chunk) -> Scores:
    """Those of a chunk's scores that were asked for, with their explanations and kept columns."""
    if selection.only_ood:
        scores = scores.select(scores.flagged)
    if selection.top:
        scores = scores.lowest(selection.top)
    if selection.explain:
        rows = chunk.features[scores.row - chunk.start]
        scores = explain(detector, scores, rows, chunk.texts, selection.left_out)
    return with_side(scores, chunk)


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
        self.tally = ScoreCounts()

    def empty(self) -> Scores:
        """No rows, with the fields that every chunk will have."""
        scores, _ = _select(self.detector, self.selection, None, self.data.empty_chunk())
        return replace(scores, id=np.empty(0, object)) if self.ids else scores

    def __iter__(self) -> Iterator[Scores]:
        yield from self.selected()
        self.warn()

    def collected(self) -> Scores:
        return Scores.join([self.empty(), *self])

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
        advice = f"{SCORE_TOO_WELL} To judge a file by itself, use `mahal scan`."
        self.detector.provenance.warn_of_training_rows(self.data.name, tally.matches, advice)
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


def check_selection(detector: Detector, selection: Selection, dtype: str) -> None:
    check_share("--alpha", selection.alpha)
    check_top(selection.top)
    check_choice("--dtype", dtype, DTYPES)
    if selection.only_ood:
        detector.require_calibration("--only-ood")
    if selection.fdr is not None:
        check_share("--fdr", selection.fdr)
        detector.require_calibration("--fdr")
        if selection.alpha != DEFAULT_ALPHA:
            warn("--alpha has no effect: --fdr replaces it.")
    elif detector.calibration:
        detector.calibration.check_resolves(selection.alpha)
    elif selection.alpha != DEFAULT_ALPHA:
        warn("--alpha has no effect: the model has no calibration. Run `mahal calibrate`.")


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
    keep: Names = (),
    fdr: float | None = None,
    dtype: str = "float64",
    engine: Engine | None = None,
    **reading: Unpack[Reading],
) -> ScoreStream:
    """Score arrays or files in bounded memory, as `mahal score` does."""
    check_selection(detector, Selection(alpha, per_class, only_ood, top, explain, fdr), dtype)
    engine, detector = engine or Threads(), detector.for_scoring(dtype)
    request = side_request(request_for(reading), keep, ids, ids_key)
    data = engine.prepare(open_batch(detector, features, request, single_pass=fdr is None))
    row_ids = open_ids(ids, ids_key, data)
    if fdr is not None:
        calibration = detector.require_calibration("--fdr")
        counts = np.zeros(calibration.rows + 2, np.int64)
        plan = scoring_pass(detector, "Counting p-values")
        for ranks, found in engine.map(partial(_p_value_ranks, detector), data, plan):
            counts[ranks] += found
        alpha = calibration.alpha_for_fdr(counts, fdr)
    selection = Selection(alpha, per_class, only_ood, top, explain, fdr)
    return ScoreStream(detector, data, selection, row_ids, engine)


def _p_value_ranks(detector: Detector, chunk: Chunk) -> tuple[Array, Array]:
    """p-values are multiples of 1/(n + 1), so a count of each is all there is to remember."""
    scores = score_chunk(detector, chunk, DEFAULT_ALPHA)
    ranks = scores.p_value[~scores.invalid] * (detector.require_calibration("--fdr").rows + 1)
    values, counts = np.unique(ranks.round().astype(np.intp), return_counts=True)
    return values, counts


class RowOptions(Reading, total=False):
    """The keywords that `stream_scores` and `stream_scan` share."""

    alpha: float
    per_class: bool
    only_ood: bool
    top: int | None
    explain: bool
    ids: Data | None
    ids_key: str | None
    keep: Names
    engine: Engine | None


class ScoreOptions(RowOptions, total=False):
    fdr: float | None
    dtype: str


def score(detector: Detector, features: Data, **options: Unpack[ScoreOptions]) -> Scores:
    """All of `stream_scores` as one `Scores`."""
    calibration, alpha = detector.calibration, options.get("alpha", DEFAULT_ALPHA)
    is_plain = calibration and calibration.finest_alpha <= alpha < 1
    # A service scores a row at a time, where opening a stream would be most of the work.
    if is_plain and options.keys() <= {"alpha", "per_class"} and not detector.scorer.lacks_classes:
        row = _single_row(detector, features)
        if row is not None:
            per_class = options.get("per_class", False)
            scores = score_rows(detector, row, alpha, epsilon_of(row.dtype), 0, per_class)
            if scores.nearest[0] >= 0:  # the stream warns of an invalid row
                return scores
    return stream_scores(detector, features, **options).collected()


def _single_row(detector: Detector, features: Data) -> Array | None:
    if type(features) is list and features and type(features[0]) is float:
        features = np.array(features)
    if type(features) is not np.ndarray or features.dtype.char not in "fd":
        return None
    row = features[None] if features.ndim == 1 else features
    return row if row.shape == (1, detector.dim) else None
