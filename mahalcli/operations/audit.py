"""Audit: training rows that another class explains better than their own."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Unpack

import numpy as np

from mahalcli.arrays import Array
from mahalcli.engines.base import Engine
from mahalcli.engines.threads import Threads
from mahalcli.errors import MahalError, check_choice, counted, warn
from mahalcli.gaussian.leave_one_out import left_out_distances
from mahalcli.inputs.dataset import Chunk, Data
from mahalcli.inputs.labels import Label, positions_in
from mahalcli.inputs.source import OR_NO_LABELS
from mahalcli.model.calibration import CALIBRATION_ROWS
from mahalcli.model.detector import Detector
from mahalcli.model.scores import RowArrays
from mahalcli.model.settings import CLOSED_FORM, Settings
from mahalcli.operations.batch import Names, Reading, check_keywords, open_ids, wanted_by
from mahalcli.operations.fit import open_training
from mahalcli.operations.review import Review, with_all_columns
from mahalcli.operations.stream import check_top
from mahalcli.stats.label_noise import LabelNoise, label_noise_of
from mahalcli.training.covariance import estimate, fourth_moment
from mahalcli.training.passes import scoring_pass, with_side
from mahalcli.training.self_calibration import check_leave_one_out
from mahalcli.training.totals import Usable

WORTH_A_LOOK = 1 / 8  # the chance of being wrong, from which a label is listed without --top


@dataclass(frozen=True, eq=False)
class Suspects(RowArrays):
    """Rows whose label may be wrong, the most suspicious first."""

    given: Array  # index into `classes`
    nearest: Array
    margin: Array  # the leave-one-out score of `suggested` minus that of `label`
    probability: Array  # that the label is wrong
    probably_wrong: int = 0  # an estimate of how many labels are, among all the rows
    stored_types: dict[str, Any] = field(default_factory=dict)  # of the kept columns
    review: Review | None = None

    @property
    def label(self) -> Array:
        return self.names(self.given)

    @property
    def suggested(self) -> Array:
        return self.names(self.nearest)

    def worst(self, count: int | None) -> "Suspects":
        return self.select(np.lexsort((self.row, -self.margin))[:count])


def audit(
    features: Data,
    labels: Data | None = None,
    *,
    top: int | None = None,
    covariance: str = "oas",
    normalize: bool = False,
    rcond: float | None = None,
    ids: Data | None = None,
    ids_key: str | None = None,
    keep: Names = (),
    ignore_labels: Iterable[Label] = (),
    drop_invalid: bool = False,
    labels_key: str | None = None,
    review: bool = False,
    engine: Engine | None = None,
    **reading: Unpack[Reading],
) -> Suspects:
    """Rows whose leave-one-out distance favours another class, as `mahal audit` lists them."""
    check_top(top)
    check_choice("--covariance", covariance, CLOSED_FORM)
    settings, engine = Settings(covariance, normalize=normalize, rcond=rcond), engine or Threads()
    check_keywords(reading)
    options = {"ids": ids, "ids_key": ids_key, "keep": keep, "labels_key": labels_key, **reading}
    options |= {"ignore_labels": ignore_labels, "drop_invalid": drop_invalid}
    wanted = wanted_by(options, labels="needed")
    try:
        training = open_training(features, labels, options, wanted, engine)
        training.check_classes_repeat()
    except MahalError as error:  # there is no auditing labels without them
        raise MahalError(error.args[0], error.args[1].replace(OR_NO_LABELS, "")) from error
    data = training.data.with_columns() if review else training.data
    if len(training.classes) < 2:
        raise MahalError(f"{data.name} has one class, so no other can be suggested.")
    row_ids = open_ids(options, data)

    totals = training.add_up(
        engine, settings, min(CALIBRATION_ROWS, 2**24 // len(training.classes))
    )
    summary = totals.apply(lambda totals: totals.summary(data.name))
    fourth = fourth_moment(training, totals, settings, engine)
    detector = estimate(summary, settings, data.epsilon, fourth).detector
    check_leave_one_out(detector, summary.moments, "Pass --covariance oas.")

    positions = positions_in(detector.classes, training.classes)
    detector = detector.with_encoding(schema=data.schema if review else None)
    sample, counts = summary.sample, summary.moments.counts
    distances, judged = _distances(detector, counts, sample.features, sample.labels)
    noise = label_noise_of(distances, sample.labels[judged], counts)
    work = partial(_suspects, detector, noise, training.usable, positions)
    found, rows, unjudged, wrong = [], 0, 0, 0.0
    plan = scoring_pass(detector, "Auditing", True)
    for suspects, seen, skipped, expected in engine.map(work, data, plan):
        found.append(suspects if top else suspects.select(suspects.probability >= WORTH_A_LOOK))
        wrong += expected
        rows, unjudged = rows + seen, unjudged + skipped
        if top is not None:
            found = [Suspects.join(found).worst(top)]
    if unjudged:
        warn(
            f"Could not judge {counted(unjudged, 'row')}: each is alone in its class, or alone "
            "along some direction."
        )
    result = Suspects.join(found).worst(top)
    result = replace(result, stored_types=data.stored_types, probably_wrong=round(wrong))
    if row_ids:
        result = replace(result, id=row_ids.at(result.row, rows))
    asked = {name: result.kept[name] for name in wanted.keep}
    return replace(result, kept=asked, review=Review.of(data, result, rows) if review else None)


def _distances(
    detector: Detector, counts: Array, rows: Array, labels: Array
) -> tuple[Array, Array]:
    """The left-out distances of the rows that can be judged, and a mask of those rows."""
    distances = left_out_distances(detector.gaussian, counts, detector.prepare(rows), labels)
    judged = np.isfinite(distances[np.arange(len(labels)), labels])
    return distances[judged], judged


def _suspects(
    detector: Detector, noise: LabelNoise, usable: Usable, positions: Array, chunk: Chunk
) -> tuple[Suspects, int, int, float]:
    """Gives a chunk's suspects, its rows, its unjudged rows and its expected wrong labels."""
    rows, _ = usable(chunk)
    distances, judged = _distances(detector, noise.counts, rows.features, positions[rows.labels])
    given = positions[rows.labels[judged]]
    margin = (distances[np.arange(len(given)), given] - distances.min(axis=1)) / 2
    chance, nearest = noise.chance_wrong(distances, given), distances.argmin(axis=1)
    suspects = Suspects(detector.classes, rows.numbers[judged], given, nearest, margin, chance)
    suspects = with_side(suspects.select(margin > 0), chunk)
    whole = with_all_columns(suspects, chunk, detector.schema)
    return whole, len(chunk.features), int((~judged).sum()), float(chance.sum())
