"""Scores a chunk at a time: the rows that were asked for, and counts over all of them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mahalcli.engines.base import Engine
from mahalcli.errors import MahalError, counted, warn
from mahalcli.inputs.dataset import Chunk, Dataset
from mahalcli.inputs.id_files import Ids
from mahalcli.model.calibration import DEFAULT_ALPHA
from mahalcli.model.detector import Detector
from mahalcli.model.explain import explain, why_invalid
from mahalcli.model.provenance import TrainingMatches
from mahalcli.model.scores import Scores
from mahalcli.operations.batch import SCORE_TOO_WELL
from mahalcli.operations.review import REVIEWED_ROWS, Review, with_all_columns
from mahalcli.stats.sampling import HISTOGRAM_ROWS, Sample
from mahalcli.training.passes import score_chunk, scoring_pass, with_side

ChunkScorer = Callable[[Detector, Chunk, float, bool], Scores]  # with alpha and per_class


@dataclass(frozen=True)
class Listing:
    """The rows to give, and what to say of each."""

    alpha: float = DEFAULT_ALPHA
    per_class: bool = False
    only_ood: bool = False
    top: int | None = None
    explain: bool = False
    fdr: float | None = None  # which `alpha` was then derived from
    scorer: ChunkScorer = score_chunk
    left_out: bool = False  # whether these are the rows of the fit, each judged without itself
    review: bool = False

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Listing":
        return cls(**{key: options[key] for key in cls.__dataclass_fields__ if key in options})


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
    strangest: Scores | None = None  # for a review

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
        if other.strangest is not None:
            earlier = [] if self.strangest is None else [self.strangest]
            both = Scores.join([*earlier, other.strangest])
            self.strangest = both.select(both.strangest(REVIEWED_ROWS))


def check_top(top: int | None) -> None:
    if top is not None and top < 1:
        raise MahalError(f"--top {top} would list nothing.", "Give 1 or more.")


def _select(
    detector: Detector, selection: Listing, total: int | None, chunk: Chunk
) -> tuple[Scores, ScoreCounts]:
    scores = selection.scorer(detector, chunk, selection.alpha, selection.per_class)
    matches = detector.provenance.training_matches(chunk.features)
    tally = ScoreCounts(sample=Sample(HISTOGRAM_ROWS, total), matches=matches)
    tally.add(scores)
    if selection.review:
        explained = replace(selection, only_ood=False, top=None, explain=True)
        some = scores.select(scores.strangest(REVIEWED_ROWS))
        some = selected_rows(detector, explained, some, chunk)
        tally.strangest = with_all_columns(some, chunk, detector.schema)
    return selected_rows(detector, selection, scores, chunk), tally


def selected_rows(detector: Detector, selection: Listing, scores: Scores, chunk: Chunk) -> Scores:
    """Picks the scores that were asked for, and adds their explanations and kept columns."""
    if selection.only_ood:
        scores = scores.select(scores.flagged)
    if selection.top:
        scores = scores.lowest(selection.top)
    if selection.explain:
        some = chunk.some_rows(scores.row - chunk.start)
        wrong = detector.encoding.cell_rules.wrong_cells(some.columns, some.misfits)
        scores = explain(detector, scores, some.features, chunk.texts, selection.left_out, wrong)
    return with_side(scores, chunk)


class ScoreStream:
    """Yields `Scores` a chunk at a time, once. `tally` is complete when it has ended."""

    def __init__(
        self,
        detector: Detector,
        data: Dataset,
        selection: Listing,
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

    @property
    def review(self) -> Review:
        if self.tally.strangest is None:
            raise MahalError("There is no review: pass review=True, and read the stream first.")
        return Review.of(self.data, self.tally.strangest, self.tally.rows)

    def collected(self) -> Scores:
        return Scores.join([self.empty(), *self])

    def selected(self) -> Iterator[Scores]:
        """Yields the rows that were asked for, without the closing warnings."""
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
                ids, start = self.ids.take(tally.rows), self.tally.rows
                scores = replace(scores, id=ids[scores.row - start])
                if (some := tally.strangest) is not None:
                    tally.strangest = replace(some, id=ids[some.row - start])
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
                f"{counted(tally.invalid, 'row')} with {why_invalid(self.detector)}: flagged, with "
                f"no score. The first is row {tally.first_invalid}."
            )
        if tally.moved and not self.detector.calibration:
            warn(
                f"{counted(tally.moved, 'row')} moved along a direction that never varied in "
                "training, which the score may not show. See them with --explain."
            )
