"""From the summary of the training rows to a whole detector, for `fit`, `update` and `merge`."""

import numpy as np

from mahalcli.arrays import FEWEST_BEHIND, Array
from mahalcli.errors import listed, warn
from mahalcli.gaussian.moments import Moments
from mahalcli.model.calibration import FEWEST_ROWS
from mahalcli.model.detector import Detector
from mahalcli.model.settings import Settings
from mahalcli.stats.families import Families, families_of, give_a_row_away
from mahalcli.stats.sampling import SAMPLED_ROWS, Rows
from mahalcli.training.covariance import estimate
from mahalcli.training.prototypes import with_reference
from mahalcli.training.self_calibration import calibrated
from mahalcli.training.tables import coding_of, estimate_table, fit_table, without_rare_texts
from mahalcli.training.totals import Summary


def sample_size(settings: Settings, calibration_rows: int, store_rows: int) -> int:
    needs_more = settings.table or (settings.neighbours and not store_rows)
    return max(calibration_rows, store_rows, SAMPLED_ROWS if needs_more else 0)


def assemble(
    summary: Summary,
    settings: Settings,
    epsilon: float,
    calibration_rows: int,
    store_rows: int,
    fourth_moment: float | None = None,
    taught: Array | None = None,
) -> Detector:
    """Estimate the Gaussians, make the reference, and calibrate.

    Ledoit-Wolf takes `fourth_moment`. `taught` are the labels that `update` added.
    """
    whole = summary
    if counts := summary.column_counts:
        sample = lone_rows(summary)
        counts = counts if store_rows else without_rare_texts(counts, sample.features)
        table = fit_table(counts, coding_of(counts, sample.features), sample.features)
        fitted, summary = estimate_table(summary._replace(sample=sample), settings, table)
        families = Families.of_lone_rows(len(sample.labels))
    else:
        summary, families = with_copies_once(summary, settings, families_in(summary, settings))
        fitted = estimate(summary, settings, epsilon, fourth_moment)
    if not (store_rows or settings.clusters):
        warn_of_exposed_rows(summary, families)
    is_taught = np.isin(summary.classes, () if taught is None else taught)
    detector, near = with_reference(
        fitted.detector.with_scorer(taught=np.flatnonzero(is_taught)),
        summary.moments,
        summary.sample,
        families,
        store_rows,
    )
    fitted = fitted._replace(detector=detector)
    detector = calibrated(fitted, summary, families, near, calibration_rows)
    if summary.moments is not whole.moments:
        return detector.with_scorer(moments=of_all_rows(summary, whole, settings), epsilon=epsilon)
    return detector


def with_copies_once(
    summary: Summary, settings: Settings, families: Families
) -> tuple[Summary, Families]:
    """Under --auto, takes the moments from the sample alone if it has many near copies.

    Those would show in their class's mean, and in the covariance. One row stands for each family,
    or none where the class can spare it.
    """
    heads, labels = families.heads, summary.sample.labels[families.heads]
    is_copied = np.bincount(families.of_row)[heads] > 2
    if not (settings.auto and is_copied.any() and len(set(labels)) == len(summary.classes)):
        return summary, families
    can_spare = np.bincount(labels, is_copied) <= np.bincount(labels) / FEWEST_BEHIND
    _, features, labels = summary.sample.select(heads[~(is_copied & can_spare[labels])])
    moments = Moments.of(settings.prepare(features), labels, len(summary.classes))
    return summary._replace(moments=moments), families._replace(copies=0 * families.copies + 1)


def warn_of_exposed_rows(summary: Summary, families: Families, older: Array | None = None) -> None:
    """A class needs its mean, even where that shows a row. `older` classes have other rows too."""
    labels = summary.sample.labels
    sampled = np.bincount(labels)
    # A few sampled rows of a large class say nothing of how many distinct ones it has.
    is_known = sampled >= summary.moments.counts[: len(sampled)].clip(max=4 * FEWEST_BEHIND)
    weights = np.bincount(families.of_row)[families.heads].clip(max=families.copies[families.heads])
    is_exposed = give_a_row_away(weights, labels[families.heads]) & is_known & (sampled > 0)
    places = np.setdiff1d(np.flatnonzero(is_exposed), [] if older is None else older)
    if len(exposed := summary.classes[places]):
        warn(
            f"{summary.name}: the class {listed(exposed, 5)} has under {FEWEST_BEHIND} distinct "
            "rows, or is mostly copies of one. Its mean in the model gives those rows away. Before "
            "you share the model, add rows or leave the class out with --ignore-label."
        )


def families_in(summary: Summary, settings: Settings, rows: int | None = None) -> Families:
    """The sample is drawn from this many `rows`, or else from all those of the moments."""
    (_, features, labels), moments = summary.sample, summary.moments
    centred = settings.prepare(features) - moments.means[labels]
    return families_of(features, centred, labels, len(labels) / (rows or moments.rows))


def lone_rows(summary: Summary) -> Rows:
    """Keeps one row of each family in a table's sample."""
    assert summary.column_counts
    _, cells, labels = summary.sample
    encoded = np.nan_to_num(coding_of(summary.column_counts, cells)(cells)).clip(-1e12, 1e12)
    centred = encoded - np.median(encoded[:500], axis=0)
    heads = families_of(cells, centred, labels, 1.0, is_table=True).heads
    return summary.sample.select(heads) if len(heads) >= FEWEST_ROWS else summary.sample


def of_all_rows(sampled: Summary, whole: Summary, settings: Settings) -> Moments:
    """The moments of a sample, scaled up to count all the rows."""
    moments, scale = sampled.moments, whole.moments.rows / sampled.moments.rows
    if settings.clusters and settings.table:
        counts = np.diff((moments.counts.cumsum() * scale).round(), prepend=0).astype(np.int64)
    else:
        counts = whole.moments.counts[np.isin(whole.classes, sampled.classes)]
    return Moments(counts, moments.means, moments.scatter * scale)
