"""One model from two, or from one and more rows. The Gaussians are those of one fit on all."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from mahalcli.arrays import Array, as_objects
from mahalcli.errors import MahalError, warn
from mahalcli.gaussian.moments import Moments
from mahalcli.inputs.labels import check_class_limit, sorted_classes
from mahalcli.model.calibration import CALIBRATION_ROWS, Records, class_lifts, from_records
from mahalcli.model.detector import Detector
from mahalcli.model.lessons import Lessons, Rejected
from mahalcli.model.reference import Prototypes, Reference, Stored
from mahalcli.model.settings import MERGEABLE
from mahalcli.model.space import space_of
from mahalcli.stats.families import Families
from mahalcli.stats.repeats import exact_hashes
from mahalcli.stats.sampling import Rows, drawn
from mahalcli.training import calibration_transfer
from mahalcli.training.assembly import assemble, families_in, warn_of_exposed_rows
from mahalcli.training.calibration_transfer import Carried
from mahalcli.training.covariance import estimate
from mahalcli.training.pooled_parts import joined_baseline, joined_reference, joined_table
from mahalcli.training.prototypes import with_reference
from mahalcli.training.self_calibration import left_out, with_term_scales
from mahalcli.training.tables import estimate_encoded, with_taught_offsets
from mahalcli.training.totals import Summary, check_finite, to_store

NAME = "The combined model"
NO_ROWS = Rows(*np.empty((3, 0), int))


def check_poolable(detector: Detector, name: str) -> None:
    if detector.scorer.moments is None:
        raise MahalError(
            f"{name} holds only means and a precision, without the statistics to add to.",
            "Fit it again with `mahal fit`.",
        )
    if (covariance := detector.settings.covariance) not in MERGEABLE:
        raise MahalError(
            f"{name} uses {covariance}, which cannot merge exactly without the rows.",
            "Fit with --covariance oas: OAS shrinks too, and merges exactly.",
        )


@dataclass(frozen=True, eq=False)
class Part:
    """A model, and where its classes and columns go in the combined one."""

    model: Detector
    order: list[int]  # its columns, in the combined model's order
    rows: Rows | None = None  # a fair sample of its rows, if they are at hand
    names: Array | None = None  # of those
    places: Array = field(default_factory=lambda: NO_ROWS.labels)  # of its classes
    mapping: tuple[Array, Array] | None = None  # of a table's encoded rows

    @classmethod
    def of(cls, model: Detector, order: list[int] | None = None) -> Self:
        stored, order = model.stored, order or list(range(model.dim))
        return cls(model, order, stored and stored.rows, stored and stored.shown_names)

    @property
    def moments(self) -> Moments:
        assert self.model.scorer.moments
        return self.model.scorer.moments

    @property
    def sample(self) -> Rows:
        numbers, features, labels = self.rows or NO_ROWS
        return Rows(numbers, features[:, self.order], self.places[labels])

    def remapped(self, prepared: Array) -> Array:
        if self.mapping:
            return np.asarray(prepared @ self.mapping[0] + self.mapping[1])
        return prepared[:, self.order]

    @property
    def prototypes(self) -> Prototypes:
        lengths = np.ones(len(self.places))
        own = Prototypes(self.moments.means, lengths, np.arange(len(lengths)))
        if reference := self.model.reference:
            own = reference.prototypes
            if reference.stored:
                every = np.arange(len(own.labels))
                own = Prototypes.of_groups(own.means, reference.space(own.means), own.labels, every)
        return Prototypes(self.remapped(own.means), own.lengths, self.places[own.labels])


def pooled(first: Part, second: Part, teaches: bool = False) -> Detector:
    """Combines two parts, with the first one's settings, input and past batches.

    With `teaches`, the second is new rows, whose new classes and values have no usual share.
    """
    ours, theirs = first.model, second.model
    if (ours.classes.dtype.kind == "U") != (theirs.classes.dtype.kind == "U"):
        warn("Some labels are numbers and some are text. They were matched as text.")
    classes, places = sorted_classes([*ours.classes.tolist(), *theirs.classes.tolist()])
    check_class_limit(NAME, len(classes))
    first = replace(first, places=places[: len(ours.classes)])
    second = replace(second, places=places[len(ours.classes) :])
    taught = [part.places[part.model.scorer.taught] for part in (first, second)]
    if teaches and not (ours.table and ours.settings.clusters):
        taught.append(np.setdiff1d(second.places, first.places))
    table = None
    if ours.table and theirs.table:
        table = joined_table(ours.table, theirs.table, second.order)
        first = replace(first, mapping=ours.table.coding.map_to(table.coding, first.order))
        second = replace(second, mapping=theirs.table.coding.map_to(table.coding, second.order))
        if teaches:
            new_values = table.known_values - ours.table.known_values
            table = replace(table, taught=dict.fromkeys(new_values, 0.0) | table.taught)
    moments = Moments.empty(len(classes), table.coding.width if table else ours.dim)
    for part in first, second:
        own = (
            part.moments.mapped(*part.mapping)
            if part.mapping
            else part.moments.of_columns(part.order)
        )
        moments.merge(own, part.places)
    check_finite(NAME, moments)
    summary = Summary(NAME, classes, moments, NO_ROWS, table.counts if table else None)
    template = ours.with_encoding(table=table).with_scorer(
        epsilon=max(ours.scorer.epsilon, theirs.scorer.epsilon),
        taught=np.unique(np.concatenate(taught)),
    )
    if ours.stored and second.rows:
        detector = _from_rows(template, summary, first, second)
    else:
        detector = _from_statistics(template, summary, first, second, teaches)
    if table and detector.table:
        table = replace(detector.table, taught=table.taught | detector.table.taught)
    # New rows may rightly have other spellings and lookups.
    rules = replace(ours.encoding.cell_rules, spellings={}, lookups=[])
    encoding = replace(ours.encoding, table=table, cell_rules=rules)
    provenance = ours.provenance + theirs.provenance
    lessons = [  # a step is a direction, so the offset of the mapping is taken off again
        known._replace(steps=part.remapped(known.steps) - part.remapped(0 * known.steps))
        for part in (first, second)
        if (known := part.model.lessons)
    ]
    rejected = [
        Rejected(part.remapped(bad.bad), part.remapped(bad.fine))
        for part in (first, second)
        if (bad := part.model.rejected)
    ]
    detector = replace(detector, lessons=Lessons.join(lessons)).with_rejected(rejected)
    return replace(detector, encoding=encoding, history=ours.history, provenance=provenance)


def _from_rows(template: Detector, summary: Summary, first: Part, second: Part) -> Detector:
    """Each sample is the rows with the lowest draws, so the lowest of both are a fair one."""
    settings, scorer = template.settings, template.scorer
    limit = min(part.model.stored.limit for part in (first, second) if part.model.stored)
    both = Rows.join([first.sample, second.sample])
    kept = to_store(both, limit, settings)
    summary = summary._replace(sample=both.select(kept))
    taught = summary.classes[scorer.taught]
    detector = assemble(summary, settings, scorer.epsilon, limit, limit, taught=taught)
    if template.calibration and template.calibration.kind == "held-out":
        warn(
            "The held-out calibration was replaced by one on the stored training rows. To get "
            "it back, run `mahal calibrate` again."
        )
    assert detector.stored and detector.reference
    given = [part.sample.numbers if part.names is None else part.names for part in (first, second)]
    # Numbers may recur across the parts, so a row is known by its values too.
    name_of = dict(
        zip(_identities(both), np.concatenate(given, dtype=object).tolist(), strict=True)
    )
    names = as_objects([name_of[key] for key in _identities(detector.stored.rows)])
    stored = Stored(detector.stored.rows, limit, names)
    return replace(detector, reference=replace(detector.reference, stored=stored))


def _identities(rows: Rows) -> list[tuple[int, int]]:
    return list(zip(rows.numbers.tolist(), exact_hashes(rows.features).tolist(), strict=True))


def _from_statistics(
    template: Detector, summary: Summary, first: Part, second: Part, teaches: bool
) -> Detector:
    settings, table, moments = template.settings, template.table, summary.moments
    if table:
        fitted = estimate_encoded(summary, settings, table)
    else:
        fitted = estimate(summary, settings, template.scorer.epsilon)
    detector = fitted.detector.with_scorer(taught=template.scorer.taught)
    hashes = [p.model.reference.usual_rows for p in (first, second) if p.model.reference]
    usual_rows = np.concatenate([np.empty(0, np.uint64), *hashes])
    join = partial(
        joined_reference, first.prototypes, usual_rows, first.moments.rows / moments.rows
    )
    if teaches:
        summary = summary._replace(sample=second.sample)
        families = Families.of_lone_rows(len(summary.sample.labels))
        if not table:
            families = families_in(summary, settings, second.moments.rows)
        warn_of_exposed_rows(summary, families, first.places)
        detector, near = with_reference(detector, moments, summary.sample, families, join=join)
    else:
        space = space_of(moments, settings, detector.gaussian.shrinkage)
        detector = replace(detector, reference=join(Reference(settings, space, second.prototypes)))
    fitted = fitted._replace(detector=detector)
    # --auto gives few rows fewer terms than many, and their calibration then says nothing.
    known = [
        part
        for part in (first, second)
        if part.model.calibration
        and max(len(part.model.scorer.term_scales), 1) == settings.term_count
    ]
    if detector.scorer.lacks_classes or not known:
        warn(
            "The new model has no calibration, since none went into it. Run `mahal calibrate` on "
            "held-out rows to get verdicts."
        )
        return with_term_scales(detector)
    parts = [
        calibration_transfer.carried(part.model, fitted, part.places, part.remapped)
        for part in known
    ]
    scales = [(part.rows, part.scales, part.weights) for part in parts]
    if teaches:
        measured = left_out(fitted, summary, families, near)
        own = with_term_scales(detector, measured.terms).scorer
        scales.append((second.moments.rows, own.term_scales, own.term_weights))
    if settings.term_count > 1:
        # The calibration was made under the parts' weights, so the largest part's stay.
        weights = max(parts, key=lambda part: part.rows).weights
        pooled_scales = calibration_transfer.pooled_scales(scales, weights)
        detector = detector.with_scorer(term_scales=pooled_scales, term_weights=weights)
    parts = [calibration_transfer.rescored(part, detector.scorer.term_scales) for part in parts]
    if teaches:
        rows = summary.sample.features[families.heads]
        if table:
            plain = detector.scorer.to_scores(measured._replace(adjustment=None))
            table = with_taught_offsets(table, rows, plain, parts[0].records.score)
            detector = detector.with_encoding(table=table)
            measured = measured._replace(adjustment=table.adjustments(rows, left_out=True))
        scores, lengths = detector.scorer.to_scores(measured), detector.row_lengths(rows)
        records = Records(scores, measured.distance, lengths, measured.nearest)
        parts.append(
            Carried(second.moments.rows, records, np.empty(0), np.empty(0), 0 * parts[0].lifts)
        )
    return _with_calibration(detector, parts, known[0], second)


def _with_calibration(
    detector: Detector, parts: list[Carried], main: Part, second: Part
) -> Detector:
    """Each part gives records by its share of the rows. `main` is the first that had any."""
    old = main.model.require_calibration("Merging")
    per_row = min(len(part.records.score) / part.rows for part in parts)
    per_row = min(per_row, max(old.rows, CALIBRATION_ROWS) / sum(part.rows for part in parts))
    every = [part.records for part in parts]
    fair = [
        own.select(drawn(np.arange(len(own.score)), round(per_row * part.rows)))
        for own, part in zip(every, parts, strict=True)
    ]
    records, whole = (Records(*map(np.concatenate, zip(*r, strict=True))) for r in (fair, every))
    assert whole.nearest is not None
    lifts = class_lifts(whole.score, whole.nearest, detector.scorer.may_lift, records.score)
    if lifts is not None:
        lifts = np.max([lifts, *(part.lifts for part in parts)], axis=0)
    calibration = from_records(records, np.zeros(len(records.score), bool), old.kind, lifts)
    baseline = old.baseline if main.order == sorted(main.order) else None
    theirs = second.model.calibration and second.model.calibration.baseline
    if baseline and main is not second and (second.rows or theirs):
        if theirs:
            views = [
                profile.simulated_rows(CALIBRATION_ROWS)[:, second.order]
                for profile in theirs.profiles
            ]
        else:
            views = detector.views(second.sample.features)
        share = second.moments.rows / (main.moments.rows + second.moments.rows)
        baseline = joined_baseline(baseline, views, share)
    if calibration:
        calibration = replace(calibration, flags_movement=old.flags_movement, baseline=baseline)
    return replace(detector, calibration=calibration)
